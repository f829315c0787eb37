// A project that has the tools which the conformance scenarios call, from scripted servers behind the gate.

import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { URL } from "node:url";

import { Tree } from "./servers.js";

const text = (text) => ({ type: "text", text });
const image = { type: "image", mimeType: "image/png", data: "iVBORw0KGgo=" };
const resource = { type: "resource", resource: { uri: "test://note", mimeType: "text/plain", text: "A note." } };
const plain = { content: [text("Done.")] };

/** A rule asks about these, so that the scenarios on `input_required` meet Paperclip's own question. */
const ASKING = [
  "input_required_result_elicitation",
  "input_required_result_request_state",
  "input_required_result_tampered_state",
  "streaming_elicitation",
];

const RESULTS = {
  simple_text: plain,
  image_content: { content: [image] },
  audio_content: { content: [{ type: "audio", mimeType: "audio/wav", data: "UklGRg==" }] },
  embedded_resource: { content: [resource] },
  multiple_content_types: { content: [text("Three kinds."), image, resource] },
  error_handling: { content: [text("It failed.")], isError: true },
  mirrored: plain,
  logging_tool: plain,
  ...Object.fromEntries(ASKING.map((name) => [name, plain])),
};

const string = { type: "string" };
const MIRRORED = { type: "object", properties: { region: { ...string, "x-mcp-header": "Region" } } };
const EVERY_KEYWORD = {
  $schema: "https://json-schema.org/draft/2020-12/schema",
  type: "object",
  $defs: { address: { $anchor: "addressDef", type: "object", properties: { street: string, city: string } } },
  properties: { address: { $ref: "#/$defs/address" }, contactMethod: string, phone: string, email: string },
  allOf: [{ anyOf: [{ required: ["phone"] }, { required: ["email"] }] }],
  if: { properties: { contactMethod: { const: "phone" } }, required: ["contactMethod"] },
  then: { required: ["phone"] },
  else: { required: ["email"] },
  additionalProperties: false,
};

export function conformanceProject() {
  const python = execFileSync("python3", ["-c", "import sys; print(sys.executable, end='')"], { encoding: "utf8" });
  const server = { mcp: [python, "../two/scripted.py"], runtime: ["../two"] };
  const tools = Object.fromEntries(Object.keys(RESULTS).map((name) => [name, { description: "For a scenario." }]));
  tools.mirrored.inputSchema = MIRRORED;
  const rules = [
    { id: "scenarios", effect: "allow", tools: [...Object.keys(RESULTS).map((name) => `test_${name}`), "json_*"] },
    { id: "questions", effect: "ask", tools: ASKING.map((name) => `test_${name}`) },
  ];
  const configuration = {
    version: 1,
    approvals: { ask_through_client: true },
    tools: {
      test: server,
      json_schema_2020_12_tool: { command: ["cat"], description: "For a scenario.", input_schema: EVERY_KEYWORD },
    },
  };
  return new Tree({
    "one/paperclip.yaml": JSON.stringify(configuration),
    "one/policy.yaml": JSON.stringify({ version: 1, rules }),
    "two/scripted.py": fs.readFileSync(new URL("../mcp-servers/scripted.py", import.meta.url)),
    "two/script.json": JSON.stringify({ tools, results: RESULTS }),
  });
}
