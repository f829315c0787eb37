// Explains a pasted plan under the current policy, as `paperclip policy explain` does.

import { ask } from "./api.js";
import { button, count, el, empty, fill, speak, title } from "./dom.js";
import { argumentList, badge, decided, notice, problem, requestList } from "./parts.js";
import { code, sentence, text } from "./text.js";

/** @import { Explained, Visit } from "./shapes.js" */

const EXAMPLES = {
  "Read a secret": { tool: "read_text_file", args: { path: ".env" } },
  "Write a file": { tool: "write_file", args: { path: "notes.txt", content: "Hello\n" } },
  "List the workspace": { tool: "list_directory", args: { path: "." } },
};

/** It keeps its text while the viewer looks at other pages. */
const plan = el("textarea", { id: "plan", rows: "12", required: true, spellcheck: "false", autocapitalize: "off" });
plan.placeholder = '{"tool": "read_text_file", "args": {"path": "README.md"}}';

/** @param {Visit} visit */
export function playgroundPage({ main, viewer, signal }) {
  const results = el("div", { class: "stack" }, empty("Each call's verdict appears here,", "with the rules that matched it or nearly did."));
  const examples = Object.entries(EXAMPLES).map(([label, call]) =>
    button(label, () => {
      plan.value = JSON.stringify(call, null, 2);
      form.requestSubmit();
    }, "quiet"),
  );
  const form = el(
    "form",
    { class: "plan" },
    el("label", { for: "plan" }, "What a model said, in any format that Paperclip reads"),
    plan,
    el("div", { class: "buttons" }, el("button", { class: "primary", "aria-keyshortcuts": "Control+Enter" }, "Explain"), examples),
  );
  let latest = 0;
  form.addEventListener("keydown", (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && form.requestSubmit());
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const turn = ++latest;
    results.ariaBusy = "true";
    const shown = await ask("explain", { body: plan.value, signal }).then(({ calls }) => explained(calls), problem);
    if (turn !== latest) return;
    fill(results, shown).ariaBusy = null;
    if (results.offsetLeft === form.offsetLeft) results.scrollIntoView();
  });
  const lead = ["The plan is tried as ", text(viewer.subject), ", on the real files. Nothing is changed or sent, and each call is logged as a check."];
  fill(main, el("div", { class: "page" }, title("Playground"), el("p", { class: "faint" }, lead), el("div", { class: "columns" }, form, results)));
}

/** @param {Explained[]} calls */
function explained(calls) {
  speak(`${count(calls.length, "call")}: ${calls.map(({ verdict }) => verdict).join(", ")}`);
  return calls.length ? calls.map(card) : empty("That holds no call.", "It was read as a plain answer.");
}

/** @param {Explained} call */
function card({ tool, args, verdict, rule, reason, cause, error, requests, rules }) {
  const note = cause === "built_in" ? "This block is built in, and no rule can lift it." : "It never reached the policy, so no rule could permit it.";
  /** @param {Explained["rules"][0]} it */
  const ruleItem = ({ id, file, line, effect, matched, fields }) => {
    const standing = el("strong", {}, id === rule ? "Decides" : matched ? "Matches" : "Nearly");
    const field = (/** @type {typeof fields[0]} */ it) =>
      el("li", {}, el("span", { class: it.matched ? "good" : "bad" }, it.matched ? "yes" : "no"), el("span", {}, code(it.field), ": ", sentence(it.why)));
    const heading = [standing, " ", code(id), " ", badge(effect), " ", el("span", { class: "faint" }, text(`${file}:${line}`))];
    return el("details", { class: "rule", open: matched || rule === null }, el("summary", {}, heading), el("ul", {}, fields.map(field)));
  };
  return el(
    "section",
    { class: "card explained" },
    el("div", { class: "head" }, el("h2", { class: "place" }, text(tool)), el("span", {}, decided(verdict, rule))),
    el(
      "div",
      { class: "body" },
      el("p", {}, sentence(reason)),
      cause !== "rule" && cause !== "no_rule" && notice("plain", note),
      error && error.message !== reason && notice("wait", "The tool failed, so what it would have gone on to touch was not judged. ", sentence(error.message)),
      argumentList(args),
      requests.length > 0 && requestList(requests),
    ),
    rules.map(ruleItem),
  );
}
