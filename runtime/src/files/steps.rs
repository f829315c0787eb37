//! The renames that an apply is made of, and how each is undone.
//!
//! Everything passes through a slot, a hidden name on the same file system. New files are written to slots, then
//! whatever is displaced is taken to slots, and then slots are put in place. Nothing is destroyed until the end,
//! so undoing needs no space and whether a step was done can be read from its slot.

use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{RenameFlags, renameat_with};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::disk::{Disk, Stamp, present};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Take {
    pub(super) path: PathBuf,
    pub(super) slot: PathBuf,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Place {
    pub(super) slot: PathBuf,
    pub(super) path: PathBuf,
    pub(super) what: Placed,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Placed {
    Moved,
    NewFolder,
    /// Or a link.
    NewFile(Stamp),
    /// Exchanged with the file that it replaces, so that a reader never finds the name missing.
    Replacement(Stamp),
}

/// Why a step could not be done or undone.
pub(crate) enum Obstacle {
    /// Someone else has changed this path.
    Conflict(PathBuf),
    /// The file system cannot exchange two names, as NFS cannot.
    NoExchange,
    Io(PathBuf, io::Error),
}

/// For `map_err`.
pub(super) fn at(path: &Path) -> impl FnOnce(io::Error) -> Obstacle {
    move |error| match error.kind() {
        io::ErrorKind::AlreadyExists | io::ErrorKind::NotFound | io::ErrorKind::DirectoryNotEmpty => {
            Obstacle::Conflict(path.to_owned())
        }
        _ => Obstacle::Io(path.to_owned(), error),
    }
}

impl Take {
    pub(super) fn run(&self, disk: &Disk) -> Result<(), Obstacle> {
        rename(disk, &self.path, &self.slot).map_err(at(&self.path))
    }

    pub(super) fn undo(&self, disk: &Disk) -> Result<(), Obstacle> {
        match disk.stamp(&self.slot).map_err(at(&self.path))? {
            Some(_) => rename(disk, &self.slot, &self.path).map_err(at(&self.path)),
            None => Ok(()),
        }
    }
}

impl Place {
    pub(super) fn run(&self, disk: &Disk) -> Result<(), Obstacle> {
        if !matches!(self.what, Placed::Replacement(_)) {
            return rename(disk, &self.slot, &self.path).map_err(at(&self.path));
        }
        match rename_with(disk, &self.slot, &self.path, RenameFlags::EXCHANGE) {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::INVAL) => Err(Obstacle::NoExchange),
            result => result.map_err(at(&self.path)),
        }
    }

    /// Safe to repeat. It never discards a file that is not exactly the one that was staged.
    pub(super) fn undo(&self, disk: &Disk) -> Result<(), Obstacle> {
        let in_slot = disk.stamp(&self.slot).map_err(at(&self.path))?;
        let was_done = match self.what {
            Placed::Replacement(new) => in_slot.is_some_and(|in_slot| in_slot.inode != new.inode),
            _ => in_slot.is_none(),
        };
        if !was_done {
            return Ok(());
        }
        match (self.what, disk.stamp(&self.path).map_err(at(&self.path))?) {
            (Placed::Replacement(_), None) => rename(disk, &self.slot, &self.path),
            (_, None) => Ok(()),
            (Placed::NewFile(new) | Placed::Replacement(new), Some(now)) if !now.is_renamed(new) => {
                return Err(Obstacle::Conflict(self.path.clone()));
            }
            (Placed::Replacement(_), _) => rename_with(disk, &self.slot, &self.path, RenameFlags::EXCHANGE),
            (Placed::NewFolder, _) => {
                disk.parent(&self.path).and_then(|(folder, name)| folder.remove_dir(name))
            }
            (Placed::NewFile(_) | Placed::Moved, _) => rename(disk, &self.path, &self.slot),
        }
        .map_err(at(&self.path))
    }
}

/// Removes whatever is left in a slot.
pub(super) fn clear(disk: &Disk, slot: &Path) -> io::Result<()> {
    let Some((folder, name)) = present(disk.parent(slot))? else { return Ok(()) };
    match present(folder.remove_file(name)) {
        Err(error) if error.kind() == io::ErrorKind::IsADirectory => folder.remove_dir_all(name),
        result => result.map(drop),
    }
}

/// Never replaces what is at `to`.
fn rename(disk: &Disk, from: &Path, to: &Path) -> io::Result<()> {
    match rename_with(disk, from, to, RenameFlags::NOREPLACE) {
        // The kernel has found `to` free before it asks a file system, such as NFS, that takes no flags.
        Err(error) if Errno::from_io_error(&error) == Some(Errno::INVAL) && disk.stamp(to)?.is_none() => {
            rename_with(disk, from, to, RenameFlags::empty())
        }
        result => result,
    }
}

fn rename_with(disk: &Disk, from: &Path, to: &Path, flags: RenameFlags) -> io::Result<()> {
    let ((from_folder, from_name), (to_folder, to_name)) = (disk.parent(from)?, disk.parent(to)?);
    Ok(renameat_with(from_folder, from_name, to_folder, to_name, flags)?)
}
