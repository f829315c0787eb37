//! What a record says in the clear, in a few words.

use paperclip_audit::{Event, Stored};

use super::calls::{Decision, Story};
use super::count;

/// Empty for a type that this release does not know.
pub fn summary(record: &Stored) -> String {
    with_decision(record, Decision::stated_in(record))
}

/// The same, for a record whose story is at hand.
pub fn summary_in(story: &Story, record: &Stored) -> String {
    with_decision(record, story.decision(record))
}

fn with_decision(record: &Stored, decision: Option<Decision>) -> String {
    let decided =
        decision.map(|Decision { effect, rule }| format!("[{effect}: {}]", rule.unwrap_or("no rule")));
    let Some(event) = record.event() else { return String::new() };
    match event {
        Event::Start { version, confinement, .. } => format!("Paperclip {version}; {confinement}"),
        Event::Token { scopes, issued, .. } => {
            format!("{} for {}", if issued { "issued" } else { "accepted" }, scopes.join(" "))
        }
        Event::Revoke { id: Some(id), .. } => format!("token {id} was revoked"),
        Event::Revoke { subject, .. } => {
            format!("every token so far of {} was revoked", subject.unwrap_or_default())
        }
        Event::Refusal { code } => code.into(),
        Event::Verdict { .. } => decided.unwrap_or_default(),
        Event::Outcome { status, error, redacted, .. } => {
            let mut words = Vec::from_iter(decided);
            words.extend(error.filter(|error| *error != status).map(String::from));
            words.extend((!redacted.is_empty()).then(|| format!("redacted by {}", redacted.join(", "))));
            words.join(" ")
        }
        Event::Request { secrets, .. } if secrets.is_empty() => decided.unwrap_or_default(),
        Event::Request { secrets, .. } => {
            format!("{} with the secret {}", decided.unwrap_or_default(), secrets.join(", "))
        }
        Event::Intent { changes, .. } => count(changes.len(), "change"),
        Event::Recovery { action } => action.into(),
        Event::Approval { approved, by, via, .. } => {
            format!("{} by {by} ({via})", if approved { "approved" } else { "denied" })
        }
        Event::Undo { of } => format!("of call {of}"),
        Event::Reload { loaded: true, policy } => format!("policy {policy} is in force"),
        Event::Reload { loaded: false, .. } => {
            "the new policy was refused, and the last good one stays".into()
        }
        Event::Shadow { .. } => {
            format!("the shadow policy would say {}", decided.unwrap_or_default())
        }
        Event::Erase { paths } => {
            let (what, session) = (if paths { "paths and contents" } else { "contents" }, record.session());
            format!("the {what} of session {} were erased", session.unwrap_or("-"))
        }
        Event::Grant { sessions, contents, from, until } => {
            let what = if contents { "paths and contents" } else { "paths" };
            let mut words = vec![format!("keys to the {what} of {}", count(sessions.len(), "session"))];
            words.extend(from.map(|from| format!("from {from}")));
            words.extend(until.map(|until| format!("until {until}")));
            format!("{} were handed out", words.join(" "))
        }
        Event::Retention { before } => format!("the records before index {before} may be pruned"),
        Event::Key { to, .. } => format!("the log is now signed by {to}"),
        Event::Publish { to, ok: true } => format!("checkpoints reach {to} again"),
        Event::Publish { to, ok: false } => format!("checkpoints do not reach {to}"),
    }
}
