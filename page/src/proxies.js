// The list of proxies, and what one of them lacks.

import { h } from "./dom.js";
import {
  badge,
  card,
  count,
  counted,
  filterBox,
  objectName,
  pager,
  paging,
  row,
  table,
  tiles,
} from "./parts.js";
import { link, linkToObject } from "./route.js";

/** @import {Listing, Proxy} from "./api.js" */
/** @import {View} from "./route.js" */
/**
 * @typedef {Proxy & {pending: number, blocked: number, rejected: number}} Tallied
 * @typedef {{
 *   kind: string, resource: string, namespace: string, name: string, generation: number, state: string,
 *   message?: string,
 * }} Holding
 */

/**
 * @param {URLSearchParams} query
 * @returns {View}
 */
export const proxiesView = (query) => ({
  title: "Proxies",
  request: `v1/proxies?${paging(query)}`,
  render: (/** @type {Listing<Tallied> & {unsettled: number}} */ listing) => [
    tiles(listing, [
      ["Rejected", "Rejecting", "bad"],
      ["Blocked", "Blocked", "warn"],
      ["Pending", "Pending", "busy"],
      ["UpToDate", "Up to date", "good"],
    ]),
    unsettled(listing),
    card(
      "proxies",
      [h("h1", {}, "Proxies"), filterBox("Filter by id, source or state")],
      table(["Proxy", "Source", "State", "Lacks"], listing.items.map(proxyRow), "No proxy is connected."),
      pager(listing),
    ),
  ],
});

/** @param {{unsettled: number}} reply */
const unsettled = ({ unsettled }) =>
  unsettled > 0 &&
  h("p", { class: "callout warn" }, `It is not yet known who lacks ${counted(unsettled, "object")}.`);

/** @param {Proxy} proxy */
const badges = (proxy) => [
  badge(proxy.state),
  proxy.draining > 0 && badge("Draining"),
  !proxy.connected && badge("Disconnected"),
];

/** @param {Tallied} proxy */
function proxyRow(proxy) {
  const parts = /** @type {const} */ (["rejected", "blocked", "pending"]).filter((part) => proxy[part]);
  const lacks = parts.map((part) => `${count(proxy[part])} ${part}`).join(", ");
  return row(link("proxies", proxy.id), proxy.id, "", proxy.sources.join(", "), badges(proxy), lacks);
}

/**
 * @param {string} id
 * @param {URLSearchParams} query
 * @returns {View}
 */
export const proxyView = (id, query) => ({
  title: id,
  request: `v1/proxies/${encodeURIComponent(id)}?${paging(query)}`,
  gone: "This proxy has left.",
  render: (/** @type {Tallied & {objects: Listing<Holding>, unsettled: number}} */ proxy) => {
    const lacked = proxy.pending + proxy.blocked + proxy.rejected;
    return [
      h(
        "section",
        { class: "summary" },
        h("p", { class: "quiet" }, `Proxy · ${proxy.sources.join(", ")}`),
        h("div", { class: "title" }, h("h1", {}, proxy.id), badges(proxy)),
        lacked > 0 && h("p", { class: "message" }, `It lacks ${counted(lacked, "object")}.`),
      ),
      unsettled(proxy),
      card(
        "holdings",
        [h("h2", {}, "Objects that reach it"), filterBox("Filter by name, kind or state")],
        table(["Name", "Kind", "Generation", "State"], proxy.objects.items.map(holdingRow), "None."),
        pager(proxy.objects),
      ),
    ];
  },
});

/** @param {Holding} object */
const holdingRow = (object) =>
  row(
    linkToObject(object),
    objectName(object),
    object.message && h("p", { class: "note whole" }, object.message),
    object.kind,
    object.generation,
    badge(object.state),
  );
