import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import test from "node:test";

import { Client as NewestClient, StreamableHTTPClientTransport as NewestHttp } from "@modelcontextprotocol/client";
import { StdioClientTransport as NewestStdio } from "@modelcontextprotocol/client/stdio";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";

import { CLIENT_INFO, Tree, bearing, connect } from "./servers.js";

const DELETE = { name: "delete", arguments: { path: "old", recursive: true } };
const capabilities = { elicitation: { form: { applyDefaults: true } } };

/** Each gives a client whose forms go to `person`, and its two kinds of transport. */
const CLIENTS = {
  "1.x, by elicitation": (person) => {
    const client = new Client(CLIENT_INFO, { capabilities });
    client.setRequestHandler(ElicitRequestSchema, person);
    return { client, Stdio: StdioClientTransport, Http: StreamableHTTPClientTransport };
  },
  "2.x, by input_required": (person) => {
    const client = new NewestClient(CLIENT_INFO, { capabilities, versionNegotiation: { mode: { pin: "2026-07-28" } } });
    client.setRequestHandler("elicitation/create", person);
    return { client, Stdio: NewestStdio, Http: NewestHttp };
  },
};

const DOORS = {
  stdio: (context, tree, { Stdio }) => new Stdio(tree.paperclip()),
  HTTP: async (context, tree, { Http }) => {
    tree.terminal("init");
    fs.appendFileSync(path.join(tree.folders[0], "paperclip.yaml"), "approvals: { ask_through_client: true }\n");
    const { url, token } = await tree.serve(context, "tool:*", "approve-own");
    return new Http(url, bearing(token));
  },
};

function approveInTerminal(tree) {
  tree.terminal("approvals", "approve", tree.terminal("approvals", "list").approvals[0].id);
}

const newTree = () => new Tree({ "one/old/a.txt": "gone\n" });
const isDeleted = (tree) => !fs.existsSync(path.join(tree.folders[0], "old"));

const ways = Object.entries(CLIENTS).flatMap(([client, make]) =>
  Object.entries(DOORS).map(([door, open]) => [`${client} over ${door}`, make, open]),
);

for (const [name, make, open] of ways) {
  const start = async (context, tree, person) => {
    const { client, ...transports } = make(person);
    context.after(() => client.close());
    await client.connect(await open(context, tree, transports));
    await client.listTools();
    return client;
  };

  test(`${name}: the person sees the diff, and only a yes applies it`, async (context) => {
    const [tree, prompts] = [newTree(), []];
    let answer;
    const client = await start(context, tree, ({ params }) => {
      prompts.push(params.message);
      return answer;
    });
    for (const [given, told] of [
      [{ action: "accept", content: {} }, /^Waiting for approval/],
      [{ action: "cancel" }, /^Waiting for approval/],
      [{ action: "decline" }, /^A person denied/],
    ]) {
      answer = given;
      const result = await client.callTool(DELETE);
      assert.match(result.content[0].text, told);
      assert.ok(result.isError && !isDeleted(tree));
    }
    answer = { action: "accept", content: { approve: true } };
    const result = await client.callTool(DELETE);
    assert.ok(!result.isError && result.structuredContent && isDeleted(tree), JSON.stringify(result));

    assert.equal(prompts.filter((prompt) => /old\/a\.txt\n.*│ -gone\n/s.test(prompt)).length, 4);
    const answers = tree.terminal("audit", "log").records.filter((record) => record.type === "approval");
    assert.deepEqual(
      answers.map(({ approved, by, via }) => [approved, by, via]),
      [false, true].map((approved) => [approved, CLIENT_INFO.name, "mcp-client"]),
    );
  });

  test(`${name}: an answer in the terminal meanwhile stands`, async (context) => {
    const tree = newTree();
    const client = await start(context, tree, () => {
      approveInTerminal(tree);
      return { action: "decline" };
    });
    assert.ok(!(await client.callTool(DELETE)).isError && isDeleted(tree));
  });
}

test("a client with no forms waits for the outcome", async (context) => {
  const tree = newTree();
  const client = await connect(context, tree.paperclip());
  const [, approval] = (await client.callTool(DELETE)).content[0].text.match(/"approval": "(\w+)"/);
  const outcome = client.callTool({ name: "wait_for_outcome", arguments: { approval } });
  await client.ping();
  approveInTerminal(tree);
  assert.ok(!(await outcome).isError && isDeleted(tree));
});
