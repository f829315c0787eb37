// A Paperclip tool. Build it with `npm run build`.

import { readText, writeText } from "./paperclip/files.js";

export default [
  {
    name: "TOOL_NAME",
    description: "Copies a text file in capital letters.",
    args: {
      source: { path: "read", description: "The file to read." },
      target: { path: "write", description: "The file to create or replace." },
    },
    run({ source, target }) {
      const text = readText(source);
      writeText(target, text.toUpperCase());
      return { lines: text.match(/.*\n|.+/g)?.length ?? 0 };
    },
  },
];
