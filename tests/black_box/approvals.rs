//! An approval covers one call and its diff, once, for a while, under the policy of the moment.

use std::fs;
use std::os::unix::fs::symlink;
use std::sync::{Arc, Barrier};
use std::time::Duration;

use paperclip_runtime::{
    ApprovalState, Approver, CallReport, Config, Gate, SessionOptions, Status, TokenRequest, WAIT_TOOL,
};
use serde_json::json;

use crate::guarded::*;
use crate::harness::{Project, binary, cache};

const ASK: &str = "id: ask, effect: ask, tools: '*', write: 'src/**', read: 'hr/**'";

fn project(more: &[&str]) -> Project {
    let project = Project::new(&policy(&[&[ALLOW_EVERYTHING, ASK], more].concat()));
    project.write("src/a.txt", "old\n");
    project.write("hr/pay.txt", SECRET);
    project
}

impl Guarded {
    #[track_caller]
    fn hold(&self, call: &Call) -> String {
        let report = self.harmless(call);
        assert!(report.status == Status::Pending && report.output.is_none(), "{report:#?}");
        report.approval.unwrap()
    }

    fn approve(&self, id: &str) -> CallReport {
        self.gate.approve(id, &Approver::new("reviewer", "test")).unwrap()
    }

    fn refusal(&self, id: &str) -> String {
        self.gate.approve(id, &Approver::this_user()).unwrap_err().code().to_owned()
    }

    fn outcome(&self, id: &str) -> CallReport {
        self.session.call(WAIT_TOOL, json!({"approval": id, "seconds": 0})).unwrap()
    }
}

#[test]
fn an_approval_applies_the_diff_that_was_shown_and_the_log_says_who_gave_it() {
    let guarded = Guarded::open(project(&[]));
    let id = guarded.hold(&write("src/a.txt", "new\n"));
    let listed = guarded.gate.state().approvals().unwrap();
    assert_eq!(listed.len(), 1);
    assert!(listed[0].call.changes[0].diff.as_ref().unwrap().ends_with("-old\n+new\n"));

    let report = guarded.approve(&id);
    assert_eq!((gist(&report), json!(report.changes)), ("done ask".into(), json!(listed[0].call.changes)));
    assert_eq!(guarded.project.read("src/a.txt"), "new\n");
    assert!(guarded.gate.state().approvals().unwrap().is_empty());

    let [approval, intent] = ["approval", "intent"].map(|kind| guarded.project.records(kind).remove(0));
    assert_eq!(
        [&approval["by"], &approval["via"], &approval["call"], &intent["call"]],
        ["reviewer", "test", &id, &id]
    );
    guarded.project.assert_log_verifies();
}

#[test]
fn it_is_good_once_and_covers_no_later_call() {
    let guarded = Guarded::open(project(&[]));
    let first = guarded.hold(&write("src/a.txt", "new\n"));
    guarded.approve(&first);
    guarded.project.write("src/a.txt", "old\n");
    assert_eq!(guarded.refusal(&first), "already_answered");
    assert_ne!(guarded.hold(&write("src/a.txt", "new\n")), first);
    assert_eq!(guarded.refusal("0000000000000000"), "not_found");
}

#[test]
fn of_approvers_who_race_from_several_gates_one_wins() {
    let (project, paid) = (project(&["id: payments, effect: ask, tools: pay"]), Arc::default());
    let gates = [(); 4].map(|()| project.builder().function(pay(&paid)).open().unwrap());
    for round in 0..10 {
        let id = gates[0].session().unwrap().call("pay", json!({"amount": round})).unwrap().approval.unwrap();
        let start = Barrier::new(gates.len());
        std::thread::scope(|threads| {
            for gate in &gates {
                threads.spawn(|| (start.wait(), gate.approve(&id, &Approver::this_user()).is_ok()));
            }
        });
    }
    assert_eq!(*paid.lock().unwrap(), Vec::from_iter(0..10));
    assert_eq!(project.records("approval").len(), 10);
}

#[test]
fn a_call_that_is_sent_again_while_it_waits_asks_nobody_again() {
    let guarded = Guarded::open(project(&[]));
    let id = guarded.hold(&write("src/a.txt", "new\n"));
    assert_eq!(guarded.hold(&write("src/a.txt", "new\n")), id);
    assert_ne!(guarded.hold(&write("src/a.txt", "other\n")), id);
    guarded.project.write("src/a.txt", "edited\n");
    assert_ne!(guarded.hold(&write("src/a.txt", "new\n")), id);
}

#[test]
fn a_session_cannot_flood_the_approvers() {
    let guarded = Guarded::open(project(&[]));
    let ids: Vec<_> =
        (0..100).map(|n| guarded.call(&write("src/a.txt", &n.to_string())).approval.unwrap()).collect();
    assert_eq!(gist(&guarded.blocked(&write("src/b.txt", ""))), "blocked too_many_pending");
    guarded.gate.deny(&ids[0], &Approver::this_user(), None).unwrap();
    guarded.hold(&write("src/b.txt", ""));
}

#[test]
fn it_expires() {
    let guarded = Guarded::open(project(&[]).with_settings("approvals: { expire_after: 1ms }"));
    let id = guarded.hold(&write("src/a.txt", "new\n"));
    std::thread::sleep(Duration::from_millis(5));
    assert_eq!(guarded.refusal(&id), "expired");
    assert_eq!(guarded.gate.approval(&id).unwrap().state, ApprovalState::Expired);
    assert_eq!(gist(&guarded.outcome(&id)), "blocked expired");
    assert_eq!(guarded.project.read("src/a.txt"), "old\n");
}

#[test]
fn a_target_that_has_changed_since_is_a_conflict() {
    type Edit = fn(&Project);
    let relink: Edit = |project| {
        fs::remove_file(project.path("src/link")).unwrap();
        symlink("sub/b.txt", project.path("src/link")).unwrap();
    };
    let cases: [(Call, Edit); 8] = [
        (write("src/a.txt", "new\n"), |project| project.write("src/a.txt", "OLD\n")),
        (write("src/a.txt", "new\n"), |project| fs::remove_file(project.path("src/a.txt")).unwrap()),
        (write("src/new.txt", "new\n"), |project| project.write("src/new.txt", "theirs")),
        (rename("src/a.txt", "src/new.txt"), |project| project.write("src/new.txt", "theirs")),
        (rename("src/sub", "src/moved"), |project| project.write("src/sub/b.txt", "theirs")),
        (delete("src/sub"), |project| project.write(&format!("src/sub/{HIDDEN_NAME}"), "theirs")),
        (delete("src/sub"), |project| project.write(&format!("src/sub/deep/{HIDDEN_NAME}"), "theirs")),
        (write("src/link", "new\n"), relink),
    ];
    for (call, edit) in cases {
        let project = project(&[]);
        project.write("src/sub/b.txt", "b");
        project.write(&format!("src/sub/deep/{HIDDEN_NAME}"), "c");
        project.link("src/link", "a.txt");
        let guarded = Guarded::open(project);
        let id = guarded.hold(&call);
        edit(&guarded.project);
        let before = guarded.project.snapshot();
        assert_eq!(gist(&guarded.approve(&id)), "failed conflict", "{call:?}");
        assert_eq!(guarded.project.snapshot(), before);
        let told = guarded.outcome(&id);
        assert!(
            gist(&told) == "failed conflict" && !told.text_for_planner().contains(HIDDEN_NAME),
            "{told:#?}"
        );
    }
}

#[test]
fn calls_that_each_add_to_one_new_folder_can_all_be_approved() {
    let guarded = Guarded::open(project(&[]));
    for id in ["src/new/deep/a", "src/new/deep/b"].map(|path| guarded.hold(&write(path, "x"))) {
        assert_eq!(gist(&guarded.approve(&id)), "done ask");
    }
    assert_eq!(guarded.project.read("src/new/deep/a") + &guarded.project.read("src/new/deep/b"), "xx");
}

#[test]
fn it_is_judged_again_under_the_current_policy() {
    let copy = script("script", "read notes.txt; write src/a.txt new");
    for (call, added, expected) in [
        (write("src/a.txt", "new"), "effect: block, tools: write_file", "blocked added"),
        (delete("src"), "effect: block, write: '**/a.txt'", "blocked added"),
        (write("src/a.txt", "new"), "effect: block, content: { matches: new }", "blocked added"),
        (copy, "effect: block, read: notes.txt", "blocked added"),
        (read("hr/pay.txt"), "effect: block, result: { matches: s3c }", "blocked added"),
        (write("src/a.txt", "new"), "effect: block, budget: { bytes_written: 1 }", "blocked added"),
        (write("src/a.txt", "new"), "effect: dry-run, tools: '*', write: 'src/**'", "blocked added"),
    ] {
        let guarded = Guarded::open(project(&[]));
        guarded.project.write("notes.txt", "notes");
        let id = guarded.hold(&call);
        guarded
            .project
            .write("policy.yaml", policy(&[ALLOW_EVERYTHING, ASK, &format!("id: added, {added}")]));
        let report = guarded.approve(&id);
        assert_eq!((gist(&report).as_str(), report.output), (expected, None), "{added}");
        assert_eq!(guarded.project.read("src/a.txt"), "old\n");
        assert_eq!(guarded.outcome(&id).status, Status::Blocked);
    }
}

#[test]
fn a_file_that_a_held_search_read_must_still_be_granted() {
    let guarded = Guarded::open(project(&[]));
    let id = guarded.hold(&("grep", json!({"pattern": ".", "path": "hr"})));
    guarded.project.write("policy.yaml", policy(&["id: narrow, effect: ask, tools: grep, read: '**/*.md'"]));
    let report = guarded.approve(&id);
    assert_eq!((gist(&report).as_str(), report.output), ("blocked -", None));
}

#[test]
fn a_planner_cannot_tell_a_right_guess_at_a_guarded_file_from_a_wrong_one() {
    let guarded = Guarded::open(project(&["id: preview, effect: dry-run, tools: '*', read: 'drafts/**'"]));
    guarded.project.write("drafts/pay.txt", SECRET);
    for folder in ["hr", "drafts"] {
        let told = |call: Call| {
            let report = guarded.harmless(&call);
            let text = report.text_for_planner().replace(report.approval.as_deref().unwrap_or("ID"), "ID");
            text.replace("absent", "pay")
        };
        let [path, absent] = ["pay", "absent"].map(|name| format!("{folder}/{name}.txt"));
        assert_eq!(told(edit(&path, "s3", "x")), told(edit(&path, "wrong", "x")));
        assert_eq!(told(read(&path)), told(read(&absent)));
    }
    let id = guarded.hold(&edit("hr/pay.txt", "wrong", "x"));
    assert_eq!(guarded.gate.approval(&id).unwrap().call.failure.unwrap().code, "tool_error");
    assert_eq!(gist(&guarded.approve(&id)), "failed tool_error");
    // A slip in a file that the planner may read bothers nobody.
    assert_eq!(gist(&guarded.harmless(&edit("src/a.txt", "wrong", "x"))), "failed tool_error");
}

#[test]
fn an_approver_sees_the_files_that_a_move_brings_in() {
    let guarded = Guarded::open(project(&[]));
    guarded.done(&write("scratch/util/main.py", "run_this()\n"));
    let shown = |call| guarded.project.cli(&["approvals", "show", &guarded.hold(&call)], "").stdout;
    let brought = shown(rename("scratch/util", "src/util"));
    assert!(brought.contains("src/util/main.py") && brought.contains("+run_this()"), "{brought}");
    assert!(!shown(rename("src/a.txt", "src/b.txt")).contains("+old"));
}

#[test]
fn a_held_listing_is_not_released_under_a_policy_that_might_hide_more() {
    let guarded = Guarded::open(project(&[]));
    let id = guarded.hold(&list("hr"));
    let hide = "id: hide, effect: block, read: '**/pay.txt'";
    guarded.project.write("policy.yaml", policy(&[ALLOW_EVERYTHING, ASK, hide]));
    assert_eq!(gist(&guarded.approve(&id)), "failed conflict");
}

#[test]
fn the_calls_after_a_wait_are_judged_by_the_policy_of_their_moment() {
    let guarded = Guarded::open(project(&[]));
    let (id, session) = (guarded.hold(&delete("src")), &guarded.session);
    let calls = [write("first", ""), (WAIT_TOOL, json!({"approval": id, "seconds": 50})), write("late", "")];
    let report = std::thread::scope(|threads| {
        let planner = threads.spawn(|| session.run(plan(&calls).to_string()).unwrap());
        while !guarded.project.path("first").exists() {
            std::thread::yield_now();
        }
        guarded
            .project
            .write("policy.yaml", policy(&[ALLOW_EVERYTHING, ASK, "id: new, effect: block, write: late"]));
        guarded.approve(&id);
        planner.join().unwrap()
    });
    assert_eq!(report.calls.iter().map(gist).collect::<Vec<_>>(), ["done all", "done ask", "blocked new"]);
}

#[test]
fn a_planner_gets_a_held_result_only_once_it_is_approved_and_only_its_own() {
    let guarded = Guarded::open(project(&[]));
    let id = guarded.hold(&read("hr/pay.txt"));
    let waiting = guarded.call(&(WAIT_TOOL, json!({"approval": id, "seconds": 0, "approved": true})));
    assert_eq!((waiting.status, waiting.approval), (Status::Pending, Some(id.clone())));
    assert!(!guarded.done(&("grep", json!({"pattern": "."}))).contains("pay.txt"));
    assert_eq!(guarded.gate.approval(&id).unwrap().call.opened, ["hr/pay.txt"]);

    let (session, wait) = (&guarded.session, json!({"approval": id, "seconds": 50}));
    let told = std::thread::scope(|threads| {
        let waiter = threads.spawn(|| session.call(WAIT_TOOL, &wait).unwrap());
        guarded.approve(&id);
        waiter.join().unwrap()
    });
    assert_eq!((told.status, &*told.text_for_planner()), (Status::Done, SECRET));

    let other_session = Some(guarded.gate.state().new_session().unwrap().id);
    for options in [
        SessionOptions { session: other_session, ..SessionOptions::default() },
        SessionOptions { caller: Some("other".into()), session: Some(session.id()), token: None },
    ] {
        let other = guarded.gate.session_with(&options).unwrap();
        assert_eq!(gist(&other.call(WAIT_TOOL, &wait).unwrap()), "blocked not_found");
    }
}

#[test]
fn a_denial_is_final_and_the_planner_hears_why() {
    let guarded = Guarded::open(project(&[]));
    let id = guarded.hold(&delete("src"));
    let denied = guarded.gate.state().deny(&id, &Approver::this_user(), Some("Keep the sources.")).unwrap();
    assert_eq!(denied.state, ApprovalState::Denied);
    assert_eq!(guarded.refusal(&id), "already_answered");
    let told = guarded.outcome(&id);
    assert!(gist(&told) == "blocked denied" && told.text_for_planner().ends_with("Keep the sources."));
    assert_eq!(guarded.project.records("approval")[0]["approved"], false);
}

#[test]
fn a_token_approves_only_with_the_scope_and_never_its_subjects_own_call() {
    let guarded = Guarded::open(project(&[]));
    let (id, state) = (guarded.hold(&write("src/a.txt", "new")), guarded.gate.state());
    let caller = guarded.gate.approval(&id).unwrap().call.caller;
    let approver = |subject: &str, scope| {
        Approver::with_token(state, &state.issue_token(&TokenRequest::new(subject, [scope])).unwrap().token)
    };
    assert_eq!(approver("reviewer", "tool:*").unwrap_err().code(), "out_of_scope");
    let own = guarded.gate.approve(&id, &approver(&caller, "approve").unwrap());
    assert_eq!(own.unwrap_err().code(), "own_call");
    assert_eq!(
        gist(&guarded.gate.approve(&id, &approver("reviewer", "approve").unwrap()).unwrap()),
        "done ask"
    );
    assert!(guarded.project.records("approval")[0]["token"].is_string());
}

#[test]
fn only_the_configuration_that_held_a_call_can_approve_it() {
    let guarded = Guarded::open(project(&[]));
    let id = guarded.hold(&write("src/a.txt", "new"));
    let open = |config: Config| {
        let config = config.with_state_folder(&guarded.project.state);
        Gate::builder(config).worker_program(binary()).cache_folder(cache()).open().unwrap()
    };
    let lenient = open(Config::folders([&guarded.project.workspace]).unwrap());
    assert_eq!(lenient.approve(&id, &Approver::this_user()).unwrap_err().code(), "invalid_configuration");
    let same = open(guarded.gate.approval(&id).unwrap().config().unwrap());
    assert_eq!(gist(&same.approve(&id, &Approver::this_user()).unwrap()), "done ask");
}

#[test]
fn a_pending_call_holds_back_the_changes_after_it_and_is_itself_held_back() {
    let guarded = Guarded::open(project(&[]));
    for (calls, expected) in [
        (
            [write("src/a.txt", "new"), write("b.txt", ""), read("ok.txt")],
            ["pending ask", "skipped skipped", "done all"],
        ),
        (
            [read("absent"), delete("src"), read("ok.txt")],
            ["failed tool_error", "skipped skipped", "done all"],
        ),
    ] {
        let report = guarded.session.run(plan(&calls).to_string()).unwrap();
        assert_eq!(report.calls.iter().map(gist).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn the_store_shows_no_path_or_content_and_is_out_of_every_tools_reach() {
    let project = project(&["id: wide, effect: allow, tools: '*', read: '/**', write: '/**'"]);
    let guarded = Guarded::open(project);
    guarded.hold(&write(&format!("src/{HIDDEN_NAME}"), SECRET));
    guarded.done(&write(HIDDEN_NAME, SECRET));
    guarded.done(&write(HIDDEN_NAME, "replaced"));
    for name in ["store.sqlite", "store.sqlite-wal"] {
        let path = guarded.project.state.join(name);
        let stored = String::from_utf8_lossy(&fs::read(&path).unwrap()).into_owned();
        assert!(!stored.is_empty() && !stored.contains(SECRET) && !stored.contains(HIDDEN_NAME));
        guarded.blocked(&write(path.to_str().unwrap(), ""));
    }
}
