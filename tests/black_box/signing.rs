//! Signing the log through a command, and handing it over to a new key.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use serde_json::{Value, json};

use crate::guarded::*;
use crate::harness::{ALLOW_ALL, Mcp, Output, Project};
use crate::reshuffle::is_step;
use crate::tracer::{Action, KILLED, Kind, trace};

const SCRIPT: &str = "../outside/sign.sh";
const SIGN: &str = r#"openssl pkeyutl -sign -rawin -inkey "$1" -in /dev/stdin | base64"#;

impl Project {
    /// Runs a command that must succeed, and gives its JSON.
    #[track_caller]
    pub fn succeeds(&self, args: &[&str]) -> Value {
        let output = self.cli(&[args, &["--json"]].concat(), "");
        assert_eq!(output.code, 0, "{output:?}");
        output.json()
    }

    /// Replaces `paperclip.yaml`, and trusts it.
    #[track_caller]
    pub fn configure(&self, settings: &str) {
        self.write("paperclip.yaml", format!("version: 1\n{settings}\n"));
        self.succeeds(&["trust"]);
    }

    /// Adds a call's records to the log.
    #[track_caller]
    pub fn work(&self) -> Output {
        let output = self.cli(&["run", "-"], plan(&[list(".")]).to_string());
        assert_eq!(output.code, 0, "{output:?}");
        output
    }

    pub fn log_key(&self) -> String {
        self.succeeds(&["audit", "key"])["key"].as_str().unwrap().to_owned()
    }
}

impl Mcp {
    #[track_caller]
    pub fn work(&mut self) {
        let result = self.call("list_directory", json!({"path": "."}));
        assert!(result.get("structuredContent").is_some(), "{result}");
    }
}

/// With the script, and the key pairs `a.pem`, `a.pub`, `b.pem` and `b.pub` both beside it and in the workspace.
fn with_keys() -> Project {
    let project = Project::new(ALLOW_ALL);
    project.write(SCRIPT, SIGN);
    let make = "for k in a b; do openssl genpkey -algorithm ed25519 -out $k.pem; openssl pkey -in $k.pem -pubout -out $k.pub; cp $k.pem ../outside; done";
    assert!(
        Command::new("sh").args(["-ec", make]).current_dir(&project.workspace).status().unwrap().success()
    );
    project
}

fn command(key: &str) -> String {
    format!("{{ command: [sh, {SCRIPT}, ../outside/{key}.pem], public_key: {key}.pub }}")
}

fn signed_by_a_command() -> Project {
    let project = with_keys();
    project.configure(&format!("keys: {{ log: {} }}", command("a")));
    project
}

fn own_keys(project: &Project) -> Vec<String> {
    let names = fs::read_dir(project.state.join("keys")).unwrap().map(|entry| entry.unwrap().file_name());
    names.map(|name| name.into_string().unwrap()).filter(|name| name.starts_with("log")).collect()
}

#[test]
fn openssl_signs_the_log_for_the_cli_and_for_a_server() {
    let project = signed_by_a_command();
    project.write(SCRIPT, format!("echo chatter >&2; echo >> $0.runs; {SIGN}"));
    project.work();
    let mut mcp = project.mcp();
    mcp.work();
    let before = project.read(&format!("{SCRIPT}.runs")).len();
    mcp.work();
    assert_eq!(project.read(&format!("{SCRIPT}.runs")).len(), before + 1, "a read is one commit");
    assert_eq!(mcp.call("write_file", json!({"path": "new.txt", "content": "x"}))["isError"], Value::Null);
    project.succeeds(&["undo", "--last"]);
    assert!(own_keys(&project).is_empty());

    // The same key, now as a file, goes on with the same log.
    let key = project.log_key();
    project.configure("keys: { log: a.pem }");
    project.work();
    assert_eq!(project.log_key(), key);
    project.succeeds(&["audit", "verify", "--key", &key]);
}

#[test]
fn a_command_that_fails_twice_is_tried_again() {
    let project = signed_by_a_command();
    project.work();
    project.write(SCRIPT, format!("echo >> $0.runs; [ $(wc -l < $0.runs) -gt 2 ] && {SIGN}"));
    project.work();
    project.assert_log_verifies();
}

#[test]
fn no_call_runs_while_the_command_lies_hangs_or_dies() {
    let project = signed_by_a_command();
    project.work();
    let trusted = project.read("paperclip.yaml");
    for (script, timeout, told) in [
        (&*SIGN.replace("$1", "${0%/*}/b.pem"), "1min", "does not match the public key"),
        ("echo c2hvcnQ=", "1min", "did not print an Ed25519 signature"),
        ("true", "1min", "did not print an Ed25519 signature"),
        (r"printf 'no \033[31mtoken\n' >&2; exit 7", "1min", r"exit status: 7, after `no \u{1b}[31mtoken`"),
        ("kill -9 $$", "1min", "SIGKILL"),
        ("yes", "1min", "printed over 1 MiB"),
        ("sleep 600 & wait", "100ms", "took over 100ms"),
    ] {
        project.write(SCRIPT, script);
        let limited = trusted.replace("public_key", &format!("timeout: {timeout}, public_key"));
        project.configure(limited.trim_start_matches("version: 1\n"));
        let (code, report) = project.run(&plan(&[write("new.txt", "x")]));
        assert_eq!((code, &report["error"]["code"]), (3, &json!("log_unavailable")), "{script}: {report}");
        assert!(report["error"]["message"].as_str().unwrap().contains(told), "{script}: {report}");
        assert!(!project.path("new.txt").exists());
        project.assert_log_verifies();
    }
}

#[test]
fn a_server_stops_for_good_when_its_command_fails() {
    let project = signed_by_a_command();
    project.write("ok.txt", SECRET);
    let mut mcp = project.mcp();
    mcp.work();
    for script in ["exit 1", SIGN] {
        project.write(SCRIPT, script);
        for call in [read("ok.txt"), write("new.txt", "x")] {
            let response = mcp.request("tools/call", crate::mcp::params(call)).to_string();
            assert!(response.contains("audit log") && !response.contains(SECRET), "{response}");
        }
    }
    assert!(!project.path("new.txt").exists());
    project.work();
    project.assert_log_verifies();
}

#[test]
fn a_command_may_leave_an_agent_that_keeps_its_output_open() {
    let project = signed_by_a_command();
    project.write(SCRIPT, format!("while [ -e $0 ]; do sleep 0.1; done & {SIGN}"));
    project.work();
}

#[test]
fn a_command_loads_nothing_from_the_workspace() {
    let project = signed_by_a_command();
    for planted in ["sh", "base64"] {
        symlink("/bin/false", project.path(planted)).unwrap();
    }
    project.write("planted.sh", "exit 1");
    project.write(SCRIPT, format!("[ -e planted.sh ] && . ./planted.sh; {SIGN}"));
    let mut run = project.command(&["run", "-"]);
    run.env("PATH", format!(".::{}:/usr/bin:/bin", project.workspace.display()));
    let output = Output::of(&mut run, plan(&[list(".")]).to_string());
    assert_eq!(output.code, 0, "{output:?}");

    symlink(project.path("planted.sh"), project.root.join("link.sh")).unwrap();
    let inline = format!("sh, -c, 'sh {} || true'", project.path("planted.sh").display());
    for words in
        ["bin/send", "sh, ./planted.sh", "sh, ./not/yet.sh", "sh, ../link.sh", "make, -C, ./", &inline]
    {
        project.write(
            "paperclip.yaml",
            format!("version: 1\naudit: {{ publish: {{ to: [{{ command: [{words}] }}] }} }}"),
        );
        let output = project.cli(&["trust"], "");
        assert!(output.code == 2 && output.stderr.contains("is in the workspace"), "{words}: {output:?}");
    }
}

#[test]
fn no_tool_can_change_what_signs_or_publishes_nor_read_a_private_key() {
    let project = with_keys();
    let outside = project.root.join("outside").display().to_string();
    project.write("policy.yaml", ALLOW_ALL.replace(r#"["**"]"#, &format!(r#"["**", "{outside}/**"]"#)));
    let files = ["../outside/bin/send", "../outside/inline.sh", "../outside/options.txt", "published"];
    files.into_iter().for_each(|file| project.write(file, "e"));
    project.configure(&format!(
        "keys: {{ log: {}, next_log: b.pem }}
audit:
  publish:
    to:
      - file: published
      - command: [../outside/bin/send, --options={outside}/options.txt, ../outside/not-yet.sh, /]
      - command: [sh, -c, 'sh {outside}/inline.sh || true']",
        command("a")
    ));
    let guarded = Guarded::open(project);
    for path in
        files.into_iter().chain(["../outside/not-yet.sh", SCRIPT, "a.pub", "../outside/a.pem", "b.pem"])
    {
        for call in [writes(path), displacements(path)].concat() {
            guarded.blocked(&call);
        }
    }
    for call in [reads("../outside/a.pem"), reads("b.pem"), vec![rename("../outside/bin", "moved")]].concat()
    {
        guarded.blocked(&call);
    }
    guarded.done(&write("../outside/bin/other", "x"));
    guarded.done(&read("a.pub"));
}

#[test]
fn a_rotation_to_the_present_key_destroys_nothing() {
    let project = with_keys();
    project.work();
    fs::copy(project.state.join("keys/log.pem"), project.path("same.pem")).unwrap();
    project.configure("keys: { next_log: same.pem }");
    let output = project.cli(&["key", "rotate"], "");
    assert!(output.code == 2 && output.stderr.contains("signs the log already"), "{output:?}");
    assert_eq!(own_keys(&project), ["log.pem"]);
}

#[test]
fn a_found_configuration_signs_publishes_and_prunes_nothing_until_it_is_trusted() {
    let project = Project::new(ALLOW_ALL);
    project.work();
    let log = project.succeeds(&["audit", "checkpoint"]);
    for settings in [
        "keys: { log: { command: [touch, ran], public_key: a.pub } }",
        "keys: { next_log: b.pem }",
        "audit: { publish: { to: [{ command: [touch, ran] }] } }",
        "audit: { publish: { to: [{ file: ran }] } }",
        "audit: { keep_for: 1ms }",
    ] {
        project.write("paperclip.yaml", format!("version: 1\n{settings}"));
        for command in [
            "run -",
            "tool list",
            "key rotate",
            "audit key",
            "audit publish",
            "audit prune --older-than 1ms",
            "undo --last",
            "token issue --subject a --scope approve",
        ] {
            let args: Vec<_> = command.split(' ').chain(["--json"]).collect();
            let output = project.cli(&args, plan(&[list(".")]).to_string());
            assert_eq!(
                output.json()["error"]["code"],
                "untrusted_configuration",
                "{command} with {settings}"
            );
        }
    }
    assert!(!project.path("ran").exists());
    assert_eq!(project.succeeds(&["audit", "checkpoint"]), log);
}

#[test]
fn a_mistake_in_the_settings_is_shown_where_it_is() {
    let project = with_keys();
    let to = |destination: &str| format!("audit:\n  publish:\n    to:\n      - {destination}");
    for (settings, place, told) in [
        ("keys:\n  log:\n    comand: [a]".into(), "4:5", "did you mean `command`"),
        ("keys:\n  log:\n    command: []\n    public_key: a".into(), "4:14", "there is no program"),
        ("keys:\n  log:\n    command: a b\n    public_key: a".into(), "4:14", "expected a list"),
        ("keys:\n  log: { command: [a] }".into(), "3:", "public_key"),
        ("keys:\n  next_log: [a]".into(), "3:", "a key's file, or `command`"),
        ("audit:\n  segment_size: 1kB".into(), "3:17", "from 4 KiB to 1 GiB"),
        ("audit:\n  keep_for: 6m".into(), "3:13", "months or minutes"),
        ("audit:\n  keep_for: 0d".into(), "3:13", "such as `365d`"),
        ("audit:\n  keep_for:".into(), "3:", "blank"),
        ("audit:\n  publish:\n    to: []".into(), "4:9", "no destination"),
        (to("{ file: a, command: [b] }"), "5:9", "not one destination"),
        (to("witness: https://witness.example"), "5:9", "`witness` and `key`"),
        (to("{ witness: 'http://witness.example', key: k }"), "5:20", "https://"),
        (to("{ witness: 'https://witness.example', key: k }"), "5:52", "key"),
    ] {
        project.write("paperclip.yaml", format!("version: 1\n{settings}\n"));
        let output = project.cli(&["trust", "--json"], "");
        let message = output.json()["error"]["message"].to_string();
        let is_told = message.contains(&format!("paperclip.yaml:{place}")) && message.contains(told);
        assert!(output.code == 2 && is_told, "{settings}: {message}");
    }
    project.configure("keys: { log: { command: [sh], public_key: a.pem } }");
    assert!(project.cli(&["audit", "key"], "").stderr.contains("is not an Ed25519 public key"));
}

#[test]
fn a_rotation_destroys_the_old_key_and_the_first_still_verifies_it_all() {
    let project = Project::new(ALLOW_ALL);
    assert_eq!(project.cli(&["key", "rotate"], "").code, 1, "there is no log yet");
    let (mut busy, mut idle) = (project.mcp(), project.mcp());
    idle.work();
    let (first, file) = (project.log_key(), project.state.join("keys/log.pem"));
    project.write("../checkpoint", project.cli(&["audit", "checkpoint"], "").stdout);
    for _ in 0..2 {
        let (old, secret) = (project.log_key(), fs::read(&file).unwrap());
        let rotated = project.succeeds(&["key", "rotate"]);
        assert_eq!(rotated, json!({"from": old, "to": project.log_key()}));
        assert!(rotated["to"] != old && fs::read(&file).unwrap() != secret);
        assert_eq!(project.log_key().split('+').next(), first.split('+').next());
        busy.work();
    }
    idle.work();
    project.work();
    assert_eq!(own_keys(&project), ["log.pem"]);
    assert_eq!(fs::metadata(file).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(project.records("key").len(), 2);
    project.succeeds(&["audit", "verify", "--key", &first, "--since", "../checkpoint"]);
    project.assert_log_verifies();
}

#[test]
fn a_kill_at_each_step_of_a_rotation_leaves_a_log_that_goes_on_and_a_second_run_finishes() {
    let project = Project::new(ALLOW_ALL);
    project.work();
    let (first, mut finished) = (project.log_key(), 0);
    for step in 0.. {
        let (old, mut steps) = (fs::read(project.state.join("keys/log.pem")).unwrap(), 0..);
        let output = trace(project.command(&["key", "rotate"]), "", |call| {
            let counts = is_step(&project, call) || matches!(call.kind, Kind::Rename(_));
            if counts && steps.next() == Some(step) { Action::Kill } else { Action::Proceed }
        });
        if output.code != KILLED {
            return assert!(output.code == 0 && step > 8 && finished > 0, "{step}, {finished}: {output:?}");
        }
        println!("killed at step {step}");
        // Whichever comes next, a writer or the second run, must cope.
        if step % 2 == 0 {
            project.succeeds(&["token", "issue", "--subject", "a", "--scope", "approve"]);
            project.assert_log_verifies();
        }
        finished += usize::from(project.succeeds(&["key", "rotate"])["from"].is_null());
        assert_ne!(fs::read(project.state.join("keys/log.pem")).unwrap(), old);
        assert_eq!(own_keys(&project), ["log.pem"]);
        project.succeeds(&["audit", "verify", "--key", &first]);
    }
}

#[test]
fn rotations_at_once_take_turns_while_calls_go_on() {
    let project = Project::new(ALLOW_ALL);
    let mut mcp = project.mcp();
    let first = project.log_key();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..3).for_each(|_| drop(project.succeeds(&["key", "rotate"]))));
        }
        scope.spawn(|| (0..3).for_each(|_| drop(project.work())));
        (0..30).for_each(|_| mcp.work());
    });
    project.work();
    assert_eq!(project.records("key").len(), 12);
    project.succeeds(&["audit", "verify", "--key", &first]);
}

#[test]
fn the_log_passes_from_its_own_key_to_a_file_and_on_to_a_command() {
    let project = with_keys();
    project.work();
    let first = project.log_key();
    project.configure("keys: { next_log: a.pem }");
    assert_eq!(project.log_key(), first);
    project.succeeds(&["key", "rotate"]);
    assert!(own_keys(&project).is_empty());
    project.work();

    project.configure("keys: { log: a.pem }");
    let output = project.cli(&["key", "rotate"], "");
    assert!(output.code == 2 && output.stderr.contains("keys.next_log"), "{output:?}");

    project.configure(&format!("keys: {{ log: a.pem, next_log: {} }}", command("b")));
    let (mut mcp, second) = (project.mcp(), project.log_key());
    project.write(SCRIPT, "exit 1");
    assert_ne!(project.cli(&["key", "rotate"], "").code, 0, "a key that cannot sign would end the log");
    assert_eq!(project.log_key(), second);
    mcp.work();

    project.write(SCRIPT, SIGN);
    let third = project.succeeds(&["key", "rotate"])["to"].take();
    assert_eq!(project.succeeds(&["key", "rotate"]), json!({"from": null, "to": third}));
    fs::remove_file(project.path("a.pem")).unwrap();
    mcp.work();
    project.work();
    project.configure(&format!("keys: {{ log: {} }}", command("b")));
    project.work();
    assert_eq!(project.log_key(), third);
    project.succeeds(&["audit", "verify", "--key", &first]);
}

#[test]
fn a_key_is_not_the_projects_just_because_the_log_states_it() {
    let [project, other] = [(); 2].map(|()| Project::new(ALLOW_ALL));
    project.work();
    other.work();
    let key = project.log_key();
    fs::remove_dir_all(project.state.join("audit")).unwrap();
    fs::rename(other.state.join("audit"), project.state.join("audit")).unwrap();
    assert_eq!(project.log_key(), key);
    assert_eq!(project.cli(&["audit", "verify"], "").code, 1);
    assert_ne!(project.cli(&["key", "rotate"], "").code, 0);
}
