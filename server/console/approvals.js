// The queue, beside the call that the address names.
//
// Nothing moves by itself. A new call joins the end, one that has gone keeps its place until the viewer clears it,
// and only the viewer opens another.

import { showApproval } from "./approval.js";
import { button, count, el, empty, fill, route, title } from "./dom.js";
import { placeOf, problem } from "./parts.js";
import { queue } from "./queue.js";
import { code, text } from "./text.js";
import { relative } from "./time.js";

/** @import { Approval, Visit } from "./shapes.js" */

/** The queue lists no more of one call. */
const MOST_PATHS = 20;

/** In the order in which they are listed. @type {Map<string, HTMLAnchorElement>} */
const links = new Map();
const list = el("ol", {});
const state = el("div", {});
const clear = button("Clear finished", () => {
  dropFinished();
  /** @type {HTMLElement} */ (list.querySelector("a") ?? detail.querySelector("h1"))?.focus();
}, "quiet");
const detail = el("div", { class: "detail" });
const side = el("nav", { class: "queue", "aria-label": "Queue" }, el("div", { class: "head" }, "Oldest first", clear), list, state);
const frame = el("div", { class: "approvals" }, side, detail);

const isWaiting = (/** @type {string} */ id) => queue.waiting?.some((it) => it.id === id) ?? false;

/** @param {Visit} visit */
export async function approvalsPage(visit) {
  const { main, id, signal } = visit;
  if (!frame.isConnected || !id) dropFinished();
  if (!frame.isConnected) fill(main, frame);
  frame.classList.toggle("has-one", Boolean(id));
  const overview = el("div", {});
  const update = () => {
    updateList(id);
    fill(overview, summary());
  };
  update();
  queue.addEventListener("change", update, { signal });
  addEventListener("keydown", (event) => press(event, id), { signal });
  links.get(id)?.scrollIntoView({ block: "nearest" });
  if (id) await showApproval(detail, visit, () => [...links.keys()].find((it) => it !== id && isWaiting(it)));
  else fill(detail, el("div", { class: "page" }, title("Approvals"), overview));
  if (!signal.aborted) detail.querySelector("h1")?.focus({ preventScroll: true });
}

/** @param {string} current */
function updateList(current) {
  for (const approval of queue.waiting ?? []) {
    if (links.has(approval.id)) continue;
    const link = entry(approval);
    links.set(approval.id, link);
    list.append(el("li", {}, link));
  }
  for (const [id, link] of links) {
    link.classList.toggle("finished", !isWaiting(id));
    link.ariaCurrent = id === current ? "true" : null;
  }
  clear.disabled = [...links.keys()].every(isWaiting);
  frame.classList.toggle("has-none", links.size === 0);
  const rest = queue.more > 0 && el("p", { class: "notice plain" }, `${count(queue.more, "later call")} will follow as these are answered.`);
  fill(state, rest, queue.failure && links.size > 0 && el("p", { class: "notice bad" }, text(queue.failure.message)));
}

function dropFinished() {
  for (const [id, link] of links) {
    if (isWaiting(id)) continue;
    link.parentElement?.remove();
    links.delete(id);
  }
  clear.disabled = true;
}

function summary() {
  if (!queue.waiting) return queue.failure ? problem(queue.failure) : el("p", { class: "faint" }, "Loading…");
  if (queue.waiting.length === 0) return empty("Nothing is waiting.", "A call that an ask rule holds will appear here.");
  const key = (/** @type {string} */ name) => el("kbd", {}, name);
  const keys = [key("j"), " and ", key("k"), " open the next and the one before. ", key("a"), " goes to Approve, and ", key("d"), " to Deny."];
  return empty(`${count(queue.waiting.length + queue.more, "call")} waiting. Choose one to review it.`, el("span", { class: "keys" }, keys));
}

/** @param {Approval} approval */
function entry(approval) {
  const { id, tool, caller, created } = approval;
  const when = [el("span", { class: "when" }, relative(created)), el("span", { class: "gone" }, "finished")];
  const lines = [[el("strong", {}, text(tool)), when], gist(approval), text(caller)];
  return el("a", { href: route("approvals", id) }, lines.map((line) => el("span", {}, line)));
}

/** @param {Approval} approval */
function gist({ requests, changes, opened }) {
  const held = requests.find(({ state }) => state === "held");
  if (held) return code(`${held.method} ${held.url}`);
  const first = changes.length > 0 ? placeOf(changes[0]) : opened.length > 0 && code(opened[0]);
  const others = (changes.length || opened.length) - 1;
  return first ? [first, others > 0 && `, and ${others < MOST_PATHS - 1 ? others : "many"} more`] : "no files";
}

/** No key answers a call: `a` and `d` only move the focus. @param {KeyboardEvent} event @param {string} id */
function press(event, id) {
  const isTyping = event.target instanceof Element && event.target.matches("input, textarea");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const ids = [...links.keys()];
  const other = { j: ids[ids.indexOf(id) + 1], k: ids[ids.indexOf(id) - 1] }[event.key];
  if (other) location.hash = route("approvals", other);
  if (event.key === "a" || event.key === "d") {
    /** @type {HTMLElement | null} */ (detail.querySelector(`[aria-keyshortcuts=${event.key}]`))?.focus();
  }
}
