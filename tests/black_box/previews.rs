//! A previewed plan changes nothing, and each call sees what the earlier ones would have left.

use std::sync::Arc;

use paperclip_runtime::{Effect, Report};
use serde_json::json;

use crate::guarded::*;
use crate::harness::Project;

fn guarded(rules: &[&str]) -> Guarded {
    Guarded::open(Project::new(&policy(&[&[ALLOW_EVERYTHING], rules].concat())))
}

fn preview(guarded: &Guarded, calls: &[Call]) -> (Vec<String>, Report) {
    let before = guarded.project.snapshot();
    let report = guarded.session.dry_run(plan(calls).to_string()).unwrap();
    assert_eq!(guarded.project.snapshot(), before);
    (report.calls.iter().map(gist).collect(), report)
}

#[test]
fn later_calls_see_earlier_changes_and_the_planner_sees_no_output() {
    let guarded = guarded(&["id: ask, effect: ask, tools: write_file, write: 'new/**'"]);
    let calls =
        [write("new/a", "one\n"), edit("new/a", "one", SECRET), rename("new", "moved"), read("moved/a")];
    let (gists, report) = preview(&guarded, &calls);
    assert_eq!(gists, ["previewed ask", "previewed all", "previewed all", "previewed all"]);
    assert!(report.calls[1].changes[0].diff.as_ref().unwrap().ends_with(&format!("-one\n+{SECRET}\n")));
    assert_eq!(report.calls[3].output, Some(json!({"content": format!("{SECRET}\n")})));
    assert!(!report.reply().contains(SECRET));
    assert!(guarded.gate.state().approvals().unwrap().is_empty());
    assert!(guarded.gate.state().undoable().unwrap().is_empty());
}

#[test]
fn a_setback_skips_what_follows_as_it_would_in_a_run() {
    let guarded = guarded(&[]);
    let (gists, _) = preview(&guarded, &[delete("ok.txt"), read("ok.txt"), write("a", "")]);
    assert_eq!(gists, ["previewed all", "failed tool_error", "skipped skipped"]);
}

#[test]
fn what_an_earlier_call_staged_is_judged_like_a_real_file() {
    let guarded = guarded(&["id: keep, effect: block, tools: delete, write: '**/*.keep'"]);
    let calls = [write("new/a.keep", ""), delete("new")];
    assert_eq!(preview(&guarded, &calls).0, ["previewed all", "blocked keep"]);
    let checked = guarded.session.check(plan(&calls).to_string()).unwrap();
    assert_eq!(checked.calls[1].verdict, Effect::Block);
}

#[test]
fn budgets_run_down_within_a_preview_and_no_function_is_called() {
    let project = Project::new(&policy(&[
        ALLOW_EVERYTHING,
        "id: two, effect: block, tools: pay, budget: { calls: 2 }",
    ]));
    let paid = Arc::default();
    let guarded = Guarded::open_with(project, |project| project.builder().function(pay(&paid)));
    let payment = ("pay", json!({"amount": 1}));
    guarded.done(&payment);
    assert_eq!(preview(&guarded, &[payment.clone(), payment.clone()]).0, ["previewed all", "blocked two"]);
    guarded.done(&payment);
    assert_eq!(paid.lock().unwrap().len(), 2);
}

#[test]
fn a_call_that_would_be_held_counts_as_approved() {
    let guarded = guarded(&[
        "id: ask, effect: ask, tools: write_file",
        "id: one, effect: block, tools: write_file, budget: { calls: 1 }",
    ]);
    assert_eq!(preview(&guarded, &[write("a", ""), write("b", "")]).0, ["previewed ask", "blocked one"]);
}
