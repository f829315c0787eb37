// Signs in, offers the pages that the scopes allow, and shows the one that the address names.

import { KEY } from "./api.js";
import { approvalsPage } from "./approvals.js";
import { callPage } from "./call.js";
import { callsPage } from "./calls.js";
import { add, button, byId, el, empty, fill, route, title } from "./dom.js";
import { logPage } from "./log.js";
import { problem } from "./parts.js";
import { playgroundPage } from "./playground.js";
import { queue, watchQueue } from "./queue.js";
import { sessionPage, sessionsPage } from "./sessions.js";
import { signIn, signOut } from "./sign-in.js";
import { text } from "./text.js";

/** @import { Viewer, Visit } from "./shapes.js" */
/** @typedef {(visit: Visit) => unknown} Show */

/** @type {{ name: string, label: string, needs: string[], all: Show, one?: Show }[]} */
const PAGES = [
  { name: "approvals", label: "Approvals", needs: ["approve"], all: approvalsPage },
  { name: "calls", label: "Calls", needs: ["audit"], all: callsPage, one: callPage },
  { name: "sessions", label: "Sessions", needs: ["audit"], all: sessionsPage, one: sessionPage },
  { name: "log", label: "Log", needs: ["audit"], all: logPage },
  { name: "playground", label: "Playground", needs: ["audit", "tool:"], all: playgroundPage },
];

const main = byId("page");
const waiting = el("span", { class: "count" });
let visit = new AbortController();
let label = "Sign in";

const focusTitle = () => main.querySelector("h1")?.focus({ preventScroll: true });

/** @param {Viewer} viewer */
const pagesOf = ({ scopes }) =>
  PAGES.filter(({ needs }) => needs.every((need) => scopes.some((it) => it.replace(/^tool:.*/, "tool:") === need)));

function showCount() {
  const number = (queue.waiting?.length ?? 0) + queue.more;
  fill(waiting, number > 0 && [String(number), el("span", { class: "unseen" }, " waiting")]);
  document.title = `${number > 0 ? `(${number}) ` : ""}${label} · Paperclip`;
}

/** @param {Viewer} viewer */
async function show(viewer) {
  if (location.hash.startsWith("#/sign-in/")) return location.reload();
  visit.abort();
  visit = new AbortController();
  const { signal } = visit;
  const [path, search] = location.hash.split("?");
  const [, name, id = ""] = path.split("/");
  const allowed = pagesOf(viewer);
  if (!name) return location.replace(route(allowed[0].name));

  const page = allowed.find((it) => it.name === name);
  /** @param {typeof PAGES[0]} it */
  const link = (it) =>
    el("a", { href: route(it.name), "aria-current": it === page && "page" }, it.label, it.name === "approvals" && waiting);
  fill(byId("pages"), allowed.map(link));
  label = page?.label ?? "No such page";
  showCount();
  scrollTo(0, 0);
  try {
    const given = { main, id: decodeURIComponent(id), query: new URLSearchParams(search), viewer, signal };
    await (page ? ((id && page.one) || page.all)(given) : showClosed(name, viewer));
  } catch (error) {
    if (!signal.aborted) fill(main, el("div", { class: "page" }, title(label), problem(error), button("Try again", () => show(viewer))));
  }
  if (!signal.aborted && !main.contains(document.activeElement)) focusTitle();
}

/** @param {string | undefined} name @param {Viewer} viewer */
function showClosed(name, viewer) {
  const needs = PAGES.find((it) => it.name === name)?.needs.join(" and ").replace("tool:", "tool:GLOB");
  const has = ["Your token has: ", text(viewer.scopes.join(", ")), "."];
  const why = needs && `This page takes the scope ${needs}.`;
  fill(main, el("div", { class: "page" }, title(why ? "Not open to you" : "No such page"), why && empty(why, has)));
}

byId("skip").addEventListener("click", focusTitle);
const viewer = await signIn(main);
// Loading afresh leaves nothing of what the last viewer saw, in this tab or another.
addEventListener("signed-out", () => location.reload());
addEventListener("storage", ({ key }) => key === KEY && location.reload());
addEventListener("hashchange", () => show(viewer));
const leave = () => signOut().catch((error) => main.prepend(problem(error)));
add(byId("who"), text(viewer.subject), button("Sign out", leave, "quiet"));
if (viewer.scopes.includes("approve")) {
  queue.addEventListener("change", showCount);
  watchQueue();
}
await show(viewer);
