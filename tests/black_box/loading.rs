//! A file that is no tool is a clear error, and a damaged compile cache mends itself.

use std::fs;

use serde_json::json;

use crate::harness::{self, ALLOW_ALL, Output, Project, repository};

#[test]
fn a_file_that_is_no_tool_is_refused_with_its_cause_before_any_compiling() {
    let hostile = fs::read(repository().join("tests/components/hostile.wasm")).unwrap();
    let wat = |text: &str| wat::parse_str(text).unwrap();
    let importing =
        |name: &str| wat(&format!(r#"(component (import "{name}" (instance (export "f" (func)))))"#));
    let other_world = r#"(component
        (core module $m (memory (export "m") 1) (func (export "f") (result i32) i32.const 0))
        (core instance $i (instantiate $m))
        (func $f (result string) (canon lift (core func $i "f") (memory (core memory $i "m"))))
        (export "describe" (func $f)) (export "call" (func $f)))"#;
    let cases = [
        (Vec::new(), "the file is empty"),
        (b"#!/bin/sh\n".to_vec(), "not a binary WebAssembly file"),
        (hostile[..hostile.len() / 2].to_vec(), "cut off"),
        (hostile[..6].to_vec(), "cut off"),
        (wat("(module (func (result i32)))"), "not valid WebAssembly"),
        (wat("(module)"), "core module with no `_start`"),
        (wat(r#"(module (func (export "_start")))"#), "does not fit WASI preview 1"),
        (wat(r#"(module (import "env" "log" (func)) (func (export "_start")))"#), "`env#log`"),
        (wat("(component)"), "exports no function"),
        (wat(other_world), "another version of the world"),
        (
            importing("paperclip:tool/files@0.9.0"),
            "`paperclip:tool/files@0.9.0` (Paperclip offers version 0.1.x)",
        ),
        (importing("wasi:cli/stdout@0.3.0"), "offers version 0.2.x"),
        (importing("wasi:http/incoming-handler@0.2.0"), "Paperclip does not offer it"),
        (importing("acme:db/query"), "`acme:db/query` (Paperclip does not offer it)"),
    ];
    let project = Project::new(ALLOW_ALL).with_hostile(&[("counter", "")]);
    let cache = project.root.join("cache");
    let assert_refused = |cause: &str| {
        let mut command = project.command(&["policy", "lint", "--json"]);
        let output = Output::of(command.env("PAPERCLIP_CACHE", &cache), "");
        assert!(
            output.code == 2 && output.stdout.contains("paperclip.yaml:5: tool `counter`: "),
            "{output:?}"
        );
        assert!(output.stdout.contains(cause), "{cause}: {output:?}");
    };
    for (bytes, cause) in cases {
        project.write("hostile.wasm", bytes);
        assert_refused(cause);
    }
    fs::File::create(project.path("hostile.wasm")).unwrap().set_len(1 << 30).unwrap();
    assert_refused("larger than 64");
    assert!(fs::read_dir(cache).unwrap().all(|entry| entry.unwrap().path().extension().unwrap() != "tool"));
}

#[test]
fn a_mistake_in_a_tools_settings_names_its_place() {
    for (settings, expected) in [
        ("sha256: abc", "paperclip.yaml:5:42: a SHA-256 is 64"),
        ("input_schema: { type: string }", "paperclip.yaml:5:48: a tool's arguments"),
        (
            "output_schema: { type: object, required: 3 }",
            "paperclip.yaml:5: tool `counter`: its output schema",
        ),
        ("args: [-v]", "paperclip.yaml:5: tool `counter`: it is not a command"),
        ("export: nothing", "no tool `nothing`; set `export` to one of"),
        ("paths: { file: read }", "`file`, which is not among"),
    ] {
        let project = Project::new(ALLOW_ALL).with_hostile(&[("counter", settings)]);
        for _ in 0..2 {
            let (code, report) = project.run(&json!([]));
            assert!(code == 2 && report["error"]["message"].as_str().unwrap().contains(expected), "{report}");
        }
    }
}

#[test]
fn fields_that_do_not_go_together_are_refused_where_they_stand() {
    for (entry, expected) in [
        ("command: ls -l", "3:17: there is no shell"),
        ("command: [ls -l]", "3:17: there is no shell"),
        ("mcp: node server.js", "3:13: there is no shell"),
        ("mcp: []", "there is no program"),
        ("mcp: 'ws://localhost/'", "no URL of a server"),
        ("mcp: 'https://me:pw@localhost/'", "under `secrets`"),
        ("mcp: 'https://localhost/', headers: { Authorization: x }", "under `secrets`"),
        ("mcp: 'https://localhost/', env: { A: b }", "`env` is for a program"),
        ("mcp: 'https://localhost/', limits: { memory: 1GiB }", "`memory` cannot be enforced"),
        ("mcp: [a], command: [a]", "`mcp` cannot go with `command`"),
        ("wasm: a, command: [a]", "`command` cannot go with `wasm`"),
        ("mcp: [a], args: [b]", "in its own list"),
        ("mcp: [a], headers: { A: b }", "`headers` is for a server"),
        ("mcp: [a], read_only: true", "move it under `tools:"),
        ("mcp: [a], limits: { fuel: 1 }", "`fuel` counts Wasm"),
        ("mcp: [a], runtime: [..]", "holds the whole workspace"),
        ("mcp: [a], env: { 'A=B': c }", "cannot be a variable"),
        ("command: [a], tools: {}", "`tools` is for the tools of a server"),
        ("runtime: [lib]", "`runtime` is for a program"),
        ("export: a", "add `wasm`"),
    ] {
        let project = Project::new(ALLOW_ALL);
        project.write("paperclip.yaml", format!("version: 1\ntools:\n  x: {{ {entry} }}\n"));
        let (code, report) = project.run(&json!([]));
        let message = report["error"]["message"].as_str().unwrap_or_default();
        assert!(code == 2 && message.starts_with("paperclip.yaml:3:"), "{entry}: {report}");
        assert!(message.contains(expected), "{entry}: {report}");
    }
}

#[test]
fn a_damaged_compile_cache_mends_itself() {
    let project = Project::new(ALLOW_ALL).with_hostile(&[("counter", "")]);
    assert_eq!(project.call("counter", json!({}))["status"], "done");
    let digest = project.records("verdict")[0]["tool_digest"].as_str().unwrap().to_owned();

    let (cache, mut damaged) = (project.root.join("cache"), Vec::new());
    fs::create_dir(&cache).unwrap();
    for entry in fs::read_dir(harness::cache()).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if name.starts_with(&digest) || name.ends_with(".validator") {
            let whole = fs::read(entry.path()).unwrap();
            fs::write(cache.join(&name), &whole[..whole.len() / 2]).unwrap();
            damaged.push((cache.join(name), whole.len() as u64));
        }
    }

    let mut command = project.command(&["run", "--json", "-"]);
    let output = Output::of(command.env("PAPERCLIP_CACHE", &cache), r#"{"tool": "counter", "args": {}}"#);
    assert_eq!(output.json()["calls"][0]["output"]["count"], 1, "{output:?}");
    // The shared cache may also hold the files of other builds, which stay as they are.
    damaged.retain(|(path, length)| fs::metadata(path).unwrap().len() == *length);
    let mut mended: Vec<_> = damaged.iter().map(|(path, _)| path.extension().unwrap()).collect();
    mended.sort();
    assert_eq!(mended, ["offer", "tool", "validator"]);
}

#[test]
fn a_blank_setting_is_an_error_and_not_its_default() {
    for setting in [
        "policy:",
        "workspace:",
        "keys: { log: }",
        "tools: { grep: { paths: } }",
        "tools: { grep: { limits: { fuel: } } }",
    ] {
        let project = Project::new(ALLOW_ALL);
        project.write("paperclip.yaml", format!("version: 1\n{setting}\n"));
        let (code, report) = project.run(&json!([]));
        let message = report["error"]["message"].as_str().unwrap_or_default();
        assert!(
            code == 2 && message.starts_with("paperclip.yaml:2:") && message.contains("blank"),
            "{setting} {report}"
        );
    }
}
