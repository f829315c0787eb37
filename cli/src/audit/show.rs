//! `paperclip audit show`: one call's story, put together from its records.

use paperclip_audit::{ChangeRecord, Event, Stored};
use paperclip_runtime::State;
use serde_json::json;

use super::log::summary;
use super::unseal::{Keyring, Part, SEALED, clear, records, status};
use crate::exit::{Exit, Failure};
use crate::output::{BOLD, Output};

const CALL_ID_LENGTH: usize = 16;

/// Shows the call that `which` names or that its record belongs to, or else that record alone.
pub fn show(state: &State, which: &str, out: &mut Output) -> Result<Exit, Failure> {
    let mut exit = Exit::Done;
    let found = find(state, which, &mut exit)?;
    let story = match found.call() {
        Some(call) => records(state, &mut exit)?.filter(|record| record.call() == Some(call)).collect(),
        None => vec![found.clone()],
    };

    let mut keyring = Keyring::new(state)?;
    if out.wants_json() {
        let records: Vec<_> = story.iter().map(|record| keyring.json(record)).collect();
        out.json(&json!({"call": found.call(), "records": records}));
    } else {
        tell(&story, &mut keyring, out);
    }
    Ok(exit)
}

/// The record with this index, or the first of the call with this id.
pub fn find(state: &State, which: &str, exit: &mut Exit) -> Result<Stored, Failure> {
    // A call's id may happen to be all digits, but no index is that long.
    let index = which.parse::<u64>().ok().filter(|_| which.len() < CALL_ID_LENGTH);
    let found = records(state, exit)?
        .take_while(|record| index.is_none_or(|index| record.index <= index))
        .find(|record| Some(record.index) == index || record.call() == Some(which));
    let remedy = "`paperclip audit log` lists the indexes";
    found.ok_or_else(|| Failure::NotFound(format!("the log has no record or call `{which}`. {remedy}")))
}

fn tell(story: &[Stored], keyring: &mut Keyring, out: &mut Output) {
    let (Some(first), Some(last)) = (story.first(), story.last()) else { return };
    let subject = clear(first, "tool").unwrap_or(if first.kind() == "undo" { "undo" } else { "record" });
    out.heading(status(last), subject, first.call().unwrap_or_default());
    out.field("time", format_args!("{:.3}", first.time));
    out.fields("caller", first.caller());
    out.fields("session", first.session());
    for record in story {
        step(record, first, last, keyring, out);
    }
    let list: Vec<_> = story.iter().map(|record| format!("{} {}", record.index, record.kind())).collect();
    out.field("records", list.join(", "));
    // A function whose result is withheld has had its effect.
    if last.kind() == "outcome" && status(last) != "done" && clear(last, "error") != Some("result_withheld") {
        out.nothing_applied();
    }
}

fn step(record: &Stored, first: &Stored, last: &Stored, keyring: &mut Keyring, out: &mut Output) {
    let (paths, contents) = (keyring.paths(record), keyring.contents(record));
    match record.event() {
        Some(Event::Verdict { effect, rule, .. }) => {
            // A call that is approved is judged a second time, with the same arguments.
            if record.index == first.index {
                match contents.at("/args") {
                    Some(args) => out.arguments(args),
                    None => out.field("args", SEALED),
                }
                out.fields("paths", paths.list(""));
            }
            // Otherwise the outcome has the final verdict.
            if record.index == last.index {
                out.verdict(&effect, rule.as_deref());
            }
        }
        Some(Event::Intent { changes, .. }) => {
            let title = if status(last) == "done" { "Applied" } else { "It set out to apply" };
            show_changes(title, &changes, (&paths, ""), (&contents, ""), out);
        }
        Some(Event::Outcome { status, effect, rule, error, changes, redacted, .. }) => {
            let title = if status == "pending" { "Held for approval" } else { "Not applied" };
            show_changes(title, &changes, (&paths, "/changes"), (&contents, "/diffs"), out);
            if let Part::Open(_) = paths {
                out.fields("opened", paths.list("/opened"));
                out.fields("denied", paths.list("/denied"));
            }
            // No rule judges an undo.
            if first.kind() != "undo" {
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
            out.fields("token", token);
            out.fields("note", contents.text("/note"));
        }
        Some(Event::Reload { .. }) => {
            out.field("reload", summary(record));
            out.fields("error", contents.text("/error"));
        }
        Some(Event::Refusal { code }) => {
            out.field("error", format_args!("{} ({code})", contents.text("/message").unwrap_or(SEALED)));
            contents.text("/input/start").into_iter().for_each(|input| out.quotation("input", input));
        }
        Some(Event::Start { policy, .. }) => {
            out.field("runtime", summary(record));
            out.fields("workspace", paths.text("/workspace"));
            out.field("policy", policy);
        }
        _ => out.field(record.kind(), summary(record)),
    }
}

/// The operations, the paths and the diffs are three lists in one order. A part comes with the pointer to its list.
fn show_changes(
    title: &str,
    changes: &[ChangeRecord],
    (paths, paths_at): (&Part, &str),
    (contents, diffs_at): (&Part, &str),
    out: &mut Output,
) {
    if !changes.is_empty() {
        writeln!(out, "  {BOLD}{title}:{BOLD:#}");
    }
    for (number, ChangeRecord { op, .. }) in changes.iter().enumerate() {
        let [path, to] = ["path", "to"].map(|field| paths.text(&format!("{paths_at}/{number}/{field}")));
        let diff = match contents {
            Part::Sealed => Some(SEALED),
            _ => contents.text(&format!("{diffs_at}/{number}")),
        };
        out.change(op, path.unwrap_or(SEALED), to, diff);
    }
}
