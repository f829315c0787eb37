//! What only a server over HTTP has: sessions, statuses, secrets, and effects that nothing can stage.

use std::process::Command;

use serde_json::{Value, json};

use super::{Listener, Reach, Scripted, assert_refused, python, said, trust};
use crate::harness::{ALLOW_ALL, Project, repository};
use crate::replay::replay;

fn requests(server: &Scripted) -> Vec<Value> {
    server.read("../server/requests.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn calls_made(server: &Scripted) -> usize {
    requests(server).iter().filter(|request| request["method"] == "tools/call").count()
}

#[test]
fn a_warm_call_is_one_request_in_a_session_that_is_ended() {
    for script in [json!({}), json!({"json": true})] {
        let server = Scripted::new(Reach::Remote, script);
        server.configure("headers: { X-Team: blue }", "");
        let echo = json!({"tool": "s_echo", "args": {}});
        assert_eq!(server.run(&json!([echo, echo, echo])).0, 0);
        let requests = requests(&server);
        let [first, second, third, last] = requests.last_chunk().unwrap();
        assert!([first, second, third].iter().all(|request| request["method"] == "tools/call"));
        assert_eq!(last["verb"], "DELETE");
        for headers in [&first["headers"], &last["headers"]] {
            assert_eq!(headers["mcp-session-id"].as_str().unwrap().len(), 32);
            assert_eq!([&headers["mcp-protocol-version"], &headers["x-team"]], ["2025-11-25", "blue"]);
        }
    }
}

#[test]
fn a_call_is_made_only_on_allow_or_approval() {
    let server = Scripted::new(Reach::Remote, json!({}));
    server.add_rule("id: no, effect: block, tools: [s_big]");
    server.add_rule("id: preview, effect: dry-run, tools: [s_count]");
    server.add_rule("id: review, effect: ask, tools: [s_echo]");
    assert_eq!(server.call("s_big", json!({}))["status"], "blocked");
    assert_eq!(server.call("s_count", json!({}))["status"], "previewed");
    for command in [&["check", "-"][..], &["run", "--dry-run", "-"]] {
        assert_eq!(server.cli(command, r#"{"tool": "s_reply", "args": {}}"#).code, 0);
    }
    let held = server.call("s_echo", json!({"text": "approved"}));
    assert_eq!(calls_made(&server), 0);
    let output = server.cli(&["approvals", "approve", held["approval"].as_str().unwrap(), "--json"], "");
    assert!(output.code == 0 && calls_made(&server) == 1, "{output:?}");
    server.assert_log_verifies();
}

#[test]
fn only_an_allow_that_names_a_remote_tool_lets_a_call_out() {
    let server = Scripted::new(Reach::Remote, json!({}));
    assert_eq!(server.call("s_echo", json!({}))["status"], "done");
    let replayed = replay(&server, ALLOW_ALL, &[]);
    assert_eq!(replayed["calls"][0]["now"], json!({"verdict": "block", "rule": null}), "{replayed}");

    server.write("policy.yaml", ALLOW_ALL);
    server.add_rule("id: by-chance, effect: allow, tools: ['*_echo', '?_*']");
    assert_eq!(server.offered(), Vec::<Value>::new());
    let blocked = server.call("s_echo", json!({}));
    assert!(blocked["status"] == "blocked" && calls_made(&server) == 1, "{blocked}");
    let explained = server.cli(&["policy", "explain", "--tool", "s_echo"], "").stdout;
    assert!(explained.contains("must name it") && !explained.contains("built in"), "{explained}");
    server.write(
        "policy.test.yaml",
        "version: 1\ntests: [{ calls: [{ tool: s_echo, args: {}, expect: block, rule: none }] }]",
    );
    let output = server.cli(&["policy", "test"], "");
    assert_eq!(output.code, 0, "{output:?}");

    // An `ask` that names it does not open it to the `allow` that does not.
    server.add_rule("id: files, effect: ask, tools: [s_count], read: ['hr/**']");
    assert_eq!(server.call("s_count", json!({}))["status"], "pending");

    server.add_rule(blocked["reason"].as_str().unwrap().split(['{', '}']).nth(1).unwrap());
    assert_eq!(server.call("s_echo", json!({}))["rule"], "use-s_echo");
    let lint = server.cli(&["policy", "lint"], "").stdout;
    assert!(lint.contains("must name a remote") && !lint.contains("[redundant]"), "{lint}");
    server.add_rule("id: careful, effect: ask, tools: '*'");
    assert_eq!(server.call("s_echo", json!({}))["rule"], "careful");
    assert_eq!(calls_made(&server), 2);
}

#[test]
fn a_reloaded_policy_must_name_a_remote_tool_too() {
    let server = Scripted::new(Reach::Remote, json!({}));
    let gate = server.builder().open().unwrap();
    server.write("policy.yaml", ALLOW_ALL);
    trust(&server);
    gate.refresh().unwrap();
    let report = gate.session().unwrap().run(r#"{"tool": "s_echo", "args": {}}"#).unwrap();
    assert!(report.calls[0].reason.contains("a rule that names it") && calls_made(&server) == 0);
}

#[test]
fn a_call_that_reached_no_server_is_not_in_doubt() {
    let mut server = Scripted::new(Reach::Remote, json!({}));
    let mut mcp = server.mcp();
    said(&mut mcp, "s_echo", json!({}));
    server.listener = None;
    let told = assert_refused(&mut mcp, "s_echo", json!({}), "The server `s` failed");
    assert!(!told.contains("may have been made"), "{told}");
}

#[test]
fn a_failed_call_is_shown_in_lines_and_not_as_undone() {
    let server = Scripted::new(Reach::Remote, json!({}));
    let shown = server.cli(&["run", "-"], r#"{"tool": "s_refuse", "args": {"text": "one\ntwo"}}"#).stdout;
    assert!(shown.contains("│ one\n    │ two (tool_error)"), "{shown}");
    assert!(shown.contains("may have taken effect") && !shown.contains("Nothing was applied"), "{shown}");
}

#[test]
fn a_call_has_its_record_before_the_server_sees_it() {
    let server = Scripted::new(Reach::Remote, json!({}));
    let mut mcp = server.mcp();
    mcp.send("tools/call", json!({"name": "s_hang", "arguments": {}}));
    let began = std::time::Instant::now();
    while !server.read("../server/requests.jsonl").contains("tools/call") {
        assert!(began.elapsed().as_secs() < 30);
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    drop(mcp);
    assert_eq!(server.records("verdict")[0]["tool"], "s_hang");
}

#[test]
fn a_call_that_may_have_been_made_is_not_sent_again() {
    let server = Scripted::new(Reach::Remote, json!({}));
    let mut mcp = server.mcp();
    said(&mut mcp, "s_echo", json!({}));
    assert_refused(&mut mcp, "s_die", json!({}), "may have been made");
    assert_eq!(calls_made(&server), 2);
}

#[test]
fn a_path_argument_is_judged_and_remembered_alike_live_and_in_replay() {
    let schema = json!({"type": "object", "properties": {"text": {}}});
    let server = Scripted::new(Reach::Remote, json!({"tools": {"echo": {"inputSchema": schema}}}));
    server.configure("tools: { echo: { paths: { text: read } } }", "");
    server.add_rule("id: read-first, effect: block, tools: [s_count], until: { read: 'hr/**' }");
    assert_eq!(server.call("s_echo", json!({"text": "../outside/secret.txt"}))["status"], "blocked");
    assert_eq!(server.call("s_count", json!({}))["rule"], "read-first");
    let done = server.call("s_echo", json!({"text": "a/../hr/pay"}));
    assert_eq!(done["output"]["content"][0]["text"], json!(server.path("hr/pay")));
    assert_eq!(server.call("s_count", json!({}))["status"], "done");
    assert_eq!(replay(&server, &server.read("policy.yaml"), &[])["calls"], json!([]));
}

#[test]
fn a_secret_goes_to_the_server_and_no_further() {
    const SECRET: &str = "correct-horse-battery";
    let server = Scripted::new(Reach::Remote, json!({}));
    server.write("../token", SECRET);
    let port = server.listener.as_ref().unwrap().port;
    let secret =
        format!("file: ../token, host: '127.0.0.1:{port}', header: Authorization, format: 'Bearer {{}}'");
    server.configure("", &format!("secrets: {{ token: {{ {secret}, tools: ['s_*'] }} }}"));
    let told = said(&mut server.mcp(), "s_echo", json!({"header": "authorization"}));
    assert!(!told.contains(SECRET) && told != "None", "{told}");
    assert!(requests(&server).iter().all(|it| it["headers"]["authorization"] == format!("Bearer {SECRET}")));
}

#[test]
fn a_status_that_is_no_answer_names_its_remedy() {
    for (status, remedy) in
        [(307, "redirect to `/elsewhere`"), (401, "`secrets`"), (404, "check the URL"), (500, "500")]
    {
        let server = Scripted::new(Reach::Remote, json!({"status": status}));
        let output = server.cli(&["tool", "accept", "s"], "");
        assert!(output.code == 2 && output.stderr.contains(remedy), "{output:?}");
        assert_eq!(requests(&server).len(), 1);
    }
}

#[test]
fn the_official_sdk_is_reached_with_and_without_sessions() {
    for mode in ["sessions", "stateless"] {
        let file = repository().join("tests/mcp-servers/official.py");
        let listener = Listener::start(Command::new(python()).arg(file).arg(mode));
        let project = Project::new("version: 1\nrules: [{ id: add, effect: allow, tools: [m_add] }]")
            .with_settings(&format!("tools: {{ m: {{ mcp: '{}' }} }}", listener.url()));
        trust(&project);
        let result = project.mcp().call("m_add", json!({"a": 1, "b": 2, "unit": "€"}));
        assert_eq!(result["structuredContent"], json!({"result": "3 €"}), "{mode}: {result}");
    }
}
