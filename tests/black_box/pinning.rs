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
