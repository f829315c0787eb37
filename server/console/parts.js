// The parts of a call, as every page shows them.

import { diffView } from "./diff.js";
import { count, el, route } from "./dom.js";
import { STEP, inSteps } from "./steps.js";
import { block, code, sentence, text } from "./text.js";

/** @import { Child } from "./dom.js" */
/** @import { Change, Request, Viewer } from "./shapes.js" */

const TONES = Object.entries({
  good: ["allow", "done", "approved", "create", "sent"],
  wait: ["ask", "pending", "held", "unfinished", "skipped", "expired"],
  info: ["dry-run", "previewed", "modify", "move"],
  bad: ["block", "blocked", "denied", "failed", "refusal", "delete"],
});

/** @param {string} word */
export const toneOf = (word) => TONES.find(([, words]) => words.includes(word))?.[0] ?? "plain";

/** A verdict, a status or an operation. @param {string} word */
export const badge = (word) => el("span", { class: `badge ${toneOf(word)}` }, text(word));

/** @param {string} effect @param {string | null | undefined} rule */
export const decided = (effect, rule) => [badge(effect), rule ? [" by ", code(rule)] : " by no rule"];

/** @param {"good" | "wait" | "bad" | "plain"} tone @param {Child[]} children */
export const notice = (tone, ...children) => el("p", { class: `notice ${tone}` }, children);

/** @param {unknown} error */
export function problem(error) {
  const message = error instanceof Error ? error.message : String(error);
  return el("p", { class: "notice bad", role: "alert" }, sentence(message[0].toUpperCase() + message.slice(1)));
}

/** @param {string} heading @param {Child[]} children */
export const section = (heading, ...children) => el("section", {}, el("h2", {}, heading), children);

/** A link, for those who may follow it. @param {string} id @param {Viewer} viewer */
export const sessionLink = (id, viewer) =>
  viewer.scopes.includes("audit") ? el("a", { href: route("sessions", id) }, code(id)) : code(id);

/** @param {Change} change */
export const placeOf = ({ path, to }) => [code(path), to && [el("span", { class: "remark" }, "moves to"), code(to)]];

/** @param {string[]} paths */
export const pathList = (paths) =>
  inSteps(el("ul", { class: "card paths" }), paths, "path", { show: (path) => el("li", {}, code(path)) });

/** Every argument, in full. Anything but a string is JSON, and is labelled so. @param {unknown} args */
export function argumentList(args) {
  const all = Object.entries(args ?? {});
  if (all.length === 0) return el("p", { class: "faint" }, "None.");
  const shown = (/** @type {unknown} */ value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
  return inSteps(el("dl", { class: "card arguments" }), all, "argument", {
    show: ([name, value]) => {
      const remark = typeof value !== "string" ? "JSON" : value === "" && "empty";
      const isName = typeof value === "string" && value.length < 200 && value.split("\n").length < 3;
      const label = el("dt", {}, code(name), remark && el("span", { class: "remark" }, remark));
      return el("div", {}, label, el("dd", {}, isName ? code(value) : block(shown(value))));
    },
    cost: ([, value]) => cardCost(shown(value)),
  });
}

/** @param {Change[]} changes */
export const changeList = (changes) =>
  inSteps(el("div", { class: "stack" }), changes, "change", { show: changeCard, cost: ({ diff }) => cardCost(diff ?? "") });

/** Whether a sentence stands in place of the contents, as for a binary file. @param {Change} change */
export const hasNoDiff = ({ diff }) => Boolean(diff) && !/^(--- |The mode )/.test(diff ?? "");

/** @param {Request[]} requests */
export const requestList = (requests) => el("div", { class: "stack" }, requests.map(requestCard));

/** @param {string} contents */
const cardCost = (contents) => 2 + Math.min(contents.length / 100, STEP / 3);

/** @param {Change} change */
function changeCard(change) {
  const { op, diff } = change;
  const head = el("div", { class: "head" }, badge(op), el("span", { class: "place" }, placeOf(change)));
  if (!diff?.startsWith("--- ")) {
    const warning = hasNoDiff(change) && el("strong", {}, "The contents are not shown. ");
    const sentence = diff && notice("wait", warning, diff.trimEnd().split("\n").map((it) => [text(it), ". "]));
    return el("div", { class: "card" }, head, sentence);
  }
  const { view, added, removed } = diffView(diff, op === "modify");
  /** @param {number} lines @param {string} sign @param {string} kind */
  const tally = (lines, sign, kind) =>
    lines > 0 && el("span", { class: `tally ${kind}`, title: `${count(lines, "line")} ${kind}` }, sign + lines);
  head.append(el("span", {}, tally(added, "+", "added"), tally(removed, "−", "removed")));
  return el("div", { class: "card" }, head, view);
}

/** @param {Request} request */
function requestCard({ method, url, state, verdict, rule, status, error, secrets = [], contents }) {
  const { headers = [], body = "", base64 = false } = contents ?? {};
  /** @param {string} name @param {Child} value */
  const row = (name, value) => value && el("div", {}, el("dt", {}, name), el("dd", {}, value));
  const target = el("span", { class: "place" }, code(method), " ", code(url));
  const details = [
    row("Verdict", verdict && decided(verdict, rule)),
    row("Response", status !== undefined && String(status)),
    row("Error", error && sentence(error.message)),
    row("Secrets", secrets.length > 0 && secrets.map((name) => el("div", {}, code(name)))),
    row("Headers", headers.length > 0 && headers.map(([name, value]) => el("div", {}, code(`${name}: ${value}`)))),
    row(base64 ? "Body, in base64" : "Body", body && block(body)),
  ];
  const head = el("div", { class: "head" }, state && badge(state), target);
  return el("div", { class: "card" }, head, details.some(Boolean) && el("dl", { class: "arguments" }, details));
}
