//! All of the runtime's `unsafe`.
#![expect(unsafe_code, reason = "these calls have no safe form")]

mod listener;

use std::io;
use std::path::Path;

pub(crate) use listener::{Listener, is_open_elsewhere, limit_on_locks};
use wasmtime::Engine;
use wasmtime::component::Component;

/// Loads a tool's compiled code. Only a worker that is already confined may call this.
pub(crate) fn load(engine: &Engine, compiled: &[u8]) -> wasmtime::Result<Component> {
    // SAFETY: the bytes came from `precompile_component` in a confined process. Had the component subverted that
    // process, it would gain native code in its own worker, which the sandbox assumes that it has anyway.
    unsafe { Component::deserialize(engine, compiled) }
}

/// Loads the validator's compiled code from the compile cache.
pub(crate) fn load_validator(engine: &Engine, cached: &Path) -> wasmtime::Result<Component> {
    // SAFETY: only a supervisor writes this file, from the component built into it. The folder is private to this
    // user and out of every tool's reach, and its files are replaced whole, never changed in place.
    unsafe { Component::deserialize_file(engine, cached) }
}

/// Closes every descriptor but the standard three. Only a worker may call this, as its first act.
pub(crate) fn close_inherited_descriptors() -> io::Result<()> {
    // SAFETY: `worker_entry` comes first in `main` and never returns to it, so nothing will use these again.
    match unsafe { libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, 0) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
