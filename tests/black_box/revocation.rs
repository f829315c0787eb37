//! `paperclip token revoke`.

use std::sync::{Arc, OnceLock};

use paperclip_runtime::{
    Approver, Function, Gate, Revoke, Session, SessionOptions, State, Status, TokenRequest,
};
use serde_json::{Value, json};

use crate::approver::{expect, project};
use crate::guarded::*;
use crate::harness::Mcp;

fn issue(gate: &Gate, subject: &str) -> (String, String) {
    let issued = gate.state().issue_token(&TokenRequest::new(subject, ["tool:*", "approve"])).unwrap();
    (issued.id, issued.token)
}

pub fn under(gate: &Gate, token: &str) -> Session {
    gate.session_with(&SessionOptions { token: Some(token.into()), ..SessionOptions::default() }).unwrap()
}

fn outcome(session: &Session) -> String {
    let called = session.call("read_text_file", json!({"path": "src/a.txt"}));
    called.map_or_else(|error| error.code().to_owned(), |report| report.status.as_str().to_owned())
}

fn hold(session: &Session, path: &str) -> String {
    session.call("write_file", write(path, "new").1).unwrap().approval.unwrap()
}

#[test]
fn a_revoked_token_stops_at_once_in_every_door() {
    let project = project();
    let gate = project.builder().open().unwrap();
    let ((id, token), (_, other)) = (issue(&gate, "ci"), issue(&gate, "ci"));
    let (session, call) =
        (under(&gate, &token), json!({"name": "read_text_file", "arguments": {"path": "src/a.txt"}}));
    let mut mcp = Mcp::start(project.command(&["mcp", "--config", "paperclip.yaml", "--token", &token]));
    assert!(outcome(&session) == "done" && mcp.request("tools/call", call.clone()).get("result").is_some());

    assert_eq!(expect(&project, &format!("token revoke {id}"), 0, &["Revoked the token"]).stderr, "");
    assert_eq!(mcp.request("tools/call", call)["error"]["data"]["code"], "token_revoked");
    assert!(outcome(&session) == "token_revoked" && session.tools().is_empty());
    let reads = vec![plan(&[read("src/a.txt")]).to_string(); 3];
    assert!(session.submit_all(&reads).all(|submitted| submitted.is_err()));
    assert_eq!(
        project.cli(&["run", "--json", "--token", &token], &reads[0]).json()["error"]["code"],
        "token_revoked"
    );
    assert_eq!(outcome(&under(&gate, &other)), "done");

    let revoked = project.cli(&["token", "revoke", "--json", "-"], format!("{other}\n")).json();
    let logged: Vec<_> = project.records("revoke").iter().map(|record| record["id"].clone()).collect();
    assert_eq!(logged, [json!(id), revoked["id"].clone()]);
    expect(&project, "audit log", 0, &[&format!("token {id} was revoked")]);
    project.assert_log_verifies();
}

#[test]
fn revoking_a_subject_stops_its_tokens_so_far_and_no_later_one() {
    let project = project();
    let gate = project.builder().open().unwrap();
    let local =
        gate.session_with(&SessionOptions { caller: Some("ci".into()), ..Default::default() }).unwrap();
    let sessions = [local, under(&gate, &issue(&gate, "other").1), under(&gate, &issue(&gate, "ci").1)];
    gate.state().revoke(Revoke::Subject("ci")).unwrap();
    let later = under(&gate, &issue(&gate, "ci").1);
    assert_eq!(sessions.each_ref().map(outcome), ["token_revoked", "done", "token_revoked"]);
    assert_eq!(outcome(&later), "done");
}

#[test]
fn a_plan_stops_at_the_call_after_the_revocation() {
    let (project, what) = (project(), Arc::<OnceLock<(State, String)>>::default());
    let shared = Arc::clone(&what);
    let revoke = Function::new("revoke", "Revokes.", json!({"type": "object"}), move |_: Value| {
        let (state, id) = shared.get().unwrap();
        Ok(state.revoke(Revoke::Token(id))?.id)
    });
    let gate = project.builder().function(revoke).open().unwrap();
    let (id, token) = issue(&gate, "ci");
    what.set((gate.state().clone(), id)).unwrap();
    let ran = under(&gate, &token).run(plan(&[("revoke", json!({})), write("b.txt", "b")]).to_string());
    assert!(ran.unwrap_err().to_string().contains("was revoked") && !project.path("b.txt").exists());
}

#[test]
fn a_call_that_was_held_under_a_revoked_token_is_never_applied() {
    let project = project();
    let gate = project.builder().open().unwrap();
    let [(first_id, first), (second_id, second)] = [(); 2].map(|()| issue(&gate, "ci"));
    let (denied, kept) =
        (hold(&under(&gate, &first), "src/a.txt"), hold(&under(&gate, &second), "src/b.txt"));
    let revoked = expect(&project, &format!("token revoke {first_id} --json"), 0, &[]).json();
    assert_eq!(revoked["denied"], json!([denied]));
    expect(&project, &format!("approvals approve {denied}"), 3, &["already_answered"]);

    // As if the command had been killed before it came to the held calls.
    let file = project.state.join("revoked.json");
    std::fs::write(&file, json!({"version": 1, "revoked": [{"token": second_id}]}).to_string()).unwrap();
    expect(&project, &format!("approvals approve {kept}"), 3, &["caller_revoked"]);
    assert!(project.read("src/a.txt") == "old\n" && !project.path("src/b.txt").exists());
}

#[test]
fn a_revoked_approver_answers_nothing_and_a_revoked_waiter_is_told_nothing() {
    let project = project();
    let gate = project.builder().open().unwrap();
    let ((callers_id, caller), (id, token)) = (issue(&gate, "ci"), issue(&gate, "boss"));
    let (held, approver) =
        (hold(&under(&gate, &caller), "src/a.txt"), Approver::with_token(gate.state(), &token));
    gate.state().revoke(Revoke::Token(&id)).unwrap();
    assert_eq!(gate.approve(&held, &approver.unwrap()).unwrap_err().code(), "token_revoked");
    expect(&project, &format!("approvals deny {held} --token {token}"), 3, &["token_revoked"]);

    let waiter = under(&gate, &caller);
    let waiting = std::thread::spawn(move || waiter.call("wait_for_outcome", json!({"approval": held})));
    std::thread::sleep(std::time::Duration::from_millis(500));
    gate.state().revoke(Revoke::Token(&callers_id)).unwrap();
    match waiting.join().unwrap() {
        Ok(told) => assert_eq!((told.status, &*told.error.unwrap().code), (Status::Blocked, "token_revoked")),
        Err(too_late) => assert_eq!(too_late.code(), "token_revoked"),
    }
}

#[test]
fn a_slip_in_revoking_is_pointed_out_and_a_damaged_list_lets_nobody_in() {
    let (project, other) = (project(), project());
    expect(&project, "token revoke --subject ci", 1, &["there is no log"]);
    let [gate, others] = [&project, &other].map(|project| project.builder().open().unwrap());
    let (session, foreign) = (under(&gate, &issue(&gate, "ci").1), issue(&others, "ci").1);
    for slip in ["ci", &foreign] {
        let told = expect(&project, &format!("token revoke {slip}"), 2, &["not a token's id"]);
        assert!(!told.stderr.contains(&foreign));
    }
    for unknown in ["0123456789abcdef", "--subject cj"] {
        expect(&project, &format!("token revoke {unknown}"), 0, &["has no such token"]);
    }
    for damaged in ["", r#"{"version": 2, "revoked": []}"#] {
        std::fs::write(project.state.join("revoked.json"), damaged).unwrap();
        assert_eq!(outcome(&session), "revocations_unavailable");
    }
}
