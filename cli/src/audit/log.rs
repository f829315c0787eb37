//! `paperclip audit log`: a line for each call, and for each record that belongs to none.

use std::collections::{BTreeMap, HashMap, HashSet};

use paperclip_audit::{Event, Stored};
use paperclip_runtime::State;

use super::unseal::{Keyring, clear, records, status};
use crate::blocks::{count, style_of};
use crate::exit::{Exit, Failure};
use crate::output::{DIM, Output};
use crate::visible::Line;

/// A record that gets a line, with the first of its call if it belongs to one.
struct Entry {
    first: Option<Stored>,
    last: Stored,
}

/// Streams the log. Only `last` and the calls that were in flight or pending together are held in memory.
pub fn list(state: &State, last: Option<usize>, out: &mut Output) -> Result<Exit, Failure> {
    let (mut keyring, mut exit) = (Keyring::new(state)?, Exit::Done);
    let records = records(state, &mut exit)?;
    if out.wants_json() {
        write!(out, r#"{{"records":["#);
        let mut separator = "\n";
        each(records.map(|last| Entry { first: None, last }), last, out, |entry, out| {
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

/// Gives each call when it ends or is held, its answer and its shadow verdict, and at last the calls that never ended.
fn by_call(records: impl Iterator<Item = Stored>) -> impl Iterator<Item = Entry> {
    let (mut records, mut unfinished) = (records.fuse(), BTreeMap::new());
    let (mut open, mut held) = (HashMap::new(), HashMap::new());
    std::iter::from_fn(move || {
        for last in records.by_ref() {
            let Some(call) = last.call().map(str::to_owned) else { return Some(Entry { first: None, last }) };
            let first = match last.kind() {
                "verdict" | "undo" => {
                    open.insert(call, last);
                    continue;
                }
                "intent" => continue,
                "shadow" => open.get(&call).cloned(),
                "approval" => {
                    held.remove(&call).inspect(|first: &Stored| drop(open.insert(call, first.clone())))
                }
                _ if status(&last) == "pending" => {
                    open.remove(&call).inspect(|first| drop(held.insert(call, first.clone())))
                }
                _ => open.remove(&call),
            };
            return Some(Entry { first, last });
        }
        if !open.is_empty() {
            unfinished.extend(open.drain().map(|(_, first)| (first.index, first)));
        }
        unfinished.pop_first().map(|(_, last)| Entry { first: Some(last.clone()), last })
    })
}

/// The tool and the paths of each of these calls, by its id.
pub fn describe_calls(state: &State, calls: &HashSet<&str>) -> Result<HashMap<String, String>, Failure> {
    let (mut keyring, mut exit) = (Keyring::new(state)?, Exit::Done);
    let described =
        records(state, &mut exit)?.filter(|record| record.kind() == "verdict").filter_map(|record| {
            let call = record.call().filter(|call| calls.contains(call))?;
            Some((call.to_owned(), subject(&record, &mut keyring)))
        });
    Ok(described.collect())
}

fn subject(first: &Stored, keyring: &mut Keyring) -> String {
    let Some(tool) = clear(first, "tool") else { return format!("undo {}", summary(first)) };
    format!("{tool} {}", keyring.paths(first).list("").join(", ")).trim_end().to_owned()
}

fn line(Entry { first, last }: &Entry, keyring: &mut Keyring, out: &mut Output) {
    let mut parts: Vec<_> = first.iter().map(|first| subject(first, keyring)).collect();
    // No rule judges an undo.
    let is_undo = first.as_ref().is_some_and(|first| first.kind() == "undo");
    parts.push(if is_undo { clear(last, "error").unwrap_or_default().to_owned() } else { summary(last) });
    if status(last) == "pending" {
        parts.extend(keyring.contents(last).text("/approval").map(|id| format!("approval {id}")));
    }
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
        Some(Event::Outcome { status, effect, rule, error, redacted, .. }) => {
            let mut words = vec![by(&effect, rule.as_deref())];
            words.extend(error.filter(|error| *error != status).map(String::from));
            words.extend((!redacted.is_empty()).then(|| format!("redacted by {}", redacted.join(", "))));
            words.join(" ")
        }
        Some(Event::Intent { changes, .. }) => count(changes.len(), "change"),
        Some(Event::Recovery { action }) => action.into(),
        Some(Event::Approval { approved, by, via, .. }) => {
            format!("{} by {by} ({via})", if approved { "approved" } else { "denied" })
        }
        Some(Event::Undo { of }) => format!("of call {of}"),
        Some(Event::Reload { loaded: true, policy }) => format!("policy {policy} is in force"),
        Some(Event::Reload { loaded: false, .. }) => {
            "the new policy was refused, and the last good one stays".into()
        }
        Some(Event::Shadow { effect, rule, .. }) => {
            format!("the shadow policy would say {}", by(&effect, rule.as_deref()))
        }
        _ => String::new(),
    }
}
