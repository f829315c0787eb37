//! Checks every byte of a log against a public key, in one pass and constant memory.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::path::Path;
use std::{panic, thread};

use serde::Serialize;

use crate::replay::{Head, replay_whole};
use crate::segment::{self, Segment};
use crate::snapshot::Snapshot;
use crate::tree::Tree;
use crate::{
    Checkpoint, Fault, FaultKind, Progress, Story, VerifierKey, ahead, blobs, checkpoint, folder, retention,
    story, tail,
};

/// What a log that passed [`verify`] holds.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Verified {
    /// How many records, leaving out headers, checkpoints and what was pruned.
    pub records: u64,
    /// How many segments.
    pub segments: u64,
    /// How many blobs.
    pub blobs: u64,
    /// How many lines retention has reduced to their hashes.
    pub pruned_lines: u64,
    /// How often recovery set a tail aside. Each time is a crash, or someone's edit of the log's end.
    pub tails_set_aside: u64,
    /// The keys that have signed it, oldest first. Each handed over to the next.
    pub keys: Vec<VerifierKey>,
    /// What the records add up to.
    pub story: Story,
    /// The last checkpoint. Keep it elsewhere, and give it to the next verification.
    pub checkpoint: Checkpoint,
}

/// Checks that the log in `folder` is exactly what was written under `key` and the keys that it is linked to by
/// hand-overs, that it extends each checkpoint in `since`, and that its story holds.
///
/// Without `since`, it cannot tell that whole commits were cut from the end, or that the key's holder
/// rewrote the log. On a live log it checks what was committed when it began.
pub fn verify(folder: &Path, key: &VerifierKey, since: &[Checkpoint]) -> Result<Verified, Fault> {
    verify_with_progress(folder, key, since, &|_, _| ())
}

/// As [`verify`], and tells `progress` the bytes so far after each segment.
pub fn verify_with_progress(
    folder: &Path,
    key: &VerifierKey,
    since: &[Checkpoint],
    progress: Progress,
) -> Result<Verified, Fault> {
    // Segments are opened as they are reached, and must still be as the snapshot's records allow.
    let _no_pruning = folder::lock_shared(folder, retention::LOCK)?;
    let mut snapshot = Snapshot::take(folder)?;
    snapshot.stray.take().map_or(Ok(()), Err)?;
    let mut verified = check(&snapshot, key, since, progress)?;
    verified.story.unsettled.take().map_or(Ok(verified), Err)
}

/// All that the start of a log can show.
pub(crate) fn check(
    snapshot: &Snapshot,
    key: &VerifierKey,
    since: &[Checkpoint],
    progress: Progress,
) -> Result<Verified, Fault> {
    // Parsing costs about as much as hashing, so the two go side by side. A fault in the bytes comes first.
    thread::scope(|scope| {
        let story = thread::Builder::new().spawn_scoped(scope, || story::check(snapshot));
        let verified = check_bytes(snapshot, key, since, progress)?;
        let story = story.map_err(Fault::reading(&snapshot.log))?.join();
        Ok(Verified { story: story.unwrap_or_else(|panic| panic::resume_unwind(panic))?, ..verified })
    })
}

fn check_bytes(
    snapshot: &Snapshot,
    key: &VerifierKey,
    since: &[Checkpoint],
    progress: Progress,
) -> Result<Verified, Fault> {
    let folder = &*snapshot.log;
    let mut pass = Pass::new(folder, since);
    let (mut last, mut done, total) = (None::<(Segment, Head)>, 0, snapshot.bytes(&snapshot.firsts));
    for opened in snapshot.segments() {
        let (segment, end) = opened?;
        let head = pass.check_segment(&segment, end, last).map_err(|fault| match fault.kind {
            // A crash leaves such a tail only at the very end, and never within a checkpoint that was handed out.
            FaultKind::UnsignedTail
                if snapshot.closed().contains(&segment.first) || !pass.to_compare.is_empty() =>
            {
                Fault { kind: FaultKind::Shortened, ..fault }
            }
            _ => fault,
        })?;
        (last, done) = (Some((segment, head)), done + end);
        progress(done, total);
    }

    let (segment, Head { position, checkpoint, next_key }) = last.ok_or(FaultKind::Empty)?;
    let Pass { records, blobs, pruned_lines, tails_set_aside, keys, first_unlike, .. } = pass;
    let current = keys.last().ok_or(FaultKind::Empty)?;
    // A live writer adds to the segment first, so its length now is what counts.
    let written_ahead = ahead::commits_after(folder, &segment, &position, current)?.len() as u64;
    if written_ahead > 0 && segment.length()? < position.offset + written_ahead {
        return Err(segment.fault(position.tree.size(), FaultKind::NotWrittenBack));
    }
    let is_foreign = |since: &Checkpoint| !keys.iter().any(|key| since.is_signed_by(key));
    let beyond = since.iter().map(Checkpoint::size).max().filter(|size| *size > checkpoint.size());
    match (first_unlike, beyond) {
        _ if next_key.is_some() && folder.join(segment::NEXT).exists() => {
            Err(FaultKind::UnfinishedRotation.into())
        }
        _ if next_key.is_some() => Err(segment::missing(position.tree.size())),
        _ if !keys.contains(key) => Err(FaultKind::WrongKey.into()),
        _ if since.iter().any(is_foreign) => Err(FaultKind::ForeignCheckpoint.into()),
        (Some(size), _) => Err(FaultKind::Rewritten(size).into()),
        (_, Some(size)) => Err(FaultKind::RolledBack(size).into()),
        _ if records == 0 => Err(FaultKind::Empty.into()),
        _ => {
            let (segments, story) = (snapshot.firsts.len() as u64, Story::default());
            Ok(Verified { records, segments, blobs, pruned_lines, tails_set_aside, keys, story, checkpoint })
        }
    }
}

struct Pass<'a> {
    folder: &'a Path,
    /// The earlier checkpoints, by size, that the tree has yet to reach.
    to_compare: BTreeMap<u64, Vec<&'a Checkpoint>>,
    /// The size of the first that it did not match.
    first_unlike: Option<u64>,
    keys: Vec<VerifierKey>,
    records: u64,
    blobs: u64,
    pruned_lines: u64,
    tails_set_aside: u64,
}

impl<'a> Pass<'a> {
    fn new(folder: &'a Path, since: &'a [Checkpoint]) -> Self {
        let mut to_compare = BTreeMap::<_, Vec<_>>::new();
        since.iter().for_each(|checkpoint| to_compare.entry(checkpoint.size()).or_default().push(checkpoint));
        let (keys, [records, blobs, pruned_lines, tails_set_aside]) = Default::default();
        Self { folder, to_compare, first_unlike: None, keys, records, blobs, pruned_lines, tails_set_aside }
    }

    fn check_segment(
        &mut self,
        segment: &Segment,
        end: u64,
        before: Option<(Segment, Head)>,
    ) -> Result<Head, Fault> {
        let tree = before.as_ref().map(|(_, head)| head.position.tree.clone()).unwrap_or_default();
        let promised_key = match (segment.first.cmp(&tree.size()), before) {
            (Ordering::Less, _) => return Err(segment.fault(segment.first, FaultKind::StraySegment)),
            (_, Some((before, Head { next_key: None, .. }))) => {
                return Err(before.fault(tree.size(), FaultKind::Shortened));
            }
            (Ordering::Greater, _) => return Err(segment::missing(tree.size())),
            (Ordering::Equal, before) => before.and_then(|(_, head)| head.next_key),
        };
        let (key, stated_tree) = segment.header()?;
        if stated_tree != tree {
            return Err(segment.fault(segment.first, FaultKind::StraySegment));
        } else if promised_key.is_some_and(|promised| promised != key) {
            return Err(segment.fault(segment.first, FaultKind::BadHandOver));
        }

        let head = replay_whole(segment, tree, end, &key, |line, tree| self.check_line(segment, line, tree))?;
        let (offset, index) = (head.position.offset, head.position.tree.size());
        if offset < end {
            tail::check_uncommitted(segment, offset..end, index)?;
            let kind = if head.next_key.is_some() { FaultKind::Malformed } else { FaultKind::UnsignedTail };
            return Err(segment.fault(index, kind));
        }
        if self.keys.last() != Some(&key) {
            self.keys.push(key);
        }
        Ok(head)
    }

    fn check_line(&mut self, segment: &Segment, line: &[u8], tree: &Tree) -> Result<(), FaultKind> {
        if let Some(reached) = self.to_compare.first_entry().filter(|next| *next.key() == tree.size())
            && !reached.remove().iter().all(|checkpoint| checkpoint.describes(tree))
        {
            self.first_unlike.get_or_insert(tree.size());
        }
        // Readers find their way by these.
        if line.starts_with(checkpoint::LINE_START) && checkpoint::stated_size(line) != Some(tree.size()) {
            return Err(FaultKind::BadCheckpoint);
        }
        self.records += u64::from(segment.is_record(line, tree.size()));
        self.pruned_lines += u64::from(segment.is_hash(line));
        self.tails_set_aside += u64::from(line.starts_with(tail::RECORD_START));
        for hash in blobs::named_in(line)?.into_values() {
            blobs::check(self.folder, hash)?;
            self.blobs += 1;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::batch::Batch;
    use crate::replay::Position;
    use crate::{Signer, closing};

    /// Writes a log whose first segment is the owner's and whose second is the thief's.
    fn taken_over(closing_line: impl Fn(&Signer, &Signer) -> Vec<u8>) -> Result<(), FaultKind> {
        let (folder, owner) = (tempfile::tempdir().unwrap(), Signer::from_seed(&[7; 32]).unwrap());
        let thief = Signer::from_seed(&[8; 32]).unwrap().named(owner.key.name());
        let record = br#"{"type":"refusal","time":"2027-01-01T00:00:00.000000Z"}"#.to_vec();
        let mut tree = Tree::default();
        for (signer, last) in [(&owner, closing_line(&owner, &thief)), (&thief, record)] {
            let (path, mut bytes) = (folder.path().join(segment::name(tree.size())), Vec::new());
            for line in [segment::header_line(&signer.key, &tree).unwrap(), last] {
                let mut batch = Batch::of(&line);
                tree = batch.sign(&Position { offset: 0, tree }, signer).unwrap().position.tree;
                bytes.extend(batch.bytes);
            }
            std::fs::write(path, bytes).unwrap();
        }
        verify(folder.path(), &owner.key, &[]).map(drop).map_err(|fault| fault.kind)
    }

    #[test]
    fn only_a_hand_over_that_the_old_key_signed_brings_in_a_new_one() {
        assert_eq!(taken_over(|owner, thief| closing::line(owner, Some(&thief.key)).unwrap()), Ok(()));
        assert_eq!(taken_over(|owner, _| closing::line(owner, None).unwrap()), Err(FaultKind::BadHandOver));
        let self_signed = |_: &Signer, thief: &Signer| closing::line(thief, Some(&thief.key)).unwrap();
        assert_eq!(taken_over(self_signed), Err(FaultKind::BadHandOver));
    }
}
