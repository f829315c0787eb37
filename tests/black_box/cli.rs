//! The commands other than `audit`: what they print, where, and with which exit code.

use std::fs::{self, File};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::harness::{ALLOW_ALL, Mcp, Output, Project};

const MISSPELT: &str = "version: 1\nrules:\n  - { id: a, effect: alow, tools: [grep] }\n";

fn initialised() -> Project {
    let project = Project::empty();
    assert_eq!(project.cli(&["init"], "").code, 0);
    project.write("a.txt", "one\n");
    project.write("old/x.txt", "gone\n");
    project
}

fn read(path: &str) -> Value {
    json!({"tool": "read_text_file", "args": {"path": path}})
}

fn delete_old() -> Value {
    json!({"tool": "delete", "args": {"path": "old", "recursive": true}})
}

fn assert_shows(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in:\n{text}"));
}

#[test]
fn init_never_overwrites_or_writes_through_a_link() {
    let project = Project::empty();
    project.write("policy.yaml", "mine");
    let output = project.cli(&["init", "--json"], "").json();
    assert_eq!(
        output,
        json!({"created": ["paperclip.yaml"], "kept": ["policy.yaml"], "schemas": ".paperclip"})
    );
    assert_eq!(project.read("policy.yaml"), "mine");

    fs::create_dir(project.path("sub")).unwrap();
    std::os::unix::fs::symlink("../elsewhere", project.path("sub/policy.yaml")).unwrap();
    assert_eq!(project.cli(&["init", "sub"], "").code, 0);
    assert!(project.path("sub/paperclip.yaml").exists() && !project.path("elsewhere").exists());
}

#[test]
fn parse_needs_no_configuration_and_refuses_too_much() {
    let project = Project::empty();
    let parsed = project.cli(&["--json", "parse"], read("a").to_string()).json();
    assert_eq!(parsed, json!({"calls": [{"id": "call_1", "tool": "read_text_file", "args": {"path": "a"}}]}));
    assert_eq!(project.cli(&["parse", "--json"], "Hello.").json(), json!({"calls": []}));
    let endless = project.cli(&["parse", "/dev/zero", "--json"], "");
    assert_eq!((endless.code, &endless.json()["error"]["code"]), (3, &json!("too_large")));
    assert!(!project.state.exists());
}

#[test]
fn the_highest_exit_code_stands() {
    let project = initialised();
    let write = json!({"tool": "write_file", "args": {"path": "b", "content": ""}});
    for (plan, run, check) in [
        (json!([read("a.txt"), delete_old()]), 4, 0),
        (json!([read("absent"), read("a.txt")]), 1, 0),
        (json!([read(".env"), read("absent")]), 3, 3),
        (json!([read("absent"), write]), 3, 0),
    ] {
        let codes = ["run", "check"].map(|command| project.cli(&[command], plan.to_string()).code);
        assert_eq!(codes, [run, check], "{plan}");
    }
    assert!(!project.path("b").exists());
}

#[test]
fn every_error_is_json_on_stdout_or_else_text_on_stderr() {
    let project = initialised();
    for (args, exit, code) in [
        (&["run", "--nonsense"][..], 2, "usage"),
        (&["audit"], 2, "usage"),
        (&["mcp"], 2, "usage"),
        (&["mcp", ".", "--config", "paperclip.yaml"], 2, "usage"),
        (&["tool", "list", "--format", "nobody"], 2, "usage"),
        (&["token", "issue", "--subject", "a", "--scope", "audit", "--ttl", "15"], 2, "usage"),
        (&["run", "absent.json"], 2, "io"),
        (&["run", "--config", "absent.yaml"], 2, "invalid_configuration"),
        (&["run", "--session", "absent"], 2, "invalid_configuration"),
        (&["run", "--token", "junk"], 3, "token_malformed"),
        (&["run"], 3, "cut_off"),
    ] {
        let output = project.cli(&[&["--json"], args].concat(), r#"{"tool": "grep", "args": {"#);
        assert_eq!((output.code, &output.json()["error"]["code"]), (exit, &json!(code)), "{args:?}");
        let output = project.cli(args, r#"{"tool": "grep", "args": {"#);
        assert!(output.code == exit && output.stdout.is_empty() && !output.stderr.is_empty(), "{output:?}");
    }
}

#[test]
fn a_broken_policy_shows_its_line_and_leaves_no_state() {
    let project = Project::new(MISSPELT);
    let output = project.cli(&["run"], "");
    assert_eq!(output.code, 2);
    assert_shows(&output.stderr, &["policy.yaml:3", "{ id: a, effect: alow", "did you mean `allow`?"]);
    assert!(!project.state.exists());
    for args in [&["session", "new"][..], &["token", "issue", "--subject", "a", "--scope", "audit"]] {
        assert_eq!(project.cli(args, "").code, 0, "{args:?}");
    }
}

#[test]
fn people_see_a_block_for_each_call_and_hear_of_new_keys_once() {
    let project = initialised();
    let output = project.cli(&["run"], json!([read("a.txt"), delete_old(), read(".env")]).to_string());
    assert_shows(&output.stderr, &["keys", project.state.to_str().unwrap()]);
    let blocks: Vec<_> = output.stdout.split("\n\n").collect();
    assert_shows(blocks[0], &["done read_text_file", "│ one"]);
    assert_shows(
        blocks[1],
        &["pending delete", "ask-before-recursive-deletes", "│ -gone", "Nothing was applied."],
    );
    assert_shows(blocks[2], &["blocked read_text_file", "hide-env-files", "Nothing was applied."]);
    assert_eq!(blocks[3], "3 calls: 1 done, 1 pending, 1 blocked.\n");
    assert!(!output.stdout.contains('\u{1b}'));

    let reply = project.cli(&["run", "--reply"], delete_old().to_string());
    assert!(reply.stdout.contains("nothing was applied") && !reply.stdout.contains("gone"), "{reply:?}");
    assert_eq!(reply.stderr, "");
}

#[test]
fn hostile_text_stays_text() {
    const HOSTILE: &str = "x\u{1b}]0;title\u{7}\u{9b}\u{202e}\r\nforged";
    let project = Project::new(ALLOW_ALL);
    project.write("a.txt", HOSTILE);
    project.write(&format!("old/{HOSTILE}"), HOSTILE);
    let unknown = json!({"id": HOSTILE, "tool": "nope", "args": {HOSTILE: HOSTILE}});
    let plan = json!([read("a.txt"), delete_old(), read(HOSTILE), unknown]).to_string();
    let coloured = |args: &[&str]| {
        let output = Output::of(project.command(args).env("CLICOLOR_FORCE", "1"), &plan);
        let text = output.stdout + &output.stderr;
        assert!(text.contains("\u{1b}[") && text.contains(r"\u{202e}"), "{args:?}: {text}");
        assert!(!text.contains(['\u{7}', '\u{9b}', '\u{202e}', '\r']), "{args:?}: {text:?}");
        assert!(!text.contains("\u{1b}]") && !text.contains("\nforged"), "{args:?}: {text:?}");
    };
    for args in [&["parse"][..], &["check"], &["run"], &["run", HOSTILE], &["audit", "log"]] {
        coloured(args);
    }
    let deletion = project.records("intent").pop().unwrap();
    coloured(&["audit", "show", deletion["call"].as_str().unwrap()]);

    let output = project.cli(&["run", "--json"], read("a.txt").to_string());
    assert!(output.stdout.contains(r"\u009b\u202e"), "{output:?}");
    assert_eq!(output.json()["calls"][0]["output"]["content"], HOSTILE);
}

#[test]
fn a_closed_pipe_is_quiet_and_a_full_disk_is_not() {
    let project = initialised();
    project.write("blocked.json", read(".env").to_string());
    for (args, exit) in
        [(&["run", "blocked.json"][..], 3), (&["audit", "log"], 0), (&["completions", "bash"], 0)]
    {
        let closed = std::io::pipe().unwrap().1;
        let output = project.command(args).stdout(closed).stderr(Stdio::piped()).output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(exit) && !stderr.contains("pipe"), "{args:?}: {stderr}");
    }
    let full = File::options().write(true).open("/dev/full").unwrap();
    assert_eq!(project.command(&["audit", "key"]).stdout(full).output().unwrap().status.code(), Some(1));
}

#[test]
fn a_token_narrows_the_tools_and_picks_the_session() {
    let project = initialised();
    let session = project.cli(&["session", "new"], "").stdout;
    let session = session.trim_end();
    assert_eq!(project.cli(&["session", "list", "--json"], "").json()["sessions"][0]["id"], session);
    let issue =
        ["token", "issue", "--subject", "ci", "--scope", "tool:grep", "--ttl", "7d", "--session", session];
    let token = project.cli(&issue, "").stdout;
    let under = |token: &str, args: &[&str]| {
        Output::of(project.command(args).env("PAPERCLIP_TOKEN", token.trim_end()), read("a.txt").to_string())
    };

    let tools = under(&token, &["tool", "list", "--format", "anthropic"]).json();
    assert_eq!(tools.as_array().unwrap().iter().map(|tool| &tool["name"]).collect::<Vec<_>>(), ["grep"]);
    assert_eq!(under(&token, &["run"]).code, 3);
    let verdict = project.records("verdict").pop().unwrap();
    assert_eq!((&verdict["caller"], &verdict["session"]), (&json!("ci"), &json!(session)));
    assert!(!under(&token, &["run", "--help"]).stdout.contains(token.trim_end()));
    // What `$(paperclip token issue ...)` leaves when it fails must not mean every scope.
    assert_eq!(under("", &["run"]).code, 3);
}

#[test]
fn trust_shows_what_it_pins() {
    let project = Project::new(ALLOW_ALL);
    project.write("paperclip.yaml", "version: 1\nworkspace: ../outside\n");
    assert_eq!(project.run(&read("secret.txt")).1["error"]["code"], "untrusted_configuration");
    assert_shows(
        &project.cli(&["trust"], "").stdout,
        &["/paperclip.yaml", "/policy.yaml", "/outside", "digest"],
    );
    assert_eq!(project.run(&read("secret.txt")).0, 0);
}

#[test]
fn mcp_folders_expand_the_home_skip_the_missing_and_ignore_configurations() {
    let project = Project::new(MISSPELT);
    project.write("../home/notes/a.txt", "note");
    let mut command = project.command(&["mcp", "absent", "~/notes"]);
    command.env("PAPERCLIP_CONFIG", "paperclip.yaml");
    let output = Output::of(&mut command, "");
    assert!(output.code == 0 && output.stdout.is_empty() && output.stderr.contains("absent"), "{output:?}");
    assert_eq!(
        Mcp::start(command).call("read_text_file", json!({"path": "a.txt"}))["content"][0]["text"],
        "note"
    );

    assert_eq!(project.cli(&["mcp", "absent"], "").code, 2);
    assert_shows(&project.cli(&["mcp"], "").stderr, &["mcp DIR...", "mcp --config FILE"]);
}

#[test]
fn doctor_tests_the_machine_and_names_a_broken_policy() {
    let project = Project::empty();
    let healthy = project.cli(&["doctor"], "");
    assert_eq!(healthy.code, 0, "{healthy:?}");
    assert_shows(&healthy.stdout, &["Landlock", "read a file      stopped; succeeds without the sandbox"]);
    assert!(!project.state.exists());

    let broken = Project::new(MISSPELT).cli(&["doctor", "--json"], "");
    assert_eq!(
        (broken.code, &broken.json()["ok"], &broken.json()["confined"]),
        (2, &json!(false), &json!(true))
    );
    assert_shows(&broken.stdout, &["policy.yaml:3"]);
}
