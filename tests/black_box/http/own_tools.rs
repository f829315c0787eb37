//! `authorize` and `report`.

use serde_json::{Value, json};

use super::{Reply, Server, eventually};
use crate::harness::Project;
use crate::own_tools::{POLICY, TOOLS, pay, project};

const AUTHORIZE: &str = "/api/v1/authorize";
const REPORT: &str = "/api/v1/report";

fn report(server: &Server, token: &str, stop: &Value, output: Value) -> Reply {
    server.post(REPORT, token, json!({"ticket": stop["ticket"], "output": output}))
}

#[test]
fn a_plan_stops_at_each_call_of_the_callers_and_goes_on_in_order() {
    let project = project();
    let (server, token) = (project.serve(), project.token("agent", &["tool:*"]));
    let write = |path| json!({"tool": "write_file", "args": {"path": path, "content": "x"}});
    let first = server.post(AUTHORIZE, &token, json!([pay(1), write("one"), pay(2), write("two")])).json();
    assert_eq!(first["authorized"]["args"], json!({"cents": 1, "to": "bob"}));
    assert_eq!(project.records("verdict")[0]["call"], first["authorized"]["log_id"]);
    assert!(!project.path("one").exists());

    let second = report(&server, &token, &first, Value::Null).json();
    assert!(project.path("one").exists() && second["authorized"]["args"]["cents"] == 2);
    let end = server.post(REPORT, &token, json!({"ticket": second["ticket"], "error": "No funds."})).json();
    let statuses: Vec<_> = end["calls"].as_array().unwrap().iter().map(|call| &call["status"]).collect();
    assert_eq!(statuses, ["done", "done", "failed", "skipped"]);
    assert_eq!(end["calls"][0]["output"], json!({"content": null}));
    assert!(end["reply"].as_str().unwrap().contains("No funds."));
}

#[test]
fn a_ticket_is_good_once_and_only_for_its_holder() {
    let project = project();
    let (server, token) = (project.serve(), project.token("agent", &["tool:*"]));
    let stop = server.post(AUTHORIZE, &token, pay(1)).json();
    report(&server, &project.token("other", &["tool:*"]), &stop, json!("forged"))
        .assert_refused(404, "unknown_ticket");
    // Too deep to read, which only a good ticket gets as far as.
    let deep =
        |ticket| format!(r#"{{"ticket": {ticket}, "output": {}{}}}"#, "[".repeat(200), "]".repeat(200));
    let bearer = [("authorization", &*format!("Bearer {token}"))];
    server.request("POST", REPORT, &bearer, &deep(json!("none"))).assert_refused(404, "unknown_ticket");
    server
        .request("POST", REPORT, &bearer, &deep(stop["ticket"].clone()))
        .assert_refused(400, "invalid_request");
    for faulty in
        [json!({"ticket": stop["ticket"]}), json!({"ticket": stop["ticket"], "output": 1, "error": "and"})]
    {
        server.post(REPORT, &token, faulty).assert_refused(400, "invalid_request");
    }
    let chooser = project.token("agent", &["tool:*", "session"]);
    let session = server.post("/api/v1/sessions", &chooser, "").json()["id"].take();
    let elsewhere =
        [("authorization", &*format!("Bearer {chooser}")), ("paperclip-session", session.as_str().unwrap())];
    let body = json!({"ticket": stop["ticket"], "output": "astray"}).to_string();
    server.request("POST", REPORT, &elsewhere, &body).assert_refused(404, "unknown_ticket");
    let renewed = project.token("agent", &["tool:*"]);
    assert_eq!(
        report(&server, &renewed, &stop, json!("paid")).json()["calls"][0]["output"]["content"],
        "paid"
    );
    report(&server, &token, &stop, json!("again")).assert_refused(404, "unknown_ticket");
}

#[test]
fn a_ticket_runs_out_and_its_call_is_logged_as_unreported() {
    let hasty = TOOLS.replacen("run_by: caller", "run_by: caller\n    limits: { wall_time: 1s }", 1);
    let project = Project::new(POLICY).with_settings(&hasty);
    let (server, token) = (project.serve(), project.token("agent", &["tool:*"]));
    let stop = server.post(AUTHORIZE, &token, pay(1)).json();
    assert_eq!(stop["expires_in"], 1);
    eventually(|| project.records("outcome").iter().any(|outcome| outcome["error"] == "unreported"));
    report(&server, &token, &stop, json!("late")).assert_refused(404, "unknown_ticket");
}

#[test]
fn only_what_the_operator_declares_and_the_caller_has_is_authorized() {
    let project = project();
    let (server, token) = (project.serve(), project.token("agent", &["tool:*"]));
    let code = |path: &str, token: &str, plan: Value| {
        server.post(path, token, plan).json()["calls"][0]["error"]["code"].take()
    };
    assert_eq!(code("/api/v1/run", &token, pay(1)), "needs_its_caller");
    assert_eq!(code("/api/v1/authorize?runs=upload", &token, pay(1)), "needs_its_caller");
    assert_eq!(
        code("/api/v1/authorize?runs=mine", &token, json!({"tool": "mine", "args": {}})),
        "unknown_tool"
    );
    assert_eq!(code(AUTHORIZE, &project.token("agent", &["tool:upload"]), pay(1)), "out_of_scope");
    server.post("/api/v1/authorize?runs=write_file", &token, pay(1)).assert_refused(422, "name_taken");
    let lists_pay = |path| server.get(path, &token).body.contains("\"pay\"");
    assert!(lists_pay("/api/v1/tools?runs=pay") && !lists_pay("/api/v1/tools"));
}

#[test]
fn unreported_calls_are_bounded_and_hold_up_nobody() {
    let project = project();
    let (server, token) = (project.serve(), project.token("agent", &["tool:*"]));
    let mut steps = (0..2000).map(|_| server.post(AUTHORIZE, &token, pay(1)).json());
    let last = steps.find(|step| step.get("ticket").is_none()).unwrap();
    assert_eq!(last["calls"][0]["error"]["code"], "not_run", "{last}");
    let other = project.token("other", &["tool:*"]);
    let stop = server.post(AUTHORIZE, &other, pay(1)).json();
    assert_eq!(report(&server, &other, &stop, json!("paid")).json()["calls"][0]["status"], "done");
}

#[test]
fn a_drain_takes_reports_and_logs_the_calls_that_get_none() {
    let project = project();
    let (mut server, token) = (project.serve(), project.token("agent", &["tool:*"]));
    let [reported, _] = [1, 2].map(|cents| server.post(AUTHORIZE, &token, pay(cents)).json());
    server.terminate();
    eventually(|| server.get("/readyz", &token).status == 503);
    assert_eq!(report(&server, &token, &reported, json!("paid")).json()["calls"][0]["status"], "done");
    assert!(server.process.wait().unwrap().success());
    assert_eq!(project.records("outcome")[1]["error"], "unreported");
}
