//! `paperclip audit show`: one call's story, put together from its records.

use std::collections::{HashMap, HashSet};

use clap::Args;
use paperclip_audit::{Error, Event, Stored, read_from, record_at, records_of_call};
use serde_json::{Value, json};

use super::calls::{Change, Story, changes_in, status_of};
use super::source::{Source, SourceArgs};
use super::summary::summary;
use super::unseal::{Part, SEALED, clear};
use crate::exit::{Exit, Failure};
use crate::output::{BOLD, Output};
use crate::project::Project;

const CALL_ID_LENGTH: usize = 16;
/// About as many lines can be read in the time that it takes to look up a call.
const LINES_FOR_A_LOOK_UP: u64 = 5000;

#[derive(Args)]
pub struct Show {
    /// A record's index, as in a receipt or `audit log`, or a call's id in the log
    #[arg(value_name = "INDEX|CALL_ID")]
    which: String,
    #[command(flatten)]
    source: SourceArgs,
}

impl Show {
    /// Shows the call that is named or that its record belongs to, or else that record alone.
    pub fn run(self, project: &Project, out: &mut Output) -> Result<Exit, Failure> {
        let source = self.source.open(project)?;
        let (story, undos) = find(&source, &self.which)?;
        let undos = undos.iter().filter_map(Stored::call).map(|id| Ok(story_of(&source, id)?.0));
        let undos: Vec<_> = undos.filter_map(Result::transpose).collect::<Result<_, Failure>>()?;
        if out.wants_json() {
            let records: Vec<_> = story.records().map(|record| source.keyring().json(record)).collect();
            let undos: Value =
                undos.iter().map(|it| json!({"call": it.id(), "status": it.status()})).collect();
            out.json(
                &json!({"call": story.id(), "status": story.status(), "records": records, "undos": undos}),
            );
        } else {
            tell(&story, &undos, &source, out);
        }
        Ok(source.exit())
    }
}

/// The story that has this index or this call id, and the records that began to undo it.
pub fn find(source: &Source, which: &str) -> Result<(Story, Vec<Stored>), Failure> {
    let (story, undos) = match index_in(which) {
        None => story_of(source, which)?,
        Some(index) => {
            let record = record(source, index)?;
            let (story, undos) =
                record.call().map(|id| story_of(source, id)).transpose()?.unwrap_or_default();
            (story.or(Some(Story::new(record))), undos)
        }
    };
    let remedy =
        "`paperclip audit log` lists the indexes; a call whose records were pruned is gone from there too";
    let story = story.ok_or_else(|| Failure::NotFound(format!("the log has no call `{which}`. {remedy}")))?;
    Ok((story, undos))
}

/// A call's id may happen to be all digits, but no index is that long.
pub fn index_in(which: &str) -> Option<u64> {
    which.parse().ok().filter(|_| which.len() < CALL_ID_LENGTH)
}

/// The record with this index, or why there is none.
fn record(source: &Source, index: u64) -> Result<Stored, Failure> {
    record_at(source.folder(), index).map_err(|error| match error {
        Error::NoRecord(_) => Failure::NotFound(format!(
            "the log has no record {index}. `paperclip audit log` lists the indexes"
        )),
        Error::Pruned(_) => Failure::NotFound(format!(
            "record {index} was pruned, and this log keeps only its hash. An earlier copy or export may have it"
        )),
        error => error.into(),
    })
}

/// The tool and the paths of each of these calls, by its id. Give them oldest first.
///
/// Each look-up reads on as long as it meets more of the calls, since that is cheaper than looking those up too.
pub fn describe_calls<'a>(source: &Source, calls: &[&'a str]) -> Result<HashMap<&'a str, String>, Failure> {
    let (mut wanted, mut described) = (HashSet::<&str>::from_iter(calls.iter().copied()), HashMap::new());
    for id in calls {
        let Some(story) = wanted.contains(id).then(|| story_of(source, id)).transpose()?.and_then(|it| it.0)
        else {
            continue;
        };
        let mut latest = story.first().index;
        for record in read_from(source.folder(), latest)?.filter_map(|record| source.readable(record)) {
            if wanted.is_empty() || record.index > latest + LINES_FOR_A_LOOK_UP {
                break;
            }
            if let Some(id) =
                record.call().filter(|_| record.kind() == "verdict").and_then(|id| wanted.take(id))
            {
                latest = record.index;
                described.insert(id, Story::new(record).subject(source.keyring()));
            }
        }
    }
    Ok(described)
}

fn story_of(source: &Source, id: &str) -> Result<(Option<Story>, Vec<Stored>), Failure> {
    let records = records_of_call(source.folder(), id)?;
    let (own, undos): (Vec<_>, _) = records.into_iter().partition(|record| record.call() == Some(id));
    Ok((Story::of(own), undos))
}

fn tell(story: &Story, undos: &[Story], source: &Source, out: &mut Output) {
    out.heading(story.status(), story.tool().unwrap_or("record"), story.id().unwrap_or_default());
    out.field("time", format_args!("{:.3}", story.began()));
    out.fields("caller", story.caller());
    out.fields("session", story.session());
    let mut is_any_sealed = false;
    for record in story.records() {
        let (paths, contents) = (source.keyring().paths(record), source.keyring().contents(record));
        is_any_sealed |= paths.is_sealed() || contents.is_sealed();
        step(story, record, &paths, &contents, out);
    }
    for undo in undos {
        let label = if undo.applied() == Some(true) { "undone" } else { "undo" };
        let (by, id) = (undo.caller().unwrap_or("-"), undo.id().unwrap_or_default());
        out.field(label, format_args!("{} by {by} at {:.3}, as call {id}", undo.status(), undo.ended()));
    }
    let list: Vec<_> = story.records().map(|record| format!("{} {}", record.index, record.kind())).collect();
    out.field("records", list.join(", "));
    if is_any_sealed {
        explain_sealed(story, source, out);
    }
    // A function whose result is withheld has had its effect.
    let has_no_effect = !matches!(story.status(), "done" | "unfinished");
    if story.id().is_some() && has_no_effect && clear(story.last(), "error") != Some("result_withheld") {
        out.nothing_applied();
    }
}

fn step(story: &Story, record: &Stored, paths: &Part, contents: &Part, out: &mut Output) {
    match record.event() {
        Some(Event::Verdict { effect, rule, policy, session_token, call_token, .. }) => {
            // A call that is approved is judged a second time, with the same arguments.
            if record.index == story.first().index {
                match contents.at("/args") {
                    Some(args) => out.arguments(args),
                    None => out.field("args", SEALED),
                }
                out.fields("paths", paths.list(""));
                let minted = call_token.map(|id| format!("{id} (call)"));
                out.fields("token", [format!("{session_token} (session)")].into_iter().chain(minted));
            }
            out.field("policy", policy);
            // Otherwise a later record has the final verdict.
            if record.index == story.last().index {
                out.verdict(&effect, rule.as_deref());
            }
        }
        Some(Event::Intent { effect, rule, .. }) => {
            let title = if story.applied() == Some(true) { "Applied" } else { "It set out to apply" };
            show_changes(title, &changes_in(record, paths, contents), out);
            let has_outcome = story.records().any(|it| it.kind() == "outcome" && it.index > record.index);
            if !has_outcome && story.undoes().is_none() {
                out.verdict(&effect, rule.as_deref());
            }
        }
        Some(Event::Outcome { effect, rule, error, redacted, .. }) => {
            let title = if status_of(record) == "pending" { "Held for approval" } else { "Not applied" };
            show_changes(title, &changes_in(record, paths, contents), out);
            if !paths.is_sealed() {
                out.fields("opened", paths.list("/opened"));
                out.fields("denied", paths.list("/denied"));
            }
            // No rule judges an undo.
            if story.undoes().is_none() {
                out.verdict(&effect, rule.as_deref());
            }
            let (reason, message) = (contents.text("/reason"), contents.text("/error").unwrap_or(SEALED));
            out.fields("reason", reason);
            out.fields(
                "error",
                error.filter(|_| reason != Some(message)).map(|code| format!("{message} ({code})")),
            );
            out.fields("redacted", redacted.iter().map(|rule| format!("by rule {rule}")));
            out.fields("approval", contents.text("/approval"));
            out.fields("dry run", contents.at("/previewed_plan").map(|_| "of the whole plan"));
        }
        Some(Event::Approval { token, .. }) => {
            out.field("answer", format_args!("{}, at {:.3}", summary(record), record.time));
            out.fields("token", token.map(|id| format!("{id} (approver)")));
            out.fields("note", contents.text("/note").or(contents.is_sealed().then_some(SEALED)));
        }
        Some(Event::Refusal { code }) => {
            out.field("error", format_args!("{} ({code})", contents.text("/message").unwrap_or(SEALED)));
            contents.text("/input/start").into_iter().for_each(|input| out.quotation("input", input));
        }
        Some(Event::Start { policy, .. }) => {
            out.field("runtime", summary(record));
            out.field("workspace", paths.text("/workspace").unwrap_or(SEALED));
            out.field("policy", policy);
        }
        event => {
            out.field(record.kind(), summary(record));
            out.fields("error", contents.text("/error"));
            match event {
                Some(Event::Token { id, .. }) => out.field("id", id),
                Some(Event::Grant { sessions, .. }) => out.fields("sessions", sessions),
                Some(Event::Key { from, .. }) => out.field("before", from),
                _ => {}
            }
        }
    }
}

fn show_changes(title: &str, changes: &[Change], out: &mut Output) {
    if !changes.is_empty() {
        writeln!(out, "  {BOLD}{title}:{BOLD:#}");
    }
    for Change { op, path, to, diff } in changes {
        out.change(op, path.as_deref().unwrap_or(SEALED), to.as_deref(), diff.as_deref().or(Some(SEALED)));
    }
}

/// Looking for the record of an erasure would take a pass over the log, so this only says where it would be.
fn explain_sealed(story: &Story, source: &Source, out: &mut Output) {
    let why = match source.keyring().are_own_keys_of(source.folder()) {
        true => "the session's keys are gone from the state folder, as when it has been erased",
        false => "no key here opens it: it takes a grant (--keys), unless the session has been erased",
    };
    let session = story.session().unwrap_or_default();
    out.fields("sealed", [why, &format!("`paperclip audit log --session {session}` lists any erasure")]);
}
