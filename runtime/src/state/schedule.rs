//! When publishing and pruning were last tried, so that all of a log's processes keep one schedule.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::publishing::Trouble;
use super::{State, read_versioned, versioned};
use crate::error::Error;
use crate::private_folder;

const LOCK: &str = "schedule.lock";

/// One process's turn at the schedule. No other publishes or prunes until it is dropped.
pub(crate) struct Schedule {
    file: PathBuf,
    stored: Stored,
    _turn: File,
}

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    tasks: BTreeMap<String, Task>,
}

/// Publishing to one destination, or pruning.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Task {
    pub(super) tried: Option<Timestamp>,
    /// The size and root of the last checkpoint that it took.
    pub(super) published: Option<(u64, String)>,
    /// What the log last said of it.
    pub(super) trouble: Option<Trouble>,
}

impl State {
    /// Waits for this process's turn.
    pub(crate) fn schedule(&self) -> Result<Schedule, Error> {
        self.read_schedule(self.lock(LOCK)?)
    }

    /// Gives nothing while another process is at work.
    pub(crate) fn schedule_if_free(&self) -> Result<Option<Schedule>, Error> {
        let turn = self.lock_file(LOCK)?;
        match turn.try_lock() {
            Ok(()) => self.read_schedule(turn).map(Some),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(Error::io("lock", &self.folder.join(LOCK))(cause)),
        }
    }

    fn read_schedule(&self, turn: File) -> Result<Schedule, Error> {
        let file = self.folder.join("schedule.json");
        let stored = match read_versioned(&file) {
            // Without it everything is due, which is better than that nothing is ever published.
            Err(Error::Io { .. }) => None,
            read => read?,
        };
        Ok(Schedule { file, stored: stored.unwrap_or_default(), _turn: turn })
    }
}

impl Schedule {
    pub(super) fn task(&mut self, id: String) -> &mut Task {
        self.stored.tasks.entry(id).or_default()
    }

    pub(super) fn save(&self) -> Result<(), Error> {
        private_folder::replace(&self.file, &versioned(&self.stored)).map_err(Error::io("write", &self.file))
    }
}

impl Task {
    /// A try that lies in the future means that the clock was set back, which must not put the next one off.
    pub(super) fn is_due(&self, every: Duration) -> bool {
        let since =
            self.tried.and_then(|tried| Duration::try_from(Timestamp::now().duration_since(tried)).ok());
        since.is_none_or(|since| since >= every)
    }
}
