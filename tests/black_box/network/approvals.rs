//! Requests that an `ask` holds.

use paperclip_runtime::{Approver, CallReport, Status};
use serde_json::{Value, json};

use super::server::Server;
use super::{http, open, post, script, states, web};
use crate::guarded::{ALLOW_EVERYTHING, Guarded, gist, policy};
use crate::harness::Mcp;

const ASK: &str = "id: ask, effect: ask, tools: '*', http: { path: '/asked/**' }";

fn approve(guarded: &Guarded, held: &CallReport) -> CallReport {
    assert_eq!(held.status, Status::Pending, "{held:#?}");
    guarded.gate.approve(held.approval.as_ref().unwrap(), &Approver::this_user()).unwrap()
}

fn outcome(guarded: &Guarded, held: &CallReport) -> String {
    let wait = ("wait_for_outcome", json!({"approval": held.approval, "seconds": 0}));
    guarded.call(&wait).text_for_planner().into_owned()
}

fn write(path: &str) -> Value {
    json!({"op": "write", "path": path, "text": "written"})
}

#[test]
fn a_held_request_is_shown_whole_and_sent_once_it_is_approved() {
    let server = Server::start();
    let guarded = open(&[&web(&[&server]), ASK]);
    let url = server.url("/asked/a");
    let held = guarded.call(&post(url.clone()));
    let id = held.approval.as_deref().unwrap();
    assert_eq!(guarded.call(&post(url.clone())).approval.as_deref(), Some(id));
    assert_ne!(guarded.call(&post(server.url("/asked/b"))).approval.as_deref(), Some(id));
    let shown = guarded.project.cli(&["approvals", "show", id], "").stdout;
    for part in
        [&format!("POST {url}"), "content-type: text/plain", "│ posted", "sends the held request once"]
    {
        assert!(shown.contains(part), "{part} in {shown}");
    }
    assert_eq!(server.connections(), 0);

    let approved = guarded.project.cli(&["approvals", "approve", id], "");
    assert!(approved.code == 0 && approved.stdout.contains("a person approved"), "{approved:?}");
    assert!(outcome(&guarded, &held).ends_with("answer 1"));
    assert_eq!(guarded.project.cli(&["approvals", "approve", id], "").code, 3);
    assert_eq!(server.lines(), ["POST /asked/a"]);
    guarded.project.assert_log_verifies();
}

#[test]
fn what_was_sent_before_the_hold_is_not_sent_again() {
    let server = Server::start();
    let budget = "id: one, effect: block, tools: script, budget: { calls: 1 }";
    let guarded = open(&[&web(&[&server]), ASK, budget]);
    let [order, pay, receipt] =
        ["/order", "/asked/pay", "/receipt"].map(|path| http("POST", server.url(path)));
    let held = guarded.call(&script(&[order, pay, receipt, write("paid.txt")]));
    assert_eq!(states(&held), ["sent", "held", "not-sent"]);
    assert!(held.text_for_planner().contains("had been sent") && !guarded.project.path("paid.txt").exists());

    let done = approve(&guarded, &held);
    assert_eq!((gist(&done), states(&done)), ("done ask".into(), vec!["sent"; 3]));
    assert_eq!(done.output.unwrap()["results"][0]["ok"]["body"], "answer 1");
    assert_eq!(server.lines(), ["POST /order", "POST /asked/pay", "POST /receipt"]);
    assert_eq!(guarded.project.read("paid.txt"), "written");
}

#[test]
fn a_request_that_may_be_a_repeat_stops_the_run() {
    let server = Server::start();
    let guarded = open(&[&web(&[&server]), ASK]);
    let steps = ["/order?{nonce}", "/asked/pay"].map(|path| http("POST", server.url(path)));
    assert_eq!(gist(&approve(&guarded, &guarded.call(&script(&steps)))), "failed conflict");
    assert_eq!(server.lines().len(), 1);
}

#[test]
fn an_approval_covers_no_other_request_and_no_second_one() {
    let server = Server::start();
    let guarded = open(&[&web(&[&server]), ASK]);
    let changed = approve(&guarded, &guarded.call(&script(&[http("POST", server.url("/asked/{nonce}"))])));
    assert_eq!((changed.status, server.connections()), (Status::Pending, 0));

    let first = guarded.call(&script(&vec![http("POST", server.url("/asked/pay")); 2]));
    let second = approve(&guarded, &first);
    assert_eq!((states(&second), server.lines().len()), (vec!["sent", "held"], 1));
    assert_ne!(second.approval, first.approval);
    assert!(outcome(&guarded, &first).contains(second.approval.as_deref().unwrap()));
    assert_eq!((approve(&guarded, &second).status, server.lines().len()), (Status::Done, 2));
}

#[test]
fn a_change_or_a_read_that_asks_is_held_again_after_the_request() {
    let server = Server::start();
    let guarded =
        open(&[&web(&[&server]), ASK, "id: care, effect: ask, tools: '*', read: 'pay', write: 'care'"]);
    let request = http("POST", server.url("/asked/a"));
    let again = approve(&guarded, &guarded.call(&script(&[request.clone(), write("care")])));
    assert!(
        gist(&again) == "pending care" && again.changes.len() == 1 && !guarded.project.path("care").exists()
    );
    assert_eq!(approve(&guarded, &again).status, Status::Done);
    assert_eq!((guarded.project.read("care"), server.lines().len()), ("written".into(), 1));

    let reading =
        ("narrow_script", json!({"path": "pay", "steps": [request, {"op": "read", "path": "pay"}]}));
    let held = guarded.call(&reading);
    // The first run could not read it, so the approver was not told of it.
    guarded.project.write("pay", "private");
    let again = approve(&guarded, &held);
    assert!(again.status == Status::Pending && again.output.is_none(), "{again:#?}");
}

#[test]
fn under_an_ask_on_the_tool_each_request_and_the_diff_are_shown() {
    let server = Server::start();
    let guarded = open(&[&web(&[&server]), "id: tool, effect: ask, tools: script"]);
    let mut report =
        guarded.call(&script(&[http("GET", server.url("/a")), http("GET", server.url("/b")), write("c")]));
    for sent in 0..3 {
        assert!(server.lines().len() == sent && !guarded.project.path("c").exists());
        report = approve(&guarded, &report);
    }
    assert_eq!((report.status, server.lines().len()), (Status::Done, 2));
}

#[test]
fn a_denial_or_a_new_block_sends_nothing_more_and_hides_nothing() {
    let server = Server::start();
    let guarded = open(&[&web(&[&server]), ASK]);
    let held = guarded.call(&script(&["/order", "/asked/pay"].map(|path| http("POST", server.url(path)))));
    let denied = guarded.project.cli(&["approvals", "deny", held.approval.as_ref().unwrap()], "");
    assert!(
        denied.stdout.contains("requests were sent") && outcome(&guarded, &held).contains("had been sent")
    );

    let held = guarded.call(&post(server.url("/asked/a")));
    guarded.project.write("policy.yaml", policy(&[ALLOW_EVERYTHING]));
    assert_eq!(guarded.project.cli(&["approvals", "approve", held.approval.as_ref().unwrap()], "").code, 3);
    assert_eq!(server.lines(), ["POST /order"]);
}

#[test]
fn an_mcp_client_is_shown_the_request() {
    let server = Server::start();
    let project = super::project(&[&web(&[&server]), ASK]);
    let mut mcp = Mcp::start(project.command(&["mcp", "--config", "paperclip.yaml"]));
    let client = json!({"name": "test", "version": "1"});
    mcp.request(
        "initialize",
        json!({"protocolVersion": "2025-11-25", "capabilities": {"elicitation": {}}, "clientInfo": client}),
    );
    mcp.send("tools/call", json!({"name": "fetch", "arguments": post(server.url("/asked/a")).1}));
    let question = mcp.receive();
    let message = question["params"]["message"].as_str().unwrap();
    assert!(message.contains(&format!("to send   POST {}\nheader", server.url("/asked/a"))), "{message}");
    assert!(message.contains("│ posted") && server.connections() == 0);
    let yes = json!({"action": "accept", "content": {"approve": true}});
    mcp.send_line(json!({"jsonrpc": "2.0", "id": question["id"], "result": yes}).to_string());
    assert!(mcp.receive()["result"]["content"][0]["text"].as_str().unwrap().ends_with("answer 1"));
}
