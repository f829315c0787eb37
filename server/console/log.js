// Whether the log verifies, as of when, and what that does and does not prove.

import { ask, keepDoing } from "./api.js";
import { button, count, el, facts, fill, title } from "./dom.js";
import { problem, section } from "./parts.js";
import { block, sentence } from "./text.js";
import { moment, relative } from "./time.js";

/** @import { Verification, Verified, Visit } from "./shapes.js" */

const PATH = "audit/verification";

/** @param {Visit} visit */
export function logPage({ main, signal }) {
  const [trouble, verdict, since, details] = [el("div", {}), el("div", { role: "status" }), el("p", { class: "faint" }), el("div", {})];
  const fail = (/** @type {unknown} */ error) => fill(trouble, problem(error));
  const again = button("Verify again", () => again.ariaDisabled || ask(PATH, { body: {} }).then(show, fail));
  /** @type {string | null | undefined} */ let shown;

  /** @param {Verification} verification */
  function show({ running, as_of, lines_since, result }) {
    fill(trouble);
    again.ariaDisabled = running ? "true" : null;
    again.textContent = running ? "Verifying…" : "Verify again";
    const lines = result?.ok && lines_since !== null && (lines_since ? count(lines_since, "line") : "Nothing");
    fill(since, lines && `${lines} ${(lines_since ?? 0) > 1 ? "have" : "has"} been logged since${lines_since ? ", which this does not cover" : ""}.`);
    if (as_of === shown) return;
    shown = as_of;
    const [tone, heading] = !result ? ["plain", "Verifying the log…"] : result.ok ? ["good", "The log verified"] : ["bad", "The log does not verify"];
    const when = as_of ? ["As of ", moment(as_of), ", ", relative(as_of), "."] : "Every byte is read, so a large log takes a while.";
    const fault = result?.ok === false && el("p", {}, sentence(result.error.message));
    fill(verdict, el("div", { class: `standing ${tone}` }, el("h2", {}, heading), fault, el("p", {}, when)));
    fill(details, result?.ok && passed(result));
  }

  fill(main, el("div", { class: "page" }, el("div", { class: "heading" }, title("Log"), el("div", { class: "controls" }, again)), trouble, verdict, since, details));
  keepDoing(1000, signal, async () => show(await ask(PATH, { signal })), fail);
}

/** @param {Verified} verified */
function passed({ records, segments, story, proved, not_proved, key, checkpoint }) {
  /** A claim's second line says what to do about it. @param {string} claim */
  const item = (claim) => el("li", {}, claim.split("\n").map((line, at) => el("p", { class: at ? "faint" : undefined }, sentence(line))));
  /** @param {string} heading @param {string} tone @param {string[]} all */
  const claims = (heading, tone, all) => section(heading, el("ul", { class: `claims ${tone}` }, all.map(item)));
  const [Records, Calls, Segments] = [records, story.calls, segments].map((number) => number.toLocaleString("en"));
  return [
    facts({ Records, Calls, Segments, From: moment(story.first_time), To: moment(story.last_time) }),
    el("div", { class: "columns" }, claims("Proved", "good", proved), claims("Not proved", "wait", not_proved)),
    el("p", { class: "faint" }, sentence("This is the server's word on its own log. For your own, check a copy with `paperclip audit verify`.")),
    section("Key", el("div", { class: "card" }, block(key))),
    section("Checkpoint", el("div", { class: "card" }, block(checkpoint.trimEnd()))),
  ];
}
