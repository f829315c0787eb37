//! Someone else's work is never overwritten, whether it is a person's or another call's.

use std::fs;
use std::thread;

use serde_json::{Value, json};

use crate::harness::Project;
use crate::reshuffle::{self, BEFORE, run_traced, script, scripted};
use crate::tracer::{Action, Kind};

/// Runs `steps`, and then has `meddle` act while the tool is still running. Gives the report on the call.
fn while_the_tool_runs(project: &Project, steps: &[Value], meddle: impl FnOnce() + Send) -> Value {
    let last = [json!({"op": "read", "path": "policy.yaml"}), json!({"op": "sleep", "ms": 1})];
    let mut meddle = Some(meddle);
    let output = run_traced(project, &script(json!([steps, &last].concat())), |call| {
        let cue = call.kind == Kind::Read && call.target == project.path("policy.yaml");
        meddle.take_if(|_| cue).into_iter().for_each(|meddle| meddle());
        Action::Proceed
    });
    assert!(meddle.is_none());
    output.json()["calls"][0].take()
}

#[test]
fn a_file_that_someone_edits_or_creates_while_the_tool_runs_is_a_conflict() {
    for (step, theirs) in [
        (json!({"op": "write", "path": "modified.txt", "text": "ours"}), "modified.txt"),
        (json!({"op": "write", "path": "created.txt", "text": "ours"}), "created.txt"),
        (json!({"op": "write", "path": "new/created.txt", "text": "ours"}), "new/created.txt"),
        (json!({"op": "mkdir", "path": "new"}), "new"),
        (json!({"op": "remove", "path": "deleted.txt"}), "deleted.txt"),
        (json!({"op": "remove", "path": "doomed", "recursive": true}), "doomed/theirs.txt"),
        (json!({"op": "rename", "path": "moved.txt", "to": "free.txt"}), "free.txt"),
        (
            json!({"op": "rename", "path": "moved.txt", "to": "displaced.txt", "replace": true}),
            "displaced.txt",
        ),
    ] {
        let (project, mut expected) = (reshuffle::project(), None);
        let steps = [json!({"op": "write", "path": "also.txt", "text": "ours"}), step];
        let report = while_the_tool_runs(&project, &steps, || {
            project.write(theirs, "their edit");
            expected = Some(reshuffle::tree(&project));
        });
        assert_eq!(report["error"]["code"], "conflict", "{report}");
        let message = report["error"]["message"].as_str().unwrap();
        let top = theirs.split('/').next().unwrap();
        assert!(message.starts_with(&format!("Someone else changed `{top}")), "{message}");
        assert_eq!(Some(reshuffle::tree(&project)), expected);
        assert_eq!(project.records("outcome")[0]["error"], "conflict");
    }
}

#[test]
fn a_file_that_someone_deletes_while_the_tool_runs_is_not_brought_back() {
    let project = reshuffle::project();
    let steps = [json!({"op": "write", "path": "modified.txt", "text": "ours"})];
    let report =
        while_the_tool_runs(&project, &steps, || fs::remove_file(project.path("modified.txt")).unwrap());
    assert_eq!(report["error"]["code"], "conflict", "{report}");
    assert!(!project.path("modified.txt").exists());
}

#[test]
fn an_edit_after_the_check_and_before_the_first_rename_is_a_conflict() {
    for theirs in ["modified.txt", "created.txt", "deleted.txt", "displaced.txt", "doomed/deep/a.txt"] {
        let (project, mut edited) = (reshuffle::project(), false);
        let output = run_traced(&project, &reshuffle::plan(), |call| {
            if !edited && call.kind == Kind::Create && call.target == project.workspace {
                project.write(theirs, "their edit");
                edited = true;
            }
            Action::Proceed
        });
        assert_eq!(output.json()["calls"][0]["error"]["code"], "conflict", "{theirs}: {output:?}");
        assert_eq!(project.read(theirs), "their edit");
        let others =
            |mut tree: reshuffle::Tree| tree.extract_if(.., |path, _| !path.ends_with(theirs)).collect();
        let [now, before]: [reshuffle::Tree; 2] = [reshuffle::tree(&project), BEFORE.clone()].map(others);
        assert_eq!(now, before);
    }
}

/// None of these steps asks to replace what appears, so it must survive whenever it does.
#[test]
fn what_someone_creates_between_any_two_looks_at_the_disk_survives() {
    for (step, theirs) in [
        (json!({"op": "write", "path": "new/ours.txt", "text": "ours"}), "new/theirs.txt"),
        (json!({"op": "write", "path": "new", "text": "ours"}), "new/theirs.txt"),
        (json!({"op": "rename", "path": "moved.txt", "to": "new"}), "new"),
    ] {
        for moment in 0.. {
            let (project, mut looks, mut created) = (reshuffle::project(), 0.., false);
            let output = run_traced(&project, &script(json!([step])), |call| {
                let looking = call.kind == Kind::Open && call.target == project.workspace;
                if looking && looks.next() == Some(moment) && !project.path("new").exists() {
                    project.write(theirs, "their file");
                    created = true;
                }
                Action::Proceed
            });
            if !created {
                assert!(moment > 2 && output.code == 0, "{output:?}");
                break;
            }
            let found = fs::read_to_string(project.path(theirs)).ok();
            assert_eq!(found.as_deref(), Some("their file"), "{step} at look {moment}: {output:?}");
        }
    }
}

#[test]
fn processes_and_threads_that_write_at_once_lose_nothing() {
    const WRITERS: usize = 8;
    const ROUNDS: usize = 6;
    let project = scripted();
    project.write("list.txt", "END");
    let session = project.builder().open().unwrap().session().unwrap();
    let write = |writer: usize| {
        let call = |tool: &str, args: &Value| match writer % 2 {
            0 => project.call(tool, args.clone()),
            _ => json!(session.call(tool, args).unwrap()),
        };
        for round in 0..ROUNDS {
            let name = format!("{round}/shared/{writer}");
            let report = call("write_file", &json!({"path": name, "content": name}));
            assert_eq!(report["status"], "done", "{report}");

            let edit =
                json!({"path": "list.txt", "edits": [{"oldText": "END", "newText": format!("{name} END")}]});
            let mut attempts = std::iter::repeat_with(|| call("edit_file", &edit));
            let report = attempts.find(|report| report["error"]["code"] != "conflict").unwrap();
            assert_eq!(report["status"], "done", "{report}");
        }
    };
    thread::scope(|scope| (0..WRITERS).for_each(|writer| drop(scope.spawn(move || write(writer)))));

    let list = project.read("list.txt");
    let names: Vec<_> = list.split(' ').filter(|name| *name != "END").collect();
    assert_eq!(names.len(), WRITERS * ROUNDS, "{list}");
    names.into_iter().for_each(|name| assert_eq!(project.read(name), name));
    let done = project.records("outcome").into_iter().filter(|outcome| outcome["status"] == "done");
    assert_eq!(done.count(), 2 * WRITERS * ROUNDS);
    assert_eq!(project.records("recovery"), [Value::Null; 0]);
    project.assert_log_verifies();
}
