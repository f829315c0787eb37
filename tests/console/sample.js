// A small project with some history, and the address of every page that shows it.

import { Project } from "./harness.js";

const POLICY = `version: 1
rules:
  - { id: read-the-project, effect: allow, tools: [read_text_file, list_directory, grep], read: ["**"] }
  - { id: write-reports, effect: allow, tools: [write_file, edit_file], write: ["reports/**"] }
  - id: review-source-changes
    effect: ask
    tools: [write_file, edit_file, move_file, delete]
    write: ["src/**", "docs/**"]
    reason: A person reviews every change to the source.
  - { id: preview-deployment, effect: dry-run, tools: [write_file], write: ["deploy/**"] }
  - { id: ask-before-posting, effect: ask, tools: [fetch], http: [tracker.invalid] }
  - { id: hide-secrets, effect: block, read: ["**/.env*"] }
`;

const REFUNDS = `import logging

from billing.gateway import Gateway
from billing.models import Order, Refund

log = logging.getLogger(__name__)


def refund(order: Order, amount: int) -> Refund:
    """Send money back to the customer's card."""
    if amount > order.total:
        raise ValueError("more than was paid")
    receipt = Gateway().refund(order.card, amount)
    log.info("refunded %s", order.id)
    return Refund(order, amount, receipt)
`;

export async function sample(browser) {
  const project = await Project.start(browser, {
    "policy.yaml": POLICY,
    "src/billing/refunds.py": REFUNDS,
    "src/legacy/export.py": "def export():\n    raise NotImplementedError\n",
    "src/legacy/logo.png": "\0PNG",
    "docs/setup.md": "# Setup\n",
    ".env": "KEY=1\n",
  });
  const [coder, triage] = ["coding-agent", "triage-bot"].map((name) => project.token(name, "tool:*"));
  const path = "src/billing/refunds.py";
  await project.call(coder, "list_directory", { path: "src" });
  await project.call(coder, "read_text_file", { path });
  await project.call(coder, "read_text_file", { path: ".env" });
  await project.call(triage, "write_file", { path: "reports/weekly.md", content: "# This week\n\n14 opened, 11 closed.\n" });
  await project.call(coder, "write_file", { path: "deploy/app.yaml", content: "replicas: 3\n" });
  const docs = await project.call(coder, "write_file", { path: "docs/setup.md", content: "# Setup\n\nRun `make`.\n" });
  project.cli(["approvals", "approve", docs.approval, "--token", project.token("on-call", "approve")]);
  const edit = await project.call(coder, "edit_file", {
    path,
    edits: [
      { oldText: "    if amount > order.total:", newText: '    if amount <= 0:\n        raise ValueError("nothing to refund")\n    if amount > order.total - order.refunded:' },
      { oldText: 'log.info("refunded %s", order.id)', newText: 'order.refunded += amount\n    log.info("refunded %d of %s", amount, order.id)' },
    ],
  });
  const body = '{"title": "Refunds can exceed the total", "labels": ["bug"]}';
  const post = await project.call(triage, "fetch", { url: "https://tracker.invalid/issues", method: "POST", body });
  const removal = await project.call(coder, "delete", { path: "src/legacy", recursive: true });
  const sly = await project.call(coder, "write_file", { path: "src/roles.py", content: 'if role != "user\u202e \u2066# admins only\u2069 \u2066":  \r\n    grant()' });

  const { session } = project.cli(["approvals", "show", edit.approval]);
  const pages = {
    approvals: "approvals",
    approval: `approvals/${edit.approval}`,
    "approval-request": `approvals/${post.approval}`,
    "approval-delete": `approvals/${removal.approval}`,
    "approval-hidden": `approvals/${sly.approval}`,
    "approval-answered": `approvals/${docs.approval}`,
    calls: "calls",
    call: `calls/${docs.approval}`,
    sessions: "sessions",
    session: `sessions/${session}`,
    log: "log",
    playground: "playground",
  };
  return { project, pages };
}

/** Opens a page, and waits until it shows all that it is going to. */
export async function visit(page, address) {
  const before = await page.locator("h1").elementHandle();
  const hash = `#/${address}`;
  if (await page.evaluate((hash) => location.hash !== hash && (location.hash = hash), hash)) await before.waitForElementState("hidden");
  await page.locator("h1").waitFor();
  if (address === "playground") await page.getByRole("button", { name: "Read a secret" }).click();
  const last = { approvals: ".queue a", calls: "tbody tr", log: ".claims", playground: ".explained" }[address];
  if (last) await page.locator(last).first().waitFor();
  await page.locator("[aria-disabled]").first().waitFor({ state: "detached" });
  await page.evaluate(() => Promise.all(document.getAnimations().map((it) => it.finished)));
}
