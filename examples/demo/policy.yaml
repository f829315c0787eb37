version: 1
rules:
  - id: read-the-project
    effect: allow
    tools: [read_text_file, list_directory, grep]
    read: ["**"]
  - id: write-reports
    effect: allow
    tools: [write_file, edit_file, move_file, delete]
    write: ["reports/**"]
  - id: preview-source-changes
    effect: dry-run
    tools: [write_file, edit_file, move_file, delete]
    write: ["src/**"]
  - id: hide-secrets
    effect: block
    read: ["**/.env*"]
    reason: Environment files hold secrets.
