//! The system calls on the files that the monitor reaches by itself: libraries, and the program's own folders.
//!
//! No open is left to the program, whose other threads could change the path once it had been checked.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;

use super::brokered::text;
use super::places::Place;
use super::{Monitor, Outcome};
use crate::native::view::Zone;
use crate::sandbox::protocol::FileRequest;

impl Monitor {
    pub(super) fn open_direct(
        &mut self,
        real: &Path,
        zone: Zone,
        flags: OFlags,
        mode: u32,
    ) -> Outcome<OwnedFd> {
        if zone == Zone::Readable && flags.intersects(OFlags::RWMODE | OFlags::CREATE | OFlags::TRUNC) {
            return Err(Errno::ROFS);
        }
        // Python's HTTP libraries bring their own roots, and must trust the proxy in their place.
        if real.ends_with("certifi/cacert.pem") && zone == Zone::Readable {
            return self.open_direct(&self.view.certificate(), Zone::Scratch, OFlags::RDONLY, 0);
        }
        if zone == Zone::Scratch && real == self.view.certificate() {
            self.proxy.authority.issuer().ok_or(Errno::IO)?;
        }
        self.check_not_blocked(real, zone)?;
        let creates = flags.contains(OFlags::CREATE) || flags.contains(OFlags::TMPFILE);
        let mode = Mode::from_raw_mode(if creates { mode } else { 0 });
        // A path descriptor cannot be handed over, and a FIFO must not stop the monitor.
        let flags = (flags - OFlags::PATH) | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
        openat2(CWD, real, flags, mode, ResolveFlags::NO_SYMLINKS)
    }

    /// Landlock cannot take a blocked file out of a folder that it grants, so the policy is asked about each.
    pub(super) fn check_not_blocked(&mut self, real: &Path, zone: Zone) -> Outcome<()> {
        match zone {
            Zone::Scratch => Ok(()),
            // `/proc` may be hidden for the supervisor's sake, and these are only the tree's own.
            _ if real.starts_with("/proc") => Ok(()),
            _ => self.supervisor.ask(FileRequest::Unblocked { path: text(real)?, to_write: false }),
        }
    }

    /// The path of something that is to be made, changed or removed on the disk itself.
    pub(super) fn changeable(&mut self, place: Place) -> Outcome<PathBuf> {
        match place {
            Place::Direct(real, Zone::Scratch) => Ok(real),
            Place::Direct(real, Zone::Writable) => self
                .supervisor
                .ask(FileRequest::Unblocked { path: text(&real)?, to_write: true })
                .map(|()| real),
            Place::Direct(..) => Err(Errno::ROFS),
            _ => Err(Errno::PERM),
        }
    }
}
