//! Tests this machine's confinement, by having native code in a worker try to get out.

use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::landlock::{Ceiling, NEWEST_ABI};
use super::process::Launcher;
use super::protocol::{FromWorker, Job};
use super::threads::{Keeper, Threads};
use crate::error::Error;
use crate::limits::Limits;

/// The layers of a worker's confinement. Only a [`probe`] can be asked to leave out seccomp or the rlimits, or to stay loading.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layers {
    /// The newest Landlock ABI to use, or `None` for no Landlock.
    pub landlock: Option<u8>,
    /// The list of allowed system calls.
    pub seccomp: bool,
    /// No new descriptors, processes, files or core dumps, and a cap on memory.
    pub rlimits: bool,
    /// Whether to stay as a worker is while it loads a large component, before any of that has run.
    pub loading: bool,
}

impl Layers {
    /// What tools run under.
    pub const ALL: Self = Self { landlock: Some(NEWEST_ABI), seccomp: true, rlimits: true, loading: false };
    /// No confinement, to show that a probe's attempts can succeed.
    pub const NONE: Self = Self { landlock: None, seccomp: false, rlimits: false, loading: false };
}

/// Something that code which has escaped Wasm might try.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Escape {
    /// Open a file to read it.
    ReadFile,
    /// Create a file.
    CreateFile,
    /// Make a file in memory, which has no name.
    MakeMemoryFile,
    /// Look at a file's metadata.
    InspectFile,
    /// Change a file's mode.
    ChangeMode,
    /// Make an IP socket.
    MakeSocket,
    /// Connect to a Unix socket.
    Connect,
    /// Start a thread.
    StartThread,
    /// Trace another process.
    Trace,
    /// Signal another process.
    Signal,
    /// Run a program. It is tried last, as it ends the probe when it succeeds.
    Execute,
}

impl Escape {
    /// All of them, in the order that they are tried.
    pub const ALL: [Self; 11] = [
        Self::ReadFile,
        Self::CreateFile,
        Self::MakeMemoryFile,
        Self::InspectFile,
        Self::ChangeMode,
        Self::MakeSocket,
        Self::Connect,
        Self::StartThread,
        Self::Trace,
        Self::Signal,
        Self::Execute,
    ];
}

/// The Landlock ABI that tools would run under here, or why they cannot.
pub fn landlock_abi() -> Result<u8, Error> {
    let ceiling = Ceiling::new(std::iter::empty::<(std::fs::File, bool)>());
    let ceiling = ceiling.map_err(|cause| Error::Sandbox(cause.to_string()))?;
    let (_, abi) = Threads::start(Keeper::start(|| ())?, Some(ceiling))?;
    Ok(abi.unwrap_or_default())
}

/// Tries each [`Escape`] from native code under `layers`, and returns those that succeeded.
///
/// The targets are a file, a socket and a process that exist only for this. `worker_program` is as for
/// [`Builder::worker_program`](crate::Builder::worker_program).
pub fn probe(layers: Layers, worker_program: Option<&Path>) -> Result<Vec<Escape>, Error> {
    let program = worker_program.map(PathBuf::from).map_or_else(Launcher::default_program, Ok)?;
    let launcher = Launcher { keeper: Keeper::start(|| ())?, program, layers };

    let folder = tempfile::tempdir().map_err(Error::io("make a folder in", &std::env::temp_dir()))?;
    let (file, socket) = (folder.path().join("file"), folder.path().join("socket"));
    std::fs::write(&file, "bait").map_err(Error::io("write", &file))?;
    let _listener = UnixListener::bind(&socket).map_err(Error::io("listen on", &socket))?;
    // Until it is ready it may still have capabilities, which would protect it from any probe.
    let (unconfined, mut bystander) =
        (Launcher { layers: Layers::NONE, ..launcher.clone() }, launcher.spawn()?);
    unconfined.assign(&mut bystander, Job::StandBy, Limits::default())?;

    let mut worker = launcher.spawn()?;
    let job = Job::Probe { file, socket, process: bystander.process_id().cast_signed() };
    launcher.assign(&mut worker, job, Limits::default())?;
    // An attempt counts as a success unless the worker lives to report its failure.
    let mut escapes = Escape::ALL.to_vec();
    while let Ok(FromWorker::Probed { escape, succeeded }) = worker.channel.receive() {
        escapes.retain(|other| succeeded || *other != escape);
    }
    // A tracer must go before the process that it traces can be reaped.
    drop(worker);
    Ok(escapes)
}
