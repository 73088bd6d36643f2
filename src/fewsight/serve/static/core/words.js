// Numbers and lists as they stand in sentences.

export const counted = (number, noun) =>
  `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : noun.endsWith("s") ? "es" : "s"}`;

export const some = (names) => names.slice(0, 5).join(", ") + (names.length > 5 ? ` and ${names.length - 5} more` : "");

export const percent = (share) => `${Math.round(100 * share)}%`;

/** What became of the photos that were sent to be taught. */
export function describeOutcomes(outcomes) {
  const { new: added = [], moved = [], already = [], unreadable = [] } = Object.groupBy(outcomes, (o) => o.status);
  function classes(found, key) {
    const labels = [...new Set(found.map((outcome) => outcome[key]))];
    return labels.length > 3 ? counted(labels.length, "class") : some(labels);
  }
  const parts = [
    added.length && `Added ${counted(added.length, "photo")} to ${classes(added, "label")}.`,
    moved.length &&
      `Moved ${counted(moved.length, "photo")} from ${classes(moved, "moved_from")} to ${classes(moved, "label")}.`,
    already.length && `${counted(already.length, "photo")} ${already.length === 1 ? "was" : "were"} already there.`,
    unreadable.length && `${counted(unreadable.length, "file")} could not be read.`,
  ];
  return parts.filter(Boolean).join(" ") || "No photo was added.";
}
