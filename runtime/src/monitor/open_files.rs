//! The broker's files that the program has open. Each is a file in memory, named for its entry here.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use rustix::io::Errno;

use super::status::Status;
use super::{Outcome, errno, group};
use crate::sandbox::protocol::Entry;

const NAME: &str = "paperclip-";

pub(super) struct OpenFile {
    /// None once it has been removed or replaced.
    pub(super) path: Option<PathBuf>,
    pub(super) status: Status,
    pub(super) kind: Use,
}

pub(super) enum Use {
    /// It goes when the program closes it.
    Reading,
    /// The position in `cursor`, which the program shares, counts the entries that it has had.
    Listing { cursor: File, entries: Vec<Entry> },
    /// All who open the path share it. It has a digest if it was opened with contents that may stay as they are.
    Drafting { draft: File, digest: Option<String> },
}

#[derive(Default)]
pub(super) struct OpenFiles {
    files: BTreeMap<u64, OpenFile>,
    last_id: u64,
}

/// The id in the target of a descriptor's link. A program that forges one misleads only itself.
pub(super) fn id_in(target: &Path) -> Option<u64> {
    target.to_str()?.strip_prefix("/memfd:")?.strip_prefix(NAME)?.strip_suffix(" (deleted)")?.parse().ok()
}

impl OpenFiles {
    pub(super) fn add(
        &mut self,
        real: PathBuf,
        status: Status,
        contents: &[u8],
        kind: impl FnOnce(&File) -> std::io::Result<Use>,
    ) -> Outcome<File> {
        self.last_id += 1;
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = File::from(memfd_create(format!("{NAME}{}", self.last_id), flags)?);
        file.write_all_at(contents, 0).map_err(errno)?;
        self.files
            .insert(self.last_id, OpenFile { path: Some(real), status, kind: kind(&file).map_err(errno)? });
        Ok(file)
    }

    pub(super) fn get(&self, id: u64) -> Outcome<&OpenFile> {
        self.files.get(&id).ok_or(Errno::STALE)
    }

    pub(super) fn get_mut(&mut self, id: u64) -> Outcome<&mut OpenFile> {
        self.files.get_mut(&id).ok_or(Errno::STALE)
    }

    pub(super) fn draft_of(&self, real: &Path) -> Option<&File> {
        self.files.values().find_map(|file| file.draft().filter(|_| file.path.as_deref() == Some(real)))
    }

    pub(super) fn at<'a>(&'a mut self, real: &'a Path) -> impl Iterator<Item = &'a mut OpenFile> {
        self.files.values_mut().filter(move |file| file.path.as_deref() == Some(real))
    }

    pub(super) fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        self.files.values_mut().flat_map(|file| &mut file.path)
    }

    pub(super) fn len(&self) -> usize {
        self.files.len()
    }

    pub(super) fn has_drafts(&self) -> bool {
        self.files.values().any(|file| file.draft().is_some())
    }

    /// Counts what has been closed too, until [`take_closed`](Self::take_closed).
    pub(super) fn bytes(&self) -> u64 {
        self.files.values().map(|file| file.status().size).sum()
    }

    /// Gives up those that no process holds.
    pub(super) fn take_closed(&mut self) -> Vec<OpenFile> {
        if self.files.is_empty() {
            return Vec::new();
        }
        // A descriptor may pass to a new process while the first look is under way.
        let targets = group::open_files().into_iter().chain(group::open_files());
        let held: HashSet<_> = targets.filter_map(|target| id_in(&target)).collect();
        self.files
            .extract_if(.., |id, file| !held.contains(id) && file.seal())
            .map(|(_, file)| file)
            .collect()
    }

    /// Each draft's path and contents, which can no longer be written. They stay open as files to read.
    pub(super) fn finish_drafts(&mut self) -> impl Iterator<Item = Outcome<(PathBuf, Vec<u8>)>> {
        self.files.values_mut().filter_map(|file| {
            let (is_sealed, changed) = (file.seal(), file.changed_contents().transpose());
            if is_sealed && file.draft().is_some() {
                (file.status, file.kind) = (file.status(), Use::Reading);
            }
            changed
        })
    }
}

impl OpenFile {
    pub(super) fn status(&self) -> Status {
        let status = self.path.as_deref().map_or(self.status, |path| self.status.as_brokered(path));
        self.draft().and_then(|draft| draft.metadata().ok()).map_or(status, |draft| status.as_drafted(&draft))
    }

    /// What the broker has yet to be given.
    pub(super) fn changed_contents(&self) -> Outcome<Option<(PathBuf, Vec<u8>)>> {
        let (Some(path), Use::Drafting { draft, digest }) = (&self.path, &self.kind) else { return Ok(None) };
        let mut contents = vec![0; self.status().size as usize];
        draft.read_exact_at(&mut contents, 0).map_err(errno)?;
        let is_same = digest.as_ref().is_some_and(|before| *before == crate::digest::sha256(&contents));
        Ok((!is_same).then(|| (path.clone(), contents)))
    }

    fn draft(&self) -> Option<&File> {
        if let Use::Drafting { draft, .. } = &self.kind { Some(draft) } else { None }
    }

    /// A later write then fails, where it would have been lost. A draft that is mapped cannot be sealed.
    fn seal(&self) -> bool {
        let seals = SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK;
        self.draft().is_none_or(|draft| fcntl_add_seals(draft, seals).is_ok())
    }
}
