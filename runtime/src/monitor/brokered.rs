//! The system calls on the broker's files. Each becomes the requests that a Wasm tool would make.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, OFlags, RenameFlags};
use rustix::io::Errno;
use serde_bytes::ByteBuf;

use super::caller::Caller;
use super::open_files::{OpenFile, Use};
use super::status::{Status, dirent};
use super::{Monitor, Outcome, errno};
use crate::digest;
use crate::files::disk::kind_of;
use crate::files::resolve::LastLink;
use crate::sandbox::protocol::{Entry, FileChange, FileRequest, FileResult, Found, FromWorker, Intent, Kind};

/// What a path leads to, and what is there, if anything.
pub(super) type Seen = (PathBuf, Option<Status>);

impl Monitor {
    /// What the call may not see is not there, since programs take any other error for a fault.
    pub(super) fn look(&mut self, path: &Path, last_link: LastLink) -> Outcome<(PathBuf, Status)> {
        match self.find(path, last_link, Intent::Look) {
            Ok((_, None)) | Err(Errno::ACCESS) => Err(Errno::NOENT),
            Ok((real, Some(status))) => Ok((real, status)),
            Err(error) => Err(error),
        }
    }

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
        let writes = means_to_write || flags.contains(OFlags::RDWR);
        let file = match status {
            None if flags.contains(OFlags::CREATE) => self.create(real, caller.masked(mode)?)?,
            None => return Err(Errno::NOENT),
            Some(_) if is_exclusive => return Err(Errno::EXIST),
            Some(status) if status.is(FileType::Directory) && writes => return Err(Errno::ISDIR),
            Some(status) if status.is(FileType::Directory) => {
                let listing =
                    |file: &File| Ok(Use::Listing { cursor: file.try_clone()?, entries: Vec::new() });
                return self.open_files.add(real, status, &[], listing).map(Into::into);
            }
            Some(_) if flags.contains(OFlags::DIRECTORY) => return Err(Errno::NOTDIR),
            Some(status) if flags.contains(OFlags::PATH) => {
                return self.open_files.add(real, status, &[], |_| Ok(Use::Reading)).map(Into::into);
            }
            Some(status) if status.is(FileType::Symlink) => return Err(Errno::LOOP),
            Some(status) => match self.open_files.draft_of(&real) {
                Some(draft) => draft.try_clone().map_err(errno)?,
                None if flags.contains(OFlags::TRUNC) => self.empty_draft(real, status)?,
                None if writes => {
                    let contents = self.contents(&real)?;
                    let digest = Some(digest::sha256(&contents));
                    let drafting = |file: &File| Ok(Use::Drafting { draft: file.try_clone()?, digest });
                    self.open_files.add(real, status, &contents, drafting)?
                }
                None => {
                    let contents = self.contents(&real)?;
                    return self
                        .open_files
                        .add(real, status, &contents, |_| Ok(Use::Reading))
                        .map(Into::into);
                }
            },
        };
        // Opened anew, so that it has a position and locks of its own.
        let kept = flags & (OFlags::RWMODE | OFlags::APPEND | OFlags::TRUNC);
        super::reopen(&file, kept)
    }

    /// As many entries as fit in `room`.
    pub(super) fn list(&mut self, id: u64, room: usize) -> Outcome<Vec<u8>> {
        let OpenFile { path, kind: Use::Listing { cursor, .. }, .. } = self.open_files.get_mut(id)? else {
            return Err(Errno::NOTDIR);
        };
        let (folder, start) = (path.clone().ok_or(Errno::NOENT)?, cursor.stream_position().map_err(errno)?);
        let fresh = (start == 0).then(|| self.entries(&folder));
        let Use::Listing { cursor, entries } = &mut self.open_files.get_mut(id)?.kind else {
            return Err(Errno::NOTDIR);
        };
        if let Some(fresh) = fresh.transpose()? {
            *entries = [".", ".."].map(|name| Entry { name: name.into(), kind: Kind::Folder }).into();
            entries.extend(fresh);
        }
        let (mut bytes, mut position) = (Vec::new(), start);
        for Entry { name, kind } in entries.iter().skip(start as usize) {
            let entry = dirent(&folder, name, *kind, position + 1);
            match bytes.len() + entry.len() <= room {
                true => bytes.extend(entry),
                false if bytes.is_empty() => return Err(Errno::INVAL),
                false => break,
            }
            position += 1;
        }
        cursor.seek(SeekFrom::Start(position)).map_err(errno)?;
        Ok(bytes)
    }

    /// A link's own text could name a hidden folder, so this is where it leads in the end.
    pub(super) fn read_brokered_link(&mut self, path: &Path) -> Outcome<PathBuf> {
        if !self.look(path, LastLink::Keep)?.1.is(FileType::Symlink) {
            return Err(Errno::INVAL);
        } else if self.view.is_on_the_way(path) && !self.view.is_in_workspace(path) {
            return std::fs::read_link(path).map_err(errno);
        }
        Ok(self.find(path, LastLink::Follow, Intent::Look)?.0)
    }

    pub(super) fn make_brokered_folder(&mut self, path: &Path, mode: u32) -> Outcome<()> {
        match self.find(path, LastLink::Keep, Intent::Look) {
            Ok((_, Some(_))) => return Err(Errno::EXIST),
            Ok((_, None)) | Err(Errno::ACCESS) => self.change(FileChange::CreateFolder(text(path)?))?,
            Err(error) => return Err(error),
        }
        if mode == 0o777 & !self.usual_mask { Ok(()) } else { self.set_brokered_mode(path, mode) }
    }

    pub(super) fn remove_brokered(&mut self, path: &Path, as_folder: bool) -> Outcome<()> {
        let (real, status) = self.find_to_displace(path)?;
        match (status.ok_or(Errno::NOENT)?.is(FileType::Directory), as_folder) {
            (true, false) => return Err(Errno::ISDIR),
            (false, true) => return Err(Errno::NOTDIR),
            _ => self.change(FileChange::Remove { path: text(path)?, recursive: false })?,
        }
        self.open_files.at(&real).for_each(|file| file.path = None);
        Ok(())
    }

    pub(super) fn rename_brokered(&mut self, from: &Path, to: &Path, flags: RenameFlags) -> Outcome<()> {
        if !RenameFlags::NOREPLACE.contains(flags) {
            return Err(Errno::INVAL);
        }
        let ((source, _), (target, _)) = (self.find_to_displace(from)?, self.find_to_displace(to)?);
        self.change(FileChange::Rename { from: text(from)?, to: text(to)?, replace: flags.is_empty() })?;
        if source != target {
            self.open_files.at(&target).for_each(|file| file.path = None);
        }
        for path in self.open_files.paths().chain(self.current_folders.0.values_mut()) {
            if let Ok(inside) = path.strip_prefix(&source) {
                *path = target.iter().chain(inside).collect();
            }
        }
        Ok(())
    }

    pub(super) fn set_brokered_mode(&mut self, path: &Path, mode: u32) -> Outcome<()> {
        self.change(FileChange::SetMode { path: text(path)?, mode })?;
        let (real, status) = self.look(path, LastLink::Follow)?;
        self.open_files.at(&real).for_each(|file| file.status.mode = status.mode);
        Ok(())
    }

    pub(super) fn stage(&mut self, path: &Path, contents: Vec<u8>) -> Outcome<()> {
        self.change(FileChange::Replace { path: text(path)?, contents: contents.into() })
    }

    fn find(&mut self, path: &Path, last_link: LastLink, intent: Intent) -> Outcome<Seen> {
        let is_on_the_way = intent == Intent::Look && self.view.is_on_the_way(path);
        let (real, status) = if is_on_the_way && !self.view.is_in_workspace(path) {
            on_the_way(path, last_link)?
        } else {
            match self.ask_where(path, last_link, intent) {
                Err(Errno::ACCESS) if is_on_the_way => on_the_way(path, last_link)?,
                seen => seen?,
            }
        };
        let draft = self.open_files.draft_of(&real).and_then(|draft| draft.metadata().ok());
        Ok((real, status.map(|status| draft.map_or(status, |draft| status.as_drafted(&draft)))))
    }

    /// Programs look at one path several times before they open it.
    fn ask_where(&mut self, path: &Path, last_link: LastLink, intent: Intent) -> Outcome<Seen> {
        if let Some((_, seen)) =
            self.last_seen.as_ref().filter(|(last, _)| last == path && intent == Intent::Look)
        {
            return Ok(seen.clone());
        }
        let seen = match self.supervisor.ask(FileRequest::Find { path: text(path)?, last_link, intent })? {
            Found::Present { real, metadata } => (real.clone(), Some(Status::brokered(&real, &metadata))),
            Found::Free { real } => (real, None),
            Found::NoFolder => return Err(Errno::NOENT),
            Found::InAFile => return Err(Errno::NOTDIR),
            Found::Loop => return Err(Errno::LOOP),
        };
        let has_no_link = seen.0 == path && seen.1.is_some_and(|status| !status.is(FileType::Symlink));
        self.last_seen = has_no_link.then(|| (path.into(), seen.clone()));
        Ok(seen)
    }

    /// Only an attempt on something that the call cannot see is put to the policy this early.
    fn find_to_displace(&mut self, path: &Path) -> Outcome<Seen> {
        match self.find(path, LastLink::Keep, Intent::Look) {
            Err(Errno::ACCESS) => self.find(path, LastLink::Keep, Intent::Write),
            seen => seen,
        }
    }

    fn create(&mut self, real: PathBuf, mode: u32) -> Outcome<File> {
        self.stage(&real, Vec::new())?;
        if mode != 0o666 & !self.usual_mask {
            self.change(FileChange::SetMode { path: text(&real)?, mode })?;
        }
        let (real, status) = self.look(&real, LastLink::Follow)?;
        self.open_files.add(real, status, &[], always_written)
    }

    fn empty_draft(&mut self, real: PathBuf, status: Status) -> Outcome<File> {
        self.stage(&real, Vec::new())?;
        self.open_files.add(real, status, &[], always_written)
    }

    /// A folder above what the program may use shows the way there, and nothing else.
    fn entries(&mut self, folder: &Path) -> Outcome<Vec<Entry>> {
        match self.supervisor.ask(FileRequest::List(text(folder)?)) {
            Err(Errno::ACCESS) if self.view.is_on_the_way(folder) => {
                let entry = |name: &OsStr| {
                    let kind = kind_of(folder.join(name).symlink_metadata().ok()?.file_type());
                    Some(Entry { name: name.to_str()?.into(), kind })
                };
                Ok(self.view.ways_from(folder).into_iter().filter_map(entry).collect())
            }
            entries => entries,
        }
    }

    fn contents(&mut self, real: &Path) -> Outcome<ByteBuf> {
        let request = FileRequest::Read { paths: vec![text(real)?], offset: 0, length: u64::MAX };
        let mut answers: Vec<FileResult<ByteBuf>> =
            self.supervisor.exchange(&FromWorker::Request(request))?;
        answers.pop().ok_or(Errno::IO)?.map_err(super::supervisor::as_errno)
    }

    fn change(&mut self, change: FileChange) -> Outcome<()> {
        self.last_seen = None;
        self.supervisor.ask(FileRequest::Change(change))
    }
}

fn always_written(file: &File) -> std::io::Result<Use> {
    Ok(Use::Drafting { draft: file.try_clone()?, digest: None })
}

/// A folder above something that the program may use, or a link to one. Nothing in it is told.
fn on_the_way(path: &Path, last_link: LastLink) -> Outcome<Seen> {
    let real = if last_link == LastLink::Follow { path.canonicalize().map_err(errno)? } else { path.into() };
    let mut status = Status::on_disk(&real.symlink_metadata().map_err(errno)?);
    status.size = 0;
    Ok((real.clone(), Some(status.as_brokered(&real))))
}

pub(super) fn text(path: &Path) -> Outcome<String> {
    Ok(path.to_str().ok_or(Errno::ILSEQ)?.into())
}
