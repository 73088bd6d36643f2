// The camera, for teaching a class or for live answers.

import { call, pause } from "../core/client.js";
import { canAnswer } from "../core/facts.js";
import { complain, report } from "../core/jobs.js";
import { state, update } from "../core/state.js";
import { classify } from "./answers.js";
import { teachClass } from "./teaching.js";

const LIVE_SIDE = 448; // no backbone of the presets looks at more
const LIVE_PAUSE_MILLISECONDS = 150;
const CAUSES = {
  NotAllowedError: "The browser was not allowed to use the camera. Allow it in the address bar, and try again.",
  NotFoundError: "No camera was found.",
  NotReadableError: "The camera is in use by another program.",
};

/** `place` is a class's id, or "classify". */
export async function startCamera(place, deviceId) {
  stopCamera();
  if (!isSecureContext) return complain("Browsers allow the camera only on localhost or over HTTPS.");
  const opening = { place };
  update({ camera: opening, problems: [] });
  try {
    const which = deviceId ? { deviceId: { exact: deviceId } } : { facingMode: "environment" };
    const stream = await navigator.mediaDevices.getUserMedia({ video: which });
    const cameras = (await navigator.mediaDevices.enumerateDevices()).filter(({ kind }) => kind === "videoinput");
    if (state.camera !== opening) return release(stream); // closed while the browser was asking
    update({ camera: { place, stream, cameras } });
  } catch (error) {
    stopCamera();
    complain(CAUSES[error.name] ?? `The camera did not start: ${error.message}`);
  }
}

const release = (stream) => stream?.getTracks().forEach((track) => track.stop());

export function stopCamera() {
  release(state.camera?.stream);
  update({ camera: null });
}

export function switchCamera() {
  const { place, stream, cameras } = state.camera;
  const now = cameras.findIndex(({ deviceId }) => deviceId === stream.getVideoTracks()[0].getSettings().deviceId);
  startCamera(place, cameras[(now + 1) % cameras.length].deviceId);
}

async function frameOf(video, side = Infinity) {
  const scale = Math.min(1, side / Math.min(video.videoWidth, video.videoHeight));
  const canvas = new OffscreenCanvas(Math.round(video.videoWidth * scale), Math.round(video.videoHeight * scale));
  canvas.getContext("2d").drawImage(video, 0, 0, canvas.width, canvas.height);
  const path = `camera-${new Date().toISOString().replace(/[:.]/g, "-")}.jpg`;
  return { file: new File([await canvas.convertToBlob({ type: "image/jpeg", quality: 0.92 })], path), path };
}

export async function takePhoto(video) {
  const { place } = state.camera;
  const photo = await frameOf(video);
  if (place !== "classify") return teachClass(place, [photo]);
  stopCamera();
  classify([photo]);
}

/** Runs while the video is on the page. The next frame goes only when the last is answered, so none pile up. */
export async function whileFilming(video) {
  const { stream, place } = state.camera;
  const isOn = () => state.camera?.stream === stream;
  update({ camera: { ...state.camera, filming: true } });
  try {
    while (isOn() && video.isConnected) {
      if (place === "classify" && canAnswer(state) && !document.hidden) {
        const [answer] = await call("POST", "api/predict", { form: { files: await frameOf(video, LIVE_SIDE) } });
        if (isOn()) update({ camera: { ...state.camera, answer } });
      }
      await pause(LIVE_PAUSE_MILLISECONDS);
    }
  } catch (error) {
    report(error);
  }
  if (isOn()) stopCamera();
}
