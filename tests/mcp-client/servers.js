// Throwaway trees, and clients of Paperclip and of the reference server on them.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import process from "node:process";
import { URL, fileURLToPath } from "node:url";

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

assert.ok(process.env.PAPERCLIP_BINARY, "set PAPERCLIP_BINARY to the paperclip binary to test");
const BINARY = path.resolve(process.env.PAPERCLIP_BINARY);
const REFERENCE = fileURLToPath(import.meta.resolve("@modelcontextprotocol/server-filesystem/dist/index.js"));
const SCRATCH = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), "paperclip-mcp-")));
process.on("exit", () => fs.rmSync(SCRATCH, { recursive: true }));

export const CLIENT_INFO = { name: "paperclip-tests", version: "1" };

/** Files by path, in the folders `one` and `two`, which both servers are given. */
export class Tree {
  constructor(files) {
    this.root = fs.mkdtempSync(path.join(SCRATCH, "tree-"));
    this.folders = ["one", "two"].map((name) => path.join(this.root, name));
    this.folders.forEach((folder) => fs.mkdirSync(folder));
    for (const [name, contents] of Object.entries(files)) {
      const file = path.join(this.root, name);
      fs.mkdirSync(path.dirname(file), { recursive: true });
      fs.writeFileSync(file, contents);
    }
  }

  /** Every name, with its mode and contents. */
  snapshot() {
    const entry = (name) => {
      const file = path.join(this.root, name);
      const found = fs.lstatSync(file);
      return [name, [found.mode, found.isFile() ? fs.readFileSync(file, "latin1") : null]];
    };
    return Object.fromEntries(fs.readdirSync(this.root, { recursive: true }).map(entry));
  }

  /** How to start `paperclip mcp` on the folders. */
  paperclip() {
    const env = {
      HOME: SCRATCH,
      PAPERCLIP_STATE: `${this.root}-state`,
      PAPERCLIP_CACHE: process.env.PAPERCLIP_CACHE ?? path.join(SCRATCH, "cache"),
    };
    return { command: BINARY, args: ["mcp", ...this.folders], env, cwd: SCRATCH, stderr: "ignore" };
  }

  /** What `paperclip ARGS --json` prints in the first folder. */
  terminal(...args) {
    const options = { env: this.paperclip().env, cwd: this.folders[0], stdio: "pipe" };
    return JSON.parse(execFileSync(BINARY, [...args, "--json"], options));
  }

  /** Starts `paperclip serve` on the first folder's configuration, and gives the URL of its MCP and a token. */
  async serve(context, ...scopes) {
    const configured = ["--config", "paperclip.yaml"];
    const request = ["--subject", CLIENT_INFO.name, ...scopes.flatMap((scope) => ["--scope", scope])];
    const { token } = this.terminal("token", "issue", ...configured, ...request);
    const options = { env: this.paperclip().env, cwd: this.folders[0], stdio: ["ignore", "pipe", "ignore"] };
    const server = spawn(BINARY, ["serve", "--json", "--listen", "127.0.0.1:0", ...configured], options);
    const ended = once(server, "exit");
    context.after(() => server.kill() && ended);
    let said = "";
    for await (const chunk of server.stdout.iterator({ destroyOnReturn: false })) {
      if ((said += chunk).endsWith("}\n")) break;
    }
    assert.ok(JSON.parse(said).url, said);
    return { url: new URL(`${JSON.parse(said).url}/mcp`), token };
  }

  /** How to start the reference server on the folders. */
  reference() {
    return { command: process.execPath, args: [REFERENCE, ...this.folders], cwd: SCRATCH, stderr: "ignore" };
  }
}

/** The options of an HTTP transport that sends this token. */
export const bearing = (token) => ({ requestInit: { headers: { authorization: `Bearer ${token}` } } });

/** A client that is closed when the test ends. Having listed the tools, it checks results against their schemas. */
export async function connect(context, server) {
  const client = new Client(CLIENT_INFO);
  context.after(() => client.close());
  await client.connect(new StdioClientTransport(server));
  await client.listTools();
  return client;
}
