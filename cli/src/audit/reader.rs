//! Streams a log as [`Story`]s: those that a filter picks, in bounded memory.

use std::collections::HashMap;
use std::ops::ControlFlow;

use paperclip_audit::{Error, Glance, Records, Stored, Wanted, read_from, record_at, records_of_call};

use super::calls::{Story, begins_a_call};
use super::filter::{Filter, Pick};
use super::source::Source;
use crate::blocks::count;
use crate::exit::Failure;
use crate::output::{note, warn};
use crate::progress::{self, Progress};

/// A call that crashed, or that nobody answered, never ends. Past this many, the older half are taken as they stand.
const MOST_OPEN: usize = 4096;
/// Reading this many lines before the start is cheaper than looking up each call that is in flight there.
const LEAD_IN: u64 = 1024;
const RECORDS_BETWEEN_PROGRESS: usize = 256;

/// Gathers records into calls, and holds only those that have not ended.
pub struct Reader<'a> {
    source: &'a Source,
    filter: &'a Filter,
    waits_for_the_end: bool,
    open: HashMap<String, Open>,
    start: u64,
    /// Where reading goes on.
    next: u64,
    /// Whether a call may have begun in records that are not held.
    has_gaps: bool,
    sealed: i64,
}

/// A story that the filter picks.
pub struct Picked<'a> {
    pub story: &'a Story,
    /// Whether the reader is done with it, finished or not.
    pub is_over: bool,
    given: usize,
}

/// Takes what is picked, and says whether to go on.
pub type Visit<'a> = &'a mut dyn FnMut(&Picked) -> ControlFlow<()>;

struct Open {
    story: Story,
    /// How many of its records have been visited, or lie before the start.
    given: usize,
    is_picked: bool,
}

/// Visits each call that the filter picks once it has ended, and each record that stands alone. Last come the calls
/// that are pending or unfinished. A call that goes on after its visit, as when too many were open, comes
/// again, whole: [`Picked::is_repeat`].
pub fn each_story(
    source: &Source,
    filter: &Filter,
    progress: &Progress,
    mut visit: impl FnMut(&Picked),
) -> Result<(), Failure> {
    let reader = Reader { waits_for_the_end: true, ..Reader::new(source, filter, 0, progress)? };
    reader.read_all(progress, &mut |picked| {
        visit(picked);
        ControlFlow::Continue(())
    })
}

/// Visits the records that are wanted, and warns of those that cannot be read.
pub fn each_record(
    source: &Source,
    mut records: Records,
    wanted: Option<Wanted>,
    progress: &Progress,
    mut visit: impl FnMut(Stored) -> ControlFlow<()>,
) -> ControlFlow<()> {
    for number in 0_usize.. {
        let Some(record) = records.next_if(wanted) else { break };
        source.readable(record).flatten().map_or(ControlFlow::Continue(()), &mut visit)?;
        if number % RECORDS_BETWEEN_PROGRESS == 0 {
            let (done, of) = records.bytes();
            progress.set(done, of);
        }
    }
    ControlFlow::Continue(())
}

impl<'a> Reader<'a> {
    /// Starts a little before this index or the filter's period. A call is visited as soon as the filter is sure of it, and again as it goes on.
    pub fn new(
        source: &'a Source,
        filter: &'a Filter,
        mut start: u64,
        progress: &Progress,
    ) -> Result<Self, Failure> {
        // Clocks can go back, so the first record of the period is found by a pass and not by halving.
        if let Some(since) = filter.since {
            let records = read_from(source.folder(), start)?;
            let is_recent = |record: Glance| record.time().is_none_or(|time| since <= time);
            start = records.end();
            let _ = each_record(source, records, Some(&is_recent), progress, |first| {
                start = first.index;
                ControlFlow::Break(())
            });
        }
        let (open, next) = (HashMap::new(), start.saturating_sub(LEAD_IN));
        Ok(Self {
            source,
            filter,
            waits_for_the_end: false,
            open,
            start,
            next,
            has_gaps: next > 0,
            sealed: 0,
        })
    }

    /// Reads to the end, takes the open calls as they stand, and tells of those that were sealed.
    pub fn read_all(mut self, progress: &Progress, visit: Visit) -> Result<(), Failure> {
        if self.read_on(progress, visit)?.is_continue() {
            let _ = self.close_open(visit);
        }
        self.tell_of_pruned();
        self.tell_of_sealed();
        Ok(())
    }

    /// Reads what has been committed since the last time.
    pub fn read_on(&mut self, progress: &Progress, visit: Visit) -> Result<ControlFlow<()>, Failure> {
        let records = read_from(self.source.folder(), self.next)?;
        if records.end() < std::mem::replace(&mut self.next, records.end()) {
            let problem = "the log has become shorter while it was read. Run `paperclip audit verify`";
            return Err(Failure::NotFound(problem.into()));
        }
        let filter = self.filter;
        // A recovery ends its call whoever it is by.
        let is_by_author = |record: Glance| {
            filter.picks_author(record.caller().as_deref(), record.session().as_deref())
                || record.is("recovery")
        };
        let wanted = (!filter.picks_author(None, None)).then_some::<Wanted>(&is_by_author);
        Ok(each_record(self.source, records, wanted, progress, |record| self.add(record, visit)))
    }

    /// Takes every open call as it stands.
    pub fn close_open(&mut self, visit: Visit) -> ControlFlow<()> {
        self.close_before(u64::MAX, visit)
    }

    /// Tries the calls that have been held from this index on as they stand, since their end may be hours away.
    pub fn try_held(&mut self, from: u64, visit: Visit) -> ControlFlow<()> {
        let is_held = |story: &Story| story.last().index >= from && story.status() == "pending";
        self.take(is_held).into_iter().try_for_each(|(id, mut open)| {
            let flow = self.try_story(&mut open, false, visit);
            self.open.insert(id, open);
            flow
        })
    }

    /// The index at which reading goes on.
    pub fn position(&self) -> u64 {
        self.next
    }

    /// Says so if reading began among records that retention has dropped.
    pub fn tell_of_pruned(&self) {
        let began = record_at(self.source.folder(), self.start.saturating_sub(LEAD_IN));
        if matches!(began, Err(Error::Pruned(_))) {
            progress::wipe();
            note("this log's oldest records were pruned, so they were not read");
        }
    }

    /// Warns of the calls since the last time that a path filter could not be tried on.
    pub fn tell_of_sealed(&mut self) {
        warn_of_untried(std::mem::take(&mut self.sealed));
    }

    fn add(&mut self, record: Stored, visit: Visit) -> ControlFlow<()> {
        let (id, mut open) = match record.call().and_then(|id| self.open.remove_entry(id)) {
            Some((id, open)) if !open.story.takes(&record) => {
                self.open.insert(id, open);
                (String::new(), Open::new(record))
            }
            Some((id, mut open)) => {
                open.story.push(record);
                (id, open)
            }
            // An answer is looked up even here, or the verdict after it would pass for a call's first.
            None if record.index < self.start && !begins_a_call(&record) && record.kind() != "approval" => {
                return ControlFlow::Continue(());
            }
            None => (record.call().unwrap_or_default().to_owned(), self.begin(record)),
        };
        let story = &open.story;
        if story.has_ended() {
            return self.try_story(&mut open, true, visit);
        }
        if !self.waits_for_the_end && self.filter.can_be_sure_of(story) {
            self.try_story(&mut open, false, visit)?;
        }
        self.open.insert(id, open);
        if self.open.len() <= MOST_OPEN {
            return ControlFlow::Continue(());
        }
        let mut latest: Vec<_> = self.open.values().map(|open| open.story.last().index).collect();
        self.has_gaps = true;
        self.close_before(*latest.select_nth_unstable(MOST_OPEN / 2).1, visit)
    }

    /// A record that begins no call brings the earlier ones of its run.
    fn begin(&self, record: Stored) -> Open {
        let may_continue = !begins_a_call(&record) && (self.has_gaps || record.kind() == "recovery");
        let all = record.call().filter(|_| may_continue).map(|id| records_of_call(self.source.folder(), id));
        let all = all.and_then(|all| self.source.readable(all)).into_iter().flatten();
        let runs =
            Story::runs(all.filter(|other| other.index < record.index && other.call() == record.call()));
        match runs.into_iter().rfind(Story::is_run).filter(|run| run.takes(&record)) {
            None => Open::new(record),
            Some(mut story) => {
                let was_picked = self.filter.picks(&story, self.source.keyring()) == Pick::Yes;
                let given = if was_picked { story.records().count() } else { 0 };
                story.push(record);
                Open { story, given, is_picked: false }
            }
        }
    }

    fn close_before(&mut self, index: u64, visit: Visit) -> ControlFlow<()> {
        let closed = self.take(|story| story.last().index < index);
        closed.into_iter().try_for_each(|(_, mut open)| self.try_story(&mut open, true, visit))
    }

    /// Removes some of the open calls, and gives them in the order of their latest records.
    fn take(&mut self, wanted: impl Fn(&Story) -> bool) -> Vec<(String, Open)> {
        let mut taken: Vec<_> = self.open.extract_if(|_, open| wanted(&open.story)).collect();
        taken.sort_by_key(|(_, open)| open.story.last().index);
        taken
    }

    fn try_story(&mut self, open: &mut Open, is_over: bool, visit: Visit) -> ControlFlow<()> {
        let Open { story, given, is_picked } = open;
        match if *is_picked { Pick::Yes } else { self.filter.picks(story, self.source.keyring()) } {
            Pick::Yes => {
                *is_picked = true;
                return visit(&Picked {
                    story,
                    is_over,
                    given: std::mem::replace(given, story.records().count()),
                });
            }
            Pick::Sealed if is_over => self.sealed += 1,
            Pick::Sealed | Pick::No => {}
        }
        ControlFlow::Continue(())
    }
}

impl Open {
    fn new(first: Stored) -> Self {
        Self { story: Story::new(first), given: 0, is_picked: false }
    }
}

/// Refuses a filter that can pick nothing, and points out one that may not mean what it seems to.
pub fn check_filter(filter: &Filter) -> Result<(), Failure> {
    if filter.path.iter().any(|path| path.is_absolute()) {
        note(
            "an absolute --path matches only outside the workspace. Inside it, paths are logged as relative",
        );
    }
    filter.check().map_err(Failure::Usage)
}

/// Warns of the calls that a path filter could not be tried on, if there are any.
pub fn warn_of_untried(calls: i64) {
    if calls > 0 {
        let calls = count(calls, "call");
        progress::wipe();
        warn(format_args!(
            "--path could not be tried on {calls} whose paths are sealed. Those are left out, and may match"
        ));
    }
}

impl Picked<'_> {
    /// The records that no earlier visit had.
    pub fn new_records(&self) -> impl Iterator<Item = &Stored> {
        self.story.records().skip(self.given)
    }

    /// Whether there has been an earlier visit to this story.
    pub fn is_repeat(&self) -> bool {
        self.given > 0
    }
}
