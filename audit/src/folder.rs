//! The log's folder: private files, durable names, and the lock that processes share.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use crate::{Error, Fault};

pub(crate) const LOCK: &str = "lock";

/// How the name of a file starts until it is whole.
pub(crate) const DRAFT: &str = ".draft-";

/// Makes a folder, and those above it, for the owner alone.
pub(crate) fn create(folder: &Path) -> Result<(), Error> {
    if folder.is_dir() {
        return Ok(());
    }
    let parent = folder.parent().unwrap_or(folder);
    if parent != folder {
        create(parent)?;
    }
    DirBuilder::new().mode(0o700).recursive(true).create(folder).map_err(Error::writing(folder))?;
    sync(parent)
}

/// Makes the names in a folder durable.
pub(crate) fn sync(folder: &Path) -> Result<(), Error> {
    File::open(folder).and_then(|handle| handle.sync_all()).map_err(Error::writing(folder))
}

/// Opens a file to read and write, making it for the owner alone if it is absent.
pub(crate) fn open_private(path: &Path) -> Result<File, Error> {
    let opened = File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path);
    opened.map_err(Error::writing(path))
}

/// Writes a file and makes it and its name durable. The name must determine the content.
pub(crate) fn store(folder: &Path, name: &str, mut content: impl Read) -> Result<(), Error> {
    let path = folder.join(name);
    let mut file = open_private(&path)?;
    io::copy(&mut content, &mut file).and_then(|_| file.sync_data()).map_err(Error::writing(&path))?;
    sync(folder)
}

/// Writes a file that appears whole or not at all, and makes it durable.
pub(crate) fn replace(folder: &Path, name: &str, content: &[u8]) -> Result<(), Error> {
    let draft = tempfile::Builder::new().prefix(DRAFT).tempfile_in(folder);
    let path = folder.join(name);
    let written = draft.and_then(|mut draft| {
        draft.write_all(content)?;
        draft.as_file().sync_data()?;
        Ok(draft.persist(&path)?)
    });
    written.map_err(Error::writing(&path))?;
    sync(folder)
}

/// Removes a file, if it is there.
pub(crate) fn remove(path: &Path) -> Result<(), Error> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.map_err(Error::writing(path)),
    }
}

/// The names in a folder, sorted.
pub(crate) fn list(folder: &Path) -> Result<Vec<String>, Fault> {
    let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
    let names = fs::read_dir(folder).and_then(|entries| entries.map(name).collect());
    let mut names: Vec<String> = names.map_err(Fault::reading(folder))?;
    names.sort_unstable();
    Ok(names)
}

/// Opens a file for reading. A log from elsewhere may hold a FIFO or a device, which would never end.
pub(crate) fn open_regular(path: &Path) -> io::Result<File> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    File::open(path)
}

/// Runs `look` while no writer is in the middle of a commit. A copy of a log need not have the lock.
pub(crate) fn between_commits<T>(folder: &Path, look: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
    let _lock = lock_shared(folder, LOCK)?;
    look()
}

/// Holds a lock file, if there is one, until the result is dropped.
pub(crate) fn lock_shared(folder: &Path, name: &str) -> Result<Option<SharedLock>, Fault> {
    let path = folder.join(name);
    let lock = match open_regular(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        opened => opened.map_err(Fault::reading(&path))?,
    };
    uninterrupted(|| lock.lock_shared()).map_err(Fault::reading(&path))?;
    Ok(Some(SharedLock(lock)))
}

pub(crate) struct SharedLock(File);

impl Drop for SharedLock {
    /// Closing would not do, while a child that is being started has a copy of the descriptor.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

/// Waits for a lock through any signal that the embedding program handles.
pub(crate) fn uninterrupted(wait: impl Fn() -> io::Result<()>) -> io::Result<()> {
    loop {
        match wait() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}
