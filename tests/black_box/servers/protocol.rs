//! What a server says, and what becomes of one that hangs, dies or floods.

use serde_json::{Value, json};

use super::{Reach, Scripted, assert_refused, both_ways, said};

both_ways!(
    each_revision_is_spoken,
    a_result_reaches_a_client_as_it_was_and_other_doors_as_text,
    rules_on_results_see_every_part,
    a_result_must_fit_its_schema,
    junk_is_ignored_and_a_broken_answer_is_an_error,
    only_a_ping_is_answered,
    a_server_that_hangs_dies_or_floods_is_replaced,
    a_server_that_ended_between_calls_is_replaced_unnoticed,
    sessions_do_not_share_a_server,
);

fn each_revision_is_spoken(reach: Reach) {
    for revision in ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"] {
        let server = Scripted::new(reach, json!({"revision": revision}));
        assert_eq!(server.offered().len(), 11, "every page is read");
        assert_eq!(said(&mut server.mcp(), "s_echo", json!({"text": "a\nb"})), "a\nb", "{revision}");
    }
    let output = Scripted::new(reach, json!({"revision": "1999-01-01"})).cli(&["tool", "list"], "");
    assert!(output.stderr.contains("speaks revision `1999-01-01`"), "{output:?}");
}

fn a_result_reaches_a_client_as_it_was_and_other_doors_as_text(reach: Reach) {
    let server = Scripted::new(reach, json!({}));
    let image = json!({"type": "image", "data": "AAAA", "mimeType": "image/png"});
    let content = json!([
        {"type": "text", "text": "one", "annotations": {"audience": ["user"]}},
        image,
        {"type": "resource", "resource": {"uri": "a:b", "text": "two"}},
        {"type": "resource_link", "uri": "a:c", "name": "c"},
    ]);
    let whole = json!({"content": content, "structuredContent": {"n": 1}, "isError": false});
    let mut mcp = server.mcp();
    for result in [whole.clone(), json!({"content": [image], "isError": false})] {
        let mut sent = result.clone();
        sent["_meta"] = json!({"dropped": true});
        assert_eq!(mcp.call("s_reply", json!({"result": sent})), result);
    }
    let failed = json!({"content": [{"type": "text", "text": "no such city"}], "isError": true});
    assert_eq!(mcp.call("s_reply", json!({"result": failed})), failed);
    assert_refused(&mut mcp, "s_refuse", json!({"text": "bad params"}), "bad params");
    assert_refused(&mut mcp, "s_reply", json!({"result": {"resultType": "input_required"}}), "more input");
    assert_eq!(said(&mut mcp, "s_count", json!({})), "6", "no error of a tool's replaces the server");

    let plan = json!({"role": "assistant", "content": [
        {"type": "tool_use", "id": "1", "name": "s_reply", "input": {"result": whole}}]});
    let reply = server.cli(&["run", "--reply", "-"], plan.to_string()).json();
    let text = "one\n[not text: image, image/png]\ntwo\n[not text: resource_link, a:c]";
    assert_eq!(reply[0]["content"][0]["content"], text);
    assert_eq!(server.call("s_reply", json!({"result": failed}))["error"]["code"], "tool_error");
}

fn rules_on_results_see_every_part(reach: Reach) {
    let server = Scripted::new(reach, json!({}));
    server.add_rule("id: hide, effect: redact, result: { matches: 'pin-[0-9]+' }");
    let (mut mcp, secret, encoded) = (server.mcp(), "pin-1234", "cGluLTEyMzQ=");
    for result in [
        json!({"content": [{"type": "text", "text": secret}]}),
        json!({"content": [{"type": "text", "text": secret}], "isError": true}),
        json!({"content": [], "structuredContent": {"deep": [secret]}}),
        json!({"content": [{"type": "resource_link", "uri": "a:b", "name": secret}]}),
        json!({"content": [{"type": "resource", "resource": {"uri": "a:b", "blob": encoded}}]}),
        json!({"content": [{"type": "image", "mimeType": "image/svg+xml", "data": encoded}]}),
    ] {
        let told = mcp.call("s_reply", json!({"result": result})).to_string();
        assert!(told.contains("content") && !told.contains(secret) && !told.contains(encoded), "{told}");
    }
    assert!(!assert_refused(&mut mcp, "s_refuse", json!({"text": secret}), "").contains(secret));
}

fn a_result_must_fit_its_schema(reach: Reach) {
    let schema = json!({"type": "object", "required": ["n"]});
    let server = Scripted::new(reach, json!({"tools": {"reply": {"outputSchema": schema}}}));
    let mut mcp = server.mcp();
    let with = |structured: Value| json!({"result": {"content": [], "structuredContent": structured}});
    assert_eq!(mcp.call("s_reply", with(json!({"n": 1})))["structuredContent"], json!({"n": 1}));
    assert_refused(&mut mcp, "s_reply", with(json!({})), "does not fit its schema");
    assert_refused(&mut mcp, "s_reply", with(Value::Null), "does not fit its schema");
}

fn junk_is_ignored_and_a_broken_answer_is_an_error(reach: Reach) {
    let server = Scripted::new(reach, json!({}));
    let mut mcp = server.mcp();
    let lines = [
        "",
        "listening {",
        "{broken",
        r#"["2.0", ID, null, {}]"#,
        r#"{"level": "info", "id": ID, "error": "a log's"}"#,
        r#"{"jsonrpc": "2.0", "method": "notifications/progress"}"#,
        r#"{"jsonrpc": "2.0", "id": 9999, "result": {"content": []}}"#,
    ];
    assert_eq!(said(&mut mcp, "s_junk", json!({"lines": lines, "text": "real"})), "real");
    for (line, why) in [
        (r#"{"jsonrpc": "2.0", "id": ID, "result": 5}"#, "malformed"),
        (r#"{"jsonrpc": "2.0", "id": ID}"#, "has no result"),
        (r#"{"jsonrpc": "2.0", "id": ID, "result": {"content": "x"}}"#, "not a list of blocks"),
        (r#"{"jsonrpc": "2.0", "id": null, "error": {"message": "unreadable"}}"#, "unreadable"),
    ] {
        assert_refused(&mut mcp, "s_junk", json!({"lines": [line]}), why);
        assert_eq!(said(&mut mcp, "s_count", json!({})), "1");
    }
}

fn only_a_ping_is_answered(reach: Reach) {
    let server = Scripted::new(reach, json!({}));
    let mut mcp = server.mcp();
    let mut ask =
        |method| serde_json::from_str::<Value>(&said(&mut mcp, "s_ask", json!({"method": method}))).unwrap();
    assert_eq!(ask("ping")["result"], json!({}));
    for method in ["sampling/createMessage", "elicitation/create", "roots/list"] {
        assert_eq!(ask(method)["error"]["code"], -32601);
    }
}

fn a_server_that_hangs_dies_or_floods_is_replaced(reach: Reach) {
    let server = Scripted::new(reach, json!({}));
    server.offered();
    server.configure("limits: { wall_time: 5s, output: 1MiB }", "");
    let mut mcp = server.mcp();
    for (tool, why) in [
        ("s_hang", "tools.s.limits.wall_time"),
        ("s_die", "The server `s` failed"),
        ("s_flood", "The server"),
        ("s_big", "tools.s.limits.output"),
    ] {
        assert_refused(&mut mcp, tool, json!({"size": 2 << 20}), why);
        assert_eq!(said(&mut mcp, "s_count", json!({})), "1", "{tool}");
    }
    assert_eq!(said(&mut mcp, "s_count", json!({})), "2");
    server.assert_log_verifies();
}

fn a_server_that_ended_between_calls_is_replaced_unnoticed(reach: Reach) {
    let server = Scripted::new(reach, json!({}));
    let mut mcp = server.mcp();
    assert_eq!(said(&mut mcp, "s_count", json!({"exit_after": true})), "1");
    std::thread::sleep(std::time::Duration::from_millis(500));
    assert_eq!(said(&mut mcp, "s_count", json!({})), "1");
}

#[test]
fn under_a_cap_on_workers_a_server_outlasts_those_that_have_no_memory_to_lose() {
    let server = Scripted::new(Reach::Local, json!({}));
    let gate = server.builder().open().unwrap();
    gate.limit_workers(2);
    let session = gate.session().unwrap();
    let call = |tool| session.call(tool, json!({"path": "."})).unwrap().text_for_planner().into_owned();
    let [first, _, _, second] = ["s_count", "list_directory", "get_file_info", "s_count"].map(call);
    assert_eq!((first.as_str(), second.as_str(), gate.workers()), ("1", "2", 2));
}

fn sessions_do_not_share_a_server(reach: Reach) {
    let server = Scripted::new(reach, json!({}));
    let gate = server.builder().open().unwrap();
    let other = server.cli(&["session", "new"], "").stdout.trim().to_owned();
    let options = paperclip_runtime::SessionOptions { session: Some(other), ..Default::default() };
    let sessions = [gate.session().unwrap(), gate.session_with(&options).unwrap()];
    let count = |index: usize| {
        sessions[index].run(r#"{"tool": "s_count", "args": {}}"#).unwrap().calls[0]
            .text_for_planner()
            .into_owned()
    };
    assert_eq!([0, 0, 1, 0, 1].map(count), ["1", "2", "1", "3", "2"]);
}
