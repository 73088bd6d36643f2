// Pictures are loaded as they near the screen and let go when they leave it, so memory does not grow with the photos.
// An <img> cannot send the token, so they are fetched.

import { pause, request } from "./client.js";

const THUMBNAILS_KEPT = 600;
const THUMBNAIL_SIDE = 160;
const LARGE_SIDE = 640;
const SETTLE_MILLISECONDS = 100;

const thumbnails = new Map(); // promised blobs by photo id or file, the least recently used first
const sources = new WeakMap();
const near = new WeakSet();
let decoding = Promise.resolve();

/** One at a time, since a camera's photo takes 50 MB while it is decoded. */
function shrink(file, side) {
  const shrunk = decoding.then(async () => {
    const bitmap = await createImageBitmap(file, { resizeWidth: side, resizeQuality: "medium" });
    const canvas = new OffscreenCanvas(bitmap.width, bitmap.height);
    canvas.getContext("bitmaprenderer").transferFromImageBitmap(bitmap);
    return canvas.convertToBlob({ type: "image/jpeg" });
  });
  decoding = shrunk.catch(() => {});
  return shrunk;
}

function thumbnailOf(source) {
  const blob =
    thumbnails.get(source) ??
    (source instanceof File
      ? shrink(source, THUMBNAIL_SIDE)
      : request("GET", `api/photos/${source}/thumbnail`).then((response) => response.blob()));
  thumbnails.delete(source);
  thumbnails.set(source, blob);
  blob.catch(() => thumbnails.delete(source));
  if (thumbnails.size > THUMBNAILS_KEPT) thumbnails.delete(thumbnails.keys().next().value);
  return blob;
}

/** A picture that cannot be had, such as a HEIC file in most browsers, leaves its frame empty. */
async function showBlob(image, promised, isWanted = () => true) {
  try {
    const blob = await promised;
    if (!isWanted()) return;
    const url = URL.createObjectURL(blob);
    image.src = url;
    await image.decode().finally(() => URL.revokeObjectURL(url));
  } catch {
    image.removeAttribute("src");
  }
}

const nearScreen = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) {
      if (isIntersecting) load(target);
      else release(target);
    }
  },
  { rootMargin: "600px" },
);

/** After a pause, so that a fast scroll does not ask for all that it passes. */
async function load(image) {
  near.add(image);
  if (!thumbnails.has(sources.get(image))) await pause(SETTLE_MILLISECONDS);
  if (near.has(image)) showBlob(image, thumbnailOf(sources.get(image)), () => near.has(image));
}

function release(image) {
  near.delete(image);
  image.removeAttribute("src");
  if (!image.isConnected) nearScreen.unobserve(image);
}

/** `source` is a photo's id or a file. */
export function showThumbnail(image, source) {
  sources.set(image, source);
  nearScreen.observe(image);
}

export const showLarge = (image, file) => showBlob(image, shrink(file, LARGE_SIDE));
