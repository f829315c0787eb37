// The sessions, and one session's timeline.

import { ask } from "./api.js";
import { callLink, verdictOf } from "./calls.js";
import { count, el, empty, facts, fill, route, title } from "./dom.js";
import { feed } from "./feed.js";
import { badge, notice, toneOf } from "./parts.js";
import { code, text } from "./text.js";
import { clock, moment } from "./time.js";

/** @import { Entry, Session, Visit } from "./shapes.js" */

/** @param {Visit} visit */
export async function sessionsPage({ main, query, signal }) {
  const skip = Number(query.get("skip"));
  /** @type {{ sessions: Session[], more: number }} */
  const { sessions, more } = await ask(`audit/sessions?skip=${skip}`, { signal });
  /** @param {Session} session */
  const item = ({ id, caller, owner, created, erased }) => {
    const whose = caller === null ? ["Started by ", text(owner ?? "the operator")] : el("strong", {}, text(caller));
    const cells = [el("span", {}, whose, " ", erased && badge("erased")), code(id), moment(created)];
    return el("li", {}, el("a", { href: route("sessions", id) }, cells));
  };
  const list = sessions.length
    ? el("ul", { class: "card sessions" }, sessions.map(item))
    : empty("No sessions yet.", "A caller's first call starts one.");
  const older = el("a", { href: `${route("sessions")}?skip=${skip + sessions.length}` }, count(more, "older session"));
  const lead = el("p", { class: "faint" }, "A session is the history that a caller's calls add to. Newest first.");
  fill(main, el("div", { class: "page" }, title("Sessions"), lead, list, more > 0 && el("p", { class: "end" }, older)));
}

/** @param {Visit} visit */
export async function sessionPage({ main, id, signal }) {
  const rows = el("ol", { class: "timeline" });
  const none = empty("The log has nothing of this session.", "Its calls will appear here.");
  // The operator's own records have a session that is in no list.
  /** @type {Session | null} */
  const session = await ask(`audit/sessions/${encodeURIComponent(id)}`, { signal }).catch(() => null);
  const { controls, above, below } = await feed(new URLSearchParams({ session: id }), rows, { row, none, signal });
  const whose = session?.caller ?? session?.owner;
  const page = el(
    "div",
    { class: "page" },
    el("a", { class: "back", href: route("sessions") }, "← All sessions"),
    el("div", { class: "heading" }, title("Session", whose && [" of ", text(whose)]), controls),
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
