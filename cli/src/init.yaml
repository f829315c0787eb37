# Paperclip's settings for this project. Paths are relative to this file.
version: 1

# The folder that tools work in, and that the policy's globs start from.
workspace: .

# The rules: a file, a folder of files, or a list of those.
policy: policy.yaml

# A candidate policy to run beside that one. It decides nothing, and the log notes where it differs.
# shadow_policy: candidate.yaml

# How long a call that an `ask` holds waits, and whether an MCP client may put the question.
# approvals: { expire_after: 1h, ask_through_client: true }

# How long, and how much, is kept for `paperclip undo`.
# undo: { keep_for: 7d, keep_at_most: 256MiB }

# Values that are added to requests as headers, and that no tool or model sees.
# secrets:
#   github: { env: GITHUB_TOKEN, host: api.github.com, header: Authorization, format: "Bearer {}" }

# Your own tools, beside the built-in ones, and limits for either kind.
# tools:
#   wordcount: { wasm: tools/wordcount.wasm }
#   grep: { limits: { wall_time: 30s } }
