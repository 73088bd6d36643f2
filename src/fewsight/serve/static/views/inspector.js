// Beside the heap: the photo in hand, and the classes that it or the selection may be given.

import { acceptAnswers, discard, labelAs } from "../actions/heap.js";
import { NAME_FIELD, focusCursor } from "../actions/heap-keys.js";
import { h } from "../core/dom.js";
import { classesById } from "../core/facts.js";
import { candidatesFor, targetPhotos } from "../core/groups.js";
import { showLarge } from "../core/pictures.js";
import { update } from "../core/state.js";
import { counted, percent } from "../core/words.js";
import { classField, form, thumbnail } from "./parts.js";

const KEYS = [
  ["Arrows", "Move; with Shift, select"],
  ["Space", "Select"],
  ["Enter", "Accept the answer"],
  ["1 to 5", "Give one of the likely classes"],
  ["L", "Type a class"],
  ["A", "Accept the whole group"],
  ["Delete", "Take off the heap"],
];

export const ADVICE =
  "The least sure photos come first. Correct those that are wrong, then accept the rest of the group.";

export function inspector(state) {
  const photos = targetPhotos(state);
  const keys = h(
    "dl.keys.note",
    null,
    KEYS.map(([key, use]) => [h("dt", null, key), h("dd", null, use)]),
  );
  return h(
    "aside.card.stack.pinned.inspector",
    { "aria-label": "Labelling", "data-idle": !photos.length },
    photos.length ? choices(state, photos) : h("p", null, ADVICE),
    keys,
  );
}

function choices(state, photos) {
  const shown = photos.find(({ id }) => id === state.cursor) ?? photos[0];
  const original = state.originals.get(shown.id);
  const count = photos.filter(({ id }) => state.selected.has(id)).length;
  const thenGoOn = (act) => (fields, element) => (act(fields, element), focusCursor());
  const { one_class } = state.classifier;
  return [
    h(
      "div.large",
      { key: shown.id },
      thumbnail(shown),
      original && state.wide && h("img", { alt: "", mounted: (image) => showLarge(image, original) }),
    ),
    h(
      "div.line.in-hand",
      null,
      !state.wide && thumbnail(shown),
      h("p.grow", null, count ? `${counted(count, "photo")} selected` : shown.name),
      h("button.quiet", { onclick: () => update({ selected: new Set(), cursor: null }) }, "Deselect"),
    ),
    h(
      "div.candidates",
      null,
      candidatesFor(photos).map(({ class_id, probability }, place) =>
        h(
          "button",
          { onclick: thenGoOn(() => labelAs(photos, { class_id })) },
          h("kbd", null, place + 1),
          h("span.grow", null, classesById(state.classifier).get(class_id)?.label),
          !one_class && !photos.some(({ answer }) => answer?.unknown) && h("span.note", null, percent(probability)),
        ),
      ),
    ),
    !one_class &&
      form(
        "form.line",
        thenGoOn(({ label }, element) => (labelAs(photos, { label }), element.reset())),
        classField({ id: NAME_FIELD, "aria-label": "Another class", placeholder: "Another class" }),
        h("button", null, "Label"),
      ),
    h(
      "div.line",
      null,
      count > 1 && h("button", { onclick: thenGoOn(() => acceptAnswers(photos)) }, "Accept their answers"),
      h("button.quiet", { onclick: thenGoOn(() => discard(photos)) }, "Take off the heap"),
    ),
  ];
}
