# read-only: the agent can read and search the workspace, less its secrets, and can change nothing.
#
# Nothing runs unless a rule permits it, and the strictest rule that matches wins (block, dry-run,
# ask, allow). After an edit, run `paperclip policy lint` and `paperclip policy test`.
version: 1

lists:
  readers: [read_file, read_text_file, read_media_file, read_multiple_files, get_file_info, grep,
    search_files, directory_tree, list_directory, list_directory_with_sizes, list_allowed_directories]

rules:
  - id: read-the-workspace
    effect: allow
    tools: $readers
    read: ["**"]

  # Other tools would be refused anyway. As a block, this still holds when another file permits them.
  - id: only-read
    effect: block
    tools: ["*", "!$readers"]
    reason: This workspace is read-only. Describe the change, for the user to make.

  # This catches a token left in an ordinary file. To keep a whole file from the agent, block `read`.
  - id: redact-secrets
    effect: redact
    result: { secrets: true }

  - id: stop-loops
    effect: block
    repeats: 10
    reason: You have made this same call 10 times in a row. Try something else, or ask the user.

  # The rest is in every policy that `paperclip init` writes.

  # Blocking `read` blocks every access, and hides the file from listings and searches.
  - id: hide-env-files
    effect: block
    read:
      - "**/{.env,.env.*,.env-*,.env_*,*.env,.dev.vars}"
      - "!**/.env*.{example,sample,template,dist}"
      - "!**/{.env-,.env_}{example,sample,template}"
      - "!**/{example,sample,template}.env"
    reason: Environment files hold secrets. Use .env.example for the names, and ask the user to set the values.

  - id: hide-private-keys
    effect: block
    read:
      - "**/*.{pem,key,p12,pfx,ppk,jks,keystore,kdbx}"
      - "**/id_{rsa,dsa,ecdsa,ed25519}*"
      - "!**/id_*.pub"
    reason: Private keys are off limits. Refer to the key by its path, and ask the user for any step that needs it.

  - id: hide-credentials
    effect: block
    read:
      # These begin with `/`, so they hold even if the workspace is inside such a folder.
      - "/**/{.ssh,.gnupg,.aws,.azure,.kube,.password-store}"
      - "/**/.config/{gcloud,gh}"
      - "**/{.netrc,.npmrc,.pypirc,.pgpass,.my.cnf,.git-credentials,.vault-token}"
      - "**/{.docker/config.json,.cargo/credentials*,.gem/credentials,.terraform.d/credentials*}"
      - "**/{credentials.json,.credentials.json,*.tfstate,*.tfstate.backup}"
    reason: This holds credentials. Carry on without it, or ask the user for any step that needs them.
