//! One pass over the log, which gathers all that the page says.

use jiff::Timestamp;
use paperclip_audit::Stored;

use super::bounded::{ByName, Sign};
use super::changes::Changes;
use super::chart::{Chart, Counts};
use super::decisions::Decisions;
use super::events::Events;
use super::policies::Policies;
use super::requests::Requests;
use crate::audit::calls::Story;
use crate::audit::filter::{Filter, Pick};
use crate::audit::reader::{Picked, each_story};
use crate::audit::source::Source;
use crate::progress::Progress;

/// What the calls that a filter picks add up to, and what happened around them.
pub struct Findings<'a> {
    pub source: &'a Source,
    pub filter: &'a Filter,
    /// The times of the earliest and the latest record in the period.
    pub span: Option<(Timestamp, Timestamp)>,
    /// Those that the period's starts name.
    pub workspaces: ByName<()>,
    /// A call that a person denied is `denied` here, and not `blocked`.
    pub by_status: ByName<i64>,
    /// The empty name stands for no rule.
    pub by_rule: ByName<Counts>,
    pub by_tool: ByName<Counts>,
    pub by_caller: ByName<Counts>,
    /// How many results each rule redacted.
    pub redactions: ByName<i64>,
    pub sealed_paths: i64,
    pub sealed_contents: i64,
    /// How many calls `--path` could not be tried on.
    pub untried: i64,
    pub chart: Chart,
    pub events: Events,
    pub changes: Changes,
    pub requests: Requests,
    pub decisions: Decisions,
    pub policies: Policies,
}

impl<'a> Findings<'a> {
    /// Reads the records before the index `end`. What cannot be read is among the source's faults.
    pub fn gather(source: &'a Source, filter: &'a Filter, end: u64) -> Self {
        let (workspaces, by_status, by_rule, by_tool, by_caller, redactions) = Default::default();
        let (chart, events, changes, requests, decisions, policies) = Default::default();
        let [sealed_paths, sealed_contents, untried] = [0; 3];
        let mut findings = Self {
            source,
            filter,
            span: None,
            workspaces,
            by_status,
            by_rule,
            by_tool,
            by_caller,
            redactions,
            sealed_paths,
            sealed_contents,
            untried,
            chart,
            events,
            changes,
            requests,
            decisions,
            policies,
        };
        // The filter is applied here, since a call that it leaves out may have undone one that it picks.
        let read = each_story(source, &Filter::default(), &Progress::new("Reading"), |picked| {
            findings.visit(picked, end);
        });
        read.unwrap_or_else(|failure| source.keyring().faults.add(failure));
        findings.events.finish();
        findings.policies.finish(source);
        findings
    }

    /// How many calls were picked, not counting undos.
    pub fn calls(&self) -> i64 {
        self.by_status.named.values().chain(&self.by_status.others).sum()
    }

    /// How much of each kind the page has no room for, where that is anything.
    pub fn left_out(&self) -> impl Iterator<Item = (&'static str, i64)> {
        let Self { changes, decisions, .. } = self;
        let all = [
            ("events", self.events.listing.left_out()),
            ("changes", changes.listing.left_out()),
            ("diffs", changes.diffs.shortened),
            ("requests", self.requests.listing.left_out()),
            ("approvals", decisions.answered.left_out() + decisions.unanswered.left_out()),
            ("blocked", decisions.blocked.left_out()),
            ("refusals", decisions.refusals.left_out()),
            ("policies", self.policies.texts.shortened),
        ];
        all.into_iter().filter(|(_, amount)| *amount > 0)
    }

    fn visit(&mut self, picked: &Picked, end: u64) {
        let Some(first_new) = picked.new_records().next().filter(|record| record.index < end) else { return };
        picked.new_records().filter(|record| record.index < end).for_each(|record| self.notice(record));
        if picked.story.is_note(first_new) {
            return;
        }

        let before =
            |end| Story::runs(picked.story.records().filter(|record| record.index < end).cloned()).pop();
        if picked.is_repeat()
            && let Some(as_counted) = before(first_new.index)
        {
            self.count(&as_counted, -1);
        }
        if picked.story.last().index < end {
            self.count(picked.story, 1);
        } else if let Some(as_verified) = before(end) {
            self.count(&as_verified, 1);
        }
    }

    /// Takes each record once, whatever the filter says of its call.
    fn notice(&mut self, record: &Stored) {
        let (keyring, time) = (self.source.keyring(), record.time);
        let is_early = self.filter.since.is_some_and(|since| time < since);
        let is_in_period = self.filter.is_in_period(time);
        let policy_is_new = self.policies.notice(record, is_in_period, keyring);
        if is_early {
            self.events.notice_earlier(record);
        } else if is_in_period {
            self.events.notice(record, policy_is_new, keyring);
            let (first, last) = self.span.unwrap_or((time, time));
            self.span = Some((first.min(time), last.max(time)));
            if record.kind() == "start"
                && let Some(workspace) = keyring.paths(record).text("/workspace")
            {
                self.workspaces.entry(workspace);
            }
        }
    }

    fn count(&mut self, story: &Story, sign: Sign) {
        let keyring = self.source.keyring();
        self.changes.notice_undo(story, sign);
        match self.filter.picks(story, keyring) {
            Pick::No => {}
            Pick::Sealed => self.untried += sign,
            Pick::Yes => {
                if let Some(intent) = story.change_of_files().filter(|it| self.filter.is_in_period(it.time)) {
                    self.changes.count(story, intent, sign, keyring);
                }
                self.requests.count(story, sign, self.filter, keyring);
                self.decisions.count(story, sign, self.filter, keyring);
                if story.is_run() && story.undoes().is_none() {
                    self.count_call(story, sign);
                }
            }
        }
    }

    fn count_call(&mut self, story: &Story, sign: Sign) {
        let (keyring, counts) = (self.source.keyring(), Counts::of(story.verdict(), sign));
        let is_denied = story.approval().is_some_and(|approval| !approval.approved);
        *self.by_status.entry(if is_denied { "denied" } else { story.status() }) += sign;
        *self.by_rule.entry(story.rule().unwrap_or_default()) += counts;
        *self.by_tool.entry(story.tool().unwrap_or_default()) += counts;
        *self.by_caller.entry(story.caller().unwrap_or_default()) += counts;
        story.redacted_by().for_each(|rule| *self.redactions.entry(rule) += sign);
        self.policies.count(story, sign);
        self.chart.count(story.began(), counts);
        self.sealed_paths += sign * i64::from(story.records().any(|it| keyring.paths(it).is_sealed()));
        self.sealed_contents += sign * i64::from(story.records().any(|it| keyring.contents(it).is_sealed()));
    }
}
