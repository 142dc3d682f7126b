// The header's "Live", and the line that says what went wrong.

import { Refusal, token } from "./api.js";
import { find, show } from "./dom.js";

const main = find("main");

/**
 * @param {string} problem
 * @param {boolean} isLive
 * @param {Date | false} staleSince when the server last confirmed the view, if it no longer does
 */
function say(problem, isLive, staleSince) {
  const since = staleSince && main.firstChild && ` What you see is from ${staleSince.toLocaleTimeString()}.`;
  show(find("#problem"), [problem + (since || "")]);
  show(find("#pulse"), [isLive ? "Live" : "Not live"]);
  document.body.dataset.live = String(isLive);
  document.body.dataset.stale = String(Boolean(staleSince));
}

/** @param {Date} shownAt */
export const reportSilence = (shownAt) => say("The server is not answering.", false, shownAt);

/**
 * Says how the last request went. True if it needs another token.
 * @param {{error: unknown, hasReply: boolean, gone: string | undefined, shownAt: Date}} outcome
 */
export function report({ error, hasReply, gone, shownAt }) {
  const isRefused = error instanceof Refusal && [401, 403].includes(error.status);
  if (isRefused) main.replaceChildren();
  if (!error) say("", true, false);
  else if (!(error instanceof Refusal)) say("The server cannot be reached. Trying again.", false, shownAt);
  else if (hasReply) say(`The filter is not applied: ${error.message}.`, true, false);
  else if (error.status === 404)
    say((main.firstChild && gone) || `Not found: ${error.message}.`, true, shownAt);
  else say(`The server ${isRefused ? "refuses" : "cannot answer"}: ${error.message}.`, false, shownAt);
  find("#login").hidden = !isRefused;
  find("#logout").hidden = !token.get();
  return isRefused;
}
