// Undo and redo.

import { canEdit } from "../core/facts.js";
import { enqueue, forgetProblems } from "../core/jobs.js";
import { state } from "../core/state.js";
import { change } from "./changes.js";

/** While work waits, the last change is not yet the one that the user has in mind. */
export const canStep = (direction) => Boolean(state.classifier?.[direction]) && canEdit(state) && !state.jobs.length;

function step(direction, doing, done) {
  if (!canStep(direction)) return;
  const { revision, [direction]: description } = state.classifier;
  forgetProblems();
  enqueue({ doing }, async () => {
    await change("POST", `api/${direction}`, { query: { revision } });
    return `${done}: ${description}.`;
  });
}

export const undo = () => step("undo", "Undoing", "Undone");
export const redo = () => step("redo", "Redoing", "Redone");
