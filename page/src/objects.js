// The list of objects, those in trouble first.

import { h } from "./dom.js";
import {
  badge,
  card,
  counted,
  duration,
  filterBox,
  meter,
  objectName,
  pager,
  paging,
  row,
  table,
  tiles,
} from "./parts.js";
import { linkToObject } from "./route.js";

/** @import {Listing, Summary} from "./api.js" */
/** @typedef {{unreadableFiles: number, fileErrors: string[]}} Files */

/**
 * @param {URLSearchParams} query
 * @returns {import("./route.js").View}
 */
export const objectsView = (query) => ({
  title: "Objects",
  request: `internal/objects?${paging(query)}`,
  render: (/** @type {Listing<Summary> & Files} */ listing) => [
    listing.unreadableFiles > 0 && unreadableFiles(listing),
    tiles(listing, [
      ["Trouble", "In trouble", "bad"],
      ["Moving", "Rolling out", "busy"],
      ["Idle", "No proxies", "plain"],
      ["Done", "Up to date", "good"],
    ]),
    card(
      "objects",
      [h("h1", {}, "Objects"), filterBox("Filter by name, kind or state")],
      table(
        ["Name", "Kind", "Generation", "State", "Proxies"],
        listing.items.map(objectRow),
        "No objects yet. They appear here as soon as they are applied.",
      ),
      pager(listing),
    ),
  ],
});

/** @param {Files} files */
const unreadableFiles = ({ unreadableFiles: all, fileErrors }) =>
  h(
    "div",
    { class: "files callout bad" },
    h("strong", {}, `${counted(all, "file")} cannot be read`),
    fileErrors.map((error) => h("p", {}, error)),
  );

/**
 * What the message says beyond the count, which has a bar of its own.
 * @param {Summary} object
 */
export const explanation = ({ message }) => message.replace(/^\d+\/\d+ proxies up to date\.\s*/, "");

/** @param {Summary} object */
export const age = ({ pendingSeconds }) =>
  pendingSeconds !== null &&
  pendingSeconds >= 1 &&
  h("span", { class: "age quiet" }, `for ${duration(Math.floor(pendingSeconds))}`);

/** @param {Summary} object */
function objectRow(object) {
  const { validation, state, sourceError } = object;
  const note = sourceError ?? ((state !== "Invalid" && explanation(object)) || object.findings);
  const hasFindings = validation && validation !== "Valid" && validation !== state;
  return row(
    linkToObject(object),
    objectName(object),
    note && h("p", { class: "note" }, note),
    object.kind,
    object.generation,
    [badge(state), hasFindings && badge(validation), age(object)],
    meter(object.progress),
  );
}
