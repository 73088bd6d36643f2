// The heap: many photos, grouped by their answers, to be accepted or corrected.

import { download } from "../actions/downloads.js";
import { acceptAnswers, labelAs, select } from "../actions/heap.js";
import { focusCursor, onHeapKey, tileId } from "../actions/heap-keys.js";
import { h } from "../core/dom.js";
import { classesById, waitingByPlace } from "../core/facts.js";
import { SURE, UNANSWERED, UNKNOWN, isSure, labelledPhotos, openGroups, photosInOrder } from "../core/groups.js";
import { update } from "../core/state.js";
import { counted, percent } from "../core/words.js";
import { ADVICE, inspector } from "./inspector.js";
import { chooser, dropZone, thumbnail, thumbnails, waitingThumbnails } from "./parts.js";

export function labelView(state) {
  const title = h("h2", null, "Label a heap");
  if (!state.heap) return title;
  const waiting = waitingByPlace(state).get("label");
  const arriving = waiting && h("div.line", null, waitingThumbnails(waiting), `${counted(waiting.length, "photo")} waiting`);
  if (!state.heap.photos.length) return [title, zone(state), arriving];

  const groups = openGroups(state);
  const labelled = labelledPhotos(state);
  const inOrder = photosInOrder(state);
  // Tab stops at one photo, and the arrow keys reach the rest.
  const tabStop = inOrder.some(({ id }) => id === state.cursor) ? state.cursor : inOrder[0]?.id;
  const tiles = (photos) => h("div.tiles", null, photos.map((photo) => tile(state, photo, tabStop)));
  const toggle = { "aria-expanded": state.showLabelled, onclick: () => update({ showLabelled: !state.showLabelled }) };
  return [
    toolbar(state, title, groups, labelled),
    !state.wide && h("p.note", null, ADVICE),
    arriving,
    h(
      "div.beside.heap",
      { onkeydown: onHeapKey },
      h(
        "div.stack",
        null,
        !groups.length && !waiting && h("p.empty", null, "Every photo has its label."),
        groups.map((group) => h("section.card.stack.group", { key: group.id }, groupHeading(state, group), tiles(group.photos))),
        labelled.length > 0 && h("button", toggle, `${state.showLabelled ? "Hide" : "Show"} the ${labelled.length} labelled`),
        state.showLabelled && tiles(labelled),
      ),
      inspector(state),
    ),
  ];
}

const zone = (state) =>
  dropZone(
    state,
    "label",
    "Drop photos or a folder here",
    `Up to ${counted(state.heap.limit, "photo")} are sorted by their answers. It learns from each one that you accept or correct.`,
    chooser("Choose photos", "label", { main: true }),
    chooser("Choose a folder", "label", { kind: "folder" }),
  );

function toolbar({ heap, classifier }, title, groups, labelled) {
  // Probabilities mean nothing until held-out photos have calibrated them.
  const sure = classifier.accuracy === null ? [] : groups.flatMap(({ photos }) => photos.filter(isSure));
  const acceptSure = { onclick: accepting(sure), title: `Those at ${percent(SURE)} or more` };
  return h(
    "div.line.heap-tools",
    null,
    title,
    h(
      "div.line.grow",
      null,
      h("progress", { "aria-label": "Labelled", max: heap.photos.length, value: labelled.length }),
      h("p.note", null, `${labelled.length} of ${heap.photos.length} labelled`),
      h("button.quiet", { onclick: () => update({ dialog: { kind: "clearHeap" } }) }, "Clear"),
    ),
    h(
      "div.line",
      null,
      sure.length > 0 && h("button", acceptSure, `Accept the ${sure.length} sure`),
      chooser("Add photos", "label"),
      h(groups.length ? "button" : "button.main", { onclick: downloadLabels }, "Download labels"),
    ),
  );
}

const downloadLabels = () => download("api/heap/labels.csv", "labels.csv");

/** The button goes with its photos, so one that was pressed from the keyboard hands the focus on. */
const accepting = (photos) => (event) => {
  acceptAnswers(photos);
  if (event.detail === 0) focusCursor();
};

function groupHeading({ classifier }, { id, photos }) {
  const known = classesById(classifier).get(id);
  const unknown = classifier.one_class ? "Unusual" : "Like none of the classes";
  const title = { [UNKNOWN]: unknown, [UNANSWERED]: "No answer yet" }[id] ?? known?.label;
  const accept = `Accept ${photos.length === 1 ? "it" : `all ${photos.length}`}`;
  return h(
    "div.line",
    null,
    h("h3", null, title, " ", h("span.note", null, counted(photos.length, "photo"))),
    known?.photos.length > 0 && h("div.line.examples.note", null, "Taught with", thumbnails(known.photos.slice(0, 3))),
    known && h("button.main.push", { "aria-label": `${accept} as ${title}`, onclick: accepting(photos) }, accept),
  );
}

function tile(state, photo, tabStop) {
  const { id, answer, class_id } = photo;
  const labelOf = (classId) => classesById(state.classifier).get(classId)?.label;
  const figure = answer && !answer.unknown && !state.classifier.one_class && percent(answer.probability);
  // The likeliest class that the photo is not already grouped under.
  const rival = !isSure(photo) && answer?.top[answer.unknown ? 0 : 1]?.class_id;
  return h(
    "div.cell",
    { key: id, "data-cursor": id === state.cursor, "data-unsure": Boolean(answer) && !isSure(photo) },
    h(
      "button.tile.captioned",
      {
        id: tileId(id),
        "data-photo": id,
        "aria-pressed": state.selected.has(id),
        tabindex: id === tabStop ? 0 : -1,
        onclick: ({ shiftKey }) => select(id, shiftKey),
        // A click moves the cursor itself, after Shift has used the old one.
        onfocus: ({ target }) => target.matches(":focus-visible") && state.cursor !== id && update({ cursor: id }),
      },
      thumbnail(photo),
      figure && h("span.figure", null, figure),
      state.regrouped.has(id) && class_id === null && h("span.mark", null, "moved"),
      class_id !== null && h("span.caption", null, labelOf(class_id)),
    ),
    rival &&
      h(
        "button.rival",
        { tabindex: -1, title: `Label it as ${labelOf(rival)}`, onclick: () => labelAs([photo], { class_id: rival }) },
        `→ ${labelOf(rival)}`,
      ),
  );
}
