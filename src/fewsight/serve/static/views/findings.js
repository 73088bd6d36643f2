// A suspect photo or a group of duplicates, with its remedy.

import { keepOneCopy, movePhoto } from "../actions/classes.js";
import { h } from "../core/dom.js";
import { canEdit, classesById } from "../core/facts.js";
import { update } from "../core/state.js";
import { percent, some } from "../core/words.js";
import { thumbnail } from "./parts.js";

const COPIES_SHOWN = 4;

const labelOf = ({ classifier }, id) => classesById(classifier).get(id).label;

const row = (key, photos, text, remedies) =>
  h("div.finding", { key }, h("div.strip", null, photos), h("p", null, text), h("div.line", null, remedies));

export function suspectRow(state, { photo, class_id, looks_like, probability }) {
  const [own, other] = [labelOf(state, class_id), labelOf(state, looks_like)];
  const open = () => update({ dialog: { kind: "photo", photo, classId: class_id } });
  return row(
    `suspect ${photo.id} ${class_id}`,
    h("button.tile", { onclick: open }, thumbnail(photo)),
    [`Filed under ${own}, but looks like `, h("b", null, other), ` (${percent(probability)}).`],
    canEdit(state) && h("button", { onclick: () => movePhoto(photo.id, looks_like) }, `Move to ${other}`),
  );
}

export function duplicateRow(state, { photos, contradiction }) {
  const firstOfEachClass = [...Map.groupBy(photos, (photo) => photo.class_id).values()].map(([first]) => first);
  const labels = firstOfEachClass.map(({ class_id }) => labelOf(state, class_id));
  const keep = ({ id, class_id }, place) =>
    h("button", { onclick: () => keepOneCopy(id, class_id) }, contradiction ? `Keep in ${labels[place]}` : "Keep one");
  return row(
    `copies ${photos[0].id}`,
    photos.slice(0, COPIES_SHOWN).map(thumbnail),
    contradiction
      ? `One photo is filed under ${some(labels)}.`
      : `${labels[0]} has ${photos.length} copies of one photo.`,
    canEdit(state) && firstOfEachClass.map(keep),
  );
}
