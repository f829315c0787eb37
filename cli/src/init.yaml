# Paperclip's settings for this project. Paths are relative to this file.
version: 1

# The folder that tools work in, and that the policy's globs start from.
workspace: .

# The rules: a file, a folder of files, or a list of those.
policy: policy.yaml

# Your own tools, beside the built-in ones, and limits for either kind.
# tools:
#   wordcount: { wasm: tools/wordcount.wasm }
#   grep: { limits: { wall_time: 30s } }
