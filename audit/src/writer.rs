//! Writes commits, in turn with other processes: catching up, recovery and rotation.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde_json::json;

use crate::ahead::{self, Ahead};
use crate::batch::Batch;
use crate::hint::Hint;
use crate::index::{Indexer, marks};
use crate::read::SegmentRecords;
use crate::replay::{Head, Position, replay, replay_whole};
use crate::sealing::Nonces;
use crate::segment::{self, OPENING_LINES, Segment};
use crate::tree::{Hash, Tree};
use crate::{Entry, Error, Event, Fault, FaultKind, Receipt, Settings, Signer, VerifierKey};
use crate::{blobs, closing, folder, record, retention, tail};

/// Setting up the write-ahead file pays only in a process that keeps committing.
const COMMITS_BEFORE_WRITING_AHEAD: u64 = 16;

/// One process's hold on a log. After any error it must be dropped.
pub(crate) struct Writer {
    folder: PathBuf,
    signer: Signer,
    settings: Settings,
    indexer: Indexer,
    lock: File,
    hint: Hint,
    segment: Segment,
    head: Head,
    ahead: Option<Ahead>,
    commits: u64,
    /// The tree's size after this process's last commit. Another process may have died before syncing its own.
    durable_size: u64,
    /// Whether some commit is durable only in the write-ahead file.
    segment_lags: bool,
}

impl Writer {
    pub fn open(log: &Path, signer: Signer, settings: Settings) -> Result<Self, Error> {
        folder::create(log)?;
        let lock = folder::open_private(&log.join(folder::LOCK))?;
        folder::uninterrupted(|| lock.lock()).map_err(Error::writing(log))?;
        folder::create(&log.join(blobs::FOLDER))?;
        folder::create(&log.join(tail::FOLDER))?;

        let last = segment::list(log)?.into_iter().flatten().last();
        if last.is_none() {
            folder::open_private(&log.join(retention::LOCK))?;
            create_segment(log, &Tree::default(), &signer)?;
        }
        let segment = Segment::open_to_write(log, last.unwrap_or(0))?;
        let ((key, tree), end) = (segment.header()?, ahead::length_before_hole(log, &segment)?);
        let signer = settings.signer_for(&key, signer, &segment)?;
        let mut hint = Hint::open(log)?;
        let head = match hint.resume(&segment, end, &signer.key) {
            Some(head) => head,
            None => replay_whole(&segment, tree, end, &signer.key, |_, _| Ok(()))?,
        };

        let (folder, ahead, commits, durable_size, segment_lags) = (log.to_owned(), None, 0, 0, false);
        let mut writer = Self {
            folder,
            signer,
            settings,
            indexer: Indexer::default(),
            lock,
            hint,
            segment,
            head,
            ahead,
            commits,
            durable_size,
            segment_lags,
        };
        let restored = writer.restore(end)?;
        writer.in_turn(|writer| restored.map_or(Ok(()), |record| writer.write(&mut Batch::of(&record))))?;
        Ok(writer)
    }

    /// Writes and syncs a batch. The receipt is that of its first line.
    pub fn commit(&mut self, batch: &mut Batch) -> Result<Receipt, Error> {
        self.in_turn(|writer| {
            if batch.leaves.is_empty() {
                // The process that wrote the last checkpoint may have died before syncing it.
                writer.sync()?;
            } else if writer.head.position.offset >= writer.settings.segment_bytes
                && !writer.is_segment_fresh()
            {
                writer.rotate(Batch::default(), writer.signer.clone())?;
            }
            let index = writer.head.position.tree.size();
            if !batch.leaves.is_empty() {
                writer.write(batch)?;
            }
            Ok(Receipt { index, checkpoint: writer.head.checkpoint.clone() })
        })
    }

    /// Passes the log to `next`, and gives its key. The inner error has changed nothing.
    pub fn hand_over(
        &mut self,
        next: Signer,
        caller: Option<&str>,
    ) -> Result<Result<VerifierKey, Error>, Error> {
        self.in_turn(|writer| {
            let (old, next) = (&writer.signer.key, next.named(writer.signer.key.name()));
            // A key that cannot sign would end the log.
            let tried = if next.holds(old) { Err(Error::SameKey) } else { next.sign("paperclip trial v1\n") };
            if let Err(error) = tried {
                return Ok(Err(error));
            }
            let event = Event::Key { from: old.to_string().into(), to: next.key.to_string().into() };
            let record = record::encode(
                &writer.folder,
                &Entry { caller, ..Entry::new(event) },
                None,
                &Nonces::new()?,
            )?;
            writer.rotate(Batch::of(&record), next).map(|()| Ok(writer.signer.key.clone()))
        })
    }

    /// Starts a new segment, if this one's first record is older than `time`.
    pub fn close_segment(&mut self, time: Timestamp) -> Result<bool, Error> {
        self.in_turn(|writer| {
            let (log, end) = (writer.folder.as_path().into(), writer.head.position.offset);
            let first = SegmentRecords::open(log, writer.segment.clone(), end, 0)?.next();
            let is_due = first.is_some_and(|first| first.is_ok_and(|first| first.time < time));
            if is_due {
                writer.rotate(Batch::default(), writer.signer.clone()).map(|()| true)
            } else {
                Ok(false)
            }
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
            let (end, names) =
                length_and_names(&self.segment.file).map_err(Fault::reading(&self.segment.path))?;
            let known = &self.head.position;
            let is_pruned = || segment::is_pruned(&self.folder, self.segment.first);
            if end < known.offset || (names == 0 && !is_pruned()) {
                return Err(self.segment.fault(self.head.checkpoint.size(), FaultKind::Shortened).into());
            }
            if end > known.offset
                && let Some(head) = replay(&self.segment, known, end, &self.signer.key, |_, _| Ok(()))?
            {
                self.head = head;
            }
            if let Some(key) = self.head.next_key.clone() {
                self.enter_next_segment(&key)?;
            } else if end > self.head.position.offset {
                return self.recover(end);
            } else {
                return Ok(());
            }
        }
    }

    /// Puts back the commits that a power cut left only in the write-ahead file, and gives the record of that.
    fn restore(&self, intact: u64) -> Result<Option<Vec<u8>>, Error> {
        let (head, segment) = (&self.head.position, &self.segment);
        let commits = ahead::commits_after(&self.folder, segment, head, &self.signer.key)?;
        let (mut kept, mut tail) =
            (Vec::new(), segment.bytes(head.offset..intact).take(commits.len() as u64));
        tail.read_to_end(&mut kept).map_err(Fault::reading(&segment.path))?;
        // A power cut loses bytes and changes none. Other damage is not ours to paper over.
        if commits.is_empty() || !commits.starts_with(&kept) {
            return Ok(None);
        }
        segment.file.write_all_at(&commits, head.offset).map_err(Error::writing(&segment.path))?;
        self.sync()?;
        let record = json!({ "type": "recovery", "action": "commits-restored", "from": head.tree.size() });
        record::encode_own(&self.folder, record).map(Some)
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

    /// Closes the segment after `last_records`, in one commit with them, and starts one that `next` signs.
    fn rotate(&mut self, mut last_records: Batch, next: Signer) -> Result<(), Error> {
        let line = closing::line(&self.signer, Some(&next.key).filter(|key| **key != self.signer.key))?;
        last_records.push(&line, Hash::leaf(&line));
        folder::open_private(&self.folder.join(segment::NEXT))?;
        folder::sync(&self.folder)?;
        self.write(&mut Batch { next_key: Some(next.key.clone()), ..last_records })?;
        self.signer = next;
        ahead::clear(&self.folder);
        self.enter_next_segment(&self.signer.key.clone())?;
        self.indexer.catch_up(&self.folder);
        Ok(())
    }

    /// Follows a closed segment to its successor, which the process that closed it may not have made.
    fn enter_next_segment(&mut self, key: &VerifierKey) -> Result<(), Error> {
        let tree = self.head.position.tree.clone();
        if !segment::exists(&self.folder, tree.size()) {
            if !self.folder.join(segment::NEXT).exists() {
                return Err(segment::missing(tree.size()).into());
            }
            self.sync()?;
            self.signer = self.settings.signer_for(key, self.signer.clone(), &self.segment)?;
            create_segment(&self.folder, &tree, &self.signer)?;
        }
        self.segment = Segment::open_to_write(&self.folder, tree.size())?;
        self.head = replay_whole(&self.segment, tree, self.segment.length()?, key, |_, _| Ok(()))?;
        // A writer that has slept through several hand-overs has no need of the keys between.
        if self.head.next_key.is_none() {
            self.signer = self.settings.signer_for(key, self.signer.clone(), &self.segment)?;
        }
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
        self.commits += 1;
        if self.commits == COMMITS_BEFORE_WRITING_AHEAD {
            // Without it, commits are only slower.
            self.ahead = Ahead::create(&self.folder).ok();
        }
        let follows_own = self.durable_size == start.tree.size();
        let fits = follows_own && head.next_key.is_none() && Ahead::can_hold(start.offset, &batch.bytes);
        let ahead = self.ahead.as_ref().filter(|_| fits);
        ahead.map_or_else(|| self.sync(), |ahead| ahead.sync(start.offset, &batch.bytes)).inspect_err(
            |_| {
                // The cache now shows bytes that the disk may never get, and a later sync would not say so.
                // Without their checkpoint they are a tail, which nobody builds on.
                let _ = self.segment.file.set_len(records_end);
            },
        )?;
        self.segment_lags = ahead.is_some();
        if !self.segment_lags {
            self.hint.advance(start);
            marks::note(&self.folder, self.segment.first, start, head.position.offset);
        }
        self.durable_size = head.position.tree.size();
        self.head = head;
        Ok(())
    }

    fn sync(&self) -> Result<(), Error> {
        let retry_later = |_: &_| drop(ahead::rewrite_lap(&self.segment, self.head.position.offset));
        self.segment.file.sync_data().inspect_err(retry_later).map_err(Error::writing(&self.segment.path))
    }

    fn is_segment_fresh(&self) -> bool {
        self.head.position.tree.size() == self.segment.first + OPENING_LINES
    }
}

impl Drop for Writer {
    /// So that a log which nobody has open is whole in its segments.
    fn drop(&mut self) {
        if self.segment_lags {
            let _ = self.sync();
        }
    }
}

/// Asking for a file's times as well would have Linux stamp every write afresh, and each sync write the inode too.
#[cfg(target_os = "linux")]
fn length_and_names(file: &File) -> io::Result<(u64, u64)> {
    use rustix::fs::{AtFlags, StatxFlags, statx};
    let status = statx(file, c"", AtFlags::EMPTY_PATH, StatxFlags::SIZE | StatxFlags::NLINK)?;
    Ok((status.stx_size, status.stx_nlink.into()))
}

#[cfg(not(target_os = "linux"))]
fn length_and_names(file: &File) -> io::Result<(u64, u64)> {
    file.metadata().map(|status| (status.len(), std::os::unix::fs::MetadataExt::nlink(&status)))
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
        let mut writer =
            Writer::open(log.path(), Signer::from_seed(&[7; 32]).unwrap(), Settings::default()).unwrap();
        // It takes every write and refuses every sync.
        writer.segment.file = File::options().write(true).open("/dev/null").unwrap().into();
        assert!(matches!(writer.write(&mut Batch::of(b"{}")), Err(Error::Write { .. })));
        assert!(writer.is_segment_fresh());
    }
}
