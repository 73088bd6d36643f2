// Work for the server, done one piece at a time in the order asked, and shown while it waits.

import { firstBatch, forgetToken, sizeProblem } from "./client.js";
import { state, update } from "./state.js";
import { counted } from "./words.js";

const BATCH = 32; // each one fits the classifier again, but larger ones would show little progress

let queue = Promise.resolve();

export const complain = (...problems) => update({ problems: [...new Set([...state.problems, ...problems])] });

/** A new action clears them, except while work goes on, since they may not have been read yet. */
export const forgetProblems = () => state.jobs.length || update({ problems: [] });

export function report(error) {
  if (error.status !== 401) return complain(error.message);
  forgetToken();
  update({ needsToken: true });
  complain("The server did not accept that token.");
}

/**
 * Queue `work(job)`, which gives the notice to show when it is done.
 * `doing` names the job meanwhile, and `waiting` lists its files with the `place` or `label` that each is bound for.
 * A job is dropped if one with the same `intent` is still in the queue, since it was asked for twice.
 */
export function enqueue({ doing, waiting = [], ...rest }, work) {
  const job = { doing, waiting, total: waiting.length, ...rest };
  if (job.intent && state.jobs.some(({ intent }) => intent === job.intent)) return;
  update({ jobs: [...state.jobs, job], notice: "" });
  queue = queue.then(async () => {
    const notice = await work(job).catch(report);
    update({ jobs: state.jobs.filter((other) => other !== job), notice: notice ?? "" });
  });
}

function updateJob(job, changes) {
  Object.assign(job, changes);
  update({});
}

export const stopUploads = () => state.jobs.forEach((job) => updateJob(job, { stopped: true }));

/** Give the job's files to `send`, a request's worth at a time, and return all outcomes. Bad files are named. */
export async function sendInBatches(job, send) {
  const outcomes = [];
  const problemOf = (item) => sizeProblem(item, state.server.max_upload_bytes);
  complain(...job.waiting.filter(problemOf).map((item) => `${item.path}: ${problemOf(item)}.`));
  updateJob(job, { waiting: job.waiting.filter((item) => !problemOf(item)) });
  try {
    while (job.waiting.length && !job.stopped) {
      const batch = firstBatch(job.waiting, state.server, BATCH);
      outcomes.push(...nameUnreadable(await send(batch)));
      updateJob(job, { waiting: job.waiting.slice(batch.length) });
    }
  } catch (error) {
    report(error);
  }
  if (job.waiting.length) complain(`${counted(job.waiting.length, "photo")} did not go in.`);
  return outcomes;
}

export function nameUnreadable(outcomes) {
  complain(...outcomes.filter(({ error }) => error).map(({ name, error }) => `${name}: ${error}.`));
  return outcomes;
}
