// The classes and their photos. On a wide screen an answer stands beside them.

import { addClass, choosePreset } from "../actions/classes.js";
import { h } from "../core/dom.js";
import { canEdit, classesById, classesByName, matching, waitingByPlace } from "../core/facts.js";
import { update } from "../core/state.js";
import { counted } from "../core/words.js";
import { classCard, comingClassCard } from "./class-card.js";
import { classifyPanel } from "./classify.js";
import { expectation } from "./expectation.js";
import { chooser, dropZone, form, nameField } from "./parts.js";

const CLASSES_A_PAGE = 30;
const CLASSES_WITHOUT_SEARCH = 6;

export function teachView(state) {
  const { classes, can_choose_preset, one_class } = state.classifier;
  const editing = canEdit(state);
  const addsClasses = editing && !(one_class && classes.length);
  const section = h(
    "section.stack",
    { "aria-label": "Classes" },
    h("h2", null, !editing ? "Classes" : one_class ? "Teach it what is good" : "Teach it your classes"),
    h("p.note", null, expectation(state.classifier)),
    !editing && h("p.note", null, "This server is read-only, so the classes cannot be changed here."),
    addsClasses && folderZone(state),
    editing && can_choose_preset && !waitingByPlace(state).size && presets(state),
    h(
      "div.toolbar",
      null,
      addsClasses && newClassForm(),
      (classes.length > CLASSES_WITHOUT_SEARCH || state.search) && search(state),
    ),
    classList(state),
  );
  return h("div.beside", null, section, state.wide && classifyPanel(state));
}

function folderZone(state) {
  const empty = !state.classifier.classes.length;
  if (state.classifier.one_class) {
    const hint = "Give it ten or more. Or name the class below, and use the camera.";
    return dropZone(state, "teach", "Drop good photos here", hint, chooser("Choose photos", "teach", { main: true }));
  }
  return dropZone(
    state,
    "teach",
    "Drop a folder or a zip here",
    empty && "Each folder inside it becomes a class. Or name a class below, and use the camera.",
    chooser("Choose a folder", "teach", { kind: "folder", main: empty }),
    chooser("Choose a zip", "teach", { kind: "archive" }),
  );
}

function presets({ classifier, jobs }) {
  const chosen = jobs.findLast((job) => job.preset)?.preset ?? classifier.preset;
  const option = ({ name, description }) =>
    h(
      "button.preset",
      { "aria-pressed": name === chosen, onclick: () => name === chosen || choosePreset(name) },
      h("b", null, name),
      h("span.note", null, description),
    );
  return h(
    "div.stack",
    { role: "group", "aria-labelledby": "presets" },
    h("p.note", { id: "presets" }, "Choose a preset before the first photo is added."),
    h("div.presets", null, classifier.presets.map(option)),
  );
}

const newClassForm = () =>
  form(
    "form.line",
    ({ label }, element) => (addClass(label), element.reset()),
    nameField({ "aria-label": "New class name", placeholder: "New class name" }),
    h("button", null, "Add class"),
  );

const search = (state) =>
  h("input", {
    type: "search",
    "aria-label": "Find a class",
    placeholder: "Find a class",
    value: state.search,
    oninput: ({ target }) => update({ search: target.value, pagesOfClasses: 1 }),
  });

/** New classes come first, where they were typed. More cards are drawn as the end of the list comes near. */
function classList(state) {
  const { classifier, pagesOfClasses } = state;
  const made = state.newClasses.map((id) => classesById(classifier).get(id)).filter(Boolean);
  const found = matching([...new Set([...made, ...classesByName(classifier)])], state.search);
  const drawn = found.slice(0, pagesOfClasses * CLASSES_A_PAGE);
  const waiting = waitingByPlace(state);
  const coming = [...waiting].filter(([place]) => place.startsWith("new ")).slice(0, CLASSES_A_PAGE);
  const more = () => update({ pagesOfClasses: pagesOfClasses + 1 });
  return [
    h(
      "div.classes",
      null,
      drawn.map((known) => classCard(state, known, waiting.get(known.id) ?? [])),
      coming.map(([place, files]) => comingClassCard(place.slice("new ".length), files)),
    ),
    !found.length && state.search && h("p.empty", null, `No class matches “${state.search.trim()}”.`),
    drawn.length < found.length &&
      h(
        "button",
        { key: pagesOfClasses, onclick: more, mounted: (button) => whenNear(button, more) },
        `Show more of the ${counted(found.length, "class")}`,
      ),
  ];
}

function whenNear(element, act) {
  const check = ([{ isIntersecting }]) => isIntersecting && (observer.disconnect(), act());
  const observer = new IntersectionObserver(check, { rootMargin: "1000px" });
  observer.observe(element);
}
