// Talks to the server. A request counts only with both the cookie, which no script can read, and the key, which no
// other origin can: see server/src/http/console/sign_ins.rs.

import { byId } from "./dom.js";

export const KEY = "paperclip-console-key";

/** The server's no, or its silence, which has the status 0. */
export class Failure extends Error {
  /** @param {number} status @param {string} code @param {string} message */
  constructor(status, code, message) {
    super(message);
    this.status = status;
    this.code = code;
  }
}

/**
 * A 401 also sends `signed-out` to the window, unless it only answers an attempt to sign in.
 * @param {string} path Under /api/v1.
 * @param {{ method?: string, body?: string | object, signal?: AbortSignal }} [options]
 * @returns {Promise<any>}
 */
export async function ask(path, { body, method = body === undefined ? "GET" : "POST", signal } = {}) {
  const headers = new Headers({ [KEY]: localStorage.getItem(KEY) ?? "none" });
  if (typeof body === "object") headers.set("content-type", "application/json");
  const sent = typeof body === "object" ? JSON.stringify(body) : body;
  let response, answer;
  try {
    response = await fetch(`../api/v1/${path}`, { method, headers, body: sent, signal, redirect: "error" });
    answer = await response.text();
  } catch {
    signal?.throwIfAborted();
    byId("offline").textContent ||= "The server does not answer. What you see may be out of date.";
    throw new Failure(0, "unreachable", "The server does not answer.");
  }
  byId("offline").textContent = "";
  signal?.throwIfAborted();
  if (response.ok) return parse(answer);
  const { code = "http", message = `The server answered ${response.status}.` } = parse(answer)?.error ?? {};
  if (response.status === 401 && path !== "console/session") dispatchEvent(new Event("signed-out"));
  throw new Failure(response.status, code, message);
}

/**
 * Does `work` now, and then again after each pause until the signal. A hidden tab pauses for longer.
 * @param {number} pause In milliseconds.
 * @param {AbortSignal} signal
 * @param {() => Promise<unknown>} work
 * @param {(failure: Failure) => void} fail
 */
export async function keepDoing(pause, signal, work, fail) {
  while (!signal.aborted) {
    await work().catch((error) => {
      if (error instanceof Failure) fail(error);
      else if (!signal.aborted) throw error;
    });
    await new Promise((resolve) => {
      const shown = new AbortController();
      const wake = () => resolve(shown.abort());
      document.addEventListener("visibilitychange", wake, { signal: shown.signal });
      setTimeout(wake, document.hidden ? 5 * pause : pause);
    });
  }
}

/** A whole number past 2^53, such as an account's, keeps its digits. @param {string} json */
function parse(json) {
  /** @type {(key: string, value: unknown, context?: { source: string }) => unknown} */
  const exactly = (_, value, context) => {
    if (!Number.isInteger(value) || Number.isSafeInteger(value)) return value;
    return context ? /** @type {any} */ (JSON).rawJSON(context.source) : `about ${value}`;
  };
  try {
    return JSON.parse(json, exactly);
  } catch {
    return null;
  }
}
