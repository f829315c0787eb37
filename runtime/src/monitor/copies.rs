//! Opening a file of the broker's, and handing back what has been written to it.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;
use serde_bytes::ByteBuf;

use super::brokered::text;
use super::caller::Caller;
use super::open_files::Use;
use super::status::Status;
use super::supervisor::as_errno;
use super::{Monitor, Outcome, reopen};
use crate::digest::sha256;
use crate::files::resolve::LastLink;
use crate::limits::Overrun;
use crate::sandbox::protocol::{Failure, FileChange, FileRequest, FileResult, FromWorker, Intent};

/// The entries that may gather before those of closed files are looked for.
pub(super) const TIDY_EVERY: usize = 128;

impl Monitor {
    pub(super) fn open_brokered(
        &mut self,
        caller: Caller,
        path: &Path,
        flags: OFlags,
        mode: u32,
    ) -> Outcome<OwnedFd> {
        if flags.contains(OFlags::TMPFILE) {
            return Err(Errno::OPNOTSUPP);
        }
        let is_exclusive = flags.contains(OFlags::CREATE | OFlags::EXCL);
        let last_link =
            if is_exclusive || flags.contains(OFlags::NOFOLLOW) { LastLink::Keep } else { LastLink::Follow };
        // Databases open their files to read and write whatever they mean to do, so that alone is no write.
        let means_to_write = flags.intersects(OFlags::WRONLY | OFlags::TRUNC | OFlags::APPEND);
        let writes = means_to_write || flags.contains(OFlags::RDWR);
        let (real, status) =
            match self.find(path, last_link, if means_to_write { Intent::Write } else { Intent::Look }) {
                Err(Errno::ACCESS) if flags.contains(OFlags::CREATE) => {
                    self.find(path, last_link, Intent::Write)?
                }
                Err(Errno::ACCESS) if !means_to_write && !self.view.is_in_workspace(path) => {
                    return Err(Errno::NOENT);
                }
                found => found?,
            };
        // What is written is staged where the link leads, so the link's own name is judged now.
        if (writes || status.is_none() && flags.contains(OFlags::CREATE)) && !means_to_write && real != path {
            self.find(path, last_link, Intent::Write)?;
        }
        let id = match status {
            None if flags.contains(OFlags::CREATE) => self.create(real, caller.masked(mode)?)?,
            None => return Err(Errno::NOENT),
            Some(_) if is_exclusive => return Err(Errno::EXIST),
            Some(status) if status.is(FileType::Directory) && writes => return Err(Errno::ISDIR),
            Some(status) if status.is(FileType::Directory) => {
                self.open_files.add(real, status, &[], Use::Listing(None))?
            }
            Some(_) if flags.contains(OFlags::DIRECTORY) => return Err(Errno::NOTDIR),
            Some(status) if flags.contains(OFlags::PATH) => {
                self.open_files.add(real, status, &[], Use::Naming)?
            }
            Some(status) if status.is(FileType::Symlink) => return Err(Errno::LOOP),
            Some(status) if writes && status.is_write_protected() => return Err(Errno::ACCESS),
            Some(status) => self.copy(real, status, writes, flags.contains(OFlags::TRUNC))?,
        };
        // It gets a position and locks of its own.
        reopen(&self.open_files.get(id)?.memory, flags & (OFlags::RWMODE | OFlags::APPEND | OFlags::TRUNC))
    }

    /// Hands the broker what is in closed files, so that their memory and descriptors can go.
    pub(super) fn tidy(&mut self) -> Result<(), Failure> {
        for file in self.open_files.take_closed(|_| true) {
            if let Some((path, contents)) = file.changes().map_err(unstaged)? {
                self.stage_written(&path, contents)?;
                self.open_files.written.insert(path, file.status());
            }
        }
        self.tidy_at = self.open_files.len() + TIDY_EVERY;
        let is_over = self.open_files.len() > self.limits.open_files as usize;
        if is_over { Err(Failure::Overrun(Overrun::OpenFiles)) } else { Ok(()) }
    }

    pub(super) fn check_open_bytes(&mut self) -> Result<(), Failure> {
        let is_over = |monitor: &Self| monitor.open_files.bytes() > monitor.limits.memory;
        if is_over(self) {
            self.tidy()?;
        }
        if is_over(self) { Err(Failure::Overrun(Overrun::Memory)) } else { Ok(()) }
    }

    /// At the end of a call, for open files too.
    pub(super) fn stage_all(&mut self) -> Result<(), Failure> {
        self.check_open_bytes()?;
        self.tidy()?;
        for id in self.open_files.ids() {
            let file = self.open_files.get(id).map_err(unstaged)?;
            if let Some((path, contents)) = file.changes().map_err(unstaged)? {
                file.kind = Use::Drafting(Some(sha256(&contents)));
                self.stage_written(&path, contents)?;
            }
        }
        self.open_files.written.clear();
        Ok(())
    }

    /// At the start of a server's next call. What it has kept open must still be so, and be granted to this call.
    pub(super) fn check_kept_files(&mut self) -> Result<(), Failure> {
        self.open_files.take_closed(|file| matches!(file.changes(), Ok(None)));
        for id in self.open_files.ids() {
            let file = self.open_files.get(id).map_err(unstaged)?;
            let Some(path) = file.path.clone().filter(|_| file.is_copy()) else { continue };
            let known = match &file.kind {
                Use::Drafting(Some(digest)) => digest.clone(),
                _ => sha256(&file.contents().map_err(unstaged)?),
            };
            if !self.contents(&path).is_ok_and(|now| sha256(&now) == known) {
                return Err(Failure::Trap("a file that it has kept open has changed".into()));
            }
        }
        Ok(())
    }

    fn create(&mut self, real: PathBuf, mode: u32) -> Outcome<u64> {
        self.stage(&real, Vec::new())?;
        if !self.is_usual(mode, 0o666) {
            self.set_brokered_mode(&real, mode)?;
        }
        let (real, status) = self.look(&real, LastLink::Follow)?;
        self.open_files.note_removal(&real);
        self.open_files.add(real, status, &[], Use::Drafting(None))
    }

    fn copy(&mut self, real: PathBuf, status: Status, writes: bool, empties: bool) -> Outcome<u64> {
        let id = match self.open_files.copy_of(&real) {
            Some((id, copy)) if copy.status().has_contents_of(status) => id,
            Some((id, copy)) if matches!(copy.kind, Use::Drafting(_)) => id,
            _ => {
                let contents = if empties { ByteBuf::new() } else { self.contents(&real)? };
                self.open_files.at(&real).filter(|old| old.is_copy()).for_each(|old| old.path = None);
                self.open_files.add(real.clone(), status, &contents, Use::Reading)?
            }
        };
        if empties {
            self.stage(&real, Vec::new())?;
        }
        let copy = self.open_files.get(id)?;
        if empties {
            copy.kind = Use::Drafting(None);
        } else if writes && matches!(copy.kind, Use::Reading) {
            copy.kind = Use::Drafting(Some(sha256(&copy.contents()?)));
        }
        Ok(id)
    }

    fn contents(&mut self, real: &Path) -> Outcome<ByteBuf> {
        let request = FileRequest::Read { paths: vec![text(real)?], offset: 0, length: u64::MAX };
        let mut answers: Vec<FileResult<ByteBuf>> =
            self.supervisor.exchange(&FromWorker::Request(request))?;
        answers.pop().ok_or(Errno::IO)?.map_err(as_errno)
    }

    fn stage_written(&mut self, path: &Path, contents: Vec<u8>) -> Result<(), Failure> {
        if contents.len() as u64 > self.limits.bytes_written {
            return Err(Failure::Overrun(Overrun::BytesWritten));
        }
        self.stage(path, contents).map_err(unstaged)
    }

    fn stage(&mut self, path: &Path, contents: Vec<u8>) -> Outcome<()> {
        self.change(FileChange::Replace { path: text(path)?, contents: contents.into() })
    }
}

/// The program was told that its writes succeeded, so the call cannot go on without them.
fn unstaged(error: Errno) -> Failure {
    Failure::Trap(format!("a file that it wrote could not be staged: {error}"))
}
