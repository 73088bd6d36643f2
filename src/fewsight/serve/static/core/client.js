// Calls to the server. Paths are relative, so that the page also works below a proxy's prefix.

const TOKEN = "fewsight-token";
const HEADER_BYTES = 2000; // what a file's part of a form may take beside its content

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;
export const forgetToken = () => sessionStorage.removeItem(TOKEN);

/** A header holds bytes, and fetch refuses any other character. */
export const keepToken = (token) =>
  sessionStorage.setItem(TOKEN, String.fromCharCode(...new TextEncoder().encode(token)));

export const pause = (milliseconds) => new Promise((resume) => setTimeout(resume, milliseconds));

/** The response. A refusal is thrown, with its `status` and the server's words. */
export async function request(method, path, options = {}) {
  const { query, json, form } = options;
  const headers = {
    ...(hasToken() && { Authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` }),
    ...(json && { "Content-Type": "application/json" }),
  };
  const url = query ? `${path}?${new URLSearchParams(query)}` : path;
  const response = await fetch(url, { method, headers, body: form ? formData(form) : JSON.stringify(json) }).catch(
    () => {
      throw new Error(`The server does not answer${form ? ", or a file has moved since it was chosen" : ""}.`);
    },
  );
  if (response.status === 429) return pause(1000).then(() => request(method, path, options));
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({ detail: proxyRefusal(response.status) }));
  throw Object.assign(new Error(detail), { status: response.status });
}

export const call = async (...args) => (await request(...args)).json();

const proxyRefusal = (status) =>
  status === 413
    ? "A proxy in front of the server refused an upload as too large. Raise its limit to the server's."
    : `The server, or a proxy in front of it, failed with the status ${status}.`;

/** A field's value is text, a {file, path}, or a list of either. */
function formData(fields) {
  const data = new FormData();
  for (const [name, values] of Object.entries(fields)) {
    for (const value of [values].flat()) data.append(name, ...(value.file ? [value.file, value.path] : [value]));
  }
  return data;
}

/** Why the server would refuse this file for its size, or null. */
export const sizeProblem = ({ file }, limit) =>
  file.size + HEADER_BYTES > limit ? `it is over the server's limit of ${limit / 1e6} MB (--max-upload-mb)` : null;

/** As many of the first files as fit in one request. */
export function firstBatch(files, server, most) {
  let bytes = 0;
  const fits = ({ file }) => (bytes += file.size + HEADER_BYTES) <= server.max_upload_bytes;
  return files.slice(0, Math.min(most, server.max_files)).filter(fits);
}
