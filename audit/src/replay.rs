//! Hashes stored lines into the tree and holds them to their checkpoint. The writer and the verifier
//! trust stored bytes only through this.

use serde::{Deserialize, Serialize};

use crate::lines::Line;
use crate::segment::Segment;
use crate::tags::Tags;
use crate::tree::{Hash, Tree};
use crate::{Checkpoint, Fault, FaultKind, VerifierKey, checkpoint, closing};

/// A place between two lines of a segment.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Position {
    pub offset: u64,
    /// The tree of every line before it, in this and earlier segments.
    pub tree: Tree,
}

/// The end of a commit whose checkpoint holds.
pub(crate) struct Head {
    pub position: Position,
    pub checkpoint: Checkpoint,
    /// The next segment's key, if that commit closed this one.
    pub next_key: Option<VerifierKey>,
}

/// The lines so far, beginning at the start of a commit.
pub(crate) struct Hashed {
    pub tree: Tree,
    commit_start: u64,
    tags: Tags,
}

/// Replays from `start` to the last checkpoint before `end`, if there is one. That checkpoint covers
/// the earlier ones, so they are looked at only to place a fault.
///
/// `visit` is given each line, as yet unchecked, and the tree before it.
pub(crate) fn replay(
    segment: &Segment,
    start: &Position,
    end: u64,
    key: &VerifierKey,
    mut visit: impl FnMut(&[u8], &Tree) -> Result<(), FaultKind>,
) -> Result<Option<Head>, Fault> {
    let Some(last) = segment.last_checkpoint(start.offset..end)? else { return Ok(None) };
    let mut closing_line = None;
    let mut visit = |line: &[u8], Hashed { tree, .. }: &Hashed| {
        visit(line, tree).map_err(|kind| segment.fault(tree.size(), kind))
    };
    let hashed = hash_lines(segment, start, last.span.start, |line, hashed| {
        closing_line = line.starts_with(closing::LINE_START).then(|| line.to_vec());
        visit(line, hashed)
    });
    let checked = hashed.and_then(|hashed| Ok((hashed.check(segment, &last.bytes, key)?, hashed)));
    let (checkpoint, hashed) = checked.map_err(|fault| {
        let earlier = first_fault(segment, start, last.span.end, key);
        earlier.filter(|earlier| earlier.index <= fault.index).unwrap_or(fault)
    })?;
    visit(&last.bytes, &hashed)?;

    let mut tree = hashed.tree;
    let bad_handover = || segment.fault(tree.size() - 1, FaultKind::BadHandOver);
    let next_key =
        closing_line.map(|line| closing::next_key(&line, key).ok_or_else(bad_handover)).transpose()?;
    tree.push(Hash::leaf(&last.bytes));
    Ok(Some(Head { position: Position { offset: last.span.end, tree }, checkpoint, next_key }))
}

/// Replays a segment from its header. A segment is created whole, so it must have a checkpoint.
pub(crate) fn replay_whole(
    segment: &Segment,
    tree: Tree,
    end: u64,
    key: &VerifierKey,
    visit: impl FnMut(&[u8], &Tree) -> Result<(), FaultKind>,
) -> Result<Head, Fault> {
    replay(segment, &Position { offset: 0, tree }, end, key, visit)?
        .ok_or_else(|| segment.fault(segment.first + 1, FaultKind::BadCheckpoint))
}

/// Checks every checkpoint in turn, to find the first line that fails.
fn first_fault(segment: &Segment, start: &Position, end: u64, key: &VerifierKey) -> Option<Fault> {
    let checked =
        hash_lines(segment, start, end, |line, hashed| match line.starts_with(checkpoint::LINE_START) {
            true => hashed.check(segment, line, key).map(drop),
            false => Ok(()),
        });
    checked.err()
}

fn hash_lines(
    segment: &Segment,
    start: &Position,
    end: u64,
    mut visit: impl FnMut(&[u8], &Hashed) -> Result<(), Fault>,
) -> Result<Hashed, Fault> {
    let mut hashed = Hashed::after(start.tree.clone());
    let mut lines = segment.lines(start.offset..end);
    while let Some(line) = lines.next()? {
        let malformed = || segment.fault(hashed.tree.size(), FaultKind::Malformed);
        let Line::Whole(line) = line else { return Err(malformed()) };
        let leaf = segment.leaf(line).ok_or_else(malformed)?;
        visit(line, &hashed)?;
        hashed.push(line, leaf);
    }
    Ok(hashed)
}

impl Hashed {
    pub fn after(tree: Tree) -> Self {
        Self { commit_start: tree.size(), tree, tags: Tags::default() }
    }

    pub fn push(&mut self, line: &[u8], leaf: Hash) {
        self.tree.push(leaf);
        if line.starts_with(checkpoint::LINE_START) {
            self.commit_start = self.tree.size();
            self.tags.clear();
        } else {
            self.tags.push(leaf);
        }
    }

    /// Holds the lines so far to the checkpoint line that comes next.
    pub fn check(&self, segment: &Segment, line: &[u8], key: &VerifierKey) -> Result<Checkpoint, Fault> {
        let (start, end) = (self.commit_start, self.tree.size());
        let (index, kind) = match Checkpoint::from_line(line, key) {
            // Where a pruned segment's commits began is no longer known.
            Some((checkpoint, tags)) if checkpoint.describes(&self.tree) => {
                if tags == self.tags || segment.is_pruned {
                    return Ok(checkpoint);
                }
                (end, FaultKind::BadCheckpoint)
            }
            Some(_) if segment.is_pruned => (start, FaultKind::Altered(end)),
            Some((checkpoint, tags)) => tags.place_fault(checkpoint.size(), &self.tags, start, end),
            None => (end, FaultKind::BadCheckpoint),
        };
        Err(segment.fault(index, kind))
    }
}
