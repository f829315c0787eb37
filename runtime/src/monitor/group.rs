//! The processes below the monitor. They are all in its process group, which none can leave.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nix::unistd::{getpgid, getpid};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};

use super::Outcome;
use super::caller::Caller;
use crate::limits::{MOST_PROCESSES, Overrun};

const COUNT_EVERY: Duration = Duration::from_millis(50);
const BETWEEN_CALLS: Duration = Duration::from_millis(250);

pub(super) fn is_member(process: Pid) -> bool {
    // rustix cannot give the group of a kernel thread, which is 0.
    let group = getpgid(Some(nix::unistd::Pid::from_raw(process.as_raw_pid())));
    // A thread of the monitor's would take the whole of it along.
    group == Ok(getpid()) && !fs::exists(format!("/proc/self/task/{process}")).unwrap_or(true)
}

fn members() -> Vec<Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let all = entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
    all.filter(|process| is_member(*process)).collect()
}

/// Returns once the tree passes a limit. This has a thread of its own, as the monitor may be waiting for a request.
pub(super) fn watch(most_memory: u64, is_in_a_call: &AtomicBool) -> Overrun {
    loop {
        std::thread::sleep(if is_in_a_call.load(Ordering::Relaxed) { COUNT_EVERY } else { BETWEEN_CALLS });
        let all = members();
        let memory = all.iter().map(|member| memory_of(*member)).sum::<u64>();
        if all.len() > MOST_PROCESSES || memory > most_memory {
            return if memory > most_memory { Overrun::Memory } else { Overrun::Processes };
        }
    }
}

/// The bytes of memory that it uses, less its share of files on the disk.
fn memory_of(process: Pid) -> u64 {
    let status = fs::read_to_string(Caller(process).in_proc().join("status")).unwrap_or_default();
    let own =
        status.lines().filter_map(|line| line.strip_prefix("RssAnon:").or(line.strip_prefix("RssShmem:")));
    own.filter_map(|size| size.trim().strip_suffix(" kB")?.parse::<u64>().ok()).sum::<u64>() << 10
}

/// Stands in for a signal to a process group, which would have been `leader` and what it started.
pub(super) fn signal_family(leader: Pid, signal: i32) -> Outcome<()> {
    let parent = |process: &Pid| {
        let stat = fs::read_to_string(Caller(*process).in_proc().join("stat")).ok()?;
        Pid::from_raw(stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()?)
    };
    let mut family = members();
    family.retain(|member| std::iter::successors(Some(*member), parent).any(|above| above == leader));
    if family.is_empty() {
        return Err(Errno::SRCH);
    } else if signal != 0 {
        let signal = Signal::from_named_raw(signal).ok_or(Errno::INVAL)?;
        family.into_iter().for_each(|member| _ = kill_process(member, signal));
    }
    Ok(())
}

/// Ends and reaps them, so that none is left to an init that may never reap it.
pub(super) fn end() {
    while let Ok(reaped) = wait(WaitOptions::NOHANG) {
        if reaped.is_none() {
            members().into_iter().for_each(|member| _ = kill_process(member, Signal::KILL));
            std::thread::sleep(Duration::from_micros(100));
        }
    }
}
