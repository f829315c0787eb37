//! Runs the binary under ptrace, to watch its supervisor's use of files, fail a system call or kill it at one.
//!
//! It follows the supervisor's threads, and leaves the workers alone.

use std::collections::HashMap;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use nix::errno::Errno;
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use crate::harness::Output;

/// The exit code of a process that a signal ended.
pub const KILLED: i32 = -1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Opens a path beneath a folder handle, without creating it.
    Open,
    Read,
    /// Makes a file or a folder beneath a folder handle.
    Create,
    Write,
    /// Shown when it returns, since only then is anything on disk. The others are shown before they begin.
    Sync,
    /// With its flags.
    Rename(u32),
    Remove,
    Truncate,
    Chmod,
}

#[derive(Clone, Debug)]
pub struct Syscall {
    pub kind: Kind,
    /// The file or folder of the descriptor in its first argument, and empty if there is none.
    pub target: PathBuf,
    pub is_stdout: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Proceed,
    Kill,
    Fail(Errno),
}

/// A system call that a thread is in.
struct Underway {
    syscall: Option<Syscall>,
    first_argument: u64,
    action: Action,
}

/// Runs `command` to its end. The input and the output must each fit in a pipe.
pub fn trace(mut command: Command, input: &str, decide: impl FnMut(&Syscall) -> Action + Send) -> Output {
    // SAFETY: the closure makes one system call, and allocates nothing.
    #[expect(unsafe_code, reason = "only the child can ask to be traced from its first instruction")]
    unsafe {
        command.pre_exec(|| Ok(ptrace::traceme()?));
    }
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    #[expect(clippy::zombie_processes, reason = "`follow` reaps it")]
    let run = || {
        let mut child = command.spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        let code = follow(Pid::from_raw(child.id().cast_signed()), decide);
        let stdout = io::read_to_string(child.stdout.take().unwrap()).unwrap();
        Output { code, stdout, stderr: io::read_to_string(child.stderr.take().unwrap()).unwrap() }
    };
    // A thread of its own has no other children to reap by mistake.
    std::thread::scope(|scope| scope.spawn(run).join().unwrap())
}

fn follow(process: Pid, mut decide: impl FnMut(&Syscall) -> Action) -> i32 {
    waitpid(process, None).unwrap();
    let options = Options::PTRACE_O_TRACESYSGOOD | Options::PTRACE_O_TRACECLONE | Options::PTRACE_O_EXITKILL;
    ptrace::setoptions(process, options).unwrap();
    ptrace::syscall(process, None).unwrap();
    let mut underway = HashMap::new();
    loop {
        let (thread, signal) = match waitpid(None, Some(WaitPidFlag::__WALL | WaitPidFlag::__WNOTHREAD)) {
            Ok(WaitStatus::Exited(ended, code)) if ended == process => return code,
            Ok(WaitStatus::Signaled(ended, ..)) if ended == process => return KILLED,
            Ok(WaitStatus::PtraceSyscall(thread)) => {
                let action = match underway.remove(&thread) {
                    Some(call) => leave(thread, call, &mut decide),
                    None => {
                        enter(thread, &mut decide).map(|call| underway.entry(thread).or_insert(call).action)
                    }
                };
                if action == Ok(Action::Kill) {
                    kill(process, Signal::SIGKILL).unwrap();
                    continue;
                }
                (thread, None)
            }
            // A new thread starts with SIGSTOP.
            Ok(WaitStatus::PtraceEvent(thread, ..) | WaitStatus::Stopped(thread, Signal::SIGSTOP)) => {
                (thread, None)
            }
            Ok(WaitStatus::Stopped(thread, signal)) => (thread, Some(signal)),
            Ok(_) | Err(Errno::EINTR) => continue,
            Err(error) => panic!("cannot wait for the traced process: {error}"),
        };
        // This, like any request, fails if the process is ending meanwhile.
        let _ = ptrace::syscall(thread, signal);
    }
}

fn enter(thread: Pid, decide: &mut impl FnMut(&Syscall) -> Action) -> nix::Result<Underway> {
    let mut registers = ptrace::getregs(thread)?;
    let (number, arguments) = machine::request(&registers);
    let syscall = kind(thread, number, arguments)?.map(|kind| {
        let descriptor = arguments[0] as i32;
        let target = std::fs::read_link(format!("/proc/{thread}/fd/{descriptor}")).unwrap_or_default();
        let is_stdout = std::fs::read_link(format!("/proc/{thread}/fd/1")).is_ok_and(|out| out == target);
        Syscall { kind, target, is_stdout }
    });
    let action = syscall.as_ref().filter(|call| call.kind != Kind::Sync).map_or(Action::Proceed, decide);
    if let Action::Fail(_) = action {
        // With a bad descriptor it does nothing, on any architecture.
        *machine::first_argument(&mut registers) = u64::MAX;
        ptrace::setregs(thread, registers)?;
    }
    Ok(Underway { syscall, first_argument: arguments[0], action })
}

fn leave(thread: Pid, call: Underway, decide: &mut impl FnMut(&Syscall) -> Action) -> nix::Result<Action> {
    let action = call.syscall.as_ref().filter(|call| call.kind == Kind::Sync).map_or(call.action, decide);
    if let Action::Fail(errno) = action {
        let mut registers = ptrace::getregs(thread)?;
        *machine::first_argument(&mut registers) = call.first_argument;
        *machine::result(&mut registers) = (-(errno as i64)).cast_unsigned();
        ptrace::setregs(thread, registers)?;
    }
    Ok(action)
}

fn kind(thread: Pid, number: u64, arguments: [u64; 5]) -> nix::Result<Option<Kind>> {
    Ok(Some(match number.cast_signed() {
        libc::SYS_openat2 => {
            let flags = ptrace::read(thread, arguments[2] as ptrace::AddressType)?;
            if flags & i64::from(libc::O_CREAT) == 0 { Kind::Open } else { Kind::Create }
        }
        libc::SYS_pread64 => Kind::Read,
        libc::SYS_mkdirat => Kind::Create,
        libc::SYS_write | libc::SYS_writev | libc::SYS_pwrite64 => Kind::Write,
        libc::SYS_fsync | libc::SYS_fdatasync | libc::SYS_syncfs => Kind::Sync,
        libc::SYS_renameat2 => Kind::Rename(arguments[4] as u32),
        libc::SYS_unlinkat => Kind::Remove,
        libc::SYS_ftruncate => Kind::Truncate,
        libc::SYS_fchmod => Kind::Chmod,
        _ => return Ok(None),
    }))
}

#[cfg(target_arch = "x86_64")]
mod machine {
    use libc::user_regs_struct as Registers;

    pub fn request(registers: &Registers) -> (u64, [u64; 5]) {
        (registers.orig_rax, [registers.rdi, registers.rsi, registers.rdx, registers.r10, registers.r8])
    }

    pub fn first_argument(registers: &mut Registers) -> &mut u64 {
        &mut registers.rdi
    }

    pub fn result(registers: &mut Registers) -> &mut u64 {
        &mut registers.rax
    }
}

#[cfg(target_arch = "aarch64")]
mod machine {
    use libc::user_regs_struct as Registers;

    pub use self::first_argument as result;

    pub fn request(registers: &Registers) -> (u64, [u64; 5]) {
        (registers.regs[8], std::array::from_fn(|index| registers.regs[index]))
    }

    pub fn first_argument(registers: &mut Registers) -> &mut u64 {
        &mut registers.regs[0]
    }
}
