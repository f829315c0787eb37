//! A full or failing disk gives a clear error and all or nothing, and nothing leaves before its record is on disk.

use std::collections::BTreeSet;
use std::fs;

use nix::errno::Errno;
use serde_json::{Value, json};

use crate::harness::Project;
use crate::reshuffle::{
    self, BEFORE, Left, all_or_nothing, is_commit, is_on_the_log, is_step, plan, recover, run_traced, script,
};
use crate::tracer::{Action, Kind, Syscall, trace};

#[derive(Clone, Copy, PartialEq)]
enum Lasting {
    Once,
    ForGood,
}

/// A project whose keys and log exist, so that the steps of its next run are those of the call.
fn used_project() -> Project {
    let project = reshuffle::project();
    assert_eq!(project.run(&script(json!([]))).0, 0);
    project
}

/// Fails each step of these kinds in turn, and gives the error codes that came of it.
fn fail_each(kinds: fn(Kind) -> bool, errno: Errno, lasting: Lasting) -> BTreeSet<String> {
    let mut codes = BTreeSet::new();
    for first in 0.. {
        let (project, mut steps, mut in_the_store) = (used_project(), 0, false);
        let output = run_traced(&project, &plan(), |call| {
            if !is_step(&project, call) || !kinds(call.kind) {
                return Action::Proceed;
            }
            steps += 1;
            let by_sqlite =
                call.target == project.state || call.target.to_string_lossy().contains("store.sqlite");
            in_the_store |= steps == first + 1 && by_sqlite;
            let fails = steps == first + 1 || (steps > first && lasting == Lasting::ForGood);
            if fails { Action::Fail(errno) } else { Action::Proceed }
        });
        if steps <= first {
            break;
        }
        println!("step {first}: {output:?}");

        // Temporary files may wait for recovery, but the user's own files are in order at once.
        let mut visible = reshuffle::tree(&project);
        visible.retain(|path, _| !path.to_string_lossy().contains(".paperclip-apply-"));
        let left = all_or_nothing(&visible);
        assert_eq!(recover(&project), left);

        let report = output.json();
        // SQLite tidies up after the call, and can do without that. Its errors carry no number.
        if in_the_store && output.code == 0 {
            assert_eq!(left, Left::Everything);
            continue;
        }
        let error = report.get("error").unwrap_or(&report["calls"][0]["error"]);
        let message = error["message"].as_str().expect("a failure went unreported");
        let says_why =
            message.contains(&format!("(os error {})", errno as i32)) || message.contains("store.sqlite");
        assert!(output.code != 0 && says_why, "{message}");
        assert_eq!(message.contains("were applied"), left == Left::Everything, "{message}");
        codes.insert(error["code"].as_str().unwrap().to_owned());
        if left == Left::Nothing {
            assert_eq!(project.run(&plan()).0, 0);
            assert_eq!(all_or_nothing(&reshuffle::tree(&project)), Left::Everything);
        }
    }
    codes
}

fn takes_space(kind: Kind) -> bool {
    matches!(kind, Kind::Write | Kind::Create)
}

/// Brings `on_disk` up to date with what this system call has made durable of the log.
fn note_sync(project: &Project, call: &Syscall, on_disk: &mut String) {
    if call.kind == Kind::Sync && call.target.parent() == Some(&project.state.join("audit")) {
        let log =
            fs::read_to_string(project.state.join("audit/00000000000000000000.jsonl")).unwrap_or_default();
        // The file is the segment itself, or the write-ahead file.
        if fs::read_to_string(&call.target).is_ok_and(|synced| synced.contains(&log[on_disk.len()..])) {
            *on_disk = log;
        }
    }
}

#[test]
fn no_space_at_each_write_leaves_all_or_nothing() {
    let codes = fail_each(takes_space, Errno::ENOSPC, Lasting::Once);
    assert_eq!(Vec::from_iter(codes), ["disk_full", "log_unavailable", "store_unavailable", "unconfirmed"]);
}

#[test]
fn a_disk_that_fills_up_at_each_write_and_stays_full_leaves_all_or_nothing() {
    assert!(fail_each(takes_space, Errno::ENOSPC, Lasting::ForGood).contains("log_unavailable"));
}

#[test]
fn an_error_at_each_sync_leaves_all_or_nothing() {
    let codes = fail_each(|kind| kind == Kind::Sync, Errno::EIO, Lasting::Once);
    assert_eq!(Vec::from_iter(codes), ["io", "log_unavailable", "store_unavailable", "unconfirmed"]);
}

#[test]
fn a_disk_that_stops_syncing_at_each_sync_leaves_all_or_nothing() {
    assert!(fail_each(|kind| kind == Kind::Sync, Errno::EIO, Lasting::ForGood).contains("io"));
}

#[test]
fn no_space_at_each_rename_leaves_nothing() {
    let codes = fail_each(|kind| matches!(kind, Kind::Rename(_)), Errno::ENOSPC, Lasting::Once);
    assert_eq!(Vec::from_iter(codes), ["disk_full"]);
}

/// A power cut could lose a commit that is not on disk, and undoing the apply would then need the old files.
#[test]
fn old_files_are_destroyed_only_once_the_commit_is_on_disk() {
    let (project, mut committed) = (used_project(), false);
    let output = run_traced(&project, &plan(), |call| {
        committed |= is_commit(&project, call);
        assert_ne!(call.kind, Kind::Remove);
        if committed && call.kind == Kind::Sync { Action::Fail(Errno::EIO) } else { Action::Proceed }
    });
    assert_eq!((output.code, &output.json()["error"]["code"]), (1, &json!("unconfirmed")));

    let mut synced = false;
    run_traced(&project, &script(json!([])), |call| {
        synced |= call.kind == Kind::Sync && call.target.starts_with(project.state.join("journals"));
        assert!(synced || call.kind != Kind::Remove);
        Action::Proceed
    });
    assert_eq!(recover(&project), Left::Everything);
}

#[test]
fn a_log_that_fails_once_releases_no_result_changes_no_file_and_stops_later_calls() {
    let read = json!({"steps": [{"op": "read", "path": "modified.txt"}]});
    let write = json!({"steps": [{"op": "read", "path": "modified.txt"}], "touch": "new.txt"});
    for (kind, errno) in [(Kind::Write, Errno::ENOSPC), (Kind::Sync, Errno::EIO)] {
        for calls in [[&read, &write, &read], [&write, &read, &write]] {
            let request = |(id, arguments)| {
                let params = json!({"name": "script", "arguments": arguments});
                format!("{}\n", json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}))
            };
            let input: String = calls.iter().enumerate().map(request).collect();
            let (project, mut tool_ran, mut failed) = (used_project(), false, false);
            let output = trace(project.command(&["mcp", "--config", "paperclip.yaml"]), &input, |call| {
                tool_ran |= call.target == project.path("modified.txt");
                let fails = tool_ran && !failed && call.kind == kind && is_on_the_log(&project, call);
                failed |= fails;
                if fails { Action::Fail(errno) } else { Action::Proceed }
            });

            assert_eq!(output.stdout.lines().count(), calls.len(), "{output:?}");
            for line in output.stdout.lines() {
                let response: Value = serde_json::from_str(line).unwrap();
                assert_eq!(response["error"]["data"]["code"], "log_unavailable", "{line}");
                assert!(line.contains("audit log") && !line.contains("old modified.txt"), "{line}");
            }
            assert_eq!(reshuffle::tree(&project), *BEFORE);
            assert_eq!(recover(&project), Left::Nothing);
        }
    }
}

#[test]
fn no_change_and_no_byte_of_a_result_comes_before_the_sync_of_its_record() {
    let read = script(json!([{"op": "read", "path": "modified.txt"}]));
    for (plan, changes) in [(plan(), true), (read, false)] {
        let params = json!({"name": "script", "arguments": plan["args"]});
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
        for door in [["run", "--json", "-"], ["mcp", "--config", "paperclip.yaml"]] {
            let (project, mut on_disk) = (reshuffle::project(), String::new());
            let (mut changed, mut answered) = (false, false);
            trace(project.command(&door), &format!("{request}\n"), |call| {
                changed = changed || reshuffle::tree(&project) != *BEFORE;
                assert!(!changed || on_disk.contains(r#""type":"intent""#), "a change came before {call:?}");
                answered |= call.is_stdout;
                assert!(!answered || on_disk.contains(r#""type":"outcome""#), "a result came too early");
                note_sync(&project, call, &mut on_disk);
                Action::Proceed
            });
            assert_eq!((changed, answered), (changes, true));
        }
    }
}

#[test]
fn an_intent_is_written_only_once_a_power_cut_would_leave_its_journal() {
    let (project, mut journal_is_synced) = (reshuffle::project(), false);
    let segment = project.state.join("audit/00000000000000000000.jsonl");
    let has_intent = || std::fs::read_to_string(&segment).is_ok_and(|log| log.contains(r#""type":"intent""#));
    run_traced(&project, &plan(), |call| {
        assert!(journal_is_synced || !has_intent());
        let is_journal = call.target.starts_with(project.state.join("journals"));
        journal_is_synced |= call.kind == Kind::Sync && is_journal && call.target.extension().is_some();
        Action::Proceed
    });
    assert!(has_intent());
}

#[test]
fn the_order_holds_in_a_process_that_keeps_committing() {
    const CALLS: usize = 20;
    let write = |name| script(json!([{"op": "write", "path": format!("{name}.txt"), "text": ""}]));
    let (project, mut on_disk, mut created) = (reshuffle::project(), String::new(), 0);
    let output = run_traced(&project, &(0..CALLS).map(write).collect(), |call| {
        created += usize::from(call.kind == Kind::Create && call.target == project.workspace);
        assert!(created <= on_disk.matches(r#""type":"intent""#).count());
        assert!(!call.is_stdout || on_disk.matches(r#""type":"outcome""#).count() == CALLS);
        note_sync(&project, call, &mut on_disk);
        Action::Proceed
    });
    assert_eq!((output.code, created), (0, CALLS));
}
