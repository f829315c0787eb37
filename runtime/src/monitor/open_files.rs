//! The broker's files that the program has open. Each is a file in memory, named for its entry here.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{MemfdFlags, OFlags, memfd_create};
use rustix::io::Errno;

use super::status::Status;
use super::{Outcome, errno, reopen};
use crate::digest::sha256;
use crate::sandbox::protocol::Entry;
use crate::trusted_code::is_open_elsewhere;

const NAME: &str = "paperclip-";

pub(super) struct OpenFile {
    /// The program gets other descriptions of it, never this one.
    pub(super) memory: File,
    /// None once it has been removed or replaced.
    pub(super) path: Option<PathBuf>,
    pub(super) status: Status,
    pub(super) kind: Use,
}

pub(super) enum Use {
    /// It only stands for its path.
    Naming,
    /// With the entries that the program has yet to get, the last first. None before the first.
    Listing(Option<Vec<Entry>>),
    /// A copy, which all who open the path share.
    Reading,
    /// The same once it may be written, with the digest of what the broker has, unless that is sure to differ.
    Drafting(Option<String>),
}

#[derive(Default)]
pub(super) struct OpenFiles {
    files: BTreeMap<u64, OpenFile>,
    last_id: u64,
    /// What was last known of each draft that has been given up. The broker keeps no times.
    pub(super) written: BTreeMap<PathBuf, Status>,
}

/// The id in the target of a descriptor's link. A program that forges one misleads only itself.
pub(super) fn id_in(target: &Path) -> Option<u64> {
    target.to_str()?.strip_prefix("/memfd:")?.strip_prefix(NAME)?.strip_suffix(" (deleted)")?.parse().ok()
}

impl OpenFiles {
    pub(super) fn add(&mut self, real: PathBuf, status: Status, contents: &[u8], kind: Use) -> Outcome<u64> {
        self.last_id += 1;
        let first = File::from(memfd_create(format!("{NAME}{}", self.last_id), MemfdFlags::CLOEXEC)?);
        first.write_all_at(contents, 0).map_err(errno)?;
        // The kernel does not count the first description among a file's opens.
        let memory = reopen(&first, OFlags::RDWR)?.into();
        self.files.insert(self.last_id, OpenFile { memory, path: Some(real), status, kind });
        Ok(self.last_id)
    }

    pub(super) fn get(&mut self, id: u64) -> Outcome<&mut OpenFile> {
        self.files.get_mut(&id).ok_or(Errno::STALE)
    }

    pub(super) fn ids(&self) -> Vec<u64> {
        self.files.keys().copied().collect()
    }

    pub(super) fn len(&self) -> usize {
        self.files.len()
    }

    pub(super) fn copy_of(&self, real: &Path) -> Option<(u64, &OpenFile)> {
        self.files.iter().map(|(id, file)| (*id, file)).find(|(_, file)| file.is_copy() && file.is_at(real))
    }

    pub(super) fn at<'a>(&'a mut self, real: &'a Path) -> impl Iterator<Item = &'a mut OpenFile> {
        self.files.values_mut().filter(move |file| file.is_at(real))
    }

    /// What the broker says of a file, brought up to date with what has been written to it here.
    pub(super) fn as_written(&self, real: &Path, status: Status) -> Status {
        let draft = self.copy_of(real).filter(|(_, file)| matches!(file.kind, Use::Drafting(_)));
        let written = draft.map(|(_, draft)| draft.status()).or_else(|| self.written.get(real).copied());
        written.map_or(status, |written| status.with_contents_of(written))
    }

    pub(super) fn note_removal(&mut self, real: &Path) {
        self.at(real).for_each(|file| file.path = None);
        self.written.remove(real);
    }

    pub(super) fn note_move(&mut self, from: &Path, to: &Path) {
        self.note_removal(to);
        self.files.values_mut().flat_map(|file| &mut file.path).for_each(|path| move_along(path, from, to));
        let inside = self.written.range(from.to_owned()..).take_while(|(path, _)| path.starts_with(from));
        for mut path in inside.map(|(path, _)| path.clone()).collect::<Vec<_>>() {
            let status = self.written.remove(&path);
            move_along(&mut path, from, to);
            self.written.extend(status.map(|status| (path, status)));
        }
    }

    /// Counts what has been closed too, until it is taken.
    pub(super) fn bytes(&self) -> u64 {
        self.files.values().filter(|file| file.is_copy()).map(|file| file.status().size).sum()
    }

    /// Gives up those that no process has open or mapped, and that are `wanted`.
    pub(super) fn take_closed(&mut self, wanted: impl Fn(&OpenFile) -> bool) -> Vec<OpenFile> {
        let closed = self.files.extract_if(.., |_, file| !is_open_elsewhere(&file.memory) && wanted(file));
        closed.map(|(_, file)| file).collect()
    }
}

impl OpenFile {
    pub(super) fn status(&self) -> Status {
        let status = self.path.as_deref().map_or(self.status, |path| self.status.as_brokered(path));
        match (&self.kind, self.memory.metadata()) {
            (Use::Drafting(_), Ok(draft)) => status.with_contents_of(Status::on_disk(&draft)),
            _ => status,
        }
    }

    pub(super) fn is_copy(&self) -> bool {
        matches!(self.kind, Use::Reading | Use::Drafting(_))
    }

    pub(super) fn contents(&self) -> Outcome<Vec<u8>> {
        let mut contents = vec![0; self.memory.metadata().map_err(errno)?.len() as usize];
        self.memory.read_exact_at(&mut contents, 0).map_err(errno)?;
        Ok(contents)
    }

    /// What the broker has yet to be given.
    pub(super) fn changes(&self) -> Outcome<Option<(PathBuf, Vec<u8>)>> {
        let (Some(path), Use::Drafting(digest)) = (&self.path, &self.kind) else { return Ok(None) };
        let contents = self.contents()?;
        Ok(digest.as_ref().is_none_or(|known| *known != sha256(&contents)).then(|| (path.clone(), contents)))
    }

    fn is_at(&self, real: &Path) -> bool {
        self.path.as_ref().is_some_and(|path| path.as_os_str() == real.as_os_str())
    }
}

/// Changes a path that is in `from` to the same one in `to`.
pub(super) fn move_along(path: &mut PathBuf, from: &Path, to: &Path) {
    if let Ok(inside) = path.strip_prefix(from) {
        *path = to.iter().chain(inside).collect();
    }
}
