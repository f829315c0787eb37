//! A note of where a recent commit began, so that opening need not hash a whole segment.
//!
//! It is never synced, and counts only if replaying from it reproduces a signed root.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::replay::{Head, Position, replay};
use crate::segment::Segment;
use crate::{Error, VerifierKey, folder, record};

/// How far the log may grow past the hint, and so about how much opening has to hash.
const INTERVAL: u64 = 64 * 1024;

/// Room for any position. Padding to it lets one write replace the hint.
const LENGTH: usize = 4608;

pub(crate) struct Hint {
    file: File,
    /// The offset at which this process last found or left the hint.
    offset: u64,
}

impl Hint {
    pub fn open(log: &Path) -> Result<Self, Error> {
        Ok(Self { file: folder::open_private(&log.join("hint"))?, offset: 0 })
    }

    /// The segment's head, if the hint leads to it.
    pub fn resume(&mut self, segment: &Segment, end: u64, key: &VerifierKey) -> Option<Head> {
        let mut json = [0; LENGTH];
        self.file.read_exact_at(&mut json, 0).ok()?;
        let start: Position = serde_json::from_slice(&json).ok()?;
        if !start.tree.is_well_formed() || start.tree.size() < segment.first || start.offset >= end {
            return None;
        }
        let head = replay(segment, &start, end, key, |_, _| Ok(())).ok()??;
        self.offset = start.offset;
        Some(head)
    }

    /// Moves the hint to the start of a commit, if it has fallen behind.
    pub fn advance(&mut self, start: &Position) {
        if start.offset.abs_diff(self.offset) >= INTERVAL
            && let Ok(mut json) = record::to_json(start)
        {
            json.resize(LENGTH, b' ');
            // Failing costs the next opening a rescan, and nothing else.
            let _ = self.file.write_all_at(&json, 0);
            self.offset = start.offset;
        }
    }
}
