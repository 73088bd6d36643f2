// The heap: many photos, grouped by their answers, to be accepted or corrected.

import { download } from "../actions/downloads.js";
import { onHeapKey } from "../actions/heap-keys.js";
import { h } from "../core/dom.js";
import { waitingByPlace } from "../core/facts.js";
import { SURE, isSure, labelledPhotos, openGroups, photosInOrder } from "../core/groups.js";
import { update } from "../core/state.js";
import { counted, percent } from "../core/words.js";
import { accepting, heapGroup, heapTiles } from "./heap-group.js";
import { ADVICE, inspector } from "./inspector.js";
import { chooser, dropZone, waitingThumbnails } from "./parts.js";

export function labelView(state) {
  const title = h("h2", null, "Label a heap");
  if (!state.heap) return title;
  const waiting = waitingByPlace(state).get("label");
  const arriving =
    waiting && h("div.line", null, waitingThumbnails(waiting), `${counted(waiting.length, "photo")} waiting`);
  if (!state.heap.photos.length) return [title, zone(state), arriving];

  const groups = openGroups(state);
  const labelled = labelledPhotos(state);
  const inOrder = photosInOrder(state);
  const tabStop = inOrder.some(({ id }) => id === state.cursor) ? state.cursor : inOrder[0]?.id;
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
        groups.map((group) => heapGroup(state, group, tabStop)),
        labelled.length > 0 &&
          h("button", toggle, `${state.showLabelled ? "Hide" : "Show"} the ${labelled.length} labelled`),
        state.showLabelled && heapTiles(state, labelled, tabStop),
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
    `Up to ${counted(state.heap.limit, "photo")} are sorted by their answers. It learns from each that you label.`,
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
