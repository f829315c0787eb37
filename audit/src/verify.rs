//! Checks every byte of a log against a public key, in one pass and constant memory.

use std::cmp::Ordering;
use std::path::Path;

use serde::Serialize;

use crate::read::{Snapshot, is_record};
use crate::replay::{Head, replay_whole};
use crate::segment::{self, Segment};
use crate::tree::Tree;
use crate::{Checkpoint, Fault, FaultKind, VerifierKey, ahead, blobs, tail};

/// What a log that passed [`verify`] holds.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Verified {
    /// How many records, leaving out headers and checkpoints.
    pub records: u64,
    /// How many segments.
    pub segments: u64,
    /// How many blobs.
    pub blobs: u64,
    /// How often recovery set a tail aside. Each time is a crash, or someone's edit of the log's end.
    pub tails_set_aside: u64,
    /// The last checkpoint. Keep it elsewhere, and give it to the next verification.
    pub checkpoint: Checkpoint,
}

/// Checks that the log in `folder` is exactly what the holder of `key` wrote, and extends `since`.
///
/// Without `since`, it cannot tell that whole commits were cut from the end, or that the key's holder
/// rewrote the log. On a live log it checks what was committed when it began.
pub fn verify(folder: &Path, key: &VerifierKey, since: Option<&Checkpoint>) -> Result<Verified, Fault> {
    if since.is_some_and(|since| !since.is_signed_by(key)) {
        return Err(FaultKind::ForeignCheckpoint.into());
    }
    let mut snapshot = Snapshot::take(folder)?;
    if let Some(stray) = snapshot.stray.take() {
        return Err(stray);
    }

    let mut pass =
        Pass { folder, key, since, extends_since: false, records: 0, blobs: 0, tails_set_aside: 0 };
    let (mut head, mut segments, mut last_first) = (None::<Head>, 0, 0);
    for opened in snapshot.into_segments(folder) {
        let (segment, end) = opened?;
        let (tree, closed) = head.map_or((Tree::default(), true), |head| (head.position.tree, head.closed));
        match segment.first.cmp(&tree.size()) {
            Ordering::Less => return Err(segment.fault(segment.first, FaultKind::StraySegment)),
            _ if !closed => return Err(segment::fault_at(last_first, tree.size(), FaultKind::Shortened)),
            Ordering::Greater => return Err(segment::missing(tree.size())),
            Ordering::Equal => head = Some(pass.check_segment(&segment, end, tree)?),
        }
        (segments, last_first) = (segments + 1, segment.first);
    }

    let Head { position, checkpoint, closed } = head.ok_or(FaultKind::Empty)?;
    // A live writer adds to the segment first, so its length now is what counts.
    let written_ahead = ahead::commits_after(folder, &position, key)?.len() as u64;
    if written_ahead > 0 && Segment::open(folder, last_first)?.length()? < position.offset + written_ahead {
        return Err(segment::fault_at(last_first, position.tree.size(), FaultKind::NotWrittenBack));
    }
    let Pass { records, blobs, tails_set_aside, extends_since, .. } = pass;
    match since.map(Checkpoint::size) {
        _ if closed && folder.join(segment::NEXT).exists() => Err(FaultKind::UnfinishedRotation.into()),
        _ if closed => Err(segment::missing(position.tree.size())),
        Some(size) if size > checkpoint.size() => Err(FaultKind::RolledBack(size).into()),
        Some(size) if !extends_since => Err(FaultKind::Rewritten(size).into()),
        _ if records == 0 => Err(FaultKind::Empty.into()),
        _ => Ok(Verified { records, segments, blobs, tails_set_aside, checkpoint }),
    }
}

struct Pass<'a> {
    folder: &'a Path,
    key: &'a VerifierKey,
    since: Option<&'a Checkpoint>,
    extends_since: bool,
    records: u64,
    blobs: u64,
    tails_set_aside: u64,
}

impl Pass<'_> {
    fn check_segment(&mut self, segment: &Segment, end: u64, tree: Tree) -> Result<Head, Fault> {
        if segment.tree_before(self.key)? != tree {
            return Err(segment.fault(segment.first, FaultKind::StraySegment));
        }
        let head =
            replay_whole(segment, tree, end, self.key, |line, tree| self.check_line(segment, line, tree))?;
        let (offset, index) = (head.position.offset, head.position.tree.size());
        if offset < end {
            tail::check_uncommitted(segment, offset..end, index)?;
            let kind = if head.closed { FaultKind::Malformed } else { FaultKind::UnsignedTail };
            return Err(segment.fault(index, kind));
        }
        Ok(head)
    }

    fn check_line(&mut self, segment: &Segment, line: &[u8], tree: &Tree) -> Result<(), FaultKind> {
        self.extends_since |= self.since.is_some_and(|since| since.describes(tree));
        self.records += u64::from(is_record(line, segment.first, tree.size()));
        self.tails_set_aside += u64::from(line.starts_with(tail::RECORD_START));
        for hash in blobs::named_in(line)?.into_values() {
            blobs::check(self.folder, hash)?;
            self.blobs += 1;
        }
        Ok(())
    }
}
