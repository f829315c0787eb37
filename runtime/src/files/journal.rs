//! The journal of the apply in progress, from which a crash in the middle of one is recovered.
//!
//! It is JSON Lines, and empty between applies. An apply that reached `committed` is finished, and any other undone.

use std::collections::BTreeSet;
use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use super::disk::{Disk, present};
use super::steps::{self, Obstacle, Place, Take, at};
use crate::error::Error;
use crate::private_folder;

const VERSION: u32 = 1;
const LOCK_WAIT: Duration = Duration::from_secs(60);
const LOCK_RETRY: Duration = Duration::from_millis(1);

pub(crate) struct Journal {
    path: PathBuf,
    file: Mutex<File>,
    /// The lock is on the folder itself, so that it holds between processes with different state folders.
    workspace: File,
}

/// The journal, while this thread holds the lock on the workspace.
pub(crate) struct Locked<'j> {
    journal: &'j Journal,
    file: MutexGuard<'j, File>,
    progress: Progress,
}

/// Whose apply it is.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub(crate) call: String,
    pub(crate) caller: String,
    pub(crate) session: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Line {
    Begun {
        version: u32,
        origin: Origin,
        slots: Vec<PathBuf>,
    },
    /// The new files are in their slots, and synced.
    Prepared {
        takes: Vec<Take>,
        places: Vec<Place>,
    },
    /// Every take is done. It is cut off again once every placing has been undone, which needs no free space.
    Placing,
    Committed,
}

/// What the lines so far add up to.
#[derive(Default)]
struct Progress {
    origin: Option<Origin>,
    slots: Vec<PathBuf>,
    takes: Vec<Take>,
    places: Vec<Place>,
    /// Where the `Placing` line starts.
    placing: Option<u64>,
    committed: bool,
}

impl Journal {
    pub(crate) fn open(path: PathBuf, workspace: &Path) -> Result<Self, Error> {
        if !path.exists() {
            private_folder::write_once(&path, b"").map_err(Error::io("create", &path))?;
        }
        let file = OpenOptions::new().read(true).append(true).mode(0o600).open(&path);
        let file = Mutex::new(file.map_err(Error::io("open", &path))?);
        Ok(Self { path, file, workspace: File::open(workspace).map_err(Error::io("open", workspace))? })
    }

    /// Whether it holds an apply that no thread or process is working on. It waits for none that is.
    pub(crate) fn is_abandoned(&self) -> Result<bool, Error> {
        let Some(mut file) = self.file.try_lock() else { return Ok(false) };
        let length = file.seek(SeekFrom::End(0)).map_err(Error::io("read", &self.path))?;
        Ok(length > 0 && self.workspace.try_lock().is_ok_and(|()| self.workspace.unlock().is_ok()))
    }

    pub(crate) fn lock(&self) -> Result<Locked<'_>, Error> {
        let (file, started) = (self.file.lock(), Instant::now());
        loop {
            match self.workspace.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) if started.elapsed() < LOCK_WAIT => {
                    std::thread::sleep(LOCK_RETRY)
                }
                Err(cause) => return Err(Error::io("lock the workspace for", &self.path)(cause)),
            }
        }
        let mut locked = Locked { journal: self, file, progress: Progress::default() };
        locked.load().map_err(Error::io("read", &self.path))?;
        Ok(locked)
    }
}

impl Locked<'_> {
    /// Whose apply is in the journal, and whether it was committed.
    pub(crate) fn unfinished(&self) -> Option<(Origin, bool)> {
        Some((self.progress.origin.clone()?, self.progress.committed))
    }

    /// It is durable before the intent is, or a power cut could leave an intent that no recovery ever answers.
    pub(super) fn begin(&mut self, origin: Origin, slots: Vec<PathBuf>) -> Result<(), Obstacle> {
        self.write([Line::Begun { version: VERSION, origin, slots }])?;
        self.sync()
    }

    /// Makes the renames so far durable, and then these lines.
    pub(super) fn advance(
        &mut self,
        disk: &Disk,
        lines: impl IntoIterator<Item = Line>,
    ) -> Result<(), Obstacle> {
        self.sync_folders(disk)?;
        self.write(lines)?;
        self.sync()
    }

    /// Leaves all of the apply's changes if it was committed, and none if not. Safe to repeat after a crash.
    pub(super) fn settle(&mut self, disk: &Disk) -> Result<(), Obstacle> {
        if !self.progress.committed {
            self.undo(disk)?;
        }
        // The outcome is settled either way, so a slot that will not go is only litter.
        self.progress.slots.iter().for_each(|slot| drop(steps::clear(disk, slot)));
        Ok(())
    }

    /// Settles an apply that another process left, whatever its policy granted.
    pub(crate) fn recover(&mut self) -> Result<(), Error> {
        let everywhere = Disk::everywhere()?;
        // That process may not have synced its commit, without which no old file may be destroyed.
        self.sync().and_then(|()| self.settle(&everywhere)).map_err(|obstacle| self.stuck(obstacle))
    }

    /// Call this once the outcome is in the log.
    pub(crate) fn finish(&mut self) -> Result<(), Error> {
        self.progress = Progress::default();
        self.file.set_len(0).map_err(Error::io("empty", &self.journal.path))
    }

    /// The error for an apply that could be neither finished nor undone. Its journal stays for the next attempt.
    pub(super) fn stuck(&self, obstacle: Obstacle) -> Error {
        let action = if self.progress.committed { "sync" } else { "undo an interrupted change to" };
        match obstacle {
            Obstacle::Conflict(path) => Error::Conflict(format!(
                "cannot {action} {}, as it has been changed since. Move it elsewhere and try again",
                path.display()
            )),
            Obstacle::Io(path, cause) => Error::Io { action, path, cause },
            Obstacle::NoExchange => Error::io(action, &self.journal.path)(io::ErrorKind::Unsupported),
        }
    }

    /// A failed sync is reported only at the end, so that it does not leave the user's files half changed.
    fn undo(&mut self, disk: &Disk) -> Result<(), Obstacle> {
        let mut synced = Ok(());
        if let Some(start) = self.progress.placing {
            self.progress.places.iter().rev().try_for_each(|place| place.undo(disk))?;
            synced = self.sync_folders(disk);
            self.file.set_len(start).map_err(at(&self.journal.path))?;
            self.progress.placing = None;
            synced = synced.and(self.sync());
        }
        self.progress.takes.iter().rev().try_for_each(|take| take.undo(disk))?;
        synced.and(self.sync_folders(disk))
    }

    fn sync(&self) -> Result<(), Obstacle> {
        self.file.sync_data().map_err(at(&self.journal.path))
    }

    fn sync_folders(&self, disk: &Disk) -> Result<(), Obstacle> {
        let takes = self.progress.takes.iter().flat_map(|take| [&take.path, &take.slot]);
        let places = self.progress.places.iter().flat_map(|place| [&place.path, &place.slot]);
        let folders: BTreeSet<_> = takes.chain(places).filter_map(|path| path.parent()).collect();
        folders
            .into_iter()
            .try_for_each(|folder| present(disk.sync_folder(folder)).map(drop).map_err(at(folder)))
    }

    /// Progress moves on only with the file, so that this process and a recovery would do the same.
    fn write(&mut self, lines: impl IntoIterator<Item = Line>) -> Result<(), Obstacle> {
        for line in lines {
            let start = self.file.seek(SeekFrom::End(0)).map_err(at(&self.journal.path))?;
            // The leading line break ends whatever a failed write has left.
            let text = serde_json::to_string(&line).map(|text| format!("\n{text}")).map_err(io::Error::from);
            text.and_then(|text| self.file.write_all(text.as_bytes())).map_err(at(&self.journal.path))?;
            self.progress.add(line, start);
        }
        Ok(())
    }

    fn load(&mut self) -> io::Result<()> {
        let mut text = Vec::new();
        self.file.rewind()?;
        self.file.read_to_end(&mut text)?;
        for (start, line) in memchr::memchr_iter(b'\n', &text).zip(text.split(|byte| *byte == b'\n').skip(1))
        {
            // A line that does not parse was torn before it was synced, so nothing was done on the strength of it.
            let Ok(line) = serde_json::from_slice(line) else { continue };
            if matches!(line, Line::Begun { version, .. } if version != VERSION) {
                return Err(io::Error::other(
                    "a later version of Paperclip wrote it; recover with that version",
                ));
            }
            self.progress.add(line, start as u64);
        }
        Ok(())
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        let _ = self.journal.workspace.unlock();
    }
}

impl Progress {
    fn add(&mut self, line: Line, start: u64) {
        match line {
            Line::Begun { origin, slots, .. } => {
                *self = Self { origin: Some(origin), slots, ..Self::default() }
            }
            Line::Prepared { takes, places } => (self.takes, self.places) = (takes, places),
            Line::Placing => self.placing = Some(start),
            Line::Committed => self.committed = true,
        }
    }
}
