// All that the page knows. Only `update` changes it, and each change draws the page again.

export const state = {
  // From the server
  server: null, // what /health says it can do
  classifier: null,
  earlierAccuracy: null, // before the last change
  heap: null,
  offline: false,
  needsToken: false,

  // The frame
  view: "teach",
  wide: false,
  dialog: null, // {kind, ...what that kind shows}
  dropTarget: null,
  jobs: [], // the first is running; see core/jobs.js
  notice: "",
  problems: [],

  // Teach
  search: "",
  pagesOfClasses: 1,
  newClasses: [], // ids, newest first
  newPhotos: [], // likewise
  unfolded: new Set(),
  camera: null, // {place, stream, cameras, answer}

  // Classify
  answers: [], // {file, path, key, version, result or error}, newest first
  shownKey: null,
  explanation: null, // {key, version, result or error}
  heatMap: true,

  // Label
  groupOrder: [], // class ids; kept while labelling, so that groups stay where they are
  regrouped: new Set(), // the photos whose answer the last change altered
  originals: new Map(), // files by photo id, for a larger picture than the server keeps
  selected: new Set(),
  cursor: null,
  showLabelled: false,
};

const listeners = [];
let scheduled = false;

export const subscribe = (listener) => listeners.push(listener);

export function update(changes) {
  Object.assign(state, changes);
  if (scheduled) return;
  scheduled = true;
  queueMicrotask(() => {
    scheduled = false;
    listeners.forEach((listener) => listener());
  });
}
