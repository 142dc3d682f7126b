// What several views share.

import { h, svg } from "./dom.js";
import { current, linkWith } from "./route.js";

/** @import {Listing, Progress} from "./api.js" */
/** @import {Child} from "./dom.js" */

const PAGE_SIZE = 50;

/** @type {Record<string, string>} */
const TONES = {
  UpToDate: "good",
  Valid: "good",
  Propagating: "busy",
  Pending: "busy",
  Deleting: "busy",
  Rejected: "bad",
  Invalid: "bad",
  Blocked: "warn",
  Warnings: "warn",
  SourceError: "warn",
  SourceUnavailable: "warn",
  Unconfirmed: "warn",
};

export const tone = (/** @type {string} */ state) => TONES[state] ?? "idle";

export const badge = (/** @type {string} */ state) => h("span", { class: `badge ${tone(state)}` }, state);

export const count = (/** @type {number} */ number) => number.toLocaleString("en");

export const counted = (/** @type {number} */ number, /** @type {string} */ one, many = `${one}s`) =>
  `${count(number)} ${number === 1 ? one : many}`;

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 120) return `${Number(seconds.toFixed(seconds < 10 ? 1 : 0))} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172_800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86_400)} d`;
}

/** @param {{namespace: string, name: string}} object */
export const objectName = ({ namespace, name }) => [
  namespace && h("span", { class: "quiet" }, `${namespace}/`),
  name,
];

/** @param {Progress | null} progress */
export function meter(progress) {
  if (!progress) return h("span", { class: "meter quiet" }, "–");
  const { acked, total, rejected } = progress;
  // One proxy in ten thousand must still show.
  const share = (/** @type {number} */ part) => (part ? Math.max((100 * part) / total, 2) : 0);
  const rest = total - acked - rejected;
  const scale = 100 / (share(acked) + share(rejected) + share(rest) || 1);
  const [good, bad] = [share(acked) * scale, share(rejected) * scale];
  return h(
    "span",
    { class: "meter" },
    svg(
      "svg",
      {
        role: "progressbar",
        "aria-label": "Proxies up to date",
        "aria-valuenow": acked,
        "aria-valuemax": total,
      },
      svg("rect", { class: "good", width: `${good}%`, height: "100%" }),
      svg("rect", { class: "bad", x: `${100 - bad}%`, width: `${bad}%`, height: "100%" }),
    ),
    h("span", {}, `${count(acked)}/${count(total)}`),
  );
}

/** @param {string} label */
export const filterBox = (label) =>
  h("input", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    maxlength: 200,
    autocomplete: "off",
    spellcheck: "false",
  });

/**
 * A count for each group of a list, each a link that narrows the list to it.
 * @param {Listing<unknown>} listing
 * @param {[group: string, label: string, tone: string][]} groups
 */
export function tiles(listing, groups) {
  const chosen = current().query.get("group") ?? "";
  const all = Object.values(listing.groups).reduce((sum, number) => sum + number, 0);
  const tile = (/** @type {string[]} */ [group, label, colour]) => {
    const number = group ? (listing.groups[group] ?? 0) : all;
    return h(
      "a",
      {
        class: `tile ${number ? colour : "idle"}`,
        href: linkWith({ group, offset: 0 }),
        "aria-current": group === chosen && "true",
      },
      h("strong", {}, count(number)),
      " ",
      label,
    );
  };
  return h("nav", { class: "tiles", "aria-label": "Groups" }, [["", "All", "plain"], ...groups].map(tile));
}

/**
 * @param {string[]} headings
 * @param {Element[]} rows
 * @param {string} ifEmpty
 */
export function table(headings, rows, ifEmpty) {
  const { query } = current();
  if (!rows.length) {
    return h(
      "p",
      { class: "empty" },
      query.get("filter") || query.get("group") ? "Nothing matches." : ifEmpty,
    );
  }
  const head = headings.map((heading) => h("th", { scope: "col" }, heading));
  return h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, rows));
}

/**
 * A row whose first cell is a link.
 * @param {string} href
 * @param {Child} title
 * @param {Child} note
 * @param {Child[]} cells
 */
export const row = (href, title, note, ...cells) =>
  h(
    "tr",
    { "data-key": href },
    h("th", { scope: "row" }, h("a", { class: "row", href }, title), note),
    cells.map((cell) => h("td", {}, cell)),
  );

/** @param {Listing<unknown>} listing */
export function pager({ items, offset, matched }) {
  if (matched <= PAGE_SIZE) return undefined;
  const step = (/** @type {string} */ label, /** @type {number} */ to, /** @type {boolean} */ exists) =>
    h("a", exists ? { href: linkWith({ offset: to }) } : { role: "link", "aria-disabled": "true" }, label);
  return h(
    "nav",
    { class: "pager", "aria-label": "Pages" },
    h("span", {}, `${count(offset + 1)}–${count(offset + items.length)} of ${count(matched)}`),
    step("Previous", Math.max(offset - PAGE_SIZE, 0), offset > 0),
    step("Next", offset + PAGE_SIZE, offset + items.length < matched),
  );
}

/**
 * The parameters that ask for the page of a list which the address names.
 * @param {URLSearchParams} query
 */
export const paging = (query) =>
  new URLSearchParams([
    ...[...query].filter(([name]) => ["filter", "group", "offset"].includes(name)),
    ["limit", String(PAGE_SIZE)],
  ]);

/**
 * @param {string} name
 * @param {Child} heading
 * @param {Child[]} children
 */
export const card = (name, heading, ...children) =>
  h("section", { class: `${name} card` }, h("div", { class: "heading" }, heading), ...children);
