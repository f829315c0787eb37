//! A log's extent at a moment between commits, which is all that a reader looks at.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use crate::segment::{self, Segment};
use crate::{Checkpoint, Error, Fault, FaultKind, VerifierKey, closing, folder};

/// The log's last checkpoint, synced, and signed by the key that the log states.
pub fn latest_checkpoint(folder: &Path) -> Result<Checkpoint, Error> {
    Snapshot::take(folder)?.latest_checkpoint()
}

/// The key that the log says it is signed by now. Whoever can rewrite the log can also change this.
pub fn stated_key(folder: &Path) -> Result<VerifierKey, Error> {
    Ok(Snapshot::take(folder)?.last.header()?.0)
}

pub(crate) struct Snapshot {
    pub log: Arc<Path>,
    /// The first index of each segment.
    pub firsts: Vec<u64>,
    last: Segment,
    end: u64,
    /// The fault of the first file that only looks like a segment.
    pub stray: Option<Fault>,
}

/// The keys that a log states, oldest first, and the closing line that leads to each but the first.
pub(crate) struct Succession {
    pub keys: Vec<VerifierKey>,
    pub handovers: Vec<Vec<u8>>,
}

impl Snapshot {
    pub fn take(log: &Path) -> Result<Self, Fault> {
        folder::between_commits(log, || {
            let listed = segment::list(log)?;
            let stray = listed.iter().find_map(|entry| entry.clone().err());
            let firsts: Vec<u64> = listed.into_iter().flatten().collect();
            let last = Segment::open(log, *firsts.last().ok_or(FaultKind::Empty)?)?;
            Ok(Self { log: log.into(), firsts, end: last.length()?, last, stray })
        })
    }

    /// Without what follows the last checkpoint. It also gives the number of lines, as that checkpoint states it.
    pub fn committed(log: &Path) -> Result<(Self, u64), Fault> {
        let snapshot = Self::take(log)?;
        let line = snapshot.last.last_checkpoint(0..snapshot.end)?;
        let size = line.as_ref().and_then(|line| crate::checkpoint::stated_size(&line.bytes));
        let lines = size.map_or(snapshot.last.first, |size| size.saturating_add(1));
        Ok((Self { end: line.map_or(0, |line| line.span.end), ..snapshot }, lines))
    }

    /// The log as it was when the segment at `first` had just been started, and its key then.
    pub fn up_to(&self, first: u64) -> Result<(Self, VerifierKey), Fault> {
        let (last, length) = self.open(first)?;
        let mut opening = last.lines(0..length);
        (0..segment::OPENING_LINES).try_for_each(|_| opening.next().map(drop))?;
        let (firsts, (key, _)) =
            (self.firsts.iter().copied().filter(|it| *it <= first).collect(), last.header()?);
        Ok((Self { log: self.log.clone(), firsts, last, end: opening.offset, stray: None }, key))
    }

    /// The segment that starts at `first`, and its length.
    pub fn open(&self, first: u64) -> Result<(Segment, u64), Fault> {
        if first == self.last.first {
            return Ok((self.last.clone(), self.end));
        }
        let segment = Segment::open(&self.log, first)?;
        segment.length().map(|end| (segment, end))
    }

    pub fn segments(&self) -> impl Iterator<Item = Result<(Segment, u64), Fault>> {
        self.firsts.iter().map(|first| self.open(*first))
    }

    /// The first index of each segment but the last.
    pub fn closed(&self) -> &[u64] {
        self.firsts.split_last().map_or(&[], |(_, closed)| closed)
    }

    /// The first index of the segment that holds `index`, and of each one after it.
    pub fn onwards(&self, index: u64) -> &[u64] {
        let holder = self.firsts.partition_point(|first| *first <= index).saturating_sub(1);
        self.firsts.get(holder..).unwrap_or_default()
    }

    /// How many bytes these segments have, for showing progress.
    pub fn bytes(&self, firsts: &[u64]) -> u64 {
        firsts.iter().filter_map(|first| self.open(*first).ok()).map(|(_, end)| end).sum()
    }

    pub fn latest_checkpoint(&self) -> Result<Checkpoint, Error> {
        let Self { last, end, .. } = self;
        let (key, _) = last.header()?;
        // Its writer may have died before syncing. Read-only media have nothing to sync.
        if let Err(error) = last.file.sync_data()
            && !matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::ReadOnlyFilesystem)
        {
            return Err(Error::writing(&last.path)(error));
        }
        let line = last.last_checkpoint(0..*end)?.and_then(|line| Checkpoint::from_line(&line.bytes, &key));
        Ok(line.ok_or_else(|| Fault::in_file(segment::name(last.first), FaultKind::BadCheckpoint))?.0)
    }

    /// Reads only each segment's header, and the end of those after which the key changes.
    pub fn succession(&self) -> Result<Succession, Fault> {
        let (mut keys, mut handovers, mut before) = (Vec::new(), Vec::new(), None::<Segment>);
        for opened in self.segments() {
            let (segment, _) = opened?;
            let (key, _) = segment.header()?;
            if keys.last() != Some(&key) {
                if let Some((before, old)) = before.zip(keys.last()) {
                    let line = before
                        .closing_line()?
                        .filter(|line| closing::next_key(line, old).as_ref() == Some(&key));
                    handovers.push(line.ok_or_else(|| segment.fault(segment.first, FaultKind::BadHandOver))?);
                }
                keys.push(key);
            }
            before = Some(segment);
        }
        Ok(Succession { keys, handovers })
    }
}
