// Giving the classifier photos: for one class, in class folders, or in an archive.

import { sizeProblem } from "../core/client.js";
import { labelByFolder } from "../core/files.js";
import { complain, enqueue, nameUnreadable, sendInBatches } from "../core/jobs.js";
import { state, update } from "../core/state.js";
import { counted, describeOutcomes, some } from "../core/words.js";
import { change } from "./changes.js";

/** `fields(batch)` gives the form's fields that say where a batch goes. */
function teach(waiting, fields) {
  const query = { skip_unreadable: true };
  const send = async (files) => {
    const { done, revision, outcomes } = await change("POST", "api/photos", {
      query,
      form: { files, ...fields(files) },
    });
    if (done) query.continuing = revision; // so that one undo takes back all the batches
    update({ newPhotos: [...outcomes.map(({ id }) => id), ...state.newPhotos] });
    return outcomes;
  };
  enqueue({ doing: "Learning", waiting }, async (job) => describeOutcomes(await sendInBatches(job, send)));
}

export function teachClass(classId, photos) {
  teach(
    photos.map((photo) => ({ ...photo, place: classId })),
    () => ({ class_id: classId }),
  );
}

function teachLabelled(photos) {
  update({ search: "" });
  teach(photos, (batch) => ({ labels: batch.map(({ label }) => label) }));
}

/** The class may be new. */
export function teachNamed(name, photos) {
  const known = state.classifier.classes.find(({ label }) => label === name.trim().normalize());
  if (known) teachClass(known.id, photos);
  else teachLabelled(photos.map((photo) => ({ ...photo, label: name.trim() })));
}

export function teachFolders(photos) {
  const labelled = labelByFolder(
    photos,
    state.classifier.classes.map(({ label }) => label),
  );
  const taken = new Set(labelled.map(({ file }) => file));
  const left = photos.filter(({ file }) => !taken.has(file)).map(({ path }) => path);
  if (left.length) complain(`Skipped ${counted(left.length, "photo")} outside the class folders: ${some(left)}.`);
  teachLabelled(labelled);
}

/** For a one-class classifier. Of several class folders, some would hold defects. */
export function teachGood(photos) {
  const folders = [...new Set(labelByFolder(photos, []).map(({ label }) => label))];
  if (folders.length > 1) complain(`That has the folders ${some(folders)}. Drop only the one with good photos.`);
  else teachNamed(state.classifier.classes[0]?.label ?? "good", photos);
}

/** The server reads it as `fit` would, with its label file if it has one. */
export function teachArchive(archive) {
  const problem = sizeProblem(archive, state.server.max_archive_bytes);
  if (problem) return complain(`${archive.path}: ${problem}. Unpack it and drop the folder.`);
  update({ search: "" });
  enqueue({ doing: `Learning from ${archive.path}` }, async () => {
    const { outcomes } = await change("POST", "api/archive", { form: { file: archive } });
    return describeOutcomes(nameUnreadable(outcomes));
  });
}
