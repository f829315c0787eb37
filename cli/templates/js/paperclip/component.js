// Exports the tools of ../tool.js as a component.

import tools from "../tool.js";

// This runs during the build, so a mistake in a tool stops it.
const manifest = JSON.stringify({ version: 1, tools: tools.map(manifestOf) });

export function describe() {
  return manifest;
}

export async function call(name, args) {
  try {
    const result = await tools.find((tool) => tool.name === name).run(JSON.parse(args));
    if (typeof result === "string") return { tag: "text", val: result };
    const json = JSON.stringify(result) ?? "null";
    return { tag: "json", val: json.startsWith("{") ? json : `{"result":${json}}` };
  } catch (error) {
    // A string is the call's error, and anything else that is thrown is a crash.
    throw String(error?.payload?.message ?? error);
  }
}

function manifestOf({ args = {}, run, ...fields }) {
  if (typeof run !== "function") throw new TypeError(`${fields.name} needs a \`run\` function`);
  const input = { type: "object", properties: {}, required: [], additionalProperties: false };
  const named = {};
  for (const [name, { path, optional, ...schema }] of Object.entries(args)) {
    input.properties[name] = path ? { type: "string", ...schema } : schema;
    if (path) named[name] = path;
    if (!optional && !("default" in schema)) input.required.push(name);
  }
  const { paths = named } = fields;
  const onlyReads = paths !== null && Object.values(paths).every((access) => access === "read");
  return { input_schema: input, paths, read_only: onlyReads, ...fields };
}
