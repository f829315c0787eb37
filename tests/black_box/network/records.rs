//! Requests in the log, and in what reads it.

use std::io::{Read, Write};
use std::net::TcpListener;

use super::server::Server;
use super::{fetch, post, project, run, web};

#[test]
fn a_request_is_in_a_signed_commit_before_the_server_sees_it() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    let project = project(&[&format!("id: web, effect: allow, tools: fetch, http: '{origin}'")]);
    let recorded = std::thread::scope(|scope| {
        scope.spawn(|| run(&project, &fetch(origin.clone()), &[]));
        let (mut stream, _) = listener.accept().unwrap();
        let recorded = project.records("request").len();
        assert!(stream.read(&mut [0; 4096]).unwrap() > 0);
        stream.write_all(b"HTTP/1.1 204 X\r\n\r\n").unwrap();
        recorded
    });
    assert_eq!(recorded, 1);
}

#[test]
fn every_reader_of_the_log_shows_requests_and_only_keys_open_their_urls() {
    let server = Server::start();
    let project = project(&[&web(&[&server]), "id: no, effect: block, http: { path: /forbidden }"]);
    let report = run(&project, &post(server.url("/307?/forbidden")), &[]);
    let (first, second) = (server.url("/307?/forbidden"), server.url("/forbidden"));
    let print = |args: &[&str]| {
        let output = project.cli(&[&["audit"], args].concat(), "");
        assert_eq!(output.code, 0, "{output:?}");
        output.stdout
    };
    let has = |text: String, parts: &[&str]| {
        parts.iter().for_each(|it| assert!(text.contains(it), "{it} in {text}"))
    };

    let shown = print(&["show", report["log_id"].as_str().unwrap()]);
    has(
        shown,
        &[&first, "│ posted", "sent: 307, 0 B", &second, "blocked [block, by rule no]", "requests were sent"],
    );
    has(
        print(&["log"]),
        &[&format!("request    fetch  POST {first}  [allow: web]"), &format!("POST {second}")],
    );
    has(
        print(&["export", "--format", "csv"]),
        &[&format!("POST {first} (sent: 307, 0 B), POST {second} (blocked)")],
    );
    has(
        print(&["export", "--format", "ocsf"]),
        &[&format!(r#"{{"type":"url","name":"{first}","labels":["POST"]}}"#)],
    );
    print(&["report", "--output", "../report.html"]);
    has(project.read("../report.html"), &[&format!("POST {first}"), "sent: 307"]);
    assert!(!project.read("../report.html").contains("Unknown record"));

    let outcome = &project.records("outcome")[0]["requests"];
    assert_eq!((&outcome[0]["status"], &outcome[0]["request_bytes"]), (&307.into(), &6.into()));
    let stored = project.read("../state/audit/00000000000000000000.jsonl");
    assert!(!["127.0.0.1", "forbidden", "posted"].iter().any(|word| stored.contains(word)));
}
