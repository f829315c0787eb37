//! Two layers: the monitor gives up all that it need not reach, and the program all that the monitor does for it.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc;

use nix::sys::prctl;
use nix::sys::resource::Resource;
use rustix::process::{Pid, WaitOptions, wait};

use super::{Event, Teller, filter, proxy};
use crate::limits::Limits;
use crate::native::start::Start;
use crate::native::view::{View, Zone};
use crate::sandbox::landlock::{self, Right, Tcp};
use crate::sandbox::probe::Layers;
use crate::trusted_code::Listener;
use crate::worker::lower;

pub(super) fn monitor(view: &View, layers: Layers, limits: &Limits) -> io::Result<()> {
    // The program gets no terminal, and its tree one process group.
    rustix::process::setsid()?;
    prctl::set_child_subreaper(true)?;
    // The monitor outlives the supervisor by as long as it takes to end the tree.
    prctl::set_pdeathsig(None)?;
    lower(Resource::RLIMIT_CORE, 0)?;
    // The monitor has a descriptor for each granted file that is open, and for some that have been closed.
    lower(Resource::RLIMIT_NOFILE, u64::from(limits.open_files) + 1024)?;
    // Above the quota, which is what should stop a write, and above the largest file that can be read.
    lower(Resource::RLIMIT_FSIZE, limits.memory.max(limits.bytes_written.saturating_add(1)))?;
    let reached = view
        .direct()
        .map(|(path, zone)| (path, if zone == Zone::Readable { Right::Run } else { Right::Change }));
    let above_scratch = view.scratch.parent().map(|folder| (folder, Right::RemoveEmptyFolders));
    let reached = reached.chain(above_scratch).chain([(Path::new("/proc"), Right::Run)]);
    layers
        .landlock
        .map_or(Ok(0), |abi| landlock::allow_only(abi, reached, Tcp::Open))
        .map(drop)
        .map_err(io::Error::other)
}

/// The filters and the second Landlock domain go on a new thread, and from it to the program.
pub(super) fn start_program(
    start: &Start,
    layers: Layers,
    [input, output, errors]: [Stdio; 3],
    teller: Teller,
) -> io::Result<Listener> {
    let mut command = Command::new(&start.program);
    command.args(&start.arguments).envs(proxy::variables(&start.view)).envs(&start.environment);
    command.stdin(input).stdout(output).stderr(errors);
    let (view, (report, listener)) = (start.view.clone(), mpsc::channel());
    let restrict = move || {
        // All that it opens by itself is programs, to run them.
        let runnable = view.direct().map(|(path, _)| (path, Right::Run));
        layers
            .landlock
            .map_or(Ok(0), |abi| landlock::allow_only(abi, runnable, Tcp::Closed))
            .map_err(io::Error::other)?;
        filter::install().map_err(|why| {
            io::Error::other(format!(
                "seccomp cannot hand over its system calls, as a container may have them: {why}"
            ))
        })
    };
    std::thread::Builder::new().spawn(move || {
        let restricted = restrict();
        let may_run = restricted.is_ok();
        if report.send(restricted).is_ok() && may_run {
            teller.tell(Event::Ended(run(command)));
        }
    })?;
    listener.recv().map_err(io::Error::other)?
}

/// Also reaps what the tree orphans.
fn run(mut command: Command) -> Result<(), String> {
    let child = command.spawn();
    drop(command);
    let first = Pid::from_child(&child.map_err(|why| format!("it cannot be started: {why}"))?);
    loop {
        match wait(WaitOptions::empty()) {
            Ok(Some((process, status))) if process == first => {
                let status = ExitStatus::from_raw(status.as_raw());
                return if status.success() { Ok(()) } else { Err(status.to_string()) };
            }
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(why) => return Err(why.to_string()),
        }
    }
}
