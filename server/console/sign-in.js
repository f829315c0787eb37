// Trades a token, or the secret of a one-time link, for a cookie and a key.

import { Failure, KEY, ask } from "./api.js";
import { el, fill, title } from "./dom.js";
import { problem } from "./parts.js";

/** @import { Viewer } from "./shapes.js" */

const SESSION = "console/session";

/** Waits until someone is signed in. @param {HTMLElement} main @returns {Promise<Viewer>} */
export async function signIn(main) {
  const link = /^#\/sign-in\/(.*)/.exec(location.hash)?.[1];
  if (link !== undefined) history.replaceState(null, "", location.pathname);
  try {
    if (link !== undefined) return await trade({ link });
    if (localStorage.getItem(KEY) !== null) return await ask(SESSION);
    return askForToken(main, null);
  } catch (error) {
    if (link === undefined && error instanceof Failure && error.status === 401) localStorage.removeItem(KEY);
    return askForToken(main, problem(error));
  }
}

export async function signOut() {
  await ask(SESSION, { method: "DELETE" });
  localStorage.removeItem(KEY);
  location.reload();
}

/** @param {{ token: string } | { link: string }} body @returns {Promise<Viewer>} */
async function trade(body) {
  const { key, viewer } = await ask(SESSION, { body });
  localStorage.setItem(KEY, key);
  return viewer;
}

/** @param {HTMLElement} main @param {HTMLElement | null} why @returns {Promise<Viewer>} */
function askForToken(main, why) {
  const token = el("input", { id: "token", type: "password", required: true, autocomplete: "off" });
  const outcome = el("div", {}, why);
  const form = el(
    "form",
    { class: "card sign-in" },
    title("Sign in"),
    outcome,
    el("p", {}, "Run this in the project's folder, and open the link that it prints:"),
    el("p", { class: "command" }, `paperclip console${location.hostname === "127.0.0.1" ? ` --listen ${location.host}` : ""}`),
    el("label", { for: "token" }, "Or paste a token"),
    token,
    el("p", { class: "faint" }, "It needs the scope approve or audit. The console keeps no copy in this browser."),
    el("button", { class: "primary" }, "Sign in"),
  );
  fill(main, form);
  document.title = "Sign in · Paperclip";
  token.focus();
  const done = new AbortController();
  addEventListener("hashchange", () => location.hash.startsWith("#/sign-in/") && location.reload(), done);
  // Someone who was sent a call's address may sign in from another tab.
  addEventListener("storage", ({ key }) => key === KEY && location.reload(), done);
  return new Promise((resolve) => {
    form.addEventListener("submit", async (event) => {
      event.preventDefault();
      try {
        resolve(await trade({ token: token.value.trim() }));
        done.abort();
        form.remove();
      } catch (error) {
        fill(outcome, problem(error));
        token.select();
      }
    });
  });
}
