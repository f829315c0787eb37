//! Makes proofs from a log, hashing only the lines near each node that a proof needs.

use std::collections::BTreeMap;
use std::ops::Range;

use super::path::Path;
use super::{Consistency, Inclusion, Target};
use crate::index::marks;
use crate::lines::Line;
use crate::read::record_in;
use crate::replay::Position;
use crate::snapshot::Snapshot;
use crate::tree::Hash;
use crate::{Checkpoint, Error, Fault, FaultKind};

/// Proves the record at `index` to `checkpoint`, or else to the log's latest.
pub fn prove(
    folder: &std::path::Path,
    index: u64,
    checkpoint: Option<&Checkpoint>,
) -> Result<Inclusion, Error> {
    let (snapshot, lines) = Snapshot::committed(folder)?;
    let line = record_in(&snapshot, index)?.line().to_vec();
    let checkpoint = checkpoint.map_or_else(|| snapshot.latest_checkpoint(), |given| Ok(given.clone()))?;
    let path =
        Path::to_leaf(index, checkpoint.size()).ok_or(Error::NotCovered(index + 1, checkpoint.size()))?;
    let (leaf, to) = climb(&snapshot, lines, &path, checkpoint)?;
    if leaf == Hash::leaf(&line) {
        Ok(Inclusion { index, line, to })
    } else {
        Err(Fault::from(FaultKind::BadProof).into())
    }
}

/// Proves that `new` extends the log's first `old_size` lines.
pub fn prove_consistency(
    folder: &std::path::Path,
    old_size: u64,
    new: &Checkpoint,
) -> Result<Consistency, Error> {
    let (snapshot, lines) = Snapshot::committed(folder)?;
    // Every tree extends the empty one, so that proof has no hashes, like the one from a tree to itself.
    let from = if old_size == 0 { new.size() } else { old_size };
    let path = Path::from_prefix(from, new.size()).ok_or(Error::NotCovered(old_size, new.size()))?;
    let (node, mut to) = climb(&snapshot, lines, &path, new.clone())?;
    if path.node.start > 0 {
        to.hashes.insert(0, node);
    }
    Ok(Consistency { old_size, to })
}

/// The hash of the path's node, and the way from there to `checkpoint`, which is checked.
fn climb(
    snapshot: &Snapshot,
    lines: u64,
    path: &Path,
    checkpoint: Checkpoint,
) -> Result<(Hash, Target), Fault> {
    let mut succession = snapshot.succession()?;
    let signer = succession.keys.iter().position(|key| checkpoint.is_signed_by(key));
    succession.handovers.truncate(signer.ok_or(FaultKind::ForeignCheckpoint)?);
    if checkpoint.size() >= lines {
        return Err(FaultKind::RolledBack(checkpoint.size()).into());
    }
    let nodes = [std::slice::from_ref(&path.node), &path.siblings].concat();
    let attempt = |uses_marks| {
        let mut hashes = hash_nodes(snapshot, &nodes, uses_marks)?;
        let node = hashes.remove(0);
        match path.roots(node, &hashes) {
            Some((_, root)) if root.0 == checkpoint.root() => Ok((node, hashes)),
            _ => Err(Fault::from(FaultKind::Rewritten(checkpoint.size()))),
        }
    };
    let (node, hashes) = attempt(true).or_else(|_| attempt(false))?;
    Ok((node, Target { hashes, checkpoint, handovers: succession.handovers }))
}

/// A node's hash follows from its last leaf and the tree before that, so this goes through the log once, skipping.
fn hash_nodes(snapshot: &Snapshot, nodes: &[Range<u64>], uses_marks: bool) -> Result<Vec<Hash>, Fault> {
    let in_log_order: BTreeMap<_, _> =
        nodes.iter().enumerate().map(|(place, node)| (node.end - 1, (place, node.start))).collect();
    let (mut hashes, mut reached) = (BTreeMap::new(), None::<(u64, Position)>);
    for (last, (place, start)) in in_log_order {
        let (segment, end) = snapshot.open(*snapshot.onwards(last).first().ok_or(FaultKind::Empty)?)?;
        let carried_on =
            reached.take().filter(|(first, _)| *first == segment.first).map(|(_, position)| position);
        let marked = (uses_marks && !segment.is_pruned)
            .then(|| marks::before(&snapshot.log, &segment, last))
            .flatten();
        let Position { offset, mut tree } =
            match carried_on.into_iter().chain(marked).max_by_key(|it| it.offset) {
                Some(nearest) => nearest,
                None => Position { offset: 0, tree: segment.header()?.1 },
            };
        let mut lines = segment.lines(offset..end);
        while tree.size() <= last {
            let leaf = if let Some(Line::Whole(line)) = lines.next()? { segment.leaf(line) } else { None };
            let leaf = leaf.ok_or_else(|| segment.fault(tree.size(), FaultKind::Shortened))?;
            if tree.size() == last {
                hashes.insert(place, tree.subtree_ending_with(start, leaf));
            }
            tree.push(leaf);
        }
        reached = Some((segment.first, Position { offset: lines.offset, tree }));
    }
    if hashes.len() == nodes.len() {
        Ok(hashes.into_values().collect())
    } else {
        Err(FaultKind::MissingSegment.into())
    }
}
