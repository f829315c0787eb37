//! Reads a log without the private key. Nothing here vouches for it: that is [`verify`](crate::verify).

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::blobs::{self, Blobs};
use crate::record::WHOLE_RECORD;
use crate::sealing::Payload;
use crate::segment::{self, END_START, Line, Lines, Segment};
use crate::tree::Hash;
use crate::{Checkpoint, Error, Event, Fault, FaultKind, SessionKeys, VerifierKey, checkpoint, folder};

/// The records committed so far, oldest first. It goes on after a line that it cannot parse.
pub fn read(folder: &Path) -> Result<impl Iterator<Item = Result<Stored, Error>> + use<>, Error> {
    let snapshot = Snapshot::take(folder)?;
    let committed = snapshot.last.last_checkpoint(0..snapshot.end)?.map_or(0, |line| line.span.end);
    let mut segments = Snapshot { end: committed, ..snapshot }.into_segments(folder);
    let (log, mut current) = (Arc::from(folder), None::<Records>);
    let records = std::iter::from_fn(move || {
        loop {
            if let Some(record) = current.as_mut().and_then(|records| records.next(&log)) {
                return Some(record);
            }
            current = match segments.next()?.and_then(|(segment, end)| Records::open(&segment, end)) {
                Ok(records) => Some(records),
                Err(fault) => return Some(Err(fault)),
            };
        }
    });
    Ok(records.map(|record| Ok(record?)))
}

/// The log's last checkpoint, synced, and signed by the key that the log states.
pub fn latest_checkpoint(folder: &Path) -> Result<Checkpoint, Error> {
    let Snapshot { last, end, .. } = Snapshot::take(folder)?;
    let (key, _) = last.header()?;
    // Its writer may have died before syncing. Read-only media have nothing to sync.
    if let Err(error) = last.file.sync_data()
        && !matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::ReadOnlyFilesystem)
    {
        return Err(Error::writing(&last.path)(error));
    }
    let checkpoint = last.last_checkpoint(0..end)?.and_then(|line| Checkpoint::from_line(&line.bytes, &key));
    checkpoint.ok_or_else(|| Fault::in_file(segment::name(last.first), FaultKind::BadCheckpoint).into())
}

/// The key that the log says it is signed by. Whoever can rewrite the log can also change this.
pub fn stated_key(folder: &Path) -> Result<VerifierKey, Error> {
    Ok(Snapshot::take(folder)?.last.header()?.0)
}

/// A record as read from a log.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stored {
    /// Its index in the log. Headers and checkpoints have indexes too, so records' are not consecutive.
    pub index: u64,
    /// The RFC 6962 leaf hash of its line.
    pub leaf_hash: [u8; 32],
    /// When it was appended, by the writer's clock.
    pub time: Timestamp,
    /// Every clear field, known to this release or not, in stored order.
    pub fields: Map<String, Value>,
    sealed_paths: Option<Value>,
    sealed_contents: Option<Value>,
    blobs: Blobs,
    log: Arc<Path>,
    segment: u64,
}

impl Stored {
    /// The record's `type`, such as `verdict`.
    pub fn kind(&self) -> &str {
        self.text("type").unwrap_or_default()
    }

    /// Who was calling.
    pub fn caller(&self) -> Option<&str> {
        self.text("caller")
    }

    /// The session, whose keys unseal the payloads.
    pub fn session(&self) -> Option<&str> {
        self.text("session")
    }

    /// The id that ties one call's records together.
    pub fn call(&self) -> Option<&str> {
        self.text("call")
    }

    /// What happened, if this release knows the type.
    pub fn event(&self) -> Option<Event<'static>> {
        Event::deserialize(&self.fields).ok()
    }

    /// Unseals the JSON text that was given as the entry's paths, if any.
    pub fn paths(&self, keys: &SessionKeys) -> Result<Option<Vec<u8>>, Error> {
        self.unseal(Payload::Paths, self.sealed_paths.as_ref(), keys)
    }

    /// Unseals the JSON text that was given as the entry's contents, if any.
    pub fn contents(&self, keys: &SessionKeys) -> Result<Option<Vec<u8>>, Error> {
        self.unseal(Payload::Contents, self.sealed_contents.as_ref(), keys)
    }

    fn parse(log: &Arc<Path>, segment: u64, index: u64, line: &[u8]) -> Result<Self, FaultKind> {
        let blobs = blobs::named_in(line)?;
        let whole = blobs.get(WHOLE_RECORD).map(|hash| blobs::load(log, *hash)).transpose()?;
        let mut fields: Map<String, Value> =
            serde_json::from_slice(whole.as_deref().unwrap_or(line)).map_err(|_| FaultKind::Malformed)?;
        let time =
            fields.get("time").and_then(|time| time.as_str()?.parse().ok()).ok_or(FaultKind::Malformed)?;
        let [sealed_paths, sealed_contents, _] =
            ["paths", "contents", "blobs"].map(|name| fields.shift_remove(name));
        let leaf_hash = Hash::leaf(line).0;
        Ok(Self {
            index,
            leaf_hash,
            time,
            fields,
            sealed_paths,
            sealed_contents,
            blobs,
            log: log.clone(),
            segment,
        })
    }

    fn text(&self, field: &str) -> Option<&str> {
        self.fields.get(field)?.as_str()
    }

    fn unseal(
        &self,
        kind: Payload,
        inline: Option<&Value>,
        keys: &SessionKeys,
    ) -> Result<Option<Vec<u8>>, Error> {
        let sealed = match (inline, self.blobs.get(kind.name())) {
            (Some(value), _) => {
                value.as_str().and_then(|text| BASE64_STANDARD.decode(text).ok()).ok_or(FaultKind::Malformed)
            }
            (None, Some(hash)) => blobs::load(&self.log, *hash),
            (None, None) => return Ok(None),
        };
        keys.unseal(kind, sealed.map_err(|fault| segment::fault_at(self.segment, self.index, fault))?)
            .map(Some)
    }
}

/// A log's extent at a moment between commits.
pub(crate) struct Snapshot {
    earlier: Vec<u64>,
    last: Segment,
    end: u64,
    /// The fault of the first `.jsonl` file that is not a segment.
    pub stray: Option<Fault>,
}

impl Snapshot {
    pub fn take(log: &Path) -> Result<Self, Fault> {
        folder::between_commits(log, || {
            let listed: Vec<_> = segment::list(log)?.collect();
            let stray = listed.iter().find_map(|entry| entry.clone().err());
            let mut earlier: Vec<u64> = listed.into_iter().flatten().collect();
            let last = Segment::open(log, earlier.pop().ok_or(FaultKind::Empty)?)?;
            Ok(Self { earlier, end: last.length()?, last, stray })
        })
    }

    /// Opens each segment in turn, and gives its length.
    pub fn into_segments(self, log: &Path) -> impl Iterator<Item = Result<(Segment, u64), Fault>> + use<> {
        let log = log.to_owned();
        let earlier = self.earlier.into_iter().map(move |first| {
            let segment = Segment::open(&log, first)?;
            segment.length().map(|end| (segment, end))
        });
        earlier.chain([Ok((self.last, self.end))])
    }
}

/// Whether the line at `index` of the segment that starts at `first` is a record, and not framing.
pub(crate) fn is_record(line: &[u8], first: u64, index: u64) -> bool {
    index != first && !line.starts_with(checkpoint::LINE_START) && !line.starts_with(END_START)
}

/// The records of one segment.
struct Records {
    /// Absent once the file has failed to read.
    lines: Option<Lines>,
    first: u64,
    next_index: u64,
}

impl Records {
    fn open(segment: &Segment, end: u64) -> Result<Self, Fault> {
        segment.header()?;
        Ok(Self { lines: Some(segment.lines(0..end)), first: segment.first, next_index: segment.first })
    }

    fn next(&mut self, log: &Arc<Path>) -> Option<Result<Stored, Fault>> {
        loop {
            let index = self.next_index;
            let parsed = match self.lines.as_mut()?.next().transpose()? {
                Ok(Line::Whole(line)) => {
                    self.next_index += 1;
                    if !is_record(line, self.first, index) {
                        continue;
                    }
                    Stored::parse(log, self.first, index, line)
                }
                Ok(Line::Unended(_)) => Err(FaultKind::Malformed),
                Err(fault) => {
                    self.lines = None;
                    Err(fault.kind)
                }
            };
            return Some(parsed.map_err(|kind| segment::fault_at(self.first, index, kind)));
        }
    }
}
