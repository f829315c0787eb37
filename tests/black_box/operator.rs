//! `run --dry-run`, `undo` and `token issue --claim`, and how the log tells of what was not applied.

use serde_json::Value;

use crate::approver::expect;
use crate::guarded::*;
use crate::harness::{ALLOW_ALL, Project};

fn done(project: &Project, (tool, args): Call) -> Value {
    let call = project.call(tool, args);
    assert_eq!(call["status"], "done", "{call}");
    call
}

#[test]
fn a_dry_run_previews_the_whole_plan_and_applies_nothing() {
    let project = Project::new(ALLOW_ALL);
    let (before, plan) =
        (project.snapshot(), plan(&[write("a", "one\n"), edit("a", "one", "two")]).to_string());
    let output = project.cli(&["run", "--dry-run"], &plan);
    assert!(output.code == 0 && output.stdout.contains("│ -one\n    │ +two"), "{output:?}");
    assert!(output.stdout.ends_with("2 previewed.\nThis was only a dry run, and nothing was applied.\n"));
    let reply = project.cli(&["run", "--dry-run", "--reply"], &plan);
    assert!(
        reply.stdout.contains("Dry run: nothing was applied") && !reply.stdout.contains("two"),
        "{reply:?}"
    );
    assert_eq!((reply.code, project.snapshot()), (0, before));
}

#[test]
fn undo_takes_an_id_or_an_index_and_alone_only_lists() {
    let project = Project::new(ALLOW_ALL);
    expect(&project, "undo", 0, &["nothing to undo", project.workspace.to_str().unwrap()]);
    let empty = project.snapshot();
    let [a, b, _] = ["a", "b", "c"].map(|path| done(&project, write(path, "text\n")));
    let (id, full) = (a["log_id"].as_str().unwrap(), project.snapshot());
    for words in ["undo", "undo --list", "undo --dry-run"] {
        expect(&project, words, 0, &[id, "write_file a\n", "3 calls kept", "keep_for"]);
    }
    assert_eq!(expect(&project, "undo --json", 0, &[]).json()["calls"][2]["call"], id);
    expect(&project, "undo --session --dry-run", 0, &["│ -text", "3 calls would be reverted"]);
    expect(&project, "undo --last --session", 2, &[]);
    expect(&project, "undo --session 0123", 1, &["nothing to undo"]);
    expect(&project, "undo 2", 1, &["belongs to no call"]);
    assert_eq!(project.snapshot(), full);

    expect(&project, &format!("undo {id}"), 0, &["reverted write_file", "delete    a\n", "1 call reverted."]);
    expect(&project, &format!("undo {id}"), 1, &["has been undone", "keep_at_most"]);
    let verdict = b["receipt"]["index"].as_u64().unwrap() - 2;
    expect(&project, &format!("undo {verdict}"), 0, &["delete    b\n"]);
    let last = expect(&project, "undo --last --json", 0, &[]).json()["undone"][0].take();
    assert_eq!(project.snapshot(), empty);
    expect(&project, "undo --last", 1, &["nothing to undo"]);

    expect(&project, "audit log", 0, &[&format!("done       undo of call {id}\n")]);
    expect(
        &project,
        &format!("audit show {}", last["receipt"]["index"]),
        0,
        &["done undo", "Applied:\n  delete    c"],
    );
    project.assert_log_verifies();
}

#[test]
fn undoing_a_session_leaves_other_sessions_and_stops_at_a_later_edit() {
    let project = Project::new(ALLOW_ALL);
    ["a", "b", "c"].into_iter().for_each(|path| drop(done(&project, write(path, "text"))));
    let other = expect(&project, "session new", 0, &[]).stdout.trim().to_owned();
    project.cli(&["run", "--session", &other], plan(&[write("d", "text")]).to_string());
    project.write("b", "mine");
    let told =
        ["`b` has been changed since", "1 call reverted.", "with 1 earlier call not tried", "keep_for"];
    expect(&project, "undo --session", 1, &told);
    assert_eq!(["a", "b", "c", "d"].map(|path| project.path(path).exists()), [true, true, false, true]);
    expect(&project, &format!("undo --session {other}"), 0, &["delete    d"]);
    assert_eq!(project.read("b"), "mine");
}

#[test]
fn a_tokens_claims_reach_the_rules() {
    let rule =
        format!("{ALLOW_EVERYTHING}, when: \"caller.claims.team == '0=7' && caller.claims.level > 2\"");
    let project = Project::new(&policy(&[&rule]));
    let issue = |claims: &str, code| {
        expect(&project, &format!("token issue --subject ci --scope tool:* --claim {claims}"), code, &[])
            .stdout
    };
    for (level, code) in [(3, 0), (2, 3)] {
        let token = issue(&format!("team=0=7 --claim level:={level}"), 0);
        assert_eq!(project.cli(&["run", "--token", token.trim()], plan(&[list(".")]).to_string()).code, code);
    }
    for claims in ["team", "=x", "level:=high", "sub=root", "a=1 --claim a=2"] {
        issue(claims, 2);
    }
}

#[test]
fn the_log_tells_of_blocked_changes_redactions_and_the_shadow() {
    let project = Project::new(&policy(&[
        ALLOW_EVERYTHING,
        "id: no-todo, effect: block, content: { matches: TODO }",
        "id: hide, effect: redact, result: { matches: 'pin \\d+' }",
    ]));
    project.write("paperclip.yaml", "version: 1\nshadow_policy: shadow.yaml\n");
    project.write("shadow.yaml", policy(&["id: strict, effect: block, tools: '*'"]));
    project.write("a", "pin 1234");
    let show = |call: Value, shown: &[&str]| {
        expect(&project, &format!("audit show {}", call["receipt"]["index"]), 0, shown).stdout
    };
    let blocked = project.call("write_file", write("b", "TODO").1);
    assert!(!show(blocked, &["Not applied:\n  create    b", "Nothing was applied."]).contains("Applied:"));
    show(done(&project, read("a")), &["redacted  by rule hide", "would say [block: strict]"]);
    let lines = [
        "shadow     read_text_file a  the shadow policy would say [block: strict]",
        "done       read_text_file a  [allow: all] redacted by hide",
    ];
    assert!(!expect(&project, "audit log", 0, &lines).stdout.contains("unfinished"));
}
