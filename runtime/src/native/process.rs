//! A native program's monitor, as the supervisor holds it.

use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};
use tempfile::TempDir;

use super::Launch;
use super::start::Start;
use crate::error::Error;
use crate::files::protected::SCRATCH_PREFIX;
use crate::files::scope::Project;
use crate::limits::Limits;
use crate::sandbox::Sandbox;
use crate::sandbox::process::Worker;
use crate::sandbox::protocol::Job;
use crate::upstream::Link;

/// How long a monitor has to end and reap its tree, before the whole group is killed.
const TIME_TO_END: Duration = Duration::from_secs(1);

/// What a worker has if it is a monitor.
pub(crate) struct Native {
    /// The monitor removes it, unless it is killed.
    _scratch: TempDir,
    pub(crate) link: Link,
}

/// A monitor whose program waits, unstarted, for the first call. A thread under Landlock cannot do this.
pub(crate) fn start(
    sandbox: &Sandbox,
    project: &Project,
    launch: &Launch,
    arguments: Vec<String>,
    limits: Limits,
) -> Result<Worker, Error> {
    let temporary = std::env::temp_dir();
    let scratch =
        tempfile::Builder::new().prefix(SCRATCH_PREFIX).permissions(private()).tempdir_in(&temporary);
    let scratch = scratch.map_err(Error::io("make a folder in", &temporary))?;
    let start = Start::new(launch, arguments, project, scratch.path())?;
    let mut worker = sandbox.assign(Job::Monitor(Box::new(start)), limits)?;
    worker.native = Some(Box::new(Native { _scratch: scratch, link: Link::default() }));
    Ok(worker)
}

/// For a monitor that has been hung up on, and has not been reaped, so that its id is still its group's.
pub(crate) fn end_tree(monitor: Pid) {
    let deadline = Instant::now() + TIME_TO_END;
    let wait = || {
        let (process, left) =
            (pidfd_open(monitor, PidfdFlags::empty())?, deadline - Instant::now().min(deadline));
        poll(&mut [PollFd::new(&process, PollFlags::IN)], left.try_into().ok().as_ref())
    };
    let _ = rustix::io::retry_on_intr(wait);
    let _ = kill_process_group(monitor, Signal::KILL);
}

fn private() -> std::fs::Permissions {
    std::os::unix::fs::PermissionsExt::from_mode(0o700)
}
