//! The only way to a user's file: from a folder handle, downwards, through no link at all.
//!
//! Links are followed by name beforehand, and the result is judged. So a link that is swapped in later makes the
//! open fail, and cannot lead to a file that was never judged.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cap_std::fs::Dir;
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use serde::{Deserialize, Serialize};

use super::names::inside;
use crate::error::Error;
use crate::sandbox::protocol::Kind;

pub(crate) struct Root {
    pub(crate) path: PathBuf,
    pub(crate) handle: Dir,
    pub(crate) writable: bool,
}

/// The folders that the policy's grants lie in, outermost first.
pub(crate) struct Disk {
    pub(crate) roots: Vec<Root>,
}

/// Enough of a file's state to tell that someone has changed it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub(crate) inode: u64,
    size: u64,
    modified: (i64, i64),
    changed: (i64, i64),
}

impl Stamp {
    pub(crate) fn of(metadata: &Metadata) -> Self {
        let (modified, changed) =
            ((metadata.mtime(), metadata.mtime_nsec()), (metadata.ctime(), metadata.ctime_nsec()));
        Self { inode: metadata.ino(), size: metadata.size(), modified, changed }
    }

    /// When the file last changed, from 1970. No program can set that.
    pub(crate) fn changed(self) -> Option<Duration> {
        Some(Duration::new(self.changed.0.try_into().ok()?, self.changed.1.try_into().ok()?))
    }

    /// A rename sets the change time, so this leaves it out.
    pub(crate) fn is_renamed(self, before: Self) -> bool {
        Self { changed: before.changed, ..self } == before
    }
}

impl Disk {
    /// Each folder must be canonical, and comes with whether anything in it may be changed.
    pub(crate) fn open(mut folders: Vec<(PathBuf, bool)>) -> io::Result<Self> {
        folders.sort();
        folders.dedup();
        let open = |(path, writable): (PathBuf, bool)| {
            Ok(Root { handle: Dir::open_ambient_dir(&path, cap_std::ambient_authority())?, path, writable })
        };
        Ok(Self { roots: folders.into_iter().map(open).collect::<io::Result<_>>()? })
    }

    /// For putting right what an earlier policy granted.
    pub(crate) fn everywhere() -> Result<Self, Error> {
        Self::open(vec![("/".into(), true)]).map_err(Error::io("open", Path::new("/")))
    }

    /// The outermost root that holds `path`, and the rest of the path.
    pub(crate) fn root_of<'p>(&self, path: &'p Path) -> Option<(&Root, &'p Path)> {
        self.roots.iter().find_map(|root| Some((root, inside(path, &root.path)?)))
    }

    /// Of a link itself, and `None` if nothing is there.
    pub(crate) fn metadata(&self, path: &Path) -> io::Result<Option<Metadata>> {
        present(self.open_beneath(path, OFlags::PATH | OFlags::NOFOLLOW).and_then(|handle| handle.metadata()))
    }

    pub(crate) fn stamp(&self, path: &Path) -> io::Result<Option<Stamp>> {
        Ok(self.metadata(path)?.as_ref().map(Stamp::of))
    }

    /// Opens a regular file to read. Look at its kind first, as merely opening a device can have an effect.
    pub(crate) fn open_file(&self, path: &Path) -> io::Result<(File, Metadata)> {
        let file = self.open_beneath(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(not_a_file(kind_of(metadata.file_type())));
        }
        Ok((file, metadata))
    }

    pub(crate) fn sync_folder(&self, path: &Path) -> io::Result<()> {
        self.open_folder(path)?.sync_all()
    }

    pub(crate) fn open_folder(&self, path: &Path) -> io::Result<File> {
        self.open_beneath(path, OFlags::RDONLY | OFlags::DIRECTORY)
    }

    /// The folder that holds `path`, and its name there.
    pub(crate) fn parent<'p>(&self, path: &'p Path) -> io::Result<(Dir, &'p OsStr)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidFilename)?;
        Ok((self.folder(parent)?, name))
    }

    pub(crate) fn list(&self, path: &Path) -> io::Result<Vec<(OsString, Kind)>> {
        let entry = |entry: io::Result<cap_std::fs::DirEntry>| {
            let entry = entry?;
            let mut file_type = entry.file_type()?;
            if file_type == cap_std::fs::FileType::unknown() {
                file_type = entry.metadata()?.file_type();
            }
            Ok((entry.file_name(), kind(file_type.is_file(), file_type.is_dir(), file_type.is_symlink())))
        };
        self.folder(path)?.entries()?.map(entry).collect()
    }

    fn folder(&self, path: &Path) -> io::Result<Dir> {
        self.open_beneath(path, OFlags::PATH | OFlags::DIRECTORY).map(Dir::from_std_file)
    }

    /// cap-std would follow a link that stays inside the root, which may still lead to a blocked file.
    fn open_beneath(&self, path: &Path, flags: OFlags) -> io::Result<File> {
        let (root, rest) = self.root_of(path).ok_or(io::ErrorKind::PermissionDenied)?;
        let rest = if rest.as_os_str().is_empty() { Path::new(".") } else { rest };
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        Ok(openat2(&root.handle, rest, flags | OFlags::CLOEXEC, Mode::empty(), resolve)?.into())
    }
}

/// Turns "nothing is there" from an error into `None`.
pub(crate) fn present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            Ok(None)
        }
        result => result.map(Some),
    }
}

pub(crate) fn kind_of(file_type: std::fs::FileType) -> Kind {
    kind(file_type.is_file(), file_type.is_dir(), file_type.is_symlink())
}

fn kind(file: bool, folder: bool, link: bool) -> Kind {
    match (file, folder, link) {
        (true, ..) => Kind::File,
        (_, true, _) => Kind::Folder,
        (.., true) => Kind::Link,
        _ => Kind::Other,
    }
}

pub(crate) fn not_a_file(kind: Kind) -> io::Error {
    match kind {
        Kind::Folder => io::ErrorKind::IsADirectory.into(),
        _ => io::Error::new(io::ErrorKind::Unsupported, "it is a FIFO, a socket or a device"),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_link_swapped_in_after_judging_is_not_followed_even_inside_the_root() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        fs::create_dir(root.join("secret")).unwrap();
        fs::write(root.join("secret/key"), "k").unwrap();
        symlink("secret", root.join("folder")).unwrap();
        symlink("secret/key", root.join("file")).unwrap();
        let disk = Disk::open(vec![(root.clone(), true)]).unwrap();

        assert!(disk.open_file(&root.join("secret/key")).is_ok());
        assert!(disk.open_file(&root.join("file")).is_err());
        assert!(disk.open_file(&root.join("folder/key")).is_err());
        assert!(disk.list(&root.join("folder")).is_err());
        assert!(disk.parent(&root.join("folder/new")).is_err());
    }
}
