// Filling the heap and labelling it. The server holds it, so it outlasts a reload.

import { call } from "../core/client.js";
import { currentView } from "../core/facts.js";
import { orderByDoubt, photosInOrder } from "../core/groups.js";
import { enqueue, sendInBatches } from "../core/jobs.js";
import { state, update } from "../core/state.js";
import { counted } from "../core/words.js";
import { edit } from "./changes.js";

const IDS_IN_AN_ADDRESS = 32; // proxies keep addresses short

let requested = false;

async function loadHeap() {
  const heap = await call("GET", "api/heap");
  if (currentView(state) === "label") update({ heap, groupOrder: orderByDoubt(heap.photos), regrouped: new Set() });
}

/** Runs after each change of the state. The heap is held only while its view is open, and fetched once on entering. */
export function refreshHeap() {
  const wanted = Boolean(state.server) && !state.needsToken && !state.offline && currentView(state) === "label";
  if (wanted && !requested) enqueue({ doing: "Fetching the heap" }, loadHeap);
  requested = wanted;
}

export function addToHeap(photos) {
  const send = async (files) => {
    const { outcomes } = await call("POST", "api/heap", { form: { files } });
    const originals = outcomes.map(({ id }, place) => [id, files[place].file]);
    update({ originals: new Map([...state.originals, ...originals]) });
    await loadHeap();
    return outcomes;
  };
  enqueue({ doing: "Sorting", waiting: photos.map((photo) => ({ ...photo, place: "label" })) }, async (job) => {
    const outcomes = await sendInBatches(job, send);
    const { new: added = [], already = [] } = Object.groupBy(outcomes, ({ status }) => status);
    const repeats = already.length ? ` Skipped ${counted(already.length, "photo")} that it already had.` : "";
    return `Added ${counted(added.length, "photo")} to the heap.${repeats}`;
  });
}

/** A cursor goes on to the next photo that is left, so that the keyboard can work straight through. */
function moveOnFrom(photos) {
  const gone = new Set(photos.map(({ id }) => id));
  const ids = photosInOrder(state).map(({ id }) => id);
  const from = Math.max(
    0,
    ids.findIndex((id) => gone.has(id)),
  );
  const next = ids.slice(from).find((id) => !gone.has(id)) ?? ids.findLast((id) => !gone.has(id)) ?? null;
  const cursor = gone.has(state.cursor) ? next : state.cursor;
  update({ cursor, selected: new Set([...state.selected].filter((id) => !gone.has(id))) });
  return [...gone];
}

/** `classOf(photo)` gives {class_id}, or {label} for a class that may be new. */
function sendLabels(photos, classOf) {
  if (!photos.length) return;
  const labels = photos.map((photo) => ({ id: photo.id, ...classOf(photo) }));
  const job = { doing: `Labelling ${counted(photos.length, "photo")}`, photoIds: moveOnFrom(photos) };
  edit("POST", "api/heap/labels", { json: { labels } }, job);
}

export const labelAs = (photos, where) => sendLabels(photos, () => where);

/** An unknown photo has no answer to accept. */
export function acceptAnswers(photos) {
  const answered = photos.filter(({ answer }) => answer && !answer.unknown);
  if (answered.length < photos.length) update({ notice: "A photo without an answer needs a class from you." });
  sendLabels(answered, ({ answer }) => ({ class_id: answer.class_id }));
}

export function discard(photos) {
  if (!photos.length) return;
  const photoIds = moveOnFrom(photos);
  enqueue({ doing: "Removing", photoIds }, async () => {
    for (let start = 0; start < photoIds.length; start += IDS_IN_AN_ADDRESS) {
      const query = photoIds.slice(start, start + IDS_IN_AN_ADDRESS).map((id) => ["id", id]);
      await call("DELETE", "api/heap", { query });
    }
    update({ heap: await call("GET", "api/heap") });
    return `Took ${counted(photoIds.length, "photo")} off the heap.`;
  });
}

export function clearHeap() {
  update({ originals: new Map(), selected: new Set(), cursor: null });
  enqueue({ doing: "Clearing the heap", intent: "clear the heap" }, async () => {
    await call("DELETE", "api/heap");
    await loadHeap();
    return "The heap is empty. The classifier keeps the photos that you labelled.";
  });
}

/** Toggle one photo, or with `extend` select all from the cursor to it. */
export function select(id, extend) {
  const ids = photosInOrder(state).map((photo) => photo.id);
  const selected = new Set(state.selected);
  if (extend && ids.includes(state.cursor)) {
    const [first, last] = [ids.indexOf(state.cursor), ids.indexOf(id)].sort((a, b) => a - b);
    ids.slice(first, last + 1).forEach((between) => selected.add(between));
  } else if (!selected.delete(id)) {
    selected.add(id);
  }
  update({ selected, cursor: id });
}
