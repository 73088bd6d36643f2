// Pieces that several views use.

import { receive } from "../actions/intake.js";
import { h, remembered } from "../core/dom.js";
import { classesByName } from "../core/facts.js";
import { looseFiles } from "../core/files.js";
import { showThumbnail } from "../core/pictures.js";
import { percent } from "../core/words.js";

const WAITING_SHOWN = 5;
const CHOOSERS = {
  photos: { accept: "image/*,.heic,.heif", multiple: true },
  folder: { webkitdirectory: true },
  archive: { accept: ".zip,.tar,.tgz,.gz,.bz2,.xz" },
};

/** `photo` is one that the server has, or a {file, path, key} of the user's. */
export function thumbnail(photo) {
  const name = photo.name ?? photo.path;
  const mounted = (image) => showThumbnail(image, photo.file ?? photo.id);
  return h(
    "span.thumbnail",
    { key: photo.key ?? photo.id, role: "img", "aria-label": name, title: name },
    photo.has_thumbnail !== false && h("img", { alt: "", draggable: "false", mounted }),
  );
}

export const thumbnails = (photos) => h("div.strip", null, photos.map(thumbnail));

/** The first few of the files that are on their way to the server. */
export const waitingThumbnails = (files) =>
  files.slice(0, WAITING_SHOWN).map((item) => h("span.waiting", { key: item.path }, thumbnail(item)));

/** A button that opens the file chooser. The real input lies unseen over it, and keeps its place in the tab order. */
export function chooser(text, place, { kind = "photos", main = false, name } = {}) {
  function onchange({ target }) {
    if (target.files.length) receive(place, looseFiles(target.files));
    target.value = ""; // so that the same file can be chosen again
  }
  const input = h("input", { type: "file", "aria-label": name, onchange, ...CHOOSERS[kind] });
  return h(main ? "label.button.main" : "label.button", null, text, input);
}

export const dropZone = (state, place, title, hint, ...buttons) =>
  h(
    "div.zone",
    { "data-dropping": state.dropTarget === place },
    h("p.zone-title", null, title),
    hint && h("p.note", null, hint),
    h("div.line", null, buttons),
  );

/** `submit` gets the form's fields by name, and the form. */
export function form(selector, submit, ...children) {
  function onsubmit(event) {
    event.preventDefault();
    submit(Object.fromEntries(new FormData(event.target)), event.target);
  }
  return h(selector, { onsubmit }, children);
}

/** A field for a class's name, which offers the known ones as it is typed. */
export const classField = (props) => nameField({ list: "class-names", ...props });

export const nameField = (props) =>
  h("input", { name: "label", required: true, maxlength: 200, autocomplete: "off", ...props });

export const classNames = ({ classifier }) =>
  remembered("datalist", null, [classifier], () =>
    h(
      "datalist",
      { id: "class-names" },
      classesByName(classifier).map(({ label }) => h("option", null, label)),
    ),
  );

const share = (fraction) => `--share: ${percent(fraction)}`;

export const meter = (fraction) =>
  h("span.meter", { style: share(fraction), "data-level": fraction < 0.6 ? "low" : fraction < 0.85 ? "fair" : "high" });

/** Past the second, classes that would read 0% are left out. */
export const probabilityBars = (top) =>
  h(
    "ol.bars",
    null,
    top
      .filter(({ probability }, place) => place < 2 || probability >= 0.005)
      .map(({ label, probability }) =>
        h("li", { style: share(probability) }, h("span", null, String(label)), h("span", null, percent(probability))),
      ),
  );

/** The limit is marked in the middle. */
export const noveltyGauge = (novelty, limit) =>
  h("div.gauge", { style: share(Math.min(1, novelty / limit / 2)), "data-over": novelty > limit });

/** Left and right arrows move among a list's buttons, so that Tab need stop at only one. */
export function stepSideways(event) {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!step) return;
  event.preventDefault();
  const buttons = [...event.currentTarget.querySelectorAll("button")];
  buttons[buttons.indexOf(event.target) + step]?.focus();
}
