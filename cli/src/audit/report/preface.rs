//! The top of the page: whether the log verifies, what the report covers, and the totals.

use maud::{Markup, html};

use super::events::{ERASURE, NOT_PUBLISHED, UNCONFINED};
use super::findings::Findings;
use super::markup::{counted, joined, name, number, tag, text, time};
use crate::audit::trust::KeySource;
use crate::audit::verify::{Failed, Passed};
use crate::exit::Exit;

/// For a log that verifies.
pub fn passed(passed: &Passed) -> Markup {
    let Passed { verified, key, key_source, claims, .. } = passed;
    let (origin, is_independent) = match key_source {
        KeySource::Given => ("Given with --key.", true),
        KeySource::Project => ("From the project's own files.", false),
        KeySource::Beside | KeySource::Log => ("From the log's own folder.", false),
    };
    html! { section #verification .result.passed {
        h2 { "✓ The log verifies" @if !is_independent { ", under a key that was not checked" } }
        div.claims {
            div { h3 { "Proved" } ul.proved { @for it in &claims.proved { (claim(it)) } } }
            div { h3 { "Not proved" } ul.unproved { @for it in &claims.not_proved { (claim(it)) } } }
        }
        dl {
            dt { "Key" } dd { (name(&key.to_string())) small { (origin) } }
            @if let Some(latest) = verified.keys.last().filter(|latest| *latest != key) {
                dt { "Latest key" } dd { (name(&latest.to_string())) }
            }
            dt { "Checkpoint" }
            dd {
                pre { @for line in verified.checkpoint.to_string().lines() { (text(line)) "\n" } }
                small { "It covers " (counted(verified.records as i64, "record")) " in " (counted(verified.checkpoint.size() as i64, "line")) ". This report reads nothing after it." }
            }
        }
    } }
}

/// For one that does not.
pub fn failed(failed: &Failed) -> Markup {
    html! { section #verification .result.failed {
        h2 { "✗ The log does not verify" }
        p.fault { (text(&failed.to_string())) }
        p {
            strong { "Nothing in this report is proved. " }
            "It shows what the log's files now say, as far as they can be read. Any record may have been changed, added or removed."
        }
    } }
}

/// The totals, what a reader should not miss, and the extent of the report.
pub fn overview(findings: &Findings, pruned_lines: u64) -> Markup {
    let Findings { changes, decisions, filter, .. } = findings;
    let files = match changes.files() {
        0 => String::new(),
        files if changes.listing.left_out() > 0 || findings.sealed_paths > 0 => {
            format!("in {} or more", counted(files, "file"))
        }
        files => format!("in {}", counted(files, "file")),
    };
    let callers = counted(findings.by_caller.named.len() as i64, "caller");
    let more = if findings.by_caller.others.is_some() { "over " } else { "" };
    let tiles = [
        ("verdicts", "Calls", findings.calls(), format!("by {more}{callers}")),
        ("files", "Changes", changes.listing.total, files),
        (
            "approvals",
            "Approved",
            decisions.approved,
            format!(
                "{} denied, {} unanswered",
                number(decisions.denied()),
                number(decisions.unanswered.total)
            ),
        ),
        (
            "blocked",
            "Blocked",
            decisions.blocked.total,
            format!("and {}", counted(decisions.refusals.total, "refused input")),
        ),
    ];
    let mut statuses: Vec<_> = findings.by_status.named.iter().filter(|(_, calls)| **calls > 0).collect();
    statuses.sort_by_key(|(_, calls)| -**calls);
    let (options, workspaces) = (filter.options(), &findings.workspaces);
    html! {
        div.tiles { @for (section, label, amount, detail) in tiles {
            a href={ "#" (section) } { span { (label) } b { (number(amount)) } small { (detail) } }
        } }
        (cautions(findings, pruned_lines))
        dl {
            @if !workspaces.named.is_empty() {
                dt { "Workspace" }
                dd { (joined(workspaces.named.keys().map(|it| name(it)))) @if workspaces.others.is_some() { " and others" } }
            }
            dt { "Period" }
            dd {
                @match filter.since { Some(since) => { "From " (time(since)) }, None => "From the log's start" }
                @match filter.until { Some(until) => { " to before " (time(until)) }, None => " to its end" }
                ". All times are in UTC, by the writer's clock."
            }
            dt { "Filters" }
            dd {
                @if options.is_empty() { "None: every call in the period is counted." }
                @for (option, value) in &options { code { (option) " " (text(value)) } " " }
            }
            @if findings.calls() > 0 {
                dt { "Calls" }
                dd { (joined(statuses.iter().map(|(status, calls)| html! { (number(**calls)) " " (text(status)) }))) "." }
            }
            @if changes.listing.total > 0 {
                dt { "Changes" }
                dd {
                    (number(changes.approved)) " of " (number(changes.listing.total)) " had a person's approval."
                    @if changes.undos > 0 { " They include the changes of " (counted(changes.undos, "undo")) "." }
                }
            }
        }
    }
}

/// The second line of a claim is its remedy.
fn claim(claim: &str) -> Markup {
    let (claim, remedy) = claim.split_once('\n').unwrap_or((claim, ""));
    let with_code = |sentence: &str| {
        html! { @for (place, piece) in sentence.split('`').enumerate() {
            @if place % 2 == 1 { (name(piece)) } @else { (text(piece)) }
        } }
    };
    html! { li { (with_code(claim)) @if !remedy.is_empty() { small { (with_code(remedy)) } } } }
}

fn cautions(findings: &Findings, pruned_lines: u64) -> Markup {
    let Findings { events, sealed_paths, sealed_contents, .. } = findings;
    let counts = [
        (events.total(UNCONFINED), "unconfined start", "tools ran without Landlock."),
        (findings.changes.in_doubt, "change", "the log does not say whether the files were changed."),
        (events.total(NOT_PUBLISHED), "publishing failure", "checkpoints did not reach a destination."),
        (pruned_lines as i64, "pruned line", "what they recorded is not in this report."),
        (events.total(ERASURE), "erasure", "the keys to a session were destroyed."),
        (
            findings.untried,
            "call",
            "left out of everything, since --path cannot be tried on sealed paths. They may match.",
        ),
    ];
    let items = html! {
        @if findings.source.exit() != Exit::Done {
            li { b { "Some records or keys could not be read" } ", so the totals may be too low. " code { "paperclip audit log" } " names them." }
        }
        @for (amount, noun, meaning) in counts { @if amount > 0 { li { b { (counted(amount, noun)) } ": " (meaning) } } }
        @for (calls, part) in [(*sealed_paths, "paths"), (*sealed_contents, "contents")] { @if calls > 0 {
            li { b { (counted(calls, "call")) } ": the " (part) " are " (tag("sealed")) ". Their keys were not granted, or have been erased." }
        } }
        @if findings.left_out().next().is_some() {
            li {
                b { "Too much for one page" } ". The totals are exact, and these are left out or shortened: "
                (joined(findings.left_out().map(|(kind, amount)| html! { (kind) " (" (number(amount)) ")" })))
                ". Each place says how to see the rest."
            }
        }
    };
    html! { @if !items.0.is_empty() { ul.notice { (items) } } }
}
