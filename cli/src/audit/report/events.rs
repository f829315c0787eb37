//! What happened to the log and the runtime. It bears on every call, so only the period narrows it.

use jiff::Timestamp;
use maud::{Markup, html};
use paperclip_audit::{Event, Stored};

use super::bounded::{ByName, Listing};
use super::markup::{opened, place, short_digest, text};
use crate::audit::summary::summary;
use crate::audit::unseal::{Keyring, clear};

/// The label of a start without Landlock.
pub const UNCONFINED: &str = "Unconfined start";
/// The label of an erasure.
pub const ERASURE: &str = "Erasure";
/// The label of a destination that checkpoints do not reach.
pub const NOT_PUBLISHED: &str = "Publishing failed";
const RELOADED: &str = "Policy reloaded";

/// The notable events.
#[derive(Default)]
pub struct Events {
    pub listing: Listing,
    /// The times of those that are listed.
    pub times: Vec<Timestamp>,
    totals: ByName<i64>,
    /// The last start before the period, whose process may have run on into it.
    earlier_start: Option<Stored>,
    /// Each command of an unconfined project is a start, so a run of those gets one row.
    is_unconfined: bool,
}

impl Events {
    /// Takes each record of the period.
    pub fn notice(&mut self, record: &Stored, policy_is_new: bool, keyring: &Keyring) {
        let label = match record.kind() {
            "start" => return self.notice_start(record, policy_is_new),
            "token" | "refusal" | "verdict" | "request" | "intent" | "outcome" | "approval" | "shadow" => {
                return;
            }
            _ => match record.event() {
                Some(Event::Reload { loaded: true, .. }) => RELOADED,
                Some(Event::Reload { .. }) => "Policy refused",
                Some(Event::Key { .. }) => "Key rotated",
                Some(Event::Erase { .. }) => ERASURE,
                Some(Event::Revoke { .. }) => "Token revoked",
                Some(Event::Grant { .. }) => "Keys granted",
                Some(Event::Retention { .. }) => "Retention",
                Some(Event::Recovery { .. }) => "Recovery",
                Some(Event::Undo { .. }) => "Undo",
                Some(Event::Publish { ok: false, .. }) => NOT_PUBLISHED,
                Some(Event::Publish { .. }) => "Publishing resumed",
                _ => "Unknown record",
            },
        };
        *self.totals.entry(label) += 1;
        let (summary, contents) = (summary(record), keyring.contents(record));
        let summary = if summary.is_empty() { record.kind() } else { &summary };
        let summary = if label == RELOADED { in_force(record) } else { text(summary) };
        self.list(record, label, html! { (summary) small { (opened(&contents, "/error")) } });
    }

    /// Takes each record from before the period.
    pub fn notice_earlier(&mut self, record: &Stored) {
        if record.kind() == "start" {
            self.earlier_start = Some(record.clone());
        }
    }

    /// Comes after the last record.
    pub fn finish(&mut self) {
        if let Some(start) = self.earlier_start.take().filter(lacks_landlock) {
            *self.totals.entry(UNCONFINED) += 1;
            self.list(
                &start,
                UNCONFINED,
                html! { (text(&summary(&start))) small { "The last start before the period." } },
            );
        }
    }

    /// How many have this label, listed or not.
    pub fn total(&self, label: &str) -> i64 {
        self.totals.named.get(label).copied().unwrap_or_default()
    }

    /// Their table.
    pub fn render(&self) -> Markup {
        html! {
            @if self.listing.total == 0 {
                p.none { "No change of policy or key, undo, erasure, grant, retention, recovery, failure to publish or unconfined start." }
            }
            (self.listing.table("events", &["When", "Event", "By", "Details"], ""))
        }
    }

    fn notice_start(&mut self, start: &Stored, policy_is_new: bool) {
        let (is_unconfined, summary) = (lacks_landlock(start), summary(start));
        *self.totals.entry(UNCONFINED) += i64::from(is_unconfined);
        let was_unconfined = std::mem::replace(&mut self.is_unconfined, is_unconfined);
        let label = match (was_unconfined, is_unconfined) {
            (false, true) => UNCONFINED,
            (true, false) => "Confined start",
            _ if policy_is_new => "Policy changed",
            _ => return,
        };

        let details = html! {
            @if policy_is_new { (in_force(start)) small { (text(&summary)) } }
            @else { (text(&summary)) }
            @if label == UNCONFINED { small { "So is each later start, up to the next confined one." } }
        };
        self.list(start, label, details);
    }

    fn list(&mut self, record: &Stored, label: &str, details: Markup) {
        self.listing.add(1, record, || {
            self.times.push(record.time);
            html! { tr {
                (place(record))
                td { b class=[[UNCONFINED, NOT_PUBLISHED].contains(&label).then_some("alarm")] { (label) } }
                td data-label="By" { @if let Some(caller) = record.caller() { (text(caller)) } }
                td { (details) }
            } }
        });
    }
}

fn in_force(record: &Stored) -> Markup {
    html! { "policy " a href="#policies" { (short_digest(clear(record, "policy").unwrap_or_default())) } " is in force" }
}

fn lacks_landlock(start: &Stored) -> bool {
    clear(start, "confinement").is_none_or(|confinement| !confinement.starts_with("Landlock"))
}
