//! A worker process, as the supervisor holds it.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::Pid;
use serde::Serialize;

use super::channel::Channel;
use super::pool::Seat;
use super::probe::Layers;
use super::protocol::{Failure, FromWorker, Job, Output, Start, VERSION, WORKER_ARGUMENT};
use super::threads::Keeper;
use crate::error::Error;
use crate::limits::{Limits, Overrun};
use crate::native::{self, Native};

const START_TIME: Duration = Duration::from_secs(30);
/// Well under the pipeline's patience, past which it gives the worker up.
const QUICK: Duration = Duration::from_millis(10);

/// Starts workers.
#[derive(Clone)]
pub(crate) struct Launcher {
    pub(crate) keeper: Keeper,
    pub(crate) program: PathBuf,
    pub(crate) layers: Layers,
}

/// Killed when dropped, with all that it has started.
pub(crate) struct Worker {
    child: Child,
    pub(crate) channel: Channel,
    /// Whether its tool has read a file that the arguments name, and so is likely to read the next.
    pub(crate) reads_named_files: bool,
    /// Whether its last call was soon done, and needed nothing but the files that were sent with it.
    pub(crate) was_quick: bool,
    pub(crate) native: Option<Box<Native>>,
    pub(super) seat: Option<Seat>,
}

impl Launcher {
    /// This program if it called [`worker_entry`](crate::worker_entry), and otherwise `paperclip` on the PATH.
    pub(crate) fn default_program() -> Result<PathBuf, Error> {
        if crate::worker::entry_was_called() {
            // Unlike the program's path, this still names the running version after an upgrade.
            return Ok("/proc/self/exe".into());
        }
        let path = std::env::var_os("PATH").unwrap_or_default();
        let folders = std::env::split_paths(&path).filter(|folder| folder.is_absolute());
        folders.map(|folder| folder.join("paperclip")).find(|program| program.is_file()).ok_or_else(|| {
            let remedy =
                "call `paperclip_runtime::worker_entry()` at the top of `main`, or install `paperclip`";
            Error::Sandbox(format!("there is no program to start workers from: {remedy}"))
        })
    }

    /// A process that waits to be told its job.
    pub(crate) fn spawn(&self) -> Result<Worker, Error> {
        self.begin_to_spawn()()
    }

    /// The same, but what it gives does the waiting.
    pub(crate) fn begin_to_spawn(&self) -> impl FnOnce() -> Result<Worker, Error> + use<> {
        let launcher = self.clone();
        let spawned =
            self.keeper.begin(move || spawn(&launcher.program).map_err(|cause| launcher.failed(&cause)));
        move || spawned()?
    }

    /// Gives the worker its job, and waits until it has confined itself.
    pub(crate) fn assign(&self, worker: &mut Worker, job: Job, limits: Limits) -> Result<(), Error> {
        worker.channel.deadline = Some(Instant::now() + START_TIME);
        worker.channel.largest_message = limits.largest_message();
        if let Job::Serve { compiled, .. } = &job {
            worker.channel.prepare_to_send_code(compiled.len());
        }
        let start = Start { version: VERSION, layers: self.layers, limits, job };
        match worker.channel.send(&start).and_then(|()| worker.channel.receive()) {
            Ok(FromWorker::Ready) => Ok(()),
            Ok(FromWorker::Unconfined(why)) => Err(self.failed(&why)),
            Ok(FromWorker::Unloadable(why)) => Err(unloadable(&why)),
            Ok(_) => Err(self.failed(&"it answered out of turn")),
            Err(cause) => Err(self.failed(&cause)),
        }
    }

    fn failed(&self, why: &dyn std::fmt::Display) -> Error {
        let program = self.program.display();
        Error::Sandbox(format!(
            "cannot start a confined worker from {program}: {why}. See `paperclip doctor`"
        ))
    }
}

pub(super) fn unloadable(why: &str) -> Error {
    let spaced = why.chars().map(|character| if character.is_control() { ' ' } else { character });
    Error::Config(spaced.take(500).collect())
}

fn spawn(program: &Path) -> io::Result<Worker> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut command = Command::new(program);
    command.arg0("paperclip").arg(WORKER_ARGUMENT).env_clear();
    command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
    Ok(Worker {
        child: command.spawn()?,
        channel: Channel::new(ours),
        reads_named_files: false,
        was_quick: false,
        native: None,
        seat: None,
    })
}

/// What answers a worker's requests.
pub(crate) trait Serve {
    /// Gives the limit that the worker has passed, if it must be stopped.
    fn serve(&mut self, message: FromWorker, channel: &mut Channel) -> io::Result<Option<Overrun>>;
}

impl Worker {
    /// Gives an order, and serves the worker's requests until it has a result or must be stopped.
    pub(crate) fn converse(
        &mut self,
        order: &impl Serialize,
        deadline: Instant,
        brokers: &mut (impl Serve + ?Sized),
    ) -> Result<Output, Failure> {
        let stopped = |error: io::Error| match error.kind() {
            io::ErrorKind::TimedOut => Failure::Overrun(Overrun::WallTime),
            io::ErrorKind::FileTooLarge => Failure::Overrun(Overrun::Output),
            _ => Failure::Trap("its worker ended, or broke the protocol".into()),
        };
        self.channel.deadline = Some(deadline);
        self.channel.send(order).map_err(stopped)?;
        let (started, mut has_asked) = (Instant::now(), false);
        loop {
            let request = match self.channel.receive().map_err(stopped)? {
                FromWorker::Finished(result) => {
                    self.was_quick = !has_asked && started.elapsed() < QUICK;
                    return result;
                }
                request => request,
            };
            has_asked = true;
            if let Some(overrun) = brokers.serve(request, &mut self.channel).map_err(stopped)? {
                return Err(Failure::Overrun(overrun));
            }
        }
    }

    pub(crate) fn process_id(&self) -> u32 {
        self.child.id()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if self.native.is_some() {
            self.channel.hang_up();
            native::end_tree(Pid::from_child(&self.child));
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
