// Polls for the view that the address names.

import { get, Refusal, token } from "./api.js";
import { find, show } from "./dom.js";
import { afterRender, beforeNavigation, listen } from "./navigation.js";
import { report, reportSilence } from "./notice.js";
import { objectView } from "./object.js";
import { objectsView } from "./objects.js";
import { proxiesView, proxyView } from "./proxies.js";
import { current } from "./route.js";

const POLL_MS = 1000;
/** Also after a refusal, which may have cost the API server a review. */
const SLOW_POLL_MS = 10_000;
/** A request that takes longer makes the page "Not live" while it goes on waiting. */
const SILENCE_MS = 3000;

const main = find("main");

let polling = new AbortController();
/** What is on screen, and when the server said so. */
let shown = { path: "", at: new Date() };

/** @param {import("./route.js").Route} route */
function viewOf({ path: [section, ...rest], query }) {
  if (section === "proxies") return rest.length ? proxyView(rest.join("/"), query) : proxiesView(query);
  return rest.length === 3 ? objectView(rest, query) : objectsView(query);
}

/**
 * If the server refuses the filter, this has both its refusal and the reply without the filter.
 * @param {import("./route.js").Route} route
 * @param {AbortSignal} signal
 * @returns {Promise<{reply?: unknown, error?: unknown}>}
 */
async function ask({ path, query }, signal) {
  try {
    return { reply: await get(viewOf({ path, query }).request, signal) };
  } catch (error) {
    if (!(error instanceof Refusal && error.status === 400 && query.has("filter"))) return { error };
    const unfiltered = new URLSearchParams([...query].filter(([name]) => name !== "filter"));
    return { error, ...(await ask({ path, query: unfiltered }, signal)) };
  }
}

async function poll() {
  polling.abort();
  polling = new AbortController();
  const { signal } = polling;
  const route = current();
  const [view, path] = [viewOf(route), route.path.join("/") || "objects"];
  document.title = `${view.title} · rollcall`;
  for (const tab of document.querySelectorAll("header nav a")) {
    tab.ariaCurrent = tab.getAttribute("href") === `#/${path.split("/")[0]}` ? "page" : null;
  }
  while (!signal.aborted) {
    const asked = performance.now();
    const silence = setTimeout(() => signal.aborted || reportSilence(shown.at), SILENCE_MS);
    const { reply, error } = await ask(route, signal);
    clearTimeout(silence);
    if (signal.aborted) return;
    if (path !== shown.path) leave(path);
    if (reply) {
      show(main, view.render(reply));
      shown.at = new Date();
      afterRender();
    }
    const isRefused = report({ error, hasReply: Boolean(reply), gone: view.gone, shownAt: shown.at });
    if (document.hidden) return;
    // A server that is slow to answer is asked less often.
    const pause = Math.min(Math.max(POLL_MS, 4 * (performance.now() - asked)), SLOW_POLL_MS);
    await new Promise((resolve) => setTimeout(resolve, isRefused ? SLOW_POLL_MS : pause));
  }
}

/** @param {string} path */
function leave(path) {
  main.replaceChildren();
  if (shown.path) main.focus({ preventScroll: true });
  shown = { path, at: new Date() };
}

find("#login").addEventListener("submit", (event) => {
  event.preventDefault();
  const field = /** @type {HTMLInputElement} */ (find("#token"));
  token.set(field.value.trim());
  field.value = "";
  poll();
});
find("#logout").addEventListener("click", () => {
  token.forget();
  poll();
});
addEventListener("hashchange", () => {
  beforeNavigation();
  poll();
});
document.addEventListener("visibilitychange", () => document.hidden || poll());
listen();
poll();
