//! Bytes after a segment's last checkpoint: telling a torn write from damage, and setting it aside.

use std::ops::Range;
use std::path::Path;

use memchr::memmem::find;
use serde_json::{Value, json};

use crate::lines::Line;
use crate::segment::Segment;
use crate::tree::Hash;
use crate::{Error, Fault, FaultKind, checkpoint, folder, record};

pub(crate) const FOLDER: &str = "set-aside";

/// How the record of a tail set aside starts.
pub(crate) const RECORD_START: &[u8] = br#"{"type":"recovery","action":"tail-set-aside""#;

/// Fails if the tail holds the remains of a whole checkpoint line. An interrupted write leaves
/// none, so the records before it may have been acknowledged, and must not be dropped.
pub(crate) fn check_uncommitted(segment: &Segment, tail: Range<u64>, mut index: u64) -> Result<(), Fault> {
    let mut lines = segment.lines(tail);
    while let Some(line) = lines.next()? {
        if was_checkpoint(&line) {
            return Err(segment.fault(index, FaultKind::BadCheckpoint));
        }
        index += 1;
    }
    Ok(())
}

/// Copies the tail out durably, and returns the record to write at `index` in its place.
/// That also names any copies made by recoveries that were themselves interrupted there.
pub(crate) fn set_aside(
    log: &Path,
    segment: &Segment,
    tail: Range<u64>,
    index: u64,
) -> Result<Vec<u8>, Error> {
    let (copies, prefix) = (log.join(FOLDER), format!("{index:020}-"));
    let hash = Hash::of_stream(segment.bytes(tail.clone())).map_err(Fault::reading(&segment.path))?;
    folder::store(&copies, &format!("{prefix}{}", hash.to_hex()), segment.bytes(tail))?;
    let mut files = folder::list(&copies)?;
    files.retain(|name| name.starts_with(&prefix));
    record::encode_own(log, json!({ "type": "recovery", "action": "tail-set-aside", "files": files }))
}

/// Removes the tails that were set aside before this index.
pub(crate) fn remove_before(log: &Path, index: u64) -> Result<(), Error> {
    let (copies, bound) = (log.join(FOLDER), format!("{index:020}"));
    let older = folder::list(&copies)?.into_iter().filter(|name| *name < bound);
    older.map(|name| copies.join(name)).try_for_each(|copy| folder::remove(&copy))
}

fn was_checkpoint(line: &Line) -> bool {
    match *line {
        // Either the opening or the signature survives a local change. A record can quote the latter,
        // and a hand-over has one of its own.
        Line::Whole(bytes) => {
            let is_other = |line: Value| line.get("time").or(line.get("handover")).is_some();
            find(bytes, checkpoint::LINE_START).is_some()
                || (find(bytes, r"\n\n— ".as_bytes()).is_some()
                    && !serde_json::from_slice(bytes).is_ok_and(is_other))
        }
        // Something else stands where its newline was.
        Line::Unended(bytes) => {
            bytes.starts_with(checkpoint::LINE_START)
                && find(bytes, br#""}"#).is_some_and(|end| end + 2 < bytes.len())
        }
    }
}
