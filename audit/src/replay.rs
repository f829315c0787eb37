//! Hashes stored lines into the tree and holds them to their checkpoint. The writer and the verifier
//! trust stored bytes only through this.

use serde::{Deserialize, Serialize};

use crate::segment::{END_START, Line, Segment};
use crate::tree::{Hash, Tree};
use crate::{Checkpoint, Fault, FaultKind, VerifierKey, checkpoint};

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
    /// Whether that commit closed the segment.
    pub closed: bool,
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
    let mut closed = false;
    let mut tree = hash_lines(segment, start, last.span.start, |line, tree| {
        closed = line.starts_with(END_START);
        visit(line, tree).map_err(|kind| segment.fault(tree.size(), kind))
    })?;
    let checkpoint = check(segment, &last.bytes, &tree, start.tree.size(), key)
        .map_err(|fault| first_fault(segment, start, last.span.end, key).unwrap_or(fault))?;
    visit(&last.bytes, &tree).map_err(|kind| segment.fault(tree.size(), kind))?;
    tree.push(Hash::leaf(&last.bytes));
    Ok(Some(Head { position: Position { offset: last.span.end, tree }, checkpoint, closed }))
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

/// Checks every checkpoint in turn, to find the first commit that fails.
fn first_fault(segment: &Segment, start: &Position, end: u64, key: &VerifierKey) -> Option<Fault> {
    let mut commit_start = start.tree.size();
    let checked = hash_lines(segment, start, end, |line, tree| {
        if line.starts_with(checkpoint::LINE_START) {
            check(segment, line, tree, commit_start, key)?;
            commit_start = tree.size() + 1;
        }
        Ok(())
    });
    checked.err()
}

fn check(
    segment: &Segment,
    line: &[u8],
    tree: &Tree,
    commit_start: u64,
    key: &VerifierKey,
) -> Result<Checkpoint, Fault> {
    match Checkpoint::from_line(line, key) {
        Some(checkpoint) if checkpoint.describes(tree) => Ok(checkpoint),
        Some(_) => Err(segment.fault(commit_start, FaultKind::Altered(tree.size()))),
        None => Err(segment.fault(tree.size(), FaultKind::BadCheckpoint)),
    }
}

fn hash_lines(
    segment: &Segment,
    start: &Position,
    end: u64,
    mut visit: impl FnMut(&[u8], &Tree) -> Result<(), Fault>,
) -> Result<Tree, Fault> {
    let mut tree = start.tree.clone();
    let mut lines = segment.lines(start.offset..end);
    while let Some(line) = lines.next()? {
        let Line::Whole(line) = line else { return Err(segment.fault(tree.size(), FaultKind::Malformed)) };
        visit(line, &tree)?;
        tree.push(Hash::leaf(line));
    }
    Ok(tree)
}
