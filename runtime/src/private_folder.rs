//! Folders that only their owner may use, and files in them that appear whole or not at all.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::error::Error;

const OWNER_ONLY: u32 = 0o700;

pub(crate) fn from_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// An XDG base folder. The specification says to ignore a relative one.
pub(crate) fn xdg(variable: &str, in_home: &str) -> Option<PathBuf> {
    from_variable(variable)
        .filter(|path| path.is_absolute())
        .or_else(|| Some(std::env::home_dir()?.join(in_home)))
}

/// Makes the folder if need be, and gives its canonical path. `variable` is how the user picks another.
pub(crate) fn open(folder: &Path, variable: &str) -> Result<PathBuf, Error> {
    let unusable = |why: &dyn std::fmt::Display| {
        Error::Config(format!(
            "cannot use {}: {why}. Set {variable} to a folder of your own",
            folder.display()
        ))
    };
    create(folder).map_err(|cause| unusable(&cause))?;
    let metadata = fs::metadata(folder).map_err(|cause| unusable(&cause))?;
    if metadata.uid() != nix::unistd::geteuid().as_raw() {
        return Err(unusable(&"it belongs to another user"));
    }
    if metadata.mode() & 0o002 != 0 {
        return Err(unusable(&"everyone can write to it"));
    }
    if metadata.mode() & 0o077 != 0 {
        fs::set_permissions(folder, Permissions::from_mode(OWNER_ONLY)).map_err(|cause| unusable(&cause))?;
    }
    folder.canonicalize().map_err(|cause| unusable(&cause))
}

pub(crate) fn create(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(OWNER_ONLY).create(folder)
}

pub(crate) fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    publish(path, bytes, |file| file.persist(path))
}

/// Writes the file unless it exists, and says whether it did. Of several processes that race, one wins.
pub(crate) fn write_once(path: &Path, bytes: &[u8]) -> io::Result<bool> {
    match publish(path, bytes, |file| file.persist_noclobber(path)) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        result => result.map(|()| true),
    }
}

fn publish(
    path: &Path,
    bytes: &[u8],
    rename: impl FnOnce(NamedTempFile) -> Result<File, tempfile::PersistError>,
) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    create(folder)?;
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.as_file().sync_data()?;
    rename(file)?;
    File::open(folder)?.sync_all()
}
