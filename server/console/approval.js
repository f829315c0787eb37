// One held call in full, and the buttons that answer that call and no other.

import { Failure, ask } from "./api.js";
import { add, button, count, el, facts, fill, route, title } from "./dom.js";
import { argumentList, badge, changeList, hasNoDiff, notice, pathList, problem } from "./parts.js";
import { requestList, section, sessionLink } from "./parts.js";
import { lookAtQueue, queue } from "./queue.js";
import { code, sentence, text } from "./text.js";
import { clock, relative } from "./time.js";

/** @import { Approval, Report, Visit } from "./shapes.js" */

/** For this long after a call appears its buttons do nothing, so the second half of a double click answers nothing. */
const GUARD_TIME = 600;

/** @param {HTMLElement} place @param {Visit} visit @param {() => string | undefined} next */
export async function showApproval(place, { id, viewer, signal }, next) {
  const path = `approvals/${encodeURIComponent(id)}`;
  const back = el("a", { class: "back", href: route("approvals") }, "← All approvals");
  fill(place, el("div", { class: "page faint" }, "Loading…"));
  /** @type {Approval} */ let approval;
  try {
    approval = await ask(path, { signal });
  } catch (error) {
    if (!signal.aborted) fill(place, el("div", { class: "page" }, back, title("Cannot show that call"), problem(error)));
    return;
  }

  const standing = el("span", {}, badge(approval.state));
  const page = el("div", { class: "page" }, back, el("div", { class: "heading" }, title(text(approval.tool)), standing), details(approval, viewer));
  const bar = el("div", { class: "answer", role: "group", "aria-label": "Answer" });
  fill(place, page, bar);
  let isAnswering = false;

  /** @param {Approval} now @param {Report} [report] */
  function settle(now, report) {
    const hadFocus = isAnswering || bar.contains(document.activeElement);
    approval = now;
    fill(standing, badge(now.state));
    const outcome = el("p", { tabindex: "-1", role: "status" }, outcomeOf(now, report));
    const onward = button("Next call", () => (location.hash = route("approvals", report?.approval ?? next())));
    const relabel = () => (onward.textContent = (report?.approval ?? next()) ? "Next call" : "Back to the queue");
    queue.addEventListener("change", relabel, { signal });
    relabel();
    fill(bar, outcome, el("div", { class: "buttons" }, onward));
    if (hadFocus) outcome.focus({ preventScroll: true });
  }

  /** @param {"approve" | "deny"} verb @param {object} body */
  async function answer(verb, body) {
    if (isAnswering) return;
    isAnswering = true;
    bar.ariaBusy = "true";
    try {
      const answered = await ask(`${path}/${verb}`, { body });
      settle(verb === "deny" ? answered : await ask(path), answered.calls?.[0]);
    } catch (error) {
      const doubt = error instanceof Failure && error.status === 0 && " Your answer may have reached it.";
      bar.querySelector(".notice")?.remove();
      bar.prepend(problem(doubt ? error.message + doubt : error));
    }
    [isAnswering, bar.ariaBusy] = [false, null];
    // The regular look reports a failure.
    await lookAtQueue().catch(() => {});
  }

  if (approval.state !== "pending") return settle(approval);
  if (approval.caller === viewer.subject) fill(bar, el("p", {}, "This call is your own, so someone else must answer it."));
  else offer(bar, page, approval, answer);

  let wasListed = false;
  const catchUp = async () => {
    const isListed = queue.waiting?.some((it) => it.id === id) ?? false;
    wasListed ||= isListed;
    if (isAnswering || approval.state !== "pending" || isListed || (queue.more > 0 && !wasListed)) return;
    /** @type {Approval} */ const now = await ask(path, { signal }).catch(() => approval);
    if (!isAnswering && approval.state === "pending" && now.state !== "pending") settle(now);
  };
  queue.addEventListener("change", catchUp, { signal });
}

/** @param {Approval} approval @param {import("./shapes.js").Viewer} viewer */
function details(approval, viewer) {
  const { id, caller, session, rule, reason, created, expires, changes, moved_in, requests, opened, failure } = approval;
  const call = viewer.scopes.includes("audit") ? el("a", { href: route("calls", id) }, code(id)) : code(id);
  return [
    el("p", { class: "reason" }, sentence(reason)),
    facts({
      Caller: text(caller),
      Rule: rule && code(rule),
      Held: relative(created),
      Expires: approval.state === "pending" && relative(expires),
      Session: sessionLink(session, viewer),
      Call: call,
    }),
    failure && notice("wait", el("strong", {}, "The tool failed. "), sentence(failure.message)),
    requests.length > 0 && section("Requests", requestList(requests)),
    changes.length > 0 && section(count(changes.length, "change"), changeList(changes)),
    moved_in.length > 0 && section("The move brings these files with it", changeList(moved_in)),
    section("Arguments", argumentList(approval.args)),
    opened.length > 0 && section("Read by the tool", pathList(opened)),
  ];
}

/**
 * @param {HTMLElement} bar
 * @param {HTMLElement} page
 * @param {Approval} approval
 * @param {(verb: "approve" | "deny", body: object) => unknown} answer
 */
function offer(bar, page, approval, answer) {
  const guarded = (/** @type {() => unknown} */ act) => () => approve.ariaDisabled || act();
  const approve = button("Approve", guarded(() => answer("approve", {})), "primary");
  const deny = button("Deny…", guarded(askWhy));
  [approve.ariaKeyShortcuts, deny.ariaKeyShortcuts] = ["a", "d"];
  approve.ariaDisabled = deny.ariaDisabled = "true";
  const arm = () => (approve.ariaDisabled = deny.ariaDisabled = null);
  // The time runs from when the call has been drawn, which is later for a large diff or in a hidden tab.
  requestAnimationFrame(() => requestAnimationFrame(() => setTimeout(arm, GUARD_TIME)));

  const caution = el("strong", { class: "caution" });
  const files = [...approval.changes, ...approval.moved_in];
  // To Python and JavaScript a lone carriage return ends a comment, though here the line goes on.
  const hasLoneReturn = files.some(({ diff }) => /\r(?!\n)/.test(diff ?? ""));
  const warn = () => {
    const isPartial = page.querySelector(".more") !== null;
    const unseen = files.filter(hasNoDiff).length;
    fill(caution, isPartial && " Part of this call is not shown yet.", unseen > 0 && ` ${count(unseen, "file")} cannot be shown.`);
    add(caution, (hasLoneReturn || page.querySelector(".unusual")) && " It has hidden characters.");
    approve.textContent = isPartial || unseen > 0 ? "Approve unseen" : "Approve";
  };
  page.addEventListener("step", warn);
  warn();
  const choice = [el("p", { id: "effect" }, effectOf(approval), caution), el("div", { class: "buttons" }, deny, approve)];
  approve.setAttribute("aria-describedby", "effect");
  fill(bar, choice);

  function askWhy() {
    const note = el("input", { id: "note", maxlength: "1000", autocomplete: "off" });
    const cancel = () => {
      fill(bar, choice);
      deny.focus();
    };
    // Deny is where Approve was, so that no double click here can approve.
    const buttons = el("div", { class: "buttons" }, button("Cancel", cancel), el("button", { class: "danger" }, "Deny"));
    const form = el("form", {}, el("label", { for: "note" }, "Tell the planner why (optional)", note), buttons);
    form.addEventListener("keydown", ({ key }) => key === "Escape" && cancel());
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      answer("deny", note.value.trim() ? { note: note.value.trim() } : {});
    });
    fill(bar, form);
    note.focus();
  }
}

/** @param {Approval} approval */
function effectOf({ requests, changes, has_run, caller_runs, failure }) {
  const hasSent = requests.some(({ state }) => state === "sent");
  const start = `${hasSent ? "No file has been changed, but earlier requests were sent." : "Nothing has been applied."} Approving`;
  if (requests.some(({ state }) => state === "held")) return `${start} runs the tool again, and sends the held request once.`;
  if (caller_runs) return `${start} lets the caller run its own function, whose effects cannot be shown.`;
  if (!has_run) return `${start} calls a function, whose effects cannot be shown beforehand.`;
  if (failure) return `${start} changes no file, and tells the planner of the failure.`;
  return `${start} ${changes.length ? `applies ${count(changes.length, "change")}` : "changes no file"}, and gives the planner the result.`;
}

/** @param {Approval} approval @param {Report} [report] */
function outcomeOf({ answer, status, changes, caller_runs }, report) {
  if (!answer) return [el("strong", {}, "Expired."), " Nobody answered in time. The planner must make the call again."];
  const who = [" by ", text(answer.by), " at ", clock(answer.time), ". "];
  if (!answer.approved) return [el("strong", { class: "bad" }, "Denied"), who, answer.note && ["Note: ", text(answer.note)]];
  const approved = [el("strong", { class: "good" }, "Approved"), who];
  if (status === "done") return [approved, changes.length > 0 && `Applied ${count(changes.length, "change")}.`];
  if (status === null) return [approved, report && sentence(report.reason)];
  if (status === "pending") return [approved, caller_runs ? "Its caller may now run it." : "It went on, and is held again."];
  return [approved, el("strong", { class: "bad" }, `But it was not done: ${status}. `), report?.error && sentence(report.error.message)];
}
