//! `policy suggest`.

use paperclip_runtime::{Approver, Function, Status};
use serde_json::{Value, json};

use crate::harness::{ALLOW_ALL, Project};
use crate::replay::{all_and, changes, replay, write};

/// The suggestion, which is saved as `draft.yaml` and passes lint.
pub fn suggest(project: &Project, more: &[&str]) -> (String, Value) {
    let output = project.cli(&[&["policy", "suggest", "--json"], more].concat(), "");
    assert_eq!(output.code, 0, "{output:?}");
    let policy = output.json()["policy"].as_str().unwrap().to_owned();
    project.write("draft.yaml", &policy);
    let tools = more.iter().position(|arg| *arg == "--tools").map_or(&[][..], |at| &more[at..]);
    let lint = project.cli(&[&["policy", "lint", "draft.yaml"], tools].concat(), "");
    assert_eq!(lint.code, 0, "{policy}\n{lint:?}");
    (policy, output.json())
}

/// The verdicts of `draft.yaml` on these calls.
fn verdicts(project: &Project, calls: impl IntoIterator<Item = Value>, more: &[&str]) -> Vec<String> {
    let args = [&["policy", "explain", "--json"], more, &["--policy", "draft.yaml"]].concat();
    let explained = project.cli(&args, Value::from_iter(calls).to_string()).json();
    explained["calls"]
        .as_array()
        .unwrap()
        .iter()
        .map(|call| call["verdict"].as_str().unwrap().into())
        .collect()
}

fn writing(path: &str) -> Value {
    json!({"tool": "write_file", "args": {"path": path, "content": "x"}})
}

#[test]
fn a_suggestion_allows_its_session_and_no_neighbour() {
    let project = Project::new(ALLOW_ALL);
    ["src/a.rs", "src/b.rs", "old/x", "gone"].iter().for_each(|path| project.write(path, "one\n"));
    let session = project.builder().open().unwrap().session().unwrap();
    for number in 0..5 {
        write(&session, &format!("out/{number}.md"), "hunter2");
    }
    for (tool, args) in [
        ("read_text_file", json!({"path": "src/a.rs", "head": 1})),
        ("list_directory", json!({"path": "."})),
        ("grep", json!({"path": "src", "pattern": "hunter2"})),
        ("edit_file", json!({"path": "src/a.rs", "edits": [{"oldText": "one", "newText": "hunter2"}]})),
        ("move_file", json!({"source": "old", "destination": "new"})),
        ("delete", json!({"path": "gone"})),
    ] {
        assert_eq!(session.call(tool, args).unwrap().status, Status::Done, "{tool}");
    }
    let (policy, suggestion) = suggest(&project, &["--widen"]);
    assert_eq!(json!([suggestion["covered"], suggestion["not_covered"]]), json!([11, 0]));
    assert!(
        policy.contains("\"out/*.md\"  # widened from 5 paths") && !policy.contains("hunter2"),
        "{policy}"
    );
    assert_eq!(changes(&replay(&project, &policy, &[])), ["unknown old allow"]);
    let neighbours = [
        writing("out/9.md"),
        writing("out/9.sh"),
        json!({"tool": "read_text_file", "args": {"path": "src/b.rs", "head": 1}}),
        json!({"tool": "read_text_file", "args": {"path": "src/a.rs", "head": 2}}),
        json!({"tool": "read_text_file", "args": {"path": "src/a.rs", "head": 1, "tail": 1}}),
        json!({"tool": "delete", "args": {"path": "gone", "recursive": true}}),
    ];
    assert_eq!(verdicts(&project, neighbours, &[]), ["allow", "block", "block", "block", "block", "block"]);
    assert_eq!(project.cli(&["policy", "suggest", "--widen"], "").stdout, policy);
}

#[test]
fn what_was_refused_is_never_allowed_unless_that_is_asked_for() {
    let policy = all_and(&[
        "id: a, effect: block, write: out/no.md",
        "id: b, effect: block, content: { matches: KEY }",
    ]);
    let project = Project::new(&policy);
    let session = project.builder().open().unwrap().session().unwrap();
    for name in ["1", "2", "3", "4", "5", "no"] {
        write(&session, &format!("out/{name}.md"), "");
    }
    let tried = || verdicts(&project, ["out/1.md", "out/2.md", "out/no.md"].map(writing), &[]);
    suggest(&project, &["--widen"]);
    assert_eq!(tried(), ["allow", "allow", "block"]);
    assert_eq!(write(&session, "out/2.md", "KEY"), Status::Blocked);
    assert_eq!(suggest(&project, &[]).1["not_covered"], 1);
    assert_eq!(tried(), ["allow", "block", "block"]);
    suggest(&project, &["--include-blocked"]);
    assert_eq!(tried(), ["allow"; 3]);
}

#[test]
fn a_planner_cannot_steer_a_suggestion_to_what_the_live_policy_restricts() {
    let named =
        paperclip_guardrails::INIT_POLICY.replace(r#"["**/{.git,.gitconfig,.config/git,.hg}"]"#, "$git");
    let project = Project::new(&format!("{named}paths: {{ git: .git, spare: x }}\n"));
    project.write("config/.env", "a");
    let session = project.builder().open().unwrap().session().unwrap();
    for number in 1..=5 {
        project.write(&format!("config/{number}"), "a");
        write(&session, &format!("o{number}.json"), "");
        session.call("read_text_file", json!({"path": format!("no{number}.local")})).unwrap();
    }
    session.call("grep", json!({"path": ".", "pattern": "a"})).unwrap();
    let (exact, _) = suggest(&project, &[]);
    assert!(!exact.contains('*') && exact.contains("never in their place"), "{exact}");

    let (wide, _) = suggest(&project, &["--widen"]);
    assert!(wide.contains("\"config/*\"") && !wide.contains("*.local") && !wide.contains("spare"), "{wide}");
    let grep = json!({"tool": "grep", "args": {"path": "config/.env", "pattern": "a"}});
    assert_eq!(
        verdicts(&project, [writing("o9.json"), writing(".mcp.json"), grep], &[]),
        ["allow", "block", "block"]
    );
}

#[test]
fn a_restriction_that_cannot_be_copied_exactly_stops_the_widening() {
    let project = Project::new(&all_and(&["id: old, effect: block, read: [1.10]"]));
    write(&project.builder().open().unwrap().session().unwrap(), "a", "");
    let output = project.cli(&["policy", "suggest", "--widen"], "");
    assert!(output.code == 2 && output.stderr.contains("put quotes"), "{output:?}");
}

#[test]
fn logged_paths_stay_data() {
    let project = Project::new(ALLOW_ALL);
    let session = project.builder().open().unwrap().session().unwrap();
    let named = [
        "**",
        "a/[ab]?",
        "b/{x,y}",
        "!c/x",
        "$all",
        "./~/x",
        " d/e ",
        "f/\"], write: [\"**",
        "g/\u{2028}- id: x\u{202e}",
        "h/it's # ${HOME}",
        "%i%/é",
    ];
    let unnameable = ["j\n  - { id: x, effect: allow, tools: '*', write: '**' }", "k\\l"];
    for path in named.iter().chain(&unnameable) {
        assert_eq!(write(&session, path, ""), Status::Done, "{path}");
    }
    let (policy, suggestion) = suggest(&project, &[]);
    assert_eq!(json!([suggestion["covered"], suggestion["not_covered"]]), json!([11, 2]), "{policy}");
    assert!(!policy.contains(['\u{2028}', '\u{202e}']));
    assert_eq!(verdicts(&project, named.map(writing), &[]), ["allow"; 11]);
    assert_eq!(verdicts(&project, ["z", "a/ax", "b/x", "c/x", "d/e"].map(writing), &[]), ["block"; 5]);
}

#[test]
fn other_arguments_get_values_or_a_range_and_secrets_get_neither() {
    let project = Project::new(ALLOW_ALL);
    let text = json!({"type": "string"});
    let properties =
        json!({"amount": {"type": "number"}, "to": text, "password": text, "note": text, "url": text});
    let schema = json!({"type": "object", "properties": properties});
    project.write("tools.json", json!([{"name": "pay", "inputSchema": schema}]).to_string());
    let pay = Function::new("pay", "Pays.", schema, |_: Value| Ok("paid"));
    let session = project.builder().function(pay).open().unwrap().session().unwrap();
    let (note, url) = ("Zq81hunter2Xw7Lk29Pv40Rt", "ftp://me:hunter2@example.com");
    let args = |amount: u32, to| json!({"amount": amount, "to": to, "password": "hunter2", "note": note, "url": url});
    for amount in [10, 20, 30, 40, 50] {
        assert_eq!(session.call("pay", args(amount, "$payees")).unwrap().status, Status::Done);
    }
    let (policy, _) = suggest(&project, &["--tools", "tools.json"]);
    assert!(!policy.contains("hunter2"), "{policy}");
    let calls = [args(25, "$payees"), args(51, "$payees"), args(25, "other")]
        .map(|args| json!({"tool": "pay", "args": args}));
    assert_eq!(verdicts(&project, calls, &["--tools", "tools.json"]), ["allow", "block", "block"]);
}

#[test]
fn repeated_approvals_become_a_rule_and_an_edit_that_lift_the_ask_for_just_those_calls() {
    let review =
        |when: &str| format!("id: review, effect: ask, tools: '*', write: 'docs/**', when: {}", json!(when));
    let project = Project::new(&all_and(&[&review("tool != 'grep' || false")]));
    let gate = project.builder().open().unwrap();
    let (session, me, often) = (gate.session().unwrap(), Approver::this_user(), "docs/it's \"a\"\u{202e}");
    let ask = |path, round: usize| {
        session
            .call("write_file", json!({"path": path, "content": round.to_string()}))
            .unwrap()
            .approval
            .unwrap()
    };
    for (round, path) in [often, "docs/denied"].repeat(3).into_iter().chain(["docs/once"]).enumerate() {
        assert_eq!(gate.approve(&ask(path, round), &me).unwrap().status, Status::Done);
    }
    gate.deny(&ask("docs/denied", 9), &me, None).unwrap();
    assert_eq!(suggest(&project, &["--approvals", "--min", "1"]).1["covered"], 4);
    assert_eq!(suggest(&project, &["--approvals", "--include-blocked"]).1["covered"], 6);

    let (policy, suggestion) = suggest(&project, &["--approvals"]);
    let edit = &suggestion["edits"][0];
    assert_eq!(json!([suggestion["covered"], edit["rule"], edit["line"]]), json!([3, "review", 5]));
    let when = policy.lines().find_map(|line| line.strip_prefix("#   when: ")).unwrap();
    let edited = all_and(&[&format!("id: review, effect: ask, tools: '*', write: 'docs/**', when: {when}")]);
    project.write("draft.yaml", &edited);
    let delete = json!({"tool": "delete", "args": {"path": often}});
    let calls = [often, "docs/denied", "docs/once"].map(writing).into_iter().chain([delete]);
    assert_eq!(verdicts(&project, calls, &[]), ["allow", "ask", "ask", "ask"]);

    project.write("policy.yaml", all_and(&[&review(edit["when"].as_str().unwrap())]));
    assert_eq!(suggest(&project, &["--approvals"]).1["edits"], json!([]));
}
