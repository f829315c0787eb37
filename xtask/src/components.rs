//! Builds the committed Wasm components, to the same bytes wherever the checkout is.

use crate::toolchain::{TARGET, Toolchain};
use crate::{Result, run};
use std::path::{Path, PathBuf};
use std::{env, fs};

/// A crate of `tools-wasm`, and where its build is committed.
struct Component {
    name: &'static str,
    folder: &'static str,
    /// Whether its manifest is committed beside it, so that its tools can be listed without compiling it.
    with_manifest: bool,
}

const COMPONENTS: [Component; 6] = [
    Component { name: "validator", folder: "runtime/components", with_manifest: false },
    Component { name: "files", folder: "runtime/components", with_manifest: true },
    Component { name: "grep", folder: "runtime/components", with_manifest: true },
    Component { name: "fetch", folder: "runtime/components", with_manifest: true },
    Component { name: "hostile", folder: "tests/components", with_manifest: false },
    Component { name: "wordcount", folder: "tests/components", with_manifest: false },
];

const CODEGEN_FLAGS: [&str; 5] = [
    "-Clinker=wasm-component-ld",
    "-Ctarget-feature=+simd128",
    // With the stack at the bottom of memory, an overflow traps instead of overwriting data.
    "-Clink-arg=--stack-first",
    "-Clink-arg=-zstack-size=262144",
    // Growing memory costs the host system calls, so there is room from the start for a small call.
    "-Clink-arg=--initial-heap=65536",
];

/// Rebuilds the named components, or all of them, and rewrites the committed files that differ.
pub fn update(names: &[&str]) -> Result<()> {
    for (path, bytes) in stale_files(names)? {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(&path, &bytes)?;
        eprintln!("wrote {} ({} bytes)", path.display(), bytes.len());
    }
    Ok(())
}

/// Rebuilds the named components, or all of them, and fails if a committed file differs.
pub fn check(names: &[&str]) -> Result<()> {
    let stale: String =
        stale_files(names)?.iter().map(|(path, _)| format!("\n  {}", path.display())).collect();
    if !stale.is_empty() {
        return Err(format!("these differ from a fresh build; run `cargo xtask components`:{stale}").into());
    }
    Ok(())
}

/// Each committed file that is out of date, with what it should hold.
fn stale_files(names: &[&str]) -> Result<Vec<(PathBuf, Vec<u8>)>> {
    let known = COMPONENTS.map(|component| component.name);
    if let Some(name) = names.iter().find(|name| !known.contains(name)) {
        return Err(format!("there is no component {name}; choose from {}", known.join(", ")).into());
    }
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().ok_or("xtask has no parent folder")?;
    let (sources, scratch) = (root.join("tools-wasm"), root.join("target/components"));
    let toolchain = Toolchain::find(&scratch)?;
    run(toolchain.cargo()?.current_dir(&sources).args(["fetch", "--locked"]))?;
    let flags = rust_flags(root, &toolchain)?;

    let mut files = Vec::new();
    for Component { name, folder, with_manifest } in COMPONENTS {
        if !names.is_empty() && !names.contains(&name) {
            continue;
        }
        // One at a time, so that no component gets the features that another asks of a shared dependency.
        let mut cargo = toolchain.cargo()?;
        cargo.current_dir(&sources).env("CARGO_ENCODED_RUSTFLAGS", &flags).env("CARGO_TARGET_DIR", &scratch);
        run(cargo.args([
            "build",
            "--release",
            "--locked",
            "--target",
            TARGET,
            "-p",
            &format!("paperclip-{name}"),
        ]))?;

        let built = scratch.join(TARGET).join(format!("release/paperclip_{name}.wasm"));
        let committed = root.join(folder).join(name);
        files.push((committed.with_extension("wasm"), fs::read(built)?));
        if with_manifest {
            files.push((
                committed.with_extension("json"),
                fs::read(sources.join(name).join("manifest.json"))?,
            ));
        }
    }
    files.retain(|(path, bytes)| !fs::read(path).is_ok_and(|committed| committed == *bytes));
    Ok(files)
}

/// Panic messages name source files, so every folder that sources come from gets a fixed name. The last match wins.
fn rust_flags(root: &Path, toolchain: &Toolchain) -> Result<String> {
    let standard_library =
        (toolchain.prefix.join("lib/rustlib/src/rust"), format!("/rustc/{}", toolchain.commit));
    let mut renames = vec![(root.to_owned(), "/paperclip".to_owned()), standard_library];
    let cargo_home =
        env::var_os("CARGO_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cargo")));
    for registry in fs::read_dir(cargo_home.ok_or("set $CARGO_HOME")?.join("registry/src"))? {
        renames.push((registry?.path(), "/crates".to_owned()));
    }
    let remaps = renames.iter().map(|(from, to)| format!("--remap-path-prefix={}={to}", from.display()));
    Ok(CODEGEN_FLAGS.map(String::from).into_iter().chain(remaps).collect::<Vec<_>>().join("\x1f"))
}
