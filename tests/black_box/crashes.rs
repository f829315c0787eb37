//! A supervisor that is killed leaves all of a call's changes or none, and a log that says which.

use std::collections::BTreeSet;
use std::fs;

use nix::errno::Errno;
use serde_json::json;

use crate::harness::Project;
use crate::reshuffle::{
    self, BEFORE, Left, is_commit, is_step, kill_when, plan, recover, run_traced, script,
};
use crate::tracer::{Action, KILLED, Kind, Syscall};

/// Picks the step with this number, counted from 0.
fn nth_step(project: &Project, number: usize) -> impl FnMut(&Syscall) -> bool + Send {
    let mut steps = 0..;
    move |call| is_step(project, call) && steps.next() == Some(number)
}

/// A project whose apply was killed with every change in place, just before its commit.
fn crashed_before_commit() -> Project {
    let project = reshuffle::project();
    assert!(kill_when(&project, &plan(), |call| is_commit(&project, call)));
    assert_eq!(project.read("modified.txt"), "new");
    project
}

fn crashed_after_commit() -> Project {
    let (project, mut committed) = (reshuffle::project(), false);
    assert!(kill_when(&project, &plan(), |call| {
        committed |= is_commit(&project, call);
        committed && call.kind == Kind::Sync
    }));
    project
}

fn kill_each_step_of_recovery(crashed: fn() -> Project, expected: Left) {
    for step in 0.. {
        let project = crashed();
        let killed = kill_when(&project, &script(json!([])), nth_step(&project, step));
        assert_eq!(recover(&project), expected, "step {step}");
        if !killed {
            return assert!(step > 10, "only {step} steps were seen");
        }
    }
}

#[test]
fn a_kill_at_each_step_of_a_first_run_leaves_all_or_nothing() {
    let mut seen = BTreeSet::new();
    for step in 0.. {
        let project = reshuffle::project();
        if !kill_when(&project, &plan(), nth_step(&project, step)) {
            assert_eq!(recover(&project), Left::Everything);
            break;
        }
        println!("killed at step {step}");
        let left = recover(&project);
        assert!(seen.last() <= Some(&left), "a later kill undid what an earlier one kept");
        seen.insert(left);
    }
    assert_eq!(seen, [Left::Nothing, Left::Everything].into());
}

#[test]
fn a_kill_at_each_step_of_rolling_back_still_leaves_nothing() {
    kill_each_step_of_recovery(crashed_before_commit, Left::Nothing);
}

#[test]
fn a_kill_at_each_step_of_completing_still_leaves_everything() {
    kill_each_step_of_recovery(crashed_after_commit, Left::Everything);
}

#[test]
fn a_file_system_without_rename_flags_applies_and_survives_a_kill_at_each_rename() {
    for fatal in 0.. {
        let (project, mut renames, mut refused) = (reshuffle::project(), 0.., BTreeSet::new());
        let output = run_traced(&project, &plan(), |call| match call.kind {
            Kind::Rename(flags) if call.target.starts_with(&project.workspace) => {
                if flags != 0 {
                    refused.insert(flags);
                    Action::Fail(Errno::EINVAL)
                } else if renames.next() == Some(fatal) {
                    Action::Kill
                } else {
                    Action::Proceed
                }
            }
            _ => Action::Proceed,
        });
        if output.code != KILLED {
            assert_eq!(output.json()["calls"][0]["status"], "done", "{output:?}");
            assert_eq!(refused, [libc::RENAME_NOREPLACE, libc::RENAME_EXCHANGE].into());
            return assert_eq!(recover(&project), Left::Everything);
        }
        assert_eq!(recover(&project), Left::Nothing, "rename {fatal}");
    }
}

#[test]
fn a_server_that_is_already_running_recovers_before_it_next_applies() {
    let project = reshuffle::project();
    let mut mcp = project.mcp();
    assert!(kill_when(&project, &plan(), |call| is_commit(&project, call)));
    let result = mcp.call("script", json!({"steps": [], "touch": "later.txt"}));
    assert_ne!(result["isError"], true, "{result}");
    fs::remove_file(project.path("later.txt")).unwrap();
    assert_eq!(reshuffle::tree(&project), *BEFORE);
}

#[test]
fn a_server_that_is_already_running_never_shows_a_tool_a_crashed_apply() {
    let project = reshuffle::project();
    let mut mcp = project.mcp();
    assert!(kill_when(&project, &plan(), |call| is_commit(&project, call)));
    let result = mcp.call("script", json!({"steps": [{"op": "read", "path": "modified.txt"}]}));
    assert_eq!(result["structuredContent"]["results"][0]["ok"], "old modified.txt", "{result}");
}

#[test]
fn recovery_never_overwrites_a_later_edit_and_its_remedy_works() {
    for (edited, to_move) in [
        ("modified.txt", "modified.txt"),
        ("created.txt", "created.txt"),
        ("deleted.txt", "deleted.txt"),
        ("moved.txt", "moved.txt"),
        ("new/folder/inner.txt", "new/folder/inner.txt"),
        ("new/deep/theirs.txt", "new/deep"),
        ("doomed/theirs.txt", "doomed"),
    ] {
        let project = crashed_before_commit();
        project.write(edited, "their edit");
        for _ in 0..2 {
            let (code, report) = project.run(&script(json!([])));
            assert_eq!((code, &report["error"]["code"]), (1, &json!("conflict")), "{edited}: {report}");
            let message = report["error"]["message"].as_str().unwrap();
            let named = format!("{}, as it has been changed since", project.path(to_move).display());
            assert!(message.contains(&named) && message.contains("Move it elsewhere"), "{message}");
            assert_eq!(project.read(edited), "their edit");
        }

        let elsewhere = tempfile::tempdir().unwrap();
        fs::rename(project.path(to_move), elsewhere.path().join("kept")).unwrap();
        assert_eq!(project.run(&script(json!([]))).0, 0, "{edited}");
        assert_eq!(reshuffle::tree(&project), *BEFORE, "{edited}");
        let actions: Vec<_> = project.records("recovery").iter().map(|it| it["action"].clone()).collect();
        assert_eq!(actions, ["conflict", "conflict", "rolled-back"]);
        project.assert_log_verifies();
    }
}

#[test]
fn an_edit_after_a_crash_stays_when_recovery_has_no_need_to_touch_it() {
    let project = crashed_after_commit();
    project.write("modified.txt", "their edit");
    assert_eq!(project.run(&script(json!([]))).0, 0);
    assert_eq!(project.read("modified.txt"), "their edit");

    let project = crashed_before_commit();
    project.write("displaced.txt", "their edit of the moved file");
    assert_eq!(project.run(&script(json!([]))).0, 0);
    assert_eq!(project.read("moved.txt"), "their edit of the moved file");
}
