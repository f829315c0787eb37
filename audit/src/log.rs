//! The log as threads share it: buffered appends and group commit.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::{fmt, mem};

use jiff::Timestamp;
use parking_lot::{Condvar, Mutex};
use serde::Serialize;

use crate::batch::Batch;
use crate::sealing::Nonces;
use crate::segment::OPENING_LINES;
use crate::tree::Hash;
use crate::writer::Writer;
use crate::{
    Checkpoint, Entry, Error, Event, Progress, Pruned, SessionKeys, Settings, Signer, VerifierKey, record,
    retention,
};

/// An append that fills the buffer to this size commits it, which bounds memory and a commit's size.
const MAX_BUFFERED: usize = 256 * 1024;

/// A log open for writing. Threads share one `Log`, and processes each open their own:
/// one inherited through `fork` shares its parent's lock.
///
/// Dropping it commits what is buffered.
pub struct Log {
    /// Tells its tickets from those of the process's other logs.
    id: u64,
    folder: PathBuf,
    nonces: Nonces,
    queue: Mutex<Queue>,
    writer_returned: Condvar,
    failure: OnceLock<String>,
}

struct Queue {
    batch: Batch,
    commit: Arc<Commit>,
    /// Absent while a thread is committing, and for good after a failure.
    writer: Option<Box<Writer>>,
}

/// What becomes of one batch.
#[derive(Debug)]
struct Commit {
    log: u64,
    /// The first thread to wait for a batch commits it. The others are woken once, when it has.
    has_leader: AtomicBool,
    /// That of the batch's first line, or none if the log has failed.
    receipt: OnceLock<Option<Receipt>>,
}

/// A record that is buffered, and not known to be on disk until [`Log::commit`] says so.
#[derive(Debug)]
pub struct Ticket {
    commit: Arc<Commit>,
    place_in_batch: u64,
}

/// Evidence that a record is on disk.
#[derive(Clone, Debug, Serialize)]
pub struct Receipt {
    /// The record's index in the log.
    pub index: u64,
    /// A synced checkpoint that covers it.
    pub checkpoint: Checkpoint,
}

impl Log {
    /// Opens the log in `folder`, making it if need be, and sets aside any torn or unsigned tail.
    pub fn open(folder: &Path, signer: Signer) -> Result<Self, Error> {
        Self::open_with(folder, signer, Settings::default())
    }

    /// As [`open`](Self::open), with other settings.
    pub fn open_with(folder: &Path, signer: Signer, settings: Settings) -> Result<Self, Error> {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        let id = OPENED.fetch_add(1, Ordering::Relaxed);
        let folder = std::path::absolute(folder).map_err(Error::writing(folder))?;
        let writer = Some(Box::new(Writer::open(&folder, signer, settings)?));
        let queue = Mutex::new(Queue { batch: Batch::default(), commit: Commit::of(id), writer });
        Ok(Self {
            id,
            folder,
            nonces: Nonces::new()?,
            queue,
            writer_returned: Condvar::new(),
            failure: OnceLock::new(),
        })
    }

    /// Buffers a record. An entry with paths or contents needs `keys`: they are never stored in the clear.
    ///
    /// It touches the disk only for a payload over 16 KiB, or when 256 KiB of records await a commit.
    pub fn append(&self, entry: &Entry, keys: Option<&SessionKeys>) -> Result<Ticket, Error> {
        self.check_healthy()?;
        let line = record::encode(&self.folder, entry, keys, &self.nonces).inspect_err(|error| {
            if matches!(error, Error::Write { .. }) {
                self.poison(error);
            }
        })?;
        let leaf = Hash::leaf(&line);

        let mut queue = self.queue.lock();
        let ticket = queue.next_ticket();
        queue.batch.push(&line, leaf);
        if queue.batch.bytes.len() >= MAX_BUFFERED {
            drop(queue);
            self.await_commit(&ticket)?;
        }
        Ok(ticket)
    }

    /// Returns once the record, and so every one appended here before it, is synced under a checkpoint.
    pub fn commit(&self, ticket: Ticket) -> Result<Receipt, Error> {
        if ticket.commit.log == self.id { self.await_commit(&ticket) } else { Err(Error::ForeignTicket) }
    }

    /// Commits what is buffered, and returns the latest checkpoint of any process, if there are records.
    pub fn checkpoint(&self) -> Result<Option<Checkpoint>, Error> {
        let ticket = self.queue.lock().next_ticket();
        let Receipt { checkpoint, .. } = self.await_commit(&ticket)?;
        Ok((checkpoint.size() > OPENING_LINES).then_some(checkpoint))
    }

    /// Has `next` sign the log from now on, under a hand-over that the current key signs, and gives its key.
    pub fn hand_over(&self, next: Signer, caller: Option<&str>) -> Result<VerifierKey, Error> {
        self.with_writer(|_| (), |writer, ()| writer.hand_over(next, caller))?
    }

    /// Starts a new segment if the current one's first record is older than this, since only closed ones are pruned.
    pub fn close_segment(&self, if_begun_before: Timestamp) -> Result<bool, Error> {
        self.with_writer(|_| (), |writer, ()| writer.close_segment(if_begun_before))
    }

    /// Drops the records of the oldest segments, as far as all of them are older than this, and records that first.
    ///
    /// The open segment is closed if it began before then. Leaf hashes stay, so every checkpoint can still be compared. A segment that does not verify stops it.
    pub fn prune(
        &self,
        older_than: Timestamp,
        caller: Option<&str>,
        progress: Progress,
    ) -> Result<Pruned, Error> {
        self.close_segment(older_than)?;
        retention::prune(
            &self.folder,
            older_than,
            |before| self.record(&Entry { caller, ..Entry::new(Event::Retention { before }) }).map(drop),
            progress,
        )
    }

    /// Appends and commits an entry that has no paths or contents.
    pub fn record(&self, entry: &Entry) -> Result<Receipt, Error> {
        self.commit(self.append(entry, None)?)
    }

    /// Fails once a write or a sync has failed. Only opening the log again clears that.
    pub fn check_healthy(&self) -> Result<(), Error> {
        self.failure.get().map_or(Ok(()), |cause| Err(Error::Poisoned(cause.clone())))
    }

    fn await_commit(&self, Ticket { commit, place_in_batch }: &Ticket) -> Result<Receipt, Error> {
        if !commit.has_leader.swap(true, Ordering::Relaxed) {
            let take_batch = |queue: &mut Queue| {
                queue.commit = Commit::of(self.id);
                let next = Batch::with_room_for(&queue.batch);
                mem::replace(&mut queue.batch, next)
            };
            let committed = self.with_writer(take_batch, |writer, mut batch| writer.commit(&mut batch));
            commit.receipt.get_or_init(|| committed.as_ref().ok().cloned());
            committed?;
        }
        let stopped = || Error::Poisoned(self.failure.get().cloned().unwrap_or_default());
        let first = commit.receipt.wait().as_ref().ok_or_else(stopped)?;
        Ok(Receipt { index: first.index + place_in_batch, checkpoint: first.checkpoint.clone() })
    }

    /// Waits for the writer, and works with it while others append. It does not come back from a failure.
    fn with_writer<P, T>(
        &self,
        prepare: impl FnOnce(&mut Queue) -> P,
        work: impl FnOnce(&mut Writer, P) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut queue = self.queue.lock();
        self.writer_returned
            .wait_while(&mut queue, |queue| queue.writer.is_none() && self.failure.get().is_none());
        self.check_healthy()?;
        let (mut writer, prepared) =
            (queue.writer.take().ok_or(Error::Internal("write"))?, prepare(&mut queue));
        drop(queue);
        let result = work(&mut writer, prepared).inspect_err(|error| self.poison(error));
        // Waking a thread under the lock could have it take the core, and all who append wait for that.
        self.queue.lock().writer = result.is_ok().then_some(writer);
        self.writer_returned.notify_all();
        result
    }

    fn poison(&self, error: &Error) {
        self.failure.get_or_init(|| error.to_string());
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        if !self.queue.get_mut().batch.leaves.is_empty() {
            // Nobody was told that these records are on disk, so a failure breaks no promise.
            let _ = self.checkpoint();
        }
    }
}

impl fmt::Debug for Log {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Log").field("folder", &self.folder).finish_non_exhaustive()
    }
}

impl Queue {
    fn next_ticket(&self) -> Ticket {
        Ticket { commit: self.commit.clone(), place_in_batch: self.batch.leaves.len() as u64 }
    }
}

impl Commit {
    fn of(log: u64) -> Arc<Self> {
        Arc::new(Self { log, has_leader: false.into(), receipt: OnceLock::new() })
    }
}
