// Files from the server. A link cannot send the token, so they are fetched.

import { request } from "../core/client.js";
import { complain, enqueue } from "../core/jobs.js";

const KEPT_MILLISECONDS = 60_000;

async function addressOf(response) {
  const url = URL.createObjectURL(await response.blob());
  setTimeout(() => URL.revokeObjectURL(url), KEPT_MILLISECONDS);
  return url;
}

export function download(path, name) {
  enqueue({ doing: `Preparing ${name}`, intent: path }, async () => {
    const href = await addressOf(await request("GET", path));
    Object.assign(document.createElement("a"), { href, download: name }).click();
    return `Downloaded ${name}.`;
  });
}

export function openReport() {
  const tab = window.open(); // now, since browsers allow it only straight after a click
  if (!tab) return complain("The browser did not let the report open. It can be downloaded under Export.");
  enqueue({ doing: "Writing the report" }, async () => {
    try {
      tab.location = await addressOf(await request("GET", "api/classifier/report"));
    } catch (error) {
      tab.close();
      throw error;
    }
    return "The report is in a new tab.";
  });
}

export function copy(text) {
  enqueue({ doing: "Copying" }, async () => {
    await navigator.clipboard.writeText(text);
    return "Copied.";
  });
}
