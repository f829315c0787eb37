# data-analysis: the agent reads data and writes results. It cannot change the data, and needs a
# person's approval for anything but tables and text. Email addresses and some ID numbers are redacted
# from what it reads. That stops accidents only: names and addresses show, and a search can still test
# a guess at what was redacted. Block `read` on the files that it must not learn from.
#
# Nothing runs unless a rule permits it, and the strictest rule that matches wins (block, dry-run,
# ask, allow). After an edit, run `paperclip policy lint` and `paperclip policy test`.
version: 1

lists:
  readers: [read_file, read_text_file, read_media_file, read_multiple_files, get_file_info, grep,
    search_files, directory_tree, list_directory, list_directory_with_sizes, list_allowed_directories]
  editors: [write_file, edit_file, create_directory, move_file, delete]

# Fit these to your project.
paths:
  data: ["data/**"]
  restricted: ["data/restricted/**"]
  results: ["output/**", "reports/**"]
  scripts: ["analysis/**"]

rules:
  - id: read-the-project
    effect: allow
    tools: $readers
    read: ["**"]

  - id: write-results
    effect: allow
    tools: $editors
    write: $results

  - id: keep-data-intact
    effect: block
    write: $data
    reason: The source data is never changed. Write a cleaned copy under output/.

  # `ask` holds the changes until a person answers: see `paperclip approvals list`.
  - id: review-scripts
    effect: ask
    tools: $editors
    write: $scripts
    reason: Someone will run this script outside the sandbox.

  # A `!` glob would also ask about each new folder on the way to a table.
  - id: review-other-results
    effect: ask
    tools: [write_file, edit_file, move_file]
    write: $results
    when: '!(has(args.destination) ? args.destination : args.path).matches("[.](csv|tsv|json|jsonl|md|txt)$")'
    reason: This is not a table or plain text, so it may be something that runs.

  # This lasts for the rest of the session. `paperclip session new` starts another.
  - id: review-results-from-restricted-data
    effect: ask
    tools: $editors
    write: $results
    after: { read: $restricted }
    reason: This session has read restricted data, which the result may reveal.

  - id: ask-before-recursive-deletes
    effect: ask
    tools: [delete]
    args: { recursive: true }
    reason: A recursive delete takes everything in the folder.

  # A cell that starts with `=` or `@`, or with a sign and then has a call or a link, as in `+1+SUM(`.
  - id: no-spreadsheet-formulas
    effect: block
    write: ["**/*.{csv,tsv}"]
    content: { matches: '(^|[,;\t])\x{feff}?("?[=@]|[+-][^,;\t\r\n]*[(|!]|"[+-][^"]*[(|!])' }
    reason: A spreadsheet would run this cell as a formula. Write its value instead.

  # A session lasts until someone starts another, so the budget has a window.
  - id: limit-bytes-written
    effect: block
    budget: { bytes_written: 25MiB, per: 10m }

  - id: stop-loops
    effect: block
    repeats: 10
    reason: You have made this same call 10 times in a row. Try something else, or ask the user.

  # Patterns catch accidents, and miss what has no fixed shape, such as names. Add your own identifiers.
  - id: redact-email-addresses
    effect: redact
    result: { matches: '[A-Za-z0-9._%+-]+@[A-Za-z0-9-]+(\.[A-Za-z0-9-]+)+' }

  # US Social Security numbers, and card numbers written in groups of four.
  - id: redact-id-numbers
    effect: redact
    result: { matches: '\b([0-9]{3}-[0-9]{2}-[0-9]{4}|([0-9]{4}[ -]){3}[0-9]{4})\b' }

  # This catches a token left in an ordinary file. To keep a whole file from the agent, block `read`.
  - id: redact-secrets
    effect: redact
    result: { secrets: true }

  # An agent that rewrites a file from a redacted copy would put the marker in place of the real text.
  - id: keep-redacted-text
    effect: block
    content: { matches: '\[redacted by rule ' }
    reason: That marker stands for a value that you were not shown. Leave the field out, or use edit_file on the lines around it.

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
