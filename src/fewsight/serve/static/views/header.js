// What stays in sight in every view: the tabs, the expected accuracy, and undo.

import { canStep, redo, undo } from "../actions/history.js";
import { h } from "../core/dom.js";
import { canEdit, currentView, viewsOf } from "../core/facts.js";

const TABS = { teach: "Teach", classify: "Classify", check: "Check", label: "Label", export: "Export" };

export function header(state) {
  return h(
    "header",
    null,
    h("h1", null, "fewsight"),
    h(
      "nav",
      { "aria-label": "Views" },
      viewsOf(state).map((view) => tab(state, view)),
    ),
    h(
      "div.tools",
      null,
      state.classifier.accuracy !== null && score(state),
      canEdit(state)
        ? [stepButton(state, "undo", "Undo", undo), stepButton(state, "redo", "Redo", redo)]
        : h("span.tag", null, "Read-only"),
    ),
  );
}

function score({ classifier: { accuracy, untested }, earlierAccuracy }) {
  const change = Math.round(accuracy) - Math.round(earlierAccuracy ?? accuracy);
  return h(
    "a.score",
    { href: "#check" },
    h("b", null, `${Math.round(accuracy)}%`),
    untested.length ? " where tested" : " expected",
    change !== 0 &&
      h(
        "b.change",
        { title: "Points, by the last change", "data-up": change > 0 },
        ` ${change > 0 ? "+" : "−"}${Math.abs(change)}`,
      ),
  );
}

function tab(state, view) {
  const { suspects, duplicates } = state.classifier;
  const findings = view === "check" && suspects.length + duplicates.length;
  return h(
    "a",
    { key: view, href: `#${view}`, "aria-current": view === currentView(state) ? "page" : null },
    view === "teach" && !canEdit(state) ? "Classes" : TABS[view],
    findings > 0 && h("span.count", { title: "Findings to look at" }, findings),
  );
}

// Not `disabled`, which would take the focus away while the button's own work runs.
const stepButton = ({ classifier }, direction, text, onclick) =>
  h("button", { onclick, "aria-disabled": !canStep(direction), title: classifier[direction] }, text);
