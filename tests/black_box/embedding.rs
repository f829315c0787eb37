//! The Rust API, and functions of the embedder's as tools.

use std::fs;
use std::sync::{Arc, Mutex};

use paperclip_runtime::{Config, Effect, Error, Function, PathAccess, Status, audit};
use serde_json::{Value, json};

use crate::guarded::*;
use crate::harness::{ALLOW_ALL, Project};

/// The arguments of each call that a function has had.
type Calls = Arc<Mutex<Vec<Value>>>;

fn schema() -> Value {
    let properties =
        json!({"cents": {"type": "integer", "default": 500}, "from": {}, "to": {"type": "string"}});
    json!({"type": "object", "properties": properties})
}

fn noting(name: &str, calls: &Calls) -> Function {
    let calls = Arc::clone(calls);
    Function::new(name, "Notes its arguments.", schema(), move |args: Value| {
        calls.lock().unwrap().push(args);
        Ok("noted")
    })
}

fn open(rules: &[&str], functions: impl IntoIterator<Item = Function>) -> Guarded {
    Guarded::open_with(Project::new(&policy(rules)), |project| {
        functions.into_iter().fold(project.builder(), |builder, function| builder.function(function))
    })
}

#[test]
fn a_function_is_called_only_on_allow() {
    let calls = Calls::default();
    let guarded = open(
        &[
            "id: all, effect: allow, tools: [refund, balance, read_text_file], read: '**'",
            "id: large, effect: dry-run, tools: [refund], args: { cents: { above: 100 } }",
            "id: huge, effect: block, tools: [refund], args: { cents: { above: 1000 } }",
        ],
        [noting("refund", &calls), noting("balance", &calls).read_only(), noting("unlisted", &calls)],
    );
    let refund = |cents: Value| ("refund", json!({"cents": cents}));
    for call in [refund(json!(5000)), refund(json!("5")), ("unlisted", json!({}))] {
        guarded.blocked(&call);
    }
    let previewed = guarded.harmless(&("refund", json!({})));
    assert_eq!((previewed.status, &previewed.args), (Status::Previewed, &json!({"cents": 500})));
    let checked = guarded.session.check(plan(&[refund(json!(5))]).to_string()).unwrap();
    assert_eq!(checked.calls[0].verdict, Effect::Allow);
    assert!(calls.lock().unwrap().is_empty());

    let after_a_failure =
        [refund(json!(1)), read("missing"), refund(json!(2)), ("balance", json!({"cents": 3}))];
    let report = guarded.session.run(plan(&after_a_failure).to_string()).unwrap();
    assert_eq!(report.calls[0].output, Some(json!({"content": "noted"})));
    assert_eq!(report.calls[2].status, Status::Skipped);
    assert_eq!(*calls.lock().unwrap(), [json!({"cents": 1}), json!({"cents": 3})]);
    assert!(guarded.session.tools().iter().all(|tool| tool.name != "unlisted"));
}

#[test]
fn a_function_runs_after_its_record_is_on_disk() {
    let project = Project::new(ALLOW_ALL);
    let log = project.state.join("audit");
    let last_record = Function::new("last_record", "Reads the log.", schema(), move |_: Value| {
        Ok(audit::read(&log)?.last().ok_or("the log is empty")??.fields)
    });
    let session = project.builder().function(last_record).open().unwrap().session().unwrap();
    let seen = session.call("last_record", json!({})).unwrap().output.unwrap();
    assert_eq!([&seen["type"], &seen["tool"], &seen["effect"]], ["verdict", "last_record", "allow"]);
}

#[test]
fn a_function_gets_the_paths_that_were_judged() {
    let calls = Calls::default();
    let guarded = open(
        &[
            "id: all, effect: allow, tools: '*', read: '**', write: ['out/**', '*.yaml']",
            "id: signed, effect: allow, tools: '*', write: 'signed/**', content: { matches: Approved }",
            "id: hide, effect: block, read: .env",
        ],
        [noting("copy", &calls).path("from", PathAccess::Read).path("to", PathAccess::Write)],
    );
    let project = &guarded.project;
    project.write(".env", SECRET);
    project.link("to-ok", "ok.txt");
    project.link("to-env", ".env");
    project.link("out/dangling", "../../outside/new.txt");
    fs::hard_link(project.path(".env"), project.path("twin")).unwrap();
    for args in [
        json!({"from": "../outside/secret.txt"}),
        json!({"from": ["ok.txt", ".env"]}),
        json!({"from": {"nested": ".env"}}),
        json!({"from": "to-env"}),
        json!({"from": "twin"}),
        json!({"to": "ok.txt"}),
        json!({"to": "out/dangling"}),
        json!({"to": "policy.yaml"}),
        json!({"to": "signed/unchecked"}),
    ] {
        guarded.blocked(&("copy", args));
    }
    guarded.done(&("copy", json!({"from": ["to-ok"], "to": "out/x/../new"})));
    let [from, to] = ["workspace/ok.txt", "workspace/out/new"].map(|path| project.absolute(path));
    assert_eq!(*calls.lock().unwrap(), [json!({"from": [from], "to": to, "cents": 500})]);
}

#[test]
fn a_function_that_fails_panics_or_breaks_its_schema_fails_only_its_call() {
    let counted =
        json!({"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]});
    let moody =
        Function::new("moody", "Does as it is told.", schema(), |args: Value| match args["to"].as_str() {
            Some("fail") => Err("The bank is closed.".into()),
            Some("panic") => panic!("{SECRET}"),
            Some("lie") => Ok(json!({"count": SECRET})),
            _ => Ok(json!({"count": 1})),
        });
    let guarded = open(&[ALLOW_EVERYTHING], [moody.output_schema(counted)]);
    for (mood, code, told) in [
        ("fail", "tool_error", "The bank is closed."),
        ("panic", "tool_crashed", "panicked"),
        ("lie", "invalid_output", "`count`"),
    ] {
        let report = guarded.stopped(&("moody", json!({"to": mood})));
        assert!(report.status == Status::Failed && report.text_for_planner().contains(told), "{report:#?}");
        assert_eq!(report.error.unwrap().code, code);
    }
    assert_eq!(guarded.done(&("moody", json!({}))), r#"{"count":1}"#);
}

#[test]
fn a_function_that_no_client_could_call_keeps_the_gate_shut() {
    let (project, calls) = (Project::new(ALLOW_ALL), Calls::default());
    let with_schema = |schema| Function::new("odd", "", schema, |_: Value| Ok(()));
    for (function, told) in [
        (noting("bank.refund", &calls), "letters, digits"),
        (noting(&"n".repeat(65), &calls), "1 to 64"),
        (noting("grep", &calls), "another tool has that name"),
        (noting("copy", &calls).path("form", PathAccess::Read), "`form`"),
        (with_schema(json!({})), r#""type": "object""#),
        (with_schema(json!({"type": "object", "required": 5})), "schema is not valid"),
    ] {
        let error = project.builder().function(function).open().err().unwrap();
        assert!(matches!(&error, Error::Config(message) if message.contains(told)), "{error:?}");
    }
}

#[test]
fn errors_are_typed() {
    let project = Project::new(ALLOW_ALL);
    let session = project.builder().open().unwrap().session().unwrap();
    let refused = session.run(r#"{"tool": "grep", "args": {"pattern": "#);
    assert!(matches!(refused, Err(Error::Refused(problem)) if problem.code == "cut_off"));
    assert!(matches!(session.call("grep", ["not", "an", "object"]), Err(Error::Refused(_))));
    assert!(matches!(project.builder().worker_program(project.path("none")).open(), Err(Error::Sandbox(_))));
    assert!(matches!(Config::load(project.path("none.yaml")), Err(Error::Config(_))));
    assert!(matches!(Config::folders([project.path("policy.yaml")]), Err(Error::Io { .. })));

    project.write("paperclip.yaml", "version: 1\nworkspce: .\n");
    assert!(matches!(Config::load(project.path("paperclip.yaml")), Err(Error::Load(_))));
    project.write("paperclip.yaml", "version: 1\nkeys: { log: key.pem }\n");
    let found = Config::find(&project.workspace).unwrap().with_state_folder(&project.state);
    assert!(matches!(found.state(), Err(Error::Untrusted { .. })));
}

#[test]
fn many_threads_share_one_session_and_one_log() {
    const THREADS: usize = 8;
    const ROUNDS: usize = 5;
    let calls = Calls::default();
    let guarded = open(&[ALLOW_EVERYTHING], [noting("note", &calls)]);
    std::thread::scope(|scope| {
        for thread in 0..THREADS {
            let session = guarded.session.clone();
            scope.spawn(move || {
                for round in 0..ROUNDS {
                    let (path, text) = (format!("{thread}.txt"), format!("{thread} {round}"));
                    let calls = [
                        write(&path, &text),
                        read(&path),
                        ("note", json!({})),
                        read("../outside/secret.txt"),
                    ];
                    let report = session.run(plan(&calls).to_string()).unwrap();
                    let statuses: Vec<_> = report.calls.iter().map(|call| call.status.as_str()).collect();
                    assert_eq!(statuses, ["done", "done", "done", "blocked"], "{report:#?}");
                    assert_eq!(report.calls[1].text_for_planner(), text);
                }
            });
        }
    });
    assert_eq!(calls.lock().unwrap().len(), THREADS * ROUNDS);
    assert_eq!(guarded.project.records("outcome").len(), THREADS * ROUNDS * 4);
    guarded.project.assert_log_verifies();
}

#[test]
fn threads_that_edit_one_file_lose_no_edit() {
    let guarded = open(&[ALLOW_EVERYTHING], []);
    guarded.project.write("tally", "end");
    let add_one = |session: paperclip_runtime::Session| loop {
        let (tool, args) = edit("tally", "end", "+end");
        match session.call(tool, args).unwrap().error {
            Some(error) => assert_eq!(error.code, "conflict", "{error:?}"),
            None => break,
        }
    };
    std::thread::scope(|scope| {
        for session in vec![guarded.session.clone(); 8] {
            scope.spawn(move || add_one(session));
        }
    });
    assert_eq!(guarded.project.read("tally"), "++++++++end");
}
