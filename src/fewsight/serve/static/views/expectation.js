// What to expect of the classifier, in words.

import { some } from "../core/words.js";

export function expectation({ ready, one_class, reads_text, accuracy, interval, untested, fixed_camera }) {
  if (one_class) return "It learns from good photos alone, and flags any photo that differs from them.";
  if (!ready)
    return `Make two or more classes, and give each about five photos${reads_text ? " or a description" : ""}.`;
  if (!interval) return "Give each class two or more different photos to see what accuracy to expect.";
  const [low, high] = interval.map(Math.round);
  const scope = untested.length ? " on the classes that could be tested" : "";
  return [
    `Expect about ${Math.round(accuracy)}% right${scope} (95% interval ${low} to ${high}), judging by held-out photos.`,
    untested.length ? ` Not tested, having no held-out photo: ${some(untested)}.` : "",
    fixed_camera.length ? ` Tested only on frames of one scene: ${some(fixed_camera)}.` : "",
  ].join("");
}
