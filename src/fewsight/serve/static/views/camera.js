// The camera's picture, with its shutter and, when it classifies, its live answer.

import { stopCamera, switchCamera, takePhoto, whileFilming } from "../actions/camera.js";
import { h } from "../core/dom.js";
import { verdict } from "./answer.js";

export function camera(state) {
  const { place, stream, cameras, filming, answer } = state.camera;
  const close = h("button.quiet", { onclick: stopCamera }, "Close camera");
  if (!stream) return h("div.line", null, h("p.note", null, "Waiting for the camera…"), close);
  const video = h("video", {
    id: "camera",
    "aria-label": "What the camera sees",
    srcObject: stream,
    muted: true,
    autoplay: true,
    playsinline: true,
    onloadeddata: ({ target }) => whileFilming(target),
  });
  const shutter = { onclick: () => takePhoto(document.getElementById("camera")), mounted: (button) => button.focus() };
  return h(
    "div.stack.camera",
    { key: stream.id },
    video,
    h(
      "div.line",
      null,
      filming && h("button.main.repeats", shutter, place === "classify" ? "Keep this frame" : "Take photo"),
      cameras.length > 1 && h("button", { onclick: switchCamera }, "Switch camera"),
      close,
    ),
    place !== "classify" &&
      h("p.note", null, "Change the angle or the background between photos. Near copies count as one."),
    answer && verdict(state, answer),
  );
}
