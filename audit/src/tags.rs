//! The start of each leaf hash of a commit, kept in its checkpoint line. A root can only say that some line
//! differs; these say which. Nothing passes on the strength of them.

use serde::Deserialize;

use crate::FaultKind;
use crate::tree::Hash;

const DIGITS: usize = 6;

/// So that a checkpoint fits a line. Only a commit of thousands of threads has more.
const MOST: usize = 4096;

#[derive(Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "String")]
pub(crate) struct Tags(Vec<u8>);

impl Tags {
    pub fn push(&mut self, Hash([a, b, c, ..]): Hash) {
        let mut digits = [0; DIGITS];
        if !self.is_full() && hex::encode_to_slice([a, b, c], &mut digits).is_ok() {
            self.0.extend(digits);
        }
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn as_hex(&self) -> &[u8] {
        &self.0
    }

    /// The first line that is not as signed, and how. The lines `found` have the indexes from `start` to `end`,
    /// and the checkpoint after them states `size`.
    pub fn place_fault(&self, size: u64, found: &Self, start: u64, end: u64) -> (u64, FaultKind) {
        let signed_start = if self.is_full() { start } else { size.saturating_sub(self.count()) };
        let first_other = start + self.each().zip(found.each()).take_while(|(a, b)| a == b).count() as u64;
        if signed_start < start {
            (start, FaultKind::Added)
        } else if signed_start > start {
            // The checkpoint before this one is unrecognisable or gone, or whole commits are.
            match size == end {
                true => (signed_start - 1, FaultKind::Changed),
                false => (start + found.count().saturating_sub(self.count()), FaultKind::Removed),
            }
        } else if end < size {
            (first_other, FaultKind::Removed)
        } else if end > size {
            (first_other, FaultKind::Added)
        } else if self == found {
            (start, FaultKind::Altered(end))
        } else if self.sorted() == found.sorted() {
            (first_other, FaultKind::Moved)
        } else {
            (first_other, FaultKind::Changed)
        }
    }

    fn each(&self) -> impl Iterator<Item = &[u8]> {
        self.0.chunks(DIGITS)
    }

    fn sorted(&self) -> Vec<&[u8]> {
        let mut tags: Vec<_> = self.each().collect();
        tags.sort_unstable();
        tags
    }

    fn count(&self) -> u64 {
        (self.0.len() / DIGITS) as u64
    }

    fn is_full(&self) -> bool {
        self.0.len() >= MOST * DIGITS
    }
}

impl From<String> for Tags {
    fn from(hex: String) -> Self {
        Self(hex.into_bytes())
    }
}
