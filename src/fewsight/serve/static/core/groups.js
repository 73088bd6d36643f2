// How the heap's photos are grouped and ordered.

export const SURE = 0.9;
const WORTH_OFFERING = 0.03;
export const UNKNOWN = "unknown";
export const UNANSWERED = "unanswered";

let last = {}; // each key that is pressed asks for the groups several times

export const isSure = ({ answer }) => Boolean(answer) && !answer.unknown && answer.probability >= SURE;
export const groupOf = ({ answer }) => (!answer ? UNANSWERED : answer.unknown ? UNKNOWN : answer.class_id);

/** The other classes that are likely enough to be offered for one click. */
export function rivalsOf({ answer }) {
  if (answer?.unknown) return answer.top.slice(0, 2);
  return answer?.top.slice(1).filter(({ probability }) => probability >= WORTH_OFFERING) ?? [];
}

// With one class every probability is 1, and the novelty decides.
const leastSureFirst = ({ answer: a }, { answer: b }) =>
  a && b ? a.probability - b.probability || b.novelty - a.novelty : 0;

/** The groups' ids, those with most doubt first. Unknown photos come last, when most has been learnt. */
export function orderByDoubt(photos) {
  const doubt = new Map();
  for (const { answer } of photos.filter(({ answer }) => answer && !answer.unknown)) {
    doubt.set(answer.class_id, (doubt.get(answer.class_id) ?? 0) + 1 - answer.probability);
  }
  return [...doubt.keys()].sort((a, b) => doubt.get(b) - doubt.get(a));
}

/** The photos that still need a label, as [{id, photos}]. Those whose label is on its way to the server do not. */
export function openGroups({ heap, groupOrder, jobs }) {
  if (heap !== last.heap || groupOrder !== last.groupOrder || jobs !== last.jobs) {
    last = { heap, groupOrder, jobs, groups: grouped(heap, groupOrder, jobs) };
  }
  return last.groups;
}

function grouped(heap, groupOrder, jobs) {
  const sent = new Set(jobs.flatMap((job) => job.photoIds ?? []));
  const open = heap.photos.filter((photo) => photo.class_id === null && !sent.has(photo.id));
  const groups = Map.groupBy(open, groupOf);
  return [...new Set([...groupOrder, ...orderByDoubt(open), UNKNOWN, UNANSWERED])]
    .filter((id) => groups.has(id))
    .map((id) => ({ id, photos: groups.get(id).sort(leastSureFirst) }));
}

export const labelledPhotos = ({ heap }) => heap.photos.filter((photo) => photo.class_id !== null);

/** The photos on the screen, from top to bottom. */
export const photosInOrder = (state) => [
  ...openGroups(state).flatMap((group) => group.photos),
  ...(state.showLabelled ? labelledPhotos(state) : []),
];

/** What a label would go to: the selected photos, or else the one under the cursor. */
export function targetPhotos(state) {
  const photos = photosInOrder(state);
  const selected = photos.filter(({ id }) => state.selected.has(id));
  return selected.length ? selected : photos.filter(({ id }) => id === state.cursor);
}

/** The five likeliest classes for these photos together, as [{class_id, probability}]. */
export function candidatesFor(photos) {
  const sums = new Map();
  for (const { class_id, probability } of photos.flatMap(({ answer }) => answer?.top ?? [])) {
    sums.set(class_id, (sums.get(class_id) ?? 0) + probability / photos.length);
  }
  const ranked = [...sums].sort((a, b) => b[1] - a[1]);
  return ranked.slice(0, 5).map(([class_id, probability]) => ({ class_id, probability }));
}
