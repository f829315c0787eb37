import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import test from "node:test";

import { Client as NewestClient, StreamableHTTPClientTransport as NewestHttp } from "@modelcontextprotocol/client";
import { discoverOAuthProtectedResourceMetadata } from "@modelcontextprotocol/sdk/client/auth.js";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ToolListChangedNotificationSchema } from "@modelcontextprotocol/sdk/types.js";

import { CLIENT_INFO, Tree, bearing } from "./servers.js";

const STATELESS = { versionNegotiation: { mode: { pin: "2026-07-28" } } };
const CLIENTS = {
  "1.x": () => [new Client(CLIENT_INFO), StreamableHTTPClientTransport],
  "2.x, by initialize": () => [new NewestClient(CLIENT_INFO), NewestHttp],
  "2.x, stateless": () => [new NewestClient(CLIENT_INFO, STATELESS), NewestHttp],
};

async function served(context) {
  const tree = new Tree({ "one/.env": "SECRET" });
  tree.terminal("init");
  return { tree, ...(await tree.serve(context, "tool:*")) };
}

for (const [name, make] of Object.entries(CLIENTS)) {
  test(`${name}: calls over HTTP go through the gate`, async (context) => {
    const [{ url, token }, [client, Transport], errors] = [await served(context), make(), []];
    client.onerror = (error) => errors.push(error);
    await client.connect(new Transport(url, bearing(token)));
    assert.ok((await client.listTools()).tools.some((tool) => tool.name === "write_file"));
    await client.callTool({ name: "write_file", arguments: { path: "a.txt", content: "é\n" } });
    const read = (path) => client.callTool({ name: "read_text_file", arguments: { path } });
    const [secret, ...texts] = await Promise.all([".env", ...Array(20).fill("a.txt")].map(read));
    assert.ok(secret.isError && !JSON.stringify(secret).includes("SECRET"));
    assert.deepEqual(new Set(texts.map((result) => result.structuredContent.content)), new Set(["é\n"]));
    assert.deepEqual(errors, []);
    await client.close();
  });
}

test("a client with no token is refused, and finds the metadata", async (context) => {
  const { url } = await served(context);
  await assert.rejects(new Client(CLIENT_INFO).connect(new StreamableHTTPClientTransport(url)), { code: 401 });
  assert.equal((await discoverOAuthProtectedResourceMetadata(url)).resource, url.href);
});

test("a client hears that its tools have changed", { timeout: 60_000 }, async (context) => {
  const [{ tree, url, token }, client] = [await served(context), new Client(CLIENT_INFO)];
  context.after(() => client.close());
  const heard = new Promise((resolve) => client.setNotificationHandler(ToolListChangedNotificationSchema, resolve));
  const changeOnceListening = async (url, request) => {
    const response = await globalThis.fetch(url, request);
    const policy = "{ version: 1, rules: [{ id: search, effect: allow, tools: [grep], read: ['**'] }] }";
    if (request.method === "GET") fs.writeFileSync(path.join(tree.folders[0], "policy.yaml"), policy);
    return response;
  };
  await client.connect(new StreamableHTTPClientTransport(url, { ...bearing(token), fetch: changeOnceListening }));
  await heard;
  assert.deepEqual((await client.listTools()).tools.map((tool) => tool.name), ["grep"]);
});
