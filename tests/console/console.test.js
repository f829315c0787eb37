// The console in Chromium, against a real server.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { after, test } from "node:test";
import axe from "axe-core";
import { Project, launch } from "./harness.js";
import { sample, visit } from "./sample.js";

const POLICY = `version: 1
rules:
  - { id: read, effect: allow, tools: [read_text_file], read: ["**"] }
  - { id: free, effect: allow, tools: [move_file], write: ["free/**"] }
  - { id: review, effect: ask, tools: [write_file, move_file], write: ["**", "!free/**"] }
  - { id: pay, effect: ask, tools: [fetch], http: [bank.invalid] }
  - { id: secrets, effect: block, read: [.env] }
`;

const browser = await launch();
after(() => browser.close());

/** A project whose pages must throw nothing, and a way to have a call held in it. */
async function start(t, files = {}) {
  const project = await Project.start(browser, { "policy.yaml": POLICY, ...files });
  t.after(async () => {
    await project.stop();
    assert.deepEqual(project.faults, []);
  });
  const agent = project.token("agent", "tool:*");
  const hold = async (path, content = "new\n") => (await project.call(agent, "write_file", { path, content })).approval;
  return { project, agent, hold };
}

const button = (page, name) => page.getByRole("button", { name, exact: true });
const shows = (page, words) => page.locator("main").getByText(words).first().waitFor();
const stateOf = (project, id) => project.cli(["approvals", "show", id]).state;
const sides = (page, kind) => page.locator(`.diff ${kind}`).allTextContents();

test("a local user follows one link, approves their own planner's call, and the file changes", async (t) => {
  const { project } = await start(t, { "notes.txt": "one\ntwo words\n" });
  const plan = { tool: "write_file", args: { path: "notes.txt", content: "one\ntwo more words\n" } };
  const { approval } = project.cli(["run"], JSON.stringify(plan)).calls[0];

  const page = await project.signedIn();
  assert.doesNotMatch(page.url(), /sign-in/);
  await page.getByRole("link", { name: /notes.txt/ }).click();
  await shows(page, "Approving applies 1 change");
  assert.deepEqual([await sides(page, "del"), await sides(page, "ins")], [["two words"], ["two more words"]]);
  const [left, right] = [await page.locator("del").boundingBox(), await page.locator("ins").boundingBox()];
  assert.ok(left.y === right.y && left.x + left.width <= right.x, "side by side");
  assert.equal(project.read("notes.txt"), "one\ntwo words\n");

  await button(page, "Approve").click();
  await shows(page, "Applied 1 change");
  assert.equal(project.read("notes.txt"), "one\ntwo more words\n");
  assert.match(project.cli(["approvals", "show", approval]).answer.by, /@console$/);
});

test("a webhook's address leads through a pasted token to the call, and a denial reaches the planner", async (t) => {
  const { project, agent, hold } = await start(t);
  const [id, token, page] = [await hold("a.txt"), project.token("reviewer", "approve"), await project.page()];
  await page.goto(`${project.url}/console/#/approvals/${id}`);
  for (const [pasted, seen] of [["nonsense", /token/i], [token, "Approving applies"]]) {
    await page.getByLabel("Or paste a token").fill(pasted);
    await button(page, "Sign in").click();
    await page.locator("[role=alert], #effect").getByText(seen).waitFor();
  }
  assert.deepEqual(await page.locator("#pages a").evaluateAll((all) => all.map((it) => it.hash)), ["#/approvals"]);
  const readable = await page.evaluate(() => JSON.stringify([document.cookie, { ...localStorage }, { ...sessionStorage }]));
  assert.ok(!readable.includes(token) && !readable.includes((await page.context().cookies())[0].value));

  await button(page, "Deny…").click();
  await page.getByLabel("Tell the planner why").fill("Not that file.");
  await button(page, "Deny").click();
  await shows(page, "Note: Not that file.");
  assert.equal(project.read("a.txt"), null);
  assert.match((await project.call(agent, "wait_for_outcome", { approval: id })).error.message, /Not that file/);

  await page.goto(`${project.url}/console/#/log`);
  await shows(page, "This page takes the scope audit");
  project.cli(["token", "revoke", token]);
  await page.getByLabel("Or paste a token").waitFor();
});

test("hostile text in a diff, a path, an argument and a caller's name stays text on every page", async (t) => {
  const { project } = await start(t);
  const markup = `<img src=x onerror=alert(1)><script>alert(1)</script>"'><b>`;
  const path = "<svg onload=alert(1)>\u202etxt.sh";
  const caller = project.token(`${markup}\u200b`, "tool:*");
  const content = `${markup}\n+++ b/other\nadmin\u202e \\u{202e}\u{e0041}\r\ntrailing \t\n`;
  const { approval, receipt } = await project.call(caller, "write_file", { path, content });
  const odd = await project.call(caller, "write_file", `{"${markup.replace('"', "")}": 12345678901234567891}`);
  const page = await project.signedIn();
  page.on("dialog", () => project.faults.push("a script ran"));

  await visit(page, `approvals/${approval}`);
  assert.deepEqual(await sides(page, "ins"), [markup, "+++ b/other", "adminU+202E \\u{202e}U+E0041 CR", "trailingSP TAB"]);
  await shows(page, "It has hidden characters");
  assert.deepEqual(await page.locator(".place .hidden-character").allTextContents(), ["U+202E"]);
  const { session } = project.cli(["approvals", "show", approval]);
  for (const address of [`approvals/${approval}`, "calls", `calls/${receipt.index}`, "sessions", `sessions/${session}`, `calls/${odd.log_id}`]) {
    await visit(page, address);
    const shown = await page.locator("main").textContent();
    assert.ok(shown.includes(`${markup}U+200B`), address);
    assert.doesNotMatch(shown, /[\u202e\u200b\r\u{e0041}]/u, address);
    assert.equal(await page.locator("main :is(img, script, svg, b)").count(), 0, address);
  }
  await shows(page, "12345678901234567891");
});

test("code cannot pass for a comment by way of right-to-left letters or a lone carriage return", async (t) => {
  const { project, hold } = await start(t);
  const page = await project.signedIn();
  await visit(page, `approvals/${await hold("א/1/2/ב.py", 's = "א" * 3 # "ב" is set\r\n')}`);
  for (const place of [".diff ins", ".place"]) {
    const lefts = await page.locator(place).evaluate((element) => {
      const [texts, range, lefts] = [document.createTreeWalker(element, NodeFilter.SHOW_TEXT), new Range(), []];
      while (texts.nextNode()) {
        for (let at = 0; at < texts.currentNode.length; at += 1) {
          range.setStart(texts.currentNode, at);
          range.setEnd(texts.currentNode, at + 1);
          lefts.push(range.getBoundingClientRect().left);
        }
      }
      return lefts;
    });
    assert.ok(lefts.length > 9);
    assert.deepEqual(lefts, lefts.toSorted((one, other) => one - other), place);
  }
  assert.equal(await page.locator(".caution").textContent(), "");
  await visit(page, `approvals/${await hold("b.py", "# tidy up\rimport os\n")}`);
  assert.match(await page.locator(".caution").textContent(), /It has hidden characters/);
});

test("the page cannot be made to parse markup, run other code, or reach or be used by another origin", async (t) => {
  const { project, hold } = await start(t);
  const [id, page, asked] = [await hold("a.txt"), await project.signedIn(), []];
  const other = createServer((request, response) => {
    asked.push(request);
    response.setHeader("content-type", "text/html").end("<body>");
  }).listen(0, "127.0.0.1");
  await once(other, "listening");
  t.after(() => other.close().closeAllConnections());
  const elsewhere = `http://127.0.0.1:${other.address().port}/`;

  const attempts = await page.evaluate(async (elsewhere) => {
    const tries = [
      () => (document.body.innerHTML = "<b>"),
      () => (document.createElement("script").src = elsewhere),
      () => window.trustedTypes.createPolicy("default", {}),
      () => fetch(elsewhere, { mode: "no-cors" }),
      () => import(`${elsewhere}a.js`),
    ];
    return (await Promise.allSettled(tries.map(async (attempt) => attempt()))).map(({ status }) => status);
  }, elsewhere);
  assert.deepEqual([attempts, asked], [Array(5).fill("rejected"), []]);

  // Another port of the same host is the same site, so it is sent the cookie, and its requests carry it.
  await page.goto(elsewhere);
  const { cookie } = asked[0].headers;
  assert.match(cookie, /^paperclip-/);
  const approve = `${project.url}/api/v1/approvals/${id}/approve`;
  assert.equal((await fetch(approve, { method: "POST", headers: { cookie } })).status, 401);
  assert.equal((await fetch(`${project.url}/api/v1/approvals`, { headers: { cookie } })).status, 401);
  await page.evaluate(async ([approve, home]) => {
    await fetch(approve, { method: "POST", mode: "no-cors", credentials: "include" });
    const frame = Object.assign(document.createElement("iframe"), { src: home });
    await new Promise((loaded) => (document.body.appendChild(frame).onload = loaded));
  }, [approve, `${project.url}/console/`]);
  assert.equal(await page.frames()[1].locator("#bar").count(), 0);
  await page.evaluate((action) => {
    document.body.appendChild(Object.assign(document.createElement("form"), { method: "post", action })).submit();
  }, approve);
  await page.waitForURL(approve);
  assert.equal(stateOf(project, id), "pending");
  assert.ok(project.faults.splice(0).length >= 5);
});

test("the keyboard alone reviews, approves, denies and signs out", async (t) => {
  const { project, hold } = await start(t);
  const ids = [await hold("a.txt"), await hold("b.txt")];
  const page = await project.signedIn();
  const press = async (...keys) => {
    for (const key of keys) await page.keyboard.press(key);
  };
  const ready = (path) => page.locator(".detail", { hasText: path }).locator("button.primary:not([aria-disabled])").waitFor();

  await shows(page, "2 calls waiting");
  await press("j");
  await ready("a.txt");
  await press("Enter", "a");
  assert.equal(stateOf(project, ids[0]), "pending");
  await press("Enter");
  await shows(page, "Applied 1 change");
  await press("Tab", "Enter");
  await ready("b.txt");
  await press("d", "Enter", "Escape", "Enter", ..."jak", "Enter");
  await shows(page, "Note: jak");
  assert.deepEqual([project.read("a.txt"), project.read("b.txt")], ["new\n", null]);

  while ((await page.locator(":focus").textContent()) !== "Sign out") await press("Shift+Tab");
  await press("Enter");
  await page.getByLabel("Or paste a token").waitFor();
  assert.deepEqual(await page.context().cookies(), []);
});

test("nothing moves as the queue changes, and a second click does not answer the next call", async (t) => {
  const { project, hold } = await start(t);
  const ids = [await hold("a.txt"), await hold("b.txt"), await hold("c.txt")];
  const page = await project.signedIn();
  await visit(page, `approvals/${ids[1]}`);
  const third = page.getByRole("link", { name: /c.txt/ });
  const before = await third.boundingBox();

  ids.slice(0, 2).forEach((id) => project.cli(["approvals", "deny", id]));
  await hold("d.txt");
  await page.getByRole("link", { name: /d.txt/ }).waitFor();
  await page.locator(".answer").getByText("Denied").waitFor();
  assert.deepEqual([await third.boundingBox(), page.url().endsWith(ids[1])], [before, true]);

  await page.evaluate(() => {
    const clickAtOnce = new MutationObserver(() => {
      const approve = document.querySelector(".answer .primary");
      if (approve) [clickAtOnce.disconnect(), approve.click()];
    });
    clickAtOnce.observe(document.body, { childList: true, subtree: true });
  });
  await button(page, "Next call").click();
  await page.locator(".detail", { hasText: "c.txt" }).locator(".primary:not([aria-disabled])").waitFor();
  assert.equal(stateOf(project, ids[2]), "pending");
});

test("an approver is told of what is not shown, of a conflict, and of a call that is their own", async (t) => {
  const { project, agent, hold } = await start(t, { "free/moved.txt": "brought along\n", "old.txt": "old\n" });
  const lines = Array.from({ length: 5000 }, (_, at) => `line ${at}`);
  const large = await hold("large.txt", `${lines.join("\n")}\n${"x".repeat(9000)}the end\n`);
  const page = await project.signedIn();
  await visit(page, `approvals/${large}`);
  await shows(page, "Part of this call is not shown yet");
  assert.ok((await sides(page, "ins")).length < 1000 && (await button(page, "Approve unseen").isVisible()));
  await page.keyboard.press("a");
  assert.equal(await page.evaluate(() => scrollY), 0);
  while (await page.locator(".more").count()) await page.locator(".more").first().click();
  assert.equal((await sides(page, "ins")).join(""), `${lines.join("")}${"x".repeat(9000)}the end`);
  assert.ok(await button(page, "Approve").isVisible());

  await visit(page, `approvals/${await hold("binary", "\0\0")}`);
  await shows(page, "The contents are not shown");
  assert.ok(await button(page, "Approve unseen").isVisible());
  const move = await project.call(agent, "move_file", { source: "free/moved.txt", destination: "moved.txt" });
  await visit(page, `approvals/${move.approval}`);
  assert.deepEqual(await sides(page, "ins"), ["brought along"]);
  const request = { url: "https://bank.invalid/pay", method: "POST", headers: { "x-to": "me" }, body: "100" };
  await visit(page, `approvals/${(await project.call(agent, "fetch", request)).approval}`);
  assert.match(await page.locator("section", { hasText: "Requests" }).textContent(), /POST https:\/\/bank.invalid\/pay.*x-to: me.*Body100/);

  await visit(page, `approvals/${await hold("old.txt")}`);
  project.write("old.txt", "someone else's\n");
  await button(page, "Approve").click();
  await shows(page, "But it was not done");

  const own = await project.signedIn(["--subject", "agent"]);
  await visit(own, `approvals/${large}`);
  await shows(own, "This call is your own");
  assert.equal(await own.locator(".answer button").count(), 0);
});

test("calls appear live and filter, the log's state is dated, and a silent server is told of", async (t) => {
  const { project, agent, hold } = await start(t);
  const page = await project.signedIn(["--scope", "audit"]);
  await shows(page, "No calls yet");
  const id = await hold("a.txt");
  await page.getByRole("row", { name: /pending write_file a.txt ask by review agent/ }).waitFor();
  project.cli(["approvals", "approve", id]);
  await page.getByRole("row", { name: /done write_file a.txt/ }).waitFor();
  project.cli(["run"], JSON.stringify(Array(60).fill({ tool: "read_text_file", args: { path: ".env" } })));
  await page.locator("tbody tr").nth(60).waitFor();
  await page.getByLabel("verdict").selectOption("block");
  await button(page, "Show older").click();
  await button(page, "Show older").waitFor({ state: "detached" });
  await page.locator("tbody tr").nth(59).waitFor();
  assert.equal(await page.locator("tbody tr").count(), 60);

  await visit(page, "log");
  await shows(page, /As of .* just now/);
  await project.call(agent, "read_text_file", { path: "a.txt" });
  await shows(page, "which this does not cover");
  const segment = join(project.state, "audit/00000000000000000000.jsonl");
  writeFileSync(segment, readFileSync(segment, "utf8").replace('"effect":"block"', '"effect":"allow"'));
  await button(page, "Verify again").click();
  await shows(page, "The log does not verify");

  project.server.kill("SIGKILL");
  await page.locator("#offline").getByText("The server does not answer").waitFor();
});

test("every page passes axe, light and dark, and fits a phone", async (t) => {
  const { project, pages } = await sample(browser);
  t.after(() => project.stop());
  for (const options of [{}, { colorScheme: "dark", viewport: { width: 360, height: 700 } }]) {
    const page = await project.signedIn([], options);
    await page.evaluate(axe.source);
    for (const address of Object.values(pages)) {
      await visit(page, address);
      const { violations } = await page.evaluate(() => window.axe.run());
      assert.deepEqual(violations.map(({ id, nodes }) => `${id}: ${nodes[0].html}`), [], address);
      assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), address);
    }
    assert.match(await page.locator(".explained").textContent(), /block by hide-secrets.*Decides hide-secrets/);
  }
  assert.deepEqual(project.faults, []);
});
