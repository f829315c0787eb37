//! Rules on results act before a planner sees anything.

use std::sync::Arc;

use paperclip_runtime::{Function, Status};
use serde_json::{Value, json};

use crate::guarded::*;
use crate::harness::Project;

fn project(rule: &str) -> Project {
    let project = Project::new(&policy(&[ALLOW_EVERYTHING, rule]));
    project.write("notes.txt", format!("the word is {SECRET}\n"));
    project
}

#[test]
fn a_match_is_redacted_whichever_tool_returns_it() {
    let guarded =
        Guarded::open(project(&format!("id: hide, effect: redact, result: {{ matches: {SECRET} }}")));
    for call in [
        read("notes.txt"),
        ("read_multiple_files", json!({"paths": ["notes.txt"]})),
        ("grep", json!({"pattern": "word is"})),
        edit("notes.txt", "the word", "a word"),
        script("script", "read notes.txt"),
    ] {
        let report = guarded.call(&call);
        assert!(report.text_for_planner().contains("is [redacted by rule hide]"), "{report:#?}");
        assert_eq!(report.redacted, ["hide"]);
    }
    assert_eq!(guarded.project.records("outcome")[0]["redacted"], json!(["hide"]));
    assert!(guarded.project.read("notes.txt").contains(SECRET));
}

#[test]
fn reads_that_arrive_together_are_redacted_too() {
    let guarded =
        Guarded::open(project(&format!("id: hide, effect: redact, result: {{ matches: {SECRET} }}")));
    let reads = vec![plan(&[read("notes.txt")]).to_string(); 16];
    for submitted in guarded.session.submit_all(reads) {
        assert!(submitted.unwrap().wait().unwrap().reply().contains("is [redacted by rule hide]"));
    }
}

#[test]
fn a_blocked_result_takes_its_calls_changes_with_it() {
    let guarded =
        Guarded::open(project(&format!("id: stop, effect: block, result: {{ matches: {SECRET} }}")));
    for call in [read("notes.txt"), edit("notes.txt", "the word", "a word")] {
        assert_eq!(gist(&guarded.blocked(&call)), "blocked stop");
    }
}

#[test]
fn a_tools_error_is_screened_like_its_result() {
    let failing = || {
        Function::new("fail", "Fails.", json!({"type": "object"}), |_: Value| {
            Err::<(), _>(format!("bad {SECRET}").into())
        })
    };
    let project = project(&format!("id: hide, effect: redact, result: {{ matches: {SECRET} }}"));
    let guarded = Guarded::open_with(project, |project| project.builder().function(failing()));
    assert_eq!(guarded.call(&("fail", json!({}))).text_for_planner(), "bad [redacted by rule hide]");
}

#[test]
fn a_planner_is_told_that_a_function_ran_though_its_result_is_blocked() {
    let (project, paid) = (project("id: stop, effect: block, result: { matches: paid }"), Arc::default());
    let guarded = Guarded::open_with(project, |project| project.builder().function(pay(&paid)));
    let report = guarded.call(&("pay", json!({"amount": 5})));
    assert_eq!((report.status, &report.output, paid.lock().unwrap().len()), (Status::Blocked, &None, 1));
    assert!(report.text_for_planner().starts_with("The call was made, so do not repeat it"), "{report:#?}");
}
