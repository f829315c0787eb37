# Sourced by the other scripts. Installs what is missing: for this user alone where that is possible.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
repository=$PWD
target=${CARGO_TARGET_DIR:-$repository/target}
rust_version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
own=$target/prerequisites
PATH=$own/rust/bin:$own/node/bin:$PATH:$HOME/.cargo/bin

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
  have apt-get && have "${as_root[0]:-env}" ||
    { echo "Install these with your package manager, and run this again: $*" >&2 && exit 2; }
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" apt-get install -y -qq "$@"
}

from_conda_forge() {
  micromamba create --quiet --yes --channel conda-forge --prefix "$own/$1" "${@:2}"
}

install_rustup() {
  have curl || from_system curl ca-certificates
  curl --proto '=https' --silent --show-error --fail https://sh.rustup.rs | sh -s -- -y --no-modify-path "$@"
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
    install_rustup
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

# Runs a program as the tests do, in tests/black_box/prerequisites.rs.
as_tests_do() {
  env -i "PATH=$own/python/bin:$own/go/bin:$own/openssl/bin:$own/chromium/bin:$own/node/bin:/usr/bin:/bin" "$@"
}

tests_have() { as_tests_do sh -c 'command -v "$0"' "$1" >/dev/null; }

# Lets the tests find a program, under the first name, that this user has under any of the names.
lend_to_tests() {
  local name found
  tests_have "$1" && return
  for name; do
    found=$(command -v "$name") || continue
    mkdir -p "$own/$1/bin" && ln -sf "$found" "$own/$1/bin/$1" && return
  done
  return 1
}

# Makes a Python environment of this name, with these packages at the versions in scripts/python-versions.txt.
from_pypi() {
  local folder=$own/$1
  if [ ! -x "$folder/bin/pip" ]; then
    if at_least 3.10 python3 --version && python3 -c 'import ensurepip' 2>/dev/null; then
      python3 -m venv --clear "$folder"
    elif have micromamba; then
      from_conda_forge "$1" python=3.12 pip
    else
      from_system python3-venv
      /usr/bin/python3 -m venv --clear "$folder"
    fi
  fi
  "$folder/bin/pip" install --quiet --disable-pip-version-check --constraint scripts/python-versions.txt "${@:2}"
}

need_python() {
  as_tests_do python3 -c 'import sys, cryptography; assert sys.version_info >= (3, 9)' 2>/dev/null ||
    from_pypi python cryptography
}

# Go, and golang.org/x/mod in a GOPATH. Debian's package of that has its own.
need_go() {
  if ! { lend_to_tests go && at_least 1.19 as_tests_do go version; }; then
    rm -rf "$own/go"
    if have micromamba; then from_conda_forge go go-nocgo=1.24; else from_system golang-go; fi
  fi
  local module=golang.org/x/mod version=v0.7.0
  [ -d "/usr/share/gocode/src/$module/sumdb" ] || [ -d "$own/gopath/src/$module/sumdb" ] && return
  mkdir -p "$own/gopath/src/golang.org/x"
  if ! have apt-get; then
    (cd / && PATH=$own/go/bin:/usr/bin:/bin GOMODCACHE=$own/modules go mod download -modcacherw "$module@$version")
    cp -R "$own/modules/$module@$version" "$own/gopath/src/$module"
  elif (cd "$own" && apt-get download golang-golang-x-mod-dev); then
    dpkg-deb --extract "$own"/golang-golang-x-mod-dev_*.deb "$own/modules"
    cp -R "$own/modules/usr/share/gocode/src/$module" "$own/gopath/src/$module"
  else
    from_system golang-golang-x-mod-dev
  fi
}

# What the projects of `paperclip tool new` build with, at the versions that their templates pin.
need_tool_toolchains() {
  local templates=cli/templates version
  version=$(sed -n 's/^channel = "\(.*\)"/\1/p' $templates/rust/toolchain.toml)
  have rustup || have micromamba || install_rustup --default-toolchain none
  # conda-forge has no WASI target, so with its Rust the test builds for plain Wasm, and does without `std::fs`.
  [ -d "$own/guest-rust" ] ||
    rustup target list --installed --toolchain "$version" 2>/dev/null | grep -x wasm32-wasip2 >/dev/null ||
    rustup toolchain install "$version" --profile minimal --target wasm32-wasip2 --no-self-update ||
    from_conda_forge guest-rust --no-deps "rust=$version" \
      "rust-std-$(uname -m)-unknown-linux-gnu=$version" "rust-std-wasm32-unknown-unknown=$version"

  # The tests install from these two caches.
  from_pypi tools --requirement $templates/python/requirements.txt
  "$own/tools/bin/pip" download --quiet --disable-pip-version-check --dest "$own/wheels" \
    --requirement $templates/python/requirements.txt
  cmp -s $templates/js/package.json "$own/npm/package.json" && return
  rm -rf "$own/npm" && mkdir -p "$own/npm/primer" && cp $templates/js/package.json "$own/npm/primer"
  npm install --prefix "$own/npm/primer" --cache "$own/npm/cache" --no-audit --no-fund
  mv "$own/npm/primer/package.json" "$own/npm" && rm -rf "$own/npm/primer"
}

# The servers that the tests put behind Paperclip, and the official clients.
need_mcp_servers() {
  need_node
  lend_to_tests node
  npm ci --prefix tests/mcp-client --no-audit --no-fund
  from_pypi mcp-servers mcp-server-time
}

need_openssl() {
  lend_to_tests openssl && return
  if have micromamba; then from_conda_forge openssl openssl=3; else from_system openssl; fi
}

need_chromium() {
  lend_to_tests chromium chromium-browser google-chrome || from_system chromium
}
