//! Reads a log without the private key. Nothing here vouches for it: that is [`verify`](crate::verify).

use std::borrow::Cow;
use std::cmp::Ordering;
use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;

use crate::index::calls;
use crate::lines::{Line, Lines};
use crate::segment::{self, Segment};
use crate::skim::{Skimmed, skim};
use crate::snapshot::Snapshot;
use crate::{Error, Fault, FaultKind, Stored};

/// The records committed so far, oldest first. It goes on after a line that it cannot parse, or a missing segment.
pub fn read(folder: &Path) -> Result<Records, Error> {
    read_from(folder, 0)
}

/// As [`read`], but from `index` on. Getting there costs about the same anywhere in a log of any size.
pub fn read_from(folder: &Path, index: u64) -> Result<Records, Error> {
    let (snapshot, end) = Snapshot::committed(folder)?;
    let to_come = snapshot.onwards(index).iter().rev().copied().collect::<Vec<_>>();
    let lacks_start = snapshot.firsts.first().is_some_and(|first| index < *first);
    Ok(Records {
        unreported: snapshot.stray.iter().cloned().chain(lacks_start.then(|| segment::missing(0))).collect(),
        total: snapshot.bytes(&to_come),
        snapshot,
        to_come,
        current: None,
        from: index,
        end,
        done: 0,
    })
}

/// The record with this index.
pub fn record_at(folder: &Path, index: u64) -> Result<Stored, Error> {
    record_in(&Snapshot::committed(folder)?.0, index)
}

/// One call's records in order, among them each `undo` of it.
pub fn records_of_call(folder: &Path, id: &str) -> Result<Vec<Stored>, Error> {
    let (snapshot, _) = Snapshot::committed(folder)?;
    let mut records = Vec::new();
    for index in calls::find(&snapshot, id)? {
        let record = record_in(&snapshot, index)?;
        let undoes_it = record.kind() == "undo" && record.fields.get("of").is_some_and(|of| of == id);
        if record.call() == Some(id) || undoes_it {
            records.push(record);
        }
    }
    Ok(records)
}

pub(crate) fn record_in(snapshot: &Snapshot, index: u64) -> Result<Stored, Error> {
    let (segment, end) = snapshot.open(*snapshot.onwards(index).first().ok_or(Error::NoRecord(index))?)?;
    let absent = if segment.is_pruned { Error::Pruned(index) } else { Error::NoRecord(index) };
    if index < segment.first {
        return Err(segment::missing(0).into());
    }
    let mut records = SegmentRecords::open(snapshot.log.clone(), segment, end, index)?;
    match records.next() {
        None if let Some(gap) = snapshot.onwards(index).get(1).and_then(|next| records.gap_before(*next)) => {
            Err(gap.into())
        }
        Some(Ok(record)) if record.index == index => Ok(record),
        Some(Err(fault)) if fault.index <= Some(index) => Err(fault.into()),
        _ => Err(absent),
    }
}

/// What [`read`] gives.
pub struct Records {
    snapshot: Snapshot,
    /// The first index of each segment that is still to be read, latest first.
    to_come: Vec<u64>,
    current: Option<SegmentRecords>,
    /// What is wrong with the folder, which comes before any record.
    unreported: Vec<Fault>,
    from: u64,
    end: u64,
    done: u64,
    total: u64,
}

impl Records {
    /// The index at which these end, and [`read_from`] will find what is committed later.
    pub fn end(&self) -> u64 {
        self.end
    }

    /// How many bytes it has passed, and of how many.
    pub fn bytes(&self) -> (u64, u64) {
        (self.done + self.current.as_ref().map_or(0, SegmentRecords::offset), self.total)
    }

    /// The next record, or `Ok(None)` in place of one that is not wanted, which costs a fraction as much.
    pub fn next_if(&mut self, wanted: Option<Wanted>) -> Option<Result<Option<Stored>, Error>> {
        loop {
            if let Some(record) = self.current.as_mut().and_then(|records| records.next_if(wanted)) {
                return Some(record.map_err(Error::from));
            }
            let finished = self.current.take();
            self.done += finished.as_ref().map_or(0, SegmentRecords::offset);
            let next = self.to_come.last().copied();
            let gap = finished.zip(next).and_then(|(finished, next)| finished.gap_before(next));
            if let Some(fault) = gap.or_else(|| self.unreported.pop()) {
                return Some(Err(fault.into()));
            }
            let (log, opened) = (self.snapshot.log.clone(), self.snapshot.open(self.to_come.pop()?));
            match opened.and_then(|(segment, end)| SegmentRecords::open(log, segment, end, self.from)) {
                Ok(records) => self.current = Some(records),
                Err(fault) => return Some(Err(fault.into())),
            }
        }
    }
}

impl Iterator for Records {
    type Item = Result<Stored, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_if(None)?.transpose()
    }
}

/// Says whether a record is worth reading in full.
pub type Wanted<'a> = &'a dyn Fn(Glance) -> bool;

/// A few of a record's clear fields, as [`Stored`] would give them.
#[derive(Clone, Copy)]
pub struct Glance<'a>(&'a Skimmed<'a>);

impl Glance<'_> {
    /// Whether it is of this type.
    pub fn is(&self, kind: &str) -> bool {
        self.0.kind.is(kind)
    }

    /// Its time, unless that is malformed.
    pub fn time(&self) -> Option<Timestamp> {
        self.0.time.text()?.parse().ok()
    }

    /// Who was calling.
    pub fn caller(&self) -> Option<Cow<'_, str>> {
        self.0.caller.text()
    }

    /// The session.
    pub fn session(&self) -> Option<Cow<'_, str>> {
        self.0.session.text()
    }
}

/// The records of one segment.
pub(crate) struct SegmentRecords {
    log: Arc<Path>,
    segment: Segment,
    /// Absent once the file has failed to read.
    lines: Option<Lines>,
    next_index: u64,
    from: u64,
}

impl SegmentRecords {
    /// Those from the index `from`, that are stored before the offset `end`.
    pub fn open(log: Arc<Path>, segment: Segment, end: u64, from: u64) -> Result<Self, Fault> {
        segment.header()?;
        let (offset, next_index) = segment.seek(from, end)?;
        Ok(Self { log, lines: Some(segment.lines(offset..end)), segment, next_index, from })
    }

    /// Once they are all read: the fault, if the next segment does not begin where they ended.
    fn gap_before(&self, next: u64) -> Option<Fault> {
        let is_closed = || self.segment.closing_line().is_ok_and(|line| line.is_some());
        match self.next_index.cmp(&next) {
            Ordering::Equal => None,
            Ordering::Less if is_closed() => Some(segment::missing(self.next_index)),
            Ordering::Less => Some(self.segment.fault(self.next_index, FaultKind::Shortened)),
            Ordering::Greater => Some(segment::fault_at(next, next, FaultKind::StraySegment)),
        }
    }

    fn offset(&self) -> u64 {
        self.lines.as_ref().map_or(0, |lines| lines.offset)
    }

    fn next_if(&mut self, wanted: Option<Wanted>) -> Option<Result<Option<Stored>, Fault>> {
        loop {
            let index = self.next_index;
            let parsed = match self.lines.as_mut()?.next().transpose()? {
                Ok(Line::Whole(line)) => {
                    self.next_index += 1;
                    if index < self.from || !self.segment.is_record(line, index) {
                        continue;
                    }
                    match wanted.map(|wanted| skim(&self.log, line, |record| Ok(wanted(Glance(record))))) {
                        Some(Ok(false)) => Ok(None),
                        _ => {
                            Stored::parse(Some((self.log.clone(), self.segment.first)), index, line).map(Some)
                        }
                    }
                }
                Ok(Line::Unended(_)) => Err(FaultKind::Malformed),
                Err(fault) => {
                    self.lines = None;
                    Err(fault.kind)
                }
            };
            return Some(parsed.map_err(|kind| self.segment.fault(index, kind)));
        }
    }
}

impl Iterator for SegmentRecords {
    type Item = Result<Stored, Fault>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_if(None)?.transpose()
    }
}
