// The call's view of the file system: the `files` interface of wit/tool.wit, and text on top of it.
/* global TextDecoder, TextEncoder */

import { read, write } from "paperclip:tool/files@0.1.0";

export {
  createFolder,
  listFolder,
  read,
  readEach,
  remove,
  rename,
  resolve,
  roots,
  stat,
  statEach,
  write,
} from "paperclip:tool/files@0.1.0";

/** Reads a whole file as text, with U+FFFD for whatever is not UTF-8. It keeps a byte-order mark. */
export function readText(path) {
  return new TextDecoder("utf-8", { ignoreBOM: true }).decode(read(path, 0n, 2n ** 64n - 1n));
}

/** Creates or replaces a file, and creates the folders above it. */
export function writeText(path, text) {
  // The encoder would make an empty file of `undefined`, and "[object Object]" of an object.
  if (typeof text !== "string") throw new TypeError(`writeText takes a string, and was given ${typeof text}`);
  write(path, new TextEncoder().encode(text));
}
