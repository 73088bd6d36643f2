// Sending a change to the classifier, and taking up the classifier that the server answers with.

import { call } from "../core/client.js";
import { versionOf } from "../core/facts.js";
import { groupOf } from "../core/groups.js";
import { enqueue, forgetProblems, report } from "../core/jobs.js";
import { state, update } from "../core/state.js";

/** The heap's answers are fetched with it, so that the two are never drawn apart. */
async function adopt(classifier) {
  const heap = state.heap && (await call("GET", "api/heap"));
  const held = state.classifier;
  if (classifier.session === held.session && classifier.revision < held.revision) return; // overtaken on its way
  update({ classifier, ...(classifier.revision !== held.revision && { earlierAccuracy: held.accuracy }) });
  if (heap && state.heap) update({ heap, regrouped: regrouped(state.heap, heap) });
}

function regrouped(before, after) {
  const groups = new Map(before.photos.filter(({ answer }) => answer).map((photo) => [photo.id, groupOf(photo)]));
  const moved = after.photos.filter((photo) => groups.has(photo.id) && groups.get(photo.id) !== groupOf(photo));
  return new Set(moved.map(({ id }) => id));
}

/** Take up what other tabs and programs did. After a restart the server may also have other options. */
export async function catchUp() {
  const latest = await call("GET", state.server.editor ? "api/revision" : "api/classifier");
  if (latest.session !== state.classifier.session) update({ server: await call("GET", "health") });
  if (versionOf(latest) !== versionOf(state.classifier)) await adopt(await call("GET", "api/classifier"));
}

export async function change(method, path, options) {
  const classifier = await call(method, path, options).catch(async (error) => {
    if (error.status === 404 || error.status === 409) await catchUp().catch(report); // the page may have been behind
    throw error;
  });
  await adopt(classifier);
  return classifier;
}

/** Queue one change, and afterwards say what the server did. */
export function edit(method, path, options, job = {}) {
  forgetProblems();
  enqueue({ doing: "Saving", intent: JSON.stringify([method, path, options]), ...job }, async () => {
    const { done } = await change(method, path, options);
    return done ? `Done: ${done}.` : "Nothing changed.";
  });
}
