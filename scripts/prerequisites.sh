# Sourced by the other scripts. Installs what is missing: for this user alone where that is possible.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
repository=$PWD
target=${CARGO_TARGET_DIR:-$repository/target}
rust_version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
PATH=$target/prerequisites/rust/bin:$target/prerequisites/node/bin:$PATH:$HOME/.cargo/bin

have() { command -v "$1" >/dev/null; }

# Whether the first version number that a command prints is at least the given one.
at_least() {
  local wanted=$1 found
  shift
  found=$("$@" 2>/dev/null | grep -oE '[0-9]+(\.[0-9]+)+' | head -n 1) || return 1
  printf '%s\n' "$wanted" "$found" | sort --version-sort --check=quiet
}

from_system() {
  local as_root=()
  [ "$(id -u)" = 0 ] || as_root=(sudo)
  have apt-get || { echo "Install these with your package manager, and run this again: $*" >&2 && exit 2; }
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" apt-get install -y -qq "$@"
}

from_conda_forge() {
  micromamba create --quiet --yes --channel conda-forge --prefix "$target/prerequisites/$1" "${@:2}"
}

need_rust() {
  have cc || from_system build-essential
  at_least "$rust_version" cargo --version && return
  echo "Installing Rust $rust_version" >&2
  if have rustup && rustup toolchain install "$rust_version" --no-self-update; then
    export RUSTUP_TOOLCHAIN=$rust_version
  elif have micromamba; then
    from_conda_forge rust --no-deps rust=1.96.0 "rust-std-$(uname -m)-unknown-linux-gnu=1.96.0"
  else
    have curl || from_system curl ca-certificates
    curl --proto '=https' --silent --show-error --fail https://sh.rustup.rs | sh -s -- -y --no-modify-path
    PATH=$HOME/.cargo/bin:$PATH
  fi
  hash -r
}

need_node() {
  at_least 20 node --version && have npm && return
  if have micromamba; then from_conda_forge node 'nodejs>=20'; else from_system nodejs npm; fi
  hash -r
  at_least 20 node --version || { echo "Install Node.js 20 or later, and run this again." >&2 && exit 2; }
}
