// Classifying photos, and classifying them again whenever the classifier has changed.

import { call, firstBatch, sizeProblem } from "../core/client.js";
import { canAnswer, currentView, isCurrent, versionOf } from "../core/facts.js";
import { report } from "../core/jobs.js";
import { state, update } from "../core/state.js";

const BATCH = 8; // small, so that answers appear as they come and a change does not wait long

let lastKey = 0;
let refreshing = false;

export function classify(photos) {
  const added = photos.map(({ file, path }) => ({ file, path, key: ++lastKey }));
  update({ answers: [...added, ...state.answers], shownKey: added[0].key });
}

export const clearAnswers = () => update({ answers: [], shownKey: null, explanation: null });

export const shownAnswer = ({ answers, shownKey }) => answers.find(({ key }) => key === shownKey);

/** Runs after each change of the state. It asks only for what is on the screen, and changes go first. */
export async function refreshAnswers() {
  if (refreshing || !canAnswer(state) || state.needsToken || state.jobs.length) return;
  const work = nextWork();
  if (!work) return;
  refreshing = true;
  const changes = await work(versionOf(state.classifier));
  refreshing = false;
  update(changes);
}

function nextWork() {
  const view = currentView(state);
  if (view !== "classify" && !(view === "teach" && state.wide)) return null;
  const shown = shownAnswer(state);
  const explained = state.explanation?.key === shown?.key && isCurrent(state, state.explanation);
  if (shown && state.server.editor && !explained) return (version) => explain(shown, version);
  const stale = view === "classify" ? state.answers.filter((answer) => !isCurrent(state, answer)) : [];
  return stale.length ? (version) => predict(stale, version) : null;
}

/** A refusal becomes the photo's answer. One for want of the token does not, so it is asked again after signing in. */
function failure(error, version) {
  if (error.status !== 401) return { version, result: null, error: error.message };
  report(error);
  return { version: null };
}

function requireFits(photo) {
  const problem = sizeProblem(photo, state.server.max_upload_bytes);
  if (problem) throw new Error(`${photo.path}: ${problem}.`);
}

async function explain(photo, version) {
  let outcome;
  try {
    requireFits(photo);
    outcome = { version, result: await call("POST", "api/explain", { form: { file: photo } }) };
  } catch (error) {
    outcome = failure(error, version);
  }
  return { explanation: { key: photo.key, ...outcome } };
}

async function predict(stale, version) {
  const batch = [stale[0], ...firstBatch(stale, state.server, BATCH).slice(1)];
  let outcomes;
  try {
    requireFits(batch[0]);
    const results = await call("POST", "api/predict", { query: { skip_unreadable: true }, form: { files: batch } });
    outcomes = results.map((result) => ({
      version,
      result,
      error: result.error && `${result.name}: ${result.error}.`,
    }));
  } catch (error) {
    outcomes = batch.map(() => failure(error, version));
  }
  return { answers: state.answers.map((answer) => ({ ...answer, ...outcomes[batch.findIndex(sameAs(answer))] })) };
}

const sameAs = (answer) => (other) => other.key === answer.key;
