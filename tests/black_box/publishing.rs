//! Checkpoints reach files, commands and witnesses, on demand and on a schedule, and no failure there stops a call.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use paperclip_runtime::audit::{Checkpoint, latest_checkpoint, witnessed};
use serde_json::{Value, json};

use crate::harness::{ALLOW_ALL, Mcp, Project};
use crate::witness::{Behaviour, Witness};

const FILE: &str = "{ file: ../outside/checkpoints }";

/// For what a background thread does in its own time.
#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    for _ in 0..3000 {
        if holds() {
            return;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    panic!("it never happened");
}

/// Has a log, of which nothing is published yet.
fn used() -> Project {
    let project = Project::new(ALLOW_ALL);
    project.work();
    project
}

fn publish_to(project: &Project, timing: &str, to: &[&str]) {
    project.configure(&format!("audit: {{ publish: {{ {timing}, to: [{}] }} }}", to.join(", ")));
}

fn witnessed_project() -> (Project, Witness) {
    let project = used();
    let witness = Witness::start("witness.example/one", project.log_key());
    publish_to(&project, "every: 1h", &[FILE, &witness.destination()]);
    (project, witness)
}

fn in_file(project: &Project) -> Vec<Checkpoint> {
    let text = fs::read_to_string(project.root.join("outside/checkpoints"));
    text.ok().and_then(|text| Checkpoint::parse_all(&text).ok()).unwrap_or_default()
}

fn latest(project: &Project) -> Checkpoint {
    latest_checkpoint(&project.state.join("audit")).unwrap()
}

fn troubles(project: &Project) -> Value {
    project.records("publish").iter().map(|record| json!([record["to"], record["ok"]])).collect()
}

/// Publishes, and gives the first delivery, which must have failed.
#[track_caller]
fn failed(project: &Project, told: &str) -> Value {
    let output = project.cli(&["audit", "publish", "--json"], "");
    let delivery = output.json()["deliveries"][0].take();
    assert!(output.code == 1 && delivery["error"].as_str().unwrap().contains(told), "{told}: {output:?}");
    delivery
}

fn shut_down(mut mcp: Mcp) {
    drop(mcp.server.stdin.take());
    assert!(mcp.server.wait().unwrap().success());
}

#[test]
fn files_and_commands_get_the_checkpoint_that_each_witness_cosigned() {
    let project = used();
    assert!(project.cli(&["audit", "publish"], "").stderr.contains("audit.publish.to"));
    let witnesses = ["one", "two"].map(|name| Witness::start(name, project.log_key()));
    let [one, two] = witnesses.each_ref().map(Witness::destination);
    publish_to(&project, "every: 1h", &[FILE, &one, "{ command: [tee, -a, ../piped] }", &two]);
    for round in 1..=3 {
        let published = project.succeeds(&["audit", "publish"]);
        let (all, size) = (in_file(&project), latest(&project).size());
        let last = all.last().unwrap();
        assert_eq!((all.len(), last.size(), json!(last)), (round, size, published["checkpoint"].clone()));
        for witness in &witnesses {
            assert_eq!(witness.memory().size, size);
            assert_eq!(witness.memory().answers, vec![200; round]);
            assert!(last.cosigned_by(&witness.key.parse().unwrap()).is_some());
        }
        assert!(!last.to_string().contains("stranger"));
        let kept = witnessed(&project.state.join("audit")).unwrap();
        assert_eq!(kept.iter().map(Checkpoint::size).collect::<Vec<_>>(), [size; 2]);
        project.work();
    }
    assert_eq!(Checkpoint::parse_all(&project.read("../piped")).unwrap(), in_file(&project));
    assert_eq!(troubles(&project), json!([]));
    project.succeeds(&[
        "audit",
        "verify",
        "--since",
        "../outside/checkpoints",
        "--witness",
        &witnesses[0].key,
    ]);
}

#[test]
fn a_witness_whose_size_is_not_known_here_is_asked_again() {
    let (project, witness) = witnessed_project();
    project.work();
    project.work();
    fs::write(project.state.join("schedule.json"), "damaged").unwrap();
    project.succeeds(&["audit", "publish"]);
    assert_eq!(witness.memory().answers, [200, 409, 200]);
}

#[test]
fn a_witness_raises_the_alarm_on_a_log_that_was_rolled_back_and_then_rewritten() {
    let (project, witness) = witnessed_project();
    let backup = project.root.join("backup");
    assert!(Command::new("cp").arg("-a").args([&project.state, &backup]).status().unwrap().success());
    (0..3).for_each(|_| drop(project.work()));
    project.succeeds(&["audit", "publish"]);
    let size = witness.memory().size;
    fs::remove_dir_all(&project.state).unwrap();
    fs::rename(backup, &project.state).unwrap();

    let told = project.work().stderr;
    assert!(told.contains("ALARM") && told.contains(&format!("has cosigned {size} lines")), "{told}");
    (0..3).for_each(|_| drop(project.work()));
    assert_eq!(failed(&project, "are not those that it cosigned")["alarm"], true);
    assert_eq!(witness.memory().size, size);
    assert_eq!(troubles(&project), json!([["witness witness.example/one", false]]));
    assert_eq!(project.cli(&["audit", "verify", "--since", "../outside/checkpoints"], "").code, 1);
}

#[test]
fn a_witness_that_misbehaves_fails_alone_and_nothing_of_its_answer_is_kept() {
    let (project, witness) = witnessed_project();
    let answers = |status, text: &str| Behaviour::Answers(status, text.into());
    let table = [
        (Behaviour::Careless, "no valid cosignature"),
        (answers(200, ""), "no valid cosignature"),
        (answers(200, &"x".repeat(1 << 20)), "larger than"),
        (answers(302, ""), "redirects are not followed"),
        (answers(409, "soon"), "without its size"),
        (answers(409, "1\n"), "keeps answering 409"),
        (answers(404, ""), "does not know this log"),
        (answers(500, "\x1b[2J\nout of order"), r"`\u{1b}[2J\nout of order`"),
    ];
    for (round, (behaviour, told)) in (1..).zip(table) {
        witness.memory().behaviour = behaviour;
        assert_eq!(failed(&project, told)["alarm"], false);
        assert_eq!(in_file(&project).len(), round);
    }
    assert!(!witness.memory().answers.contains(&405));
    assert!(witnessed(&project.state.join("audit")).unwrap().is_empty());
    assert!(!project.read("../outside/checkpoints").contains("witness.example"));

    // An alarm is news even from a witness that was failing already.
    witness.memory().behaviour = answers(422, "");
    failed(&project, "another history");
    assert_eq!(project.records("publish").len(), 2);

    witness.memory().behaviour = Behaviour::Silent;
    publish_to(&project, "timeout: 100ms", &[&witness.destination()]);
    failed(&project, "timeout");
}

#[test]
fn a_witness_goes_on_after_a_rotation_once_it_has_the_new_key() {
    let (project, witness) = witnessed_project();
    project.succeeds(&["audit", "publish"]);
    project.succeeds(&["key", "rotate"]);
    assert_eq!(failed(&project, "does not know the log's key")["alarm"], false);
    witness.memory().log_key = project.log_key();
    project.succeeds(&["audit", "publish"]);
    project.succeeds(&["audit", "prune", "--older-than", "1ms"]);
    project.succeeds(&["audit", "publish"]);
    assert_eq!(witness.memory().answers, [200, 403, 200, 200]);
    project.succeeds(&["audit", "verify", "--since", "../outside/checkpoints"]);
}

#[test]
fn a_failure_and_its_end_are_each_logged_once_with_nothing_secret_in_the_clear() {
    let project = used();
    project.write("../send.sh", "test -e ${0%/*}/s3cr3t || { echo no s3cr3t >&2; exit 1; }");
    let to = ["{ file: ../s3cr3t/checkpoints }", "{ command: [sh, ../send.sh, --token=s3cr3t] }", FILE];
    publish_to(&project, "every: 1ms", &to);
    let told = project.work().stderr;
    assert!(told.contains("not published to file") && told.contains("after `no s3cr3t`"), "{told}");
    let output = project.cli(&["audit", "publish"], "");
    assert!(output.code == 1 && output.stdout.contains("reached 1 of 3 destinations"), "{output:?}");
    assert!(!output.stdout.contains("--token"));

    fs::create_dir(project.root.join("s3cr3t")).unwrap();
    assert!(project.work().stderr.contains("works again"));
    assert_eq!(project.work().stderr, "");
    let changes = json!([["file #1", false], ["command #2", false], ["file #1", true], ["command #2", true]]);
    assert_eq!(troubles(&project), changes);
    let stored = fs::read_to_string(project.state.join(format!("audit/{:020}.jsonl", 0))).unwrap();
    assert!(!stored.contains("s3cr3t"));
    project.assert_log_verifies();
}

#[test]
fn a_file_that_is_a_fifo_is_refused_without_waiting_for_a_reader() {
    let project = used();
    assert!(Command::new("mkfifo").arg(project.path("fifo")).status().unwrap().success());
    publish_to(&project, "timeout: 1h", &["{ file: fifo }"]);
    failed(&project, "cannot append to");
}

#[test]
fn short_processes_share_one_schedule_and_a_server_publishes_when_it_shuts_down() {
    let project = used();
    publish_to(&project, "every: 1h", &[FILE]);
    project.work();
    assert_eq!(in_file(&project), [latest(&project)]);
    project.work();
    assert_eq!(in_file(&project).len(), 1, "it is not due");

    let mut mcp = project.mcp();
    mcp.work();
    shut_down(mcp);
    assert_eq!(in_file(&project)[1..], [latest(&project)]);

    // As if the clock had been set back.
    let file = project.state.join("schedule.json");
    fs::write(&file, fs::read_to_string(&file).unwrap().replace(r#""tried":"2"#, r#""tried":"3"#)).unwrap();
    project.work();
    assert_eq!(in_file(&project)[2..], [latest(&project)]);
}

#[test]
fn of_several_processes_that_end_together_one_publishes() {
    let project = used();
    publish_to(&project, "every: 1h", &[FILE]);
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| project.work()))));
    assert_eq!(in_file(&project).len(), 1);
}

#[test]
fn a_server_publishes_what_is_new_and_a_commands_output_stays_off_the_protocol() {
    let project = used();
    publish_to(&project, "every: 1ms", &["{ command: [cat] }", FILE]);
    let mut mcp = project.mcp();
    for _ in 0..3 {
        mcp.work();
        eventually(|| in_file(&project).last() == Some(&latest(&project)));
    }
    shut_down(mcp);
    assert!(in_file(&project).is_sorted_by(|earlier, later| earlier.size() < later.size()));
}

#[test]
fn a_result_does_not_wait_for_a_witness() {
    let (project, witness) = witnessed_project();
    witness.memory().behaviour = Behaviour::Silent;
    publish_to(&project, "every: 1ms, timeout: 1h", &[&witness.destination()]);
    project.write("plan.json", r#"{"tool": "list_directory", "args": {"path": "."}}"#);
    let mut run = project.command(&["run", "--json", "plan.json"]).stdout(Stdio::piped()).spawn().unwrap();
    let result = BufReader::new(run.stdout.take().unwrap()).lines().next();
    run.kill().unwrap();
    assert!(run.wait().unwrap().code().is_none() && result.unwrap().unwrap().contains("done"));
}

#[test]
fn calls_go_on_while_a_witness_hangs() {
    let (project, witness) = witnessed_project();
    witness.memory().behaviour = Behaviour::Silent;
    publish_to(&project, "every: 1ms, timeout: 1h", &[&witness.destination()]);
    let mut server = project.command(&["mcp", "--config", "paperclip.yaml"]);
    server.stderr(Stdio::from(fs::File::create(project.root.join("stderr")).unwrap()));
    let mut mcp = Mcp::start_keeping_stderr(server);
    eventually(|| !witness.memory().kept_waiting.is_empty());
    mcp.work();
    project.work();

    witness.memory().behaviour = Behaviour::Honest;
    witness.memory().kept_waiting.clear();
    eventually(|| project.read("../stderr").contains("works again"));
    assert!(project.read("../stderr").contains("not published to witness witness.example/one: no answer"));
}

#[test]
fn a_gate_has_a_thread_for_upkeep_only_if_it_has_some_to_do() {
    let project = used();
    for (settings, expected) in [("segment_size: 4KiB", false), ("keep_for: 1d", true)] {
        project.configure(&format!("audit: {{ {settings} }}"));
        let mut mcp = project.mcp();
        mcp.work();
        let has_thread = || {
            let mut threads = fs::read_dir(format!("/proc/{}/task", mcp.server.id())).unwrap().flatten();
            threads
                .any(|it| fs::read_to_string(it.path().join("comm")).is_ok_and(|name| name.contains("upkee")))
        };
        eventually(|| has_thread() == expected);
        shut_down(mcp);
        assert_eq!(project.state.join("schedule.lock").exists(), expected);
    }
}

#[test]
fn trials_of_a_policy_publish_nothing() {
    let project = used();
    publish_to(&project, "every: 1ms", &[FILE]);
    let test = "{ name: lists, calls: [{ tool: list_directory, args: { path: . }, expect: allow }] }";
    project.write("policy.test.yaml", format!("version: 1\ntests: [{test}]"));
    project.succeeds(&["policy", "test"]);
    assert_eq!(in_file(&project), []);
}
