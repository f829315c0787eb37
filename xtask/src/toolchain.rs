//! Finds or installs the one Rust toolchain that the committed components are built with.

use crate::{Result, run};
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The target of the components. Unlike the WASI targets, it adds no imports of its own.
pub const TARGET: &str = "wasm32-unknown-unknown";

const VERSION: &str = "1.96.0";
const PREFIX_VARIABLE: &str = "PAPERCLIP_GUEST_RUST";

/// A Rust installation of the pinned version, with the Wasm target.
pub struct Toolchain {
    /// The folder that holds its `bin` and `lib`.
    pub prefix: PathBuf,
    /// The commit of the compiler, which the paths of the standard library's sources include.
    pub commit: String,
    host: String,
}

impl Toolchain {
    /// Takes the toolchain from `$PAPERCLIP_GUEST_RUST`, rustup or conda-forge, which installs into `scratch`.
    pub fn find(scratch: &Path) -> Result<Self> {
        if let Some(prefix) = env::var_os(PREFIX_VARIABLE) {
            return Self::at(&std::path::absolute(prefix)?)
                .map_err(|error| format!("${PREFIX_VARIABLE}: {error}").into());
        }
        let prefix = scratch.join(format!("rust-{VERSION}"));
        Self::at(&prefix).or_else(|_| Self::with_rustup()).or_else(|_| Self::with_micromamba(&prefix)).map_err(|error| {
            format!("{error}\nInstall rustup or micromamba, or set ${PREFIX_VARIABLE} to a Rust {VERSION} with {TARGET}.")
                .into()
        })
    }

    /// Its cargo, with none of the caller's settings that could change what is built.
    pub fn cargo(&self) -> Result<Command> {
        let mut cargo = Command::new(self.prefix.join("bin/cargo"));
        for (name, _) in env::vars_os() {
            let prefixes = [
                "CARGO_BUILD_",
                "CARGO_INCREMENTAL",
                "CARGO_PROFILE_",
                "CARGO_TARGET_",
                "RUSTC",
                "RUSTFLAGS",
            ];
            if prefixes.iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes())) {
                cargo.env_remove(name);
            }
        }
        let linkers = self.prefix.join("lib/rustlib").join(&self.host).join("bin");
        let inherited = env::var_os("PATH").unwrap_or_default();
        let path = env::join_paths([linkers].into_iter().chain(env::split_paths(&inherited)))?;
        cargo.env("PATH", path).env("RUSTC", self.prefix.join("bin/rustc"));
        Ok(cargo)
    }

    fn at(prefix: &Path) -> Result<Self> {
        let rustc = prefix.join("bin/rustc");
        if fact(&rustc, "release")? != VERSION || !prefix.join("lib/rustlib").join(TARGET).is_dir() {
            return Err(format!("{} is not Rust {VERSION} with {TARGET}", prefix.display()).into());
        }
        Ok(Self { prefix: prefix.into(), commit: fact(&rustc, "commit-hash")?, host: fact(&rustc, "host")? })
    }

    fn with_rustup() -> Result<Self> {
        let installed = || -> Result<Self> {
            let answer =
                Command::new("rustup").args(["run", VERSION, "rustc", "--print", "sysroot"]).output()?;
            let prefix = String::from_utf8(answer.stdout)?;
            if !answer.status.success() {
                return Err(format!("rustup has no Rust {VERSION}").into());
            }
            Self::at(prefix.trim().as_ref())
        };
        installed().or_else(|_| {
            let options = ["--profile", "minimal", "--target", TARGET, "--no-self-update"];
            run(Command::new("rustup").args(["toolchain", "install", VERSION]).args(options))?;
            installed()
        })
    }

    fn with_micromamba(prefix: &Path) -> Result<Self> {
        eprintln!("rustup has no Rust {VERSION} with {TARGET}; installing it from conda-forge");
        let host = fact("rustc".as_ref(), "host")?;
        let packages = ["rust".into(), format!("rust-std-{host}"), format!("rust-std-{TARGET}")];
        let options = ["create", "--yes", "--no-deps", "--channel", "conda-forge", "--prefix"];
        run(Command::new("micromamba")
            .args(options)
            .arg(prefix)
            .args(packages.map(|name| format!("{name}={VERSION}"))))?;
        Self::at(prefix)
    }
}

/// One line of `rustc -vV`.
fn fact(rustc: &Path, name: &str) -> Result<String> {
    let facts = run(Command::new(rustc).arg("-vV"))?;
    let value = facts.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
    Ok(value.ok_or_else(|| format!("{} does not report its {name}", rustc.display()))?.to_owned())
}
