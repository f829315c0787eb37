# What an agent may do here. Nothing runs unless a rule permits it, and the strictest rule
# that matches wins (block, dry-run, ask, allow), so the order of rules never matters.
#
# Globs are relative to the workspace. `*` stays within one name, `**` crosses folders,
# `{a,b}` is either, and `!` excludes. A block also covers all that lies inside a folder.
version: 1
rules:
  # To narrow this, list tools by name, or folders such as "src/**".
  - id: work-in-the-workspace
    effect: allow
    tools: ["*"]
    read: ["**"]
    write: ["**"]

  # No tool can use the network, and `fetch` is not offered, until a rule has `http`:
  # - { id: read-the-docs, effect: allow, tools: [fetch], http: ["GET https://docs.python.org"] }

  # `ask` holds the changes until a person answers: see `paperclip approvals list`.
  - id: ask-before-recursive-deletes
    effect: ask
    tools: [delete]
    args: { recursive: true }
    reason: A recursive delete takes everything in the folder.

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
