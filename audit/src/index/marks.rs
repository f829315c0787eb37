//! The tree at intervals through a segment, so that a proof hashes only the lines near its nodes.
//!
//! Marks are never synced or trusted: a proof that does not reach its signed root is made again without them.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::{FOLDER, path};
use crate::replay::Position;
use crate::segment::Segment;
use crate::{ahead, folder, record};

/// A commit that crosses a lap syncs the segment anyway.
const INTERVAL: u64 = ahead::LAP;

/// Marks past this, as in a segment of gigabytes, go unused.
const MOST_READ: u64 = 16 << 20;

/// Adds a mark at the start of a commit that crosses an interval.
pub(crate) fn note(log: &Path, first: u64, start: &Position, end: u64) {
    if start.offset / INTERVAL == end / INTERVAL || folder::create(&log.join(FOLDER)).is_err() {
        return;
    }
    let opened = File::options().append(true).create(true).mode(0o600).open(path(log, &name(first)));
    if let (Ok(mut file), Ok(line)) = (opened, record::to_json(start)) {
        let _ = file.write_all(&[&line, &b"\n"[..]].concat());
    }
}

/// The last mark in a segment that is not past `index`.
pub(crate) fn before(log: &Path, segment: &Segment, index: u64) -> Option<Position> {
    let (file, mut marks) = (folder::open_regular(&path(log, &name(segment.first))).ok()?, Vec::new());
    marks.reserve(file.metadata().ok()?.len().min(MOST_READ) as usize);
    file.take(MOST_READ).read_to_end(&mut marks).ok()?;
    let ends: Vec<_> = memchr::memchr_iter(b'\n', &marks).collect();
    let parse = |end: &usize| {
        let start = memchr::memrchr(b'\n', marks.get(..*end)?).map_or(0, |newline| newline + 1);
        let mark: Position = serde_json::from_slice(marks.get(start..*end)?).ok()?;
        (mark.tree.is_well_formed() && (segment.first..=index).contains(&mark.tree.size())).then_some(mark)
    };
    parse(ends.get(ends.partition_point(|end| parse(end).is_some()).checked_sub(1)?)?)
}

pub(super) fn name(first: u64) -> String {
    format!("{first:020}.marks.v1")
}
