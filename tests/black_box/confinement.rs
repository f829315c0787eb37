//! Native code in a worker gets nowhere, and nothing runs where the kernel cannot see to that.
//!
//! A probe aims only at a file, a socket and a process that it has made for the purpose.

use paperclip_runtime::confinement::Escape::{self, *};
use paperclip_runtime::confinement::{Layers, landlock_abi, probe};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use serde_json::json;

use crate::harness::{ALLOW_ALL, Output, Project, binary};

const WRITE: &str = r#"{"tool": "write_file", "args": {"path": "a.txt", "content": "a"}}"#;

fn escapes(layers: Layers) -> Vec<Escape> {
    probe(layers, Some(&binary())).unwrap()
}

/// Runs the binary as a container does whose seccomp profile fails these system calls.
fn without(calls: &[i64], errno: i32, project: &Project, args: &[&str]) -> Output {
    let run = || {
        let rules = calls.iter().map(|&call| (call, Vec::new())).collect();
        let (fail, machine) = (SeccompAction::Errno(errno.cast_unsigned()), std::env::consts::ARCH);
        let filter = SeccompFilter::new(rules, SeccompAction::Allow, fail, machine.try_into().unwrap());
        seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
        project.cli(args, WRITE)
    };
    // The filter holds for this thread and its children alone.
    std::thread::scope(|scope| scope.spawn(run).join().unwrap())
}

fn without_landlock(errno: i32, project: &Project, args: &[&str]) -> Output {
    let calls =
        [libc::SYS_landlock_create_ruleset, libc::SYS_landlock_add_rule, libc::SYS_landlock_restrict_self];
    without(&calls, errno, project, args)
}

#[test]
fn with_no_confinement_every_attempt_succeeds() {
    assert_eq!(escapes(Layers::NONE), Escape::ALL);
}

#[test]
fn native_code_in_a_worker_gets_nowhere_at_any_landlock_abi() {
    for abi in 1..=Layers::ALL.landlock.unwrap() {
        assert_eq!(escapes(Layers { landlock: Some(abi), ..Layers::ALL }), [], "ABI {abi}");
    }
}

#[test]
fn while_it_loads_a_large_component_a_worker_can_only_make_files_in_memory() {
    for layers in [Layers::ALL, Layers { seccomp: true, ..Layers::NONE }] {
        assert_eq!(escapes(Layers { loading: true, ..layers }), [MakeMemoryFile]);
    }
}

#[test]
fn seccomp_alone_stops_every_attempt() {
    assert_eq!(escapes(Layers { seccomp: true, ..Layers::NONE }), []);
}

#[test]
fn landlock_alone_stops_what_each_abi_knows() {
    for abi in 1..=landlock_abi().unwrap() {
        let mut expected =
            vec![MakeMemoryFile, InspectFile, ChangeMode, MakeSocket, Connect, StartThread, Signal];
        expected.retain(|escape| !matches!((escape, abi), (Signal, 6..) | (Connect, 9..)));
        assert_eq!(escapes(Layers { landlock: Some(abi), ..Layers::NONE }), expected, "ABI {abi}");
    }
}

#[test]
fn rlimits_alone_stop_whatever_needs_a_descriptor() {
    let mut succeeded = escapes(Layers { rlimits: true, ..Layers::NONE });
    // The kernel exempts root from the limit on processes.
    succeeded.retain(|escape| *escape != StartThread || !nix::unistd::geteuid().is_root());
    assert_eq!(succeeded, [InspectFile, ChangeMode, Trace, Signal, Execute]);
}

#[test]
fn without_landlock_nothing_runs_and_the_message_says_why() {
    for (errno, why) in [(libc::ENOSYS, "this kernel has no Landlock"), (libc::EOPNOTSUPP, "`lsm=` list")] {
        for project in [Project::new(ALLOW_ALL), Project::new(ALLOW_ALL).with_hostile(&[("counter", "")])] {
            let output = without_landlock(errno, &project, &["run", "--json", "-"]);
            let error = &output.json()["error"];
            assert_eq!((output.code, &error["code"]), (3, &json!("sandbox_unavailable")), "{output:?}");
            let message = error["message"].as_str().unwrap();
            assert!(message.contains(why) && message.contains("paperclip doctor"), "{message}");

            let output = without_landlock(errno, &project, &["mcp", "--config", "paperclip.yaml"]);
            assert_eq!((output.code, output.stdout.as_str()), (3, ""));
            assert!(output.stderr.contains("Landlock"), "{output:?}");
            assert!(!project.path("a.txt").exists());
        }
    }
}

#[test]
fn without_seccomp_nothing_runs() {
    let project = Project::new(ALLOW_ALL);
    let output = without(&[libc::SYS_seccomp], libc::ENOSYS, &project, &["run", "--json", "-"]);
    assert!(output.code != 0 && output.stdout.contains("confined worker"), "{output:?}");
    assert!(output.stdout.contains("seccomp") && !project.path("a.txt").exists(), "{output:?}");
}

#[test]
fn only_the_unsafe_setting_gets_past_and_the_log_states_the_confinement() {
    let project = Project::new(ALLOW_ALL);
    assert_eq!(project.cli(&["check", "-"], WRITE).code, 0);
    project.write("paperclip.yaml", "version: 1\nunsafe_run_without_landlock: true\n");

    let only_found = without_landlock(libc::ENOSYS, &project, &["run", "--json", "-"]);
    assert_eq!(only_found.json()["error"]["code"], "untrusted_configuration");
    assert!(!project.path("a.txt").exists());

    let chosen = without_landlock(libc::ENOSYS, &project, &["run", "--config", "paperclip.yaml", "-"]);
    assert_eq!(chosen.code, 0, "{chosen:?}");
    assert_eq!(project.read("a.txt"), "a");
    let stated: Vec<_> = project.records("start").iter().map(|start| start["confinement"].clone()).collect();
    let usual = format!("Landlock ABI {}, seccomp, rlimits", landlock_abi().unwrap());
    assert_eq!(stated, [usual.as_str(), "unsafe: no Landlock, seccomp, rlimits"]);
}

#[test]
fn a_granted_folder_that_does_not_exist_yet_weakens_nothing() {
    let project = Project::new(&ALLOW_ALL.replace("**", "later/**"));
    let gate = project.builder().open().unwrap();
    let (secret, (sender, reached)) = (project.path("../outside/secret.txt"), std::sync::mpsc::channel());
    gate.spawn(move || sender.send(std::fs::read(secret).map_err(|error| error.kind())).unwrap()).unwrap();
    assert_eq!(reached.recv().unwrap(), Err(std::io::ErrorKind::PermissionDenied));

    gate.session().unwrap().call("write_file", json!({"path": "later/a.txt", "content": "a"})).unwrap();
    assert_eq!(project.read("later/a.txt"), "a");
}
