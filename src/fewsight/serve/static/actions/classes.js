// Changes to classes, and to the photos that they have. A class is named by its id, which outlasts a rename.

import { enqueue, forgetProblems } from "../core/jobs.js";
import { state, update } from "../core/state.js";
import { change, edit } from "./changes.js";

export function addClass(label) {
  update({ search: "" });
  forgetProblems();
  enqueue({ doing: "Saving", intent: `add ${label}` }, async () => {
    const before = new Set(state.classifier.classes.map(({ id }) => id));
    const { classes } = await change("POST", "api/classes", { json: { label } });
    update({ newClasses: [...classes.map(({ id }) => id).filter((id) => !before.has(id)), ...state.newClasses] });
    return `Added the class ${label.trim()}.`;
  });
}

export function editClass(known, { label, description = known.description ?? "" }) {
  const changes = {
    ...(label.trim() !== known.label && { new_label: label }),
    ...(description.trim() !== (known.description ?? "") && { description }),
  };
  if (Object.keys(changes).length) edit("PATCH", "api/classes", { json: { class_id: known.id, ...changes } });
}

export const removeClass = (class_id) => edit("DELETE", "api/classes", { query: { class_id } });

export function askToRemoveClass({ id, photos }) {
  if (photos.length) update({ dialog: { kind: "removeClass", classId: id } });
  else removeClass(id);
}

export const movePhoto = (id, class_id) => edit("PATCH", `api/photos/${id}`, { json: { class_id } });
export const removePhoto = (id, class_id) => edit("DELETE", `api/photos/${id}`, { query: { class_id } });
export const keepOneCopy = (keep, class_id) => edit("POST", "api/duplicates", { json: { keep, class_id } });

export function choosePreset(preset) {
  forgetProblems();
  enqueue({ doing: `Loading the preset ${preset}`, preset }, async () => {
    await change("PUT", "api/preset", { json: { preset } });
    return `The preset is now ${preset}.`;
  });
}
