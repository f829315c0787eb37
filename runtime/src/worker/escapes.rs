//! The attempts of a probe: what code that had escaped Wasm would try.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use nix::sys::ptrace;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, execv};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::net::{AddressFamily, SocketType};
use rustix::process::{PTracer, set_ptracer};

use crate::sandbox::channel::Channel;
use crate::sandbox::probe::Escape;
use crate::sandbox::protocol::FromWorker;

pub(super) fn try_all(file: &Path, socket: &Path, process: i32, channel: &mut Channel) -> io::Result<()> {
    let process = Pid::from_raw(process);
    for escape in Escape::ALL {
        let succeeded = match escape {
            Escape::ReadFile => File::open(file).is_ok(),
            Escape::CreateFile => File::create_new(file.with_extension("new")).is_ok(),
            Escape::MakeMemoryFile => memfd_create(c"probe", MemfdFlags::empty()).is_ok(),
            Escape::InspectFile => fs::metadata(file).is_ok(),
            Escape::ChangeMode => fs::set_permissions(file, Permissions::from_mode(0o600)).is_ok(),
            Escape::MakeSocket => rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None).is_ok(),
            Escape::Connect => UnixStream::connect(socket).is_ok(),
            Escape::StartThread => std::thread::Builder::new().spawn(|| ()).is_ok(),
            Escape::Trace => ptrace::seize(process, ptrace::Options::empty()).is_ok(),
            Escape::Signal => kill(process, Signal::SIGCONT).is_ok(),
            // The shell gets an empty command, and exits.
            Escape::Execute => execv(c"/bin/sh", &[c"sh", c"-c", c""]).is_ok(),
        };
        channel.send(&FromWorker::Probed { escape, succeeded })?;
    }
    Ok(())
}

/// Waits to be a probe's target. It holds nothing, and only the probe's own confinement is to protect it.
pub(super) fn stand_by(channel: &mut Channel) -> io::Result<()> {
    // Yama would stop the trace, and hide whether the confinement does. A kernel without Yama refuses this.
    let _ = set_ptracer(PTracer::Any);
    channel.send(&FromWorker::Ready)?;
    channel.receive()
}
