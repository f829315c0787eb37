//! Budgets, order and repeats hold under concurrent calls, across processes and across restarts.

use std::fs;
use std::sync::{Arc, Barrier};

use paperclip_runtime::{Approver, SessionOptions, Status, TokenRequest};
use serde_json::json;

use crate::guarded::*;
use crate::harness::Project;
use crate::reshuffle::run_traced;
use crate::tracer::{Action, Kind};

fn project(rules: &[&str]) -> Project {
    let project = Project::new(&policy(&[&[ALLOW_EVERYTHING], rules].concat()));
    project.write("a.txt", "a");
    project
}

/// Each call is made by a process of its own.
fn statuses(project: &Project, calls: &[Call]) -> Vec<String> {
    calls
        .iter()
        .map(|(tool, args)| project.call(tool, args.clone())["status"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn a_budget_holds_across_restarts_and_belongs_to_its_session() {
    let project = project(&["id: two, effect: block, tools: write_file, budget: { calls: 2 }"]);
    let calls = [write("a", ""), read("a.txt"), write("b", ""), write("c", "")];
    assert_eq!(statuses(&project, &calls), ["done", "done", "done", "blocked"]);
    let session = project.cli(&["session", "new"], "").stdout;
    assert_eq!(project.cli(&["run", "--session", session.trim()], plan(&calls[3..]).to_string()).code, 0);
}

#[test]
fn a_killed_server_has_lost_no_count() {
    let project = project(&["id: three, effect: block, budget: { calls: 3 }"]);
    let mut mcp = project.mcp();
    (0..2).for_each(|_| drop(mcp.call("read_text_file", json!({"path": "a.txt"}))));
    mcp.server.kill().unwrap();
    assert_eq!(statuses(&project, &[read("a.txt"), read("a.txt")]), ["done", "blocked"]);
}

#[test]
fn racing_gates_and_threads_never_overspend() {
    let project = project(&[
        "id: sum, effect: block, tools: pay, budget: { sum: { amount: 100 } }",
        "id: bytes, effect: block, budget: { bytes_written: 50 }",
        "id: reads, effect: block, tools: read_text_file, budget: { calls: 25 }",
    ]);
    let (paid, start) = (Arc::default(), &Barrier::new(8));
    let gates = [(); 2].map(|()| project.builder().function(pay(&paid)).open().unwrap());
    let spend = |(number, gate): (usize, &paperclip_runtime::Gate)| {
        let session = gate.session().unwrap();
        move || {
            start.wait();
            let round = |round| {
                session.call("pay", json!({"amount": 7})).unwrap();
                session.call("write_file", write(&format!("out/{number}-{round}"), "12345").1).unwrap();
                let reads = vec![plan(&[read("a.txt")]).to_string(); 3];
                let reports = session.submit_all(reads).map(|it| it.unwrap().wait().unwrap());
                reports.filter(|report| report.calls[0].status == Status::Done).count()
            };
            (0..4).map(round).sum::<usize>()
        }
    };
    let reads: usize = std::thread::scope(|threads| {
        let all: Vec<_> =
            gates.iter().cycle().take(8).enumerate().map(|it| threads.spawn(spend(it))).collect();
        all.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    let files = fs::read_dir(project.path("out")).unwrap().count();
    assert_eq!((paid.lock().unwrap().len(), files, reads), (14, 10, 25));
}

#[test]
fn what_is_not_applied_costs_nothing_and_what_is_approved_is_charged() {
    let guarded = Guarded::open(project(&[
        "id: bytes, effect: block, budget: { bytes_written: 10 }",
        "id: ask, effect: ask, tools: '*', write: 'src/**'",
        "id: preview, effect: dry-run, tools: '*', write: 'docs/**'",
    ]));
    let six = |path| write(path, "123456");
    assert_eq!(gist(&guarded.harmless(&write("big", "12345678901"))), "blocked bytes");
    assert_eq!(gist(&guarded.harmless(&six("docs/a"))), "previewed preview");
    guarded.session.check(plan(&[six("a")]).to_string()).unwrap();
    let ids = ["src/a", "src/b"].map(|path| guarded.harmless(&six(path)).approval.unwrap());
    let approved = ids.map(|id| gist(&guarded.gate.approve(&id, &Approver::this_user()).unwrap()));
    assert_eq!(approved, ["done ask", "blocked bytes"]);
    guarded.done(&write("a", "1234"));
}

#[test]
fn past_a_budget_a_rule_can_ask() {
    let (project, paid) =
        (project(&["id: sum, effect: ask, tools: pay, budget: { sum: { amount: 10 } }"]), Arc::default());
    let gate = project.builder().function(pay(&paid)).open().unwrap();
    let reports =
        [6, 5, 4].map(|amount| gate.session().unwrap().call("pay", json!({"amount": amount})).unwrap());
    assert_eq!(reports.each_ref().map(gist), ["done all", "pending sum", "done all"]);
    gate.approve(reports[1].approval.as_ref().unwrap(), &Approver::this_user()).unwrap();
    assert_eq!(*paid.lock().unwrap(), [6, 4, 5]);
}

#[test]
fn never_after_sees_every_way_of_reading() {
    let search = ("grep", json!({"pattern": "salary"}));
    for call in
        [read("hr/pay"), read("link"), search, script("script", "read hr/pay"), rename("hr/pay", "pay")]
    {
        let project = project(&["id: leak, effect: block, write: 'out/**', after: { read: 'hr/**' }"]);
        project.write("hr/pay", "salary");
        project.link("link", "hr/pay");
        let guarded = Guarded::open(project);
        guarded.done(&list("."));
        guarded.done(&write("out/a", ""));
        guarded.done(&call);
        assert_eq!(gist(&guarded.blocked(&write("out/b", ""))), "blocked leak", "{call:?}");
    }
}

#[test]
fn only_after_needs_a_call_that_succeeded() {
    let project = project(&["id: first, effect: block, tools: delete, until: { tools: read_text_file }"]);
    let calls = [delete("a.txt"), read("absent"), delete("a.txt"), read("a.txt"), delete("a.txt")];
    assert_eq!(statuses(&project, &calls), ["blocked", "failed", "blocked", "done", "done"]);
}

#[test]
fn a_call_that_both_reads_and_writes_comes_after_itself() {
    let project = project(&["id: leak, effect: block, write: 'out/**', after: { read: 'hr/**' }"]);
    project.write("hr/pay", "salary");
    let guarded = Guarded::open(project);
    for call in [rename("hr/pay", "out/pay"), script("script", "read hr/pay; write out/pay salary")] {
        assert_eq!(gist(&guarded.blocked(&call)), "blocked leak");
    }
}

#[test]
fn naming_a_path_without_touching_it_unlocks_nothing() {
    let project = project(&[
        "id: backup, effect: block, tools: delete, until: { write: 'backup/**' }",
        "id: rules, effect: block, tools: move_file, until: { read: RULES.md }",
    ]);
    project.write("backup/old", "old");
    let guarded = Guarded::open(project);
    let mut only_previewed = edit("backup/old", "old", "new");
    only_previewed.1["dryRun"] = true.into();
    guarded.done(&only_previewed);
    guarded.done(&("read_multiple_files", json!({"paths": ["RULES.md"]})));
    guarded.blocked(&delete("a.txt"));
    guarded.blocked(&rename("a.txt", "b.txt"));

    guarded.project.link("RULES.md", "a.txt");
    for call in [write("backup/a.txt", "a"), read("RULES.md"), rename("a.txt", "b.txt"), delete("b.txt")] {
        guarded.done(&call);
    }
}

#[test]
fn a_check_that_ran_before_the_last_edit_unlocks_nothing() {
    let guarded = Guarded::open(project(&[
        "id: recheck, effect: block, tools: create_directory, after: { write: 'src/**' }, until: { tools: grep }",
        "id: slow, effect: ask, tools: grep",
    ]));
    let check = || guarded.call(&("grep", json!({"pattern": "BAD", "path": "src"}))).approval.unwrap();
    let finish = |id: String| guarded.gate.approve(&id, &Approver::this_user()).unwrap().status;
    let deploy = ("create_directory", json!({"path": "deployed"}));
    guarded.done(&write("src/a", "good"));
    let stale = check();
    guarded.done(&write("src/a", "BAD"));
    assert_eq!(finish(stale), Status::Done);
    guarded.blocked(&deploy);
    assert_eq!(finish(check()), Status::Done);
    guarded.done(&deploy);
}

#[test]
fn going_past_a_limit_makes_nothing_approvable() {
    let project = Project::new(&policy(&[
        "id: loop, effect: ask, tools: '*', read: '**', repeats: 1",
        "id: list, effect: allow, tools: list_directory, read: '**'",
    ]));
    project.write("a.txt", "a");
    assert_eq!(statuses(&project, &[read("a.txt"), read("a.txt")]), ["blocked", "blocked"]);
}

#[test]
fn a_planner_that_repeats_one_call_is_stopped_until_it_does_something_else() {
    let project = project(&["id: loop, effect: block, repeats: 2"]);
    let calls = [read("a.txt"), read("a.txt"), read("a.txt"), read("a.txt"), list("."), read("a.txt")];
    assert_eq!(statuses(&project, &calls), ["done", "done", "blocked", "blocked", "done", "done"]);
}

#[test]
fn a_condition_sees_the_caller_and_the_session_and_an_error_blocks() {
    let project = project(&[
        r#"id: team, effect: block, tools: read_text_file, when: 'caller.claims.team != "docs" || session.calls >= 2'"#,
    ]);
    let gate = project.builder().open().unwrap();
    let unclaimed = gate.session().unwrap().call("read_text_file", read("a.txt").1).unwrap();
    assert!(gist(&unclaimed) == "blocked team" && unclaimed.reason.contains("team"), "{unclaimed:#?}");

    let mut request = TokenRequest::new("writer", ["tool:*"]);
    request.claims.insert("team".into(), "docs".into());
    let token = Some(gate.state().issue_token(&request).unwrap().token);
    let session = gate.session_with(&SessionOptions { token, ..SessionOptions::default() }).unwrap();
    let reports = [(); 3].map(|()| gist(&session.call("read_text_file", read("a.txt").1).unwrap()));
    assert_eq!(reports, ["done all", "done all", "blocked team"]);

    request.claims.insert("sub".into(), "someone else".into());
    assert!(gate.state().issue_token(&request).is_err());
}

#[test]
fn a_store_that_cannot_be_used_blocks_the_calls_that_need_it() {
    let project = project(&["id: count, effect: block, tools: list_directory, budget: { calls: 9 }"]);
    assert_eq!(statuses(&project, &[list(".")]), ["done"]);
    fs::write(project.state.join("store.sqlite"), "not a database, and long enough to show it").unwrap();
    assert_eq!(
        statuses(&project, &[list("."), write("b", ""), read("a.txt")]),
        ["blocked", "failed", "done"]
    );
    assert_eq!(project.call("list_directory", list(".").1)["error"]["code"], "store_unavailable");
    assert!(project.cli(&["doctor"], "").stdout.contains("move it aside"));
}

#[test]
fn a_plain_read_costs_one_sync_and_a_charge_is_on_disk_before_its_change() {
    let project = project(&["id: writes, effect: block, tools: write_file, budget: { calls: 9 }"]);
    assert_eq!(statuses(&project, &[write("b", "")]), ["done"]);
    // An open store is not checkpointed by each process that leaves it.
    let holder = project.builder().open().unwrap();
    holder.session().unwrap().call("write_file", write("b", "b").1).unwrap();

    let mut syncs = 0;
    run_traced(&project, &plan(&[read("a.txt")]), |call| {
        assert!(!call.target.to_string_lossy().contains("store.sqlite"));
        syncs += usize::from(call.kind == Kind::Sync);
        Action::Proceed
    });
    assert_eq!(syncs, 1);

    let mut charged = false;
    let output = run_traced(&project, &plan(&[write("c", "")]), |call| {
        charged |= call.kind == Kind::Sync && call.target.ends_with("store.sqlite-wal");
        assert!(charged || !matches!(call.kind, Kind::Rename(_)));
        Action::Proceed
    });
    assert!(output.code == 0 && charged);
}
