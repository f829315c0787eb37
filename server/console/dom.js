// Makes elements. A string is always a text node, and nothing in the console parses HTML.

/** @typedef {import("./shapes.js").Child} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | boolean | undefined>} attributes
 * @param {Child[]} children
 */
export function el(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return add(element, children);
}

/**
 * @template {Element} Parent
 * @param {Parent} parent
 * @param {Child[]} children
 */
export function add(parent, ...children) {
  for (const child of children) {
    if (Array.isArray(child)) child.forEach((each) => add(parent, each));
    else if (child) parent.append(child);
  }
  return parent;
}

/** @type {typeof add} */
export function fill(parent, ...children) {
  parent.replaceChildren();
  return add(parent, children);
}

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {Child} label @param {() => unknown} act @param {string} [kind] */
export function button(label, act, kind) {
  const made = el("button", { type: "button", class: kind }, label);
  made.addEventListener("click", act);
  return made;
}

/** The address of a page of the console. @param {string} page @param {string | number} [id] */
export const route = (page, id) => `#/${page}${id === undefined ? "" : `/${encodeURIComponent(id)}`}`;

/** A page's title, which takes the focus when the page opens. @param {Child[]} children */
export const title = (...children) => el("h1", { tabindex: "-1" }, children);

/** Labelled values, less those that are missing. @param {Record<string, Child>} values */
export function facts(values) {
  const rows = Object.entries(values).filter(([, value]) => value);
  return el("dl", { class: "facts" }, rows.map(([name, value]) => el("div", {}, el("dt", {}, name), el("dd", {}, value))));
}

/** @param {string} heading @param {Child[]} children */
export const empty = (heading, ...children) =>
  el("div", { class: "empty" }, el("p", { class: "lead" }, heading), el("p", {}, children));

/** Says something to a screen reader alone. @param {string} words */
export function speak(words) {
  byId("spoken").textContent = words;
}

/** Such as "1 call" or "2,000 calls". @param {number} number @param {string} noun */
export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
