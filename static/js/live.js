// Keeps every [data-live] part of the page current, by fetching the page again and merging it in place.
import { Idiomorph } from "../vendor/idiomorph/idiomorph.js";
import { setOffline } from "./offline.js";

const MIN_GAP_MS = 400;
const RETRY_MS = 3000;

const isField = (node) => node.matches?.("input, textarea, select");
// What a person has typed, opened or chosen is theirs, and [data-keep] belongs to a script.
const callbacks = {
  beforeNodeMorphed: (node) => !isField(node) && !node.hasAttribute?.("data-keep"),
  beforeAttributeUpdated: (name) => name !== "open",
};

export function merge(element, content) {
  Idiomorph.morph(element, content, { morphStyle: "innerHTML", callbacks });
  htmx.process(element);
  element.dispatchEvent(new Event("merged", { bubbles: true }));
}

/** Runs `work` once for any burst of calls, and rests in proportion to its cost, so that it never takes over. */
export function paced(work, minGapMs = MIN_GAP_MS) {
  let [wanted, running] = [false, false];
  return async () => {
    wanted = true;
    if (running) return;
    running = true;
    while (wanted) {
      wanted = false;
      const started = performance.now();
      let restMs = RETRY_MS;
      try {
        await work();
        restMs = Math.max(minGapMs, 3 * (performance.now() - started));
      } catch (error) {
        console.warn(error);
        wanted = true;
      }
      await new Promise((resolve) => setTimeout(resolve, Math.min(restMs, RETRY_MS)));
    }
    running = false;
  };
}

/** The body of an answer. Sends a person whose session has ended to the login. */
export async function fetchText(url, options) {
  const response = await fetch(url, options);
  if (response.redirected) location.reload();
  if (response.status >= 500) throw new Error(`${url} answered ${response.status}`);
  return response.text();
}

export const refresh = paced(async () => {
  // The header keeps a refresh from using up the messages that are meant for the next page.
  const html = await fetchText(location.href, { headers: { "X-Refresh": "1" } }).catch((error) => {
    setOffline("page", true);
    throw error;
  });
  setOffline("page", false);
  const page = new DOMParser().parseFromString(html, "text/html");
  for (const part of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(part.id);
    if (fresh) merge(part, fresh.innerHTML);
  }
});
