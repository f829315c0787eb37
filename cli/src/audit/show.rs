//! `paperclip audit show`: one call's story, put together from its records.

use std::collections::{HashMap, HashSet};

use clap::Args;
use paperclip_audit::{Event, Stored, read_from};
use paperclip_server::reading::lookup::{Found, look_up, runs_of};
use serde_json::Value;

use super::calls::{Change, Story, changes_in, status_of, texts};
use super::requests::{has_sent, requests_in};
use super::source::{Source, SourceArgs};
use super::summary::summary;
use super::unseal::{Part, SEALED, clear};
use crate::blocks::decided;
use crate::exit::{Exit, Failure};
use crate::output::{BOLD, Output};
use crate::project::Project;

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
    /// Shows each run of the call that is named, or the one that the record belongs to, or else that record alone.
    pub fn run(self, project: &Project, out: &mut Output) -> Result<Exit, Failure> {
        let source = self.source.open(project)?;
        let found = look_up(source.folder(), &self.which)?;
        if out.wants_json() {
            out.json(&found.json(source.keyring()));
        } else {
            let Found { story, later_runs, undos } = found;
            tell(&story, &undos, &source, out);
            for run in &later_runs {
                writeln!(out, "\n{BOLD}The same id was used again. This changes nothing above.{BOLD:#}");
                tell(run, &undos, &source, out);
            }
        }
        Ok(source.finish())
    }
}

/// The tool and the paths of each of these calls, by its id. Give them oldest first.
///
/// Each look-up reads on as long as it meets more of the calls, since that is cheaper than looking those up too.
pub fn describe_calls<'a>(source: &Source, calls: &[&'a str]) -> Result<HashMap<&'a str, String>, Failure> {
    let (mut wanted, mut described) = (HashSet::<&str>::from_iter(calls.iter().copied()), HashMap::new());
    for id in calls {
        let runs =
            wanted.contains(id).then(|| runs_of(source.folder(), id)).transpose()?.unwrap_or_default().0;
        let Some(story) = runs.first() else { continue };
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

fn tell(story: &Story, undos: &[Story], source: &Source, out: &mut Output) {
    out.heading(story.status(), story.tool().unwrap_or("record"), story.id().unwrap_or_default());
    out.field("time", format_args!("{:.3}", story.began()));
    out.fields("caller", story.caller());
    out.fields("session", story.session());
    let mut is_any_sealed = false;
    for record in story.records() {
        let (paths, contents) = (source.keyring().paths(record), source.keyring().contents(record));
        is_any_sealed |= paths.is_sealed() || contents.is_sealed();
        match record.kind() {
            "verdict" => verdict(story, record, &paths, &contents, out),
            "intent" => intent(story, record, &changes_in(record, &paths, &contents), source, out),
            "request" => request(record, &paths, &contents, out),
            "outcome" => outcome(story, record, &paths, &contents, out),
            _ if story.is_note(record) => {
                out.field("recovery", format_args!("{}, after the call had ended", summary(record)));
            }
            _ => other(record, &paths, &contents, out),
        }
    }
    for undo in undos.iter().filter(|undo| undo.first().index > story.first().index) {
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
    if story.is_run() && has_no_effect && clear(story.last_step(), "error") != Some("result_withheld") {
        out.nothing_applied(has_sent(story, source.keyring()));
    }
}

/// A call that is approved is judged a second time, with the same arguments.
fn verdict(story: &Story, record: &Stored, paths: &Part, contents: &Part, out: &mut Output) {
    let earlier = story.records().find(|it| it.kind() == "verdict" && it.index < record.index);
    if earlier.is_none() {
        match contents.at("/args") {
            Some(args) => out.arguments(args),
            None => out.field("args", SEALED),
        }
        out.fields("paths", paths.names(""));
        let token = |field, kind| clear(record, field).map(|id| format!("{id} ({kind})"));
        out.fields(
            "token",
            [token("session_token", "session"), token("call_token", "call")].into_iter().flatten(),
        );
    }
    let known = earlier.and_then(|earlier| clear(earlier, "policy"));
    out.fields("policy", clear(record, "policy").filter(|policy| Some(*policy) != known));
    // Otherwise a later record has the final verdict.
    if record.index == story.last_step().index {
        show_decision(story, record, out);
    }
}

fn intent(story: &Story, record: &Stored, changes: &[Change], source: &Source, out: &mut Output) {
    let title = if story.applied() == Some(true) { "Applied" } else { "It set out to apply" };
    let is_the_same = |held: &Stored| {
        held.fields.get("changes") == record.fields.get("changes")
            && changes_in(held, &source.keyring().paths(held), &source.keyring().contents(held)) == changes
    };
    if story
        .records()
        .find(|it| status_of(it) == "pending" && it.index < record.index)
        .is_some_and(is_the_same)
    {
        writeln!(out, "  {BOLD}{title}:{BOLD:#} exactly what was held.");
    } else {
        show_changes(title, record, changes, out);
    }
    if story.last_step().kind() != "outcome" {
        show_decision(story, record, out);
    }
}

fn request(record: &Stored, paths: &Part, contents: &Part, out: &mut Output) {
    out.fields(
        "sending",
        requests_in(record, paths).iter().map(|it| format!("{} {}", it.line(), summary(record))),
    );
    let header = |pair| texts(Some(pair)).collect::<Vec<_>>().join(": ");
    out.fields("header", contents.items("/headers").iter().map(header));
    let label = if contents.at("/base64") == Some(&Value::Bool(true)) { "body, in base64" } else { "body" };
    contents
        .text("/body")
        .filter(|body| !body.is_empty())
        .into_iter()
        .for_each(|body| out.quotation(label, body));
}

fn outcome(story: &Story, record: &Stored, paths: &Part, contents: &Part, out: &mut Output) {
    let title = if status_of(record) == "pending" { "Held for approval" } else { "Not applied" };
    if status_of(record) != "done" {
        show_changes(title, record, &changes_in(record, paths, contents), out);
    }
    for request in requests_in(record, paths) {
        let verdict = request.end.as_ref().map(|end| decided(&end.effect, end.rule.as_deref()));
        out.field("request", request.line());
        out.field("", format_args!("{} [{}]", request.fate(), verdict.unwrap_or_default()));
    }
    if !paths.is_sealed() {
        out.fields("opened", paths.names("/opened"));
        out.fields("denied", paths.names("/denied"));
    }
    show_decision(story, record, out);
    let (reason, message) = (contents.text("/reason"), contents.text("/error").unwrap_or(SEALED));
    out.fields("reason", reason);
    let error = clear(record, "error").filter(|_| reason != Some(message));
    out.fields("error", error.map(|code| format!("{message} ({code})")));
    out.fields("redacted", texts(record.fields.get("redacted")).map(|rule| format!("by rule {rule}")));
    out.fields("approval", contents.text("/approval"));
    out.fields("dry run", contents.at("/previewed_plan").map(|_| "of the whole plan"));
}

fn other(record: &Stored, paths: &Part, contents: &Part, out: &mut Output) {
    match record.event() {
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

fn show_decision(story: &Story, record: &Stored, out: &mut Output) {
    story.decision(record).into_iter().for_each(|it| out.verdict(it.effect, it.rule));
}

/// Each change names its rules, unless the verdict's is the only one.
fn show_changes(title: &str, record: &Stored, changes: &[Change], out: &mut Output) {
    if !changes.is_empty() {
        writeln!(out, "  {BOLD}{title}:{BOLD:#}");
    }
    let rules_differ =
        changes.iter().flat_map(|it| &it.rules).any(|rule| Some(*rule) != clear(record, "rule"));
    for Change { op, path, to, diff, rules } in changes {
        match path {
            Some(path) => out.change(op, path, to.as_deref(), diff.as_deref().or(Some(SEALED))),
            None => out.field(op, SEALED),
        }
        out.fields("under", rules.iter().filter(|_| rules_differ).map(|rule| format!("rule {rule}")));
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
