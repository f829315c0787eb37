import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { execFileSync } from "node:child_process";
import test from "node:test";

import { Client as NewestClient } from "@modelcontextprotocol/client";
import { StdioClientTransport as NewestTransport } from "@modelcontextprotocol/client/stdio";

import { CLIENT_INFO, Tree, connect } from "./servers.js";

const FILES = {
  "one/notes.txt": "first\nsecond\nthird\nfourth\n",
  "one/empty.txt": "",
  "one/Zebra.md": "no final newline",
  "one/caf\u00e9 menu.txt": 'cr\u00e8me "br\u00fbl\u00e9e" \\ \u{1f36e}\n',
  "one/.hidden": "a dotfile\n",
  "one/large.log": "a line of a large file\n".repeat(50_000),
  "one/picture.png": Buffer.from([0x89, 0x50, 0x4e, 0x47, 0, 0xff]),
  "one/sound.mp3": Buffer.from([0x49, 0x44, 0x33, 4]),
  "one/src/main.js": "function main() {\n    const a = 1;\n    return a;\n}\n",
  "one/src/deep/lib.js": "export const b = 2;\n",
  "one/src/deep/README.md": "# Title\n\n```js\ncode\n```\n",
  "two/other.txt": "in the second folder\n",
};

const edits = (...pairs) => pairs.map(([oldText, newText]) => ({ oldText, newText }));

/** In order, on one tree. `ROOT` stands for the folder that holds `one` and `two`. */
const ORDINARY_CALLS = [
  ["list_allowed_directories", {}],
  ["read_text_file", { path: "ROOT/one/notes.txt" }],
  ["read_text_file", { path: "notes.txt", head: 2 }],
  ["read_text_file", { path: "./src/../notes.txt", tail: 2 }],
  ["read_text_file", { path: "empty.txt" }],
  ["read_text_file", { path: "caf\u00e9 menu.txt" }],
  ["read_text_file", { path: "large.log" }],
  ["read_text_file", { path: "large.log", tail: 100 }],
  ["read_text_file", { path: "ROOT/two/other.txt" }],
  ["read_file", { path: "Zebra.md", head: 5 }],
  ["read_media_file", { path: "picture.png" }],
  ["read_media_file", { path: "ROOT/one/sound.mp3" }],
  ["read_media_file", { path: "notes.txt" }],
  ["read_multiple_files", { paths: ["notes.txt", "ROOT/two/other.txt", "empty.txt"] }],
  ["list_directory", { path: "." }],
  ["list_directory", { path: "ROOT/two" }],
  ["list_directory_with_sizes", { path: "ROOT/one" }],
  ["list_directory_with_sizes", { path: "src/deep", sortBy: "size" }],
  ["directory_tree", { path: "ROOT/one" }],
  ["directory_tree", { path: ".", excludePatterns: ["deep", "*.txt"] }],
  ["search_files", { path: "ROOT/one", pattern: "**/*.js" }],
  ["search_files", { path: ".", pattern: "*.{md,txt}" }],
  ["search_files", { path: "src", pattern: "**", excludePatterns: ["**/*.md"] }],
  ["search_files", { path: "ROOT/two", pattern: "*.none" }],
  ["get_file_info", { path: "notes.txt" }],
  ["get_file_info", { path: "ROOT/two" }],
  ["write_file", { path: "new.txt", content: "new \u{1f4ce}\r\n" }],
  ["write_file", { path: "ROOT/two/other.txt", content: "replaced" }],
  ["edit_file", { path: "notes.txt", edits: edits(["second", "2nd"]), dryRun: true }],
  ["edit_file", { path: "notes.txt", edits: edits(["first\n", ""], ["fourth", "4th\n5th"]) }],
  ["edit_file", { path: "ROOT/one/src/main.js", edits: edits(["const a = 1;\nreturn a;", "return 1;"]) }],
  ["edit_file", { path: "src/deep/README.md", edits: edits(["code", "more code"]) }],
  ["edit_file", { path: "Zebra.md", edits: edits(["final", "last"]) }],
  ["create_directory", { path: "a/b/c" }],
  ["create_directory", { path: "ROOT/one/src" }],
  ["list_directory", { path: "a/b/c" }],
  ["move_file", { source: "new.txt", destination: "a/b/renamed.txt" }],
  ["move_file", { source: "ROOT/one/src", destination: "ROOT/two/src" }],
  ["directory_tree", { path: "ROOT/two" }],
];

/** The wording of these errors is each server's own. */
const FAILING_CALLS = [
  ["read_text_file", { path: "missing.txt" }],
  ["read_text_file", { path: "ROOT/outside.txt" }],
  ["read_text_file", { path: "notes.txt", head: 1, tail: 1 }],
  ["list_directory", { path: "notes.txt" }],
  ["write_file", { path: "notes.txt" }],
  ["write_file", { path: "ROOT/outside.txt", content: "x" }],
  ["edit_file", { path: "notes.txt", edits: edits(["third", "3rd"], ["absent", "x"]) }],
  ["move_file", { source: "notes.txt", destination: "empty.txt" }],
];

/** Paperclip and the reference server, each on a tree of its own. */
async function bothServers(context) {
  const start = async (server) => {
    const tree = new Tree({ ...FILES, "outside.txt": "not served" });
    const client = await connect(context, tree[server]());
    const call = async (name, args) => {
      const sent = JSON.parse(JSON.stringify(args).replaceAll("ROOT", tree.root));
      const text = JSON.stringify(await client.callTool({ name, arguments: sent }));
      // The two trees were not made in the same instant, so times are compared by their form.
      const time = /\w{3} \w{3} \d\d \d{4} [\d:]{8} GMT[+-]\d{4} \([^)]+\)/g;
      return JSON.parse(text.replaceAll(tree.root, "ROOT").replaceAll(time, "TIME"));
    };
    return { tree, client, call };
  };
  return [await start("paperclip"), await start("reference")];
}

/** A schema, less its prose. */
function shape(schema) {
  const kept = (key, value) => (["description", "$schema"].includes(key) ? undefined : value);
  return JSON.parse(JSON.stringify(schema, kept));
}

test("the tools have the reference server's names and arguments", async (context) => {
  const servers = await bothServers(context);
  const [ours, theirs] = await Promise.all(servers.map(async ({ client }) => (await client.listTools()).tools));
  const names = (tools) => tools.map((tool) => tool.name).sort();
  assert.deepEqual(names(ours), [...names(theirs), "delete", "grep", "wait_for_outcome"].sort());
  assert.deepEqual([...new Set(ORDINARY_CALLS.map(([name]) => name))].sort(), names(theirs));
  for (const { name, inputSchema, annotations } of theirs) {
    const tool = ours.find((tool) => tool.name === name);
    assert.deepEqual([name, shape(tool.inputSchema), tool.annotations], [name, shape(inputSchema), annotations]);
  }
});

test("ordinary calls give the same results and leave the same trees", async (context) => {
  const [ours, theirs] = await bothServers(context);
  for (const [name, args] of ORDINARY_CALLS) {
    await context.test(`${name} ${JSON.stringify(args)}`, async () => {
      const expected = await theirs.call(name, args);
      assert.ok(!expected.isError && expected.structuredContent, JSON.stringify(expected));
      assert.deepEqual(await ours.call(name, args), expected);
      assert.deepEqual(ours.tree.snapshot(), theirs.tree.snapshot());
    });
  }
});

test("what fails there fails here, and changes nothing", async (context) => {
  for (const { tree, call } of await bothServers(context)) {
    const before = tree.snapshot();
    for (const [name, args] of FAILING_CALLS) {
      assert.equal((await call(name, args)).isError, true, `${name} ${JSON.stringify(args)}`);
    }
    assert.deepEqual(tree.snapshot(), before);
  }
});

/** What Paperclip adds, which every client must see alike. */
async function assertGuarded(client, tree) {
  const call = (name, args) => client.callTool({ name, arguments: args });
  const before = tree.snapshot();

  const found = await call("grep", { pattern: "const|TOKEN" });
  const lines = "src/deep/lib.js:1:export const b = 2;\nsrc/main.js:2:    const a = 1;";
  assert.deepEqual([found.content, found.structuredContent], [[{ type: "text", text: lines }], { content: lines }]);

  for (const [name, args, told] of [
    ["read_text_file", { path: ".env" }, /^Blocked.*`hide-env-files`/],
    ["write_file", { path: `${tree.root}/two/.git/config`, content: "x" }, /^Blocked.*`protect-git`/],
    ["delete", { path: "src", recursive: true }, /^Waiting for approval: nothing was applied.*- delete `src`/s],
  ]) {
    const result = await call(name, args);
    assert.deepEqual([result.isError, result.structuredContent], [true, undefined]);
    assert.match(result.content[0].text, told);
  }
  assert.deepEqual(tree.snapshot(), before);

  assert.ok(!(await call("delete", { path: "notes.txt" })).isError);
  delete before["one/notes.txt"];
  assert.deepEqual(tree.snapshot(), before);

  const { command, env } = tree.paperclip();
  const verified = execFileSync(command, ["audit", "verify", "--json"], { env, cwd: tree.root, stdio: "pipe" });
  assert.equal(JSON.parse(verified).ok, true);
}

test("grep and delete work, calls are blocked and previewed, and the log verifies", async (context) => {
  const tree = new Tree({ ...FILES, "one/.env": "TOKEN=1" });
  await assertGuarded(await connect(context, tree.paperclip()), tree);
});

test("the same holds for the 2.x client on revision 2026-07-28", async (context) => {
  const tree = new Tree({ ...FILES, "one/.env": "TOKEN=1" });
  const client = new NewestClient(CLIENT_INFO, { versionNegotiation: { mode: { pin: "2026-07-28" } } });
  context.after(() => client.close());
  await client.connect(new NewestTransport(tree.paperclip()));
  assert.equal(client.getNegotiatedProtocolVersion(), "2026-07-28");
  assert.ok((await client.listTools()).tools.some((tool) => tool.name === "grep"));
  await assertGuarded(client, tree);
});
