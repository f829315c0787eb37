//! One call that makes every kind of change, and the checks that it left all of them or none.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::harness::{ALLOW_ALL, Output, Project};
use crate::tracer::{Action, Kind, Syscall, trace};

pub type Tree = BTreeMap<PathBuf, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Left {
    Nothing,
    Everything,
}

pub static BEFORE: LazyLock<Tree> = LazyLock::new(|| tree(&project()));

/// The same changes, made plainly.
pub static AFTER: LazyLock<Tree> = LazyLock::new(|| {
    let project = project();
    project.write("modified.txt", "new");
    project.write("created.txt", "created");
    project.write("new/deep/created.txt", "deep");
    fs::remove_file(project.path("deleted.txt")).unwrap();
    fs::remove_dir_all(project.path("doomed")).unwrap();
    fs::rename(project.path("moved.txt"), project.path("displaced.txt")).unwrap();
    fs::rename(project.path("folder"), project.path("new/folder")).unwrap();
    project.write("new/folder/inner.txt", "rewritten");
    tree(&project)
});

/// A project whose only added tool is `script`.
pub fn scripted() -> Project {
    Project::new(ALLOW_ALL).with_hostile(&[("script", "limits: { wall_time: 5m }")])
}

pub fn script(steps: Value) -> Value {
    json!({"tool": "script", "args": {"steps": steps}})
}

pub fn project() -> Project {
    let project = scripted();
    for (path, mode) in [
        ("modified.txt", 0o751),
        ("deleted.txt", 0o644),
        ("moved.txt", 0o640),
        ("displaced.txt", 0o644),
        ("doomed/deep/a.txt", 0o644),
        ("folder/inner.txt", 0o600),
        ("folder/kept.txt", 0o444),
    ] {
        project.write(path, format!("old {path}"));
        fs::set_permissions(project.path(path), Permissions::from_mode(mode)).unwrap();
    }
    project
}

pub fn plan() -> Value {
    script(json!([
        {"op": "write", "path": "modified.txt", "text": "new"},
        {"op": "write", "path": "created.txt", "text": "created"},
        {"op": "write", "path": "new/deep/created.txt", "text": "deep"},
        {"op": "remove", "path": "deleted.txt"},
        {"op": "remove", "path": "doomed", "recursive": true},
        {"op": "rename", "path": "moved.txt", "to": "displaced.txt", "replace": true},
        {"op": "rename", "path": "folder", "to": "new/folder"},
        {"op": "write", "path": "new/folder/inner.txt", "text": "rewritten"},
    ]))
}

/// The snapshot, less the component, which would drown a failure's message.
pub fn tree(project: &Project) -> Tree {
    let mut tree = project.snapshot();
    tree.remove(Path::new("workspace/hostile.wasm"));
    tree
}

/// `run --json`, under the tracer.
pub fn run_traced(project: &Project, plan: &Value, decide: impl FnMut(&Syscall) -> Action + Send) -> Output {
    trace(project.command(&["run", "--json", "-"]), &plan.to_string(), decide)
}

/// Whether it changes something in the workspace or the state folder, or makes a change durable.
pub fn is_step(project: &Project, call: &Syscall) -> bool {
    call.target.starts_with(&project.root) && !matches!(call.kind, Kind::Open | Kind::Read)
}

pub fn is_on_the_log(project: &Project, call: &Syscall) -> bool {
    call.target.starts_with(project.state.join("audit")) && call.target.extension() == Some("jsonl".as_ref())
}

/// Whether it writes the journal's line that commits an apply, whose changes are all in place by then.
pub fn is_commit(project: &Project, call: &Syscall) -> bool {
    call.kind == Kind::Write
        && call.target.starts_with(project.state.join("journals"))
        && fs::read_to_string(&call.target).unwrap().ends_with(r#""placing""#)
}

/// Runs `plan`, and kills it at the system call that `when` picks. Says whether there was one.
pub fn kill_when(project: &Project, plan: &Value, mut when: impl FnMut(&Syscall) -> bool + Send) -> bool {
    let output = run_traced(project, plan, |call| if when(call) { Action::Kill } else { Action::Proceed });
    assert!([0, crate::tracer::KILLED].contains(&output.code), "{output:?}");
    output.code != 0
}

/// Panics unless the tree is exactly as it was before the call, or as the call should leave it.
#[track_caller]
pub fn all_or_nothing(tree: &Tree) -> Left {
    if *tree == *BEFORE {
        return Left::Nothing;
    }
    assert_eq!(*tree, *AFTER, "neither all of the changes nor none");
    Left::Everything
}

/// Has a new process make a call, and then checks the files, the log, and that they agree.
#[track_caller]
pub fn recover(project: &Project) -> Left {
    let next = project.call("script", json!({"steps": [{"op": "stat", "path": "."}]}));
    assert_eq!(next["status"], "done", "{next}");
    let left = all_or_nothing(&tree(project));
    project.assert_log_verifies();

    let Some(intent) = project.records("intent").pop() else {
        assert_eq!(left, Left::Nothing, "files were changed, and no intent is in the log");
        return left;
    };
    let endings = [project.records("outcome"), project.records("recovery")].concat();
    let endings: Vec<_> = endings.iter().filter(|record| record["call"] == intent["call"]).collect();
    assert!(!endings.is_empty(), "the log does not say what became of the intent");
    let agreeing = if left == Left::Everything { ["done", "completed"] } else { ["failed", "rolled-back"] };
    for ending in endings {
        let stated = ending.get("status").unwrap_or(&ending["action"]).as_str().unwrap();
        assert!(agreeing.contains(&stated), "the disk has {left:?}, and the log says {ending}");
    }
    left
}
