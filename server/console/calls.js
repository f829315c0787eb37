// Live calls, with their verdicts. The filters are those of `paperclip audit log`, and are kept in the address.

import { add, el, empty, fill, route, title } from "./dom.js";
import { feed } from "./feed.js";
import { badge, decided, problem } from "./parts.js";
import { code, text } from "./text.js";
import { clock } from "./time.js";

/** @import { Entry, Visit } from "./shapes.js" */

const CHOICES = {
  verdict: ["allow", "ask", "dry-run", "block"],
  status: ["done", "previewed", "pending", "blocked", "failed", "skipped", "checked", "unfinished", "refusal"],
};
const TYPED = { caller: "name", tool: "write_*", path: "src/**", rule: "id" };

/** @param {Visit} visit */
export async function callsPage({ main, query, signal }) {
  const focused = main.querySelector(".filters :focus")?.id;
  const heading = el("div", { class: "heading" }, title("Calls"));
  const page = el("div", { class: "page" }, heading, filters(query));
  fill(main, page);
  if (focused) document.getElementById(focused)?.focus();

  const filter = new URLSearchParams(query);
  // Start-ups and tokens are left to the timelines.
  if (!filter.has("tool") && !filter.has("status")) filter.set("tool", "*");
  const rows = el("tbody", {});
  const columns = ["Time", "Status", "Call", "Verdict", "Caller"].map((name) => el("th", { scope: "col" }, name));
  const none = query.size
    ? empty("No call fits these filters.", el("a", { href: route("calls") }, "Clear them"))
    : empty("No calls yet.", "Each appears here as it is logged, whichever door it came through.");
  try {
    const { controls, above, below } = await feed(filter, rows, { row, none, signal });
    add(heading, controls);
    add(page, above, el("div", { class: "card" }, el("table", { class: "calls" }, el("thead", {}, el("tr", {}, columns)), rows)), below);
  } catch (error) {
    add(page, problem(error));
  }
}

/** The tool and its paths, or what a record that is no call says. @param {Entry} entry */
export const callLink = ({ index, tool, about, status }) =>
  el("a", { href: route("calls", index) }, tool ? [el("strong", {}, text(tool)), " ", code(about)] : text(about || status));

/** @param {Entry} entry */
export const verdictOf = ({ verdict, rule, approver }) => [
  verdict && decided(verdict, rule),
  approver && [", answered by ", text(approver)],
];

/** @param {Entry} entry */
function row(entry) {
  const { time, status, caller, session } = entry;
  const who = caller && el("a", { href: route("sessions", session ?? undefined) }, text(caller));
  const cells = [clock(time), badge(status), callLink(entry), verdictOf(entry), who];
  return el("tr", {}, cells.map((cell) => el("td", {}, cell)));
}

/** @param {URLSearchParams} query */
function filters(query) {
  /** @param {string} name @param {HTMLElement} input */
  const field = (name, input) => el("div", {}, el("label", { for: name }, name), input);
  const choices = Object.entries(CHOICES).map(([name, words]) => {
    const options = words.map((word) => el("option", { selected: query.get(name) === word }, word));
    return field(name, el("select", { id: name, name }, el("option", { value: "" }, "any"), options));
  });
  const typed = Object.entries(TYPED).map(([name, placeholder]) =>
    field(name, el("input", { id: name, name, placeholder, value: query.get(name) ?? "", autocapitalize: "off" })),
  );
  const form = el("form", { class: "filters", role: "search" }, choices, typed, el("button", { id: "filter" }, "Filter"));
  /** @param {Event} event */
  const apply = (event) => {
    event.preventDefault();
    const next = new URLSearchParams(query);
    new FormData(form).forEach((value, name) => (value ? next.set(name, String(value)) : next.delete(name)));
    location.hash = route("calls") + (next.size ? `?${next}` : "");
  };
  form.addEventListener("submit", apply);
  form.querySelectorAll("select").forEach((select) => select.addEventListener("change", apply));
  return form;
}
