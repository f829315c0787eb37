//! Digests the built-in components, so that no start-up has to.

use sha2::{Digest, Sha256};

fn main() -> std::io::Result<()> {
    for name in ["fetch", "files", "grep", "validator"] {
        let path = format!("components/{name}.wasm");
        println!("cargo::rerun-if-changed={path}");
        println!("cargo::rustc-env=DIGEST_OF_{name}={}", hex::encode(Sha256::digest(std::fs::read(path)?)));
    }
    Ok(())
}
