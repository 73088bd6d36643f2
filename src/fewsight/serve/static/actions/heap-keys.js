// Labelling the heap from the keyboard.

import { candidatesFor, openGroups, photosInOrder, targetPhotos } from "../core/groups.js";
import { state, update } from "../core/state.js";
import { acceptAnswers, discard, labelAs, select } from "./heap.js";

export const NAME_FIELD = "heap-class";
export const tileId = (photoId) => `photo-${photoId}`;

const tileOf = (photoId) => document.getElementById(tileId(photoId));

/** After the drawing that the last change queued. */
export const focusCursor = () => queueMicrotask(() => document.querySelector('[data-photo][tabindex="0"]')?.focus());

/** The nearest photo in the next row, which may be in the next group. `ids` run away from `from`. */
function inNextRow(from, ids) {
  const box = (id) => tileOf(id).getBoundingClientRect();
  const start = box(from);
  const first = ids.findIndex((id) => box(id).top !== start.top);
  if (first < 0) return from;
  const end = ids.findIndex((id, place) => place > first && box(id).top !== box(ids[first]).top);
  const distance = (id) => Math.abs(box(id).left - start.left);
  return ids.slice(first, end < 0 ? undefined : end).sort((a, b) => distance(a) - distance(b))[0];
}

function neighbour(from, key) {
  const ids = photosInOrder(state).map(({ id }) => id);
  const place = ids.indexOf(from);
  const onward = key === "ArrowRight" || key === "ArrowDown" ? ids.slice(place + 1) : ids.slice(0, place).reverse();
  return key === "ArrowUp" || key === "ArrowDown" ? inNextRow(from, onward) : (onward[0] ?? from);
}

const groupWith = (photoId) => openGroups(state).find(({ photos }) => photos.some(({ id }) => id === photoId));

export function onHeapKey(event) {
  const { shiftKey, target } = event;
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  if (key === "Escape" && target.id === NAME_FIELD) return (event.preventDefault(), focusCursor());
  const id = target.dataset.photo;
  if (!id || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.repeat && !key.startsWith("Arrow")) return; // a held key would label photos unseen
  if (state.cursor !== id) update({ cursor: id });
  const photos = targetPhotos(state);
  const candidate = candidatesFor(photos)[Number(key) - 1];

  if (key.startsWith("Arrow") && shiftKey) select(neighbour(id, key), true);
  else if (key.startsWith("Arrow")) update({ cursor: neighbour(id, key) });
  else if (key === "Enter") acceptAnswers(photos);
  else if (candidate) labelAs(photos, { class_id: candidate.class_id });
  else if (key === "a") acceptAnswers(groupWith(id)?.photos ?? []);
  else if (key === "Delete" || key === "Backspace") discard(photos);
  else if (key === "Escape" && state.selected.size) update({ selected: new Set() });
  else if (key !== "l") return;

  event.preventDefault();
  if (key === "l") queueMicrotask(() => document.getElementById(NAME_FIELD)?.focus());
  else focusCursor();
}
