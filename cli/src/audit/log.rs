//! `paperclip audit log`: a line for each call, and for each record that belongs to none.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io;
use std::ops::ControlFlow;

use clap::Args;
use paperclip_audit::{Stored, read};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::{Map, Value};

use super::calls::{Story, status_of};
use super::filter::Filter;
use super::reader::{Picked, Reader, Visit, check_filter};
use super::requests::{Request, requests_in};
use super::source::{Source, SourceArgs};
use super::summary::summary_in;
use super::unseal::Keyring;
use crate::blocks::style_of;
use crate::exit::{Exit, Failure};
use crate::output::{DIM, Output};
use crate::progress::Progress;
use crate::project::Project;
use crate::visible::Line;

const LOOK_EVERY: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
/// How far back `--last` looks at first. A call takes up to five of the log's lines.
const LINES_FOR_A_ROW: u64 = 8;

#[derive(Args)]
pub struct Log {
    /// Only the last N lines, or with --json the last N records
    #[arg(long, value_name = "N")]
    last: Option<usize>,
    /// Go on with what is logged from now on. With --json, each record is an object on a line of its own
    #[arg(long, short)]
    follow: bool,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    filter: Filter,
}

struct Listing<'a> {
    options: &'a Log,
    source: &'a Source,
    progress: Progress,
    json: bool,
    has_begun: Cell<bool>,
}

enum Row {
    Text(String),
    Json(Map<String, Value>),
}

/// A record's index, and whether the row says that its call went no further.
type Place = (u64, bool);

impl Log {
    pub fn run(self, project: &Project, out: &mut Output) -> Result<Exit, Failure> {
        check_filter(&self.filter)?;
        let (source, progress) = (self.source.open(project)?, Progress::new("Reading"));
        let (json, has_begun) = (out.wants_json(), Cell::new(false));
        let listing = Listing { options: &self, source: &source, progress, json, has_begun };
        if self.follow {
            return Ok(listing.follow()?.max(source.exit()));
        }
        listing.so_far(out)?;
        if json {
            listing.progress.end();
            writeln!(out, "{}]}}", if listing.has_begun.get() { "" } else { r#"{"records":["# });
        }
        Ok(source.exit())
    }
}

impl<'a> Listing<'a> {
    /// Lists what the log holds now, and gives the reader with which to go on.
    fn so_far(&self, out: &mut Output) -> Result<Reader<'a>, Failure> {
        let mut reader = match self.options.last {
            Some(most) => self.last(most, out)?,
            None => {
                let mut reader = Reader::new(self.source, &self.options.filter, 0, &self.progress)?;
                self.print_more(&mut reader, out)?;
                reader
            }
        };
        self.source.tell_of_useless_grants();
        reader.tell_of_pruned();
        reader.tell_of_sealed();
        Ok(reader)
    }

    /// Reads ever more of the log's end, until that has enough rows.
    fn last(&self, most: usize, out: &mut Output) -> Result<Reader<'a>, Failure> {
        let (end, mut span) =
            (read(self.source.folder())?.end(), LINES_FOR_A_ROW.saturating_mul(most as u64));
        loop {
            let (from, mut latest) = (end.saturating_sub(span), BTreeMap::new());
            let mut reader = Reader::new(self.source, &self.options.filter, from, &self.progress)?;
            self.read_on(&mut reader, &mut |picked| {
                latest.extend(self.rows(picked).into_iter().filter(|((index, _), _)| *index >= from));
                while latest.len() > most {
                    latest.pop_first();
                }
                ControlFlow::Continue(())
            })?;
            if latest.len() == most || from == 0 {
                latest.into_values().for_each(|row| self.print(row, out));
                return Ok(reader);
            }
            span = span.saturating_mul(8);
        }
    }

    /// Each round has an output of its own, which is flushed before the wait.
    fn follow(&self) -> Result<Exit, Failure> {
        let mut out = Output::new(self.json);
        let mut reader = self.so_far(&mut out)?;
        self.progress.end();
        loop {
            let exit = out.finish();
            if exit != Exit::Done || closes_while_waiting() {
                return Ok(exit);
            }
            out = Output::new(self.json);
            self.print_more(&mut reader, &mut out)?;
            reader.tell_of_sealed();
        }
    }

    fn print_more(&self, reader: &mut Reader, out: &mut Output) -> Result<(), Failure> {
        self.read_on(reader, &mut |picked| {
            self.rows(picked).into_iter().for_each(|(_, row)| self.print(row, out));
            if out.is_closed() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })
    }

    /// A call that is open at the end of a followed log is not unfinished.
    fn read_on(&self, reader: &mut Reader, visit: Visit) -> Result<(), Failure> {
        let from = reader.position();
        if reader.read_on(&self.progress, visit)?.is_continue() {
            let _ = if self.options.follow { reader.try_held(from, visit) } else { reader.close_open(visit) };
        }
        Ok(())
    }

    fn rows(&self, picked: &Picked) -> Vec<(Place, Row)> {
        let (story, keyring) = (picked.story, self.source.keyring());
        if self.json {
            return picked.new_records().map(|it| ((it.index, false), Row::Json(keyring.json(it)))).collect();
        }
        let text = |record: &Stored, is_unfinished| {
            let word = if is_unfinished { "unfinished" } else { status_of(record) };
            ((record.index, is_unfinished), Row::Text(line(story, record, word, keyring)))
        };
        let steps = picked.new_records().filter(|it| !matches!(it.kind(), "verdict" | "intent" | "undo"));
        let unfinished = picked.is_over && story.status() == "unfinished" && !story.is_note(story.last());
        let unfinished = unfinished.then(|| text(story.last(), true));
        steps.map(|record| text(record, false)).chain(unfinished).collect()
    }

    fn print(&self, row: Row, out: &mut Output) {
        self.progress.give_way();
        match row {
            Row::Text(line) => writeln!(out, "{line}"),
            Row::Json(record) => {
                if !self.options.follow {
                    write!(out, "{}", if self.has_begun.replace(true) { "," } else { "{\"records\":[\n" });
                }
                out.json(&record);
            }
        }
    }
}

/// Waits a moment, and says whether the output's reader has gone. A write would tell only at the next record.
fn closes_while_waiting() -> bool {
    poll(&mut [PollFd::new(&io::stdout(), PollFlags::empty())], Some(&LOOK_EVERY))
        .is_ok_and(|ready| ready > 0)
}

fn line(story: &Story, record: &Stored, word: &str, keyring: &Keyring) -> String {
    let mut parts = vec![story.subject(keyring)];
    if record.kind() == "request" || record.fields.contains_key("requests") {
        // Each that was sent has a row of its own.
        let requests = requests_in(record, &keyring.paths(record));
        let unsent = requests.iter().find(|it| it.end.as_ref().is_none_or(|end| end.state != "sent"));
        parts.extend(unsent.map(Request::line));
    }
    parts.extend((record.kind() != "undo").then(|| summary_in(story, record)));
    if word == "pending" {
        parts.extend(keyring.contents(record).text("/approval").map(|id| format!("approval {id}")));
    }
    parts.retain(|part| !part.is_empty());
    let (Stored { index, time, .. }, style) = (record, style_of(word));
    let (caller, word, rest) = (Line(record.caller().unwrap_or("-")), Line(word), Line(parts.join("  ")));
    format!("{index:>6}  {DIM}{time:.0}{DIM:#}  {caller:<8} {style}{word:<10}{style:#} {rest}")
}
