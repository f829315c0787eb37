// The log's entries, newest first: it follows new ones, and fetches older ones on demand.

import { ask, keepDoing } from "./api.js";
import { add, button, count, el, fill } from "./dom.js";
import { notice, problem } from "./parts.js";
import { text } from "./text.js";

/** @import { Entry, EntryPage } from "./shapes.js" */

const PAGE = 50;
/** While following, the oldest rows give way beyond this many. */
const MOST_ROWS = 500;
/** A search of a large log takes many requests. After this many the viewer is asked whether to go on. */
const MOST_REQUESTS = 12;
/** These can stop fitting a call that is listed, so following goes without them. */
const CHANGING = /** @type {const} */ (["status", "verdict"]);

/**
 * Fills `rows`, and gives the controls for above and below them.
 * @param {URLSearchParams} filter
 * @param {HTMLElement} rows
 * @param {{ row: (entry: Entry) => HTMLElement, none: HTMLElement, signal: AbortSignal }} how
 */
export async function feed(filter, rows, { row, none, signal }) {
  /** @type {Map<number, HTMLElement>} */ const shown = new Map();
  /** @type {number | null | undefined} */ let older;
  let [newer, sealed, isPaused, isSearching] = [0, 0, false, false];
  /** @type {Set<string>} */ const faults = new Set();
  const [state, trouble, warnings, end] = [el("span", { class: "live" }), el("div", {}), el("div", {}), el("div", {})];
  const pause = button("Pause", () => {
    isPaused = !isPaused;
    pause.textContent = isPaused ? "Resume" : "Pause";
    showState();
  });
  const more = button("", () => loadOlder().catch((error) => signal.aborted || fill(trouble, problem(error))));

  /** @param {Record<string, number>} cursor @param {readonly string[]} without @returns {Promise<EntryPage>} */
  async function read(cursor, without = []) {
    const query = new URLSearchParams(filter);
    without.forEach((name) => query.delete(name));
    Object.entries(cursor).forEach(([name, value]) => query.set(name, String(value)));
    /** @type {EntryPage} */ const page = await ask(`audit/calls?${query}`, { signal });
    page.faults.forEach((fault) => faults.add(fault));
    sealed += page.sealed;
    fill(trouble);
    return page;
  }

  /** @param {Entry} entry */
  function place(entry) {
    const [made, before] = [row(entry), shown.get(entry.index)];
    const hadFocus = before?.contains(document.activeElement);
    made.dataset.index = String(entry.index);
    before?.remove();
    shown.set(entry.index, made);
    const isOlder = (/** @type {Element} */ it) => Number(it.getAttribute("data-index")) < entry.index;
    rows.insertBefore(made, [...rows.children].find(isOlder) ?? null);
    if (hadFocus) made.querySelector("a")?.focus({ preventScroll: true });
  }

  /** @param {number} index */
  function drop(index) {
    shown.get(index)?.remove();
    shown.delete(index);
  }

  async function loadOlder() {
    if (isSearching) return;
    isSearching = true;
    try {
      for (let [found, requests] = [0, 0]; older !== null && found < PAGE && requests < MOST_REQUESTS; requests += 1) {
        showState();
        const page = await read(older === undefined ? { limit: PAGE } : { limit: PAGE - found, before: older });
        if (older === undefined) newer = page.newer;
        page.calls.forEach(place);
        [older, found] = [page.older, found + page.calls.length];
      }
    } finally {
      isSearching = false;
      showState();
    }
  }

  async function follow() {
    if (isPaused || isSearching) return;
    const page = await read({ after: newer, limit: MOST_ROWS }, CHANGING);
    if (page.newer < page.end && page.end - page.newer > MOST_ROWS) {
      // More is logged than anyone could watch, so skip to the newest.
      [...shown.keys()].forEach(drop);
      older = undefined;
      return loadOlder();
    }
    const most = Math.max(MOST_ROWS, shown.size);
    newer = page.newer;
    for (const entry of page.calls.filter(({ index }) => index >= (older ?? 0))) {
      const fits = CHANGING.every((name) => !filter.has(name) || filter.getAll(name).includes(entry[name] ?? ""));
      if (fits) place(entry);
      else drop(entry.index);
    }
    for (const index of [...shown.keys()].sort((a, b) => b - a).slice(most).reverse()) {
      drop(index);
      older = index + 1;
    }
    showState();
  }

  function showState() {
    state.textContent = isPaused ? "Paused" : "Live";
    state.classList.toggle("paused", isPaused);
    more.textContent = isSearching ? "Searching…" : shown.size < PAGE ? "Search further back" : "Show older";
    const last = older !== null ? more : shown.size === 0 ? none : null;
    if (end.firstChild !== last) fill(end, last);
    fill(warnings, sealed > 0 && notice("wait", `Left out, and may match: ${count(sealed, "call")} with sealed paths.`));
    add(warnings, [...faults].map((fault) => notice("bad", "Part of the log cannot be read: ", text(fault))));
  }

  await loadOlder();
  keepDoing(1000, signal, follow, (failure) => failure.status !== 0 && fill(trouble, problem(failure)));
  end.className = "end";
  return { controls: el("div", { class: "controls" }, state, pause), above: [trouble, warnings], below: end };
}
