// A throwaway project behind `paperclip serve` on a free loopback port, and Chromium to visit it.
//
// With CONSOLE_FROM_DISK=1 the console's files come from server/console/, so that an edit needs no Rust build.

import { execFileSync, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, dirname, join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { chromium } from "playwright-core";

export const repository = fileURLToPath(new URL("../..", import.meta.url));
const binary = process.env.PAPERCLIP_BINARY ?? join(repository, "target/debug/paperclip");

export function launch() {
  const executablePath = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
  const quiet = ["gpu", "quic", "background-networking", "component-update", "sync"].map((it) => `--disable-${it}`);
  return chromium.launch({ executablePath, args: [...quiet, "--no-first-run"] });
}

export class Project {
  root = mkdtempSync(join(tmpdir(), "paperclip-console-"));
  workspace = join(this.root, "workspace");
  state = join(this.root, "state");
  #options = { cwd: this.workspace, env: { ...process.env, PAPERCLIP_STATE: this.state } };
  #contexts = [];
  /** Whatever a page has thrown, or its content security policy has stopped. */
  faults = [];

  static async start(browser, files) {
    const project = new Project();
    const all = { "paperclip.yaml": "version: 1\nworkspace: .\npolicy: policy.yaml\n", ...files };
    for (const [path, contents] of Object.entries(all)) project.write(path, contents);
    project.cli(["trust"]);
    const options = { ...project.#options, stdio: ["ignore", "pipe", "ignore"] };
    const server = spawn(binary, ["serve", "--json", "--listen", "127.0.0.1:0"], options);
    const [line] = await once(createInterface(server.stdout), "line");
    return Object.assign(project, { browser, server }, JSON.parse(line));
  }

  write(path, contents) {
    mkdirSync(dirname(join(this.workspace, path)), { recursive: true });
    writeFileSync(join(this.workspace, path), contents);
  }

  /** Null if there is no such file. */
  read(path) {
    return existsSync(join(this.workspace, path)) ? readFileSync(join(this.workspace, path), "utf8") : null;
  }

  cli(args, input) {
    const { stdout, stderr } = spawnSync(binary, [...args, "--json"], { ...this.#options, input, maxBuffer: 1 << 28 });
    const answer = JSON.parse(stdout);
    if (answer.error) throw new Error(`${args.join(" ")}: ${answer.error.message} ${stderr}`);
    return answer;
  }

  token(subject, ...scopes) {
    return this.cli(["token", "issue", "--subject", subject, "--scope", ...scopes]).token;
  }

  /** Makes a call as a planner would, through the server. Arguments in a string are sent as they are. */
  async call(token, tool, args) {
    const body = `{"tool": ${JSON.stringify(tool)}, "args": ${typeof args === "string" ? args : JSON.stringify(args)}}`;
    const response = await fetch(`${this.url}/api/v1/run`, { method: "POST", headers: { authorization: `Bearer ${token}` }, body });
    const answer = await response.json();
    return answer.calls?.[0] ?? answer;
  }

  /** A page in a new browser profile. */
  async page(options) {
    const context = await this.browser.newContext({ viewport: { width: 1280, height: 800 }, locale: "en-GB", ...options });
    this.#contexts.push(context);
    context.on("weberror", (fault) => this.faults.push(fault.error().message));
    context.on("console", (said) => /Content Security Policy|Trusted/.test(said.text()) && this.faults.push(said.text()));
    if (process.env.CONSOLE_FROM_DISK) await context.route("**/console/{,*.js,*.css}", fromDisk);
    return context.newPage();
  }

  /** Such a page, signed in through the link that `paperclip console` prints. */
  async signedIn(args = [], options = {}) {
    const page = await this.page(options);
    await page.goto(this.cli(["console", "--listen", this.listen, ...args]).url);
    await page.locator("#pages [aria-current]").waitFor();
    return page;
  }

  async stop() {
    await Promise.all(this.#contexts.map((context) => context.close()));
    if (this.server.kill("SIGKILL")) await once(this.server, "exit");
    rmSync(this.root, { recursive: true });
  }
}

async function fromDisk(route) {
  const name = basename(new URL(route.request().url()).pathname).replace(/^console$/, "index.html");
  const file = join(repository, "server/console", name);
  if (!existsSync(file)) return route.continue();
  const response = await route.fetch({ url: route.request().url().replace(/[^/]*\.js$/, "main.js") });
  await route.fulfill({ response, body: readFileSync(file) });
}
