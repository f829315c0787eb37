//! The processes below the monitor. They are all in its process group, which none can leave.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use nix::unistd::{getpgid, getpid};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};

use super::Outcome;
use super::caller::Caller;

pub(super) fn is_member(process: Pid) -> bool {
    // rustix cannot give the group of a kernel thread, which is 0.
    let group = getpgid(Some(nix::unistd::Pid::from_raw(process.as_raw_pid())));
    // A thread of the monitor's would take the whole of it along.
    group == Ok(getpid()) && !fs::exists(format!("/proc/self/task/{process}")).unwrap_or(true)
}

pub(super) fn members() -> Vec<Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let all = entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
    all.filter(|process| is_member(*process)).collect()
}

/// Where the descriptors of all of them lead.
pub(super) fn open_files() -> Vec<PathBuf> {
    let folders =
        members().into_iter().flat_map(|process| fs::read_dir(Caller(process).in_proc().join("fd")));
    folders.flatten().flatten().flat_map(|entry| fs::read_link(entry.path())).collect()
}

/// The bytes of memory that are its own.
pub(super) fn memory_of(process: Pid) -> u64 {
    let pages = fs::read_to_string(Caller(process).in_proc().join("statm")).unwrap_or_default();
    let mut pages = pages.split(' ').skip(1).map(|count| count.parse::<u64>().unwrap_or_default());
    let (resident, shared) = (pages.next().unwrap_or_default(), pages.next().unwrap_or_default());
    resident.saturating_sub(shared) * rustix::param::page_size() as u64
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
