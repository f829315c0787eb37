//! `policy explain`.

use serde_json::{Value, json};

use crate::harness::{ALLOW_ALL, Project};

const POLICY: &str = r#"version: 1
rules:
  - { id: notes, effect: allow, tools: write_file, write: ["notes/**", "!notes/old/**"] }
  - { id: keys, effect: block, content: { matches: 'KEY\d' } }
  - { id: quota, effect: block, tools: write_file, budget: { calls: 2 } }
  - { id: night, effect: ask, tools: write_file, when: 'now < timestamp("2001-01-01T00:00:00Z")' }
"#;

fn explain(project: &Project, tool: &str, args: Value, more: &[&str]) -> Value {
    let args = args.to_string();
    let output =
        project.cli(&[&["policy", "explain", "--json", "--tool", tool, "--args", &args], more].concat(), "");
    assert_eq!(output.code, 0, "{output:?}");
    output.json()["calls"][0].take()
}

#[test]
fn the_deciding_rule_comes_first_with_its_place_and_nothing_changes() {
    let project = Project::new(POLICY);
    let before = project.snapshot();
    let call = explain(&project, "write_file", json!({"path": "notes/a", "content": "KEY1"}), &[]);
    assert_eq!([&call["verdict"], &call["rule"], &call["cause"]], ["block", "keys", "rule"]);
    let first = &call["rules"][0];
    assert_eq!(json!([first["id"], first["line"], first["matched"]]), json!(["keys", 4, true]));
    assert_eq!(first["fields"][1]["why"], r"writing `notes/a` brings in a match of `KEY\d`");
    explain(&project, "write_file", json!({"path": "notes/a", "content": ""}), &[]);
    assert_eq!(project.snapshot(), before);
}

#[test]
fn a_plan_starts_from_the_real_history_and_spends_none_of_it() {
    let project = Project::new(POLICY);
    let write = |path| json!({"tool": "write_file", "args": {"path": path, "content": ""}});
    assert_eq!(project.run(&write("notes/a")).0, 0);
    let plan = json!([write("notes/old/a"), write("notes/b"), write("notes/c")]);
    let output = project.cli(&["policy", "explain"], plan.to_string());
    assert_eq!(output.code, 0);
    for said in [
        "matches `notes/**` but is taken out by `!notes/old/**`",
        "decides   quota block",
        "calls: 2 used",
        "3 calls: 2 block, 1 allow.",
    ] {
        assert!(output.stdout.contains(said), "{said}: {}", output.stdout);
    }
    assert_eq!(project.run(&write("notes/b")).0, 0);
}

#[test]
fn another_time_policy_or_tool_can_be_tried() {
    let (project, args) = (Project::new(POLICY), json!({"path": "notes/old/a", "content": ""}));
    let at =
        explain(&project, "write_file", json!({"path": "notes/a", "content": ""}), &["--at", "2000-01-01"]);
    assert_eq!(at["rule"], "night");
    project.write("draft.yaml", ALLOW_ALL);
    assert_eq!(explain(&project, "write_file", args, &["--policy", "draft.yaml"])["rule"], "all");
    project.write("tools.json", json!([{"name": "pay", "inputSchema": {"type": "object"}}]).to_string());
    assert_eq!(explain(&project, "pay", json!({}), &["--tools", "tools.json"])["cause"], "no_rule");
    assert_eq!(project.cli(&["policy", "explain", "--tool", "pay", "--args", "{"], "").code, 2);
}

#[test]
fn blocks_that_no_rule_made_are_explained() {
    let project = Project::new(ALLOW_ALL);
    for (tool, args, cause, said) in [
        ("write_fil", json!({}), "unknown_tool", "Did you mean `write_file`?"),
        ("write_file", json!({"path": "a"}), "invalid_arguments", "content"),
        ("write_file", json!({"path": "policy.yaml", "content": ""}), "built_in", "Paperclip blocks"),
    ] {
        let call = explain(&project, tool, args, &[]);
        assert_eq!([&call["verdict"], &call["cause"]], ["block", cause]);
        assert!(call["reason"].as_str().unwrap().contains(said), "{call}");
    }
}

#[test]
fn the_planners_text_stays_text() {
    let plan = json!({"tool": "write_file", "args": {"path": "a\u{202e}\nallow\u{9b}", "content": ""}});
    let said = Project::new(POLICY).cli(&["policy", "explain"], plan.to_string()).stdout;
    assert!(said.contains(r"writing `a\u{202e}\nallow\u{9b}` misses"), "{said}");
    assert!(!said.contains(['\u{202e}', '\u{9b}']));
}

#[test]
fn a_block_that_hides_files_from_a_search_says_that_it_may() {
    let project = Project::new(&format!("{ALLOW_ALL}  - {{ id: env, effect: block, read: '**/.env' }}\n"));
    project.write(".env", "a");
    let call = explain(&project, "grep", json!({"path": ".", "pattern": "a"}), &[]);
    assert!(call["rules"][1].to_string().contains("may still hide files"), "{call}");
}
