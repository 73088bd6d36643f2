// Questions that the page asks, one at a time.

import { editClass, movePhoto, removeClass, removePhoto } from "../actions/classes.js";
import { clearHeap } from "../actions/heap.js";
import { classifyInView } from "../actions/intake.js";
import { teachFolders, teachNamed } from "../actions/teaching.js";
import { h } from "../core/dom.js";
import { canEdit, classesById, classesByName } from "../core/facts.js";
import { update } from "../core/state.js";
import { counted } from "../core/words.js";
import { classField, form, nameField, thumbnail, thumbnails } from "./parts.js";

export function dialog(state) {
  const { kind, classId } = state.dialog;
  const known = classesById(state.classifier).get(classId);
  const [title, ...content] =
    classId && !known ? ["That class is gone", buttons()] : KINDS[kind](state, state.dialog, known);
  const props = {
    key: kind,
    "aria-labelledby": "dialog-title",
    mounted: (element) => element.showModal(),
    onclose: () => update({ dialog: null }),
  };
  return h("dialog", props, h("div.stack", null, h("h2", { id: "dialog-title" }, title), content));
}

// Closing it, rather than removing it, gives the focus back to the button that opened it.
const close = () => document.querySelector("dialog").close();
const closing = (act) => (fields) => (close(), act(fields));

const button = (selector, text, act) => h(selector, { type: "button", onclick: closing(act) }, text);
const buttons = (...others) =>
  h("div.line.end", null, h("button", { type: "button", onclick: close }, "Cancel"), others);
const field = (text, ...control) => h("label.field", null, text, control);

const KINDS = {
  editClass({ classifier }, _, known) {
    const description = { name: "description", rows: 2, value: known.description ?? "", placeholder: "a rusty nut" };
    return [
      `Edit ${known.label}`,
      form(
        "form.stack",
        closing((fields) => editClass(known, fields)),
        field("Name", nameField({ value: known.label })),
        !classifier.one_class &&
          (classifier.reads_text
            ? field("Description in words", h("textarea", description))
            : h("p.note", null, "To describe classes in words as well, start a classifier with the preset “best”.")),
        buttons(h("button.main", null, "Save")),
      ),
    ];
  },

  removeClass: (_, __, { id, label, photos }) => [
    `Remove ${label} and its ${counted(photos.length, "photo")}?`,
    thumbnails(photos.slice(0, 5)),
    h("p.note", null, "Undo brings them back until the server stops."),
    buttons(button("button.danger", "Remove", () => removeClass(id))),
  ],

  photo(state, { photo }, known) {
    const others = classesByName(state.classifier).filter(({ id }) => id !== known.id);
    const choice = h(
      "select",
      { name: "classId" },
      others.map(({ id, label }) => h("option", { value: id }, label)),
    );
    const move = closing(({ classId }) => movePhoto(photo.id, classId));
    return [
      photo.name,
      h("div.large", null, thumbnail(photo)),
      h("p.note", null, `Filed under ${known.label}.`),
      canEdit(state) &&
        others.length > 0 &&
        form("form.line.bottom", move, field("Another class", choice), h("button", null, "Move")),
      buttons(canEdit(state) && button("button.danger", "Remove photo", () => removePhoto(photo.id, known.id))),
    ];
  },

  whichClass: (state, { photos }) => [
    `Which class ${photos.length === 1 ? "is this photo" : `are these ${photos.length} photos`}?`,
    thumbnails(photos.slice(0, 5)),
    form(
      "form.stack",
      closing(({ label }) => teachNamed(label, photos)),
      field("A class, new or not", classField()),
      buttons(
        state.classifier.ready && button("button", "Classify instead", () => classifyInView(photos)),
        h("button.main", null, "Teach"),
      ),
    ),
  ],

  labelFile: (_, { photos, path }) => [
    "Are the folders the classes?",
    h("p", null, `${path} may hold the labels. To have it read, zip the folder and drop the zip.`),
    buttons(button("button.main", "Use the folders", () => teachFolders(photos))),
  ],

  clearHeap: () => [
    "Clear the heap?",
    h("p", null, "The classifier keeps the photos that you labelled. Download the labels first if you want the list."),
    buttons(button("button.danger", "Clear", clearHeap)),
  ],
};
