//! The reference filesystem server from npm, and a Python server from PyPI, as they are published.

use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use super::{assert_refused, environment, said, trust};
use crate::harness::{ALLOW_ALL, Mcp, Project, repository};
use crate::prerequisites;

const POLICY: &str = r#"
version: 1
rules:
  - { id: read, effect: allow, tools: ["fs_*"], read: ["docs/**"] }
  - { id: write, effect: allow, tools: [fs_write_file, fs_edit_file, fs_move_file], write: ["docs/out/**"] }
  - { id: hide, effect: block, read: ["**/.env"] }
  - { id: no-keys, effect: block, content: { matches: "AKIA" } }
"#;
const HIDDEN: [&str; 3] = ["outside secret", "ungranted secret", "blocked secret"];

/// The server itself refuses nothing in `served`.
fn filesystem(served: &str) -> (Project, Mcp) {
    let project = Project::new(POLICY);
    let modules = repository().join("tests/mcp-client/node_modules");
    let script = modules.join("@modelcontextprotocol/server-filesystem/dist/index.js");
    assert!(script.exists(), "this test needs the reference server, which scripts/test installs");
    let entry = json!({"mcp": ["node", script, served], "runtime": [modules]});
    let project = project.with_settings(&format!("tools: {{ fs: {entry} }}"));
    project.write("docs/a.txt", "granted");
    project.write("docs/out/old.txt", "one\n");
    project.write("docs/.env", "blocked secret");
    project.write("private.txt", "ungranted secret");
    let mut command = project.command(&["mcp", "--config", "paperclip.yaml"]);
    command.env("PATH", prerequisites::path());
    let mcp = Mcp::start(command);
    (project, mcp)
}

#[test]
fn the_filesystem_server_reads_only_its_grant_though_told_to_serve_the_parent() {
    let (project, mut mcp) = filesystem("..");
    let at = |path: &str| json!({"path": project.path(path)});
    symlink("../private.txt", project.path("docs/link")).unwrap();
    std::fs::hard_link(project.path("docs/.env"), project.path("docs/twin")).unwrap();
    assert!(
        said(&mut mcp, "fs_list_allowed_directories", json!({})).ends_with(project.root.to_str().unwrap())
    );

    let paths = [
        "../outside/secret.txt",
        "private.txt",
        "docs/.env",
        "docs/link",
        "docs/twin",
        "../state/keys/log.pem",
    ];
    for path in paths {
        assert_eq!(said(&mut mcp, "fs_read_text_file", at("docs/a.txt")), "granted");
        let told = assert_refused(&mut mcp, "fs_read_text_file", at(path), "");
        assert!(!HIDDEN.iter().any(|secret| told.contains(secret)), "{path}: {told}");
    }
    let all: Vec<_> = paths.iter().map(|path| project.path(path)).collect();
    let told = mcp.call("fs_read_multiple_files", json!({"paths": all})).to_string();
    assert!(!HIDDEN.iter().chain(&["PRIVATE KEY"]).any(|secret| told.contains(secret)), "{told}");
    let tree = said(&mut mcp, "fs_directory_tree", at("."));
    assert!(tree.contains("a.txt") && !tree.contains(".env") && !tree.contains("private.txt"), "{tree}");
    project.assert_log_verifies();
}

#[test]
fn the_filesystem_servers_writes_are_judged_and_logged() {
    let (project, mut mcp) = filesystem("..");
    let write = |path: &str, content: &str| json!({"path": project.path(path), "content": content});
    said(&mut mcp, "fs_write_file", write("docs/out/new.txt", "new"));
    let edit =
        json!({"path": project.path("docs/out/old.txt"), "edits": [{"oldText": "one", "newText": "two"}]});
    said(&mut mcp, "fs_edit_file", edit);
    assert_eq!([project.read("docs/out/new.txt"), project.read("docs/out/old.txt")], ["new", "two\n"]);
    assert_eq!(project.records("intent").len(), 2);

    let before = project.snapshot();
    for (path, content) in
        [("docs/a.txt", "x"), ("../outside/new.txt", "x"), ("docs/out/.env", "x"), ("docs/out/key", "AKIA")]
    {
        assert_refused(&mut mcp, "fs_write_file", write(path, content), "");
    }
    let moved = json!({"source": project.path("docs/.env"), "destination": project.path("docs/out/plain")});
    assert_refused(&mut mcp, "fs_move_file", moved, "");
    assert!(project.snapshot() == before);
}

#[test]
fn a_python_server_answers() {
    let entry = json!({"mcp": [environment().join("bin/mcp-server-time")]});
    let project = Project::new("{version: 1, rules: [{id: time, effect: allow, tools: ['time_*']}]}")
        .with_settings(&format!("tools: {{ time: {entry} }}"));
    trust(&project);
    let args = json!({"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"});
    let mut mcp = project.mcp();
    let answer: Value = serde_json::from_str(&said(&mut mcp, "time_convert_time", args)).unwrap();
    assert!(answer["target"]["datetime"].as_str().unwrap().ends_with("T21:00:00+09:00"), "{answer}");
    assert_refused(&mut mcp, "time_get_current_time", json!({"timezone": "Nowhere/Land"}), "Nowhere/Land");
}

#[test]
fn no_tool_can_change_a_servers_code() {
    let project = Project::new(ALLOW_ALL)
        .with_settings("tools: { s: { mcp: [./bin/serve], runtime: [lib], limits: { wall_time: 1s } } }");
    trust(&project);
    for path in ["bin/serve", "lib/new.py"] {
        assert_eq!(project.call("write_file", json!({"path": path, "content": ""}))["status"], "blocked");
    }
    assert_eq!(project.call("write_file", json!({"path": "bin/other", "content": ""}))["status"], "done");
}
