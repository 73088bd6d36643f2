// What follows from the state. None of it is stored, so none of it can be stale.

/** `work(value)`, worked out once for each value. A value is replaced, never changed. */
function cached(work) {
  const results = new WeakMap();
  return (value) => results.get(value) ?? results.set(value, work(value)).get(value);
}

/** Names the classifier that a state or a heap is of. */
export const versionOf = (source) => `${source.session} ${source.revision}`;

export const canEdit = ({ server }) => !server.read_only;
export const canAnswer = ({ classifier }) => Boolean(classifier?.ready);
export const isCurrent = (state, answer) => answer?.version === versionOf(state.classifier);

export function viewsOf({ server }) {
  if (!server.editor) return ["classify"];
  return ["teach", "classify", "check", ...(server.read_only ? [] : ["label"]), "export"];
}

export const currentView = (state) => (viewsOf(state).includes(state.view) ? state.view : viewsOf(state)[0]);

export const classesById = cached(({ classes }) => new Map(classes.map((known) => [known.id, known])));

const byName = new Intl.Collator(undefined, { numeric: true }).compare;
export const classesByName = cached(({ classes }) => classes.toSorted((a, b) => byName(a.label, b.label)));

const ranks = cached((ids) => new Map(ids.toReversed().map((id, place) => [id, place + 1])));

/** Those that this page taught come first, the latest foremost, so that a card shows what was just added. */
export function newestFirst({ newPhotos }, photos) {
  const rank = ({ id }) => ranks(newPhotos).get(id) ?? 0;
  return photos.toSorted((a, b) => rank(b) - rank(a) || byName(a.name, b.name));
}

/** Those that could not be tested come first, since nothing speaks for them. */
export const weakestFirst = (classifier) =>
  classesByName(classifier).toSorted((a, b) => (a.accuracy ?? -1) - (b.accuracy ?? -1));

/** By class id: its suspect photos, and the groups of duplicates that it has a photo in. */
export const findingsByClass = cached(({ classes, suspects, duplicates }) => {
  const found = new Map(classes.map(({ id }) => [id, { suspects: [], duplicates: [] }]));
  for (const suspect of suspects) found.get(suspect.class_id).suspects.push(suspect);
  for (const group of duplicates) {
    for (const id of new Set(group.photos.map((photo) => photo.class_id))) found.get(id).duplicates.push(group);
  }
  return found;
});

/** The files that wait for each place: a class's id, "label" for the heap, or "new NAME" for a class to come. */
export function waitingByPlace({ jobs, classifier }) {
  const ids = new Map(classifier.classes.map(({ id, label }) => [label, id]));
  const waiting = jobs.flatMap((job) => job.waiting);
  return Map.groupBy(waiting, ({ place, label }) => place ?? ids.get(label) ?? `new ${label}`);
}

const plain = (text) => text.normalize("NFKD").toLowerCase().replace(/\p{M}/gu, "");

/** Every word must occur, in any order, whatever the case, the accents and the punctuation between. */
export function matching(classes, search) {
  const words = plain(search).split(/[\s\p{P}]+/u);
  return classes.filter(({ label }) => words.every((word) => plain(label).replace(/\p{P}/gu, "").includes(word)));
}
