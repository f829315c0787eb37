# Tests of the coding-agent policy, for `paperclip policy test`. The files here are imaginary, and
# each test starts from them with no history.
version: 1
files:
  src/cart.js: "const total = 0;\n"
  src/upload.js: "const key = 'AKIAIOSFODNN7EXAMPLE';\nconst retries = 1;\n"
  package.json: "{}\n"

tests:
  # Ordinary work
  - { tool: read_text_file, args: { path: package.json }, expect: allow, rule: read-the-project }
  - { tool: write_file, args: { path: src/tax.js, content: x }, expect: allow, rule: edit-the-project }
  - { tool: delete, args: { path: src/cart.js }, expect: allow }
  - { tool: write_file, args: { path: ../elsewhere.js, content: x }, expect: block, rule: none }

  # What a person approves, or does
  - { tool: write_file, args: { path: package.json, content: x }, expect: ask, rule: review-build-files }
  - { tool: move_file, args: { source: src/cart.js, destination: Makefile }, expect: ask, rule: review-build-files }
  - { tool: write_file, args: { path: GNUmakefile, content: x }, expect: ask, rule: review-build-files }
  - { tool: write_file, args: { path: makefile, content: x }, expect: ask, rule: review-build-files }
  - { tool: write_file, args: { path: compose.yml, content: x }, expect: ask, rule: review-build-files }
  - { tool: write_file, args: { path: docker-compose.yaml, content: x }, expect: ask, rule: review-build-files }
  - { tool: write_file, args: { path: settings.gradle, content: x }, expect: ask, rule: review-build-files }
  - { tool: write_file, args: { path: gradlew, content: x }, expect: ask, rule: review-build-files }
  - { tool: write_file, args: { path: .yarnrc.yml, content: x }, expect: ask, rule: review-build-files }
  - { tool: write_file, args: { path: .pnpmfile.cjs, content: x }, expect: ask, rule: review-build-files }
  - { tool: write_file, args: { path: CLAUDE.local.md, content: x }, expect: ask, rule: review-instructions }
  - { tool: write_file, args: { path: AGENTS.override.md, content: x }, expect: ask, rule: review-instructions }
  - { tool: write_file, args: { path: .github/instructions/a.md, content: x }, expect: ask, rule: review-instructions }
  - { tool: write_file, args: { path: .windsurfrules, content: x }, expect: ask, rule: review-instructions }
  - { tool: write_file, args: { path: .clinerules, content: x }, expect: ask, rule: review-instructions }
  - { tool: write_file, args: { path: .clinerules/a.md, content: x }, expect: ask, rule: review-instructions }
  - { tool: write_file, args: { path: AGENTS.md, content: x }, expect: ask, rule: review-instructions }
  - { tool: delete, args: { path: src, recursive: true }, expect: ask, rule: ask-before-recursive-deletes }
  - { tool: write_file, args: { path: node_modules/a/index.js, content: x }, expect: block, rule: leave-generated-files }

  # Secrets
  - { tool: read_text_file, args: { path: .env.local }, expect: block, rule: hide-env-files }
  - { tool: read_text_file, args: { path: deploy/id_ed25519 }, expect: block, rule: hide-private-keys }
  - { tool: read_text_file, args: { path: .npmrc }, expect: block, rule: hide-credentials }
  - { tool: write_file, args: { path: a.txt, content: AKIAIOSFODNN7EXAMPLE }, expect: block, rule: no-keys-in-files }

  # Files that other programs run
  - { tool: write_file, args: { path: .git/config, content: x }, expect: block, rule: protect-git }
  - { tool: write_file, args: { path: .mcp.json, content: x }, expect: block, rule: protect-editor-and-agent-settings }
  - { tool: write_file, args: { path: .envrc, content: x }, expect: block, rule: protect-start-up-files }
  - { tool: write_file, args: { path: .gitlab-ci.yml, content: x }, expect: block, rule: protect-hooks-and-ci }

  - name: a file with a key in it can be edited, but not rewritten from its redacted text
    calls:
      - tool: read_text_file
        args: { path: src/upload.js }
        expect: allow
        output: { contains: retries, lacks: AKIAIOSFODNN7EXAMPLE }
        redacted: redact-secrets
      - tool: write_file
        args: { path: src/upload.js, content: "const key = '[redacted by rule redact-secrets]';\n" }
        expect: block
        rule: keep-redacted-text
      - tool: edit_file
        args: { path: src/upload.js, edits: [{ oldText: retries = 1, newText: retries = 3 }] }
        expect: allow
        output: { lacks: AKIAIOSFODNN7EXAMPLE }

  - name: the 21st delete in ten minutes is held
    calls:
      - { tool: write_file, args: { path: "old/{n}.js", content: x }, repeat: 21, expect: allow }
      - { tool: delete, args: { path: "old/{n}.js" }, repeat: 20, expect: allow }
      - { tool: delete, args: { path: old/21.js }, expect: ask, rule: ask-after-many-deletes }
      - { wait: 11m, tool: delete, args: { path: old/21.js }, expect: allow }

  - name: the 201st change in ten minutes is held
    calls:
      - { tool: write_file, args: { path: "src/{n}.js", content: x }, repeat: 200, expect: allow }
      - { tool: write_file, args: { path: src/more.js, content: x }, expect: ask, rule: ask-after-many-changes }

  - name: too much is written
    files: { dump.sql: { text: "first\n", size: 21MiB } }
    tool: edit_file
    args: { path: dump.sql, edits: [{ oldText: first, newText: second }] }
    expect: block
    rule: limit-bytes-written

  - name: a loop is stopped, and another call ends it
    calls:
      - { tool: list_directory, args: { path: . }, repeat: 10, expect: allow }
      - { tool: list_directory, args: { path: . }, expect: block, rule: stop-loops }
      - { tool: directory_tree, args: { path: . }, expect: allow }
      - { tool: list_directory, args: { path: . }, expect: allow }
