//! A page of calls: what is asked for, and what is given.

use std::ops::ControlFlow;
use std::path::Path;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value};

use super::unreadable;
use crate::http::failure::Failure;
use crate::reading::calls::Story;
use crate::reading::filter::{Filter, STATUSES, VERDICTS};
use crate::reading::pages::Pager;
use crate::reading::summary::summary;
use crate::reading::unseal::Keyring;

const USUAL_LIMIT: usize = 50;
const LARGEST_LIMIT: usize = 500;
const MOST_PARAMETERS: usize = 64;
const LONGEST_VALUE: usize = 1024;
const TIME_FOR_A_PAGE: Duration = Duration::from_millis(250);
/// A page with `records` ends once it has this many bytes of them.
const ROOM_FOR_RECORDS: usize = 4 << 20;
const LONGEST_ABOUT: usize = 300;

/// The filters are those of `paperclip audit log`. One that is repeated needs any of its values.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "only describes the query, which `Listing::parse` reads")]
pub(super) struct Parameters {
    /// The `older` of an earlier page. Calls come newest first, from the log's end by default.
    before: Option<u64>,
    /// The `newer` of an earlier page, in place of `before`. Gives the calls that have had a record since, oldest first.
    after: Option<u64>,
    /// At most this many calls: 50 by default.
    #[schemars(range(min = 1, max = LARGEST_LIMIT))]
    limit: Option<usize>,
    /// Add each call's records.
    records: Option<bool>,
    /// From this time on: a time with its offset, a date in UTC, or an age such as `2h`.
    since: Option<String>,
    /// Before this time, or to the end of this date.
    until: Option<String>,
    /// By this caller.
    caller: Option<String>,
    /// In this session.
    session: Option<String>,
    /// Of a tool that this glob matches.
    tool: Option<String>,
    /// That named, opened or changed a path that this glob matches.
    path: Option<String>,
    /// That changed files, or may have.
    changed: Option<bool>,
    /// With this final verdict.
    #[schemars(extend("enum" = VERDICTS))]
    verdict: Option<String>,
    /// That this rule decided, decided a change of, or redacted.
    rule: Option<String>,
    /// That this person approved or denied.
    approver: Option<String>,
    /// That ended this way.
    #[schemars(extend("enum" = STATUSES))]
    status: Option<String>,
}

#[derive(Default)]
pub(super) struct Listing {
    filter: Filter,
    before: Option<u64>,
    after: Option<u64>,
    limit: Option<usize>,
    records: bool,
}

/// Some of the log. A page that ran out of time is short, or even empty: go by its cursors.
#[derive(Serialize, JsonSchema)]
pub(super) struct Page {
    calls: Vec<LogEntry>,
    /// Give it as `before` for the next page. Null at the log's start, and when following.
    older: Option<u64>,
    /// Give it as `after` to follow the log.
    newer: u64,
    /// The number of lines in the log.
    end: u64,
    /// How many calls were left out because `path` could not be tried on their sealed paths.
    sealed: u64,
    /// What could not be read.
    faults: Vec<String>,
}

/// A call as it stands, or a record that belongs to none.
#[derive(Serialize, JsonSchema)]
struct LogEntry {
    /// That of its first record, which stays the same as it goes on.
    index: u64,
    /// The call's id in the log.
    call: Option<String>,
    /// When it began.
    time: Timestamp,
    caller: Option<String>,
    session: Option<String>,
    /// Its outcome's status, or `unfinished`. For a record that is no call, its type.
    status: String,
    tool: Option<String>,
    verdict: Option<String>,
    rule: Option<String>,
    /// Who approved or denied it.
    approver: Option<String>,
    /// The paths that it named, or else its first URL, or what the record says. Past 300 characters it ends in `…`.
    about: String,
    /// As `paperclip audit log --json` prints them, if they were asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Vec<Map<String, Value>>>")]
    records: Option<Box<RawValue>>,
}

impl Listing {
    pub(super) fn parse(query: &str) -> Result<Self, Failure> {
        let invalid = |why: String| Failure::new(StatusCode::BAD_REQUEST, "invalid_request", why);
        let mut listing = Self::default();
        for (number, (name, value)) in url::form_urlencoded::parse(query.as_bytes()).enumerate() {
            let added = match number < MOST_PARAMETERS && value.len() <= LONGEST_VALUE {
                true => listing.add(&name, &value),
                false => {
                    Err(format!("give at most {MOST_PARAMETERS} parameters, of {LONGEST_VALUE} bytes each"))
                }
            };
            added.map_err(|why| invalid(format!("`{name:.40}`: {why}.")))?;
        }
        listing.filter.check().map_err(|why| invalid(why.replace("--", "")))?;
        match listing.before.and(listing.after) {
            Some(_) => Err(invalid("Give `before` or `after`, not both.".into())),
            None => Ok(listing),
        }
    }

    pub(super) fn read(&self, folder: &Path, keyring: &Keyring) -> Result<Page, Failure> {
        let deadline = Instant::now() + TIME_FOR_A_PAGE;
        let mut pager = Pager::new(folder, keyring, &self.filter, deadline).map_err(unreadable)?;
        let (mut calls, mut bytes) = (Vec::new(), 0);
        let mut take = |story: &Story| {
            let entry = LogEntry::of(story, keyring, self.records);
            bytes += entry.records.as_ref().map_or(0, |records| records.get().len());
            calls.push(entry);
            let has_room = calls.len() < self.limit.unwrap_or(USUAL_LIMIT) && bytes < ROOM_FOR_RECORDS;
            if has_room { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        let (older, newer) = match self.after {
            Some(after) if after > pager.end => {
                let why =
                    "The log ends before `after`. If a page gave that, the log has been cut: verify it.";
                return Err(Failure::new(StatusCode::CONFLICT, "log_shorter", why));
            }
            Some(after) => (None, pager.newer(after, &mut take).map_err(unreadable)?),
            None => (pager.older(self.before.unwrap_or(u64::MAX), &mut take).map_err(unreadable)?, pager.end),
        };
        Ok(Page { calls, older, newer, end: pager.end, sealed: pager.sealed, faults: keyring.faults.all() })
    }

    fn add(&mut self, name: &str, value: &str) -> Result<(), String> {
        let cursor = || value.parse().map_err(|_| "give a cursor from an earlier page");
        match name {
            "before" => self.before = Some(cursor()?),
            "after" => self.after = Some(cursor()?),
            "limit" => {
                let limit = value.parse().ok().filter(|limit| (1..=LARGEST_LIMIT).contains(limit));
                self.limit = Some(limit.ok_or(format!("give a number from 1 to {LARGEST_LIMIT}"))?);
            }
            "records" => self.records = value.parse().map_err(|_| "give true or false")?,
            _ => self.filter.add(name, value)?,
        }
        Ok(())
    }
}

impl LogEntry {
    fn of(story: &Story, keyring: &Keyring, with_records: bool) -> Self {
        let about = story.tool().map_or_else(|| summary(story.first()), |_| story.object(keyring));
        let about =
            Some(about).filter(|it| !it.is_empty()).or_else(|| first_url(story, keyring)).unwrap_or_default();
        let is_long = about.chars().nth(LONGEST_ABOUT).is_some();
        let records = || to_raw_value(&Vec::from_iter(story.records().map(|it| keyring.json(it)))).ok();
        Self {
            index: story.first().index,
            call: story.id().map(Into::into),
            time: story.began(),
            caller: story.caller().map(Into::into),
            session: story.session().map(Into::into),
            status: story.status().into(),
            tool: story.tool().map(Into::into),
            verdict: story.verdict().map(Into::into),
            rule: story.rule().map(Into::into),
            approver: story.approval().map(|approval| approval.by.into()),
            about: if is_long { format!("{about:.LONGEST_ABOUT$}…") } else { about },
            records: with_records.then(records).flatten(),
        }
    }
}

fn first_url(story: &Story, keyring: &Keyring) -> Option<String> {
    let paths = keyring
        .paths(story.records().find(|it| it.kind() == "request" || it.fields.contains_key("requests"))?);
    paths.text("/url").or(paths.text("/requests/0/url")).map(Into::into)
}
