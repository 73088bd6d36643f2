// Sending dropped, pasted and chosen files on to where they belong.

import { canEdit, classesById, currentView } from "../core/facts.js";
import { isArchive, isLabelFile, isLitter, isLoose, mayBePhoto } from "../core/files.js";
import { complain, forgetProblems } from "../core/jobs.js";
import { state, update } from "../core/state.js";
import { counted, some } from "../core/words.js";
import { classify } from "./answers.js";
import { addToHeap } from "./heap.js";
import { teachArchive, teachClass, teachFolders, teachGood } from "./teaching.js";

/** `place` is a class's id or a view's name, and `files` is a list of {file, path}. */
export function receive(place, files) {
  if (!state.server || state.needsToken) return;
  forgetProblems();
  if (!canEdit(state)) place = "classify";

  const kindOf = (item) => (isArchive(item) ? "archives" : mayBePhoto(item) ? "photos" : "others");
  const {
    archives = [],
    photos = [],
    others = [],
  } = Object.groupBy(
    files.filter((item) => !isLitter(item)),
    kindOf,
  );
  for (const archive of archives) {
    if (place === "teach") teachArchive(archive);
    else complain(`${archive.path}: only a zip of class folders is read, under Teach. Unpack it and drop the folder.`);
  }
  if (others.length) complain(passedOver(others));
  if (!photos.length) return archives.length || complain("There are no photos in that.");

  if (classesById(state.classifier).has(place)) teachClass(place, photos);
  else if (place === "teach") teachUnplaced(photos, others.find(isLabelFile));
  else if (place === "label") addToHeap(photos);
  else classifyInView(photos);
}

function passedOver(files) {
  const what = files.length === 1 ? "is not a photo" : "are not photos";
  return `Skipped ${counted(files.length, "file")} that ${what}: ${some(files.map(({ path }) => path))}.`;
}

function teachUnplaced(photos, labelFile) {
  if (state.classifier.one_class) teachGood(photos);
  else if (photos.every(isLoose)) update({ dialog: { kind: "whichClass", photos } });
  else if (labelFile) update({ dialog: { kind: "labelFile", photos, path: labelFile.path } });
  else teachFolders(photos);
}

/** On a wide screen one answer fits beside the classes. */
export function classifyInView(photos) {
  classify(photos);
  const inSight = currentView(state) === "teach" && state.wide && photos.length === 1;
  if (!inSight) location.hash = "classify";
}
