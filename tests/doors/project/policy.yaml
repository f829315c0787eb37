version: 1
rules:
  - { id: read, effect: allow, tools: [read_text_file, list_directory, grep], read: ["**"] }
  - { id: notes, effect: allow, tools: [write_file, move_file, delete], write: ["notes/**"] }
  - { id: source, effect: dry-run, tools: [write_file], write: ["src/**"] }
  - { id: deletions, effect: ask, tools: [delete] }
  - { id: secrets, effect: block, read: ["**/secret*"] }
  - { id: cloud-keys, effect: block, content: { matches: "AKIA[0-9A-Z]{16}" } }
  - { id: id-numbers, effect: block, result: { matches: '\d{3}-\d{2}-\d{4}' } }
  - { id: one-search, effect: block, tools: [grep], budget: { calls: 1 } }
