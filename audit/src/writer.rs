//! Writes commits, in turn with other processes: catching up, recovery and rotation.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::hint::Hint;
use crate::replay::{Head, Position, replay, replay_whole};
use crate::segment::{self, END_START, OPENING_LINES, Segment};
use crate::tree::{Hash, Tree};
use crate::{Checkpoint, Error, Fault, FaultKind, Receipt, Signer, blobs, folder, tail};

/// Lines that await a commit, and their leaf hashes.
#[derive(Default)]
pub(crate) struct Batch {
    pub bytes: Vec<u8>,
    pub leaves: Vec<Hash>,
}

impl Batch {
    pub fn push(&mut self, line: &[u8], leaf: Hash) {
        self.bytes.extend_from_slice(line);
        self.bytes.push(b'\n');
        self.leaves.push(leaf);
    }

    fn of(line: &[u8]) -> Self {
        let mut batch = Self::default();
        batch.push(line, Hash::leaf(line));
        batch
    }

    /// Ends the batch with its checkpoint, and returns the head as it will be once that is written.
    fn sign(&mut self, start: &Position, signer: &Signer) -> Result<Head, Error> {
        let closed = self.bytes.starts_with(END_START);
        let mut tree = start.tree.clone();
        self.leaves.iter().for_each(|leaf| tree.push(*leaf));
        let checkpoint = Checkpoint::sign(&tree, signer)?;
        let line = checkpoint.to_line()?;
        let leaf = Hash::leaf(&line);
        self.push(&line, leaf);
        tree.push(leaf);
        Ok(Head {
            position: Position { offset: start.offset + self.bytes.len() as u64, tree },
            checkpoint,
            closed,
        })
    }
}

/// One process's hold on a log. After any error it must be dropped.
pub(crate) struct Writer {
    folder: PathBuf,
    signer: Signer,
    segment_bytes: u64,
    lock: File,
    hint: Hint,
    segment: Segment,
    head: Head,
}

impl Writer {
    pub fn open(log: &Path, signer: Signer, segment_bytes: u64) -> Result<Self, Error> {
        folder::create(log)?;
        let lock = folder::open_private(&log.join(folder::LOCK))?;
        folder::uninterrupted(|| lock.lock()).map_err(Error::writing(log))?;
        folder::create(&log.join(blobs::FOLDER))?;
        folder::create(&log.join(tail::FOLDER))?;

        let last = segment::list(log)?.flatten().last();
        if last.is_none() {
            create_segment(log, &Tree::default(), &signer)?;
        }
        let segment = Segment::open_to_write(log, last.unwrap_or(0))?;
        let (tree, end) = (segment.tree_before(&signer.key)?, segment.length()?);
        let mut hint = Hint::open(log)?;
        let head = match hint.resume(&segment, end, &signer.key) {
            Some(head) => head,
            None => replay_whole(&segment, tree, end, &signer.key, |_, _| Ok(()))?,
        };

        let mut writer = Self { folder: log.to_owned(), signer, segment_bytes, lock, hint, segment, head };
        writer.in_turn(|_| Ok(()))?;
        Ok(writer)
    }

    /// Writes and syncs a batch. The receipt is that of its first line.
    pub fn commit(&mut self, batch: &mut Batch) -> Result<Receipt, Error> {
        self.in_turn(|writer| {
            if batch.leaves.is_empty() {
                // The process that wrote the last checkpoint may have died before syncing it.
                writer.sync()?;
            } else if writer.head.position.offset >= writer.segment_bytes && !writer.is_segment_fresh() {
                writer.rotate()?;
            }
            let index = writer.head.position.tree.size();
            if !batch.leaves.is_empty() {
                writer.write(batch)?;
            }
            Ok(Receipt { index, checkpoint: writer.head.checkpoint.clone() })
        })
    }

    /// Runs `work` under the lock, with the head at the true end of the log.
    fn in_turn<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T, Error>) -> Result<T, Error> {
        folder::uninterrupted(|| self.lock.lock()).map_err(Error::writing(&self.folder))?;
        let result = self.catch_up().and_then(|()| work(self));
        self.lock.unlock().map_err(Error::writing(&self.folder))?;
        result
    }

    fn catch_up(&mut self) -> Result<(), Error> {
        loop {
            let status = self.segment.file.metadata().map_err(Fault::reading(&self.segment.path))?;
            let (end, known) = (status.len(), &self.head.position);
            if end < known.offset || status.nlink() == 0 {
                return Err(self.segment.fault(self.head.checkpoint.size(), FaultKind::Shortened).into());
            }
            if end > known.offset
                && let Some(head) = replay(&self.segment, known, end, &self.signer.key, |_, _| Ok(()))?
            {
                self.head = head;
            }
            if self.head.closed {
                self.enter_next_segment()?;
            } else if end > self.head.position.offset {
                return self.recover(end);
            } else {
                return Ok(());
            }
        }
    }

    fn recover(&mut self, end: u64) -> Result<(), Error> {
        let (offset, index) = (self.head.position.offset, self.head.position.tree.size());
        tail::check_uncommitted(&self.segment, offset..end, index)?;
        let record = tail::set_aside(&self.folder, &self.segment, offset..end, index)?;
        // One byte stays until the record overwrites it, so a crash here cannot leave a clean log.
        self.segment.file.set_len(offset + 1).map_err(Error::writing(&self.segment.path))?;
        self.sync()?;
        self.write(&mut Batch::of(&record))
    }

    fn rotate(&mut self) -> Result<(), Error> {
        folder::open_private(&self.folder.join(segment::NEXT))?;
        folder::sync(&self.folder)?;
        self.write(&mut Batch::of(&[END_START, b"}"].concat()))?;
        self.enter_next_segment()
    }

    /// Follows a closed segment to its successor, which the process that closed it may not have made.
    fn enter_next_segment(&mut self) -> Result<(), Error> {
        let tree = self.head.position.tree.clone();
        if !self.folder.join(segment::name(tree.size())).exists() {
            if !self.folder.join(segment::NEXT).exists() {
                return Err(segment::missing(tree.size()).into());
            }
            self.sync()?;
            create_segment(&self.folder, &tree, &self.signer)?;
        }
        self.segment = Segment::open_to_write(&self.folder, tree.size())?;
        self.head =
            replay_whole(&self.segment, tree, self.segment.length()?, &self.signer.key, |_, _| Ok(()))?;
        Ok(())
    }

    fn write(&mut self, batch: &mut Batch) -> Result<(), Error> {
        if self.is_segment_fresh() {
            // Done here, because the process that named the segment may have died just after.
            folder::sync(&self.folder)?;
        }
        let start = &self.head.position;
        let records_end = start.offset + batch.bytes.len() as u64;
        let head = batch.sign(start, &self.signer)?;
        self.segment
            .file
            .write_all_at(&batch.bytes, start.offset)
            .map_err(Error::writing(&self.segment.path))?;
        self.sync().inspect_err(|_| {
            // The cache now shows bytes that the disk may never get, and a later sync would not say so.
            // Without their checkpoint they are a tail, which nobody builds on.
            let _ = self.segment.file.set_len(records_end);
        })?;
        self.hint.advance(start);
        self.head = head;
        Ok(())
    }

    fn sync(&self) -> Result<(), Error> {
        self.segment.file.sync_data().map_err(Error::writing(&self.segment.path))
    }

    fn is_segment_fresh(&self) -> bool {
        self.head.position.tree.size() == self.segment.first + OPENING_LINES
    }
}

/// Makes the segment that continues `tree`. It appears whole or not at all.
fn create_segment(log: &Path, tree: &Tree, signer: &Signer) -> Result<(), Error> {
    let mut batch = Batch::of(&segment::header_line(&signer.key, tree)?);
    batch.sign(&Position { offset: 0, tree: tree.clone() }, signer)?;
    let path = log.join(segment::NEXT);
    let file = folder::open_private(&path)?;
    file.write_all_at(&batch.bytes, 0)
        .and_then(|()| file.set_len(batch.bytes.len() as u64))
        .and_then(|()| file.sync_data())
        .and_then(|()| fs::rename(&path, log.join(segment::name(tree.size()))))
        .map_err(Error::writing(&path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_that_cannot_be_synced_is_not_a_commit() {
        let log = tempfile::tempdir().unwrap();
        let mut writer = Writer::open(log.path(), Signer::from_seed(&[7; 32]).unwrap(), u64::MAX).unwrap();
        // It takes every write and refuses every sync.
        writer.segment.file = File::options().write(true).open("/dev/null").unwrap().into();
        assert!(matches!(writer.write(&mut Batch::of(b"{}")), Err(Error::Write { .. })));
        assert!(writer.is_segment_fresh());
    }
}
