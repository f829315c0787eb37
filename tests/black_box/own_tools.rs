//! Tools that their caller runs, through the Rust API and the CLI.

use std::sync::{Arc, Barrier, Mutex};
use std::time::Duration;

use paperclip_runtime::{
    Approver, CallReport, Gate, Reported, Revoke, Runner, Session, SessionOptions, Status, TokenRequest,
};
use serde_json::{Value, json};

use crate::approver::expect;
use crate::harness::Project;
use crate::http::eventually;
use crate::revocation::under;

pub const TOOLS: &str = "tools:
  pay:
    run_by: caller
    input_schema: { type: object, properties: { cents: { type: integer }, to: { type: string, default: bob } } }
  upload:
    run_by: caller
    input_schema: { type: object, properties: { file: { type: string } } }
    paths: { file: read }";

pub const POLICY: &str = r#"
version: 1
rules:
  - { id: own, effect: allow, tools: [pay, upload, read_text_file, write_file], read: ["**"], write: ["**"] }
  - { id: large, effect: ask, tools: [pay], when: "args.cents > 100" }
  - { id: secrets, effect: block, read: [".env"] }
"#;

pub fn project() -> Project {
    Project::new(POLICY).with_settings(TOOLS)
}

pub fn pay(cents: u32) -> Value {
    json!({"tool": "pay", "args": {"cents": cents}})
}

/// A session whose runner notes the arguments of each call.
fn noting(gate: &Gate) -> (Session, Arc<Mutex<Vec<Value>>>) {
    let ran = Arc::<Mutex<Vec<Value>>>::default();
    let noted = Arc::clone(&ran);
    let runner = Runner::new(move |call| {
        noted.lock().unwrap().push(call.args);
        Reported::Output("paid".into())
    });
    (gate.session().unwrap().with_runner(runner), ran)
}

fn hold(session: &Session) -> String {
    session.call("pay", json!({"cents": 500})).unwrap().approval.unwrap()
}

fn wait(session: &Session, id: &str) -> CallReport {
    session.call("wait_for_outcome", json!({"approval": id, "seconds": 20})).unwrap()
}

fn code(call: &CallReport) -> &str {
    &call.error.as_ref().unwrap().code
}

#[test]
fn the_caller_gets_the_judged_arguments_once_the_verdict_is_on_disk() {
    let project = Arc::new(project());
    project.write(".env", "KEY=1");
    project.write("a.txt", "a");
    std::os::unix::fs::symlink("a.txt", project.path("link")).unwrap();
    let seen = Arc::clone(&project);
    let runner = Runner::new(move |call| {
        assert_eq!(seen.records("verdict").last().unwrap()["call"], call.log_id);
        Reported::Output(call.args)
    });
    let session = project.builder().open().unwrap().session().unwrap().with_runner(runner);
    let output = |tool, args| session.call(tool, args).unwrap().output;
    assert_eq!(output("pay", json!({"cents": 1})), Some(json!({"cents": 1, "to": "bob"})));
    assert_eq!(output("upload", json!({"file": "link"})), Some(json!({"file": project.path("a.txt")})));
    assert_eq!(output("upload", json!({"file": ".env"})), None);
    assert_eq!(session.dry_run(pay(1).to_string()).unwrap().calls[0].output, None);
}

#[test]
fn a_door_with_no_runner_neither_lists_nor_runs_them() {
    let project = project();
    assert_eq!(project.call("pay", json!({"cents": 1}))["error"]["code"], "needs_its_caller");
    assert_eq!(project.call("pay", json!({"cents": 500}))["status"], "blocked");
    assert_eq!(
        project.cli(&["check", "--json", "-"], pay(500).to_string()).json()["calls"][0]["verdict"],
        "ask"
    );
    assert!(!project.mcp().request("tools/list", json!({})).to_string().contains("\"pay\""));

    let only_upload = Runner::new(|_| unreachable!()).only(["upload".to_owned()]);
    let session = project.builder().open().unwrap().session().unwrap().with_runner(only_upload);
    let names: Vec<_> = session.tools().iter().map(|tool| tool.name.as_str()).collect();
    assert!(names.contains(&"upload") && !names.contains(&"pay"));
    assert_eq!(code(&session.call("pay", json!({"cents": 1})).unwrap()), "needs_its_caller");
}

#[test]
fn a_call_that_is_never_reported_is_logged_and_stops_later_changes() {
    let project = project();
    let session = project.builder().open().unwrap().session().unwrap();
    let plan = json!([pay(1), {"tool": "write_file", "args": {"path": "paid", "content": ""}}]);
    let report = session.with_runner(Runner::new(|_| Reported::Nothing)).run(plan.to_string()).unwrap();
    assert!(report.calls[0].may_have_taken_effect() && report.reply().contains("may have taken effect"));
    assert_eq!(report.calls[1].status, Status::Skipped);
    assert_eq!(project.records("outcome")[0]["error"], "unreported");
}

#[test]
fn an_approved_call_runs_once_for_its_own_caller_however_many_collect_it() {
    let project = project();
    let gate = project.builder().open().unwrap();
    let (session, ran) = noting(&gate);
    let id = hold(&session);
    assert_eq!(project.cli(&["approvals", "approve", &id], "").code, 0);
    assert_eq!(project.cli(&["approvals", "approve", &id], "").code, 3);

    let stranger =
        gate.session_with(&SessionOptions { caller: Some("eve".into()), ..Default::default() }).unwrap();
    assert_eq!(code(&wait(&stranger.with_runner(Runner::new(|_| unreachable!())), &id)), "not_found");
    assert_eq!(code(&wait(&gate.session().unwrap(), &id)), "needs_its_caller");
    let waiting = json!({"tool": "wait_for_outcome", "args": {"approval": id}});
    session.dry_run(waiting.to_string()).unwrap();
    let after_a_failure = session.run(json!([{"tool": "nothing", "args": {}}, waiting]).to_string()).unwrap();
    assert_eq!(after_a_failure.calls[1].status, Status::Skipped);
    assert!(ran.lock().unwrap().is_empty());

    let start = Barrier::new(8);
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| (start.wait(), wait(&session, &id)));
        }
    });
    assert_eq!(wait(&session, &id).output, Some(json!({"content": "paid"})));
    assert_eq!(*ran.lock().unwrap(), [json!({"cents": 500, "to": "bob"})]);
    project.assert_log_verifies();
}

#[test]
fn a_yes_that_ends_a_wait_is_kept_for_the_next_and_judged_by_the_policy_of_then() {
    let project = project();
    let gate = project.builder().open().unwrap();
    let (session, ran) = noting(&gate);
    let id = hold(&session);
    // The first call shows that the plan has begun.
    let plan = json!([pay(1), {"tool": "wait_for_outcome", "args": {"approval": id, "seconds": 20}}]);
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| session.run(plan.to_string()).unwrap().calls.remove(1));
        eventually(|| !ran.lock().unwrap().is_empty());
        std::thread::sleep(Duration::from_secs(1));
        assert_eq!(gate.approve(&id, &Approver::this_user()).unwrap().status, Status::Pending);
        let told = waiting.join().unwrap();
        assert_eq!((told.status, code(&told)), (Status::Pending, "ready"));
        assert!(told.text_for_planner().contains("again"));
    });
    project.write("policy.yaml", POLICY.replace("effect: ask", "effect: block"));
    assert_eq!(wait(&session, &id).status, Status::Blocked);
    assert_eq!(ran.lock().unwrap().len(), 1);
}

#[test]
fn a_token_that_expires_while_a_function_runs_blocks_the_rest_and_loses_no_result() {
    let project = project();
    let gate = project.builder().open().unwrap();
    let token = expect(&project, "token issue --subject ci --scope tool:* --ttl 4s", 0, &[]).stdout;
    let session = under(&gate, token.trim()).with_runner(Runner::new(|_| unreachable!()));
    let (held, same) = (hold(&session), session.clone());
    gate.approve(&held, &Approver::this_user()).unwrap();
    let slow = Runner::new(move |_| {
        eventually(|| same.check_token().is_err());
        Reported::Output("paid".into())
    });
    let write = json!({"tool": "write_file", "args": {"path": "paid", "content": ""}});
    let plan = json!([pay(1), write, pay(2), {"tool": "wait_for_outcome", "args": {"approval": held}}]);
    let calls = session.with_runner(slow).run(plan.to_string()).unwrap().calls;
    assert_eq!(calls[0].output, Some(json!({"content": "paid"})));
    assert_eq!(calls[1..].iter().map(code).collect::<Vec<_>>(), ["token_expired"; 3]);
    assert!(!project.path("paid").exists());
    project.assert_log_verifies();
}

#[test]
fn a_revocation_voids_an_approved_call_unless_it_is_running() {
    let project = project();
    let gate = project.builder().open().unwrap();
    let [first, second] =
        [(); 2].map(|()| gate.state().issue_token(&TokenRequest::new("ci", ["tool:*"])).unwrap());
    let session = under(&gate, &first.token).with_runner(Runner::new(|_| unreachable!()));
    let [running, left] = [500, 600].map(|cents| {
        let id = session.call("pay", json!({"cents": cents})).unwrap().approval.unwrap();
        gate.approve(&id, &Approver::this_user()).unwrap();
        id
    });
    let state = gate.state().clone();
    let revoking =
        Runner::new(move |_| Reported::Output(state.revoke(Revoke::Token(&first.id)).is_ok().into()));
    assert_eq!(wait(&session.with_runner(revoking), &running).output, Some(json!({"content": true})));
    let successor = under(&gate, &second.token).with_runner(Runner::new(|_| unreachable!()));
    assert_eq!(code(&wait(&successor, &left)), "caller_revoked");
}

#[test]
fn an_approval_that_is_not_collected_in_time_runs_nothing() {
    let project = project().with_settings("approvals: { expire_after: 3s }");
    let gate = project.builder().open().unwrap();
    let (session, ran) = noting(&gate);
    let id = hold(&session);
    gate.approve(&id, &Approver::this_user()).unwrap();
    std::thread::sleep(Duration::from_secs(3));
    assert_eq!(code(&wait(&session, &id)), "expired");
    assert!(ran.lock().unwrap().is_empty());
}

#[test]
fn a_declaration_that_makes_no_sense_is_refused_with_its_place() {
    for (entry, told) in [
        ("pay: { run_by: server }", "caller"),
        ("pay: { run_by: caller, command: [ls] }", "cannot go with `run_by`"),
        ("pay: { run_by: caller, limits: { memory: 1MiB } }", "cannot be enforced"),
        ("pay: { run_by: caller, paths: { file: read } }", "`file`"),
        ("delete: { run_by: caller }", "another tool has that name"),
    ] {
        let project = Project::new(crate::harness::ALLOW_ALL).with_settings(&format!("tools:\n  {entry}"));
        let output = project.cli(&["tool", "list"], "");
        assert!(
            output.code == 2 && output.stderr.contains(told) && output.stderr.contains(":5"),
            "{output:?}"
        );
    }
}
