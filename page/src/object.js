// One object: its rollouts, who is behind, who refused it, and what validation found.

import { curves } from "./curve.js";
import { h } from "./dom.js";
import { age, explanation } from "./objects.js";
import {
  badge,
  card,
  count,
  counted,
  filterBox,
  meter,
  objectName,
  pager,
  paging,
  row,
  table,
} from "./parts.js";
import { join, link } from "./route.js";

/** @import {Curve, Listing, Summary} from "./api.js" */
/**
 * @typedef {{error: string, count: number, proxies: string[]}} Rejection
 * @typedef {Summary & {
 *   history: Curve[], rejections: Rejection[],
 *   behind: Listing<{id: string, state: string, error: string | null}>,
 * }} Rollouts
 */

/**
 * @param {string[]} address
 * @param {URLSearchParams} query
 * @returns {import("./route.js").View}
 */
export const objectView = (address, query) => ({
  title: address.slice(1).join("/").replace(/^-\//, ""),
  request: `v1/rollouts/${join(address)}?${paging(query)}`,
  gone: "This object has been deleted.",
  render: (/** @type {Rollouts} */ object) => [
    summary(object),
    object.rejections.length > 0 && rejections(object),
    object.validation !== "Valid" && findings(object),
    object.history.some((curve) => curve.points.length) &&
      curves(object.history, Number(query.get("generation"))),
    (object.behind.matched > 0 || query.has("filter")) && behind(object),
  ],
});

/** @param {Rollouts} object */
function summary(object) {
  const note = object.rejections.length ? "" : explanation(object);
  return h(
    "section",
    { class: "summary" },
    h("p", { class: "quiet" }, `${object.kind} · generation ${object.generation}`),
    h("div", { class: "title" }, h("h1", {}, objectName(object)), badge(object.state), age(object)),
    object.progress && meter(object.progress),
    note && h("p", { class: "message" }, note),
    object.draining > 0 &&
      h("p", { class: "quiet" }, `${counted(object.draining, "proxy", "proxies")} draining`),
    object.sourceError &&
      h("p", { class: "callout warn" }, `What is served may be out of date: ${object.sourceError}`),
  );
}

/** @param {Rollouts} object */
function rejections({ rejections, progress }) {
  const total = progress?.rejected ?? 0;
  const unlisted = total - rejections.reduce((sum, rejection) => sum + rejection.count, 0);
  const entry = (/** @type {Rejection} */ { error, count: all, proxies }) =>
    h(
      "li",
      { "data-key": error },
      h("pre", { class: "callout bad" }, error),
      h(
        "p",
        { class: "who" },
        proxies.map((id) => h("a", { "data-key": id, href: link("proxies", id) }, id)),
        all > proxies.length && h("span", { class: "quiet" }, `and ${count(all - proxies.length)} more`),
      ),
    );
  return card(
    "rejections",
    h("h2", {}, `Rejected by ${counted(total, "proxy", "proxies")}`),
    h(
      "ul",
      {},
      rejections.map(entry),
      unlisted > 0 &&
        h("li", { class: "quiet" }, `${count(unlisted)} more said other things: see the list below.`),
    ),
  );
}

/** @param {Rollouts} object */
function findings({ findings, validation }) {
  if (!findings || !validation) return undefined;
  const entry = (/** @type {string} */ finding) => {
    const [, code, rest] = /^(\w+(?= at |: ))?(.*)$/s.exec(finding) ?? [];
    return h("li", {}, code && h("strong", {}, code), rest);
  };
  return card(
    "findings",
    [h("h2", {}, "Validation"), badge(validation)],
    h("ul", {}, findings.split(/; (?=[A-Z]\w+(?: at |: )|and \d+ more$)/).map(entry)),
  );
}

/** @param {Rollouts} object */
function behind({ behind, rejections }) {
  const isNews = (/** @type {string} */ error) => rejections.length > 1 || error !== rejections[0]?.error;
  const rows = behind.items.map(({ id, state, error }) =>
    row(link("proxies", id), id, error && isNews(error) && h("p", { class: "note" }, error), badge(state)),
  );
  return card(
    "behind",
    [h("h2", {}, "Who is behind"), filterBox("Filter by id or error")],
    table(["Proxy", "State"], rows, "Nobody."),
    pager(behind),
  );
}
