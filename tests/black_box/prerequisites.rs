//! The other programs that tests run: those that `scripts/test` installed, or else the system's.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::harness::repository;

pub fn folder() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("prerequisites")
}

/// The same `PATH` as scripts/prerequisites.sh checks, and then the MCP servers that it installs.
pub fn path() -> String {
    let own = ["python", "go", "openssl", "chromium", "node"]
        .map(|name| format!("{}/{name}/bin", folder().display()));
    let servers = [folder().join("mcp-servers/bin"), repository().join("tests/mcp-client/node_modules/.bin")];
    format!("{}:/usr/bin:/bin:{}", own.join(":"), servers.map(|it| it.display().to_string()).join(":"))
}

/// A program with an environment of its own. Panics if it is not installed.
pub fn command(program: &str) -> Command {
    let is_installed = path().split(':').any(|folder| Path::new(folder).join(program).exists());
    assert!(is_installed, "this test needs {program}, which scripts/test installs");
    let mut command = Command::new(program);
    command.env_clear().env("PATH", path());
    command
}
