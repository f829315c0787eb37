//! The calls that did not simply run: those that were held for a person, blocked or refused.

use maud::{Markup, html};
use paperclip_runtime::WAIT_TOOL;

use super::bounded::{Listing, Sign};
use super::markup::{caller, excerpt, name, opened, place, rule, subject, tag, text, time, wait};
use crate::audit::calls::{Approval, Story, status_of};
use crate::audit::filter::Filter;
use crate::audit::unseal::{Keyring, clear};

/// Approvals, blocks and refusals.
#[derive(Default)]
pub struct Decisions {
    pub answered: Listing,
    /// How many of those answers were yes.
    pub approved: i64,
    pub unanswered: Listing,
    pub blocked: Listing,
    pub refusals: Listing,
}

impl Decisions {
    /// Takes each story that the filter picks. An answer or a block counts only in the period in which it was given.
    pub fn count(&mut self, story: &Story, sign: Sign, filter: &Filter, keyring: &Keyring) {
        let (first, approval) = (story.first(), story.approval());
        if first.kind() == "refusal" {
            return self.refusals.add(sign, first, || refusal(story, keyring));
        }
        if let Some(approval) = approval.as_ref().filter(|it| filter.is_in_period(it.record.time)) {
            self.approved += sign * i64::from(approval.approved);
            self.answered.add(sign, first, || answered(story, approval, keyring));
        } else if approval.is_none() && story.status() == "pending" && !waits_on_another(story, keyring) {
            self.unanswered.add(sign, first, || unanswered(story, keyring));
        }
        let is_stopped = story.status() == "blocked" && story.tool() != Some(WAIT_TOOL);
        let is_blocked =
            is_stopped && approval.is_none_or(|it| it.approved) || story.verdict() == Some("block");
        if is_blocked && filter.is_in_period(story.ended()) {
            self.blocked.add(sign, first, || blocked(story, keyring));
        }
    }

    /// How many answers were no.
    pub fn denied(&self) -> i64 {
        self.answered.total - self.approved
    }

    /// The held calls, with the unanswered ones first.
    pub fn render_approvals(&self) -> Markup {
        html! {
            @if self.answered.total + self.unanswered.total == 0 { p.none { "No call was held for a person." } }
            @if self.unanswered.total > 0 {
                h3 { "Not answered" }
                p.lead { "These were still waiting when the log ended, or had expired. Nothing of them was applied." }
                (self.unanswered.table("reasons", &["Held", "Caller", "Call and rule", "Why"], "--status pending"))
                @if self.answered.total > 0 { h3 { "Answered" } }
            }
            (self.answered.table("answers", &["Held", "Caller", "Call and rule", "Answer", "Waited"], "--verdict ask"))
        }
    }

    /// The blocked calls, and then the refused input.
    pub fn render_blocked(&self) -> Markup {
        html! {
            @if self.blocked.total == 0 { p.none { "No call was blocked." } }
            (self.blocked.table("reasons", &["When", "Caller", "Call and rule", "Why"], "--status blocked"))
            @if self.refusals.total > 0 {
                h3 { "Refused input" }
                (self.refusals.table("reasons", &["When", "Caller", "Refused as", "Why"], "--status refusal"))
            }
        }
    }
}

/// A call that asks after a held one, or repeats it, is pending too. Nobody is asked about it.
fn waits_on_another(story: &Story, keyring: &Keyring) -> bool {
    story.tool() == Some(WAIT_TOOL)
        || keyring.contents(story.last_step()).text("/approval").is_some_and(|held| Some(held) != story.id())
}

fn call_cells(story: &Story, keyring: &Keyring) -> Markup {
    html! {
        (place(story.first()))
        td data-label="Caller" { (caller(story)) }
        td { (subject(story, keyring)) small { (rule(story)) } }
    }
}

fn unanswered(story: &Story, keyring: &Keyring) -> Markup {
    let contents = keyring.contents(story.last_step());
    html! { tr {
        (call_cells(story, keyring))
        td {
            (opened(&contents, "/reason"))
            @if contents.is_sealed() { small { "So it may be a repeat of another call, which was answered." } }
        }
    } }
}

fn answered(story: &Story, approval: &Approval, keyring: &Keyring) -> Markup {
    let Approval { approved, by, via, record } = approval;
    let held = story.records().find(|record| status_of(record) == "pending").unwrap_or(story.first());
    html! { tr {
        (call_cells(story, keyring))
        td {
            @if *approved { b.yes { "✓ Approved" } } @else { b.no { "✗ Denied" } }
            " by " b { (text(by)) }
            " (" (text(via)) ")"
            small { (time(record.time)) " · record " (record.index) }
            @if *approved && story.status() != "done" {
                div { b.alarm { "then " (text(story.status())) } " " (text(clear(story.last_step(), "error").unwrap_or_default())) }
            }
            @let note = opened(&keyring.contents(record), "/note");
            @if !note.0.is_empty() { div { "Note: " (note) } }
        }
        td data-label="Waited" { (wait(held.time, record.time)) }
    } }
}

fn blocked(story: &Story, keyring: &Keyring) -> Markup {
    let (asked, ended) = (keyring.contents(story.first()), keyring.contents(story.last_step()));
    html! { tr {
        (call_cells(story, keyring))
        td {
            @if story.status() == "checked" { (tag("only checked")) " " }
            (opened(&ended, if ended.text("/error").is_some() { "/error" } else { "/reason" }))
            @if let Some(args) = asked.at("/args") { (excerpt(&args.to_string())) }
        }
    } }
}

fn refusal(story: &Story, keyring: &Keyring) -> Markup {
    let (record, contents) = (story.first(), keyring.contents(story.first()));
    html! { tr {
        (place(record))
        td data-label="Caller" { (caller(story)) }
        td { (name(clear(record, "code").unwrap_or_default())) }
        td { (opened(&contents, "/message")) @if let Some(input) = contents.text("/input/start") { (excerpt(input)) } }
    } }
}
