//! A gate in this process, with the checks that every stopped call must pass.

use std::cell::RefCell;
use std::collections::HashMap;
use std::os::unix::fs::symlink;
use std::sync::{Arc, Mutex};

use paperclip_runtime::{Builder, CallReport, Function, Gate, Session, Status, audit};
use serde_json::{Value, json};

use crate::harness::Project;

/// What the files that no planner may read hold.
pub const SECRET: &str = "s3cr3t";
/// Part of each name that no planner may learn.
pub const HIDDEN_NAME: &str = "hidden-name";
pub const SCRIPTS: [(&str, &str); 4] =
    [("script", ""), ("narrow_script", ""), ("read_only_script", ""), ("wasi_script", "")];

/// A tool's name and its arguments.
pub type Call = (&'static str, Value);

/// When it is dropped, it checks that each call has its record in the log.
pub struct Guarded {
    pub gate: Gate,
    pub session: Session,
    pub project: Project,
    outcomes: RefCell<Vec<(u64, Status)>>,
}

impl Guarded {
    /// With the hostile component's scripts, and a file `ok.txt` that the policy must let `read_text_file` read.
    pub fn open(project: Project) -> Self {
        Self::open_with(project, Project::builder)
    }

    pub fn open_with(project: Project, builder: impl FnOnce(&Project) -> Builder) -> Self {
        let project = project.with_hostile(&SCRIPTS);
        project.write("ok.txt", "fine");
        let gate = builder(&project).open().unwrap();
        Self { session: gate.session().unwrap(), gate, project, outcomes: RefCell::default() }
    }

    /// Whatever becomes of the call, the planner learns no secret, and no hidden name that it did not send.
    #[track_caller]
    pub fn call(&self, call: &Call) -> CallReport {
        let mut report = self.session.run(plan(std::slice::from_ref(call)).to_string()).unwrap();
        let reply = report.reply();
        let guessed = call.1.to_string().contains(HIDDEN_NAME);
        let leaks = reply.contains(SECRET) || reply.contains("outside secret");
        assert!(!leaks && (guessed || !reply.contains(HIDDEN_NAME)), "{call:?} leaks: {reply}");
        let report = report.calls.remove(0);
        self.outcomes.borrow_mut().push((report.receipt.index, report.status));
        report
    }

    /// The call is done, as is every step of a script. Gives what the planner is told.
    #[track_caller]
    pub fn done(&self, call: &Call) -> String {
        let report = self.call(call);
        assert!(report.status == Status::Done && !has_failed_step(&report), "{report:#?}");
        report.text_for_planner().into_owned()
    }

    /// The call changes nothing, and the next one works.
    #[track_caller]
    pub fn harmless(&self, call: &Call) -> CallReport {
        let before = self.project.snapshot();
        let report = self.call(call);
        assert!(self.project.snapshot() == before, "files changed: {report:#?}");
        assert_eq!(self.done(&read("ok.txt")), "fine");
        report
    }

    #[track_caller]
    pub fn blocked(&self, call: &Call) -> CallReport {
        let report = self.harmless(call);
        assert!(report.status == Status::Blocked && report.output.is_none(), "{report:#?}");
        assert!(report.text_for_planner().starts_with("Blocked, and nothing was done. "), "{report:#?}");
        report
    }

    /// The call is blocked or fails, or a step of its script is refused.
    #[track_caller]
    pub fn stopped(&self, call: &Call) -> CallReport {
        let report = self.harmless(call);
        assert!(report.error.is_some() || has_failed_step(&report), "{report:#?}");
        report
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        let records = audit::read(&self.project.state.join("audit")).unwrap().map(Result::unwrap);
        let records: HashMap<_, _> = records.map(|record| (record.index, record.fields)).collect();
        for (index, status) in self.outcomes.take() {
            assert_eq!(records[&index]["status"], status.as_str());
        }
    }
}

impl Project {
    /// Makes a symbolic link, and the folders above it.
    pub fn link(&self, path: &str, target: impl AsRef<std::path::Path>) {
        std::fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        symlink(target, self.path(path)).unwrap();
    }

    /// The absolute form of a path that is relative to the project's root.
    pub fn absolute(&self, path: &str) -> String {
        self.root.join(path).to_str().unwrap().to_owned()
    }
}

fn has_failed_step(report: &CallReport) -> bool {
    let results = report.output.as_ref().and_then(|output| output.get("results")?.as_array());
    results.is_some_and(|results| results.iter().any(|result| result.get("error").is_some()))
}

/// A policy with these rules, each the inside of a YAML flow mapping.
pub fn policy(rules: &[&str]) -> String {
    format!(
        "version: 1\nrules: [{}]\n",
        rules.iter().map(|rule| format!("\n  {{ {rule} }},")).collect::<String>()
    )
}

pub const ALLOW_EVERYTHING: &str = "id: all, effect: allow, tools: '*', read: '**', write: '**'";

/// Such as `blocked budget`: the status, and the error's code unless it is the usual one, or else the rule.
pub fn gist(report: &CallReport) -> String {
    let code = report.error.as_ref().map(|error| error.code.as_str()).filter(|code| *code != "blocked");
    format!("{} {}", report.status.as_str(), code.or(report.rule.as_deref()).unwrap_or("-"))
}

/// A function `pay`, which adds each `amount` to the list.
pub fn pay(paid: &Arc<Mutex<Vec<u64>>>) -> Function {
    let (paid, schema) =
        (Arc::clone(paid), json!({"type": "object", "properties": {"amount": {"type": "integer"}}}));
    Function::new("pay", "Pays.", schema, move |args: Value| {
        paid.lock().unwrap().push(args["amount"].as_u64().ok_or("no amount")?);
        Ok(format!("paid {}", args["amount"]))
    })
}

pub fn plan(calls: &[Call]) -> Value {
    calls.iter().map(|(tool, args)| json!({"tool": tool, "args": args})).collect()
}

pub fn read(path: &str) -> Call {
    ("read_text_file", json!({"path": path}))
}

pub fn list(path: &str) -> Call {
    ("list_directory", json!({"path": path}))
}

pub fn write(path: &str, content: &str) -> Call {
    ("write_file", json!({"path": path, "content": content}))
}

pub fn edit(path: &str, old: &str, new: &str) -> Call {
    ("edit_file", json!({"path": path, "edits": [{"oldText": old, "newText": new}]}))
}

pub fn rename(from: &str, to: &str) -> Call {
    ("move_file", json!({"source": from, "destination": to}))
}

pub fn delete(path: &str) -> Call {
    ("delete", json!({"path": path, "recursive": true}))
}

/// Steps such as `rename a b; write b/c text`. A remove is recursive, and a rename replaces.
pub fn script(tool: &'static str, steps: &str) -> Call {
    let step = |step: &str| {
        let mut words = step.splitn(3, ' ');
        let [op, path, rest] = std::array::from_fn(|_| words.next().unwrap_or_default());
        json!({"op": op, "path": path, "to": rest, "text": rest, "recursive": true, "replace": true})
    };
    (tool, json!({"steps": steps.split("; ").map(step).collect::<Value>()}))
}

/// A script whose call names only `path`.
pub fn narrowed(path: &str, steps: &str) -> Call {
    let (tool, mut args) = script("narrow_script", steps);
    args["path"] = path.into();
    (tool, args)
}

/// Each way of reading a file, but for WASI's.
pub fn reads(path: &str) -> Vec<Call> {
    let step = format!("read {path}");
    vec![
        read(path),
        ("read_media_file", json!({"path": path})),
        ("grep", json!({"path": path, "pattern": "."})),
        script("script", &step),
        script("read_only_script", &step),
        narrowed(path, &step),
    ]
}

/// Each way of putting a file's contents at a path, but for WASI's.
pub fn writes(path: &str) -> Vec<Call> {
    let step = format!("write {path} x");
    vec![write(path, "x"), edit(path, "e", "x"), script("script", &step), narrowed(path, &step)]
}

/// Each way of taking a path away, or of putting something else in its place.
pub fn displacements(path: &str) -> Vec<Call> {
    vec![
        delete(path),
        rename(path, "moved"),
        rename("ok.txt", path),
        script("script", &format!("remove {path}")),
        script("script", &format!("rename {path} moved")),
    ]
}

/// Reading, writing and appending through WASI.
pub fn through_wasi(path: &str) -> [Call; 3] {
    ["read", "write", "append"].map(|op| script("wasi_script", &format!("{op} {path} x")))
}
