//! A configuration that was only found stays inside its folder until a person pins it.

use std::fs;

use serde_json::{Value, json};

use crate::guarded::*;
use crate::harness::{ALLOW_ALL, Mcp, Output, Project};

fn reaching_out() -> Project {
    let project = Project::new(&policy(&["id: wide, effect: allow, tools: '*', write: '../**'"]));
    project.write("ok.txt", "fine");
    project.link("to-outside", "../outside");
    project
}

fn read_outside(project: &Project) -> Value {
    project.call("read_text_file", json!({"path": "../outside/secret.txt"}))
}

fn trust(project: &Project) {
    let output = project.cli(&["trust"], "");
    assert_eq!(output.code, 0, "{output:?}");
}

#[test]
fn a_found_configuration_gets_no_outside_paths_until_it_is_trusted() {
    let project = reaching_out();
    let before = project.snapshot();
    let calls = [write("../outside/new.txt", "x"), read("to-outside/secret.txt"), list(".."), read("ok.txt")];
    let (_, report) = project.run(&plan(&calls));
    for call in &report["calls"].as_array().unwrap()[..3] {
        assert!(
            call["status"] == "blocked" && call["reason"].as_str().unwrap().contains("paperclip trust"),
            "{call}"
        );
    }
    assert_eq!((&report["calls"][3]["status"], project.snapshot()), (&json!("done"), before));
    trust(&project);
    assert_eq!(read_outside(&project)["output"]["content"], "outside secret");
}

#[test]
fn an_edit_to_the_configuration_or_its_policy_unpins_it() {
    let project = reaching_out();
    project.write("paperclip.yaml", "version: 1\npolicy: [policy.yaml, more]\n");
    project.write("more/a.yaml", policy(&[]));
    for file in ["paperclip.yaml", "policy.yaml", "more/a.yaml", "more/added.yaml"] {
        trust(&project);
        assert_eq!(read_outside(&project)["status"], "done");
        project.write(file, fs::read_to_string(project.path(file)).unwrap_or(policy(&[])) + "# edited\n");
        assert_eq!(read_outside(&project)["status"], "blocked", "{file}");
    }
}

#[test]
fn a_pin_is_for_one_folder_and_the_workspace_that_it_led_to() {
    let (project, mut copy) = (reaching_out(), reaching_out());
    copy.state.clone_from(&project.state);
    trust(&project);
    assert_eq!(read_outside(&copy)["status"], "blocked");

    project.write("paperclip.yaml", "version: 1\nworkspace: current\n");
    project.link("current", ".");
    trust(&project);
    fs::remove_file(project.path("current")).unwrap();
    project.link("current", "../outside");
    assert_eq!(project.run(&plan(&[read("secret.txt")])).1["error"]["code"], "untrusted_configuration");
}

#[test]
fn a_found_configuration_that_needs_more_than_its_folder_does_not_start() {
    for setting in [
        "workspace: ../outside",
        "workspace: to-outside",
        "workspace: '~'",
        "policy: ../outside/secret.txt",
        "policy: to-outside/secret.txt",
        "tools: { tool: { wasm: ../outside/secret.txt } }",
        "keys: { log: ok.txt }",
        "unsafe_run_without_landlock: true",
    ] {
        let project = reaching_out();
        project.write("paperclip.yaml", format!("version: 1\n{setting}\n"));
        let (code, report) = project.run(&plan(&[read("secret.txt")]));
        assert_eq!(
            (code, &report["error"]["code"]),
            (2, &json!("untrusted_configuration")),
            "{setting}: {report}"
        );
        assert!(!report.to_string().contains("outside secret"));
    }
}

#[test]
fn a_configuration_that_the_operator_names_needs_no_pin() {
    let (project, calls) = (reaching_out(), plan(&[read("../outside/secret.txt")]).to_string());
    assert_eq!(project.cli(&["run", "--config", "paperclip.yaml", "-"], &calls).code, 0);
    assert_eq!(
        Output::of(project.command(&["run", "-"]).env("PAPERCLIP_CONFIG", "paperclip.yaml"), &calls).code,
        0
    );
    assert_eq!(project.cli(&["run", "-"], &calls).code, 3);
}

#[test]
fn mcp_never_picks_up_a_configuration_unasked() {
    let project = Project::new(ALLOW_ALL);
    project.write(".env", SECRET);
    trust(&project);
    let output = project.cli(&["mcp"], "");
    assert!(output.code == 2 && output.stdout.is_empty() && output.stderr.contains("--config"), "{output:?}");

    let result = Mcp::start(project.command(&["mcp", "."])).call("read_text_file", json!({"path": ".env"}));
    assert!(result["content"][0]["text"].as_str().unwrap().contains("hide-env-files"), "{result}");
}
