//! Worker processes, as `/proc` shows them.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use paperclip_runtime::{Session, SessionOptions, Status};
use serde_json::json;

use crate::harness::{ALLOW_ALL, Mcp, Project, binary, repository};

/// A field of a process's status, while there is such a process.
fn status(process: u32, field: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    status.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.trim().to_owned()))
}

fn is_alive(process: u32) -> bool {
    status(process, "State").is_some_and(|state| !state.starts_with(['Z', 'X']))
}

fn children(parent: u32) -> BTreeSet<u32> {
    let processes =
        fs::read_dir("/proc").unwrap().filter_map(|it| it.ok()?.file_name().to_str()?.parse().ok());
    processes.filter(|&it| status(it, "PPid") == Some(parent.to_string()) && is_alive(it)).collect()
}

#[track_caller]
fn only_worker(mcp: &Mcp) -> u32 {
    let workers = children(mcp.server.id());
    assert_eq!(workers.len(), 1, "{workers:?}");
    workers.into_iter().next().unwrap()
}

fn end(worker: u32) {
    kill(Pid::from_raw(worker.cast_signed()), Signal::SIGKILL).unwrap();
    assert!(ends(worker));
}

/// The deadline only keeps a failing test from hanging.
fn comes_true(condition: impl Fn() -> bool) -> bool {
    let started = Instant::now();
    while !condition() && started.elapsed() < Duration::from_secs(30) {
        std::thread::sleep(Duration::from_millis(2));
    }
    condition()
}

fn ends(process: u32) -> bool {
    comes_true(|| !is_alive(process))
}

/// A server whose one worker is in a long sleep, that worker, and the id of the call.
fn asleep() -> (Project, Mcp, u32, u64) {
    let project = Project::new(ALLOW_ALL).with_hostile(&[("sleep", "limits: { wall_time: 5m }")]);
    let mut mcp = project.mcp();
    let arguments = json!({"ms": 120_000, "touch": "touched.txt"});
    mcp.call("sleep", json!({"ms": 0}));
    let call = mcp.send("tools/call", json!({"name": "sleep", "arguments": arguments}));
    let (worker, sleeping) = (only_worker(&mcp), format!("{} ", libc::SYS_futex));
    assert!(comes_true(|| fs::read_to_string(format!("/proc/{worker}/syscall"))
        .unwrap()
        .starts_with(&sleeping)));
    (project, mcp, worker, call)
}

#[test]
fn a_worker_serves_one_tool_in_one_session_and_ends_with_the_gate() {
    let project = Project::new(ALLOW_ALL).with_hostile(&[("counter", ""), ("environment", "")]);
    // The link's name tells these workers from those of other tests.
    let program = project.root.join("watched-worker");
    std::os::unix::fs::symlink(binary(), &program).unwrap();
    let workers = || {
        let mut all = children(std::process::id());
        all.retain(|&child| status(child, "Name").is_some_and(|name| name == "watched-worker"));
        all
    };
    let gate = project.builder().worker_program(program).open().unwrap();
    let session = Some(gate.state().new_session().unwrap().id);
    let other = gate.session_with(&SessionOptions { session, ..SessionOptions::default() }).unwrap();
    let sessions = [gate.session().unwrap(), other];
    let call =
        |session: &Session, tool| assert_eq!(session.call(tool, json!({})).unwrap().status, Status::Done);

    let mut seen = BTreeSet::new();
    for (session, tool) in
        sessions.iter().flat_map(|session| [(session, "counter"), (session, "environment")])
    {
        call(session, tool);
        let now = workers();
        assert!(now.is_superset(&seen) && now.len() == seen.len() + 1, "{seen:?}, then {now:?}");
        call(session, tool);
        assert_eq!(workers(), now);
        seen = now;
    }

    drop((sessions, gate));
    assert!(seen.into_iter().all(ends));
}

#[test]
fn a_worker_has_no_privilege_no_environment_and_no_inherited_descriptor() {
    let project = Project::new(ALLOW_ALL).with_hostile(&[("counter", "")]);
    let plain = project.command(&["mcp", "--config", "paperclip.yaml"]);
    let mut command = Command::new("/bin/sh");
    command.args(["-c", r#"exec "$0" "$@" 9<../outside/secret.txt"#]).arg(binary()).args(plain.get_args());
    command
        .current_dir(&project.workspace)
        .envs(plain.get_envs().map(|(name, value)| (name, value.unwrap())));
    let mut mcp = Mcp::start(command);
    mcp.call("counter", json!({}));
    assert!(fs::read_link(format!("/proc/{}/fd/9", mcp.server.id())).unwrap().ends_with("secret.txt"));

    let worker = only_worker(&mcp);
    for (field, expected) in [("Seccomp", "2"), ("NoNewPrivs", "1"), ("Threads", "1")] {
        assert_eq!(status(worker, field).unwrap(), expected, "{field}");
    }
    for capabilities in ["CapInh", "CapPrm", "CapEff", "CapAmb"] {
        assert_eq!(status(worker, capabilities).unwrap(), "0000000000000000", "{capabilities}");
    }
    assert_eq!(fs::read(format!("/proc/{worker}/environ")).unwrap(), b"");
    assert_eq!(fs::read_link(format!("/proc/{worker}/cwd")).unwrap().to_str(), Some("/"));

    let limits = fs::read_to_string(format!("/proc/{worker}/limits")).unwrap();
    let limits = limits.split_whitespace().collect::<Vec<_>>().join(" ");
    for expected in ["Max file size 0 0", "Max core file size 0 0", "Max processes 0 0", "Max open files 1 1"]
    {
        assert!(limits.contains(expected), "{limits}");
    }

    let open = fs::read_dir(format!("/proc/{worker}/fd")).unwrap();
    let mut open: Vec<_> =
        open.map(|it| fs::read_link(it.unwrap().path()).unwrap().display().to_string()).collect();
    open.retain(|target| target != "/dev/null" && *target != format!("/proc/{worker}/pagemap"));
    assert!(matches!(open.as_slice(), [channel] if channel.starts_with("socket:")), "{open:?}");
}

#[test]
fn a_worker_that_is_killed_between_calls_is_replaced_unnoticed() {
    let project = Project::new(ALLOW_ALL).with_hostile(&[("counter", "")]);
    let mut mcp = project.mcp();
    mcp.call("counter", json!({}));
    let first = only_worker(&mcp);
    end(first);
    assert_eq!(mcp.call("counter", json!({}))["structuredContent"]["count"], 1);
    assert_ne!(only_worker(&mcp), first);
}

#[test]
fn a_worker_that_is_killed_in_a_call_fails_only_that_call() {
    let (project, mut mcp, worker, call) = asleep();
    end(worker);
    let response = mcp.receive();
    assert_eq!([&response["id"], &response["result"]["isError"]], [&json!(call), &json!(true)]);
    assert!(response.to_string().contains("changed no file: its worker ended"), "{response}");
    assert!(!project.path("touched.txt").exists());
    assert_eq!(project.records("outcome").pop().unwrap()["error"], "tool_crashed");
    assert_eq!(mcp.call("sleep", json!({"ms": 0}))["content"][0]["text"], "awake");
}

#[test]
fn a_worker_that_overruns_is_ended() {
    let project = Project::new(ALLOW_ALL).with_hostile(&[("spin", "limits: { wall_time: 200ms }")]);
    let mut mcp = project.mcp();
    assert_eq!(mcp.call("spin", json!({}))["isError"], true);
    assert_eq!(children(mcp.server.id()), BTreeSet::new());
}

#[test]
fn a_sleeping_worker_dies_with_its_supervisor() {
    let (project, mut mcp, worker, _) = asleep();
    mcp.server.kill().unwrap();
    assert!(ends(worker));
    assert!(!project.path("touched.txt").exists());
}

/// The hostile component, with one more core module: a memory, and 4 MiB of data for it.
fn large_component() -> Vec<u8> {
    let sized = |id: u8, body: &[u8]| {
        let length = [0, 7, 14, 21].map(|shift| (body.len() >> shift) as u8 | 0x80);
        [&[id], &length[..], &[0], body].concat()
    };
    // One active segment at offset 0, whose expression ends with 0x0b.
    let data = [&[1, 0, 0x41, 0], &sized(0x0b, &vec![1; 4 << 20])[..]].concat();
    let module = [b"\0asm\x01\0\0\0", &sized(5, &[1, 0, 64])[..], &sized(11, &data)].concat();
    [fs::read(repository().join("tests/components/hostile.wasm")).unwrap(), sized(1, &module)].concat()
}

#[test]
fn a_large_component_gets_fresh_copy_on_write_instances_in_a_worker_that_is_sealed_afterwards() {
    let filters = |process| status(process, "Seccomp_filters").unwrap().parse::<u32>().unwrap();
    for large in [false, true] {
        let project = Project::new(ALLOW_ALL).with_hostile(&[("counter", "")]);
        if large {
            project.write("hostile.wasm", large_component());
        }
        let mut mcp = project.mcp();
        for _ in 0..3 {
            assert_eq!(mcp.call("counter", json!({}))["structuredContent"]["count"], 1);
        }
        let worker = only_worker(&mcp);
        let shown = |name| fs::read_to_string(format!("/proc/{worker}/{name}")).unwrap();
        assert_eq!(shown("maps").contains("memfd:"), large);
        assert_eq!(filters(worker) - filters(mcp.server.id()), 1 + u32::from(large));
        let limits = shown("limits").split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(limits.contains("Max file size 0 0") && limits.contains("Max open files 1 1"), "{limits}");
    }
}
