// What is waiting for approval. It is watched on every page, for the count in the bar and in the tab's title.

import { ask, keepDoing } from "./api.js";
import { count, speak } from "./dom.js";

/** Sends `change` after each look. */
class Queue extends EventTarget {
  /** Oldest first, with no diffs. Null until the first answer. @type {import("./shapes.js").Approval[] | null} */
  waiting = null;
  /** How many come after those, in a very long queue. */
  more = 0;
  /** @type {Error | null} */
  failure = null;
}

export const queue = new Queue();
let latestLook = 0;

export async function lookAtQueue() {
  const look = ++latestLook;
  /** @type {{ approvals: import("./shapes.js").Approval[], more: number }} */
  const { approvals, more } = await ask("approvals?brief=true");
  if (look !== latestLook) return;
  const known = new Set((queue.waiting ?? approvals).map(({ id }) => id));
  const fresh = approvals.filter(({ id }) => !known.has(id)).length;
  if (fresh > 0) speak(`${count(fresh, "new call")} waiting for approval. ${approvals.length + more} in all.`);
  [queue.waiting, queue.more, queue.failure] = [approvals, more, null];
  queue.dispatchEvent(new Event("change"));
}

export function watchQueue() {
  keepDoing(2000, new AbortController().signal, lookAtQueue, (failure) => {
    queue.failure = failure;
    queue.dispatchEvent(new Event("change"));
  });
}
