//! The MCP door, with what a real client would not send. `tests/mcp-client` has the official clients.

use paperclip_runtime::MAX_INPUT;
use serde_json::{Value, json};

use crate::guarded::*;
use crate::harness::{Mcp, Project};

fn project() -> Project {
    let project = Project::new(&policy(&[
        "id: some, effect: allow, tools: [read_text_file, write_file, edit_file, sleep, stdout_flood], write: '**'",
        "id: preview, effect: dry-run, tools: [write_file], write: 'src/**'",
    ]));
    project.write("ok.txt", "fine");
    project
}

pub fn params((name, arguments): Call) -> Value {
    json!({"name": name, "arguments": arguments})
}

fn request(id: Value, call: Call) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params(call)})
}

#[track_caller]
fn assert_still_serves(mcp: &mut Mcp) {
    let result =
        json!({"content": [{"type": "text", "text": "fine"}], "structuredContent": {"content": "fine"}});
    assert_eq!(mcp.call("read_text_file", json!({"path": "ok.txt"})), result);
}

#[test]
fn each_revision_is_spoken() {
    let project = project();
    let mut mcp = project.mcp();
    for (offered, agreed) in [
        ("2024-11-05", "2024-11-05"),
        ("2025-03-26", "2025-03-26"),
        ("2025-06-18", "2025-06-18"),
        ("2025-11-25", "2025-11-25"),
        ("1999-01-01", "2025-11-25"),
    ] {
        let result = &mcp.request("initialize", json!({"protocolVersion": offered}))["result"];
        assert!(
            result["protocolVersion"] == agreed && result["capabilities"]["tools"].is_object(),
            "{result}"
        );
    }
    let stating = |revision: &str| {
        let mut params = params(read("ok.txt"));
        params["_meta"] = json!({"io.modelcontextprotocol/protocolVersion": revision});
        params
    };
    for method in ["server/discover", "tools/list", "tools/call"] {
        assert_eq!(mcp.request(method, stating("2026-07-28"))["result"]["resultType"], "complete");
        let error = &mcp.request(method, stating("2099-01-01"))["error"];
        assert_eq!([&error["code"], &error["data"]["supported"][0]], [&json!(-32022), &json!("2026-07-28")]);
    }
    assert_eq!(mcp.request("ping", json!({}))["result"], json!({}));
    assert_eq!(mcp.request("resources/list", json!({}))["error"]["code"], -32601);
}

#[test]
fn only_tools_that_could_be_permitted_are_listed_and_each_has_real_schemas() {
    let project = project();
    let listed = project.mcp().request("tools/list", json!({}));
    let tools = listed["result"]["tools"].as_array().unwrap();
    assert_eq!(
        tools.iter().map(|tool| &tool["name"]).collect::<Vec<_>>(),
        ["read_text_file", "write_file", "edit_file"]
    );
    for tool in tools {
        assert_eq!(tool["inputSchema"]["properties"]["path"]["type"], "string");
        assert_eq!(tool["outputSchema"]["required"], json!(["content"]));
    }
}

#[test]
fn a_call_that_is_not_done_is_an_error_result_that_says_why() {
    let project = project();
    let mut mcp = project.mcp();
    for ((tool, args), told) in [
        (delete("ok.txt"), "No rule permits"),
        (("no_such_tool", json!({})), "There is no tool"),
        (("write_file", json!({})), "do not fit"),
        (write("src/a", "x"), "nothing was applied"),
        (read("missing"), "no such file"),
    ] {
        let result = mcp.call(tool, args);
        assert!(result["isError"] == true && result.get("structuredContent").is_none(), "{result}");
        assert!(result["content"][0]["text"].as_str().unwrap().contains(told), "{result}");
    }
    assert_eq!(project.records("outcome").len(), 5);
}

#[test]
fn a_malformed_line_is_refused_and_logged_and_runs_nothing() {
    let project = project();
    let (before, mut mcp) = (project.snapshot(), project.mcp());
    let good = request(json!(1), write("new.txt", "x")).to_string();
    let with = |old: &str, new: &str| good.replacen(old, new, 1).into_bytes();
    let table = [
        (b"not json".to_vec(), -32700),
        (b"\"\xff\"".to_vec(), -32700),
        (good.as_bytes()[..good.len() - 1].to_vec(), -32700),
        (good.repeat(2).into_bytes(), -32700),
        (b"5".to_vec(), -32600),
        (format!("[{good}]").into_bytes(), -32600),
        (br#"["2.0", 1, "ping", null]"#.to_vec(), -32600),
        (with("2.0", "1.0"), -32600),
        (with(r#""id":1,"#, ""), -32600),
        (with(r#""id":1"#, r#""id":{}"#), -32600),
        (with(r#""method""#, r#""method":"ping","method""#), -32600),
        (with(r#""params""#, r#""params":{},"params""#), -32600),
        (with(r#""name""#, r#""name":"read_text_file","name""#), -32600),
        (with(r#""path""#, r#""path":"ok.txt","path""#), -32602),
        (with(r#""path""#, r#""p\u0061th":"ok.txt","path""#), -32602),
        (with(r#""x""#, r#""\ud800""#), -32602),
        (with(r#""x""#, &format!("{}{}", "[".repeat(100_000), "]".repeat(100_000))), -32602),
        (with(r#""name""#, r#""tool""#), -32602),
        (request(json!(1), ("write_file", json!(["new.txt", "x"]))).to_string().into_bytes(), -32602),
    ];
    for (line, code) in &table {
        mcp.send_line(line);
        let (response, id) = (mcp.receive(), (*code == -32602).then_some(1));
        assert_eq!(response["error"]["code"], *code, "{:.200}: {response}", String::from_utf8_lossy(line));
        assert!(id.is_none_or(|id| response["id"] == id), "{response}");
        assert_still_serves(&mut mcp);
    }
    assert_eq!((project.records("refusal").len(), project.snapshot()), (table.len(), before));
}

#[test]
fn a_request_cannot_carry_a_second_plan_in_another_format() {
    let project = project();
    let (before, mut mcp) = (project.snapshot(), project.mcp());
    let (name, args) = write("new.txt", "x");
    for rider in [
        json!({"tool": name, "args": args}),
        json!({"type": "message", "role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": name, "input": args}]}),
        json!({"candidates": [{"content": {"parts": [{"functionCall": {"name": name, "args": args}}]}}]}),
    ] {
        let mut message = request(json!("mine"), read("ok.txt"));
        message.as_object_mut().unwrap().extend(rider.as_object().unwrap().clone());
        mcp.send_line(message.to_string());
        assert_eq!(mcp.receive()["id"], "mine");
    }
    assert_eq!(project.snapshot(), before);
}

#[test]
fn a_line_that_is_too_long_is_refused_under_its_own_id() {
    let project = project();
    let mut mcp = project.mcp();
    let short = params(write("new.txt", "x")).to_string();
    let long = short.replace(r#""x""#, &format!(r#""{}""#, "x".repeat(MAX_INPUT)));
    mcp.send_line(format!(r#"{{"jsonrpc":"2.0","method":"tools/call","params":{long},"id":"last"}}"#));
    let response = mcp.receive();
    assert_eq!([&response["id"], &response["error"]["data"]["code"]], ["last", "too_large"]);
    assert_still_serves(&mut mcp);
    assert!(!project.path("new.txt").exists());
}

#[test]
fn notifications_responses_and_blank_lines_get_no_answer() {
    let project = project();
    let mut mcp = project.mcp();
    mcp.send_line(r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#);
    mcp.send_line(r#"{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":9}}"#);
    mcp.send_line(r#"{"jsonrpc":"2.0","id":9,"result":{}}"#);
    mcp.send_line(" \r");
    assert_still_serves(&mut mcp);
}

#[test]
fn pipelined_calls_run_in_order_and_all_are_answered_before_the_end() {
    const STEPS: usize = 20;
    let project = project();
    project.write("count", "0");
    let step = |n: usize| request(json!(n), edit("count", &n.to_string(), &(n + 1).to_string())).to_string();
    // The last line has no line break.
    let input = (0..STEPS).map(step).collect::<Vec<_>>().join("\r\n");
    let output = project.cli(&["mcp", "--config", "paperclip.yaml"], input);
    let ids: Vec<_> = output.stdout.lines().map(|line| line.parse::<Value>().unwrap()["id"].take()).collect();
    assert_eq!((output.code, json!(ids)), (0, (0..STEPS).collect()), "{output:?}");
    assert_eq!(project.read("count"), STEPS.to_string());
    project.assert_log_verifies();
}

#[test]
fn a_slow_call_does_not_hold_up_the_others_for_ever() {
    let project = project().with_hostile(&[("sleep", "limits: { wall_time: 1h }")]);
    let mut mcp = project.mcp();
    let earlier = mcp.send("tools/call", params(read("ok.txt")));
    mcp.send("tools/call", params(("sleep", json!({}))));
    assert_eq!(mcp.receive()["id"], earlier);
    assert_still_serves(&mut mcp);
    assert_eq!(mcp.request("ping", json!({}))["result"], json!({}));
}

#[test]
fn standard_output_carries_the_protocol_alone() {
    let project = project().with_hostile(&[("stdout_flood", "")]);
    let input = request(json!(1), ("stdout_flood", json!({"bytes": 10_000}))).to_string();
    let output = project.cli(&["mcp", "--config", "paperclip.yaml"], input);
    assert_eq!((output.code, &output.json()["id"]), (0, &json!(1)));
    assert!(output.stderr.len() < 1000, "{output:?}");
    assert_eq!(project.cli(&["mcp", "--config", "paperclip.yaml"], "").stdout, "");
}

/// Queued reads go to their worker together. None of them may fare differently for that.
#[test]
fn reads_sent_together_get_what_each_would_get_alone() {
    let project = Project::new(&policy(&[
        ALLOW_EVERYTHING,
        "id: hide, effect: block, read: secret.txt",
        "id: peek, effect: dry-run, tools: '*', read: draft.txt",
    ]));
    (0..8)
        .for_each(|number| project.write(&format!("{number}.txt"), format!("file {number}\nsecond line\n")));
    project.write("secret.txt", SECRET);
    project.write("draft.txt", SECRET);
    project.write("medium.txt", "m".repeat(60_000));
    project.write("large.txt", "l".repeat(200_000));
    std::fs::hard_link(project.path("secret.txt"), project.path("twin.txt")).unwrap();
    let mut odd =
        ["secret.txt", "twin.txt", "draft.txt", "missing.txt", "large.txt", ".", "../outside/secret.txt"]
            .map(read)
            .to_vec();
    odd.extend([
        read("medium.txt"),
        ("read_text_file", json!({"path": "0.txt", "tail": 2})),
        ("read_text_file", json!({})),
    ]);
    let plain = || (0..8).map(|number| read(&format!("{number}.txt")));
    let calls: Vec<_> =
        odd.iter().flat_map(|odd| plain().chain([odd.clone(), odd.clone(), odd.clone()])).collect();

    let session = project.builder().open().unwrap().session().unwrap();
    let lines: Vec<_> = (0..).zip(calls).map(|(id, call)| request(json!(id), call).to_string()).collect();
    let alone: Vec<_> = lines.iter().map(|line| session.run(line).unwrap().reply()).collect();
    let together: Vec<_> =
        session.submit_all(&lines).map(|one| one.unwrap().wait().unwrap().reply()).collect();
    assert!(together == alone && !together.concat().contains(SECRET));
    assert_eq!([project.records("verdict").len(), project.records("outcome").len()], [2 * lines.len(); 2]);

    let mut mcp = project.mcp();
    mcp.send_line(lines.join("\n"));
    // Reads may be answered in any order.
    let mut answers: Vec<_> = lines.iter().map(|_| mcp.receive()).collect();
    answers.sort_by_key(|answer| answer["id"].as_u64());
    assert!(answers.into_iter().eq(alone.iter().map(|reply| reply.parse::<Value>().unwrap())));
    project.assert_log_verifies();
}

#[test]
fn a_write_never_overtakes_a_slow_call() {
    let project = Project::new(&policy(&[ALLOW_EVERYTHING])).with_hostile(&SCRIPTS);
    project.write("f", "old");
    let slowly = |tool, step: Value| (tool, json!({"steps": [{"op": "sleep", "ms": 1300}, step]}));
    let mut mcp = project.mcp();
    mcp.send("tools/call", params(slowly("read_only_script", json!({"op": "read", "path": "f"}))));
    mcp.send("tools/call", params(slowly("script", json!({"op": "write", "path": "f", "text": "first"}))));
    mcp.send("tools/call", params(write("f", "second")));
    let results = [(); 3].map(|()| mcp.receive()["result"].take());
    assert!(results.iter().all(|result| result.get("isError").is_none()), "{results:?}");
    assert_eq!(results[0]["structuredContent"]["results"][1]["ok"], "old");
    assert_eq!(project.read("f"), "second");
}

#[test]
fn a_client_that_stops_reading_stops_the_calls() {
    let project = project();
    project.write("large.txt", "l".repeat(500_000));
    let mut mcp = project.mcp();
    (0..150).for_each(|_| _ = mcp.send("tools/call", params(read("large.txt"))));
    mcp.send("tools/call", params(write("last.txt", "x")));
    std::thread::sleep(std::time::Duration::from_secs(2));
    assert!(!project.path("last.txt").exists());
    (0..=150).for_each(|_| assert!(mcp.receive()["result"].get("isError").is_none()));
    assert!(project.path("last.txt").exists());
}
