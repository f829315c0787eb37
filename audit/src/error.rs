//! What can go wrong with a log.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use serde::Serialize;

use crate::Breach;

/// Why a log could not be opened, written or read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file of the log could not be written or synced.
    #[error("cannot write the audit log at {path:?}: {cause}")]
    Write {
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The stored log is not as it was written.
    #[error(transparent)]
    Fault(#[from] Fault),
    /// An earlier failure, given here, stopped this [`Log`](crate::Log).
    #[error("the audit log has stopped; fix the cause and start again: {0}")]
    Poisoned(String),
    /// The session's keys are absent, or lack the one named here.
    #[error("the session's {0} key is needed and was not given")]
    MissingKey(&'static str),
    /// The payload named here does not open under the given key.
    #[error("cannot unseal the record's {0}: use the keys of the record's own session")]
    Unseal(&'static str),
    /// The text is not a verifier key.
    #[error("not a verifier key: expected NAME+ID+KEY, as `paperclip audit key` prints it")]
    InvalidKey,
    /// The text is not a checkpoint.
    #[error("not a checkpoint: expected a signed note, as `paperclip audit checkpoint` prints it")]
    InvalidCheckpoint,
    /// The note with this number, counted from 1, of a file of several is not a checkpoint.
    #[error(
        "note {0} in it is not a checkpoint; if a write of it was cut short, remove that note from a copy"
    )]
    InvalidLaterCheckpoint(usize),
    /// The text is not a witness's key.
    #[error("not a witness's key: expected NAME+ID+KEY, for Ed25519 or ML-DSA-44 cosignatures")]
    InvalidWitnessKey,
    /// The text is not a proof.
    #[error("not a proof, as `paperclip audit prove` prints it; for a log, give its folder")]
    InvalidProof,
    /// The text is not a grant of keys, for the reason given.
    #[error("not a file of keys, as `paperclip audit grant` prints it: {0}")]
    InvalidGrant(String),
    /// No record has this index.
    #[error("the log has no record {0}; `paperclip audit log` lists the indexes")]
    NoRecord(u64),
    /// Retention has dropped the line with this index.
    #[error("line {0} was pruned, and only its hash is kept; an older copy of the log has it")]
    Pruned(u64),
    /// A checkpoint of the second size is too early for a proof about the first.
    #[error("the proof needs a checkpoint of at least {0} lines, and this one covers {1}; use a later one")]
    NotCovered(u64, u64),
    /// An external signer failed, for the reason given.
    #[error("cannot sign the audit log: {0}")]
    Signing(String),
    /// A hand-over was to the key that has the log already.
    #[error("that key signs the log already; give a new one")]
    SameKey,
    /// The ticket came from another [`Log`](crate::Log).
    #[error("the ticket belongs to another audit log")]
    ForeignTicket,
    /// The library call named here failed.
    #[error("the audit log could not {0}")]
    Internal(&'static str),
}

impl Error {
    pub(crate) fn writing(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Write { path: path.to_owned(), cause }
    }
}

/// Where and how a stored log fails its checks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Fault {
    /// The segment's file name, if the fault lies in one.
    pub segment: Option<String>,
    /// The line in that segment, counted from 1.
    pub line: Option<u64>,
    /// The same line's index in the whole log, counted from 0.
    pub index: Option<u64>,
    /// What is wrong.
    #[serde(flatten)]
    pub kind: FaultKind,
}

/// The kinds of [`Fault`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[serde(tag = "kind", content = "detail", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum FaultKind {
    /// The system's message about a file or folder that could not be read.
    #[error("cannot be read: {0}")]
    Unreadable(String),
    /// The folder has no segments, or they hold no records.
    #[error("there are no records; check the folder's name")]
    Empty,
    /// A segment that the others call for is absent.
    #[error("the segment is missing; restore it from a copy")]
    MissingSegment,
    /// The last segment is closed, and its successor is not yet in place.
    #[error("a writer stopped while starting a new segment; the next run finishes that")]
    UnfinishedRotation,
    /// A `.jsonl` file that does not continue the log.
    #[error("the file is not part of this log; move it out of the folder")]
    StraySegment,
    /// The segment's format version, which this release does not know.
    #[error("format version {0} is unknown to this release; upgrade Paperclip")]
    UnknownVersion(u64),
    /// The segment names another key than the one given.
    #[error(
        "it is not signed by that key: this is another log, or it was replaced; check where both came from"
    )]
    WrongKey,
    /// The segment's first line has a carriage return or a byte order mark.
    #[error(
        "a copy in text mode has changed its line ends or added a mark; copy it again, in binary or in an archive"
    )]
    CopiedAsText,
    /// A line is not what the format requires there.
    #[error("the line is malformed; restore the segment from a copy")]
    Malformed,
    /// A checkpoint line is misspelt or not signed by the key.
    #[error("the checkpoint is damaged or not signed by the key; restore the segment from a copy")]
    BadCheckpoint,
    /// This is not the line that was signed at this index.
    #[error("the line was changed or replaced; restore the segment from a copy")]
    Changed,
    /// The line that was signed at this index is not here.
    #[error("what was signed here was removed, or moved to later; restore the segment from a copy")]
    Removed,
    /// This line was not signed at this place, and the rest of its commit was.
    #[error("the line was added, repeated or moved here; restore the segment from a copy")]
    Added,
    /// The lines of a commit are in another order, from this one.
    #[error("the lines from here are out of order; restore the segment from a copy")]
    Moved,
    /// The lines from here to the checkpoint with this index are not the ones that it signed.
    #[error(
        "the lines from here to index {0} do not continue this log as signed; restore the segment from a copy"
    )]
    Altered(u64),
    /// Bytes that no checkpoint covers.
    #[error("no checkpoint covers this line; after a crash, the next run sets it aside")]
    UnsignedTail,
    /// Committed lines are gone from the end of a segment.
    #[error("the segment was cut short or replaced; restore it from a copy")]
    Shortened,
    /// The write-ahead file holds signed commits that the last segment lacks.
    #[error(
        "the segment lacks its last commits, as after a power cut; the next run puts them back, and records it"
    )]
    NotWrittenBack,
    /// The blob with this name is absent or does not match its hash.
    #[error("blob {0} is missing or changed; restore it from a copy")]
    BadBlob(String),
    /// A hand-over to a new key is not signed by the key before it, or the next segment has another.
    #[error("the key changes without a valid hand-over; restore the segments from a copy")]
    BadHandOver,
    /// A segment has lost its records, and no `retention` record allows that.
    #[error("the segment was pruned, and the log has no record of that; restore the segment from a copy")]
    UnrecordedPruning,
    /// The index file with this name does not match its segment.
    #[error("index/{0} does not match its segment, and would mislead `audit show`; delete it")]
    BadIndex(String),
    /// The record is as it was signed, but no working gate would have written it there.
    #[error("the record is signed, but {0}")]
    Story(Breach),
    /// A proof's hashes do not lead to its checkpoint.
    #[error("the proof does not hold: it was changed, or is for another history")]
    BadProof,
    /// The earlier checkpoint is not signed by the key.
    #[error("the checkpoint is not signed by this log's key")]
    ForeignCheckpoint,
    /// The log is smaller than this, the earlier checkpoint's size.
    #[error(
        "the log was rolled back, or this copy is older: a checkpoint covers {0} lines, and it has fewer"
    )]
    RolledBack(u64),
    /// The log's first lines, this many, differ from those of the earlier checkpoint.
    #[error("the log was rewritten: its first {0} lines are not those of the earlier checkpoint")]
    Rewritten(u64),
}

impl Fault {
    pub(crate) fn in_file(name: String, kind: FaultKind) -> Self {
        Self { segment: Some(name), ..kind.into() }
    }

    pub(crate) fn reading(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| FaultKind::Unreadable(format!("{path:?}: {cause}")).into()
    }
}

impl From<FaultKind> for Fault {
    fn from(kind: FaultKind) -> Self {
        Self { segment: None, line: None, index: None, kind }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("audit log")?;
        if let Some(segment) = &self.segment {
            write!(out, ", {}", segment.escape_debug())?;
        }
        if let (Some(line), Some(index)) = (self.line, self.index) {
            write!(out, ", line {line} (index {index})")?;
        }
        write!(out, ": {}", self.kind)
    }
}

impl std::error::Error for Fault {}
