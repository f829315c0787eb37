# strict: a baseline for an agent that you do not trust yet. It reads ordinary files, and a person
# approves everything else. To loosen it, narrow an `ask` and add an `allow` for what that frees.
#
# Nothing runs unless a rule permits it, and the strictest rule that matches wins (block, dry-run,
# ask, allow). After an edit, run `paperclip policy lint` and `paperclip policy test`.
version: 1

lists:
  readers: [read_file, read_text_file, read_media_file, read_multiple_files, get_file_info, grep,
    search_files, directory_tree, list_directory, list_directory_with_sizes, list_allowed_directories]
  editors: [write_file, edit_file, create_directory, move_file, delete]

paths:
  hidden: ["**/.*/**"]

rules:
  - id: read-the-workspace
    effect: allow
    tools: $readers
    read: ["**"]

  # Listings and searches leave these out. `paperclip approvals list` shows what is waiting.
  - id: ask-before-reading-hidden-files
    effect: ask
    tools: $readers
    read: $hidden
    reason: Hidden files often hold settings and credentials.

  - id: approve-every-change
    effect: ask
    tools: $editors
    write: ["**"]

  - id: no-recursive-deletes
    effect: block
    tools: [delete]
    args: { recursive: true }
    reason: Delete files one at a time, so that each can be reviewed.

  # The whole result is withheld, since what stands beside a secret is often sensitive too.
  - id: withhold-secrets
    effect: block
    result: { secrets: true }
    reason: The result holds a secret. Carry on without it, and tell the user where it is.

  # A session lasts until someone starts another, so each budget has a window.
  - id: limit-calls
    effect: block
    budget: { calls: 120, per: 1m }

  # This is as much as a person can be expected to read. An edit counts as the size of the whole file.
  - id: limit-bytes-written
    effect: block
    budget: { bytes_written: 2MiB, per: 1h }

  - id: stop-loops
    effect: block
    repeats: 3
    reason: You have made this same call 3 times in a row. Try something else, or ask the user.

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

  # `content` matches what a change brings into a file, whichever tool writes it.
  - id: no-keys-in-files
    effect: block
    content:
      matches: "-----BEGIN [A-Z0-9 ]*PRIVATE KEY|AKIA[0-9A-Z]{16}|ASIA[2-7A-Z]{16}|AIza[0-9A-Za-z_-]{35}"
    reason: Private keys and cloud keys do not belong in files. Read the key from an environment variable instead.

  # Other programs run what the files below say, outside any sandbox. They can still be read.
  - id: protect-git
    effect: block
    write: ["**/{.git,.gitconfig,.config/git,.hg}"]
    reason: Version control runs commands named in its own files. Change the working files, and ask the user to run git.

  - id: protect-editor-and-agent-settings
    effect: block
    write:
      - "**/{.paperclip,.vscode,.idea,.zed,.devcontainer,.devcontainer.json,*.code-workspace}"
      - "**/{.vimrc,.exrc,.nvim.lua,.dir-locals.el}"
      - "**/{.claude,.claude.json,.cursor,.cursorrules,.codex,.gemini,.windsurf,.continue,.mcp.json}"
    reason: Editors and agents run commands named in these settings. Show the user the change, for them to make.

  - id: protect-start-up-files
    effect: block
    write:
      - "**/{.envrc,.profile,.bashrc,.bash_profile,.bash_login,.bash_logout,.bash_aliases}"
      - "**/{.zshrc,.zshenv,.zprofile,.zlogin,.config/fish,.config/autostart,.config/systemd}"
      - "**/.cargo/{config,config.toml}"
    reason: Shells and build tools run this file by themselves. Show the user the change, for them to make.

  - id: protect-hooks-and-ci
    effect: block
    write:
      - "**/{.husky,.githooks,.pre-commit-config.yaml,lefthook.yml,.lefthook.yml}"
      - "**/{.github,.gitea,.forgejo}/{workflows,actions}"
      - "**/{.gitlab-ci.yml,.circleci,.buildkite,.travis.yml,Jenkinsfile,azure-pipelines.yml}"
    reason: Hooks and CI run this file with the user's credentials. Show the user the change, for them to make.
