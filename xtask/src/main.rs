//! Chores of the Paperclip repository, run as `cargo xtask`.

mod components;
#[cfg(target_arch = "x86_64")]
mod hot_code;
mod toolchain;

use std::process::{Command, ExitCode, Stdio};

const USAGE: &str =
    "usage: cargo xtask components [--check] [NAME...]\n       cargo xtask hot-code RELEASE_BINARY";

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (flags, words): (Vec<&str>, Vec<&str>) =
        arguments.iter().map(String::as_str).partition(|word| word.starts_with('-'));
    let result = match (words.as_slice(), flags.as_slice()) {
        (["components", names @ ..], []) => components::update(names),
        (["components", names @ ..], ["--check"]) => components::check(names),
        #[cfg(target_arch = "x86_64")]
        (["hot-code", binary], []) => hot_code::update(binary),
        _ => Err(USAGE.into()),
    };
    if let Err(error) = result {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

/// Runs a command, with its diagnostics on our stderr, and returns what it printed.
fn run(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command
        .stderr(Stdio::inherit())
        .output()
        .map_err(|error| format!("cannot run {program}: {error}"))?;
    if !output.status.success() {
        return Err(format!("{program} failed ({})", output.status).into());
    }
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}
