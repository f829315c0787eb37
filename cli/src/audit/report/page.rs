//! The page as a whole. It has no script, and its policy lets it load and run nothing.

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::bounded::ByName;
use super::chart::Counts;
use super::findings::Findings;
use super::markup::{counted, name, number, tag, time};
use super::preface;
use crate::audit::filter::VERDICTS;
use crate::audit::verify::Assessment;

const STYLE: &str = include_str!("style.css");

/// The whole file.
pub fn render(assessment: &Assessment, findings: &Findings) -> Markup {
    let Findings { chart, events, changes, requests, decisions, policies, .. } = findings;
    let pruned_lines = assessment.as_ref().map_or(0, |passed| passed.verified.pruned_lines);
    let sections = [
        ("overview", "Overview", preface::overview(findings, pruned_lines)),
        ("timeline", "Timeline", html! { (chart.render(&events.times)) (events.render()) }),
        ("verdicts", "Verdicts", verdicts(findings)),
        ("files", "Files changed", changes.render(findings.filter.is_set())),
        ("requests", "Requests", requests.render()),
        ("approvals", "Approvals", decisions.render_approvals()),
        ("blocked", "Blocked calls", decisions.render_blocked()),
        ("policies", "Policies", policies.folds.clone()),
    ];
    let style_hash = BASE64_STANDARD.encode(digest(&SHA256, STYLE.as_bytes()));
    let allowed =
        format!("default-src 'none'; style-src 'sha256-{style_hash}'; base-uri 'none'; form-action 'none'");
    let is_unverified = assessment.is_err();
    html! {
        (DOCTYPE)
        html lang="en" class=[is_unverified.then_some("unverified")] {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(allowed);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { @if is_unverified { "NOT VERIFIED: " } "Paperclip audit report" }
                style { (PreEscaped(STYLE)) }
            }
            body {
                @if let Err(failed) = assessment { (preface::failed(failed)) }
                header.title {
                    h1 { "Paperclip audit report" }
                    p { @match findings.span {
                        Some((first, last)) => { "Records from " (time(first)) " to " (time(last)) " UTC" }
                        None => "No records in the period",
                    } }
                }
                nav {
                    a href="#verification" { @if is_unverified { b.alarm { "✗ Not verified" } } @else { "Verification" } }
                    @for (id, title, _) in &sections { a href={ "#" (id) } { (title) } }
                }
                main {
                    @if let Ok(passed) = assessment { (preface::passed(passed)) }
                    @for (id, title, body) in &sections {
                        section id=(id) { h2 { (title) @if is_unverified { " " b.alarm { "not verified" } } } (body) }
                    }
                }
                (legend())
            }
        }
    }
}

fn verdicts(findings: &Findings) -> Markup {
    let redactions = &findings.redactions;
    html! {
        @if findings.calls() == 0 { p.none { "No calls." } } @else {
            p.lead { "Each call counts once, under its final verdict and the rule that gave it. A call that was approved or denied stays under ask." }
            (verdict_table("Rule", "no rule", &findings.by_rule))
            (verdict_table("Tool", "unknown", &findings.by_tool))
            (verdict_table("Caller", "unknown", &findings.by_caller))
            @for (rule, results) in &redactions.named { p { "Rule " (name(rule)) " redacted " (counted(*results, "result")) "." } }
            @if let Some(results) = redactions.others { p { "Further rules redacted " (counted(results, "result")) "." } }
        }
    }
}

fn verdict_table(heading: &str, nameless: &str, table: &ByName<Counts>) -> Markup {
    let mut rows: Vec<_> = table.named.iter().filter(|(_, counts)| counts.total() > 0).collect();
    rows.sort_by_key(|(_, counts)| -counts.total());
    let cells = |counts: &Counts| {
        html! {
            @for calls in counts.0 { @if calls == 0 { td.zero { "–" } } @else { td { (number(calls)) } } }
            td { b { (number(counts.total())) } }
        }
    };
    html! {
        table.counts {
            thead { tr { th { (heading) } @for verdict in VERDICTS { th { b.verdict.(verdict) { (verdict) } } } th { "Total" } } }
            tbody {
                @for (key, counts) in rows { tr { td { @if key.is_empty() { (tag(nameless)) } @else { (name(key)) } } (cells(counts)) } }
                @if let Some(others) = &table.others { tr { td { (tag("all others")) } (cells(others)) } }
            }
        }
        @if table.others.is_some() {
            p.notice { strong { "Left out: further names. " } code { "paperclip audit export --format csv" } " has them all." }
        }
    }
}

fn legend() -> Markup {
    html! { footer {
        h2 { "Reading this report" }
        dl {
            dt { "Evidence" }
            dd {
                "This page is not signed: the log is the evidence. For any record here, " code { "paperclip audit show INDEX" }
                " tells its call's story and " code { "paperclip audit prove INDEX" } " prints a proof. "
                "Give these commands the same log and keys as this report had."
            }
            dt { "Changes" }
            dd { "Only changes to files that went through Paperclip are listed. A preview changes nothing, and what a program's own function did is not in the log." }
            dt { (tag("sealed")) } dd { "The log has this, and no key at hand opens it." }
            dt { (tag("cut")) } dd { "The text goes on in the log." }
            dt { bdi.marked { "text" } }
            dd { "It has hidden characters, written as escapes such as " code { r"\u{202e}" } ", and its own backslashes are doubled." }
        }
        p { "Made by Paperclip " (env!("CARGO_PKG_VERSION")) " at " (time(Timestamp::now())) " UTC." }
    } }
}
