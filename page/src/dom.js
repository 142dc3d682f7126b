// Builds elements, and brings those on screen up to date. A string only ever becomes a text node or
// the value of an attribute, so nothing that a proxy says can become markup.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | Leaf[]} Child */
/** @typedef {Record<string, string | number | false | undefined>} Attributes */

/** @param {string} namespace */
const builder =
  (namespace) =>
  (/** @type {string} */ tag, /** @type {Attributes} */ attributes, /** @type {Child[]} */ ...children) => {
    const element = document.createElementNS(namespace, tag);
    for (const [name, value] of Object.entries(attributes)) {
      if (value !== false && value !== undefined) element.setAttribute(name, String(value));
    }
    for (const child of children.flat()) {
      if (child || child === 0) element.append(child instanceof Node ? child : String(child));
    }
    return element;
  };

export const find = (/** @type {string} */ selector) =>
  /** @type {HTMLElement} */ (document.querySelector(selector));

export const h = builder("http://www.w3.org/1999/xhtml");
export const svg = builder("http://www.w3.org/2000/svg");

/**
 * Gives `parent` these children. What is unchanged stays in place, with its focus, selection and scroll.
 * @param {Element} parent
 * @param {Leaf[]} children
 */
export function show(parent, children) {
  const focused = document.activeElement;
  patchChildren(parent, h("div", {}, children));
  // Moving a row takes the focus from it.
  if (focused instanceof HTMLElement && focused.isConnected) focused.focus({ preventScroll: true });
}

/** @param {Node} node */
const identity = (node) =>
  node instanceof Element
    ? `${node.tagName} ${node.getAttribute("data-key") ?? node.classList[0] ?? ""}`
    : "text";

/**
 * @param {Element} parent
 * @param {Element} model
 */
function patchChildren(parent, model) {
  const unused = new Set(parent.childNodes);
  const wanted = [...model.childNodes].map((next) => {
    const id = identity(next);
    const present = [...unused].find((node) => identity(node) === id);
    if (!present) return next;
    unused.delete(present);
    patch(present, next);
    return present;
  });
  for (const node of unused) node.remove();
  wanted.forEach((node, at) => {
    const there = parent.childNodes[at] ?? null;
    if (there !== node) parent.insertBefore(node, there);
  });
}

/**
 * @param {Node} node
 * @param {Node} model
 */
function patch(node, model) {
  if (node.isEqualNode(model)) return;
  if (!(node instanceof Element && model instanceof Element)) {
    node.nodeValue = model.nodeValue;
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (!model.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of model.attributes) node.setAttribute(name, value);
  patchChildren(node, model);
}
