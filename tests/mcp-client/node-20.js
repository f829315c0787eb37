// Lets the conformance suite load on Node.js 20. It imports `fs.globSync`, which is newer, for a command that we never run.

import fs from "node:fs";
import { register } from "node:module";
import { isMainThread } from "node:worker_threads";

const FS = `export * from "node:fs"; export function globSync() { throw new Error("this needs Node.js 22"); }`;

if (isMainThread && !fs.globSync) register(import.meta.url);

export function resolve(specifier, context, next) {
  const isTheSuites = specifier === "fs" && context.parentURL?.includes("/@modelcontextprotocol/conformance/");
  return next(isTheSuites ? `data:text/javascript,${encodeURIComponent(FS)}` : specifier, context);
}
