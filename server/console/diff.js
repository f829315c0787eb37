// A unified diff, side by side. A narrow screen stacks the two sides.

import { el } from "./dom.js";
import { inSteps } from "./steps.js";
import { costOf, fold, lineParts, mark } from "./text.js";

/** @typedef {{ sign: string, number: number | null, text: string, ends: boolean, unended?: boolean }} Line */
/** @typedef {{ before?: Line, after?: Line, note?: string }} Row */

const MOST_COMPARISONS = 400;

/** @param {string} diff @param {boolean} hasTwoSides */
export function diffView(diff, hasTwoSides) {
  const rows = rowsOf(diff);
  const lines = el("div", { class: hasTwoSides ? "diff two-sides" : "diff" });
  /** @param {Row} row */
  const show = ({ before, after, note }) => {
    if (note !== undefined) return el("div", { class: "note" }, lineParts(note));
    const sides = [cell(before, after), cell(after, before)];
    if (before?.sign === " ") sides[0].setAttribute("aria-hidden", "true");
    return el("div", { class: "row" }, hasTwoSides ? sides : sides.filter((side) => side.hasChildNodes()));
  };
  const cost = (/** @type {Row} */ row) => costOf((row.before?.text ?? "") + (row.after?.text ?? ""));
  return {
    view: inSteps(lines, rows, "line", { show, cost }),
    added: rows.filter(({ after }) => after?.sign === "+" && after.ends).length,
    removed: rows.filter(({ before }) => before?.sign === "-" && before.ends).length,
  };
}

/** Every line but the two of the header is in some row. @param {string} diff */
function rowsOf(diff) {
  /** @type {Row[]} */ const rows = [];
  /** @type {Line[]} */ let removed = [];
  /** @type {Line[]} */ let added = [];
  /** @type {Line | undefined} */ let latest;
  let [old, fresh] = [0, 0];
  const pairUp = () => {
    for (const row of aligned(removed, added)) rows.push(row);
    [removed, added] = [[], []];
  };
  /** @param {string} line @param {number} number @param {Line[]} side */
  const take = (line, number, side) => {
    fold(line.slice(1)).forEach((text, place, { length }) => {
      latest = { sign: line[0], number: place ? null : number, text, ends: place === length - 1 };
      side.push(latest);
    });
  };
  for (const line of diff.replace(/\n$/, "").split("\n").slice(2)) {
    if (line[0] === "-") take(line, old++, removed);
    else if (line[0] === "+") take(line, fresh++, added);
    else if (line[0] === "\\" && latest) latest.unended = true;
    else if (line[0] === " ") {
      pairUp();
      take(line, old++, removed);
      take(line, fresh++, added);
      pairUp();
    } else {
      pairUp();
      const hunk = /^@@ -(\d+)\S* \+(\d+)/.exec(line);
      if (!hunk) rows.push({ note: line });
      else if (Number(hunk[1]) > 1) rows.push({ note: `⋯ from line ${hunk[2]}` });
      if (hunk) [old, fresh] = [Number(hunk[1]), Number(hunk[2])];
    }
  }
  pairUp();
  return rows;
}

/**
 * Puts each removed line beside the added one that is most like it, and the rest side by side in their order.
 * @param {Line[]} removed
 * @param {Line[]} added
 * @returns {Generator<Row>}
 */
function* aligned(removed, added) {
  let [old, fresh] = [0, 0];
  /** @param {number} oldEnd @param {number} freshEnd */
  function* upTo(oldEnd, freshEnd) {
    while (old < oldEnd || fresh < freshEnd) {
      yield { before: old < oldEnd ? removed[old++] : undefined, after: fresh < freshEnd ? added[fresh++] : undefined };
    }
  }
  const isWorthIt = removed.length !== added.length && removed.length * added.length <= MOST_COMPARISONS;
  for (const [at, { text }] of isWorthIt ? removed.entries() : []) {
    const shared = added.slice(fresh).map((other) => sharedEnds(text.trim(), other.text.trim()));
    const most = Math.max(0, ...shared);
    if (most <= text.trim().length / 2) continue;
    yield* upTo(at, fresh + shared.indexOf(most));
    yield* upTo(old + 1, fresh + 1);
  }
  yield* upTo(removed.length, added.length);
}

/** How many characters two lines have in common at their starts and their ends. @param {string} one @param {string} other */
const sharedEnds = (one, other) => commonEnds(one, other).reduce((head, tail) => head + tail);

/** @param {string | string[]} ours @param {string | string[]} theirs */
function commonEnds(ours, theirs) {
  const most = Math.min(ours.length, theirs.length);
  let [head, tail] = [0, 0];
  while (head < most && ours[head] === theirs[head]) head += 1;
  while (head + tail < most && ours.at(-1 - tail) === theirs.at(-1 - tail)) tail += 1;
  return [head, tail];
}

/** @param {Line | undefined} line @param {Line | undefined} other */
function cell(line, other) {
  if (!line) return el("div", { class: "side blank" });
  const { sign, number, text, ends, unended } = line;
  const kind = sign === "+" ? "added" : sign === "-" ? "removed" : "kept";
  const shown = kind !== "kept" && ends ? withoutLastBlanks(text) : text;
  const [start, changed, end] = other && kind !== "kept" ? split(shown, other.text) : [shown, "", ""];
  return el(
    "div",
    { class: `side ${kind}` },
    el("span", { class: "number", "aria-hidden": "true" }, number === null ? "…" : String(number)),
    el("span", { class: "sign" }, sign === "-" ? "−" : sign),
    el(
      sign === "+" ? "ins" : sign === "-" ? "del" : "span",
      { class: "source" },
      lineParts(start),
      changed && el("mark", {}, lineParts(changed)),
      lineParts(end),
      shown !== text && mark(text.slice(shown.length)),
      unended && el("span", { class: "remark" }, "no newline at the end"),
    ),
  );
}

/** @param {string} text */
function withoutLastBlanks(text) {
  let end = text.length;
  while (text[end - 1] === " " || text[end - 1] === "\t") end -= 1;
  return text.slice(0, end);
}

/** The words at each end that the other side has too, and those between. @param {string} text @param {string} other */
function split(text, other) {
  const [ours, theirs] = [text, other].map((line) => line.match(/[\p{L}\p{N}_]+|[^]/gu) ?? []);
  const [head, tail] = commonEnds(ours, theirs);
  const parts = [ours.slice(0, head), ours.slice(head, ours.length - tail), ours.slice(ours.length - tail)];
  const [start, changed, end] = parts.map((words) => words.join(""));
  return (start + end).trim().length < 3 ? [text, "", ""] : [start, changed, end];
}
