//! Native programs as tools. All that they aim at, the test has made.

mod approvals;
mod escapes;
mod files;
mod proxy;
mod templates;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::harness::{ALLOW_ALL, Project};
use crate::prerequisites;

/// The tool `sh` runs its `script`, and `py` likewise.
fn scripted(policy: &str, settings: &str) -> Project {
    let python = python();
    Project::new(policy).with_settings(&format!(
        "tools:\n  sh: {{ command: [sh, -c, '{{script}}'], {settings} }}\n  \
         py: {{ command: [{python:?}, -c, '{{script}}'], {settings} }}"
    ))
}

fn python() -> PathBuf {
    let found =
        prerequisites::path().split(':').map(|it| Path::new(it).join("python3")).find(|it| it.exists());
    found.expect("this test needs python3, which scripts/test installs")
}

/// The report on a call under a configuration that is named, and so trusted.
fn call(project: &Project, tool: &str, args: Value) -> Value {
    let plan = json!({"tool": tool, "args": args}).to_string();
    let output = project.cli(&["run", "--json", "--config", "paperclip.yaml"], plan);
    assert!(output.json().get("calls").is_some(), "{output:?}");
    output.json()["calls"][0].take()
}

fn run(project: &Project, tool: &str, script: &str) -> Value {
    call(project, tool, json!({ "script": script }))
}

fn printed(project: &Project, tool: &str, script: &str) -> String {
    let report = run(project, tool, script);
    report["output"]["content"].as_str().unwrap_or_else(|| panic!("{report:#}")).to_owned()
}

#[test]
fn a_command_with_no_template_gets_its_arguments_on_standard_input() {
    let project = Project::new(ALLOW_ALL).with_settings("tools: { echo: { command: [cat] } }");
    let args = json!({"long": "é".repeat(200_000), "n": 1});
    assert_eq!(call(&project, "echo", args.clone())["output"], args);
    project.assert_log_verifies();
}

#[test]
fn a_failure_tells_the_status_and_the_last_errors_and_changes_nothing() {
    let project = scripted(ALLOW_ALL, "");
    let report = run(&project, "sh", "echo a > a.txt; echo it broke >&2; exit 7");
    let message = report["error"]["message"].as_str().unwrap();
    assert!(message.contains("exit status: 7") && message.ends_with("it broke"), "{report}");
    assert!(!project.path("a.txt").exists());
}

#[test]
fn a_missing_program_is_named_with_the_remedy() {
    let project = Project::new(ALLOW_ALL).with_settings("tools: { it: { command: [no-such-program] } }");
    let message = call(&project, "it", json!({}))["error"]["message"].take();
    assert!(message.as_str().unwrap().contains("`no-such-program`; install it"), "{message}");
}

#[test]
fn a_configuration_that_was_only_found_runs_no_command_until_it_is_trusted() {
    let project = scripted(ALLOW_ALL, "");
    let plan = json!({"tool": "sh", "args": {"script": "echo a > a.txt"}});
    assert_eq!(project.run(&plan).1["error"]["code"], "untrusted_configuration");
    assert_eq!(project.cli(&["trust"], "").code, 0);
    assert_eq!((project.run(&plan).0, project.read("a.txt").as_str()), (0, "a\n"));
}

#[test]
fn it_has_its_own_environment_and_home_which_go_with_it() {
    let project = scripted(ALLOW_ALL, "env: { GREETING: hello }");
    let script =
        r#"echo x > "$HOME/note"; cat ~/note "$(mktemp)"; echo "$GREETING [$PAPERCLIP_STATE]"; echo "$HOME""#;
    let text = printed(&project, "sh", script);
    let home = text.strip_prefix("x\nhello []\n").unwrap_or_else(|| panic!("{text}"));
    assert!(!Path::new(home.trim()).parent().unwrap().exists(), "{home}");
}

#[test]
fn a_script_is_its_own_program_and_no_tool_can_change_it() {
    let policy = "{version: 1, rules: [{id: run, effect: allow, tools: [by_name, by_shell]},
                                       {id: edit, effect: allow, tools: write_file, write: '**'}]}";
    let project = Project::new(policy)
        .with_settings("tools: { by_name: { command: [./a.sh] }, by_shell: { command: [sh, b.sh] } }");
    for (tool, file) in [("by_name", "a.sh"), ("by_shell", "b.sh")] {
        project.write(file, "#!/usr/bin/env sh\necho ran");
        std::fs::set_permissions(project.path(file), std::os::unix::fs::PermissionsExt::from_mode(0o755))
            .unwrap();
        assert_eq!(call(&project, tool, json!({}))["output"]["content"], "ran\n", "{tool}");
        assert_eq!(call(&project, "write_file", json!({"path": file, "content": ""}))["status"], "blocked");
    }
}

/// It writes where nothing is staged, which shows whether it ran at all.
fn leaving_a_trace(effect: &str) -> Project {
    let policy = format!("{ALLOW_ALL}  - {{ id: it, effect: {effect}, tools: sh }}");
    let project = scripted(&policy, "unsafe_direct_writes: [../outside]");
    std::fs::remove_file(project.path("../outside/secret.txt")).unwrap();
    project
}

const TRACE: &str = "echo ran >> ../outside/trace; echo a > a.txt";

#[test]
fn a_dry_run_or_a_check_never_starts_it() {
    let plan = json!({"tool": "sh", "args": {"script": TRACE}}).to_string();
    for (effect, command) in
        [("dry-run", &["run"][..]), ("allow", &["run", "--dry-run"]), ("allow", &["check"])]
    {
        let project = leaving_a_trace(effect);
        let before = project.snapshot();
        let output = project.cli(&[command, &["--config", "paperclip.yaml"]].concat(), &plan);
        assert_eq!((output.code, project.snapshot()), (0, before), "{output:?}");
    }
}

#[test]
fn under_ask_it_starts_only_once_it_is_approved() {
    let project = leaving_a_trace("ask");
    let held = run(&project, "sh", TRACE);
    assert_eq!(held["status"], "pending");
    assert!(!project.path("../outside/trace").exists());

    let id = held["approval"].as_str().unwrap();
    let output = project.cli(&["approvals", "approve", id, "--config", "paperclip.yaml"], "");
    assert_eq!(output.code, 0, "{output:?}");
    assert_eq!([project.read("../outside/trace"), project.read("a.txt")], ["ran\n", "a\n"]);
    project.assert_log_verifies();
}

#[test]
fn each_limit_stops_it_and_nothing_is_changed() {
    let project =
        scripted(ALLOW_ALL, "limits: { wall_time: 5s, memory: 64MiB, output: 1MiB, bytes_written: 1MiB }");
    for (tool, script, code) in [
        ("sh", "echo a > a.txt; sleep 60", "timeout"),
        ("sh", "echo a > a.txt; yes", "output_limit"),
        ("sh", "head -c 2000000 /dev/zero > a.txt", "write_limit"),
        ("sh", "for i in $(seq 300); do sleep 60 & done; wait", "process_limit"),
        (
            "py",
            "import mmap, time; m = mmap.mmap(-1, 100 << 20); m[::4096] = bytes(25600); time.sleep(60)",
            "memory_limit",
        ),
        ("py", "import time; kept = b'x' * (100 << 20); time.sleep(60)", "memory_limit"),
    ] {
        let report = run(&project, tool, script);
        assert_eq!(report["error"]["code"], code, "{report}");
        assert!(!project.path("a.txt").exists());
    }
}
