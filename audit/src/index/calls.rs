//! For each closed segment, a sorted table from a call's id to the indexes of its records.
//!
//! A false table could hide a record from `audit show`, so the verifier makes each one again and compares.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use memchr::memmem::Finder;

use super::{FOLDER, path};
use crate::lines::Line;
use crate::segment::{self, Segment};
use crate::skim::{self, Skimmed};
use crate::snapshot::Snapshot;
use crate::{Error, Fault, FaultKind, blobs, folder};

/// The start of an id, padded with zeros. The gate's own ids are exactly this long.
type Key = [u8; 16];

/// A row is a key and then a record's index, big-endian.
const ROW: u64 = 24;

#[derive(Default)]
pub(crate) struct Table(Vec<(u128, u64)>);

impl Table {
    pub fn add(&mut self, index: u64, record: &Skimmed) {
        for id in [record.call, record.of].iter().filter_map(|field| field.text()) {
            self.0.push((u128::from_be_bytes(key(&id)), index));
        }
    }

    /// Holds the stored table of the segment at `first`, if there is one, to this.
    pub fn check(self, log: &Path, first: u64) -> Result<(), Fault> {
        let Some(file) = open(log, first) else { return Ok(()) };
        let rows = self.into_rows();
        let mut stored = Vec::with_capacity(rows.len() + 1);
        match file.take(rows.len() as u64 + 1).read_to_end(&mut stored) {
            Ok(_) if stored == rows => Ok(()),
            _ => Err(FaultKind::BadIndex(name(first)).into()),
        }
    }

    fn into_rows(mut self) -> Vec<u8> {
        self.0.sort();
        let mut rows = Vec::with_capacity(self.0.len() * ROW as usize);
        for (key, index) in self.0 {
            rows.extend(key.to_be_bytes());
            rows.extend(index.to_be_bytes());
        }
        rows
    }
}

/// The indexes of the records that may be a call's, in order.
pub(crate) fn find(snapshot: &Snapshot, id: &str) -> Result<Vec<u64>, Fault> {
    let mut found = Vec::new();
    for first in &snapshot.firsts {
        // A pruned segment has no calls, and the verifier does not look at its table.
        if segment::is_pruned(&snapshot.log, *first) {
            continue;
        }
        let table = open(&snapshot.log, *first).filter(|_| snapshot.closed().last() >= Some(first));
        match table.and_then(|table| look_up(&table, key(id)).ok()) {
            Some(indexes) => found.extend(indexes),
            None => {
                let (segment, end) = snapshot.open(*first)?;
                scan(&snapshot.log, &segment, end, id, &mut found)?;
            }
        }
    }
    found.dedup();
    Ok(found)
}

pub(super) fn write_missing(log: &Path) -> Result<(), Error> {
    let snapshot = Snapshot::take(log)?;
    folder::create(&log.join(FOLDER))?;
    for first in snapshot.closed().iter().filter(|first| !path(log, &name(**first)).exists()) {
        let ((segment, end), mut table) = (snapshot.open(*first)?, Table::default());
        let add = |index, record: &Skimmed| {
            table.add(index, record);
            Ok(())
        };
        if !segment.is_pruned && skim::each_record(log, &segment, end, add).is_ok() {
            folder::replace(&log.join(FOLDER), &name(*first), &table.into_rows())?;
        }
    }
    Ok(())
}

pub(super) fn name(first: u64) -> String {
    format!("{first:020}.calls.v1")
}

fn open(log: &Path, first: u64) -> Option<File> {
    folder::open_regular(&path(log, &name(first))).ok()
}

fn look_up(table: &File, wanted: Key) -> io::Result<Vec<u64>> {
    let row = |number: u64| {
        let mut row = [0; ROW as usize];
        table.read_exact_at(&mut row, number * ROW)?;
        let [key @ .., a, b, c, d, e, f, g, h] = row;
        io::Result::Ok((key, u64::from_be_bytes([a, b, c, d, e, f, g, h])))
    };
    let count = table.metadata()?.len() / ROW;
    let mut range = 0..count;
    while !range.is_empty() {
        let middle = range.start.midpoint(range.end);
        if row(middle)?.0 < wanted { range.start = middle + 1 } else { range.end = middle }
    }
    let rows =
        (range.start..count).map(row).take_while(|row| row.as_ref().map_or(true, |(key, _)| *key == wanted));
    rows.map(|row| Ok(row?.1)).collect()
}

/// A line can name the call without spelling out its id only through an escape or a blob.
fn scan(log: &Path, segment: &Segment, end: u64, id: &str, found: &mut Vec<u64>) -> Result<(), Fault> {
    let (finder, mut lines, mut index) = (Finder::new(id), segment.lines(0..end), segment.first);
    while let Some(line) = lines.next()? {
        let Line::Whole(line) = line else { continue };
        let names_it = |record: &Skimmed| Ok(record.call.is(id) || record.of.is(id));
        if segment.is_record(line, index)
            && (finder.find(line).is_some() || memchr::memchr(b'\\', line).is_some() || blobs::has_any(line))
            && skim::skim(log, line, names_it).unwrap_or(false)
        {
            found.push(index);
        }
        index += 1;
    }
    Ok(())
}

fn key(id: &str) -> Key {
    let mut key = Key::default();
    key.iter_mut().zip(id.bytes()).for_each(|(place, byte)| *place = byte);
    key
}
