//! `tool new`, and the page that takes its projects to a run, followed with the real toolchains.

use std::env::consts::ARCH;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use crate::harness::{ALLOW_ALL, Output, Project, binary, repository};
use crate::prerequisites;
use crate::reader::{Reader, page};

const PLAIN_WASM: &str = "wasm32-unknown-unknown";
const LANGUAGES: [&str; 3] = ["Rust", "Python", "JavaScript"];

#[test]
fn a_rust_tool_is_made_by_following_the_page() {
    follow("Rust");
}

#[test]
fn a_javascript_tool_is_made_by_following_the_page() {
    follow("JavaScript");
}

#[test]
fn a_python_tool_is_made_by_following_the_page() {
    follow("Python");
}

#[test]
fn pythons_type_hints_become_a_manifest_or_a_clear_error() {
    let mut python = Command::new(prerequisites::folder().join("tools/bin/python"));
    python.arg("-B").arg(repository().join("tests/templates/type_hints.py"));
    let output = Output::of(python.env("PYTHONPATH", repository().join("cli/templates/python")), "");
    assert_eq!(output.code, 0, "{output:?}");
}

#[test]
fn a_derived_manifest_narrows_the_call_and_holds_the_tool_to_reading() {
    let project = Project::new(ALLOW_ALL).with_settings("tools: { wordcount: { wasm: wordcount.wasm } }");
    project.write("wordcount.wasm", fs::read(repository().join("tests/components/wordcount.wasm")).unwrap());
    project.write("a.txt", "one two\nthree");
    assert_eq!(project.call("wordcount", json!({"path": "a.txt"}))["output"], json!({"content": "3"}));
    assert_eq!(project.call("wordcount", json!({"path": "../outside/secret.txt"}))["status"], "blocked");

    let listed = project.cli(&["tool", "list", "--json"], "").json();
    let tool = listed["tools"].as_array().unwrap().iter().find(|tool| tool["name"] == "wordcount").unwrap();
    assert_eq!((&tool["paths"], &tool["read_only"]), (&json!({"path": "read"}), &json!(true)));
}

#[test]
fn a_new_project_overwrites_nothing() {
    let project = Project::empty();
    project.write("file", "mine");
    project.write("full/tool.py", "mine");
    fs::create_dir(project.path("linked")).unwrap();
    std::os::unix::fs::symlink("../../outside", project.path("linked/paperclip")).unwrap();
    let before = project.snapshot();
    for folder in ["file", "full", "linked", "."] {
        let output = project.cli(&["tool", "new", "shout", folder, "--lang", "python"], "");
        assert!(output.code == 2 && output.stderr.contains(folder), "{output:?}");
        assert_eq!(project.snapshot(), before);
    }
}

#[test]
fn a_name_that_a_template_cannot_hold_is_refused() {
    let project = Project::empty();
    let before = project.snapshot();
    for name in ["", "../up", "a\"b", "a b", "7up", "Shout", "é", &"a".repeat(65)] {
        let output = project.cli(&["tool", "new", name, "--lang", "rust"], "");
        assert!(output.code == 2 && output.stderr.contains("a name starts with a letter"), "{output:?}");
    }
    assert_eq!(project.snapshot(), before);
}

#[test]
fn the_next_steps_fit_the_name_and_the_folder() {
    let project = Project::empty();
    let made =
        project.cli(&["tool", "new", "word-count", "my tools/a", "--lang", "rust", "--json"], "").json();
    assert_eq!(made["build"], "(cd 'my tools/a' && cargo build --release)");
    assert_eq!(made["add"], "paperclip tool add 'my tools/a/target/wasm32-wasip2/release/word_count.wasm'");
    for path in made["created"].as_array().unwrap() {
        assert!(!project.read(path.as_str().unwrap()).contains("TOOL_NAME"), "{path}");
    }
}

/// Reads the page as someone does who skips the other languages.
fn follow(language: &str) {
    for cache in ["wheels", "npm/cache"] {
        assert!(prerequisites::folder().join(cache).is_dir(), "this test needs what scripts/test installs");
    }
    let (mut page, mut reader) = (page("writing-tools"), Reader::new());
    if rust_without_wasi().is_some() {
        page = page
            .replace("wasm32-wasip2", PLAIN_WASM)
            .replace("std::fs::read_to_string(", "files::read_text(&");
    }
    assert!(page.contains(&format!("\n## {language}\n")));
    reader.shell = with_toolchains;
    let (steps, _) = page.split_once("\n## The manifest\n").unwrap();
    for section in steps.split("\n## ") {
        let title = section.lines().next().unwrap();
        if title == language || !LANGUAGES.contains(&title) {
            reader.read(section);
        }
    }

    let project = reader.project;
    project.write("notes/windows.txt", "\u{feff}caf\u{e9}\r\n");
    project.write("windows.json", project.read("plan.json").replace("news", "windows"));
    assert_eq!(with_toolchains(&project, "paperclip run windows.json").code, 0);
    assert_eq!(project.read("notes/windows.loud"), "\u{feff}CAF\u{c9}\r\n");

    let made = project.cli(&["tool", "new", "shout", "again", "--lang", "js", "--json"], "").json();
    project.write("policy.yaml", format!("version: 1\nrules:\n{}", made["rule"].as_str().unwrap()));
    let output = with_toolchains(&project, "rm notes/news.loud && paperclip run plan.json");
    assert!(output.stdout.starts_with("previewed") && output.stdout.contains("+WE LAUNCH"), "{output:?}");
    project.assert_log_verifies();
}

/// What scripts/test installs where rustup cannot get the WASI target.
fn rust_without_wasi() -> Option<PathBuf> {
    Some(prerequisites::folder().join("guest-rust")).filter(|folder| folder.is_dir())
}

/// The toolchains keep this user's settings, such as its registries, but none that were made for building Paperclip.
pub fn with_toolchains(project: &Project, script: &str) -> Output {
    let mut shell = Command::new("bash");
    shell.args(["-euo", "pipefail", "-c", script]).current_dir(&project.workspace);
    for (name, _) in std::env::vars_os() {
        let ours = ["CARGO_BUILD_", "CARGO_ENCODED_", "CARGO_TARGET_", "PAPERCLIP_", "RUSTC", "RUSTFLAGS"];
        if ours.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            shell.env_remove(name);
        }
    }
    shell.env_remove("RUSTUP_TOOLCHAIN");

    let (own, inherited) = (prerequisites::folder(), std::env::var("PATH").unwrap());
    let mut first = vec![binary().with_file_name(""), own.join("tools/bin"), own.join("node/bin")];
    if let Some(rust) = rust_without_wasi() {
        first.extend([rust.join("bin"), rust.join(format!("lib/rustlib/{ARCH}-unknown-linux-gnu/bin"))]);
        shell.env("CARGO_BUILD_TARGET", PLAIN_WASM).env("RUSTFLAGS", "-Clinker=wasm-component-ld");
    }
    first.extend(std::env::split_paths(&inherited).find(|folder| folder.join("rustup").exists()));
    shell.env(
        "PATH",
        std::env::join_paths(first.into_iter().chain(std::env::split_paths(&inherited))).unwrap(),
    );

    // No two builds of a Python or JavaScript component are the same, so they would fill the shared compile cache.
    shell.env("PAPERCLIP_CACHE", project.root.join("cache")).env("PAPERCLIP_STATE", &project.state);
    shell.env("CARGO_BUILD_BUILD_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("tool-build"));
    shell.env("PIP_NO_INDEX", "1").env("PIP_FIND_LINKS", own.join("wheels"));
    shell.env("npm_config_cache", own.join("npm/cache")).env("npm_config_prefer_offline", "true");
    Output::of(shell.env("npm_config_audit", "false"), "")
}
