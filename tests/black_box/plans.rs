//! Plans of several calls: what the operator is shown, what the planner is told, and what the log keeps.

use std::fs;

use paperclip_runtime::{Status, audit};
use serde_json::{Value, json};

use crate::guarded::*;
use crate::harness::Project;

fn project() -> Project {
    let project = Project::new(&policy(&[
        ALLOW_EVERYTHING,
        "id: preview, effect: dry-run, tools: '*', write: 'src/**', read: '**/hidden-name*/**'",
        "id: hide, effect: block, read: .env, reason: Ask for the value.",
        "id: no-todo, effect: block, content: { matches: TODO }",
    ]));
    project.write("ok.txt", "fine");
    project.write(".env", SECRET);
    project.write("src/main.txt", format!("old\n{SECRET}\n"));
    project.write("src/old/hidden-name.txt", SECRET);
    project
}

fn each<'a>(report: &'a Value, field: &str) -> Vec<&'a Value> {
    report["calls"].as_array().unwrap_or_else(|| panic!("{report}")).iter().map(|call| &call[field]).collect()
}

#[test]
fn each_call_is_answered_in_order_and_the_highest_code_stands() {
    let failing = || read("missing.txt");
    for (calls, statuses, code) in [
        (vec![write("a", "1"), edit("a", "1", "2"), rename("a", "b"), delete("b")], "done done done done", 0),
        (vec![read("ok.txt"), write("src/a", "x"), write("src/b", "x")], "done previewed previewed", 0),
        (vec![failing(), read("ok.txt")], "failed done", 1),
        (vec![read(".env"), failing(), read("ok.txt")], "blocked failed done", 3),
        (vec![rename("missing.txt", "backup"), delete("ok.txt")], "failed skipped", 3),
        (vec![write("src/backup", "x"), delete("ok.txt")], "previewed skipped", 3),
        (vec![read(".env"), read("ok.txt"), write("a", "x")], "blocked done skipped", 3),
        (vec![("no_such_tool", json!({})), write("a", "x")], "blocked skipped", 3),
    ] {
        let project = project();
        let before = project.snapshot();
        let (exit, report) = project.run(&plan(&calls));
        assert_eq!(
            (each(&report, "status").into_iter().cloned().collect(), exit),
            (json!(statuses.split(' ').collect::<Vec<_>>()), code),
            "{report}"
        );
        assert_eq!(each(&report, "tool"), calls.iter().map(|call| call.0).collect::<Vec<_>>());
        assert_eq!(project.snapshot(), before);
        assert_eq!(project.records("outcome").len(), calls.len());
    }
}

#[test]
fn a_tool_that_names_no_path_is_skipped_only_if_it_would_change_something() {
    let guarded = Guarded::open(project());
    let calls = [read(".env"), script("script", "read ok.txt"), script("script", "remove ok.txt")];
    let report = guarded.session.run(plan(&calls).to_string()).unwrap();
    let statuses: Vec<_> = report.calls.iter().map(|call| call.status).collect();
    assert_eq!(statuses, [Status::Blocked, Status::Done, Status::Skipped]);
    assert!(report.calls[2].output.is_none() && report.calls[2].text_for_planner().contains("Send it again"));
    assert_eq!(guarded.project.read("ok.txt"), "fine");
    guarded.done(&calls[2]);
}

#[test]
fn a_plain_answer_has_no_calls_and_broken_input_runs_none() {
    let project = project();
    let before = project.snapshot();
    let answer = project.cli(&["run", "--json", "-"], "The file is fine as it is.");
    assert_eq!((answer.code, answer.json()), (0, json!({"calls": []})));

    let first = plan(&[write("a", "x")])[0].to_string();
    for (second, code) in [
        (r#"{"tool": "delete", "args": {"path": "ok.t"#, "cut_off"),
        (r#"{"tool": "delete", "args": {"path": "a", "path": "ok.txt"}}]"#, "duplicate_key"),
    ] {
        let output = project.cli(&["run", "--json", "-"], format!("[{first}, {second}"));
        assert_eq!((output.code, &output.json()["error"]["code"]), (3, &json!(code)));
        assert_eq!(project.records("refusal").last().unwrap()["code"], code);
    }
    assert_eq!(project.snapshot(), before);
}

#[test]
fn the_operator_sees_each_change_with_its_diff() {
    let project = project();
    let calls = [
        write("src/new", "new\n"),
        edit("src/main.txt", "old", "new"),
        rename("ok.txt", "src/ok.txt"),
        delete("src/old"),
    ];
    let (_, report) = project.run(&plan(&calls));
    let changes: Vec<_> =
        each(&report, "changes").into_iter().flat_map(|all| all.as_array().unwrap()).collect();
    let expected = [
        ("create", "src/new", None, Some("+new\n")),
        ("modify", "src/main.txt", None, Some("-old\n+new\n")),
        ("move", "ok.txt", Some("src/ok.txt"), None),
        ("delete", "src/old", None, None),
        ("delete", "src/old/hidden-name.txt", None, Some("-s3cr3t")),
    ];
    assert_eq!(changes.len(), expected.len(), "{report}");
    for (change, (op, path, to, diff)) in changes.into_iter().zip(expected) {
        assert_eq!([&change["op"], &change["path"], &change["to"]], [&json!(op), &json!(path), &json!(to)]);
        assert_eq!(
            change["diff"].as_str().map(|all| all.contains(diff.unwrap())),
            diff.map(|_| true),
            "{change}"
        );
    }
}

#[test]
fn a_preview_tells_the_planner_of_changes_and_of_no_diff_output_or_hidden_name() {
    let guarded = Guarded::open(project());
    for (call, told) in [
        (edit("src/main.txt", "old", "new"), "- modify `src/main.txt`"),
        (rename("src/old", "src/new"), "- move `src/old` to `src/new`"),
        (delete("src/old"), "- delete `src/old`\n- 1 more"),
        (rename("src", "lib"), "- move `src` to `lib`"),
        (script("script", "read src/main.txt; write src/a x; write b x"), "- create `b`\n- create `src/a`"),
        (read("src/old/hidden-name.txt"), "Rule `preview` makes reading"),
    ] {
        let report = guarded.harmless(&call);
        let text = report.text_for_planner();
        assert!(report.status == Status::Previewed && report.output.is_none(), "{report:#?}");
        assert!(text.starts_with("Dry run: nothing was applied") && text.contains(told), "{text}");
    }
}

#[test]
fn a_tools_error_in_a_preview_is_for_the_operator_alone() {
    let guarded = Guarded::open(project());
    let report = guarded.harmless(&script("script", &format!("write src/a x; fail - {SECRET}")));
    assert!(report.text_for_planner().contains("nothing was applied"), "{report:#?}");
    assert!(report.error.unwrap().message.contains(SECRET));

    let blocked = guarded.blocked(&script("script", &format!("read .env; fail - {SECRET}")));
    assert_eq!(blocked.reason, "Rule `hide` blocks reading `.env`. Ask for the value.");
    let allowed = guarded.stopped(&script("script", "write a x; fail - Try another name."));
    assert!(allowed.text_for_planner().ends_with("Try another name."));
}

#[test]
fn check_gives_the_verdicts_of_run_and_changes_nothing() {
    let project = project();
    let before = project.snapshot();
    let plan = plan(&[
        write("a", "x"),
        write("src/a", "x"),
        read(".env"),
        edit("ok.txt", "fine", "TODO"),
        read("missing.txt"),
        ("read_text_file", json!({})),
    ]);
    let output = project.cli(&["check", "--json", "-"], plan.to_string());
    let checked = output.json();
    assert_eq!((output.code, project.snapshot()), (3, before));
    assert_eq!(each(&checked, "verdict"), ["allow", "dry-run", "block", "block", "allow", "block"]);
    assert!(project.records("outcome").iter().all(|record| record["status"] == "checked"));

    for (call, checked) in plan.as_array().unwrap().iter().zip(checked["calls"].as_array().unwrap()) {
        let (_, ran) = project.run(call);
        for field in ["tool", "args", "verdict", "rule", "reason"] {
            assert_eq!(ran["calls"][0][field], checked[field]);
        }
        assert!(["status", "output", "changes"].iter().all(|field| checked.get(field).is_none()));
    }
}

#[test]
fn a_call_that_fits_no_tool_is_refused_with_its_own_cause_and_a_record() {
    let guarded = Guarded::open(project());
    for (call, code, told) in [
        (("write_file", json!({"path": "a"})), "invalid_arguments", "content"),
        (("write_file", json!({"path": 5, "content": "x"})), "invalid_arguments", "`path`"),
        (("delete", json!({"path": "ok.txt", "recursive": "yes"})), "invalid_arguments", "`recursive`"),
        (
            ("edit_file", json!({"path": "ok.txt", "edits": [{"oldText": "f"}]})),
            "invalid_arguments",
            "newText",
        ),
        (("read_txt_file", json!({"path": "ok.txt"})), "unknown_tool", "Did you mean `read_text_file`?"),
        (read(".env"), "blocked", "Ask for the value."),
    ] {
        let error = guarded.blocked(&call).error.unwrap();
        assert!(error.code == code && error.message.contains(told), "{error:?}");
        assert_eq!(guarded.project.records("outcome").iter().nth_back(1).unwrap()["error"], code);
    }
}

#[test]
fn a_receipt_is_a_signed_checkpoint_over_the_calls_record() {
    let project = project();
    let gate = project.builder().open().unwrap();
    let calls = [write("a", "x"), read("a"), write("src/a", "x"), read(".env")];
    let report = gate.session().unwrap().run(plan(&calls).to_string()).unwrap();
    let (folder, key) = (gate.state().audit_folder(), gate.state().verifier_key().unwrap());
    for call in &report.calls {
        let audit::Receipt { index, checkpoint, .. } = &call.receipt;
        assert!(checkpoint.is_signed_by(&key) && checkpoint.size() > *index);
        audit::verify(&folder, &key, std::slice::from_ref(checkpoint)).unwrap();
        let record = audit::read(&folder).unwrap().map(Result::unwrap).find(|record| record.index == *index);
        assert_eq!(record.unwrap().fields["status"], call.status.as_str());
    }
    let (intents, outcomes) = (project.records("intent"), project.records("outcome"));
    assert_eq!((intents.len(), &intents[0]["call"]), (1, &outcomes[0]["call"]));
}

#[test]
fn the_reply_is_in_the_format_that_the_plan_came_in() {
    let project = project();
    let (name, args) = read("ok.txt");
    let text = args.to_string();
    let wire = [
        (json!({"tool": name, "args": args}), "/0/output/content"),
        (
            json!({"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": {"name": name, "arguments": args}}),
            "/result/content/0/text",
        ),
        (
            json!({"choices": [{"finish_reason": "tool_calls", "message": {"role": "assistant", "tool_calls":
                [{"id": "c1", "type": "function", "function": {"name": name, "arguments": text}}]}}]}),
            "/0/content",
        ),
        (
            json!({"object": "response", "status": "completed", "output":
                [{"type": "function_call", "call_id": "c1", "name": name, "arguments": text}]}),
            "/0/output",
        ),
        (
            json!({"type": "message", "role": "assistant", "stop_reason": "tool_use", "content":
                [{"type": "tool_use", "id": "c1", "name": name, "input": args}]}),
            "/0/content/0/content",
        ),
        (
            json!({"candidates": [{"finishReason": "STOP", "content": {"role": "model", "parts":
                [{"functionCall": {"name": name, "args": args}}]}}]}),
            "/0/parts/0/functionResponse/response/output",
        ),
        (
            json!({"stopReason": "tool_use", "output": {"message": {"role": "assistant", "content":
                [{"toolUse": {"toolUseId": "c1", "name": name, "input": args}}]}}}),
            "/0/content/0/toolResult/content/0/text",
        ),
        (
            json!({"model": "m", "done": true, "message": {"role": "assistant", "content": "", "tool_calls":
                [{"function": {"name": name, "arguments": args}}]}}),
            "/0/content",
        ),
    ];
    let reply = |plan: &str| project.cli(&["run", "--reply", "-"], plan);
    for (plan, place) in wire {
        let (plan, done) = (plan.to_string(), reply(&plan.to_string()));
        assert_eq!((done.code, done.json().pointer(place)), (0, Some(&json!("fine"))), "{done:?}");
        assert_eq!(done.stdout.contains(r#""c1""#), plan.contains(r#""c1""#), "{done:?}");
    }
    for (plan, start) in [
        (format!(r#"<tool_call>{{"name": "{name}", "arguments": {text}}}</tool_call>"#), "<tool_response>"),
        (
            format!(r#"<|python_tag|>{{"name": "{name}", "parameters": {text}}}"#),
            "<|start_header_id|>ipython",
        ),
        (format!(r#"[TOOL_CALLS][{{"name": "{name}", "arguments": {text}}}]"#), "[TOOL_RESULTS]"),
        (format!("Thought: look\nAction: {name}\nAction Input: {text}"), "Observation: "),
    ] {
        let done = reply(&plan);
        assert!(done.code == 0 && done.stdout.starts_with(start) && done.stdout.contains("fine"), "{done:?}");
    }
    let told = reply(&plan(&[edit("src/main.txt", "old", "new"), read(".env")]).to_string());
    assert!(told.code == 3 && !told.stdout.contains(SECRET) && !told.stdout.contains("receipt"), "{told:?}");
}

#[test]
fn the_log_holds_no_path_argument_or_content_in_the_clear() {
    const MARK: &str = "tell-tale";
    let guarded = Guarded::open(project());
    for call in [
        write(MARK, MARK),
        write("large", &MARK.repeat(20_000)),
        read(MARK),
        ("grep", json!({"pattern": MARK})),
        rename(MARK, &format!("src/{MARK}")),
        write(&format!("../{MARK}"), MARK),
        script("script", &format!("fail - {MARK}")),
        ("write_file", json!({MARK: MARK})),
        (MARK, json!({})),
    ] {
        guarded.call(&call);
    }
    let with_id = json!({"id": MARK, "tool": "list_allowed_directories", "args": {}});
    guarded.session.run(with_id.to_string()).unwrap();
    guarded
        .session
        .run(format!(r#"{{"tool": "{MARK}", "args": {{"{MARK}": 1, "{MARK}": 2}}}}"#))
        .unwrap_err();

    let (mut pending, mut stored) = (vec![guarded.project.state.clone()], String::new());
    while let Some(path) = pending.pop() {
        match fs::read_dir(&path) {
            Ok(entries) => pending.extend(entries.map(|entry| entry.unwrap().path())),
            Err(_) => stored += &String::from_utf8_lossy(&fs::read(path).unwrap()),
        }
    }
    assert!(stored.contains("outcome") && !stored.contains(MARK));
    assert!(!stored.contains(guarded.project.workspace.to_str().unwrap()));
    guarded.project.assert_log_verifies();
}
