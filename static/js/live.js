// Keeps every [data-live] part of the page current, by fetching the page again and merging it in place.
import { Idiomorph } from "../vendor/idiomorph/idiomorph.js";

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

/** Runs `work` once for any burst of calls, and rests in proportion to its cost, to spare a busy server. */
export function paced(work) {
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
        restMs = Math.max(MIN_GAP_MS, 3 * (performance.now() - started));
      } catch {
        wanted = true;
      }
      await new Promise((resolve) => setTimeout(resolve, Math.min(restMs, RETRY_MS)));
    }
    running = false;
  };
}

/** The body of an answer. Sends a person whose session has ended to the login. */
export async function fetchText(url) {
  const response = await fetch(url, { headers: { "X-Refresh": "1" } });
  if (response.redirected) location.reload();
  if (response.status >= 500) throw new Error(`${url} answered ${response.status}`);
  return response.text();
}

export const refresh = paced(async () => {
  const page = new DOMParser().parseFromString(await fetchText(location.href), "text/html");
  for (const part of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(part.id);
    if (fresh) merge(part, fresh.innerHTML);
  }
});
