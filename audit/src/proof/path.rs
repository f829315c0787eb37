//! Which subtrees an RFC 6962 proof consists of. Making a proof and checking one both go by this.

use std::ops::Range;

use crate::tree::Hash;

/// The way from one node of a tree up to its root. A node is the range of the leaves under it.
pub(super) struct Path {
    pub node: Range<u64>,
    /// From the node's own sibling to a child of the root.
    pub siblings: Vec<Range<u64>>,
}

impl Path {
    pub fn to_leaf(index: u64, size: u64) -> Option<Self> {
        Self::descend(index, size, |node| node.end - node.start == 1)
    }

    /// From the largest node that ends where the first `old_size` leaves do.
    pub fn from_prefix(old_size: u64, size: u64) -> Option<Self> {
        Self::descend(old_size.checked_sub(1)?, size, |node| node.end == old_size)
    }

    /// The root of the leaves up to the node's end, and that of the whole tree.
    pub fn roots(&self, node: Hash, siblings: &[Hash]) -> Option<(Hash, Hash)> {
        let climb = |(prefix, whole), (range, hash): (&Range<u64>, &Hash)| match range.start < self.node.start
        {
            true => (Hash::node(*hash, prefix), Hash::node(*hash, whole)),
            false => (prefix, Hash::node(whole, *hash)),
        };
        (siblings.len() == self.siblings.len())
            .then(|| self.siblings.iter().zip(siblings).fold((node, node), climb))
    }

    fn descend(towards: u64, size: u64, is_goal: impl Fn(&Range<u64>) -> bool) -> Option<Self> {
        let (mut node, mut siblings) = (Some(0..size).filter(|all| all.contains(&towards))?, Vec::new());
        while !is_goal(&node) {
            let split = node.start + (node.end - node.start).next_power_of_two() / 2;
            let (left, right) = (node.start..split, split..node.end);
            let (next, sibling) = if towards < split { (left, right) } else { (right, left) };
            siblings.push(sibling);
            node = next;
        }
        siblings.reverse();
        Some(Self { node, siblings })
    }
}
