//! How a worker gives up everything but its channel, while it still has one thread.

use std::io;

use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};

use crate::sandbox::probe::Layers;
use crate::sandbox::{landlock, seccomp};
use crate::trusted_code;

/// Room for wasmtime, the component's code and the messages, on top of twice what the guest may use.
const HOST_MEMORY: u64 = 512 << 20;
/// The few that are open, and an image for each memory.
const DESCRIPTORS_WHILE_LOADING: u64 = 16;

/// Drops what came from the parent: descriptors, the working folder and root's capabilities.
pub(super) fn shed_inheritance() -> io::Result<()> {
    trusted_code::close_inherited_descriptors()?;
    // Under `no_new_privs`, not even a program run as root gets the capabilities back.
    prctl::set_no_new_privs()?;
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    std::env::set_current_dir("/")?;
    // A supervisor that died before this has closed the socket, which ends the worker at its next message.
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    Ok(())
}

/// With `images`, the worker can still make a few files in memory, of up to that size, until it calls [`seal`].
pub(super) fn confine(layers: Layers, guest_memory: u64, images: Option<u64>) -> io::Result<()> {
    if std::fs::read_dir("/proc/self/task")?.count() > 1 {
        return Err(io::Error::other(
            "a thread was started before `worker_entry()`, which must come first in `main`",
        ));
    }
    let reserved = data_reserved()?;
    if let Some(abi) = layers.landlock {
        landlock::deny_everything(abi).map_err(io::Error::other)?;
    }
    if layers.rlimits {
        lower(Resource::RLIMIT_CORE, 0)?;
        lower(Resource::RLIMIT_NPROC, 0)?;
        lower(Resource::RLIMIT_MEMLOCK, 0)?;
        lower(Resource::RLIMIT_DATA, guest_memory.saturating_mul(2).saturating_add(HOST_MEMORY + reserved))?;
    }
    match images {
        Some(size) => restrict(layers, size, DESCRIPTORS_WHILE_LOADING, seccomp::restrict_for_loading),
        None => seal(layers),
    }
}

/// The last step of confinement. No instance may be made before it.
pub(super) fn seal(layers: Layers) -> io::Result<()> {
    // Descriptor 0 stays taken, so none can be opened. With a limit of 0, `ppoll` would refuse the channel.
    restrict(layers, 0, 1, seccomp::restrict)
}

fn restrict(
    layers: Layers,
    file_size: u64,
    descriptors: u64,
    filter: fn() -> Result<(), seccompiler::Error>,
) -> io::Result<()> {
    if layers.rlimits {
        lower(Resource::RLIMIT_FSIZE, file_size)?;
        lower(Resource::RLIMIT_NOFILE, descriptors)?;
    }
    if layers.seccomp {
        filter().map_err(|error| io::Error::other(format!("seccomp: {error}")))?;
    }
    Ok(())
}

/// Some allocators reserve a large arena at the start, which counts towards the limit on data.
fn data_reserved() -> io::Result<u64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmData:")?.trim().strip_suffix(" kB"));
    let kibibytes: u64 = line.and_then(|number| number.parse().ok()).ok_or(io::ErrorKind::InvalidData)?;
    Ok(kibibytes << 10)
}

pub(crate) fn lower(resource: Resource, limit: u64) -> nix::Result<()> {
    let limit = limit.min(getrlimit(resource)?.1);
    setrlimit(resource, limit, limit)
}
