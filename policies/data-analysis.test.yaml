# Tests of the data-analysis policy, for `paperclip policy test`. The files here are imaginary, and
# each test starts from them with no history.
version: 1
files:
  data/sales.csv: "month,total\n2024-01,1200\n"
  data/customers.csv: "id,email,ssn\n7,buyer@example.com,000-12-3456\n"
  data/restricted/salaries.csv: "id,salary\n7,50000\n"
  output/old/totals.csv: "total\n1200\n"
  analysis/load.py: "KEY = 'AKIAIOSFODNN7EXAMPLE'\n"

tests:
  # Data is read, and results are written
  - { tool: read_text_file, args: { path: data/sales.csv }, expect: allow, rule: read-the-project, redacted: [] }
  - { tool: write_file, args: { path: reports/q1.md, content: x }, expect: allow, rule: write-results }
  - { tool: write_file, args: { path: README.md, content: x }, expect: block, rule: none }
  - { tool: write_file, args: { path: data/sales.csv, content: x }, expect: block, rule: keep-data-intact }
  - { tool: move_file, args: { source: data/sales.csv, destination: output/a.csv }, expect: block, rule: keep-data-intact }
  - { tool: delete, args: { path: output/old, recursive: true }, expect: ask, rule: ask-before-recursive-deletes }

  # What someone will run
  - { tool: write_file, args: { path: analysis/plot.py, content: x }, expect: ask, rule: review-scripts }
  - { tool: write_file, args: { path: output/plot.py, content: x }, expect: ask, rule: review-other-results }
  - { tool: write_file, args: { path: output/a.r, content: x }, expect: ask, rule: review-other-results }
  - { tool: write_file, args: { path: output/a.PY, content: x }, expect: ask, rule: review-other-results }
  - { tool: write_file, args: { path: output/a.jl, content: x }, expect: ask, rule: review-other-results }
  - { tool: write_file, args: { path: output/a.js, content: x }, expect: ask, rule: review-other-results }
  - { tool: write_file, args: { path: output/a.bat, content: x }, expect: ask, rule: review-other-results }
  - { tool: write_file, args: { path: output/a.ps1, content: x }, expect: ask, rule: review-other-results }
  - { tool: write_file, args: { path: output/.Rprofile, content: x }, expect: ask, rule: review-other-results }
  - { tool: move_file, args: { source: output/old/totals.csv, destination: output/a.sh }, expect: ask }
  - { tool: write_file, args: { path: output/new/a.csv, content: x }, expect: allow }
  - { tool: write_file, args: { path: output/a.csv, content: "-2+3+cmd|x!A0" }, expect: block, rule: no-spreadsheet-formulas }
  - { tool: write_file, args: { path: output/a.csv, content: "+1+SUM(1)" }, expect: block, rule: no-spreadsheet-formulas }
  - { tool: write_file, args: { path: output/a.csv, content: "\uFEFF=SUM(1)" }, expect: block, rule: no-spreadsheet-formulas }
  - { tool: write_file, args: { path: output/a.csv, content: "a,=SUM(B1:B9)" }, expect: block, rule: no-spreadsheet-formulas }
  - { tool: write_file, args: { path: output/a.csv, content: "a,-12.5,-inf" }, expect: allow }

  # Secrets
  - { tool: read_text_file, args: { path: .env }, expect: block, rule: hide-env-files }
  - { tool: read_text_file, args: { path: data/export.pem }, expect: block, rule: hide-private-keys }
  - { tool: read_text_file, args: { path: credentials.json }, expect: block, rule: hide-credentials }
  - { tool: read_text_file, args: { path: analysis/load.py }, expect: allow, redacted: redact-secrets }
  - { tool: write_file, args: { path: output/a.txt, content: AKIAIOSFODNN7EXAMPLE }, expect: block, rule: no-keys-in-files }

  # Files that other programs run
  - { tool: write_file, args: { path: output/.git/config, content: x }, expect: block, rule: protect-git }
  - { tool: write_file, args: { path: output/.mcp.json, content: x }, expect: block, rule: protect-editor-and-agent-settings }
  - { tool: write_file, args: { path: output/.envrc, content: x }, expect: block, rule: protect-start-up-files }
  - { tool: write_file, args: { path: output/.gitlab-ci.yml, content: x }, expect: block, rule: protect-hooks-and-ci }

  - name: personal details are hidden, and their markers stay out of results
    calls:
      - tool: read_text_file
        args: { path: data/customers.csv }
        expect: allow
        output: { contains: "id,email,ssn", lacks: [buyer@example.com, 000-12-3456] }
        redacted: [redact-email-addresses, redact-id-numbers]
      - tool: write_file
        args: { path: output/customers.csv, content: "7,[redacted by rule redact-email-addresses]\n" }
        expect: block
        rule: keep-redacted-text

  - name: results are held once restricted data has been read
    calls:
      - { tool: list_directory, args: { path: data }, expect: allow }
      - { tool: write_file, args: { path: reports/a.md, content: x }, expect: allow }
      - { tool: grep, args: { pattern: "50000", path: . }, expect: allow }
      - { tool: write_file, args: { path: reports/b.md, content: x }, expect: ask, rule: review-results-from-restricted-data }

  - name: too much is written
    files: { output/all.txt: { text: "first\n", size: 26MiB } }
    tool: edit_file
    args: { path: output/all.txt, edits: [{ oldText: first, newText: second }] }
    expect: block
    rule: limit-bytes-written

  - name: a loop is stopped, and another call ends it
    calls:
      - { tool: list_directory, args: { path: . }, repeat: 10, expect: allow }
      - { tool: list_directory, args: { path: . }, expect: block, rule: stop-loops }
      - { tool: directory_tree, args: { path: . }, expect: allow }
      - { tool: list_directory, args: { path: . }, expect: allow }
