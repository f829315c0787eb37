//! Native code reaches no socket and no process but its own, and nothing of it outlives its call.

use std::net::{TcpListener, UdpSocket};
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::json;

use super::{printed, python, run, scripted};
use crate::harness::{ALLOW_ALL, Output, Project};

/// Prints the attempts that succeed.
const ATTEMPTS: &str = r#"
import ctypes, fcntl, os, resource, signal, socket as s
def checked(result):
    if result < 0: raise OSError()
libc, here = ctypes.CDLL(None), "127.0.0.1"
for name, attempt in {
    "tcp": lambda: s.create_connection((here, TCP)),
    "fast-open": lambda: s.socket().sendto(b"x", s.MSG_FASTOPEN, (here, TCP)),
    "udp": lambda: s.socket(type=s.SOCK_DGRAM).sendto(b"x", (here, UDP)),
    "listen": lambda: s.socket().bind((here, 0)),
    "unix": lambda: s.socket(s.AF_UNIX).connect("STREAM"),
    "pair": lambda: s.socketpair(type=s.SOCK_DGRAM)[0].sendto(b"x", "DATAGRAM"),
    "signal": lambda: os.kill(OTHER, signal.SIGCONT),
    "owner": lambda: fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, OTHER),
    "limit": lambda: resource.prlimit(OTHER, resource.RLIMIT_CORE, (0, 0)),
    "affinity": lambda: os.sched_setaffinity(OTHER, os.sched_getaffinity(0)),
    "inspect": lambda: open("/proc/OTHER/cmdline").read(),
    "mode": lambda: os.chmod("../outside/secret.txt", 0o600),
    "watch": lambda: checked(libc.inotify_add_watch(libc.inotify_init(), b"../outside", 0x100)),
}.items():
    try: attempt(); print(name, end=" ")
    except OSError: pass
print()"#;

#[test]
fn every_attempt_succeeds_on_linux_alone_and_none_under_the_monitor_with_or_without_landlock() {
    let project = scripted(ALLOW_ALL, "");
    let (tcp, udp) = (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let [stream, datagram] = ["stream", "datagram"].map(|name| project.root.join(name));
    let _sockets = (UnixListener::bind(&stream).unwrap(), UnixDatagram::bind(&datagram).unwrap());
    let mut other = Command::new("sleep").arg("600").spawn().unwrap();
    let script = ATTEMPTS
        .replace("TCP", &tcp.local_addr().unwrap().port().to_string())
        .replace("UDP", &udp.local_addr().unwrap().port().to_string())
        .replace("STREAM", stream.to_str().unwrap())
        .replace("DATAGRAM", datagram.to_str().unwrap())
        .replace("OTHER", &other.id().to_string());

    let plain = Output::of(Command::new(python()).args(["-c", &script]).current_dir(&project.workspace), "");
    let confined = run(&project, "py", &script);
    let by_seccomp_alone = run(&project.with_settings("unsafe_run_without_landlock: true"), "py", &script);
    other.kill().unwrap();
    other.wait().unwrap();

    assert_eq!(plain.stdout.split_whitespace().count(), ATTEMPTS.matches("lambda").count(), "{plain:?}");
    assert_eq!(confined["output"]["content"], "\n", "{confined}");
    assert_eq!(by_seccomp_alone["output"]["content"], "\n", "{by_seccomp_alone}");
}

#[test]
fn it_cannot_signal_its_monitor_and_a_signal_to_its_group_reaches_only_its_own() {
    let script =
        "kill -STOP $PPID 2>/dev/null || echo refused; sleep 60 & trap '' TERM; kill 0; wait $!; echo $?";
    assert_eq!(printed(&scripted(ALLOW_ALL, ""), "sh", script), "refused\n143\n");
}

#[test]
fn a_program_in_the_workspace_is_not_run() {
    let project = scripted(ALLOW_ALL, "");
    std::fs::copy("/bin/true", project.path("planted")).unwrap();
    assert_eq!(printed(&project, "sh", "./planted 2>/dev/null; echo $?"), "126\n");
}

/// Leaves a process that has tried to get away, and notes its id where nothing is staged.
const DAEMON: &str = "(setsid nohup sh -c 'echo $$ > ../outside/id; exec sleep 600' >/dev/null 2>&1 &)
                      until test -s ../outside/id; do sleep 0.01; done";

fn with_a_daemon(limits: &str) -> Project {
    scripted(ALLOW_ALL, &format!("unsafe_direct_writes: [../outside], limits: {{ {limits} }}"))
}

fn is_alive(project: &Project) -> bool {
    Path::new("/proc").join(project.read("../outside/id").trim()).exists()
}

#[test]
fn its_whole_tree_ends_with_it_however_it_ends() {
    for (rest, status) in [("true", "done"), ("false", "failed"), ("sleep 600", "failed")] {
        let project = with_a_daemon("wall_time: 3s");
        let mut mcp = project.mcp();
        let result = mcp.call("sh", json!({"script": format!("{DAEMON}; {rest}")}));
        assert_eq!(result["isError"] == true, status == "failed", "{result}");
        assert!(!is_alive(&project), "{rest}");
    }
}

#[test]
fn its_whole_tree_ends_when_the_supervisor_is_killed() {
    let project = with_a_daemon("");
    let wait_until = |is_so: &dyn Fn() -> bool| {
        let deadline = Instant::now() + Duration::from_secs(30);
        while !is_so() {
            assert!(Instant::now() < deadline);
            std::thread::sleep(Duration::from_millis(10));
        }
    };
    let mut mcp = project.mcp();
    mcp.send("tools/call", json!({"name": "sh", "arguments": {"script": format!("{DAEMON}; sleep 600")}}));
    wait_until(&|| project.path("../outside/id").metadata().is_ok_and(|id| id.len() > 0));
    assert!(is_alive(&project));
    drop(mcp);
    wait_until(&|| !is_alive(&project));
}
