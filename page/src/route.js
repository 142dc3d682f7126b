// All that the page shows follows from its address, so every view can be linked to.

/**
 * @typedef {{path: string[], query: URLSearchParams}} Route
 * @typedef {{
 *   title: string, request: string, gone?: string, render: (reply: any) => import("./dom.js").Leaf[],
 * }} View `gone` is said if its subject disappears while it is shown.
 */

/** @returns {Route} */
export function current() {
  const [path = "", ...query] = location.hash.slice(1).split("?");
  return { path: path.split("/").filter(Boolean).map(decode), query: new URLSearchParams(query.join("?")) };
}

/** @param {string} part */
function decode(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

/** @param {string[]} parts */
export const join = (parts) => parts.map(encodeURIComponent).join("/");

/** @param {string[]} path */
export const link = (...path) => `#/${join(path)}`;

/** @param {{resource: string, namespace: string, name: string}} object */
export const linkToObject = ({ resource, namespace, name }) =>
  link("objects", resource, namespace || "-", name);

/**
 * The present address with other parameters. An empty one is left out.
 * @param {Record<string, string | number>} changes
 */
export function linkWith(changes) {
  const { path, query } = current();
  for (const [name, value] of Object.entries(changes)) {
    if (value) query.set(name, String(value));
    else query.delete(name);
  }
  return link(...path) + (query.size ? `?${query}` : "");
}
