//! Staged operations give what the same operations give when they are done plainly, or else leave nothing.
//!
//! Set `PROPTEST_CASES` for a longer search.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use paperclip_runtime::{Approver, Status};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde::Serialize;
use serde_json::{Value, json};

use crate::guarded::policy;
use crate::harness::Project;
use crate::reshuffle::{is_commit, kill_when, script, scripted, tree};

/// The folder of the workspace that the steps stay in.
const ARENA: &str = "arena";

#[derive(Clone, Debug, Serialize)]
struct Step {
    op: &'static str,
    path: String,
    to: String,
    text: &'static str,
    recursive: bool,
    replace: bool,
}

fn step(ops: &'static [&'static str]) -> impl Strategy<Value = Step> {
    let names = || prop_oneof![3 => vec(select(&["a", "b", "c"]), 1..3), 1 => vec(select(&["a", "b"]), 3)];
    let path = || names().prop_map(|names| format!("{ARENA}/{}", names.join("/")));
    (select(ops), path(), path(), select(&["", "one", "two", "three"]), any::<bool>())
        .prop_map(|(op, path, to, text, force)| Step { op, path, to, text, recursive: force, replace: force })
}

/// Gives `check` the steps of a script, and a copy of `project` as it has been set up for them.
fn for_scripts(cases: u32, project: &Project, check: impl Fn(&[Step], &Project)) {
    let ops = &["write", "write", "mkdir", "remove", "rename", "rename", "rename", "rename", "read", "list"];
    let scripts = (vec(step(&["write", "write", "mkdir"]), 0..10), vec(step(ops), 1..30));
    let config =
        Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let copy = scripted();
    let result = TestRunner::new(config).run(&scripts, |(setting_up, steps)| {
        for project in [project, &copy] {
            let _ = fs::remove_dir_all(project.path(ARENA));
            fs::create_dir(project.path(ARENA)).unwrap();
            setting_up.iter().for_each(|step| drop(plainly(project, step)));
        }
        check(&steps, &copy);
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
}

fn plainly(project: &Project, step: &Step) -> io::Result<Value> {
    let (path, to) = (project.path(&step.path), project.path(&step.to));
    let with_folders_above = |target: &Path, act: &dyn Fn() -> io::Result<()>| match act() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            fs::create_dir_all(target.parent().unwrap()).and_then(|()| act())
        }
        result => result,
    };
    match step.op {
        "read" => return Ok(fs::read_to_string(path)?.into()),
        "list" => {
            let name = |entry: io::Result<fs::DirEntry>| entry.unwrap().file_name().into_string().unwrap();
            let mut names: Vec<_> = fs::read_dir(path)?.map(name).collect();
            names.sort();
            return Ok(names.into());
        }
        "write" => with_folders_above(&path, &|| fs::write(&path, step.text))?,
        "mkdir" => fs::create_dir_all(path)?,
        "remove" if !path.is_dir() => fs::remove_file(path)?,
        "remove" if step.recursive => fs::remove_dir_all(path)?,
        "remove" => fs::remove_dir(path)?,
        _ if !path.exists() || (to.exists() && !step.replace) || (to != path && to.starts_with(&path)) => {
            return Err(ErrorKind::InvalidInput.into());
        }
        _ => with_folders_above(&to, &|| fs::rename(&path, &to))?,
    }
    Ok(Value::Null)
}

#[test]
fn a_script_sees_and_leaves_what_plain_operations_would_and_a_trap_leaves_nothing() {
    let project = scripted();
    let session = project.builder().open().unwrap().session().unwrap();
    for_scripts(Config::default().cases, &project, |steps, copy| {
        let mut trapping = json!(steps);
        trapping.as_array_mut().unwrap().push(json!({"op": "trap"}));
        if steps.len() % 4 == 0 {
            let report = session.call("script", json!({"steps": trapping})).unwrap();
            assert_eq!(report.error.unwrap().code, "tool_crashed");
            assert_eq!(tree(&project), tree(copy));
        }

        let report = session.call("script", json!({"steps": steps})).unwrap();
        assert_eq!(report.error, None);
        let results = &report.output.unwrap()["results"];
        for (index, step) in steps.iter().enumerate() {
            let (staged, plain) = (&results[index], plainly(copy, step));
            assert_eq!(staged.get("ok"), plain.as_ref().ok(), "step {index}: {staged} and {plain:?}");
        }
        assert_eq!(tree(&project), tree(copy));
    });
    project.assert_log_verifies();
}

#[test]
fn an_approved_script_leaves_what_an_allowed_one_would() {
    let project = scripted();
    project.write("policy.yaml", policy(&["id: ask, effect: ask, tools: script, read: '**', write: '**'"]));
    let gate = project.builder().open().unwrap();
    let session = gate.session().unwrap();
    for_scripts(Config::default().cases / 2, &project, |steps, copy| {
        copy.write("policy.yaml", project.read("policy.yaml"));
        let id = session.call("script", json!({"steps": steps})).unwrap().approval.unwrap();
        assert_eq!(tree(&project), tree(copy));
        assert_eq!(gate.approve(&id, &Approver::this_user()).unwrap().error, None);
        steps.iter().for_each(|step| drop(plainly(copy, step)));
        assert_eq!(tree(&project), tree(copy));
    });
}

#[test]
fn a_previewed_plan_sees_and_lists_what_running_it_does() {
    let project = scripted();
    let session = project.builder().open().unwrap().session().unwrap();
    for_scripts(Config::default().cases / 2, &project, |steps, copy| {
        let plan = steps.chunks(3).map(|steps| script(json!(steps))).collect::<Value>().to_string();
        let previewed = session.dry_run(&plan).unwrap().calls;
        assert_eq!(tree(&project), tree(copy));
        for (previewed, done) in previewed.iter().zip(session.run(&plan).unwrap().calls) {
            assert_eq!((previewed.status, done.status), (Status::Previewed, Status::Done));
            assert_eq!((&previewed.output, json!(previewed.changes)), (&done.output, json!(done.changes)));
        }
    });
}

#[test]
fn undoing_any_scripts_brings_back_each_earlier_tree() {
    let project = scripted();
    let gate = project.builder().open().unwrap();
    let (session, state) = (gate.session().unwrap(), gate.state());
    for_scripts(Config::default().cases / 4, &project, |steps, _| {
        let mut earlier = Vec::new();
        for steps in steps.chunks(8) {
            let before = tree(&project);
            if !session.call("script", json!({"steps": steps})).unwrap().changes.is_empty() {
                earlier.push(before);
            }
        }
        let (calls, now) = (state.undoable().unwrap(), tree(&project));
        let previewed = state.preview_undo(&calls).unwrap();
        assert_eq!((calls.len(), previewed.len(), tree(&project)), (earlier.len(), earlier.len(), now));
        for (call, previewed) in calls.chunks(1).zip(previewed) {
            let undone = state.undo(call).unwrap().remove(0);
            assert_eq!((&undone.error, json!(undone.changes)), (&None, json!(previewed.changes)));
            assert_eq!(Some(tree(&project)), earlier.pop());
        }
    });
    project.assert_log_verifies();
}

#[test]
fn any_script_that_is_killed_just_before_its_commit_is_rolled_back() {
    let project = scripted();
    for_scripts(Config::default().cases / 6, &project, |steps, copy| {
        kill_when(&project, &script(json!(steps)), |call| is_commit(&project, call));
        assert_eq!(project.run(&script(json!([]))).0, 0);
        assert_eq!(tree(&project), tree(copy));
    });
    assert!(project.records("recovery").len() > 20);
}

#[test]
fn a_changed_file_keeps_its_mode_but_for_the_set_id_bits() {
    let project = scripted();
    for (before, after) in [(0o600, 0o600), (0o755, 0o755), (0o664, 0o664), (0o6755, 0o755)] {
        let write = |path| json!({"op": "write", "path": path, "text": "new"});
        let swap_in = json!({"op": "rename", "path": "draft", "to": "file", "replace": true});
        for steps in [json!([write("file")]), json!([write("draft"), swap_in])] {
            project.write("file", "old");
            fs::set_permissions(project.path("file"), Permissions::from_mode(before)).unwrap();
            assert_eq!(project.run(&script(steps)).0, 0);
            assert_eq!(project.read("file"), "new");
            assert_eq!(fs::metadata(project.path("file")).unwrap().permissions().mode() & 0o7777, after);
        }
    }
}
