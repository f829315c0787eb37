//! The RFC 6962 tree, kept as its right-hand edge.

use std::io::{self, Read};

use aws_lc_rs::digest::{Context, Digest, SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

/// A SHA-256 hash, which JSON holds as hexadecimal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Hash(#[serde(with = "hex")] pub [u8; 32]);

/// The roots of a tree's perfect subtrees, largest first: enough to extend it and find its root.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Tree {
    size: u64,
    frontier: Vec<Hash>,
}

impl Tree {
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Whether a tree read from a file has one hash for each subtree, and room to grow.
    pub fn is_well_formed(&self) -> bool {
        self.frontier.len() == self.size.count_ones() as usize && self.size < 1 << 63
    }

    pub fn push(&mut self, leaf: Hash) {
        let kept = self.frontier.len().saturating_sub(self.size.trailing_ones() as usize);
        let merged = self.frontier.drain(kept..).rfold(leaf, |right, left| Hash::node(left, right));
        self.frontier.push(merged);
        self.size += 1;
    }

    /// The root of the subtree that begins at `start` and would end with `leaf`, were that pushed.
    pub fn subtree_ending_with(&self, start: u64, leaf: Hash) -> Hash {
        let within = self.size.saturating_sub(start).count_ones() as usize;
        self.frontier.iter().rev().take(within).fold(leaf, |right, left| Hash::node(*left, right))
    }

    pub fn root(&self) -> Hash {
        let subtrees = self.frontier.iter().rev().copied();
        subtrees.reduce(|right, left| Hash::node(left, right)).unwrap_or_else(|| Hash::of(b""))
    }
}

impl Hash {
    pub fn of(bytes: &[u8]) -> Self {
        digest(&SHA256, bytes).into()
    }

    pub fn of_stream(source: impl Read) -> io::Result<Self> {
        let mut context = Context::new(&SHA256);
        for_each_chunk(source, |chunk| context.update(chunk))?;
        Ok(context.finish().into())
    }

    /// The leaf hash of a line, given without its newline.
    pub fn leaf(line: &[u8]) -> Self {
        let mut context = Context::new(&SHA256);
        context.update(&[0]);
        context.update(line);
        context.finish().into()
    }

    pub fn node(left: Self, right: Self) -> Self {
        let mut input = [1; 65];
        input[1..33].copy_from_slice(&left.0);
        input[33..].copy_from_slice(&right.0);
        Self::of(&input)
    }

    pub fn to_hex(self) -> String {
        hex::encode(self.0)
    }

    pub fn to_base64(self) -> String {
        BASE64_STANDARD.encode(self.0)
    }

    pub fn from_base64(text: impl AsRef<[u8]>) -> Option<Self> {
        Some(Self(BASE64_STANDARD.decode(text).ok()?.try_into().ok()?))
    }
}

impl From<Digest> for Hash {
    fn from(digest: Digest) -> Self {
        let mut bytes = [0; 32];
        bytes.copy_from_slice(digest.as_ref());
        Self(bytes)
    }
}

/// Feeds a stream to a hash function in constant memory.
pub(crate) fn for_each_chunk(mut source: impl Read, update: impl FnMut(&[u8])) -> io::Result<()> {
    struct Sink<F>(F);
    impl<F: FnMut(&[u8])> io::Write for Sink<F> {
        fn write(&mut self, chunk: &[u8]) -> io::Result<usize> {
            self.0(chunk);
            Ok(chunk.len())
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    io::copy(&mut source, &mut Sink(update)).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn root_by_definition(leaves: &[Vec<u8>]) -> Hash {
        match leaves {
            [] => Hash::of(b""),
            [leaf] => Hash::of(&[&[0], leaf.as_slice()].concat()),
            _ => {
                let (left, right) = leaves.split_at(leaves.len().next_power_of_two() / 2);
                Hash::of(&[&[1][..], &root_by_definition(left).0, &root_by_definition(right).0].concat())
            }
        }
    }

    #[test]
    fn the_frontier_gives_the_root_that_rfc_6962_defines() {
        let (mut tree, mut leaves) = (Tree::default(), Vec::new());
        for length in 0..70 {
            assert!(tree.is_well_formed());
            assert_eq!(tree.root(), root_by_definition(&leaves));
            tree.push(Hash::leaf(&vec![b'x'; length]));
            leaves.push(vec![b'x'; length]);
        }
    }
}
