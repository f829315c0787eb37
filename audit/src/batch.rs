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
    /// With room for one call's records.
    pub fn with_room() -> Self {
        Self { bytes: Vec::with_capacity(2048), leaves: Vec::with_capacity(8), next_key: None }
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
