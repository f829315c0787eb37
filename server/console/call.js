// One call from the log, record by record.

import { ask } from "./api.js";
import { el, facts, fill, route, title } from "./dom.js";
import { argumentList, badge, changeList, decided, notice, pathList, requestList } from "./parts.js";
import { section, sessionLink, toneOf } from "./parts.js";
import { block, code, sentence, text } from "./text.js";
import { clock, moment } from "./time.js";

/** @import { Child } from "./dom.js" */
/** @import { LogRecord, Run, Story, Visit } from "./shapes.js" */

/** @param {Visit} visit */
export async function callPage({ main, id, viewer, signal }) {
  /** @type {Story} */ const story = await ask(`audit/calls/${encodeURIComponent(id)}`, { signal });
  const { call, status, records, undos, later_runs } = story;
  const [first] = records;
  const canAnswer = call && status === "pending" && viewer.scopes.includes("approve");
  const page = el(
    "div",
    { class: "page" },
    el("a", { class: "back", href: route("calls") }, "← All calls"),
    el("div", { class: "heading" }, title(text(first.tool ?? first.type)), badge(status)),
    facts({
      Caller: first.caller && text(first.caller),
      Began: moment(first.time),
      Session: first.session && sessionLink(first.session, viewer),
      Call: call && code(call),
    }),
    canAnswer && notice("wait", "It was held for approval. ", el("a", { href: route("approvals", call) }, "Review it")),
    undos.map((undo) => notice("plain", el("a", { href: route("calls", undo.call) }, "An undo of it"), " is ", badge(undo.status))),
    steps(story),
    later_runs.map((run) => section("The same id was used again. This changes nothing above", steps(run))),
  );
  fill(main, page);
}

/** @param {Run} run */
function steps({ records }) {
  /** @param {LogRecord} record */
  const step = (record) => {
    const { index, type, time, sealed, status, effect } = record;
    const [heading, ...body] = told(record, records);
    const stored = el("details", {}, el("summary", {}, `Record ${index}`));
    const show = () => stored.append(el("div", { class: "card" }, block(JSON.stringify(record, null, 2))));
    stored.addEventListener("toggle", show, { once: true });
    return el(
      "li",
      { class: toneOf(status ?? effect ?? (type === "approval" ? (record.approved ? "approved" : "denied") : type)) },
      clock(time),
      el(
        "div",
        {},
        el("h2", {}, heading),
        body,
        sealed.length > 0 && notice("plain", `Its ${sealed.join(" and ")} are sealed, as when a session has been erased.`),
        stored,
      ),
    );
  };
  return el("ol", { class: "timeline steps" }, records.map(step));
}

/** A heading, and what goes under it. @param {LogRecord} record @param {LogRecord[]} all @returns {Child[]} */
function told(record, all) {
  const { type, effect, rule, paths, contents } = record;
  /** @param {string} label @param {unknown} value */
  const line = (label, value) => typeof value === "string" && el("p", {}, label, sentence(value));
  /** @param {string} label @param {string[] | undefined} list */
  const listed = (label, list) => Boolean(list?.length) && [el("h3", {}, label), pathList(list ?? [])];
  switch (type) {
    case "verdict": {
      const isFirst = all.find((it) => it.type === type) === record;
      return [[isFirst ? "Judged: " : "Judged again: ", decided(effect, rule)], isFirst && contents && argumentList(contents.args)];
    }
    case "request":
      return [["Set out to send: ", decided(effect, rule)], paths && requestList([{ ...paths, secrets: record.secrets, contents }])];
    case "intent":
      return ["Set out to apply", changes(record, paths, contents)];
    case "approval":
      return [[record.approved ? "Approved by " : "Denied by ", text(record.by)], contents?.note && el("p", {}, "Note: ", text(contents.note))];
    case "outcome":
      return [
        [badge(record.status), " ", rule && ["by ", code(rule)]],
        line("", contents?.reason),
        contents?.error !== contents?.reason && line("Error: ", contents?.error),
        record.redacted && line("Redacted by: ", record.redacted.join(", ")),
        record.changes && [el("h3", {}, record.status === "pending" ? "Held" : "Not applied"), changes(record, paths?.changes, contents?.diffs)],
        record.requests && requests(record),
        listed("Opened", paths?.opened),
        listed("Denied", paths?.denied),
      ];
    case "refusal":
      return [["Refused: ", code(record.code)], line("", contents?.message)];
    case "undo":
      return [["Undo of ", el("a", { href: route("calls", record.of) }, code(record.of))]];
    default:
      return [text(type)];
  }
}

/** Operations, paths and diffs are three lists in one order. @param {LogRecord} record @param {any[]} [places] @param {any[]} [diffs] */
function changes(record, places, diffs) {
  /** @type {{ op: string }[]} */ const all = record.changes;
  return changeList(all.map(({ op }, at) => ({ op, path: "(sealed)", ...places?.[at], diff: diffs?.[at] })));
}

/** @param {LogRecord} record */
function requests({ requests, paths }) {
  /** @type {{ state: string, effect: string, rule?: string, status?: number }[]} */ const all = requests;
  const target = (/** @type {number} */ at) => paths?.requests?.[at] ?? { method: "", url: "(sealed)" };
  return requestList(all.map(({ state, effect, rule, status }, at) => ({ ...target(at), state, verdict: effect, rule, status })));
}
