//! A page of a log's stories, in bounded time and memory, whatever the log's size.
//!
//! The log is read a window at a time. A story that crosses a window's edge is completed from the lines nearby, or
//! else looked up. A page that runs out of time is short, and its cursor says where to go on.

use std::collections::{HashMap, HashSet};
use std::ops::{ControlFlow, Range};
use std::path::Path;
use std::time::Instant;

use paperclip_audit::{Error, Glance, Stored, Wanted, read_from, record_at};

use super::calls::{Story, begins_a_call, is_step};
use super::filter::{Filter, Pick};
use super::lookup::run_with;
use super::unseal::Keyring;

/// How many lines are held at once.
const WINDOW: u64 = 512;
/// About as many lines can be read in the time that it takes to look up a call.
const NEARBY: u64 = 4096;
/// An answer is synced before the second verdict on its call is written, so few lines come between them.
const ANSWER_TO_VERDICT: u64 = 1024;

/// Takes a story that the filter picks, and says whether the page has room for more.
pub type Take<'a> = &'a mut dyn FnMut(&Story) -> ControlFlow<()>;

/// Reads one page.
pub struct Pager<'a> {
    folder: &'a Path,
    keyring: &'a Keyring,
    filter: &'a Filter,
    deadline: Instant,
    /// The number of lines when the page was begun. Nothing later is read.
    pub end: u64,
    /// How many calls were left out because the paths that would decide are sealed.
    pub sealed: u64,
}

/// The stories that some records make up.
#[derive(Default)]
struct Gathered {
    stories: Vec<Story>,
    /// The place of the latest run under each id.
    latest: HashMap<String, usize>,
}

impl<'a> Pager<'a> {
    /// A page always moves its cursor, even if that takes it past the deadline.
    pub fn new(
        folder: &'a Path,
        keyring: &'a Keyring,
        filter: &'a Filter,
        deadline: Instant,
    ) -> Result<Self, Error> {
        Ok(Self { folder, keyring, filter, deadline, end: read_from(folder, u64::MAX)?.end(), sealed: 0 })
    }

    /// The stories that began before an index, newest first, each as it stands now. Gives the next `before`, if any.
    pub fn older(&mut self, before: u64, take: Take) -> Result<Option<u64>, Error> {
        let mut before = before.min(self.end);
        while before > 0 {
            let window = before.saturating_sub(WINDOW)..before;
            let (stories, read_to) = self.begun_in(window.clone())?;
            if stories.is_empty() && matches!(record_at(self.folder, before - 1), Err(Error::Pruned(_))) {
                break;
            }
            for story in stories.into_iter().rev() {
                let (index, may_go_on) = (story.first().index, !story.has_ended() && read_to < self.end);
                let story = if may_go_on { run_with(self.folder, story.first().clone())?.0 } else { story };
                if story.first().index == index && self.offer(&story, take).is_break() {
                    return Ok(Some(index));
                }
            }
            before = window.start;
            if before > 0 && self.is_late() {
                return Ok(Some(before));
            }
        }
        Ok(None)
    }

    /// The stories that have had a record from an index on, in the order of those records. Gives the next `after`.
    pub fn newer(&mut self, mut after: u64, take: Take) -> Result<u64, Error> {
        while after < self.end {
            let window = after..self.end.min(after + WINDOW);
            for story in self.moved_in(window.clone())? {
                let next = story.last().index + 1;
                let is_whole = begins_a_call(story.first()) || !is_step(story.first());
                let story = if is_whole { story } else { run_with(self.folder, story.last().clone())?.0 };
                if self.offer(&story, take).is_break() {
                    return Ok(next);
                }
            }
            after = window.end;
            if self.is_late() {
                break;
            }
        }
        Ok(after)
    }

    /// Oldest first, and how far they have been followed.
    fn begun_in(&self, window: Range<u64>) -> Result<(Vec<Story>, u64), Error> {
        let mut gathered = Gathered::default();
        // Or else the verdict after an answer would pass for a call's first.
        let lead_in = window.start.saturating_sub(ANSWER_TO_VERDICT)..window.start;
        self.each(lead_in, &|record| record.is("approval"), |record| gathered.add(record))?;
        self.each(window.clone(), &|_| true, |record| gathered.add(record))?;

        let begins_here = |story: &Story| {
            let first = story.first();
            window.contains(&first.index) && (begins_a_call(first) || !story.is_run())
        };
        let mut open = ids(gathered.stories.iter().filter(|story| begins_here(story) && !story.has_ended()));
        let lead_out = window.end..self.end.min(window.end + NEARBY);
        if !open.is_empty() {
            self.each(lead_out.clone(), &|_| true, |record| {
                let Some(id) = record.call().filter(|id| open.contains(*id)).map(str::to_owned) else {
                    return ControlFlow::Continue(());
                };
                gathered.add(record)?;
                if gathered.latest(&id).is_none_or(|story| story.has_ended()) {
                    open.remove(&id);
                }
                if open.is_empty() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            })?;
        }
        Ok((gathered.stories.into_iter().filter(begins_here).collect(), lead_out.end))
    }

    /// In the order of their latest records. One that began long before lacks its start.
    fn moved_in(&self, window: Range<u64>) -> Result<Vec<Story>, Error> {
        let (mut records, mut gathered) = (Vec::new(), Gathered::default());
        self.each(window.clone(), &|_| true, |record| {
            records.push(record);
            ControlFlow::Continue(())
        })?;
        let calls: HashSet<_> = records.iter().filter_map(Stored::call).collect();
        if !calls.is_empty() {
            self.each(window.start.saturating_sub(ANSWER_TO_VERDICT)..window.start, &|_| true, |record| {
                match record.call().is_some_and(|id| calls.contains(id)) {
                    true => gathered.add(record),
                    false => ControlFlow::Continue(()),
                }
            })?;
        }
        let _ = records.into_iter().try_for_each(|record| gathered.add(record));
        gathered.stories.retain(|story| window.contains(&story.last().index));
        gathered.stories.sort_by_key(|story| story.last().index);
        Ok(gathered.stories)
    }

    /// Visits the records in a span that are `wanted`, and are by whom the filter asks for.
    fn each(
        &self,
        span: Range<u64>,
        wanted: Wanted,
        mut visit: impl FnMut(Stored) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        let mut records = read_from(self.folder, span.start)?;
        // A recovery ends its call whoever it is by.
        let is_wanted = |record: Glance| {
            let is_by_author =
                || self.filter.picks_author(record.caller().as_deref(), record.session().as_deref());
            wanted(record) && (is_by_author() || record.is("recovery"))
        };
        // One that is passed over does not tell its index, but a span has no more records than lines.
        for record in span.clone().map_while(|_| records.next_if(Some(&is_wanted))) {
            let record = record.map_err(|fault| self.keyring.faults.add(fault)).ok().flatten();
            if record.is_some_and(|record| record.index >= span.end || visit(record).is_break()) {
                break;
            }
        }
        Ok(())
    }

    fn offer(&mut self, story: &Story, take: Take) -> ControlFlow<()> {
        match self.filter.picks(story, self.keyring) {
            Pick::Yes => take(story)?,
            Pick::Sealed => self.sealed += 1,
            Pick::No => {}
        }
        if self.is_late() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn is_late(&self) -> bool {
        Instant::now() >= self.deadline
    }
}

impl Gathered {
    /// As [`Story::runs`] does for one id.
    fn add(&mut self, record: Stored) -> ControlFlow<()> {
        match record.call().and_then(|id| self.latest(id)).filter(|run| run.takes(&record)) {
            Some(run) => run.push(record),
            None => {
                let id = record.call().filter(|_| is_step(&record));
                self.latest.extend(id.map(|id| (id.to_owned(), self.stories.len())));
                self.stories.push(Story::new(record));
            }
        }
        ControlFlow::Continue(())
    }

    fn latest(&mut self, id: &str) -> Option<&mut Story> {
        self.stories.get_mut(*self.latest.get(id)?)
    }
}

fn ids<'a>(stories: impl Iterator<Item = &'a Story>) -> HashSet<String> {
    stories.filter_map(Story::id).map(str::to_owned).collect()
}
