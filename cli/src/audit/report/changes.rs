//! The files that were changed: for each, every change with its diff, its rule and its approver.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use maud::{Markup, html};
use paperclip_audit::Stored;

use super::bounded::{Listing, Sign};
use super::fates::{Ends, Fates};
use super::markup::{Quotations, caller, clipped, counted, joined, name, number, rule, tag, text, time};
use crate::audit::calls::{Change, Story, changes_in};
use crate::audit::unseal::Keyring;
use crate::visible::{Quoted, route};

const MOST_CHANGES: usize = 5000;
const MOST_BYTES: usize = 6 << 20;
const MOST_RULES_OF_A_CHANGE: usize = 200;
const MOST_LINES_OF_A_DIFF: usize = 400;
const MOST_BYTES_OF_DIFFS: usize = 8 << 20;

/// The changes that were applied, or may have been.
pub struct Changes {
    pub listing: Listing<Listed>,
    pub diffs: Quotations,
    /// How many of them a person approved.
    pub approved: i64,
    /// How many have no outcome in the log.
    pub in_doubt: i64,
    /// How many undos were applied.
    pub undos: i64,
    /// For the id of each listed call, what says that it was undone, if it was.
    undone: HashMap<String, Option<Markup>>,
}

/// What a file's summary needs of one change.
pub struct Listed {
    /// Absent if the paths are sealed.
    ends: Option<Ends>,
    call: String,
    is_undo: bool,
    is_diff_sealed: bool,
    caller: Option<String>,
    rules: Vec<String>,
    approver: Option<String>,
    /// How many lines it adds, and removes.
    lines: Option<(i64, i64)>,
    is_in_doubt: bool,
    diff: Markup,
}

impl Default for Changes {
    fn default() -> Self {
        let listing = Listing::new(MOST_CHANGES, MOST_BYTES);
        let diffs = Quotations::new(MOST_LINES_OF_A_DIFF, MOST_BYTES_OF_DIFFS);
        Self { listing, diffs, approved: 0, in_doubt: 0, undos: 0, undone: HashMap::new() }
    }
}

impl Changes {
    /// Takes each story that the filter picks, with its intent, if that was applied or may have been.
    pub fn count(&mut self, story: &Story, intent: &Stored, sign: Sign, keyring: &Keyring) {
        let changes = changes_in(intent, &keyring.paths(intent), &keyring.contents(intent));
        let is_in_doubt = story.applied().is_none();
        let approver = story.approval().filter(|approval| approval.approved).map(|approval| approval.by);
        self.approved += sign * i64::from(approver.is_some()) * changes.len() as i64;
        self.in_doubt += sign * i64::from(is_in_doubt) * changes.len() as i64;
        self.undos += sign * i64::from(story.undoes().is_some() && !is_in_doubt);
        for (place, change) in changes.into_iter().enumerate() {
            self.listing.enter(sign, (intent, place), || {
                let call = clipped(story.id().unwrap_or_default());
                self.undone.entry(call.clone()).or_default();
                let rules = if change.rules.is_empty() {
                    story.rule().as_slice().to_vec()
                } else {
                    change.rules.clone()
                };
                let rules: Vec<_> = rules.into_iter().take(MOST_RULES_OF_A_CHANGE).map(clipped).collect();
                let heading = heading(story, intent, &change, &rules);
                let listed = Listed {
                    ends: Ends::of(&change, intent.index),
                    call,
                    is_undo: story.undoes().is_some(),
                    is_diff_sealed: change.diff.is_none(),
                    caller: story.caller().map(clipped),
                    rules,
                    approver: approver.map(clipped),
                    lines: change.diff.as_deref().and_then(lines_changed),
                    is_in_doubt,
                    diff: diff(&mut self.diffs, change.diff.as_deref(), intent.index),
                };
                (heading, listed)
            });
        }
    }

    /// Takes every story, picked or not.
    pub fn notice_undo(&mut self, story: &Story, sign: Sign) {
        let Some(undone) = story.undoes().and_then(|call| self.undone.get_mut(&clipped(call))) else {
            return;
        };
        let word = match story.applied() {
            Some(true) => "Undone",
            None => "Perhaps undone",
            Some(false) => return,
        };
        let (at, index) = (time(story.ended()), story.first().index);
        *undone = (sign > 0)
            .then(|| html! { p.aside { b.undone { (word) } " at " (at) ", by record " (index) "." } });
    }

    /// How many files are listed by name.
    pub fn files(&self) -> i64 {
        self.by_file().keys().flatten().count() as i64
    }

    /// A fold for each file. On paper they are all open, so a list of the files comes first.
    pub fn render(&self, is_filtered: bool) -> Markup {
        let files = self.by_file();
        // A change that is left out may have brought any file back.
        let known = self.listing.rows().filter(|_| self.listing.left_out() == 0);
        let fates = Fates::of(known.filter_map(|(_, change)| change.ends.as_ref()));
        html! {
            @if files.is_empty() { p.none { @if is_filtered { "No change matches the filters." } @else { "No file was changed." } } }
            @else { p.lead.on-screen { "Open a file to see each change to it, oldest first, with its diff." } }
            (self.listing.notice("--changed"))
            @if self.listing.left_out() > 0 { p.lead { code { "paperclip audit show INDEX" } " has every change of one call, however many." } }
            div.on-paper { @for (path, changes) in &files { div.summary { (self.file_summary(*path, changes, &fates)) } } }
            @for (path, changes) in files {
                details.file {
                    summary.summary { (self.file_summary(path, &changes, &fates)) }
                    @for (heading, change) in changes {
                        article.change { header { (heading) @if let Some(undone) = self.undone(change) { (undone) } } (change.diff) }
                    }
                }
            }
        }
    }

    /// A move is under both its ends.
    fn by_file(&self) -> BTreeMap<Option<&str>, Vec<&(Markup, Listed)>> {
        let mut files = BTreeMap::<_, Vec<_>>::new();
        for row in self.listing.rows() {
            let ends = row.1.ends.as_ref();
            files.entry(ends.map(|ends| ends.path.as_str())).or_default().push(row);
            if let Some(to) = ends.and_then(|ends| ends.to.as_deref().filter(|to| *to != ends.path)) {
                files.entry(Some(to)).or_default().push(row);
            }
        }
        files
    }

    fn undone(&self, change: &Listed) -> Option<&Markup> {
        self.undone.get(&change.call)?.as_ref()
    }

    fn file_summary(&self, path: Option<&str>, changes: &[&(Markup, Listed)], fates: &Fates) -> Markup {
        let changes = || changes.iter().map(|(_, change)| change);
        let callers = |of_undos| {
            BTreeSet::from_iter(
                changes().filter(|it| it.is_undo == of_undos).filter_map(|it| it.caller.as_deref()),
            )
        };
        let (callers, undoers) = (callers(false), callers(true));
        let approved = changes().filter(|change| change.approver.is_some()).count();
        let rules = BTreeSet::from_iter(changes().flat_map(|change| &change.rules).map(String::as_str));
        let approvers = BTreeSet::from_iter(changes().filter_map(|change| change.approver.as_deref()));
        let undone = changes().filter(|change| self.undone(change).is_some()).count();
        let lines =
            changes().filter_map(|change| change.lines).reduce(|sum, it| (sum.0 + it.0, sum.1 + it.1));
        html! {
            span.path {
                @match path { Some(path) => (name(&route(path, None))), None => { "Files whose paths are " (tag("sealed")) } }
                @if let Some(fate) = path.and_then(|path| fates.if_gone(path)) { " " (tag(fate)) }
                @if undone > 0 { " " b.undone { (undone) " undone" } }
                @if changes().any(|change| change.is_in_doubt) { " " b.alarm { "outcome unknown" } }
            }
            span.why {
                (joined(callers.into_iter().map(text)))
                @if !rules.is_empty() { " under " (joined(rules.into_iter().map(name))) }
                @if approved > 0 { span.line { b.yes { "✓ " (approved) " approved" } " by " (joined(approvers.into_iter().map(text))) } }
                @if !undoers.is_empty() { span.line { "undo by " (joined(undoers.into_iter().map(text))) } }
            }
            span.size {
                (counted(changes().count() as i64, "change"))
                @if let Some((added, removed)) = lines { " " span.plus { "+" (number(added)) } " " span.minus { "−" (number(removed)) } }
                @if changes().any(|change| change.is_diff_sealed) { " " (tag("sealed")) }
            }
        }
    }
}

fn heading(story: &Story, intent: &Stored, change: &Change, rules: &[String]) -> Markup {
    let is_among_them = |rule: &str| change.rules.is_empty() || change.rules.contains(&rule);
    html! {
        div {
            h4 {
                (text(change.op)) " " @if change.path.is_some() { (name(&change.route())) } @else { (tag("sealed")) }
                @if story.applied().is_none() { " " b.alarm { "outcome unknown" } }
            }
            small { (time(intent.time)) " · record " (intent.index) }
        }
        div {
            p {
                b { (caller(story)) }
                @if let Some(call) = story.undoes() { " undid call " (name(call)) ". No rule judges an undo." } @else {
                    " called " (name(story.tool().unwrap_or_default()))
                    @if rules.len() > 1 { " under rules " } @else { " under rule " }
                    @if rules.is_empty() { (rule(story)) } @else { (joined(rules.iter().map(|it| name(it)))) } ". "
                    @if !story.rule().is_none_or(is_among_them) { "Rule " (rule(story)) " decided the call as a whole. " }
                    @match story.approval().filter(|approval| approval.approved) {
                        Some(approval) => { b.yes { "Approved" } " by " b { (text(approval.by)) } " in record " (approval.record.index) "." }
                        None if story.verdict() == Some("allow") => "No approval was needed.",
                        None => b.alarm { "No approval is in the log." },
                    }
                }
            }
            small { "call " (text(story.id().unwrap_or_default())) " · session " (text(story.session().unwrap_or_default())) }
        }
    }
}

fn diff(diffs: &mut Quotations, diff: Option<&str>, index: u64) -> Markup {
    let class = |line: &str| match line.chars().next()? {
        '+' => Some("added"),
        '-' => Some("removed"),
        '@' => Some("hunk"),
        _ => None,
    };
    match diff.map(Quoted::diff) {
        None => html! { p.aside { "The diff is " (tag("sealed")) } },
        Some(Err(why)) => html! { p.aside { "The log has no diff: " (text(why)) } },
        Some(Ok(lines)) => diffs.quote(lines, class, &format!("paperclip audit show {index}")),
    }
}

fn lines_changed(diff: &str) -> Option<(i64, i64)> {
    let lines = |sign| diff.split('\n').skip(2).filter(|line| line.starts_with(sign)).count() as i64;
    diff.starts_with("--- ").then(|| (lines('+'), lines('-')))
}
