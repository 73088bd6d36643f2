// Trying the classifier on photos or on the camera.

import { clearAnswers, shownAnswer } from "../actions/answers.js";
import { startCamera } from "../actions/camera.js";
import { h } from "../core/dom.js";
import { canAnswer, isCurrent } from "../core/facts.js";
import { update } from "../core/state.js";
import { counted } from "../core/words.js";
import { answerCard, headline, waitingText } from "./answer.js";
import { camera } from "./camera.js";
import { chooser, dropZone, stepSideways, thumbnail } from "./parts.js";

export const classifyView = (state) =>
  h(
    "div.beside.even",
    null,
    h(
      "section.stack.pinned",
      { "aria-label": "Classify" },
      h("h2", null, "Classify"),
      exportedNote(state),
      intake(state),
      latest(state),
    ),
    state.answers.length > 1 && answerList(state),
  );

/** The same in brief, to stand beside the classes. */
export const classifyPanel = (state) =>
  h(
    "section.stack.pinned",
    { "aria-label": "Classify", "data-place": "classify" },
    h("h2", null, "Try it"),
    intake(state),
    latest(state),
    state.answers.length > 1 && h("a", { href: "#classify" }, `See all ${state.answers.length} answers`),
  );

/** An ONNX file has no other view in which to list its classes. */
function exportedNote({ server, classifier: { file_name, classes, one_class } }) {
  if (server.editor) return null;
  const summary = h("summary", null, `It knows ${counted(classes.length, "class")}`);
  return [
    h(
      "p.note",
      null,
      `${file_name} is an ONNX file, which only classifies. Serve the .fewsight file to teach it or see heat maps.`,
    ),
    !one_class && h("details.note", null, summary, classes.map(({ label }) => label).join(", ")),
  ];
}

const intake = (state) =>
  dropZone(
    state,
    "classify",
    "Drop or paste a photo",
    !canAnswer(state) && "It is answered as soon as the classifier has learnt its classes.",
    chooser("Classify photos", "classify", { main: canAnswer(state) }),
    h("button", { onclick: () => startCamera("classify") }, "Live camera"),
  );

function latest(state) {
  if (state.camera?.place === "classify") return h("div.card", null, camera(state));
  return shownAnswer(state) && answerCard(state, shownAnswer(state));
}

function answerList(state) {
  const waiting = state.answers.filter((answer) => !isCurrent(state, answer)).length;
  return h(
    "section.stack",
    { "aria-label": "All answers" },
    h(
      "div.line",
      null,
      h(
        "h2",
        null,
        counted(state.answers.length, "answer"),
        waiting > 0 && h("span.note", null, ` ${waiting} waiting`),
      ),
      h("button.quiet.push", { onclick: clearAnswers }, "Clear"),
    ),
    h(
      "div.tiles",
      { onkeydown: stepSideways },
      state.answers.map((answer) => answerTile(state, answer)),
    ),
  );
}

function answerTile(state, answer) {
  const shown = answer.key === state.shownKey;
  const current = isCurrent(state, answer);
  function onclick() {
    update({ shownKey: answer.key });
    if (!state.wide) document.querySelector(".answer")?.scrollIntoView();
  }
  return h(
    "button.tile.captioned",
    { key: answer.key, "aria-pressed": shown, tabindex: shown ? 0 : -1, onclick },
    thumbnail(answer),
    h(
      "span.caption",
      { "data-unknown": current && answer.result?.unknown },
      !current ? waitingText(state) : answer.error ? "No answer" : headline(state, answer.result),
    ),
  );
}
