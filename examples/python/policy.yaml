version: 1
rules:
  - { id: read, effect: allow, tools: [read_text_file, list_directory, grep], read: ["**"] }
  - { id: write-replies, effect: allow, tools: [write_file], write: ["replies/**"] }
  - { id: look-up, effect: allow, tools: [order_status] }
  - { id: hide-secrets, effect: block, read: ["private/**"] }
