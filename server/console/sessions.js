// The sessions, and one session's timeline.

import { ask } from "./api.js";
import { callLink, verdictOf } from "./calls.js";
import { el, empty, facts, fill, route, title } from "./dom.js";
import { feed } from "./feed.js";
import { badge, notice, toneOf } from "./parts.js";
import { inSteps } from "./steps.js";
import { code, text } from "./text.js";
import { clock, moment } from "./time.js";

/** @import { Entry, Session, Visit } from "./shapes.js" */

/** @param {AbortSignal} signal @returns {Promise<Session[]>} */
const sessions = async (signal) => (await ask("audit/sessions", { signal })).sessions;

/** @param {Visit} visit */
export async function sessionsPage({ main, signal }) {
  const all = (await sessions(signal)).reverse();
  /** @param {Session} session */
  const show = ({ id, caller, created, erased }) => {
    const owner = el("strong", {}, caller === null ? "Started by the operator" : text(caller));
    return el("li", {}, el("a", { href: route("sessions", id) }, el("span", {}, owner, " ", erased && badge("erased")), code(id), moment(created)));
  };
  const list = all.length
    ? inSteps(el("ul", { class: "card sessions" }), all, "session", { show })
    : empty("No sessions yet.", "A caller's first call starts one.");
  const lead = el("p", { class: "faint" }, "A session is the history that a caller's calls add to. Newest first.");
  fill(main, el("div", { class: "page" }, title("Sessions"), lead, list));
}

/** @param {Visit} visit */
export async function sessionPage({ main, id, signal }) {
  const rows = el("ol", { class: "timeline" });
  const none = empty("The log has nothing of this session.", "Its calls will appear here.");
  const [all, { controls, above, below }] = await Promise.all([
    sessions(signal),
    feed(new URLSearchParams({ session: id }), rows, { row, none, signal }),
  ]);
  const session = all.find((it) => it.id === id);
  const page = el(
    "div",
    { class: "page" },
    el("a", { class: "back", href: route("sessions") }, "← All sessions"),
    el("div", { class: "heading" }, title("Session", session?.caller && [" of ", text(session.caller)]), controls),
    facts({ Session: code(id), Began: session && moment(session.created) }),
    session?.erased && notice("plain", "The operator has erased this session, so what it sealed cannot be read."),
    above,
    rows,
    below,
  );
  fill(main, page);
}

/** @param {Entry} entry */
function row(entry) {
  const { time, status, verdict } = entry;
  const what = el("div", {}, el("p", {}, badge(status), " ", callLink(entry)), verdict && el("p", { class: "faint" }, verdictOf(entry)));
  return el("li", { class: toneOf(status) }, clock(time), what);
}
