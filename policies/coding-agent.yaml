# coding-agent: the agent edits source freely. A person approves what changes how the project is
# built, what steers agents, and any unusual amount of change.
#
# Nothing runs unless a rule permits it, and the strictest rule that matches wins (block, dry-run,
# ask, allow). After an edit, run `paperclip policy lint` and `paperclip policy test`.
version: 1

lists:
  readers: [read_file, read_text_file, read_media_file, read_multiple_files, get_file_info, grep,
    search_files, directory_tree, list_directory, list_directory_with_sizes, list_allowed_directories]
  editors: [write_file, edit_file, create_directory, move_file, delete]

paths:
  # The next build or install runs what these say. Unlike a block, an `ask` minds letter case.
  build_files:
    - "**/{Makefile,makefile,GNUmakefile,*.mk,justfile,Justfile,.justfile,CMakeLists.txt,*.cmake}"
    - "**/{Dockerfile*,*.Dockerfile,Containerfile}"
    - "**/{compose,docker-compose}*.{yaml,yml}"
    - "**/{package.json,.yarnrc,.yarnrc.yml,.pnpmfile.*,pnpm-workspace.yaml}"
    - "**/{Cargo.toml,build.rs,go.mod,Gemfile,Rakefile}"
    - "**/{pom.xml,mvnw*,*.gradle,*.gradle.kts,gradlew*,gradle.properties,gradle/wrapper/**}"
    - "**/{pyproject.toml,setup.py,setup.cfg,requirements*.txt}"
  # Later sessions follow these, so a planted instruction would outlive this one.
  instructions:
    - "**/{AGENTS,CLAUDE,GEMINI,agents,claude,gemini}{.md,.*.md}"
    - "**/{copilot-instructions.md,.windsurfrules,.clinerules/**,.github/instructions/**,.github/prompts/**}"
  generated:
    - "**/{package-lock.json,pnpm-lock.yaml,yarn.lock,Cargo.lock,go.sum,Gemfile.lock,poetry.lock,uv.lock}"
    - "**/{node_modules,.venv}"

rules:
  - id: read-the-project
    effect: allow
    tools: $readers
    read: ["**"]

  # To narrow this, list folders, such as "src/**" and "tests/**".
  - id: edit-the-project
    effect: allow
    tools: $editors
    write: ["**"]

  # `ask` holds the changes until a person answers: see `paperclip approvals list`.
  - id: review-build-files
    effect: ask
    tools: $editors
    write: $build_files
    reason: This file decides what the build runs and downloads.

  - id: review-instructions
    effect: ask
    tools: $editors
    write: [$instructions, policy.test.yaml]
    reason: This file says what agents should do.

  - id: ask-before-recursive-deletes
    effect: ask
    tools: [delete]
    args: { recursive: true }
    reason: A recursive delete takes everything in the folder.

  - id: leave-generated-files
    effect: block
    write: $generated
    reason: A package manager writes this. Change the manifest, and ask the user to run the install.

  # A session lasts until someone starts another, so each budget has a window.
  - id: ask-after-many-deletes
    effect: ask
    tools: [delete]
    budget: { calls: 20, per: 10m }

  - id: ask-after-many-changes
    effect: ask
    tools: $editors
    budget: { calls: 200, per: 10m }

  # An edit counts as the size of the whole file.
  - id: limit-bytes-written
    effect: block
    budget: { bytes_written: 20MiB, per: 10m }

  - id: stop-loops
    effect: block
    repeats: 10
    reason: You have made this same call 10 times in a row. Try something else, or ask the user.

  # This catches a token left in an ordinary file. To keep a whole file from the agent, block `read`.
  - id: redact-secrets
    effect: redact
    result: { secrets: true }

  # An agent that rewrites a file from a redacted copy would put the marker in place of the real text.
  - id: keep-redacted-text
    effect: block
    content: { matches: '\[redacted by rule ' }
    reason: That marker stands for a secret, which writing it would destroy. Use edit_file on the lines around it.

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
