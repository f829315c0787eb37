// Shows other people's text so that it can hide nothing, and pass for nothing of ours.

import { el } from "./dom.js";
import hidden from "./hidden.js";
import { inSteps } from "./steps.js";

/** A longer line is folded, so that it too can be shown in steps. */
const LONGEST_PIECE = 2000;
/** @type {Record<string, string>} */
const NAMES = { "\n": "LF", "\r": "CR", "\t": "TAB", " ": "SP", "\u001b": "ESC" };

const IN_A_NAME = new RegExp(`(${hidden}+|^ +| +$)`, "u");
const IN_A_SENTENCE = new RegExp(`(${hidden}+)`, "u");
const IN_A_LINE = new RegExp(`((?:(?!\\t)${hidden})+)`, "u");

/** Words of the scripts that run from right to left, with the single spaces between them. */
const LEFTWARD = "[\\u0590-\\u08ff\\ufb1d-\\ufdff\\ufe70-\\ufefc\\u{10800}-\\u{10fff}\\u{1e800}-\\u{1efff}]+";
const LEFTWARD_WORDS = new RegExp(`(${LEFTWARD}(?: ${LEFTWARD})*)`, "u");

/** A name. @param {string} value @param {string} [kind] */
export const text = (value, kind) => el("bdi", { class: kind }, marked(value, IN_A_NAME));

/** A path, an id or the like. @param {string} value */
export const code = (value) => text(value, "code");

/** A sentence of the gate's, which quotes names between backticks. @param {string} value */
export function sentence(value) {
  const parts = value.split(/`([^`]+)`/);
  return el("bdi", {}, parts.map((part, place) => (place % 2 ? text(part, "code quoted") : marked(part, IN_A_SENTENCE))));
}

/** Part of a line of a file, in which tabs are kept. @param {string} value */
export const lineParts = (value) => marked(value, IN_A_LINE);

/** A label in a box, which no text can draw, in place of some characters. @param {string} characters */
export function mark(characters) {
  const name = (/** @type {string} */ it) =>
    NAMES[it] ?? `U+${it.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}`;
  const names = Array.from(characters, name).join(" ");
  const isBlank = /^[ \t\r\n]+$/.test(characters);
  return el("span", { class: `hidden-character${isBlank ? "" : " unusual"}`, title: "A character that would not be seen" }, names);
}

/** Any amount of text, line by line. @param {string} value */
export function block(value) {
  const lines = value.split("\n");
  const pieces = lines.flatMap((line) => fold(line).map((piece, place) => ({ piece, place })));
  return inSteps(el("div", { class: "block" }), pieces, "line", {
    show: ({ piece, place }) => el("div", { class: place ? "folded" : undefined }, lineParts(piece)),
    cost: ({ piece }) => costOf(piece),
  });
}

/** The pieces of a line. No character is split. @param {string} line */
export function fold(line) {
  const pieces = [];
  for (let start = 0, end; start === 0 || start < line.length; start = end) {
    end = start + LONGEST_PIECE;
    if ((line.codePointAt(end - 1) ?? 0) > 0xffff) end += 1;
    pieces.push(line.slice(start, end));
  }
  return pieces;
}

/** What a piece counts for in a step. @param {string} piece */
export const costOf = (piece) => 1 + Math.floor(piece.length / 100);

/** @param {string} value @param {RegExp} pattern */
function marked(value, pattern) {
  return value.split(pattern).map((part, place) => (place % 2 ? mark(part) : inOrder(part)));
}

/** Left to itself, a browser reverses all that lies between two such words, so code can pass for a comment. @param {string} value */
function inOrder(value) {
  return value.split(LEFTWARD_WORDS).map((part, place) => (place % 2 ? el("bdi", {}, part) : part));
}
