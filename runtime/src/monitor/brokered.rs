//! The system calls on the broker's files. Each becomes the requests that a Wasm tool would make.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, RenameFlags};
use rustix::io::Errno;

use super::open_files::Use;
use super::places::Place;
use super::status::{Status, dirent};
use super::{Monitor, Outcome, errno};
use crate::files::disk::kind_of;
use crate::files::resolve::LastLink;
use crate::sandbox::protocol::{Entry, FileChange, FileRequest, Found, Intent, Kind};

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

    /// As many entries as fit in `room`.
    pub(super) fn list(&mut self, id: u64, room: usize) -> Outcome<Vec<u8>> {
        let folder = self.path_of(Place::Open(id))?;
        if let Use::Listing(None) = self.open_files.get(id)?.kind {
            let dots = [".", ".."].map(|name| Entry { name: name.into(), kind: Kind::Folder });
            let entries = dots.into_iter().chain(self.entries(&folder)?).rev().collect();
            self.open_files.get(id)?.kind = Use::Listing(Some(entries));
        }
        let Use::Listing(Some(left)) = &mut self.open_files.get(id)?.kind else { return Err(Errno::NOTDIR) };
        let mut bytes = Vec::new();
        while let Some(entry) = left.last().map(|Entry { name, kind }| dirent(&folder, name, *kind)) {
            match bytes.len() + entry.len() <= room {
                true => bytes.extend(entry),
                false if bytes.is_empty() => return Err(Errno::INVAL),
                false => break,
            }
            left.pop();
        }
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
        if self.is_usual(mode, 0o777) { Ok(()) } else { self.set_brokered_mode(path, mode) }
    }

    pub(super) fn remove_brokered(&mut self, path: &Path, as_folder: bool) -> Outcome<()> {
        let (real, status) = self.find_to_displace(path)?;
        match (status.ok_or(Errno::NOENT)?.is(FileType::Directory), as_folder) {
            (true, false) => return Err(Errno::ISDIR),
            (false, true) => return Err(Errno::NOTDIR),
            _ => self.change(FileChange::Remove { path: text(path)?, recursive: false })?,
        }
        self.open_files.note_removal(&real);
        Ok(())
    }

    pub(super) fn rename_brokered(&mut self, from: &Path, to: &Path, flags: RenameFlags) -> Outcome<()> {
        if !RenameFlags::NOREPLACE.contains(flags) {
            return Err(Errno::INVAL);
        }
        let ((source, moved), (target, _)) = (self.find_to_displace(from)?, self.find_to_displace(to)?);
        self.change(FileChange::Rename { from: text(from)?, to: text(to)?, replace: flags.is_empty() })?;
        if source != target {
            self.open_files.note_move(&source, &target);
        }
        if moved.is_some_and(|moved| moved.is(FileType::Directory)) {
            self.current_folders.note_move(&source, &target);
        }
        Ok(())
    }

    /// Whether the supervisor would give a new file this mode anyway, if it asked for `most`.
    pub(super) fn is_usual(&self, mode: u32, most: u32) -> bool {
        mode == most & !self.usual_mask && mode & 0o002 == 0
    }

    pub(super) fn set_brokered_mode(&mut self, path: &Path, mode: u32) -> Outcome<()> {
        let (real, before) = self.look(path, LastLink::Follow)?;
        self.open_files.written.insert(real, before);
        self.change(FileChange::SetMode { path: text(path)?, mode })?;
        let (real, status) = self.look(path, LastLink::Follow)?;
        self.open_files.at(&real).for_each(|file| file.status.mode = status.mode);
        Ok(())
    }

    pub(super) fn find(&mut self, path: &Path, last_link: LastLink, intent: Intent) -> Outcome<Seen> {
        let is_on_the_way = intent == Intent::Look && self.view.is_on_the_way(path);
        let (real, status) = if is_on_the_way && !self.view.is_in_workspace(path) {
            on_the_way(path, last_link)?
        } else {
            match self.ask_where(path, last_link, intent) {
                Err(Errno::ACCESS) if is_on_the_way => on_the_way(path, last_link)?,
                seen => seen?,
            }
        };
        let status = status.map(|status| self.open_files.as_written(&real, status));
        Ok((real, status))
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

    pub(super) fn change(&mut self, change: FileChange) -> Outcome<()> {
        self.last_seen = None;
        self.supervisor.ask(FileRequest::Change(change))
    }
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
