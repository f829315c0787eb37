//! The log as threads share it: buffered appends and group commit.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::{fmt, mem};

use jiff::Timestamp;
use parking_lot::{Condvar, Mutex, MutexGuard};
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
    folder: PathBuf,
    nonces: Nonces,
    queue: Mutex<Queue>,
    writer_returned: Condvar,
    failure: OnceLock<String>,
}

struct Queue {
    batch: Batch,
    /// Where the receipt of `batch`'s first line will go.
    receipt: Arc<OnceLock<Receipt>>,
    /// Absent while a thread is committing, and for good after a failure.
    writer: Option<Box<Writer>>,
}

/// A record that is buffered, and not known to be on disk until [`Log::commit`] says so.
#[derive(Debug)]
pub struct Ticket {
    batch_receipt: Arc<OnceLock<Receipt>>,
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
        let folder = std::path::absolute(folder).map_err(Error::writing(folder))?;
        let writer = Some(Box::new(Writer::open(&folder, signer, settings)?));
        let queue = Mutex::new(Queue { batch: Batch::default(), receipt: Arc::default(), writer });
        Ok(Self {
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
            self.await_commit(queue, &ticket)?;
        }
        Ok(ticket)
    }

    /// Returns once the record, and so every one appended here before it, is synced under a checkpoint.
    pub fn commit(&self, ticket: Ticket) -> Result<Receipt, Error> {
        ticket.receipt().map_or_else(|| self.await_commit(self.queue.lock(), &ticket), Ok)
    }

    /// Commits what is buffered, and returns the latest checkpoint of any process, if there are records.
    pub fn checkpoint(&self) -> Result<Option<Checkpoint>, Error> {
        let queue = self.queue.lock();
        let ticket = queue.next_ticket();
        let Receipt { checkpoint, .. } = self.await_commit(queue, &ticket)?;
        Ok((checkpoint.size() > OPENING_LINES).then_some(checkpoint))
    }

    /// Has `next` sign the log from now on, under a hand-over that the current key signs, and gives its key.
    pub fn hand_over(&self, next: Signer, caller: Option<&str>) -> Result<VerifierKey, Error> {
        let [old, new] = self.with_writer(|writer| writer.hand_over(next))??;
        self.record(caller, Event::Key { from: old.to_string().into(), to: new.to_string().into() })?;
        Ok(new)
    }

    /// Starts a new segment if the current one's first record is older than this, since only closed ones are pruned.
    pub fn close_segment(&self, if_begun_before: Timestamp) -> Result<bool, Error> {
        self.with_writer(|writer| writer.close_segment(if_begun_before))
    }

    /// Drops the records of the oldest segments, as far as all of them are older than this, and records that first.
    ///
    /// Their leaf hashes stay, so every checkpoint can still be compared. A segment that does not verify stops it.
    pub fn prune(
        &self,
        older_than: Timestamp,
        caller: Option<&str>,
        progress: Progress,
    ) -> Result<Pruned, Error> {
        retention::prune(
            &self.folder,
            older_than,
            |before| self.record(caller, Event::Retention { before }),
            progress,
        )
    }

    /// Fails once a write or a sync has failed. Only opening the log again clears that.
    pub fn check_healthy(&self) -> Result<(), Error> {
        self.failure.get().map_or(Ok(()), |cause| Err(Error::Poisoned(cause.clone())))
    }

    fn record(&self, caller: Option<&str>, event: Event) -> Result<(), Error> {
        self.commit(self.append(&Entry { caller, ..Entry::new(event) }, None)?).map(drop)
    }

    /// Lends the writer out between commits.
    fn with_writer<T>(&self, work: impl FnOnce(&mut Writer) -> Result<T, Error>) -> Result<T, Error> {
        let mut queue = self.queue.lock();
        loop {
            self.check_healthy()?;
            match queue.writer.take() {
                Some(writer) => return self.lend(&mut queue, writer, work),
                None => self.writer_returned.wait(&mut queue),
            }
        }
    }

    /// Whichever waiting thread finds the writer free commits for all of them.
    fn await_commit(&self, mut queue: MutexGuard<Queue>, ticket: &Ticket) -> Result<Receipt, Error> {
        loop {
            if let Some(receipt) = ticket.receipt() {
                return Ok(receipt);
            }
            self.check_healthy()?;
            if queue.writer.is_some() && !Arc::ptr_eq(&queue.receipt, &ticket.batch_receipt) {
                return Err(Error::ForeignTicket);
            }
            match queue.writer.take() {
                Some(writer) => self.lead(&mut queue, writer)?,
                None => self.writer_returned.wait(&mut queue),
            }
        }
    }

    fn lead(&self, queue: &mut MutexGuard<Queue>, writer: Box<Writer>) -> Result<(), Error> {
        let (mut batch, slot) =
            (mem::replace(&mut queue.batch, Batch::with_room()), mem::take(&mut queue.receipt));
        let receipt = self.lend(queue, writer, |writer| writer.commit(&mut batch))?;
        slot.get_or_init(|| receipt);
        Ok(())
    }

    /// Others may append meanwhile. The writer does not come back from a failure.
    fn lend<T>(
        &self,
        queue: &mut MutexGuard<Queue>,
        mut writer: Box<Writer>,
        work: impl FnOnce(&mut Writer) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let result = MutexGuard::unlocked(queue, || work(&mut writer));
        self.writer_returned.notify_all();
        let value = result.inspect_err(|error| self.poison(error))?;
        queue.writer = Some(writer);
        Ok(value)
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
        Ticket { batch_receipt: self.receipt.clone(), place_in_batch: self.batch.leaves.len() as u64 }
    }
}

impl Ticket {
    fn receipt(&self) -> Option<Receipt> {
        let first = self.batch_receipt.get()?;
        Some(Receipt { index: first.index + self.place_in_batch, checkpoint: first.checkpoint.clone() })
    }
}
