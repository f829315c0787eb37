//! Links the code that every start runs into one stretch of the binary.
//!
//! Left among the rest, it has the supervisor and each worker fault in and map most of the file.

use std::env::var;

fn main() {
    println!("cargo::rerun-if-changed=hot-code.ld");
    let is = |name, value| var(name).is_ok_and(|actual| actual == value);
    // Not every linker takes such a script, and Rust's own choice for this target does.
    let chooses_linker = var("RUSTC_LINKER").is_ok()
        || var("CARGO_ENCODED_RUSTFLAGS").is_ok_and(|flags| flags.contains("link"));
    if is("PROFILE", "release")
        && is("TARGET", "x86_64-unknown-linux-gnu")
        && !chooses_linker
        && let Ok(folder) = var("CARGO_MANIFEST_DIR")
    {
        println!("cargo::rustc-link-arg-bins=-T{folder}/hot-code.ld");
    }
}
