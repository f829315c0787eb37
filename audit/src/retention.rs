//! Drops old records, and keeps their leaf hashes, so that any checkpoint ever published can still be compared.

use std::collections::HashSet;
use std::fs::{self, File};
use std::ops::ControlFlow::{Break, Continue};
use std::path::Path;

use jiff::Timestamp;
use serde::Serialize;

use crate::lines::Line;
use crate::segment::{self, Segment};
use crate::skim::{self, Skimmed};
use crate::snapshot::Snapshot;
use crate::tree::Hash;
use crate::{Error, Fault, FaultKind, Progress, blobs, closing, folder, index, tail, verify};

/// Held exclusively while pruning, and shared while verifying.
pub(crate) const LOCK: &str = "pruning";

/// What retention has dropped, or would.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Pruned {
    /// How many segments.
    pub segments: u64,
    /// How many records they held.
    pub records: u64,
    /// How large they were, with their blobs.
    pub bytes: u64,
}

/// What [`Log::prune`](crate::Log::prune) would drop now.
pub fn prunable(folder: &Path, older_than: Timestamp, progress: Progress) -> Result<Pruned, Error> {
    // The open segment would be closed first.
    let (snapshot, _) = Snapshot::committed(folder)?;
    Ok(Expired::find(&snapshot, &snapshot.firsts, older_than, progress)?.total)
}

/// `record` must make the log allow the pruning of all lines before the index that it is given.
pub(crate) fn prune(
    log: &Path,
    older_than: Timestamp,
    record: impl FnOnce(u64) -> Result<(), Error>,
    progress: Progress,
) -> Result<Pruned, Error> {
    let lock = folder::open_private(&log.join(LOCK))?;
    folder::uninterrupted(|| lock.lock()).map_err(Error::writing(log))?;
    let snapshot = Snapshot::take(log)?;
    // An earlier pruning may have been interrupted.
    let drafts = folder::list(log)?.into_iter().filter(|name| name.starts_with(folder::DRAFT));
    drafts.map(|name| log.join(name)).try_for_each(|draft| folder::remove(&draft))?;
    snapshot.closed().iter().try_for_each(|first| clear_away(log, *first))?;
    let Expired { segments, total } =
        Expired::find(&snapshot, snapshot.closed(), older_than, &|done, of| progress(done, 3 * of))?;
    let Some(before) = segments.last().and_then(|last| snapshot.onwards(*last).get(1)) else {
        let kept = snapshot.firsts.iter().find(|first| !segment::is_pruned(log, **first));
        return tail::remove_before(log, kept.copied().unwrap_or_default()).map(|()| total);
    };

    // What does not verify is evidence.
    let (expired, key) = snapshot.up_to(*before)?;
    verify::check(&expired, &key, &[], &|done, of| progress(of + done, 3 * of))?;
    record(*before)?;
    for (done, first) in (1..).zip(&segments) {
        let (segment, end) = snapshot.open(*first)?;
        folder::replace(log, &segment::pruned_name(*first), &reduce(log, &segment, end)?)?;
        clear_away(log, *first)?;
        progress(2 * total.segments + done, 3 * total.segments);
    }
    tail::remove_before(log, *before)?;
    Ok(total)
}

/// The oldest segments, as far as every record in them is old enough.
#[derive(Default)]
struct Expired {
    /// The first index of each.
    segments: Vec<u64>,
    total: Pruned,
}

impl Expired {
    fn find(
        snapshot: &Snapshot,
        among: &[u64],
        older_than: Timestamp,
        progress: Progress,
    ) -> Result<Self, Fault> {
        let (log, mut expired) = (&*snapshot.log, Self::default());
        for first in among {
            let (segment, end) = snapshot.open(*first)?;
            if segment.is_pruned {
                continue;
            }
            let Pruned { segments, mut records, mut bytes } = expired.total;
            let mut count = |record: &Skimmed| {
                if record.time.parse::<Timestamp>().ok_or(FaultKind::Malformed)? >= older_than {
                    return Ok(Break(()));
                }
                let sizes =
                    record.blobs.values().filter_map(|hash| fs::metadata(blobs::path(log, *hash)).ok());
                (records, bytes) = (records + 1, bytes + sizes.map(|blob| blob.len()).sum::<u64>());
                Ok(Continue(()))
            };
            let counted = segment.each_line(end, |index, line| match segment.is_record(line, index) {
                true => skim::skim(log, line, &mut count),
                false => Ok(Continue(())),
            });
            let is_fresh = records == expired.total.records && !snapshot.closed().contains(first);
            if is_fresh || counted?.is_break() {
                break;
            }
            expired.segments.push(*first);
            expired.total = Pruned { segments: segments + 1, records, bytes: bytes + end };
            progress(segments + 1, snapshot.firsts.len() as u64);
        }
        Ok(expired)
    }
}

/// The pruned form of a verified segment. It keeps the header, the closing commit and the first record of each policy.
fn reduce(log: &Path, segment: &Segment, end: u64) -> Result<Vec<u8>, Fault> {
    let (mut pruned, mut policies, mut is_closing) = (Vec::new(), HashSet::new(), false);
    let _ = segment.each_line(end, |index, line| {
        let is_new_policy =
            |record: &Skimmed| Ok(record.policy_stated().is_some_and(|it| policies.insert(it.into_owned())));
        is_closing |= line.starts_with(closing::LINE_START);
        let is_kept = match segment.is_record(line, index) {
            true => skim::skim(log, line, is_new_policy)?,
            false => is_closing || index == segment.first,
        };
        match is_kept {
            true => pruned.extend(line),
            false => pruned.extend(Hash::leaf(line).to_base64().bytes()),
        }
        pruned.push(b'\n');
        Ok(Continue(()))
    })?;
    Ok(pruned)
}

/// Removes the records of a segment that has its pruned form: blobs first, since only the records name them.
fn clear_away(log: &Path, first: u64) -> Result<(), Error> {
    let path = log.join(segment::name(first));
    let Some(Ok(file)) = segment::is_pruned(log, first).then(|| File::open(&path)) else { return Ok(()) };
    let whole = Segment { first, path, file: file.into(), is_pruned: false };
    let kept = blobs_of(&Segment::open(log, first)?)?;
    for hash in blobs_of(&whole)?.iter().filter(|hash| !kept.contains(hash)) {
        folder::remove(&blobs::path(log, *hash))?;
    }
    folder::sync(&log.join(blobs::FOLDER))?;
    index::remove(log, first)?;
    folder::remove(&whole.path)?;
    folder::sync(log)
}

fn blobs_of(segment: &Segment) -> Result<Vec<Hash>, Fault> {
    let (mut lines, mut named) = (segment.lines(0..segment.length()?), Vec::new());
    while let Some(Line::Whole(line)) = lines.next()? {
        named.extend(blobs::named_in(line)?.into_values());
    }
    Ok(named)
}
