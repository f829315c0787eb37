//! The files as a call sees them: the disk, under any layers of changes that have not been applied.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::disk::{Disk, Stamp, kind_of, not_a_file, present};
use super::layer::{Layer, Location, Permissions, Staged};
use crate::sandbox::protocol::Kind;

#[derive(Clone, Copy)]
pub(crate) struct Tree<'a> {
    pub(super) disk: &'a Disk,
    /// In a preview, the changes of the plan's earlier calls.
    earlier: Option<&'a Layer>,
    own: Option<&'a Layer>,
}

/// What is at a path.
#[derive(Clone)]
pub(super) enum Entry<'a> {
    Disk(Metadata),
    Staged(&'a Staged),
}

/// A regular file, open to read.
pub(super) enum Opened<'a> {
    Disk(File, Metadata),
    Staged(&'a [u8]),
}

impl<'a> Tree<'a> {
    pub(crate) fn new(disk: &'a Disk, earlier: Option<&'a Layer>) -> Self {
        Self { disk, earlier, own: None }
    }

    pub(super) fn under(self, own: &'a Layer) -> Self {
        Self { own: Some(own), ..self }
    }

    pub(super) fn entry(self, path: &Path) -> io::Result<Option<Entry<'a>>> {
        match self.find(path) {
            Ok(on_disk) => Ok(self.disk.metadata(&on_disk)?.map(Entry::Disk)),
            Err(staged) => Ok(staged.map(Entry::Staged)),
        }
    }

    /// A link may lead through any folder, so this and `read_link` go by name rather than through a handle.
    pub(super) fn kind(self, path: &Path) -> io::Result<Option<Kind>> {
        match self.find(path) {
            Ok(on_disk) => Ok(present(fs::symlink_metadata(on_disk))?.map(|it| kind_of(it.file_type()))),
            Err(staged) => Ok(staged.map(|staged| Entry::Staged(staged).kind())),
        }
    }

    pub(super) fn read_link(self, path: &Path) -> io::Result<PathBuf> {
        match self.find(path) {
            Ok(on_disk) => fs::read_link(on_disk),
            Err(Some(Staged::Link(target))) => Ok(target.clone()),
            Err(_) => Err(io::ErrorKind::InvalidInput.into()),
        }
    }

    pub(super) fn open(self, path: &Path) -> io::Result<Opened<'a>> {
        match self.find(path) {
            Ok(on_disk) => self.disk.open_file(&on_disk).map(|(file, metadata)| Opened::Disk(file, metadata)),
            Err(Some(Staged::File(bytes, _))) => Ok(Opened::Staged(bytes)),
            Err(Some(other)) => Err(not_a_file(Entry::Staged(other).kind())),
            Err(None) => Err(io::ErrorKind::NotFound.into()),
        }
    }

    /// A regular file's contents, up to `size` bytes.
    pub(super) fn read(self, path: &Path, size: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(usize::try_from(size).unwrap_or_default());
        self.open(path)?.take(size).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// Everything in a folder, hidden from the call or not, sorted by name.
    pub(super) fn list(self, folder: &Path) -> io::Result<BTreeMap<OsString, Kind>> {
        let Some((top, below)) = self.peel() else {
            return Ok(self.disk.list(folder)?.into_iter().collect());
        };
        let mut entries = match top.locate(folder.into()) {
            Location::Below(path) => below.list(&path)?,
            Location::Staged(Staged::Folder(_)) => BTreeMap::new(),
            Location::Staged(_) => return Err(io::ErrorKind::NotADirectory.into()),
            Location::Missing => {
                let nearest = folder.ancestors().find_map(|above| self.kind(above).ok().flatten());
                let in_a_file = nearest == Some(Kind::File);
                return Err(
                    if in_a_file { io::ErrorKind::NotADirectory } else { io::ErrorKind::NotFound }.into()
                );
            }
        };
        for path in top.inside(folder).filter(|path| path.parent() == Some(folder)) {
            let name = path.file_name().unwrap_or_default();
            match self.kind(path)? {
                Some(kind) => entries.insert(name.to_owned(), kind),
                None => entries.remove(name),
            };
        }
        Ok(entries)
    }

    /// The path on the disk that shows at `path`, or else what is staged there, if anything.
    pub(super) fn find<'p>(self, path: &'p Path) -> Result<Cow<'p, Path>, Option<&'a Staged>> {
        let mut path = Cow::from(path);
        for layer in self.own.into_iter().chain(self.earlier) {
            path = match layer.locate(path) {
                Location::Below(path) => path,
                Location::Staged(staged) => return Err(Some(staged)),
                Location::Missing => return Err(None),
            };
        }
        Ok(path)
    }

    /// The top layer, and the tree below it.
    fn peel(self) -> Option<(&'a Layer, Self)> {
        match self.own {
            Some(own) => Some((own, Self { own: None, ..self })),
            None => self.earlier.map(|earlier| (earlier, Self { earlier: None, ..self })),
        }
    }
}

impl Entry<'_> {
    pub(super) fn kind(&self) -> Kind {
        match self {
            Self::Disk(found) => kind_of(found.file_type()),
            Self::Staged(Staged::File(..)) => Kind::File,
            Self::Staged(Staged::Folder(_)) => Kind::Folder,
            Self::Staged(Staged::Link(_)) => Kind::Link,
        }
    }

    pub(super) fn size(&self) -> u64 {
        match self {
            Self::Disk(found) => found.size(),
            Self::Staged(staged) => staged.size(),
        }
    }

    pub(super) fn stamp(&self) -> Stamp {
        self.on_disk().map(Stamp::of).unwrap_or_default()
    }

    pub(super) fn permissions(&self) -> Option<Permissions> {
        match self {
            // As when a file is written in place, the set-id bits do not survive.
            Self::Disk(found) => {
                let mode = found.mode() & if found.is_dir() { 0o3777 } else { 0o777 };
                Some(Permissions { mode, user: found.uid(), group: found.gid() })
            }
            Self::Staged(Staged::File(_, kept) | Staged::Folder(kept)) => *kept,
            Self::Staged(Staged::Link(_)) => None,
        }
    }

    pub(super) fn on_disk(&self) -> Option<&Metadata> {
        if let Self::Disk(found) = self { Some(found) } else { None }
    }
}

impl Read for Opened<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Disk(file, _) => file.read(buffer),
            Self::Staged(bytes) => bytes.read(buffer),
        }
    }
}
