// The foot of the page: work under way, what the last change did, and what went wrong.

import { h } from "../core/dom.js";
import { stopUploads } from "../core/jobs.js";
import { update } from "../core/state.js";
import { counted } from "../core/words.js";

const PROBLEMS_SHOWN = 100;

export function notices({ jobs, notice, problems, offline, classifier }) {
  const [job] = jobs;
  const unshown = problems.length - PROBLEMS_SHOWN;
  const lines = [
    offline && "The server does not answer, so this page may be out of date. It keeps trying.",
    ...problems.slice(0, PROBLEMS_SHOWN),
    unshown > 0 && `And ${unshown} more.`,
  ].filter(Boolean);
  return h(
    "footer",
    null,
    h(
      "div.problems",
      { "data-empty": !lines.length },
      h(
        "div",
        { role: "alert", tabindex: lines.length ? 0 : null },
        lines.map((line) => h("p", null, line)),
      ),
      problems.length > 0 && h("button", { onclick: () => update({ problems: [] }) }, "Dismiss"),
    ),
    h(
      "div.status",
      null,
      job && progressBar(job),
      h("p", { role: "status" }, job ? describe(jobs) : notice),
      !job && !notice && classifier && h("p", null, whereSaved(classifier)),
      job?.total > 1 && h("button.quiet", { onclick: stopUploads }, "Stop"),
    ),
  );
}

const whereSaved = ({ read_only, file_name }) =>
  read_only ? `Serving ${file_name}, read-only.` : `Every change is saved to ${file_name}.`;

/** Without a value it only shows that work goes on. */
const progressBar = ({ doing, total, waiting }) =>
  h("progress", { "aria-label": doing, ...(waiting.length < total && { max: total, value: total - waiting.length }) });

function describe([{ doing, total, waiting }, ...later]) {
  const count = total ? `: ${total - waiting.length} of ${counted(total, "photo")}` : "";
  return `${doing}${count}…${later.length ? ` Then ${counted(later.length, "more task")}.` : ""}`;
}
