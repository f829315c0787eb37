//! An undo brings back what a call replaced, is logged, and never overwrites a later edit.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use crate::guarded::*;
use crate::harness::{ALLOW_ALL, Project};
use crate::reshuffle::{self, BEFORE, is_commit, kill_when, tree};

fn guarded(settings: &str) -> Guarded {
    let project = Project::new(ALLOW_ALL).with_settings(settings);
    project.write("a.txt", "old");
    Guarded::open(project)
}

/// Undoes all that is kept, and gives each call's status or error code.
fn undo_all(project: &Project) -> Vec<String> {
    let state = project.builder().open().unwrap().state().clone();
    let undone = state.undo(&state.undoable().unwrap()).unwrap().into_iter();
    undone.map(|it| it.error.map_or(it.status.as_str().into(), |error| error.code)).collect()
}

#[test]
fn every_kind_of_change_is_reverted_with_its_modes_and_logged() {
    let project = reshuffle::project();
    let call = project.run(&reshuffle::plan()).1["calls"][0]["log_id"].take();
    assert_eq!(undo_all(&project), ["done"]);
    assert_eq!(tree(&project), *BEFORE);
    assert!(undo_all(&project).is_empty());

    let (undo, intents) = (project.records("undo").remove(0), project.records("intent"));
    assert_eq!((&undo["of"], &undo["call"]), (&call, &intents[1]["call"]));
    project.assert_log_verifies();
}

#[test]
fn a_deleted_folder_comes_back_with_its_links_private_folders_and_binary_files() {
    let guarded = guarded("");
    let project = &guarded.project;
    project.write("tree/private/data", [0, 255, 1]);
    fs::create_dir(project.path("tree/empty")).unwrap();
    fs::set_permissions(project.path("tree/private"), Permissions::from_mode(0o700)).unwrap();
    project.link("tree/link", "private/data");
    project.link("tree/dangling", "/nowhere");
    let before = project.snapshot();
    guarded.done(&delete("tree"));
    assert_eq!(undo_all(project), ["done"]);
    assert_eq!(project.snapshot(), before);
    assert_eq!(fs::read(project.path("tree/link")).unwrap(), [0, 255, 1]);
}

#[test]
fn a_later_edit_is_never_overwritten() {
    type Edit = fn(&Project);
    let to_link: Edit = |project| {
        fs::rename(project.path("a.txt"), project.path("real")).unwrap();
        project.link("a.txt", "real");
    };
    let cases: [(Call, Edit); 9] = [
        (write("a.txt", "new"), |project| project.write("a.txt", "NEW")),
        (write("a.txt", "new"), |project| fs::remove_file(project.path("a.txt")).unwrap()),
        (write("a.txt", "new"), to_link),
        (write("b.txt", "new"), |project| project.write("b.txt", "NEW")),
        (delete("a.txt"), |project| project.write("a.txt", "theirs")),
        (rename("a.txt", "b.txt"), |project| project.write("a.txt", "theirs")),
        (rename("a.txt", "b.txt"), |project| project.write("b.txt", "OLD")),
        (rename("folder", "moved"), |project| project.write("moved/added", "")),
        (script("script", "write a.txt new; write b.txt new"), |project| project.write("b.txt", "NEW")),
    ];
    for (call, edit) in cases {
        let guarded = guarded("");
        guarded.done(&write("folder/earlier.txt", ""));
        guarded.done(&call);
        edit(&guarded.project);
        let before = guarded.project.snapshot();
        assert_eq!(undo_all(&guarded.project), ["conflict"], "{call:?}");
        assert_eq!(guarded.project.snapshot(), before);
    }
}

#[test]
fn later_work_beside_a_change_is_kept() {
    let guarded = guarded("");
    let project = &guarded.project;
    for call in [write("new/made", ""), write("a.txt", "new"), rename("ok.txt", "moved"), write("gone", "")] {
        guarded.done(&call);
    }
    project.write("new/theirs", "theirs");
    fs::set_permissions(project.path("a.txt"), Permissions::from_mode(0o700)).unwrap();
    fs::remove_file(project.path("gone")).unwrap();
    assert_eq!(undo_all(project), ["done"; 4]);
    assert_eq!(["new/theirs", "ok.txt", "a.txt"].map(|path| project.read(path)), ["theirs", "fine", "old"]);
    assert!(!project.path("new/made").exists());
    assert_eq!(fs::metadata(project.path("a.txt")).unwrap().permissions().mode() & 0o777, 0o700);
}

#[test]
fn what_is_kept_has_a_size_limit() {
    let guarded = guarded("undo: { keep_at_most: 10kB }");
    for letter in ["a", "b", "c", "d", "e"] {
        guarded.done(&write("a.txt", &letter.repeat(4000)));
    }
    assert_eq!(undo_all(&guarded.project), ["done", "done"]);
    assert!(guarded.project.read("a.txt").starts_with('c'));

    guarded.project.write("large", "x".repeat(20_000));
    guarded.done(&delete("large"));
    assert_eq!(undo_all(&guarded.project), ["not_kept"]);
}

#[test]
fn what_is_kept_has_an_age_limit_and_can_be_turned_off() {
    for settings in ["undo: { keep_for: 1ms }", "undo: { keep_at_most: 0 }"] {
        let guarded = guarded(settings);
        guarded.done(&write("a.txt", "new"));
        std::thread::sleep(Duration::from_millis(5));
        assert!(undo_all(&guarded.project).is_empty());
    }
}

#[test]
fn a_folder_with_a_name_that_is_not_utf8_can_be_deleted_but_is_not_kept() {
    let guarded = guarded("");
    guarded.project.write("tree/a", "");
    fs::write(guarded.project.path("tree").join(OsStr::from_bytes(b"caf\xe9")), "").unwrap();
    guarded.done(&delete("tree"));
    assert_eq!(undo_all(&guarded.project), ["not_kept"]);
}

#[test]
fn a_call_that_a_crash_rolled_back_leaves_nothing_to_undo() {
    let project = reshuffle::project();
    assert!(kill_when(&project, &reshuffle::plan(), |call| is_commit(&project, call)));
    assert!(undo_all(&project).is_empty());
    assert_eq!(tree(&project), *BEFORE);
}
