// Requests to the server, and the shapes of its replies.

/**
 * @typedef {{acked: number, total: number, rejected: number}} Progress
 * @typedef {{
 *   kind: string, resource: string, namespace: string, name: string, generation: number, state: string,
 *   message: string, progress: Progress | null, validation: string | null, sourceError: string | null,
 *   findings: string | null, pendingSeconds: number | null, draining: number,
 * }} Summary
 * @typedef {{
 *   generation: number, startedAt: string, seconds: number, reason: string,
 *   points: (Progress & {seconds: number})[],
 * }} Curve
 * @typedef {{id: string, sources: string[], connected: boolean, state: string, draining: number}} Proxy
 */

/**
 * One page of a list. `groups` counts what the filter matches, and `matched` is the count in the chosen group.
 * @template T
 * @typedef {{items: T[], offset: number, matched: number, groups: Record<string, number>}} Listing
 */

const TOKEN = "rollcall-token";
const TIMEOUT_MS = 10_000;

/** The server answered, and not with what was asked for. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (/** @type {string} */ value) => sessionStorage.setItem(TOKEN, value),
  forget: () => sessionStorage.removeItem(TOKEN),
};

/**
 * @param {string} path relative, so that the page works under any prefix
 * @param {AbortSignal} signal
 */
export async function get(path, signal) {
  const bearer = token.get();
  const reply = await fetch(`api/${path}`, {
    headers: bearer ? { authorization: `Bearer ${bearer}` } : {},
    cache: "no-store",
    redirect: "error",
    signal: AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)]),
  });
  if (reply.ok) return reply.json();
  const failure = await reply.json().catch(() => ({}));
  throw new Refusal(reply.status, String(failure?.message ?? `it answered ${reply.status}`));
}
