//! Runs a program that the operator configured: with no shell, for a limited time, and off our own input and output.
//!
//! An interpreter loads code from its current folder and from beside its script, so none of it is in the workspace.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};

use crate::error::quoted;

const MOST_OUTPUT: usize = 1 << 20;
pub(crate) const USUAL_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

#[derive(Clone, Debug)]
pub(crate) struct Program {
    /// An absolute path, or a name to look for on the PATH.
    pub(crate) name: PathBuf,
    pub(crate) arguments: Vec<OsString>,
    /// With no link in it.
    pub(crate) workspace: PathBuf,
    pub(crate) timeout: Duration,
}

impl Program {
    /// Gives what it printed, or why it failed. A thread under Landlock cannot do this.
    pub(crate) fn run(&self, input: &[u8]) -> Result<Vec<u8>, String> {
        let failed = |why: &dyn std::fmt::Display| format!("{} failed: {why}", self.shown());
        let (status, output, errors) = self.run_to_end(input).map_err(|cause| failed(&cause))?;
        if status.success() {
            return Ok(output);
        }
        Err(match String::from_utf8_lossy(&errors).trim().lines().last() {
            Some(line) => failed(&format_args!("{status}, after {}", quoted(line))),
            None => failed(&status),
        })
    }

    /// Without the arguments, which may hold a secret.
    pub(crate) fn shown(&self) -> String {
        quoted(&self.name.to_string_lossy())
    }

    pub(crate) fn find(&self) -> Option<PathBuf> {
        self.places().into_iter().find(|place| is_executable(place))
    }

    /// Each place where the program is looked for, in order.
    pub(crate) fn places(&self) -> Vec<PathBuf> {
        if self.name.is_absolute() {
            return vec![self.name.clone()];
        }
        self.search_path().iter().map(|folder| folder.join(&self.name)).collect()
    }

    /// What the arguments may name: each that is an absolute path, whether or not it exists, and any file within one.
    pub(crate) fn named_paths(&self) -> Vec<PathBuf> {
        let separates = |character: char| character.is_whitespace() || "=:,@'\"|;&<>()".contains(character);
        let words = self.arguments.iter().filter_map(|it| it.to_str()).flat_map(|it| it.split(separates));
        let within = words.map(PathBuf::from).filter(|path| path.is_file());
        // `/dev/stdin` is another file for each process, and `/` is above the whole workspace.
        let is_surroundings = |path: &PathBuf| {
            ["/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/fd"].iter().any(|own| path.starts_with(own))
                || path
                    .canonicalize()
                    .is_ok_and(|real| real != self.workspace && self.workspace.starts_with(real))
        };
        let all = self.arguments.iter().map(PathBuf::from).chain(within);
        all.filter(|path| path.is_absolute() && !is_surroundings(path)).collect()
    }

    /// Whether a path is in the workspace, or leads there.
    pub(crate) fn is_in_workspace(&self, path: &Path) -> bool {
        let nearest = |path: &Path| path.ancestors().find_map(|above| above.canonicalize().ok());
        [Some(path), path.parent()]
            .into_iter()
            .flatten()
            .filter_map(nearest)
            .any(|real| real.starts_with(&self.workspace))
    }

    /// Without the entries that would find what a tool had written.
    fn search_path(&self) -> Vec<PathBuf> {
        let safe = |path| {
            let is_safe = |folder: &PathBuf| folder.is_absolute() && !self.is_in_workspace(folder);
            std::env::split_paths(path).filter(is_safe).collect::<Vec<_>>()
        };
        let path = std::env::var_os("PATH").unwrap_or_default();
        Some(safe(&*path)).filter(|folders| !folders.is_empty()).unwrap_or_else(|| safe(USUAL_PATH.as_ref()))
    }

    fn run_to_end(&self, input: &[u8]) -> io::Result<(ExitStatus, Vec<u8>, Vec<u8>)> {
        let program = self.find().ok_or_else(|| io::Error::other("there is no such executable file"))?;
        // Not a pipe, since `openssl pkeyutl -rawin` asks for its input's size.
        let stdin = File::from(memfd_create("input", MemfdFlags::CLOEXEC)?);
        stdin.write_all_at(input, 0)?;
        let (mut output, mut errors) = (Capture::new()?, Capture::new()?);

        let mut command = Command::new(program);
        command.args(&self.arguments).current_dir("/").process_group(0);
        command.env("PATH", std::env::join_paths(self.search_path()).map_err(io::Error::other)?);
        command.env_remove("PAPERCLIP_TOKEN");
        command.stdin(stdin).stdout(output.writer.try_clone()?).stderr(errors.writer.try_clone()?);
        let mut child = command.spawn()?;
        let status = self.wait(&mut child, &mut output, &mut errors);
        if status.is_err() && matches!(child.try_wait(), Ok(None)) {
            // The group, so that a script's own children end too.
            let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
            let _ = child.kill();
            let _ = child.wait();
        }
        Ok((status?, output.bytes, errors.bytes))
    }

    /// Waits for the process and not for its pipes, which an agent that it started may keep open.
    fn wait(&self, child: &mut Child, output: &mut Capture, errors: &mut Capture) -> io::Result<ExitStatus> {
        let deadline = Instant::now() + self.timeout;
        let process = pidfd_open(Pid::from_child(child), PidfdFlags::empty())?;
        loop {
            let status = child.try_wait()?;
            output.drain()?;
            errors.drain()?;
            if let Some(status) = status {
                return Ok(status);
            }
            let left = deadline.checked_duration_since(Instant::now());
            let left = left.ok_or_else(|| io::Error::other(format!("it took over {:?}", self.timeout)))?;
            let mut watched = [
                PollFd::new(&process, PollFlags::IN),
                PollFd::new(&output.reader, PollFlags::IN),
                PollFd::new(&errors.reader, PollFlags::IN),
            ];
            match poll(&mut watched, Some(&left.try_into().map_err(io::Error::other)?)) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
}

/// One of a program's outputs.
struct Capture {
    reader: PipeReader,
    /// Kept open, so that an output which the program has closed does not poll as ready for ever.
    writer: PipeWriter,
    bytes: Vec<u8>,
}

impl Capture {
    fn new() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&reader, true)?;
        Ok(Self { reader, writer, bytes: Vec::new() })
    }

    fn drain(&mut self) -> io::Result<()> {
        let room = MOST_OUTPUT + 1 - self.bytes.len();
        match (&self.reader).take(room as u64).read_to_end(&mut self.bytes) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(()),
            Err(error) => Err(error),
            Ok(_) => Err(io::Error::other(format!("it printed over {} MiB", MOST_OUTPUT >> 20))),
        }
    }
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
}
