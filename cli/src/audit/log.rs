//! `paperclip audit log`: a line for each call, and for each record that belongs to none.

use std::collections::{BTreeMap, HashMap};

use paperclip_audit::{Event, Stored};
use paperclip_runtime::State;

use super::unseal::{Keyring, clear, records, status};
use crate::blocks::{count, style_of};
use crate::exit::{Exit, Failure};
use crate::output::{DIM, Output};
use crate::visible::Line;

/// A call's last record, with its verdict if that is another; or a record that stands alone.
struct Entry {
    verdict: Option<Stored>,
    last: Stored,
}

/// Streams the log. Only `last` and the calls that were in flight together are held in memory.
pub fn list(state: &State, last: Option<usize>, out: &mut Output) -> Result<Exit, Failure> {
    let (mut keyring, mut exit) = (Keyring::new(state)?, Exit::Done);
    let records = records(state, &mut exit)?;
    if out.wants_json() {
        write!(out, r#"{{"records":["#);
        let mut separator = "\n";
        each(records.map(|last| Entry { verdict: None, last }), last, out, |entry, out| {
            write!(out, "{}", std::mem::replace(&mut separator, ","));
            out.json(&keyring.json(&entry.last));
        });
        writeln!(out, "]}}");
    } else {
        each(by_call(records), last, out, |entry, out| line(entry, &mut keyring, out));
    }
    Ok(exit)
}

fn each(
    entries: impl Iterator<Item = Entry>,
    last: Option<usize>,
    out: &mut Output,
    mut print: impl FnMut(&Entry, &mut Output),
) {
    let mut latest = BTreeMap::new();
    for entry in entries {
        match last {
            None if out.is_closed() => return,
            None => print(&entry, out),
            Some(most) => {
                latest.insert(entry.last.index, entry);
                if latest.len() > most {
                    latest.pop_first();
                }
            }
        }
    }
    latest.values().for_each(|entry| print(entry, out));
}

/// Gives each call when it ends, and at last those that never did.
fn by_call(records: impl Iterator<Item = Stored>) -> impl Iterator<Item = Entry> {
    let (mut records, mut open, mut unfinished) = (records.fuse(), HashMap::new(), BTreeMap::new());
    std::iter::from_fn(move || {
        for record in records.by_ref() {
            match (record.call(), record.kind()) {
                (Some(call), "verdict") => drop(open.insert(call.to_owned(), record)),
                (Some(_), "intent") => {}
                (call, _) => {
                    return Some(Entry { verdict: call.and_then(|call| open.remove(call)), last: record });
                }
            }
        }
        if !open.is_empty() {
            unfinished.extend(open.drain().map(|(_, verdict)| (verdict.index, verdict)));
        }
        unfinished.pop_first().map(|(_, last)| Entry { verdict: Some(last.clone()), last })
    })
}

fn line(Entry { verdict, last }: &Entry, keyring: &mut Keyring, out: &mut Output) {
    let mut parts = Vec::new();
    if let Some(verdict) = verdict {
        let tool = clear(verdict, "tool").unwrap_or_default();
        parts.push(format!("{tool} {}", keyring.paths(verdict).list("").join(", ")).trim_end().to_owned());
    }
    parts.push(summary(last));
    let (status, caller) = (status(last), Line(last.caller().unwrap_or("-")));
    let style = style_of(status);
    write!(
        out,
        "{:>6}  {DIM}{:.0}{DIM:#}  {caller:<8} {style}{:<10}{style:#} ",
        last.index,
        last.time,
        Line(status)
    );
    writeln!(out, "{}", Line(parts.join("  ").trim_end()));
}

/// What a record says in the clear, in a few words.
pub fn summary(record: &Stored) -> String {
    let by = |effect: &str, rule: Option<&str>| format!("[{effect}: {}]", rule.unwrap_or("no rule"));
    match record.event() {
        Some(Event::Start { version, confinement, .. }) => format!("Paperclip {version}; {confinement}"),
        Some(Event::Token { scopes, issued, .. }) => {
            format!("{} for {}", if issued { "issued" } else { "accepted" }, scopes.join(" "))
        }
        Some(Event::Refusal { code }) => code.into(),
        Some(Event::Verdict { effect, rule, .. }) => by(&effect, rule.as_deref()),
        Some(Event::Outcome { status, effect, rule, error, .. }) => {
            let error = error.filter(|error| *error != status).unwrap_or_default();
            format!("{} {error}", by(&effect, rule.as_deref()))
        }
        Some(Event::Intent { changes, .. }) => count(changes.len(), "change"),
        Some(Event::Recovery { action }) => action.into(),
        Some(Event::Approval { approved, by, via, .. }) => {
            format!("{} by {by} ({via})", if approved { "approved" } else { "denied" })
        }
        Some(Event::Undo { of }) => format!("of call {of}"),
        Some(Event::Reload { loaded: true, policy }) => format!("policy {policy} is in force"),
        Some(Event::Reload { loaded: false, .. }) => "the new policy was refused".into(),
        Some(Event::Shadow { effect, rule, .. }) => by(&effect, rule.as_deref()),
        None => String::new(),
    }
}
