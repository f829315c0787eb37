// Runs @modelcontextprotocol/conformance against `paperclip serve`. The manual's list of what does not apply is the
// only excuse for a check, and each of its entries must be needed.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import path from "node:path";
import process from "node:process";
import { pipeline } from "node:stream";
import test from "node:test";
import { URL, fileURLToPath } from "node:url";

import { conformanceProject } from "./conformance-project.js";

const SUITE = fileURLToPath(new URL("node_modules/.bin/conformance", import.meta.url));
const NODE_20 = new URL("node-20.js", import.meta.url).href;
const REVISIONS = ["2025-06-18", "2025-11-25", "2026-07-28"];
const MANUAL = fs.readFileSync(new URL("../../docs/mcp-conformance.md", import.meta.url), "utf8");

/** The names in the first column of the table under this heading. */
function listed(heading) {
  const rows = MANUAL.split(`\n## ${heading}\n`)[1].split("\n## ")[0].matchAll(/^\| (`.*?) \|/gm);
  return [...rows].flatMap(([, cell]) => [...cell.matchAll(/`(.*?)`/g)].map(([, name]) => name)).sort();
}

/** The suite sends no token, so this adds one. Host and Origin go on as they came, for Paperclip to judge. */
async function withToken(context, url, token) {
  const proxy = http.createServer((request, response) => {
    const headers = [...request.rawHeaders, "authorization", `Bearer ${token}`];
    const onward = http.request(url, { method: request.method, headers }, (answer) => {
      response.writeHead(answer.statusCode, answer.rawHeaders).flushHeaders();
      pipeline(answer, response, () => {});
    });
    pipeline(request, onward, (error) => error && response.destroy());
    onward.on("error", () => response.destroy());
  });
  context.after(() => proxy.close().closeAllConnections());
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  return `http://127.0.0.1:${proxy.address().port}/mcp`;
}

/** Each scenario's name and checks. */
async function run(url, revision, folder) {
  const options = ["--url", url, "--suite", "all", "--spec-version", revision, "--output-dir", folder];
  const stdio = ["ignore", "ignore", "inherit"];
  await once(spawn(process.execPath, ["--import", NODE_20, SUITE, "server", ...options], { stdio }), "exit");
  return fs.readdirSync(folder).map((name) => ({
    scenario: name.match(/^server-(.*)-\d{4}-\d\d-\d\dT/)[1],
    checks: JSON.parse(fs.readFileSync(path.join(folder, name, "checks.json"))),
  }));
}

test("every conformance scenario passes, or the manual says why it does not apply", async (context) => {
  const tree = conformanceProject();
  const { url, token } = await tree.serve(context, "tool:*", "approve-own");
  const proxy = await withToken(context, url, token);
  const [wholly, partly] = [listed("Scenarios that do not apply"), listed("Checks that do not apply")];
  const [passed, excused, faults] = [new Set(), new Set(), []];
  for (const revision of REVISIONS) {
    for (const { scenario, checks } of await run(proxy, revision, path.join(tree.root, revision))) {
      const failed = checks.filter(({ status }) => status === "FAILURE" || status === "WARNING");
      const hasPassed = checks.some(({ id, status }) => status === "SUCCESS" && !id.startsWith("wire-schema"));
      if (wholly.includes(scenario)) {
        if (failed.length > 0 || !hasPassed) excused.add(scenario);
        else faults.push(`${revision} ${scenario}: it passes, and needs no excuse`);
        continue;
      }
      for (const { id, errorMessage } of failed) {
        if (partly.includes(`${scenario}:${id}`)) excused.add(`${scenario}:${id}`);
        else faults.push(`${revision} ${scenario}:${id}: ${errorMessage}`);
      }
      if (hasPassed) passed.add(scenario);
      else faults.push(`${revision} ${scenario}: no check passed`);
    }
  }
  assert.equal(faults.length, 0, faults.join("\n"));
  assert.deepEqual([...passed].sort(), listed("Scenarios that pass"));
  assert.deepEqual([...excused].sort(), [...wholly, ...partly].sort());
});
