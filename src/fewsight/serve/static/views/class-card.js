// One class: its photos, what is wrong with them, and what is on its way.

import { startCamera } from "../actions/camera.js";
import { askToRemoveClass } from "../actions/classes.js";
import { h } from "../core/dom.js";
import { canEdit, findingsByClass, newestFirst } from "../core/facts.js";
import { update } from "../core/state.js";
import { counted } from "../core/words.js";
import { camera } from "./camera.js";
import { duplicateRow, suspectRow } from "./findings.js";
import { chooser, meter, stepSideways, thumbnail, waitingThumbnails } from "./parts.js";

const PHOTOS_SHOWN = 10;
const FINDINGS_SHOWN = 2;

export function classCard(state, known, waiting) {
  const { id, label, photos, description, accuracy, right, tested } = known;
  const { suspects, duplicates } = findingsByClass(state.classifier).get(id);
  const unshown = [suspects, duplicates].some((found) => found.length > FINDINGS_SHOWN);
  return h(
    "article.card.stack.class",
    { key: id, "aria-label": label, "data-place": id, "data-dropping": canEdit(state) && state.dropTarget === id },
    h(
      "div.line",
      null,
      heading(label, photos.length, waiting),
      accuracy !== null && h("span.result.note", null, `${right} of ${tested} right`, meter(accuracy / 100)),
    ),
    description && h("p.note", null, `Described as “${description}”`),
    state.camera?.place === id && camera(state), // above the photos, so that its shutter stays put as they come
    photos.length + waiting.length > 0
      ? photoList(state, known, waiting)
      : canEdit(state) && state.camera?.place !== id && h("p.empty", null, "Drop or paste about five photos here."),
    suspects.slice(0, FINDINGS_SHOWN).map((suspect) => suspectRow(state, suspect)),
    duplicates.slice(0, FINDINGS_SHOWN).map((group) => duplicateRow(state, group)),
    unshown && h("a", { href: "#check" }, "See all findings"),
    canEdit(state) && controls(state, known),
  );
}

export const comingClassCard = (label, waiting) =>
  h(
    "article.card.stack.class",
    { key: `new ${label}`, "aria-label": label },
    heading(label, 0, waiting),
    h("div.photos", null, waitingThumbnails(waiting)),
  );

function heading(label, count, waiting) {
  const counts = [(count || !waiting.length) && counted(count, "photo"), waiting.length && `${waiting.length} waiting`];
  return h("h3", null, label, " ", h("span.note", null, counts.filter(Boolean).join(", ")));
}

function photoList(state, { id, label, photos }, waiting) {
  const { suspects, duplicates } = findingsByClass(state.classifier).get(id);
  const marks = new Map([
    ...duplicates.flatMap((group) => group.photos.map((photo) => [photo.id, "copy"])),
    ...suspects.map(({ photo }) => [photo.id, "suspect"]),
  ]);
  const shown = newestFirst(state, photos).slice(0, state.unfolded.has(id) ? Infinity : PHOTOS_SHOWN);
  const tile = (photo, place) =>
    h(
      "button.tile",
      {
        key: photo.id,
        tabindex: place ? -1 : 0,
        onclick: () => update({ dialog: { kind: "photo", photo, classId: id } }),
      },
      thumbnail(photo),
      marks.has(photo.id) && h("span.mark", null, marks.get(photo.id)),
    );
  const unfold = () => update({ unfolded: new Set([...state.unfolded, id]) });
  return h(
    "div.photos",
    { role: "group", "aria-label": `Photos of ${label}`, onkeydown: stepSideways },
    waitingThumbnails(waiting),
    shown.map(tile),
    shown.length < photos.length && h("button.quiet", { onclick: unfold }, `Show all ${photos.length}`),
  );
}

function controls({ classifier }, known) {
  const { id, label } = known;
  const edit = classifier.reads_text && !classifier.one_class ? "Describe" : "Rename";
  const button = (selector, text, name, onclick) => h(selector, { "aria-label": `${name} ${label}`, onclick }, text);
  return h(
    "div.line.controls",
    null,
    chooser("Add photos", id, { name: `Add photos to ${label}` }),
    button("button", "Camera", "Camera for", () => startCamera(id)),
    button("button.quiet.push", edit, edit, () => update({ dialog: { kind: "editClass", classId: id } })),
    !classifier.one_class && button("button.quiet", "Remove", "Remove", () => askToRemoveClass(known)),
  );
}
