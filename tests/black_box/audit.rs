//! The `audit` commands, as an operator and an auditor use them.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::harness::{ALLOW_ALL, Mcp, Output, Project};

/// A project whose log holds one write, and that call's receipt index.
fn logged() -> (Project, String) {
    let project = Project::new(ALLOW_ALL);
    let call = project.call("write_file", json!({"path": "plans.txt", "content": "private\n"}));
    (project, call["receipt"]["index"].to_string())
}

fn audit(project: &Project, args: &[&str]) -> Output {
    project.cli(&[&["audit"], args].concat(), "")
}

fn verify(project: &Project, args: &[&str]) -> (i32, Value) {
    let output = audit(project, &[&["verify", "--json"], args].concat());
    (output.code, output.json())
}

fn segment(project: &Project) -> PathBuf {
    project.state.join("audit/00000000000000000000.jsonl")
}

#[test]
fn verify_says_where_the_key_came_from() {
    let (project, _) = logged();
    let key = audit(&project, &["key"]).stdout;
    project.write("log.key", &key);
    project.write("../state/log.key", &key);
    for (args, source) in [
        (&[][..], "project"),
        (&["../state"], "log"),
        (&["../state/audit"], "log"),
        (&["."], "log"),
        (&["--key", key.trim_end()], "given"),
        (&["../state", "--key", "log.key"], "given"),
        (&["../state", "--key", "../state/log.key"], "beside"),
    ] {
        let (code, report) = verify(&project, args);
        assert_eq!(
            (code, &report["ok"], &report["key_source"]),
            (0, &json!(true), &json!(source)),
            "{args:?}"
        );
    }
    assert!(
        audit(&project, &["verify", "../state"]).stdout.contains("the key came from the log's own folder")
    );

    let other = audit(&Project::new(ALLOW_ALL), &["key"]).stdout;
    let (code, report) = verify(&project, &["--key", &other]);
    assert_eq!((code, &report["ok"], &report["fault"]["kind"]), (1, &json!(false), &json!("wrong-key")));
    assert_eq!(verify(&project, &["--key", "junk"]).0, 2);
}

#[test]
fn a_kept_checkpoint_reveals_a_rollback() {
    let (project, _) = logged();
    let earlier = fs::read(segment(&project)).unwrap();
    project.call("read_text_file", json!({"path": "plans.txt"}));
    project.write("kept", audit(&project, &["checkpoint"]).stdout);
    assert_eq!(verify(&project, &["--since", "kept"]).0, 0);

    project.write("../state/kept", project.read("kept"));
    let doubts = |file| verify(&project, &["../state", "--since", file]).1["not_proved"].to_string();
    assert_eq!(
        ["kept", "../state/kept"].map(|file| doubts(file).contains("along with its checkpoints")),
        [false, true]
    );

    project.write("../copy/00000000000000000000.jsonl", earlier);
    assert_eq!(verify(&project, &["../copy"]).0, 0);
    let (code, report) = verify(&project, &["../copy", "--since", "kept"]);
    assert_eq!((code, &report["fault"]["kind"]), (1, &json!("rolled-back")));
}

#[test]
fn an_emptied_copy_is_not_mistaken_for_a_project() {
    let (project, _) = logged();
    fs::create_dir(project.root.join("copy")).unwrap();
    assert_eq!(verify(&project, &["../copy"]).0, 1);
}

#[test]
fn verify_reports_a_torn_tail_and_leaves_it_for_the_next_run() {
    let (project, _) = logged();
    let torn = [fs::read(segment(&project)).unwrap(), br#"{"type":"verd"#.to_vec()].concat();
    fs::write(segment(&project), &torn).unwrap();
    let output = audit(&project, &["verify"]);
    assert!(output.code == 1 && output.stdout.contains("the next run sets it aside"), "{output:?}");
    assert_eq!(fs::read(segment(&project)).unwrap(), torn);

    project.call("read_text_file", json!({"path": "plans.txt"}));
    assert_eq!(verify(&project, &[]).1["tails_set_aside"], 1);
    assert!(audit(&project, &["verify"]).stdout.contains("1 unsigned tail"));
}

#[test]
fn log_and_show_open_what_they_have_keys_for_even_under_a_broken_configuration() {
    let (project, index) = logged();
    project.write("policy.yaml", "rules: [");
    project.write("paperclip.yaml", "version: [");
    project.assert_log_verifies();

    let line = audit(&project, &["log", "--last", "1"]).stdout;
    assert!(line.lines().count() == 1 && line.trim_start().starts_with(&index), "{line}");
    assert!(line.contains("done") && line.contains("write_file plans.txt  [allow: all]"), "{line}");
    let records = audit(&project, &["log", "--json"]).json()["records"].take();
    let kinds: Vec<_> = records.as_array().unwrap().iter().map(|record| &record["type"]).collect();
    assert_eq!(kinds, ["start", "token", "verdict", "intent", "outcome"]);
    assert_eq!(records[2]["contents"]["args"]["content"], "private\n");
    let story = audit(&project, &["show", &index]).stdout;
    assert!(story.contains("create    plans.txt") && story.contains("│ +private"), "{story}");
    assert_eq!(audit(&project, &["show", records[2]["call"].as_str().unwrap()]).stdout, story);
    assert_eq!(audit(&project, &["show", "999", "--json"]).json()["error"]["code"], "not_found");

    fs::remove_dir_all(project.state.join("keys")).unwrap();
    for args in [&["log"][..], &["show", &index]] {
        let text = audit(&project, args).stdout;
        assert!(
            text.contains("(sealed)") && !text.contains("plans.txt") && !text.contains("private"),
            "{text}"
        );
    }
    let records = audit(&project, &["log", "--json"]).json()["records"].take();
    assert_eq!((&records[1]["sealed"], &records[2]["sealed"]), (&json!([]), &json!(["paths", "contents"])));
}

#[test]
fn a_served_folder_leads_to_its_log_whatever_is_planted_in_it() {
    let project = Project::empty();
    let command = |args: &[&str]| {
        let mut command = project.command(args);
        command.env_remove("PAPERCLIP_STATE");
        command
    };
    assert_eq!(Output::of(&mut command(&["audit", "verify"]), "").code, 1);
    let planted = json!({"path": "audit/00000000000000000000.jsonl", "content": "forged\n"});
    Mcp::start(command(&["mcp", "."])).call("write_file", planted);

    assert!(Output::of(&mut command(&["audit", "log"]), "").stdout.contains("write_file audit/"));
    let output =
        Output::of(command(&["audit", "verify", "workspace", "--json"]).current_dir(&project.root), "");
    assert!(output.json()["folder"].as_str().unwrap().contains("/.local/state/paperclip/"), "{output:?}");
}
