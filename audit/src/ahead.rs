//! The write-ahead file. Syncing bytes that a file already has costs far less than syncing an append.
//!
//! A segment is a series of laps of [`LAP`] bytes, and this file mirrors the current one. A commit within a lap is
//! written to both and synced here. One that crosses into the next lap syncs the segment, which frees the mirror.
//! So the file matters only after a power cut. It needs no framing: what is in it counts only if it is signed, and
//! continues the segment's tree.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::replay::{Hashed, Position};
use crate::segment::Segment;
use crate::tree::Hash;
use crate::{Error, Fault, VerifierKey, checkpoint, folder};

const NAME: &str = "ahead";
pub(crate) const LAP: u64 = 256 * 1024;
/// The lap that was not synced, and after it the largest commit that could have been under way.
const UNSYNCED_AT_MOST: u64 = 3 * LAP;
const PAGE: usize = 4096;

pub(crate) struct Ahead {
    file: File,
    path: PathBuf,
}

impl Ahead {
    /// The caller holds the log's lock.
    pub fn create(log: &Path) -> Result<Self, Error> {
        let path = log.join(NAME);
        let file = folder::open_private(&path)?;
        let filled = file.metadata().and_then(|status| zero_from(&file, status.len()));
        filled.and_then(|()| file.sync_all()).map_err(Error::writing(&path))?;
        folder::sync(log)?;
        Ok(Self { file, path })
    }

    /// Whether the commit at this offset of a segment stays within a lap.
    pub fn can_hold(offset: u64, commit: &[u8]) -> bool {
        offset % LAP + (commit.len() as u64) < LAP
    }

    /// Makes a commit durable. All that is before it in the segment must be durable already.
    pub fn sync(&self, offset: u64, commit: &[u8]) -> Result<(), Error> {
        let written = self.file.write_all_at(commit, offset % LAP);
        written.and_then(|()| self.file.sync_data()).map_err(Error::writing(&self.path))
    }
}

/// Once a segment is closed and synced, so that its records do not outlast their pruning here.
pub(crate) fn clear(log: &Path) {
    let file = File::options().write(true).open(log.join(NAME));
    // The next commits overwrite it anyway.
    let _ = file.and_then(|file| zero_from(&file, 0).and_then(|()| file.sync_data()));
}

/// Page by page, or the kernel would cache it in large pieces that each commit has to go over.
fn zero_from(file: &File, offset: u64) -> io::Result<()> {
    (offset..LAP).step_by(PAGE).try_for_each(|at| file.write_all_at(&[0; PAGE], at))
}

/// How much of a segment is before the first hole that a power cut may have left. A log has no NUL of its own.
pub(crate) fn length_before_hole(log: &Path, segment: &Segment) -> Result<u64, Fault> {
    let end = segment.length()?;
    if !log.join(NAME).exists() {
        return Ok(end);
    }
    let start = end.saturating_sub(UNSYNCED_AT_MOST);
    let mut recent = BufReader::with_capacity(32 * 1024, segment.bytes(start..end).chain([0].as_slice()));
    Ok(start + recent.skip_until(0).map_err(Fault::reading(&segment.path))? as u64 - 1)
}

/// The signed commits in the write-ahead file that follow on from `head`.
pub(crate) fn commits_after(
    log: &Path,
    segment: &Segment,
    head: &Position,
    key: &VerifierKey,
) -> Result<Vec<u8>, Fault> {
    let (path, mut lap) = (log.join(NAME), Vec::new());
    match folder::open_regular(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(lap),
        file => file.and_then(|file| file.take(LAP).read_to_end(&mut lap)).map_err(Fault::reading(&path))?,
    };
    let rest = lap.get((head.offset % LAP) as usize..).unwrap_or_default();
    let (mut hashed, mut start, mut signed) = (Hashed::after(head.tree.clone()), 0, 0);
    for end in memchr::memchr_iter(b'\n', rest) {
        let line = rest.get(start..end).unwrap_or_default();
        if line.starts_with(checkpoint::LINE_START) {
            if hashed.check(segment, line, key).is_err() {
                break;
            }
            signed = end + 1;
        }
        hashed.push(line, Hash::leaf(line));
        start = end + 1;
    }
    Ok(rest.get(..signed).unwrap_or_default().to_vec())
}

/// After a failed sync the kernel counts the pages as written. Writing them again has the next sync retry them.
pub(crate) fn rewrite_lap(segment: &Segment, end: u64) -> io::Result<()> {
    let start = end - end % LAP;
    let mut lap = Vec::new();
    segment.bytes(start..end).read_to_end(&mut lap)?;
    segment.file.write_all_at(&lap, start)
}
