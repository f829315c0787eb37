# Tests of the read-only policy, for `paperclip policy test`. The files here are imaginary, and
# each test starts from them with no history.
version: 1
files:
  README.md: "# Shop\n"
  .env: "PASSWORD=swordfish\n"
  src/upload.py: "KEY = 'AKIAIOSFODNN7EXAMPLE'\n"

tests:
  # Reading
  - { tool: read_text_file, args: { path: README.md }, expect: allow, rule: read-the-workspace }
  - { tool: read_text_file, args: { path: ../elsewhere.txt }, expect: block, rule: none }

  # Changing
  - { tool: write_file, args: { path: notes.md, content: x }, expect: block, rule: only-read }
  - { tool: edit_file, args: { path: README.md, edits: [{ oldText: Shop, newText: x }] }, expect: block, rule: only-read }
  - { tool: move_file, args: { source: README.md, destination: a.md }, expect: block, rule: only-read }
  - { tool: create_directory, args: { path: new }, expect: block, rule: only-read }
  - { tool: delete, args: { path: README.md }, expect: block, rule: only-read }

  # Secrets
  - { tool: read_text_file, args: { path: .env }, expect: block, rule: hide-env-files }
  - { tool: read_text_file, args: { path: tls/server.key }, expect: block, rule: hide-private-keys }
  - { tool: read_text_file, args: { path: .npmrc }, expect: block, rule: hide-credentials }

  - name: a search passes over secret files, and hides a key in any other
    tool: grep
    args: { pattern: "=", path: . }
    expect: allow
    output: { contains: upload.py, lacks: [swordfish, AKIAIOSFODNN7EXAMPLE] }
    redacted: redact-secrets

  - name: a loop is stopped, and another call ends it
    calls:
      - { tool: list_directory, args: { path: . }, repeat: 10, expect: allow }
      - { tool: list_directory, args: { path: . }, expect: block, rule: stop-loops }
      - { tool: directory_tree, args: { path: . }, expect: allow }
      - { tool: list_directory, args: { path: . }, expect: allow }
