//! `policy replay`.

use std::fs;

use paperclip_runtime::{Approver, Session, Status};
use serde_json::{Value, json};

use crate::harness::{ALLOW_ALL, Output, Project};

/// `policy replay --json` under a candidate.
pub fn replay(project: &Project, candidate: &str, more: &[&str]) -> Value {
    project.write("draft.yaml", candidate);
    let output = project.cli(&[&["policy", "replay", "--json", "draft.yaml"], more].concat(), "");
    assert_eq!(output.code, 0, "{output:?}");
    output.json()
}

/// Each listed call as `CHANGE PATH NOW`.
pub fn changes(replayed: &Value) -> Vec<String> {
    let line = |call: &Value| {
        let path = call["args"].get("path").or(call["args"].get("source")).unwrap_or(&call["tool"]);
        [&call["change"], path, &call["now"]["verdict"]].map(|word| word.as_str().unwrap()).join(" ")
    };
    replayed["calls"].as_array().unwrap().iter().map(line).collect()
}

pub fn write(session: &Session, path: &str, content: &str) -> Status {
    session.call("write_file", json!({"path": path, "content": content})).unwrap().status
}

pub fn all_and(rules: &[&str]) -> String {
    rules.iter().fold(ALLOW_ALL.into(), |policy, rule| format!("{policy}  - {{ {rule} }}\n"))
}

fn start(policy: &str) -> (Project, Session) {
    let project = Project::new(policy);
    let session = project.builder().open().unwrap().session().unwrap();
    (project, session)
}

#[test]
fn the_policy_that_was_in_force_changes_nothing_over_a_varied_log() {
    let policy = all_and(&[
        "id: secrets, effect: block, read: '**/*.key'",
        "id: content, effect: block, content: { matches: 'KEY[0-9]' }",
        "id: preview, effect: dry-run, tools: '*', write: 'src/**'",
        "id: review, effect: ask, tools: '*', write: 'docs/**'",
        "id: quota, effect: block, tools: write_file, write: '{docs,few}/**', budget: { calls: 2 }",
        "id: stuck, effect: block, repeats: 2",
        "id: leak, effect: block, tools: create_directory, after: { read: 'hr/**' }",
        "id: first, effect: block, tools: delete, until: { tools: grep }",
        "id: who, effect: block, when: '!(\"tool:*\" in caller.scopes) || caller.subject == \"\"'",
    ]);
    let project = Project::new(&policy);
    ["a.key", "hr/pay", "box/b.key", "old/x", "src/a"].iter().for_each(|path| project.write(path, "1\n"));
    std::os::unix::fs::symlink("a.key", project.path("link")).unwrap();
    let gate = project.builder().open().unwrap();
    let session = gate.session().unwrap();
    let call = |tool, args| session.call(tool, args).unwrap();
    let writing = |path, content| json!({"path": path, "content": content});

    let [yes, no] = ["docs/a", "docs/b"].map(|path| call("write_file", writing(path, "")).approval.unwrap());
    assert_eq!(gate.approve(&yes, &Approver::this_user()).unwrap().status, Status::Done);
    gate.deny(&no, &Approver::this_user(), None).unwrap();
    call("wait_for_outcome", json!({"approval": yes}));
    let (done, blocked) = (Status::Done, Status::Blocked);
    for (tool, args, status) in [
        ("write_file", writing("few/a", ""), done),
        ("write_file", writing("few/b", ""), blocked),
        ("write_file", writing("new/deep/a", "KEY1"), blocked),
        ("write_file", writing("src/a", "2"), Status::Previewed),
        ("write_file", writing("policy.yaml", ""), blocked),
        ("read_text_file", json!({"path": "link"}), blocked),
        ("read_text_file", json!({"path": "missing"}), Status::Failed),
        ("create_directory", json!({"path": "made/deep"}), done),
        ("delete", json!({"path": "old/x"}), blocked),
        ("grep", json!({"path": ".", "pattern": "1"}), done),
        ("create_directory", json!({"path": "other"}), blocked),
        ("delete", json!({"path": "box", "recursive": true}), blocked),
        ("move_file", json!({"source": "box", "destination": "crate"}), blocked),
        ("move_file", json!({"source": "old", "destination": "older"}), done),
        ("list_directory", json!({"path": "."}), done),
        ("list_directory", json!({"path": "."}), done),
        ("list_directory", json!({"path": "."}), blocked),
        ("no_such_tool", json!({}), blocked),
    ] {
        assert_eq!(call(tool, args.clone()).status, status, "{tool} {args}");
    }
    let plan = json!([{"tool": "write_file", "args": writing("b.key", "")}, {"tool": "write_file", "args": writing("c", "")}]).to_string();
    session.check(&plan).unwrap();
    session.dry_run(&plan).unwrap();
    assert_eq!(session.run(&plan).unwrap().calls[1].status, Status::Skipped);
    write(&session, "undone", "");
    gate.state().undo(&gate.state().undoable().unwrap().into_iter().take(1).collect::<Vec<_>>()).unwrap();

    let output = project.cli(&["policy", "replay", "--json", "--fail-on-change"], "");
    let replayed = output.json();
    assert_eq!(
        replayed["summary"],
        json!({"judged": 21, "looser": 0, "stricter": 0, "unknown": 0}),
        "{replayed:#}"
    );
    assert_eq!(
        json!([replayed["left_out"]["checks"], replayed["left_out"]["built_in"], output.code]),
        json!([4, 2, 0])
    );
    // Under another digest, the same rules must reach the same verdicts from the log alone.
    assert_eq!(changes(&replay(&project, &format!("{policy}# a copy"), &[])), ["unknown old allow"]);
}

#[test]
fn looser_verdicts_come_first_and_can_fail_the_command() {
    let (project, session) = start(&all_and(&["id: old, effect: block, write: ['b*', '*.yaml']"]));
    for path in ["a", "b\u{202e}", "c"] {
        write(&session, path, "");
    }
    let candidate = all_and(&["id: new, effect: ask, tools: '*', write: a"]);
    let replayed = replay(&project, &candidate, &[]);
    assert_eq!(changes(&replayed), ["looser b\u{202e} allow", "stricter a ask"]);
    assert!(replayed["calls"][0]["doubts"][0].as_str().unwrap().contains("did not run"));
    let output = project.cli(&["policy", "replay", "draft.yaml", "--fail-on-change"], "");
    assert_eq!(output.code, 1);
    assert!(
        output.stdout.starts_with("LOOSER write_file") && !output.stdout.contains('\u{202e}'),
        "{output:?}"
    );
    assert!(output.stdout.ends_with("3 calls: 1 looser, 1 stricter, 0 unknown.\n"), "{output:?}");
}

#[test]
fn a_block_that_a_built_in_one_would_replace_is_not_looser() {
    let (project, session) = start("version: 1");
    write(&session, "policy.yaml", "");
    let replayed = replay(&project, ALLOW_ALL, &[]);
    assert_eq!(json!([replayed["calls"], replayed["left_out"]["built_in"]]), json!([[], 1]));
}

#[test]
fn each_session_has_its_own_budget_which_blocked_calls_do_not_spend() {
    let (project, session) = start(ALLOW_ALL);
    for path in ["no", "a", "b"] {
        write(&session, path, "");
    }
    let since = jiff::Timestamp::now().to_string();
    write(&session, "c", "");
    let other = project.cli(&["session", "new"], "").stdout;
    let plan = json!({"tool": "write_file", "args": {"path": "d", "content": ""}}).to_string();
    assert_eq!(project.cli(&["run", "--session", other.trim()], plan).code, 0);

    let candidate =
        all_and(&["id: not, effect: block, write: 'no'", "id: quota, effect: block, budget: { calls: 2 }"]);
    assert_eq!(changes(&replay(&project, &candidate, &[])), ["stricter no block", "stricter c block"]);
    assert_eq!(changes(&replay(&project, &candidate, &["--since", &since])), ["stricter c block"]);
    assert_eq!(replay(&project, &candidate, &["--session", other.trim()])["summary"]["judged"], 1);
    assert_eq!(project.cli(&["policy", "replay", "--session", "nosuch"], "").code, 2);
}

#[test]
fn an_approved_call_is_one_call_and_is_charged_once() {
    let project = Project::new(&all_and(&["id: review, effect: ask, tools: '*', write: a"]));
    let gate = project.builder().open().unwrap();
    let session = gate.session().unwrap();
    let held = session.call("write_file", json!({"path": "a", "content": ""})).unwrap().approval.unwrap();
    gate.approve(&held, &Approver::this_user()).unwrap();
    write(&session, "b", "");
    write(&session, "c", "");
    let replayed = replay(&project, &all_and(&["id: quota, effect: block, budget: { calls: 2 }"]), &[]);
    assert_eq!(changes(&replayed), ["looser a allow", "stricter c block"]);
    assert_eq!(replayed["summary"]["judged"], 3);
}

#[test]
fn content_is_judged_on_the_diff_and_what_the_log_lacks_is_unknown() {
    let (project, session) = start(ALLOW_ALL);
    project.write("had", "KEY1\nold\n");
    for (path, content) in [("new", "KEY1"), ("had", "KEY1\nnew\n"), ("binary", "\0KEY1")] {
        write(&session, path, content);
    }
    session.call("read_text_file", json!({"path": "had"})).unwrap();
    let candidate = all_and(&[
        "id: keys, effect: block, content: { matches: 'KEY[0-9]' }",
        "id: results, effect: block, tools: read_text_file, result: { secrets: true }",
    ]);
    assert_eq!(
        changes(&replay(&project, &candidate, &[])),
        ["stricter new block", "unknown binary allow", "unknown had allow"]
    );
}

#[test]
fn a_verdict_that_rested_on_something_unlogged_is_unknown_and_not_looser() {
    let policy = all_and(&["id: secrets, effect: block, read: '*.key'"]);
    let (project, session) = start(&policy);
    project.write("a.key", "1");
    fs::hard_link(project.path("a.key"), project.path("alias")).unwrap();
    assert_eq!(session.call("read_text_file", json!({"path": "alias"})).unwrap().status, Status::Blocked);
    assert_eq!(changes(&replay(&project, &policy, &[])), ["unknown alias allow"]);
}

#[test]
fn other_projects_and_sealed_sessions_are_counted_and_left_out() {
    let (project, session) = start(ALLOW_ALL);
    write(&session, "a", "");
    let other = Project::new(&format!("{ALLOW_ALL}# another"));
    let elsewhere = |args: &[&str], input: &str| {
        Output::of(other.command(args).env("PAPERCLIP_STATE", &project.state), input)
    };
    let plan = json!({"tool": "write_file", "args": {"path": "b", "content": ""}}).to_string();
    assert_eq!(elsewhere(&["run"], &plan).code, 0);
    assert_eq!(
        elsewhere(&["run", "--session", elsewhere(&["session", "new"], "").stdout.trim()], &plan).code,
        0
    );
    write(&session, "c", "");

    let replayed = replay(&project, "version: 1", &[]);
    assert_eq!(changes(&replayed), ["stricter a block", "stricter c block"]);
    assert_eq!(replayed["left_out"]["other_projects"], 2);
    fs::remove_file(project.state.join(format!("keys/sessions/{}.json", session.id()))).unwrap();
    let replayed = replay(&project, "version: 1", &[]);
    assert_eq!(json!([replayed["calls"], replayed["left_out"]["sealed"]]), json!([[], 2]));
}

#[test]
fn a_shadow_policys_disagreements_are_listed() {
    let project = Project::new(&all_and(&["id: old, effect: block, write: b"]));
    assert_eq!(project.cli(&["policy", "replay", "--shadow"], "").code, 1);
    project.write("shadow.yaml", all_and(&["id: new, effect: block, write: a"]));
    project.write("paperclip.yaml", project.read("paperclip.yaml") + "shadow_policy: shadow.yaml\n");
    let session = project.builder().open().unwrap().session().unwrap();
    for path in ["a", "b", "c"] {
        write(&session, path, "");
    }
    let listed = project.cli(&["policy", "replay", "--shadow", "--json"], "").json();
    assert_eq!(changes(&listed), ["looser b allow", "stricter a block"]);
}

#[test]
fn dropping_a_rule_whose_evidence_the_log_lacks_fails_the_command() {
    let read = ("read_text_file", json!({"path": "a"}));
    let edit = ("edit_file", json!({"path": "a", "edits": [{"oldText": "KEY", "newText": "x"}]}));
    let binary = ("write_file", json!({"path": "b", "content": "\0KEY"}));
    for (rule, (tool, args), change) in [
        ("block, result: { matches: KEY }", read.clone(), "unknown"),
        ("block, budget: { bytes_written: 500 }", edit, "unknown"),
        ("block, content: { matches: KEY }", binary, "unknown"),
        ("redact, result: { matches: KEY }", read, "looser"),
    ] {
        let policy = all_and(&[&format!("id: it, effect: {rule}")]);
        let (project, session) = start(&policy);
        project.write("a", format!("KEY{}", "\n".repeat(1000)));
        session.call(tool, args).unwrap();
        let replayed = |candidate: &str| {
            project.write("draft.yaml", candidate);
            let output = project.cli(&["policy", "replay", "--json", "--fail-on-change", "draft.yaml"], "");
            json!([output.code, output.json()["lost"], output.json()["calls"][0]["change"]])
        };
        assert_eq!(replayed(ALLOW_ALL), json!([1, {"it": "removed"}, change]), "{rule}");
        let changed = policy.replace("KEY", "OTHER").replace("500", "5000");
        assert_eq!(replayed(&changed), json!([1, {"it": "changed"}, "unknown"]), "{rule}");
        let renamed = replayed(&policy.replace("id: it", "id: other"));
        assert_eq!(json!([renamed[0], renamed[1]]), json!([0, {}]), "{rule}");
    }
}

#[test]
fn a_result_that_passed_the_same_rules_is_not_unknown() {
    let policy = all_and(&["id: it, effect: block, result: { secrets: true }"]);
    let (project, session) = start(&policy);
    write(&session, "a", "");
    assert_eq!(replay(&project, &format!("{policy}# a copy"), &[])["calls"], json!([]));
}
