# Tests of the strict policy, for `paperclip policy test`. The files here are imaginary, and
# each test starts from them with no history.
version: 1
files:
  README.md: "# Shop\n"
  .editorconfig: "root = true\n"
  src/upload.py: "KEY = 'AKIAIOSFODNN7EXAMPLE'\n"

tests:
  # Reading
  - { tool: read_text_file, args: { path: README.md }, expect: allow, rule: read-the-workspace }
  - { tool: read_text_file, args: { path: .editorconfig }, expect: ask, rule: ask-before-reading-hidden-files }
  - { tool: read_text_file, args: { path: .git/config }, expect: ask, rule: ask-before-reading-hidden-files }
  - { tool: list_directory, args: { path: . }, expect: allow, output: { contains: README.md, lacks: .editorconfig } }
  - { tool: read_text_file, args: { path: ../elsewhere.txt }, expect: block, rule: none }

  # Changing
  - { tool: delete, args: { path: README.md }, expect: ask, rule: approve-every-change }
  - { tool: delete, args: { path: src, recursive: true }, expect: block, rule: no-recursive-deletes }

  # Secrets
  - { tool: read_text_file, args: { path: .env }, expect: block, rule: hide-env-files }
  - { tool: read_text_file, args: { path: tls/server.key }, expect: block, rule: hide-private-keys }
  - { tool: read_text_file, args: { path: .netrc }, expect: block, rule: hide-credentials }
  - { tool: read_text_file, args: { path: src/upload.py }, expect: block, rule: withhold-secrets }
  - { tool: write_file, args: { path: a.txt, content: AKIAIOSFODNN7EXAMPLE }, expect: block, rule: no-keys-in-files }

  # Files that other programs run
  - { tool: write_file, args: { path: .git/config, content: x }, expect: block, rule: protect-git }
  - { tool: write_file, args: { path: .mcp.json, content: x }, expect: block, rule: protect-editor-and-agent-settings }
  - { tool: write_file, args: { path: .envrc, content: x }, expect: block, rule: protect-start-up-files }
  - { tool: write_file, args: { path: .gitlab-ci.yml, content: x }, expect: block, rule: protect-hooks-and-ci }

  - name: a change takes effect only once it is approved
    calls:
      - { tool: write_file, args: { path: README.md, content: New }, expect: ask }
      - { tool: read_text_file, args: { path: README.md }, expect: allow, output: { contains: Shop } }
      - { tool: write_file, args: { path: README.md, content: New }, expect: ask, approved: true }
      - { tool: read_text_file, args: { path: README.md }, expect: allow, output: { contains: New } }

  - name: the 121st call in a minute is blocked
    calls:
      - { tool: grep, args: { pattern: "word{n}", path: README.md }, repeat: 120, expect: allow }
      - { tool: read_text_file, args: { path: README.md }, expect: block, rule: limit-calls }
      - { wait: 2m, tool: read_text_file, args: { path: README.md }, expect: allow }

  - name: too much is written
    files: { dump.sql: { text: "first\n", size: 3MiB } }
    tool: edit_file
    args: { path: dump.sql, edits: [{ oldText: first, newText: second }] }
    expect: block
    rule: limit-bytes-written

  - name: a loop is stopped, and another call ends it
    calls:
      - { tool: list_directory, args: { path: . }, repeat: 3, expect: allow }
      - { tool: list_directory, args: { path: . }, expect: block, rule: stop-loops }
      - { tool: directory_tree, args: { path: . }, expect: allow }
      - { tool: list_directory, args: { path: . }, expect: allow }
