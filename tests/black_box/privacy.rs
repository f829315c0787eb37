//! Granting a reader some keys, and erasing a session.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{Output, Project};

const POLICY: &str = r#"
version: 1
rules:
  - { id: work, effect: allow, tools: ["*"], read: ["**"], write: ["**"] }
  - { id: rate, effect: block, tools: [write_file], budget: { calls: 100, per: 1m } }
  - { id: careful, effect: ask, tools: ["*"], write: ["held/**"] }
"#;

fn cli(project: &Project, words: &str) -> Output {
    project.cli(&words.split(' ').collect::<Vec<_>>(), "")
}

/// Writes `NAME.txt` with `NAME-content` in it.
fn write(project: &Project, session: &str, name: &str) -> Value {
    let args = json!({"path": format!("{name}.txt"), "content": format!("{name}-content")});
    let plan = json!({"tool": "write_file", "args": args}).to_string();
    project.cli(&["run", "--json", "--session", session], plan).json()
}

fn two_sessions() -> (Project, [String; 2]) {
    let project = Project::new(POLICY);
    let sessions = ["one", "two"].map(|name| {
        let id = cli(&project, "session new").stdout.trim().to_owned();
        assert_eq!(write(&project, &id, name)["calls"][0]["status"], "done");
        id
    });
    (project, sessions)
}

/// Which of the two files' names and contents, and of the policy, the log shows with these options.
fn seen(project: &Project, options: &str) -> String {
    let all = cli(project, format!("audit log --json {options}").trim_end()).stdout;
    let known = ["one.txt", "one-content", "two.txt", "two-content", "careful"];
    known.into_iter().filter(|text| all.contains(text)).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_grant_opens_what_it_names_and_the_policy_and_is_recorded() {
    let (project, [one, _]) = two_sessions();
    let granted = |options: &str| {
        let output = cli(&project, &format!("audit grant {options}"));
        assert_eq!(output.code, 0, "{output:?}");
        project.write("../auditor.keys", output.stdout);
        seen(&project, "--keys ../auditor.keys")
    };
    assert_eq!(granted("--all"), "one.txt two.txt careful");
    assert!(!project.read("../auditor.keys").contains("contents"));
    assert_eq!(granted(&format!("--session {one} --contents")), "one.txt one-content careful");
    assert_eq!(granted(&format!("--session {one} --from 2020-01-01")), "one.txt careful");
    assert_eq!(granted("--from 2020-01-01 --until 2999-01-01 --contents"), seen(&project, ""));

    let secret = project.read(&format!("../state/keys/sessions/{one}.json"));
    let secret: Value = serde_json::from_str(&secret).unwrap();
    let keys = project.read("../auditor.keys");
    assert!(["paths", "contents"].iter().all(|part| !keys.contains(secret[part].as_str().unwrap())));
    assert!(keys.len() < 2000, "no key for a day before the session or after today");
    let record = project.records("grant").remove(1);
    assert_eq!((&record["sessions"], &record["with_contents"]), (&json!([one]), &json!(true)));

    assert_eq!(cli(&project, "audit verify --keys ../auditor.keys").code, 0);
    project.write("../other.keys", cli(&two_sessions().0, "audit grant --all").stdout);
    let output = cli(&project, "audit verify --keys ../other.keys");
    assert!(output.code == 1 && output.stdout.contains("does not open"), "{output:?}");

    for (options, code) in [
        ("--until 2020-01-01", 1),
        ("--from 2999-01-01", 1),
        ("--from 2020-01-02 --until 2020-01-01", 2),
        ("--from 2020-01-01T12:00", 2),
        ("--session other", 2),
        ("--contents", 2),
    ] {
        assert_eq!(cli(&project, &format!("audit grant {options}")).code, code, "{options}");
    }
}

#[test]
fn erasing_destroys_one_sessions_contents_undo_data_and_approvals_and_the_log_verifies() {
    let (project, [one, two]) = two_sessions();
    let held = write(&project, &one, "held/one")["calls"][0]["approval"].as_str().unwrap().to_owned();
    let key_file = project.state.join(format!("keys/sessions/{one}.json"));
    let secret = serde_json::from_slice::<Value>(&fs::read(&key_file).unwrap()).unwrap()["contents"].take();
    fs::hard_link(&key_file, project.root.join("old-blocks")).unwrap();
    project.write("kept", cli(&project, "audit checkpoint").stdout);

    assert_eq!(cli(&project, &format!("audit erase {one}")).code, 0);
    assert_eq!(seen(&project, ""), "one.txt two.txt two-content careful");
    for file in [key_file, project.root.join("old-blocks")] {
        assert!(!fs::read_to_string(file).unwrap().contains(secret.as_str().unwrap()));
    }
    let undoable = project.builder().open().unwrap().state().undoable().unwrap();
    assert_eq!(undoable.into_iter().map(|call| call.session).collect::<Vec<_>>(), [two]);
    assert_eq!(cli(&project, "approvals list --json").json()["approvals"], json!([]));
    assert_eq!(cli(&project, &format!("approvals approve {held}")).code, 1);
    assert_eq!(write(&project, &one, "more")["error"]["code"], "session_erased");

    assert_eq!(cli(&project, &format!("audit erase {one} --paths")).code, 0);
    assert_eq!(seen(&project, ""), "two.txt two-content careful");
    assert_eq!(project.records("erase").pop().unwrap()["session"], one);
    assert_eq!(cli(&project, "audit verify --since kept --json").json()["story"]["erasures"], 2);
    assert_eq!(cli(&project, "audit erase operator").code, 2);
}

#[test]
fn a_running_server_stops_at_an_erasure_and_its_caller_gets_a_new_session() {
    let project = Project::new(POLICY);
    let (mut server, args) = (project.mcp(), json!({"path": "one.txt", "content": "one-content"}));
    server.call("write_file", args.clone());
    let sessions = || cli(&project, "session list --json").json()["sessions"].take();
    assert_eq!(cli(&project, &format!("audit erase {}", sessions()[0]["id"].as_str().unwrap())).code, 0);

    let refused = server.request("tools/call", json!({"name": "write_file", "arguments": args})).to_string();
    assert!(refused.contains("was erased by the operator"), "{refused}");
    assert_eq!(project.records("verdict").len(), 1);
    assert_eq!(
        project.call("write_file", json!({"path": "two.txt", "content": "two-content"}))["status"],
        "done"
    );
    assert_eq!(seen(&project, ""), "one.txt two.txt two-content careful");
    assert_eq!([&sessions()[0]["erased"], &sessions()[1]["erased"]], [&json!(true), &Value::Null]);
}
