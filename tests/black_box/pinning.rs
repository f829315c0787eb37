//! `tool add`, its pins, and what a start does with tools' files.

use std::fs;
use std::time::Duration;

use serde_json::json;

use crate::commands::{ECHO, command};
use crate::harness::{ALLOW_ALL, Output, Project, repository};

fn with_echo(project: Project) -> (Project, String) {
    project.write("tools/echo.wasm", command(ECHO));
    let digest = sha256(&command(ECHO));
    (project, digest)
}

fn sha256(bytes: &[u8]) -> String {
    let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes);
    digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

fn add(project: &Project, more: &[&str]) -> Output {
    project.cli(&[&["tool", "add", "tools/echo.wasm"], more].concat(), "")
}

#[test]
fn adding_keeps_every_other_byte_of_the_configuration() {
    let (project, digest) = with_echo(Project::new(ALLOW_ALL));
    // What is between the marks is added.
    for text in [
        "# Café\nversion: 1 # one«\ntools:\n  echo:\n    wasm: tools/echo.wasm\n    sha256: PIN\n»",
        "version: 1\ntools:\n    # Slow\n    grep:\n        limits: {fuel: 9} # few«\n    echo:\n        wasm: tools/echo.wasm\n        sha256: PIN»\n\n# Rules\npolicy: policy.yaml\n",
        "\u{feff}# é\r\nversion: 1\r\ntools:\r\n  echo:\r\n    wasm: './tools/echo.wasm' # mine«\r\n    sha256: PIN»\r\n  grep: {}\r\n",
        "version: 1\ntools:\n  echo: { wasm: \"tools/echo.wasm\"«, sha256: PIN», read_only: true } # mine\n",
        "version: 1\ntools: {« echo: { wasm: tools/echo.wasm, sha256: PIN } »}\n",
        "version: 1\ntools: {« echo: { wasm: tools/echo.wasm, sha256: PIN },» grep: {} }\n",
        "{\"version\": 1«, \"tools\": { echo: { wasm: tools/echo.wasm, sha256: PIN } }»}\n",
    ] {
        let parts: Vec<_> = text.split(['«', '»']).collect();
        project.write("paperclip.yaml", [parts[0], parts[2]].concat());
        let output = add(&project, &[]);
        assert_eq!(project.read("paperclip.yaml"), parts.concat().replace("PIN", &digest), "{output:?}");
    }
}

#[test]
fn a_tool_runs_once_the_printed_rule_is_in_the_policy() {
    let policy = "version: 1\nrules:\n  - { id: search, effect: allow, tools: [grep], read: ['**'] }\n";
    let (project, _) = with_echo(Project::new(policy));
    let printed = add(&project, &["--name", "say"]).stdout;
    assert!(printed.contains("only once a rule allows it"), "{printed}");
    assert_eq!(project.call("say", json!({}))["status"], "blocked");
    project.write("policy.yaml", format!("{policy}{}", &printed[printed.find("  - id").unwrap()..]));
    assert_eq!(project.call("say", json!({"a": 1}))["output"], json!({"a": 1}));
}

#[test]
fn a_changed_file_is_refused_until_it_is_added_again() {
    let (project, old) = with_echo(Project::new(ALLOW_ALL));
    for name in ["one", "two"] {
        assert_eq!(add(&project, &["--name", name]).code, 0);
    }
    assert_eq!(project.call("one", json!({}))["status"], "done");
    let before = project.read("paperclip.yaml");
    project.write("tools/echo.wasm", command(""));

    for door in [&["run"][..], &["check"], &["tool", "list"], &["mcp", "--config", "paperclip.yaml"]] {
        let output = project.cli(door, r#"{"tool": "one", "args": {}}"#);
        assert!(
            output.code == 2 && output.stderr.contains("pin it again with `paperclip tool add`"),
            "{output:?}"
        );
    }
    assert!(project.builder().open().is_err_and(|error| error.to_string().contains("since it was pinned")));
    let (inspected, new) =
        (project.cli(&["tool", "inspect", "one", "--json"], "").json(), sha256(&command("")));
    assert!(inspected["sha256"] == new && inspected["problem"].is_string(), "{inspected}");

    let added = add(&project, &["--json"]).json();
    assert_eq!(added["tools"][1]["changes"], json!([{"field": "sha256", "from": old, "to": new}]), "{added}");
    assert_eq!(project.read("paperclip.yaml"), before.replace(&old, &new));
    assert_eq!(project.call("one", json!({}))["output"], json!({"content": ""}));
    assert!(add(&project, &[]).stdout.contains("already in"));
}

#[test]
fn what_cannot_be_added_leaves_the_configuration_alone() {
    let (project, _) = with_echo(crate::functions::project("echo: { wasm: math.wasm, export: root }"));
    project.write("cut.wasm", &command(ECHO)[..50]);
    fs::copy(project.path("math.wasm"), project.path("other.wasm")).unwrap();
    let before = project.snapshot();
    for (args, expected) in [
        (&["tools/echo.wasm"][..], "already a tool `echo`"),
        (&["tools/echo.wasm", "--name", "grep"], "another tool has that name"),
        (&["tools/echo.wasm", "--name", "a.b"], "1 to 64 letters"),
        (&["cut.wasm"], "cut.wasm: the file is cut off"),
        (&["missing.wasm"], "cannot read missing.wasm"),
        (&["other.wasm"], "choose one with --export: `acme:"),
    ] {
        let output = project.cli(&[&["tool", "add"], args].concat(), "");
        assert!(output.code == 2 && output.stderr.contains(expected), "{output:?}");
    }
    assert_eq!(project.snapshot(), before);
    assert_eq!(project.cli(&["tool", "add", "other.wasm", "--export", "sums#add"], "").code, 0);
    assert_eq!(project.call("add", json!({"a": 1, "b": 2}))["output"]["result"], 3);
}

#[test]
fn adding_under_a_new_name_leaves_no_stale_pin() {
    let (project, digest) = with_echo(Project::new(ALLOW_ALL));
    project.write(
        "paperclip.yaml",
        format!("version: 1\ntools:\n  old: {{ wasm: tools/echo.wasm, sha256: {} }}\n", sha256(b"old")),
    );
    assert_eq!(add(&project, &["--name", "new"]).code, 0);
    assert_eq!(project.read("paperclip.yaml").matches(&digest).count(), 2);
}

#[test]
fn a_found_configuration_that_links_elsewhere_is_not_edited() {
    let (project, _) = with_echo(Project::empty());
    project.write("policy.yaml", ALLOW_ALL);
    project.write("../outside/paperclip.yaml", "version: 1\n");
    std::os::unix::fs::symlink("../outside/paperclip.yaml", project.path("paperclip.yaml")).unwrap();
    assert!(add(&project, &[]).stderr.contains("leads out of this folder"));
    assert_eq!(project.read("../outside/paperclip.yaml"), "version: 1\n");
}

#[test]
fn adding_trusts_nothing() {
    let (project, _) = with_echo(Project::new(ALLOW_ALL));
    project.cli(&["trust"], "");
    assert!(add(&project, &[]).stderr.contains("unpins"));

    project.write("../outside/far.wasm", command(ECHO));
    assert!(project.cli(&["tool", "add", "../outside/far.wasm"], "").stderr.contains("paperclip trust"));
    assert_eq!(project.run(&json!([])).1["error"]["code"], "untrusted_configuration");
    assert_eq!(
        project.cli(&["tool", "inspect", "far", "--json"], "").json()["error"]["code"],
        "untrusted_configuration"
    );
    project.cli(&["trust"], "");
    assert_eq!(project.call("far", json!({}))["status"], "done");
}

#[test]
fn inspect_shows_imports_manifests_and_built_in_tools() {
    let project = Project::empty();
    let inspect = |what: &str| project.cli(&["tool", "inspect", what, "--json"], "").json();
    let path = repository().join("tests/components/wordcount.wasm");
    let (file, bytes) = (inspect(path.to_str().unwrap()), fs::read(path).unwrap());
    assert_eq!(
        [&file["kind"], &file["sha256"], &file["size"]],
        [&json!("tool"), &json!(sha256(&bytes)), &json!(bytes.len())]
    );
    assert_eq!(file["imports"][0]["name"], "paperclip:tool/files@0.1.0");
    assert_eq!(file["tools"][0]["paths"], json!({"path": "read"}));
    assert_eq!(inspect("write_file")["tools"][0]["paths"], json!({"path": "write"}));
    assert_eq!(inspect("nothing")["error"]["code"], "not_found");
}

#[test]
fn a_start_reads_no_known_file_and_a_changed_one_never_runs_under_its_old_digest() {
    const PADDING: usize = 8 << 20;
    let padded = |main: &str| [command(main), vec![0, 0x80, 0x80, 0x80, 4], vec![0; PADDING]].concat();
    let project = Project::new(ALLOW_ALL).with_settings("tools: { big: { wasm: big.wasm } }");
    project.write("big.wasm", padded("nop"));
    // Only a file that has been left alone for two seconds is remembered.
    std::thread::sleep(Duration::from_millis(2100));
    project.cli(&["tool", "list"], "");

    let mut mcp = project.mcp();
    assert!(mcp.request("tools/list", json!({})).to_string().contains(r#""name":"big""#));
    let counts = fs::read_to_string(format!("/proc/{}/io", mcp.server.id())).unwrap();
    assert!(counts.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() < PADDING, "{counts}");
    let started = project.records("start").pop().unwrap();
    assert_eq!(started["tools"]["big"], sha256(&padded("nop")));

    let modified = fs::metadata(project.path("big.wasm")).unwrap().modified().unwrap();
    project.write("big.wasm", padded("return"));
    fs::File::open(project.path("big.wasm")).unwrap().set_modified(modified).unwrap();
    assert!(mcp.call("big", json!({})).to_string().contains("has changed since Paperclip started"));
    std::thread::sleep(Duration::from_millis(2100));
    assert_eq!(project.call("big", json!({}))["status"], "done");
    assert_eq!(project.records("verdict").pop().unwrap()["tool_digest"], sha256(&padded("return")));
}

/// Its manifest's description is eight random letters.
fn fickle(tools: usize) -> Vec<u8> {
    let tool = r#"{"description":"????????","name":"fickle","input_schema":{"type":"object"}}"#;
    let manifest = format!(r#"{{"version":1,"tools":[{}]}}"#, vec![tool; tools].join(","));
    let (length, at, manifest) =
        (manifest.len(), 100 + manifest.find('?').unwrap(), manifest.replace('"', "\\22"));
    let text = format!(
        r#"(component
          (import "wasi:random/random@0.2.0" (instance $random (export "get-random-u64" (func (result u64)))))
          (core func $random (canon lower (func $random "get-random-u64")))
          (core module $m
            (import "" "random" (func $random (result i64)))
            (memory (export "m") 1) (data (i32.const 100) "{manifest}")
            (func (export "room") (param i32 i32 i32 i32) (result i32) i32.const 4096)
            (func (export "call") (param i32 i32 i32 i32) (result i32) i32.const 16)
            (func (export "describe") (result i32)
              (i64.store (i32.const {at})
                (i64.or (i64.and (call $random) (i64.const 0x0f0f0f0f0f0f0f0f)) (i64.const 0x4040404040404040)))
              (i32.store (i32.const 0) (i32.const 100)) (i32.store (i32.const 4) (i32.const {length}))
              i32.const 0))
          (core instance $i (instantiate $m (with "" (instance (export "random" (func $random))))))
          (type $variant (variant (case "text" string) (case "json" string)))
          (import "output" (type $output (eq $variant)))
          (func (export "describe") (result string) (canon lift (core func $i "describe") (memory (core memory $i "m"))))
          (func (export "call") (param "name" string) (param "args" string) (result (result $output (error string)))
            (canon lift (core func $i "call") (memory (core memory $i "m")) (realloc (core func $i "room")))))"#
    );
    wat::parse_str(text).unwrap()
}

#[test]
fn a_pin_covers_the_manifest_that_a_file_gives() {
    let project = Project::new(ALLOW_ALL);
    project.write("fickle.wasm", fickle(1));
    let on = |machine: &str, args: &[&str]| {
        let plan = r#"{"tool": "fickle", "args": {}}"#;
        Output::of(project.command(args).env("PAPERCLIP_CACHE", project.root.join(machine)), plan)
    };
    let refuses = |machine: &str, why: &str| {
        let output = on(machine, &["run"]);
        assert!(output.code == 2 && output.stderr.contains(why), "{output:?}");
    };
    assert_eq!([on("mine", &["tool", "add", "fickle.wasm"]).code, on("mine", &["run"]).code], [0, 0]);
    refuses("yours", "gives another manifest than the one that was pinned");
    assert_eq!([on("yours", &["tool", "add", "fickle.wasm"]).code, on("yours", &["run"]).code], [0, 0]);

    project.write("paperclip.yaml", project.read("paperclip.yaml").replace("manifest_sha256", "#"));
    refuses("yours", "its manifest has no `manifest_sha256`");
    project.write("twice.wasm", fickle(2));
    assert!(on("mine", &["tool", "add", "twice.wasm"]).stderr.contains("two tools named `fickle`"));
}

#[test]
fn a_tools_digest_covers_its_export_and_args() {
    let entries = "tools: { plain: { wasm: tools/echo.wasm }, deep: { wasm: tools/echo.wasm, args: [--deep] }, \
        root: { wasm: math.wasm, export: root } }";
    let (project, file) = with_echo(crate::functions::project(""));
    project.write("paperclip.yaml", format!("version: 1\n{entries}"));
    assert_eq!(project.call("deep", json!({}))["status"], "done");

    let math = sha256(&fs::read(project.path("math.wasm")).unwrap());
    let deep = json!({"sha256": file, "export": null, "args": ["--deep"]});
    let root = json!({"sha256": math, "export": "root", "args": null});
    let [deep_digest, root_digest] = [&deep, &root].map(|entry| sha256(entry.to_string().as_bytes()));
    let started = &project.records("start")[0]["tools"];
    assert_eq!([&started["plain"], &started["deep"], &started["root"]], [&file, &deep_digest, &root_digest]);
    assert_eq!(project.records("verdict")[0]["tool_digest"], deep_digest);
    let mut records = paperclip_runtime::audit::read(&project.state.join("audit")).unwrap().flatten();
    let start = records.find(|record| record.kind() == "start").unwrap().index.to_string();
    let shown = project.cli(&["audit", "show", &start, "--json"], "").stdout;
    assert!(shown.contains(&json!({"deep": deep, "root": root}).to_string()), "{shown}");
}

#[test]
fn an_approval_is_for_the_tool_that_was_held() {
    let policy = "{version: 1, rules: [{id: ask, effect: ask, tools: ['*']}]}";
    let (wasm, script) = ("wasm: tools/echo.wasm", "command: [/bin/sh, tools/echo.sh]");
    for (entry, later, replaced, status) in [
        (wasm, wasm, None, "done"),
        (wasm, wasm, Some("tools/echo.wasm"), "failed"),
        (wasm, "wasm: tools/echo.wasm, args: [--force]", None, "failed"),
        (script, script, None, "done"),
        (script, script, Some("tools/echo.sh"), "failed"),
    ] {
        let (project, _) = with_echo(Project::new(policy));
        project.write("tools/echo.sh", "echo {}");
        let run = |entry: &str, args: &[&str]| {
            project.write("paperclip.yaml", format!("version: 1\ntools: {{ it: {{ {entry} }} }}"));
            let args = [args, &["--json", "--config", "paperclip.yaml"]].concat();
            project.cli(&args, r#"{"tool": "it", "args": {}}"#).json()["calls"][0].clone()
        };
        let id = run(entry, &["run"])["approval"].clone();
        if let Some(file) = replaced {
            project.write(file, command(&format!("nop {ECHO}")));
        }
        // The same call of the new tool is a new question.
        assert_eq!(run(later, &["run"])["approval"] == id, status == "done", "{later} {replaced:?}");
        let approved = run(later, &["approvals", "approve", id.as_str().unwrap()]);
        assert_eq!(approved["status"], status, "{approved}");
        assert!(status == "done" || approved["error"]["code"] == "conflict", "{approved}");
        project.assert_log_verifies();
    }
}
