//! The commands that read a log tell it as the verifier read it, and give no answer that misleads.

use std::fs;

use paperclip_audit::{Entry, Log, SessionKeys, Signer};
use paperclip_runtime::audit::stated_key;
use serde_json::{Value, json};

use crate::approver::expect;
use crate::audit_reading::{call_id, listed, rows, sheet};
use crate::audit_report::{assert_has, page, section, summary, token};
use crate::guarded::{ALLOW_EVERYTHING, Call, delete, list, plan, policy, rename, script, write};
use crate::harness::{ALLOW_ALL, Mcp, Project};

const ASK: &str = "id: review, effect: ask, tools: '*', write: 'src/**'";

/// A log that verifies, whose records after the first two are these, all under the call id `c`.
fn signed(records: &[Value]) -> Project {
    let (project, keys) = (Project::empty(), SessionKeys::generate().unwrap());
    fs::create_dir(&project.state).unwrap();
    let log = Log::open(&project.state.join("audit"), Signer::from_seed(&[7; 32]).unwrap()).unwrap();
    let opening = [json!({"type": "reload", "loaded": true}), json!({"type": "token", "issued": true})];
    let append = |(number, record): (usize, &Value)| {
        let mut fields = json!({"policy": "p", "id": "t", "session_token": "t", "scopes": [], "expires": 0,
            "tool": "tool", "effect": "allow", "rule": "r", "by": "lead", "via": "user"});
        fields.as_object_mut().unwrap().extend(record.as_object().unwrap().clone());
        let (call, paths) = if number < 2 { (None, Some(&b"{}"[..])) } else { (Some("c"), None) };
        let entry = Entry::new(serde_json::from_value(fields).unwrap());
        let caller = record["caller"].as_str().or(Some("agent"));
        log.append(&Entry { caller, session: Some("s"), call, paths, ..entry }, Some(&keys)).unwrap()
    };
    log.commit(opening.iter().chain(records).enumerate().map(append).last().unwrap()).unwrap();
    project.assert_log_verifies();
    project
}

fn changes(op: &str, count: usize) -> Value {
    vec![json!({"op": op, "path": "hash"}); count].into()
}

fn five_deletes() -> Vec<Value> {
    let intent = json!({"type": "intent", "changes": changes("delete", 5)});
    vec![json!({"type": "verdict"}), intent, json!({"type": "outcome", "status": "done"})]
}

fn totals(project: &Project, options: &str) -> [i64; 3] {
    let summary = summary(project, options, 0);
    ["calls", "changes", "blocked"].map(|name| summary[name].as_i64().unwrap())
}

fn run(project: &Project, calls: &[Call]) {
    let (code, report) = project.run(&plan(calls));
    assert_eq!(code, 0, "{report}");
}

/// Gives the call's id.
fn hold_and_answer(project: &Project, path: &str, answer: &str, approver: &str) -> String {
    let id = project.call("write_file", write(path, "held\n").1)["approval"].as_str().unwrap().to_owned();
    let token = token(project, approver, "approve");
    expect(project, &format!("approvals {answer} {id} --token {token}"), 0, &[]);
    id
}

#[test]
fn a_recovery_after_an_outcome_is_only_a_note() {
    let project =
        signed(&[five_deletes(), vec![json!({"type": "recovery", "action": "rolled-back"})]].concat());
    let shown =
        expect(&project, "audit show c", 0, &["done tool", "Applied:", "rolled-back, after the call"]);
    assert!(!shown.stdout.contains("Nothing was applied"));
    assert_eq!(totals(&project, "--changed"), [1, 5, 0]);
    assert_eq!(listed(&project, "--status failed"), [""; 0]);
}

#[test]
fn an_id_that_is_used_again_is_another_run() {
    let blocked =
        ["verdict", "outcome"].map(|kind| json!({"type": kind, "effect": "block", "status": "blocked"}));
    let project = signed(&[&five_deletes()[..], &blocked].concat());
    let both = expect(&project, "audit show c", 0, &["Applied:", "used again", "blocked tool"]).stdout;
    assert!(both.starts_with("done tool"), "{both}");
    let json = expect(&project, "audit show c --json", 0, &[]).json();
    assert_eq!([&json["status"], &json["later_runs"][0]["status"]], ["done", "blocked"]);
    for (run, status, other) in
        [(&json, "done", "Nothing was"), (&json["later_runs"][0], "blocked", "Applied")]
    {
        let shown = expect(&project, &format!("audit show {}", run["records"][1]["index"]), 0, &[status]);
        assert!(!shown.stdout.contains(other), "{shown:?}");
    }
    assert_eq!(totals(&project, ""), [2, 5, 1]);
}

#[test]
fn a_run_ends_wherever_the_verifier_ends_it() {
    let (verdict, pending) = (json!({"type": "verdict"}), json!({"type": "outcome", "status": "pending"}));
    let waits = json!({"type": "verdict", "tool": "wait_for_outcome"});
    let conflict = json!({"type": "recovery", "action": "conflict"});
    for (first_run, status) in [([waits, pending], "pending"), ([verdict, conflict], "unfinished")] {
        let project = signed(&[&first_run[..], &five_deletes()].concat());
        assert_eq!(totals(&project, ""), [2, 5, 0]);
        assert_eq!(
            listed(&project, &format!("--caller agent --status {status}")).last().unwrap().split(' ').next(),
            Some(status)
        );
    }
}

#[test]
fn records_that_the_verifier_passes_over_neither_begin_nor_split_a_run() {
    let shadows = vec![json!({"type": "shadow", "caller": "another"}); 70];
    let project = signed(
        &five_deletes().into_iter().flat_map(|step| [&shadows[..], &[step]].concat()).collect::<Vec<_>>(),
    );
    assert_eq!(totals(&project, "--caller agent --status done"), [1, 5, 0]);
    assert_eq!(totals(&project, ""), [1, 5, 0]);
}

#[test]
fn an_outcome_cannot_hide_the_changes_of_its_intent() {
    let mut records = five_deletes();
    records[2]["changes"] = changes("create", 1);
    let project = signed(&records);
    assert_eq!(totals(&project, ""), [1, 5, 0]);
    let shown = expect(&project, "audit show c", 0, &[]).stdout;
    assert_eq!(["delete", "create"].map(|op| shown.matches(op).count()), [5, 0]);
}

#[test]
fn a_file_is_gone_only_if_the_last_change_at_it_or_above_it_took_it_away() {
    let project = Project::new(ALLOW_ALL);
    run(&project, &[write("conf", "a"), write("evil", "b"), delete("conf"), rename("evil", "conf")]);
    let report = page(&project, "", 0);
    assert_has(&section(&report, "overview"), &["Changes 4 in 2 files"]);
    let files = section(&report, "files");
    assert!(files.contains("evil moved away") && !files.contains("deleted"), "{files}");
    assert_eq!(files.matches("move evil → conf").count(), 2);

    run(&project, &[write("d/back", "a"), write("d/lost", "a"), write("e/left", "a"), rename("e", "f")]);
    run(&project, &[rename("d", "g"), delete("g/lost"), rename("g", "d")]);
    let files = section(&page(&project, "", 0), "files");
    assert_has(&files, &["e/left moved away", "d/lost deleted"]);
    assert!(!files.contains("d/back moved") && !files.contains("d/back deleted"), "{files}");
}

#[test]
fn a_move_reads_from_its_source_and_no_name_forges_a_column() {
    let project = Project::new(&policy(&[ALLOW_EVERYTHING, "id: no, effect: block, write: z"]));
    let names = ["a, b", "a.txt  [allow: harmless]", "(sealed)"];
    run(&project, &names.map(|name| write(name, "")));
    run(&project, &[write("p", ""), rename("p", "l"), rename("l", "q")]);
    project.call("move_file", rename("q", "z").1);
    let log = expect(&project, "audit log", 0, &["move_file p → l", "move_file l → q"]).stdout;
    let (report, table) = (page(&project, "", 0), sheet(&project, "", b','));
    assert_has(&section(&report, "blocked"), &["move_file q → z"]);
    for name in names.map(|name| format!("{name:?}")) {
        assert_has(&log, &[&format!("write_file {name}  [allow: all]")]);
        assert_has(&section(&report, "files"), &[&name.replace('"', "&quot;").replace("  ", " ")]);
        assert!(table.iter().flatten().any(|cell| cell == name));
    }
}

#[test]
fn changed_picks_what_was_applied_and_looks_only_at_the_changed_paths() {
    let project = Project::new(&policy(&[ALLOW_EVERYTHING, ASK]));
    run(&project, &[write("m/a", "a"), list("m"), write("other", "")]);
    project.call("write_file", write("src/held", "").1);
    run(&project, &[("create_directory", json!({"path": "n/deep"}))]);
    assert_eq!(listed(&project, "--path m --status done").len(), 2);
    assert_eq!(listed(&project, "--path m --changed"), ["done write_file"]);
    assert_eq!(
        listed(&project, "--changed"),
        ["done write_file", "done write_file", "done create_directory"]
    );
    assert_eq!(listed(&signed(&five_deletes()[..2]), "--changed"), ["unfinished tool"]);

    let project = Project::new(ALLOW_ALL).with_hostile(&[("script", "")]);
    project.write("read", "a");
    run(&project, &[script("script", "read read; write written x")]);
    let picked = ["--path read", "--path read --changed", "--path written --changed"];
    assert_eq!(picked.map(|options| listed(&project, options).len()), [1, 0, 1]);
}

#[test]
fn an_approver_is_found_and_named_from_the_answer_on() {
    let project = Project::new(&policy(&[ALLOW_EVERYTHING, ASK]));
    hold_and_answer(&project, "src/a", "approve", "lead");
    hold_and_answer(&project, "src/b", "deny", "other");
    assert_eq!(listed(&project, "--approver other").last().unwrap(), "blocked write_file");
    let table = sheet(&project, "--approver lead", b',');
    let column = table[0].iter().position(|name| name == "approver").unwrap();
    let approvers: Vec<_> = table[1..].iter().map(|row| &row[column]).collect();
    assert_eq!(approvers, ["", "", "lead", "lead", "lead", "lead"]);
}

#[test]
fn a_report_warns_of_the_paths_that_it_could_not_try() {
    let project = signed(&five_deletes());
    assert_has(&page(&project, "--caller no-such-caller", 0), &["No change matches the filters"]);
    assert_has(&page(&signed(&[]), "", 0), &["No file was changed"]);

    let project = Project::new(ALLOW_ALL);
    run(&project, &[write("a", "a")]);
    fs::remove_dir_all(project.state.join("keys/sessions")).unwrap();
    expect(&project, "audit report --path a -o ../page.html", 0, &["could not be tried on 1 call"]);
    assert_eq!(summary(&project, "--path a", 0)["untried"], 1);
}

#[test]
fn an_age_in_a_bare_m_is_refused() {
    let project = Project::new(ALLOW_ALL);
    project.work();
    for command in ["audit log --since", "audit report --until", "policy replay --since"] {
        expect(&project, &format!("{command} 6m"), 2, &["months or minutes"]);
        expect(&project, &format!("{command} 6min"), 0, &[]);
    }
}

#[test]
fn each_change_has_its_own_rules() {
    let rule = |id, folder| {
        format!("id: {id}, effect: allow, tools: '*', read: '{folder}/**', write: '{folder}/**'")
    };
    let review = "id: review, effect: ask, tools: '*', write: 'public/mixed/b'";
    let project = Project::new(&policy(&[&rule("publish", "public"), &rule("legal", "legal"), review]));
    ["public/x.md", "legal/other", "public/mixed/a", "public/mixed/b"]
        .iter()
        .for_each(|it| project.write(it, ""));
    run(&project, &[rename("public/x.md", "legal/x.md")]);
    for rule in ["publish", "legal"] {
        assert_eq!(listed(&project, &format!("--rule {rule}")), ["done move_file"]);
    }
    let id = call_id(&project, "--tool move_file");
    expect(&project, &format!("audit show {id}"), 0, &["under     rule publish\n            rule legal"]);
    expect(&project, "audit export --format csv", 0, &["move public/x.md → legal/x.md [publish legal]"]);
    assert_eq!(
        rows(&project, "--format ocsf --changed")[1]["resources"][0]["labels"],
        json!(["legal", "publish"])
    );

    let held = project.call("delete", json!({"path": "public/mixed", "recursive": true}));
    expect(&project, &format!("approvals approve {}", held["approval"].as_str().unwrap()), 0, &[]);
    expect(&project, "undo --last", 0, &[]);
    let rules = |intent: &Value| {
        Value::from_iter(intent["changes"].as_array().unwrap().iter().map(|it| it["rules"].clone()))
    };
    let recorded = Value::from_iter(project.records("intent")[1..].iter().map(rules));
    assert_eq!(recorded, json!([[["publish"], ["publish"], ["review"]], [null, null]]));
    let files = section(&page(&project, "", 0), "files");
    assert_has(
        &files,
        &[
            "under rules publish, legal.",
            "under rule publish. Rule review decided the call",
            "under rule review. Approved",
        ],
    );
}

#[test]
fn adjacent_reports_count_a_change_and_an_answer_once() {
    let project = Project::new(&policy(&[ALLOW_EVERYTHING, ASK]));
    hold_and_answer(&project, "src/a", "approve", "lead");
    let counts = |options: String| {
        let summary = summary(&project, &options, 0);
        json!([summary["approvals"]["approved"], summary["approvals"]["unanswered"], summary["changes"]])
    };
    for (kind, before, after) in [("approval", [0, 0, 0], [1, 0, 1]), ("intent", [1, 0, 0], [0, 0, 1])] {
        let time = project.records(kind)[0]["time"].as_str().unwrap().to_owned();
        assert_eq!(
            [counts(format!("--until {time}")), counts(format!("--since {time}"))],
            [json!(before), json!(after)]
        );
    }
}

#[test]
fn no_export_gives_an_undo_a_verdict() {
    let project = Project::new(ALLOW_ALL);
    run(&project, &[write("a", "a")]);
    expect(&project, "undo --last", 0, &[]);
    for command in ["log", "export --format csv", "export --format ocsf"] {
        let text = expect(&project, &format!("audit {command} --tool undo"), 0, &["of call"]).stdout;
        assert!(!text.contains("no rule"), "{text}");
    }
}

#[test]
fn show_tells_an_approved_call_once_even_if_its_start_was_pruned() {
    let project = Project::new(&policy(&[ALLOW_EVERYTHING, ASK]));
    let id = hold_and_answer(&project, "src/a", "approve", "lead");
    let shown = expect(&project, &format!("audit show {id}"), 0, &["Applied: exactly what was held."]).stdout;
    assert_eq!(["+held", "  policy ", "(session)"].map(|part| shown.matches(part).count()), [1; 3]);

    let id = project.call("write_file", write("src/b", "late\n").1)["approval"].as_str().unwrap().to_owned();
    expect(&project, "audit prune --older-than 1ms", 0, &["Dropped"]);
    expect(&project, &format!("approvals approve {id}"), 0, &[]);
    expect(&project, &format!("audit show {id}"), 0, &["args  ", "paths     src/b", "(session)", "│ +late"]);
    assert_has(&section(&page(&project, "", 0), "timeline"), &["Retention", "may be pruned"]);
}

#[test]
fn a_report_lists_a_publishing_failure_and_its_end() {
    let publish = |ok| json!({"type": "publish", "to": "there", "ok": ok});
    let report = page(&signed(&[publish(false), publish(true)]), "", 0);
    assert_has(&section(&report, "overview"), &["1 publishing failure"]);
    assert_has(
        &section(&report, "timeline"),
        &["Publishing failed agent checkpoints do not reach there", "Publishing resumed"],
    );
}

#[test]
fn a_grant_that_opens_nothing_gets_a_warning() {
    let (project, other) = (Project::new(ALLOW_ALL), Project::new(ALLOW_ALL));
    for (owner, file) in [(&project, "own"), (&other, "foreign")] {
        owner.work();
        project.write(file, expect(owner, "audit grant --all", 0, &[]).stdout);
    }
    let show = format!("show {}", call_id(&project, "--tool list_directory"));
    for command in ["log", "log --caller no-such-caller", &show, "policy", "export", "report"] {
        let warned =
            expect(&project, &format!("audit {command} --keys own --keys foreign --keys own"), 0, &[]).stderr;
        assert!(
            warned.contains("foreign opens nothing") && warned.lines().count() == 1,
            "{command}: {warned}"
        );
    }
}

#[test]
fn a_key_is_made_only_for_a_project() {
    let (auditor, project) = (Project::empty(), Project::new(ALLOW_ALL));
    expect(&auditor, "audit key", 2, &["no project here", "--log DIR"]);
    let key = expect(&project, "audit key", 0, &["made this project's keys"]).stdout;
    project.work();
    let words = format!("audit key --log {}/audit", project.state.display());
    assert_eq!(expect(&auditor, &words, 0, &["only the key which the log states"]).stdout, key);
    assert!(!auditor.state.exists());

    let _server = Mcp::start(auditor.command(&["mcp", "."]));
    expect(&auditor, "audit key", 0, &[&stated_key(&auditor.state.join("audit")).unwrap().to_string()]);
}

#[test]
fn a_mistaken_log_gets_a_remedy_and_no_page() {
    let project = Project::new(ALLOW_ALL);
    project.write("log.tgz", "an archive");
    for command in ["log", "export", "checkpoint", "key", "report -o page.html"] {
        expect(&project, &format!("audit {command} --log nowhere"), 2, &["nowhere does not exist"]);
        expect(&project, &format!("audit {command} --log log.tgz"), 2, &["unpack it, and give the folder"]);
    }
    expect(&project, "audit verify nowhere", 2, &["nowhere does not exist"]);
    expect(&project, "audit log", 1, &["no calls yet"]);
    expect(&project, "audit report --log . -o page.html", 1, &["no calls yet"]);
    expect(&Project::empty(), "audit log", 1, &["Run this in the project's folder"]);
    assert!(!project.path("page.html").exists());
}

#[test]
fn a_served_folder_is_known_under_a_state_that_the_environment_names() {
    let project = Project::empty();
    Mcp::start(project.command(&["mcp", "."]))
        .call("write_file", write("00000000000000000000.jsonl", "forged\n").1);
    expect(&project, "audit log --log .", 0, &["write_file 00000000000000000000.jsonl"]);
}
