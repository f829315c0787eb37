//! `Idempotency-Key`.

use std::io::BufReader;
use std::net::TcpStream;

use serde_json::json;

use super::{Reply, Server, eventually};
use crate::approver::{expect, project};
use crate::guarded::*;
use crate::harness::Project;

const RUN: &str = "/api/v1/run";

fn begin(server: &Server, path: &str, (token, key): (&str, &str), body: &str) -> BufReader<TcpStream> {
    let headers = [("authorization", &*format!("Bearer {token}")), ("idempotency-key", key)];
    server.send(server.text_of("POST", path, &headers, body))
}

fn send(server: &Server, path: &str, token_and_key: (&str, &str), body: &str) -> Reply {
    Reply::read(&mut begin(server, path, token_and_key, body))
}

/// A plan that shows how often it has run.
fn add_a_mark(project: &Project) -> String {
    project.write("marks.txt", "end");
    plan(&[edit("marks.txt", "end", "mark end")]).to_string()
}

/// Gives an approval's id, and a plan that makes its mark and then goes on until that is answered.
fn slow_plan(project: &Project, server: &Server, token: &str) -> (String, String) {
    let id = server.post(RUN, token, plan(&[delete("src/a.txt")])).json()["calls"][0]["approval"].take();
    project.write("marks.txt", "end");
    let wait = ("wait_for_outcome", json!({"approval": id, "seconds": 50}));
    (id.as_str().unwrap().to_owned(), plan(&[edit("marks.txt", "end", "mark end"), wait]).to_string())
}

#[test]
fn a_retry_gets_the_first_response_even_after_a_restart_and_with_a_new_token() {
    let project = project();
    let (server, body) = (project.serve(), add_a_mark(&project));
    let first = send(&server, RUN, (&project.token("ci", &["tool:*"]), "key-in-the-clear"), &body);
    assert_eq!((first.status, first.header("idempotent-replayed")), (200, None));
    drop(server);
    let (server, token) = (project.serve(), project.token("ci", &["tool:*"]));
    let again = send(&server, RUN, (&token, "key-in-the-clear"), &body);
    assert_eq!((again.header("idempotent-replayed"), &again.body), (Some("true"), &first.body));
    assert_eq!(project.read("marks.txt"), "mark end");
    for file in ["store.sqlite", "store.sqlite-wal"] {
        let stored = std::fs::read(project.state.join(file)).unwrap_or_default();
        assert!(
            ["marks.txt", "in-the-clear"].iter().all(|it| !String::from_utf8_lossy(&stored).contains(it))
        );
    }

    let session = crate::tokens::claims_of(&token)["sid"].as_str().unwrap().to_owned();
    project.builder().open().unwrap().state().erase(&session, false).unwrap();
    let anew = send(&server, RUN, (&project.token("ci", &["tool:*"]), "key-in-the-clear"), &body);
    assert_eq!((anew.status, anew.header("idempotent-replayed")), (200, None));
}

#[test]
fn a_key_is_one_callers_and_for_one_request() {
    let project = project();
    let (server, body) = (project.serve(), add_a_mark(&project));
    let token = project.token("ci", &["tool:*", "session"]);
    assert_eq!(send(&server, RUN, (&token, "k"), &body).status, 200);
    let session = server.post("/api/v1/sessions", &token, "").json()["id"].take();
    let bearer = format!("Bearer {token}");
    let headers = [
        ("authorization", &*bearer),
        ("idempotency-key", "k"),
        ("paperclip-session", session.as_str().unwrap()),
    ];
    for reply in [
        send(&server, RUN, (&token, "k"), &format!("{body} ")),
        send(&server, "/api/v1/run?reply=true", (&token, "k"), &body),
        send(&server, RUN, (&project.token("ci", &["tool:grep"]), "k"), &body),
        server.request("POST", RUN, &headers, &body),
    ] {
        reply.assert_refused(422, "key_reused");
    }
    for key in ["", "a b", "é", &"k".repeat(256)] {
        send(&server, RUN, (&token, key), &body).assert_refused(400, "invalid_request");
    }
    assert_eq!(project.read("marks.txt"), "mark end");
    assert_eq!(send(&server, RUN, (&project.token("other", &["tool:*", "session"]), "k"), &body).status, 200);
    assert_eq!(project.read("marks.txt"), "mark mark end");
}

#[test]
fn of_many_at_once_to_two_servers_one_runs() {
    let project = project();
    let (servers, body) = ([project.serve(), project.serve()], add_a_mark(&project));
    let token = project.token("ci", &["tool:*"]);
    let mut sent: Vec<_> =
        (0..16).map(|index| begin(&servers[index % 2], RUN, (&token, "k"), &body)).collect();
    for reply in sent.iter_mut().map(Reply::read) {
        assert!(reply.status == 200 || reply.outcome() == (409, "key_in_use".into()), "{reply:?}");
    }
    assert_eq!(project.read("marks.txt"), "mark end");
}

#[test]
fn a_call_whose_client_hangs_up_is_finished_and_kept() {
    let project = project();
    let (server, token) = (project.serve(), project.token("ci", &["tool:*"]));
    let (id, body) = slow_plan(&project, &server, &token);
    let first = begin(&server, RUN, (&token, "k"), &body);
    eventually(|| project.read("marks.txt") == "mark end");
    drop(first);
    send(&server, RUN, (&token, "k"), &body).assert_refused(409, "key_in_use");

    let (approve, boss) = (format!("/api/v1/approvals/{id}/approve"), project.token("boss", &["approve"]));
    let [approved, again] = [(); 2].map(|()| send(&server, &approve, (&boss, "k"), ""));
    assert_eq!((again.status, again.body), (200, approved.body));
    eventually(|| send(&server, RUN, (&token, "k"), &body).outcome().1 != "key_in_use");
    assert_eq!(send(&server, RUN, (&token, "k"), &body).json()["calls"][1]["status"], "done");
    assert_eq!(project.read("marks.txt"), "mark end");
}

#[test]
fn a_call_that_was_killed_is_never_run_again() {
    let project = project();
    let (server, token) = (project.serve(), project.token("ci", &["tool:*"]));
    let (_, body) = slow_plan(&project, &server, &token);
    let _first = begin(&server, RUN, (&token, "k"), &body);
    eventually(|| project.records("outcome").iter().any(|record| record["status"] == "done"));
    drop(server);
    let server = project.serve();
    (0..2).for_each(|_| send(&server, RUN, (&token, "k"), &body).assert_refused(409, "outcome_unknown"));
    assert_eq!(project.read("marks.txt"), "mark end");
}

#[test]
fn a_request_that_ran_nothing_leaves_its_key_free() {
    let project = project().with_settings("serve: { limits: { requests_per_second: 1 } }");
    let (server, body) = (project.serve(), add_a_mark(&project));
    let token = project.token("ci", &["tool:*"]);
    assert_eq!(server.post(RUN, &token, plan(&[read("marks.txt")])).status, 200);
    assert!(!project.state.join("running").exists(), "a request with no key pays nothing");

    eventually(|| send(&server, "/api/v1/run?dry_run=perhaps", (&token, "k"), &body).status == 400);
    let mut statuses = Vec::new();
    eventually(|| *statuses.push_mut(send(&server, RUN, (&token, "k"), &body).status) != 429);
    assert_eq!((statuses.pop(), &*project.read("marks.txt")), (Some(200), "mark end"));
    expect(&project, "audit verify", 0, &[]);
}

#[test]
fn a_request_that_the_scheduler_turns_away_after_its_key_is_taken_leaves_it_free() {
    let project = crate::own_tools::project();
    let server = project.serve();
    let tokens = ["a", "b", "c", "d", "e"].map(|name| project.token(name, &["tool:*"]));
    // Each unreported call stands aside, as a wait must, and there is only so much room for that.
    let fill = |token: &String| {
        let stop = || server.post("/api/v1/authorize", token, crate::own_tools::pay(1)).json();
        std::iter::from_fn(|| stop().get("ticket").cloned()).last().unwrap()
    };
    let ticket = tokens[..4].iter().map(fill).collect::<Vec<_>>().swap_remove(0);
    let wait = json!({"tool": "wait_for_outcome", "args": {"approval": "none"}}).to_string();
    send(&server, RUN, (&tokens[0], "k"), &wait).assert_refused(429, "too_many_waiting");
    send(&server, RUN, (&tokens[4], "k"), &wait).assert_refused(503, "overloaded");

    assert_eq!(server.post("/api/v1/report", &tokens[0], json!({"ticket": ticket, "output": 1})).status, 200);
    for token in [&tokens[0], &tokens[4]] {
        let [first, again] = [(); 2].map(|()| send(&server, RUN, (token, "k"), &wait));
        assert_eq!((first.status, first.header("idempotent-replayed")), (200, None), "{first:?}");
        assert_eq!((again.header("idempotent-replayed"), &again.body), (Some("true"), &first.body));
    }
}
