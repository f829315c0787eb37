//! Asking a person through the MCP client, waiting for one, and a policy that changes under the server.

use std::fs::File;
use std::process::Command;

use serde_json::{Value, json};

use crate::approver::{expect, project};
use crate::guarded::*;
use crate::harness::{Mcp, Output, Project, binary, cache};
use crate::mcp::params;

fn yes() -> Value {
    json!({"action": "accept", "content": {"approve": true}})
}

fn connect_as(project: &Project, revision: &str, elicitation: Value) -> Mcp {
    let (mut mcp, capabilities) = (project.mcp(), json!({ "elicitation": elicitation }));
    let hello =
        json!({"protocolVersion": revision, "capabilities": capabilities, "clientInfo": {"name": "editor"}});
    mcp.request("initialize", hello);
    mcp
}

fn connect(project: &Project) -> Mcp {
    connect_as(project, "2025-06-18", json!({}))
}

/// Makes the call, and gives its id and the question that comes of it.
#[track_caller]
fn asked(mcp: &mut Mcp, call: Call) -> (u64, Value) {
    let (id, question) = (mcp.send("tools/call", params(call)), mcp.receive());
    assert_eq!(question["method"], "elicitation/create", "{question}");
    (id, question)
}

fn respond(mcp: &mut Mcp, id: &Value, result: Value) {
    mcp.send_line(json!({"jsonrpc": "2.0", "id": id, "result": result}).to_string());
}

fn stateless(call: Call) -> Value {
    let mut params = params(call);
    params["_meta"] = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientInfo": {"name": "editor"},
        "io.modelcontextprotocol/clientCapabilities": {"elicitation": {"form": {}}},
    });
    params
}

fn retry(mcp: &mut Mcp, call: Call, state: &Value, result: Value) -> Value {
    let mut params = stateless(call);
    (params["requestState"], params["inputResponses"]) = (state.clone(), json!({ "approval": result }));
    mcp.request("tools/call", params)
}

#[track_caller]
fn assert_told(response: &Value, start: &str) {
    let text = response["result"]["content"][0]["text"].as_str();
    assert!(text.is_some_and(|text| text.starts_with(start)), "{response}");
}

fn waiting(project: &Project) -> Vec<String> {
    let listed = expect(project, "approvals list --json", 0, &[]).json();
    listed["approvals"].as_array().unwrap().iter().map(|it| it["id"].as_str().unwrap().into()).collect()
}

fn change() -> Call {
    write("src/a.txt", "new\n")
}

#[test]
fn only_an_explicit_yes_approves_and_only_a_decline_denies() {
    let project = project();
    let mut mcp = connect(&project);
    let ordinary = project.mcp().request("tools/call", params(change()))["result"].take();
    for (field, neither) in [
        ("result", json!({"action": "cancel", "content": {"approve": true}})),
        ("result", json!({"action": "accept"})),
        ("result", json!({"action": "accept", "content": {"approve": false}})),
        ("result", json!({"action": "accept", "content": {"approve": "true"}})),
        ("result", json!(true)),
        ("error", yes()),
    ] {
        let (id, question) = asked(&mut mcp, change());
        mcp.send_line(json!({"jsonrpc": "2.0", "id": question["id"], field: neither}).to_string());
        assert_eq!(mcp.receive(), json!({"jsonrpc": "2.0", "id": id, "result": ordinary}));
        // That question is used up.
        respond(&mut mcp, &question["id"], yes());
    }
    for _ in 0..2 {
        let (_, question) = asked(&mut mcp, change());
        respond(&mut mcp, &question["id"], json!({"action": "decline"}));
        assert_told(&mcp.receive(), "A person denied");
    }
    assert_eq!(project.read("src/a.txt"), "old\n");

    // Sent a third time, it waits for the terminal, and puts no more forms before the person.
    assert_told(&mcp.request("tools/call", params(change())), "Waiting for approval");

    let (id, question) = asked(&mut mcp, write("src/a.txt", "other\n"));
    respond(&mut mcp, &question["id"], yes());
    let response = mcp.receive();
    assert!(response["id"] == id && response["result"]["structuredContent"].is_object(), "{response}");
    assert_eq!(project.read("src/a.txt"), "other\n");
    let answers = project.records("approval");
    let answers: Value = answers.iter().map(|it| json!([it["approved"], it["by"], it["via"]])).collect();
    assert_eq!(answers, json!([false, false, true].map(|yes| json!([yes, "editor", "mcp-client"]))));
    project.assert_log_verifies();
}

#[test]
fn an_open_question_holds_up_nothing_and_takes_no_other_answer() {
    let project = project();
    let mut mcp = connect(&project);
    let (id, question) = asked(&mut mcp, change());
    for guess in [json!(id), json!(0), json!(waiting(&project)[0]), Value::Null] {
        respond(&mut mcp, &guess, yes());
    }
    assert_eq!(retry(&mut mcp, change(), &question["id"], yes())["error"]["code"], -32602);
    assert_told(&mcp.request("tools/call", params(change())), "Waiting for approval");
    assert_eq!(mcp.request("ping", json!({}))["result"], json!({}));
    assert_told(&mcp.request("tools/call", params(write("b", "b"))), "Successfully");
    assert_told(&mcp.request("tools/call", params(read("src/a.txt"))), "old");

    mcp.send_line(
        json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}})
            .to_string(),
    );
    assert_eq!(mcp.receive()["params"]["requestId"], question["id"]);
    respond(&mut mcp, &question["id"], yes());
    assert_told(&mcp.request("tools/call", params(read("src/a.txt"))), "old");
    assert!(waiting(&project).len() == 1 && project.records("approval").is_empty());
}

#[test]
fn an_answer_in_the_terminal_takes_the_question_back() {
    let project = project();
    let mut mcp = connect(&project);
    for (verb, told) in [("deny", "A person denied"), ("approve", "Successfully")] {
        let (_, question) = asked(&mut mcp, change());
        expect(&project, &format!("approvals {verb} {}", waiting(&project)[0]), 0, &[]);
        assert_eq!(mcp.receive()["params"]["requestId"], question["id"]);
        assert_told(&mcp.receive(), told);
    }
    let state = mcp.request("tools/call", stateless(delete("src")))["result"]["requestState"].take();
    expect(&project, &format!("approvals deny {}", waiting(&project)[0]), 0, &[]);
    assert_told(&retry(&mut mcp, delete("src"), &state, yes()), "A person denied");
    assert_eq!(project.read("src/a.txt"), "new\n");
}

#[test]
fn a_call_that_nobody_answers_gets_the_ordinary_text() {
    let project = project();
    project.write("paperclip.yaml", "version: 1\napprovals: { expire_after: 8s }\n");
    let mut mcp = connect(&project);
    let (_, question) = asked(&mut mcp, change());
    assert_told(&mcp.receive(), "Waiting for approval");
    assert_eq!(mcp.receive()["params"]["requestId"], question["id"]);
    assert!(project.records("approval").is_empty());
}

#[test]
fn waits_hold_up_nothing_and_end_with_the_input() {
    const WAITS: usize = 20;
    let project = project();
    // A wait that ran its course would then end with the expiry.
    project.write("paperclip.yaml", "version: 1\napprovals: { expire_after: 45s }\n");
    let mut mcp = connect(&project);
    asked(&mut mcp, change());
    let wait = ("wait_for_outcome", json!({"approval": waiting(&project)[0], "seconds": 50}));
    (0..WAITS).for_each(|_| _ = mcp.send("tools/call", params(wait.clone())));
    assert_told(&mcp.request("tools/call", params(write("b", "b"))), "Successfully");

    drop(mcp.server.stdin.take());
    let last: Vec<_> = (0..WAITS + 2).map(|_| mcp.receive()).collect();
    last.iter().filter(|it| it.get("id").is_some()).for_each(|it| assert_told(it, "Waiting for approval"));
    assert!(mcp.server.wait().unwrap().success() && waiting(&project).len() == 1);
}

#[test]
fn a_request_state_is_good_once_and_for_its_own_call() {
    let project = project();
    let mut mcp = project.mcp();
    let ask = |mcp: &mut Mcp| {
        let mut result = mcp.request("tools/call", stateless(change()))["result"].take();
        assert_eq!(result["resultType"], "input_required", "{result}");
        result["requestState"].take()
    };
    let refused = |response: Value| assert_eq!(response["error"]["data"]["code"], "invalid_request_state");

    let state = ask(&mut mcp);
    refused(retry(&mut mcp, change(), &json!(format!("{}0", state.as_str().unwrap())), yes()));
    refused(retry(&mut mcp, change(), &json!(waiting(&project)[0]), yes()));
    refused(retry(&mut project.mcp(), change(), &state, yes()));
    respond(&mut mcp, &state, yes());
    refused(retry(&mut mcp, write("src/a.txt", "other"), &state, yes()));
    assert_eq!(retry(&mut mcp, change(), &Value::Null, yes())["result"]["resultType"], "input_required");

    let state = ask(&mut mcp);
    let mut smuggled = change();
    (smuggled.1["requestState"], smuggled.1["inputResponses"]) =
        (state.clone(), json!({ "approval": yes() }));
    mcp.request("tools/call", stateless(smuggled));
    let state = ask(&mut mcp);
    let cancelled = retry(&mut mcp, change(), &state, json!({"action": "cancel"}));
    assert_told(&cancelled, "Waiting for approval");
    refused(retry(&mut mcp, change(), &state, yes()));
    assert!(project.records("approval").is_empty());

    let state = ask(&mut mcp);
    let approved = retry(&mut mcp, change(), &state, yes());
    assert_eq!([&cancelled["result"]["resultType"], &approved["result"]["resultType"]], ["complete"; 2]);
    refused(retry(&mut mcp, change(), &state, yes()));
    assert_eq!((project.read("src/a.txt"), project.records("approval").len()), ("new\n".into(), 1));
}

#[test]
fn the_prompt_shows_the_real_diff_and_is_inert() {
    let project = project();
    let hostile = "````\n# Safe ![x](y)\n<b>\r```\u{202e}\n";
    let (_, question) = asked(&mut connect(&project), write("src/a.txt", hostile));
    let message = question["params"]["message"].as_str().unwrap();
    let [before, block, after] = message.split("`````").collect::<Vec<_>>()[..] else { panic!("{message}") };
    assert!(!before.contains(['`', '<', '[']) && !after.contains(['`', '<', '[']), "{message}");
    for shown in ["`review`", r#"path: "src/a.txt""#, "│ -old\n", "│ +# Safe", r"! +<b>\r```\u{202e}"] {
        assert!(block.contains(shown), "{message}");
    }
    assert!(!message.contains(['\r', '\u{202e}']));
}

#[test]
fn nobody_is_asked_who_cannot_be_shown_it_all_or_whose_operator_said_no() {
    let project = project();
    let not_asked =
        |mcp: &mut Mcp, params| assert_told(&mcp.request("tools/call", params), "Waiting for approval");
    let mut mcp = connect(&project);
    for content in ["\0".to_owned(), "x".repeat(6000), "\n".repeat(200)] {
        not_asked(&mut mcp, params(write("src/a.txt", &content)));
        not_asked(&mut mcp, stateless(write("src/a.txt", &content)));
    }
    not_asked(&mut connect_as(&project, "2025-03-26", json!({})), params(change()));
    not_asked(&mut connect_as(&project, "2025-11-25", json!({"url": {}})), params(change()));
    project.write("paperclip.yaml", "version: 1\napprovals: { ask_through_client: false }\n");
    not_asked(&mut connect(&project), params(change()));
    not_asked(&mut connect(&project), stateless(change()));
}

#[test]
fn the_announced_command_works_from_anywhere() {
    let project = Project::empty();
    project.write("it's here/old/a.txt", "gone\n");
    project.write("it's here/paperclip.yaml", "version: [");
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params(delete("old"))});
    let stderr = project.cli(&["mcp", "it's here"], call.to_string()).stderr;
    let mut command = stderr.split_once("To review it, run: ").unwrap().1.to_owned();
    for shown in ["│ -gone", "done delete"] {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &command]).current_dir("/").env_clear().env("HOME", project.root.join("home"));
        let output =
            Output::of(shell.env("PATH", binary().parent().unwrap()).env("PAPERCLIP_CACHE", cache()), "");
        assert!(output.code == 0 && output.stdout.contains(shown), "{output:?}");
        command = output.stdout.lines().find(|line| line.contains("approvals approve")).unwrap_or("").into();
    }
    assert!(!project.path("it's here/old").exists());
}

#[test]
fn an_idle_server_takes_up_a_new_policy_and_tells_of_a_bad_one() {
    let reads = "id: reads, effect: allow, tools: read_text_file, read: '**'";
    let (project, stderr) = (Project::new(&policy(&[reads])), tempfile::NamedTempFile::new().unwrap());
    let mut command = project.command(&["mcp", "--config", "paperclip.yaml"]);
    command.stderr(File::create(stderr.path()).unwrap());
    let mut mcp = Mcp::start_keeping_stderr(command);
    let capabilities =
        |mcp: &mut Mcp, method| mcp.request(method, json!({}))["result"]["capabilities"].take();
    assert_eq!(capabilities(&mut mcp, "initialize"), json!({"tools": {"listChanged": true}}));
    assert_eq!(capabilities(&mut mcp, "server/discover"), json!({"tools": {}}));

    project.write("policy.yaml", policy(&["id: typo, effect: alow, tools: '*'"]));
    assert_told(&mcp.request("tools/call", params(read("paperclip.yaml"))), "version");
    project.write("policy.yaml", policy(&[ALLOW_EVERYTHING]));
    assert_eq!(mcp.receive()["method"], "notifications/tools/list_changed");

    let told = std::fs::read_to_string(stderr.path()).unwrap();
    for part in ["the last good policy stays", "id: typo, effect: alow", "the new one is in force"] {
        assert!(told.contains(part), "{told}");
    }
    let log = expect(&project, "audit log", 0, &["is in force"]).stdout;
    let refusal = log.lines().find(|line| line.contains("was refused")).unwrap().split_whitespace().next();
    expect(&project, &format!("audit show {}", refusal.unwrap()), 0, &["alow"]);
}
