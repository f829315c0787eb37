//! Lines that await a commit.

use crate::replay::{Head, Position};
use crate::tags::Tags;
use crate::tree::Hash;
use crate::{Checkpoint, Error, Signer, VerifierKey};

/// The lines, and their leaf hashes.
#[derive(Default)]
pub(crate) struct Batch {
    pub bytes: Vec<u8>,
    pub leaves: Vec<Hash>,
    /// The next segment's key, if the lines close this one.
    pub next_key: Option<VerifierKey>,
}

impl Batch {
    /// With room for more than the one before had, so that few appends have to wait for it to grow.
    pub fn with_room_for(before: &Self) -> Self {
        let (bytes, leaves) = (before.bytes.len() * 3 / 2 + 1024, before.leaves.len() * 3 / 2 + 4);
        Self { bytes: Vec::with_capacity(bytes), leaves: Vec::with_capacity(leaves), next_key: None }
    }

    pub fn push(&mut self, line: &[u8], leaf: Hash) {
        self.bytes.extend_from_slice(line);
        self.bytes.push(b'\n');
        self.leaves.push(leaf);
    }

    pub fn of(line: &[u8]) -> Self {
        let mut batch = Self::default();
        batch.push(line, Hash::leaf(line));
        batch
    }

    /// Ends the batch with its checkpoint, and returns the head as it will be once that is written.
    pub fn sign(&mut self, start: &Position, signer: &Signer) -> Result<Head, Error> {
        let (mut tree, mut tags) = (start.tree.clone(), Tags::default());
        for leaf in &self.leaves {
            tree.push(*leaf);
            tags.push(*leaf);
        }
        let checkpoint = Checkpoint::sign(&tree, signer)?;
        let line = checkpoint.to_line(&tags)?;
        let leaf = Hash::leaf(&line);
        self.push(&line, leaf);
        tree.push(leaf);
        Ok(Head {
            position: Position { offset: start.offset + self.bytes.len() as u64, tree },
            checkpoint,
            next_key: self.next_key.take(),
        })
    }
}
