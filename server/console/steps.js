// Shows a long list a step at a time, and always says how much is left.

import { add, button, count, el } from "./dom.js";

/** About how many lines a step shows. */
export const STEP = 600;

/**
 * Gives the list, and after it a button while there is more. Each later step sends a `step` event up the page.
 * @template Item
 * @param {HTMLElement} list
 * @param {Item[]} items
 * @param {string} noun
 * @param {{ show: (item: Item) => import("./dom.js").Child, cost?: (item: Item) => number }} how
 */
export function inSteps(list, items, noun, { show, cost = () => 1 }) {
  let shown = 0;
  const more = button("", () => {
    const last = list.lastElementChild;
    step(4 * STEP);
    // Reading goes on where it stopped, and the focus must not be lost with the button.
    const next = /** @type {HTMLElement} */ (last?.nextElementSibling);
    next.tabIndex = -1;
    next.focus({ preventScroll: true });
    whole.dispatchEvent(new Event("step", { bubbles: true }));
  }, "more");
  const whole = el("div", {}, list, more);

  /** @param {number} room */
  function step(room) {
    for (; shown < items.length && room > 0; shown += 1) {
      add(list, show(items[shown]));
      room -= cost(items[shown]);
    }
    more.textContent = `${count(items.length - shown, `more ${noun}`)} not shown yet. Show more`;
    if (shown === items.length) more.remove();
  }
  step(STEP);
  return whole;
}
