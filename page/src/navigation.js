// The keyboard, the filter, clicks on a row, and the reader's place in a list.

import { find } from "./dom.js";
import { current, linkWith } from "./route.js";

/** @typedef {{top: number, row: string | null}} Place */

const MAX_PLACES = 100;

const main = find("main");
const filter = () => main.querySelector("input");
const rows = () => /** @type {HTMLElement[]} */ ([...main.querySelectorAll("a.row")]);

/**
 * Where the reader was at each address.
 * @type {Map<string, Place>}
 */
const places = new Map();
/**
 * The address whose view is on screen.
 * @type {string | undefined}
 */
let rendered;
/** The address that typing in the filter last led to. */
let typed = "";
/** Enter was pressed in the filter before its list had come. */
let wantsFirstRow = false;

const isTyping = () => location.hash === typed;

function fillFilter() {
  const box = filter();
  if (box && !isTyping()) box.value = current().query.get("filter") ?? "";
}

/** Call it when the address has changed, while the last view is still on screen. */
export function beforeNavigation() {
  if (isTyping()) return;
  [typed, wantsFirstRow] = ["", false];
  if (rendered !== undefined) {
    const row = document.activeElement?.closest("a.row")?.getAttribute("href") ?? null;
    places.delete(rendered);
    places.set(rendered, { top: scrollY, row });
    if (places.size > MAX_PLACES) places.delete([...places.keys()][0] ?? "");
  }
  rendered = undefined;
  fillFilter();
}

export function afterRender() {
  if (rendered === location.hash) return;
  rendered = location.hash;
  fillFilter();
  if (!isTyping()) {
    const { top = 0, row = null } = places.get(rendered) ?? {};
    rows()
      .find((link) => link.getAttribute("href") === row)
      ?.focus({ preventScroll: true });
    scrollTo(0, top);
  }
  if (wantsFirstRow) rows()[0]?.focus();
  wantsFirstRow = false;
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const links = rows();
  const at = links.indexOf(/** @type {HTMLElement} */ (event.target));
  /** @type {Record<string, HTMLElement | null | undefined>} */
  let targets = { "/": filter(), j: links[at + 1], k: links[at - 1] };
  if (event.target === filter()) {
    const isOld = rendered !== location.hash;
    wantsFirstRow = isOld && ["ArrowDown", "Enter"].includes(event.key);
    targets = isOld ? {} : { ArrowDown: links[0], Enter: links[0] };
  } else if (event.target instanceof HTMLInputElement) {
    targets = {};
  } else if (at >= 0) {
    targets = { ...targets, ArrowDown: links[at + 1], ArrowUp: links[at - 1] ?? filter() };
  }
  const target = targets[event.key];
  if (!target) return;
  event.preventDefault();
  target.focus();
}

/**
 * A row's note lies above its link, so that it can be selected. A plain click on it opens the row all the same.
 * @param {MouseEvent} event
 */
function onClick({ target }) {
  const note = target instanceof Element && target.closest("tr .note");
  const link = note && !String(getSelection()) && note.closest("tr")?.querySelector("a.row");
  if (!(link instanceof HTMLElement)) return;
  link.focus({ preventScroll: true });
  link.click();
}

export function listen() {
  // The browser would scroll before the view has come.
  history.scrollRestoration = "manual";
  main.addEventListener("input", ({ target }) => {
    if (!(target instanceof HTMLInputElement)) return;
    typed = linkWith({ filter: target.value, offset: 0 });
    location.replace(typed);
  });
  main.addEventListener("click", onClick);
  addEventListener("keydown", onKey);
}
