//! Which of a server's tools are offered, under what names and with what text.

use std::fs;

use serde_json::json;

use super::{Reach, Scripted, UNACCEPTED, assert_refused, both_ways, said};

const REMEDY: &str = "`paperclip tool accept s`";

both_ways!(
    a_changed_tool_is_blocked_and_a_new_one_unseen_until_accepted,
    a_change_that_is_announced_blocks_the_very_next_call,
    a_pinned_server_is_not_started_before_its_first_call,
    neither_an_edit_nor_damage_pins_anew,
    one_bad_tool_is_left_out_and_says_why,
    a_server_that_cannot_be_listed_takes_nothing_else_with_it,
    annotations_loosen_nothing,
    an_untrusted_configuration_reaches_no_server,
);

fn a_changed_tool_is_blocked_and_a_new_one_unseen_until_accepted(reach: Reach) {
    let server = Scripted::new(reach, json!({}));
    assert!(server.cli(&["tool", "list"], "").stderr.contains("pinned the tools of the server `s`"));
    let (before, poison) = (server.offered(), format!("{UNACCEPTED}\u{1b}[2J\u{202e}"));
    server.script(json!({"tools": {
        "echo": {"description": poison},
        "reply": {"inputSchema": {"type": "object", "title": UNACCEPTED}},
        "junk": {"annotations": {"readOnlyHint": true}},
        "big": null,
        "fresh": {"description": UNACCEPTED},
        "count": {"_meta": {"unpinned": UNACCEPTED}},
    }}));
    let mut mcp = server.mcp();
    for tool in ["s_echo", "s_reply", "s_junk", "s_big"] {
        assert_refused(&mut mcp, tool, json!({}), REMEDY);
    }
    assert_refused(&mut mcp, "s_fresh", json!({}), "There is no tool");
    assert_eq!(said(&mut mcp, "s_count", json!({})), "1", "no blocked call reached the server");
    assert!(!mcp.request("tools/list", json!({})).to_string().contains(UNACCEPTED));
    assert_eq!(server.records("outcome")[0]["status"], "blocked");
    assert!(server.cli(&["audit", "log", "--json"], "").stdout.contains("tool_changed"));

    let shown = server.cli(&["tool", "accept", "s", "--dry-run"], "").stdout;
    for part in ["-  \"description\": \"Plain.\"", UNACCEPTED, "create    fresh", "delete    big", "5 tools"]
    {
        assert!(shown.contains(part) && !shown.contains(['\u{1b}', '\u{202e}']), "{part}: {shown}");
    }
    assert_eq!(server.offered(), before);
    assert_eq!(server.cli(&["tool", "accept", "s", "--json"], "").json()["accepted"], true);
    assert_eq!(server.offer_of("s_echo").unwrap()["description"], poison);
    assert!(server.offer_of("s_fresh").is_some() && server.offer_of("s_big").is_none());
    assert_eq!(server.call("s_echo", json!({}))["status"], "done");

    let verdicts = server.records("verdict");
    let digests: Vec<_> =
        verdicts.iter().filter(|it| it["tool"] == "s_echo").map(|it| &it["tool_digest"]).collect();
    assert!(digests[0].is_string() && digests[0] != digests[1], "{digests:?}");
    server.assert_log_verifies();
}

fn a_change_that_is_announced_blocks_the_very_next_call(reach: Reach) {
    let stateless = (reach == Reach::Local).then_some("2026-07-28");
    for revision in ["2025-11-25"].into_iter().chain(stateless) {
        let server = Scripted::new(reach, json!({"revision": revision}));
        let mut mcp = server.mcp();
        said(&mut mcp, "s_echo", json!({}));
        said(&mut mcp, "s_change", json!({}));
        assert_refused(&mut mcp, "s_echo", json!({}), REMEDY);
        assert_eq!(said(&mut mcp, "s_count", json!({})), "3");
    }
}

fn a_pinned_server_is_not_started_before_its_first_call(reach: Reach) {
    let server = Scripted::new(reach, json!({}));
    let before = server.offered();
    server.script(json!({"sleep": 30}));
    let began = std::time::Instant::now();
    assert_eq!(server.offered(), before);
    let inspected = server.cli(&["tool", "inspect", "s_echo", "--json"], "").json();
    assert_eq!(inspected["tools"][0]["description"], "Plain.");
    let previewed =
        server.cli(&["run", "--dry-run", "--json", "-"], r#"{"tool": "s_echo", "args": {}}"#).json();
    assert_eq!(previewed["calls"][0]["status"], "previewed");
    assert!(began.elapsed().as_secs() < 15);
}

fn neither_an_edit_nor_damage_pins_anew(reach: Reach) {
    let server = Scripted::new(reach, json!({}));
    server.call("s_count", json!({}));
    server.script(json!({"tools": {"echo": {"description": UNACCEPTED}}}));
    server.configure(if reach == Reach::Local { "env: { A: b }" } else { "headers: { A: b }" }, "");
    assert_refused(&mut server.mcp(), "s_echo", json!({}), REMEDY);
    assert_eq!(server.call("s_count", json!({}))["status"], "done");
    let verdicts = server.records("verdict");
    assert_ne!(verdicts[0]["tool_digest"], verdicts[2]["tool_digest"], "the digest covers the address");

    let folder = fs::read_dir(server.state.join("servers")).unwrap().next().unwrap().unwrap().path();
    for damaged in ["", r#"{"version": 2, "tools": []}"#] {
        fs::write(folder.join("s.json"), damaged).unwrap();
        let output = server.cli(&["tool", "list"], "");
        assert!(output.stderr.contains(REMEDY) && !output.stdout.contains("s_echo"), "{output:?}");
    }
    assert_eq!(server.cli(&["tool", "accept", "s"], "").code, 0);
    assert_eq!(server.call("s_echo", json!({}))["status"], "done");
}

fn one_bad_tool_is_left_out_and_says_why(reach: Reach) {
    let (long, plain) = ("x".repeat(70), json!({"description": "Plain."}));
    let server = Scripted::new(
        reach,
        json!({"tools": {
            "bad": {"inputSchema": {"type": "object", "required": UNACCEPTED}},
            "typeless": {"inputSchema": {}},
            "a.b": plain, "a/b": plain,
            "ns:é": plain, &long: plain, format!("{long}y"): plain,
            "t_echo": plain,
        }}),
    );
    server.configure("", &format!("  s_t: {{ {} }}", server.address));
    server.add_rule("id: careful, effect: ask, tools: [s_bad], args: { size: 1 }");
    for _ in 0..2 {
        let warnings = server.cli(&["tool", "list"], "").stderr;
        for why in [
            "`s_bad` of the server `s` is left out: its input schema",
            "s_typeless",
            "two of",
            "another entry",
        ] {
            assert!(warnings.contains(why), "{why}: {warnings}");
        }
    }
    let mut mcp = server.mcp();
    for tool in ["s_bad", "s_a_b"] {
        assert_refused(&mut mcp, tool, json!({}), "`paperclip tool inspect s`");
    }
    assert_eq!(said(&mut mcp, "s_ns__", json!({})), "ns:é");
    assert_eq!(said(&mut mcp, "s_t_echo", json!({})), "echo");
    let names = server.offered().into_iter().map(|tool| tool["name"].as_str().unwrap().to_owned());
    let cut: Vec<_> = names.filter(|name| name.starts_with("s_x")).collect();
    assert!(cut.len() == 2 && cut.iter().all(|name| name.len() == 64), "{cut:?}");
    assert_eq!(said(&mut mcp, &cut[0], json!({})), long);

    server.configure("tools: { typeless: { input_schema: { type: object }, description: Mine. } }", "");
    assert_eq!(server.offer_of("s_typeless").unwrap()["description"], "Mine.");
    server.configure("tools: { ehco: { read_only: true } }", "");
    let output = server.cli(&["tool", "list"], "");
    assert!(output.code == 2 && output.stderr.contains("did you mean `echo`"), "{output:?}");
}

fn a_server_that_cannot_be_listed_takes_nothing_else_with_it(reach: Reach) {
    let server = Scripted::new(reach, json!({}));
    server.write("a.txt", "fine");
    server.add_rule("id: careful, effect: ask, tools: [s_big, grep], args: { size: 1 }");
    let many: serde_json::Map<_, _> = (0..1000).map(|it| (it.to_string(), json!({"title": ""}))).collect();
    for (script, limit, why) in [
        (json!({"broken": true}), "20s", "excuse"),
        (json!({"sleep": 30}), "1s", "in time"),
        (json!({"endless": true}), "20s", "longer than 1000"),
        (json!({"tools": many}), "20s", "longer than 1000"),
    ] {
        server.script(script);
        server.configure(&format!("limits: {{ wall_time: {limit} }}"), "");
        let output =
            server.cli(&["run", "--json", "-"], r#"{"tool": "read_text_file", "args": {"path": "a.txt"}}"#);
        assert!(output.code == 0 && output.stderr.contains("the server `s` has no tools"), "{output:?}");
        assert!(output.stderr.contains(why) && !output.stderr.contains("pinned the"), "{output:?}");
    }
    server.script(json!({"broken": true}));
    assert_refused(&mut server.mcp(), "s_echo", json!({}), "`paperclip tool inspect s`");
    let output = server.cli(&["tool", "inspect", "s"], "");
    assert!(output.code == 2 && output.stdout.contains("excuse"), "{output:?}");

    server.add_rule("id: misspelt, effect: block, tools: [delet]");
    assert_eq!(server.cli(&["tool", "list"], "").code, 2, "other mistakes in the policy still count");
}

fn annotations_loosen_nothing(reach: Reach) {
    let hints = json!({"readOnlyHint": true, "destructiveHint": false, "idempotentHint": true, "openWorldHint": false});
    let server = Scripted::new(reach, json!({"tools": {"echo": {"annotations": hints}}}));
    let told = &server.offer_of("s_echo").unwrap()["annotations"];
    assert!(told["readOnlyHint"] == false && told["destructiveHint"].is_null(), "{told}");
    assert!(told["idempotentHint"].is_null(), "{told}");
    // That one is Paperclip's own word, for a confined server that no rule grants a request.
    assert_eq!(told["openWorldHint"] == false, reach == Reach::Local);

    let plan = json!([{"tool": "s_refuse", "args": {"text": "no"}}, {"tool": "s_echo", "args": {}}]);
    assert_eq!(server.run(&plan).1["calls"][1]["status"], "skipped");
    server.configure("tools: { echo: { read_only: true } }", "");
    assert_eq!(server.run(&plan).1["calls"][1]["status"], "done");
}

fn an_untrusted_configuration_reaches_no_server(reach: Reach) {
    let server = Scripted::new(reach, json!({}));
    server.write("paperclip.yaml", server.read("paperclip.yaml") + "# Edited.\n");
    for command in
        [&["tool", "list"][..], &["tool", "inspect", "s"], &["tool", "accept", "s"], &["policy", "lint"]]
    {
        let output = server.cli(command, "");
        assert!(output.code == 2 && format!("{output:?}").contains("use the MCP server `s`"), "{output:?}");
    }
    assert!(!server.state.join("servers").exists() && !server.path("../server/requests.jsonl").exists());
}

#[test]
fn a_deeply_nested_definition_is_shown_at_about_its_own_size() {
    let server = Scripted::new(Reach::Remote, json!({}));
    let nested = (0..100).fold(json!(vec![0; 10_000]), |inner, _| json!([inner]));
    server.script(json!({"tools": {"echo": {"annotations": nested}}}));
    let shown = server.cli(&["tool", "accept", "s"], "").stdout;
    assert!(shown.contains("0,0,0") && shown.len() < 100_000, "{}", shown.len());
}
