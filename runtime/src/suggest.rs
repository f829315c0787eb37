//! The narrowest rules that cover logged calls. This is for authors: no call's verdict depends on it.

mod approvals;
mod arguments;
mod requests;
mod rules;
mod text;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Write;

use paperclip_guardrails::{Effect, History, Policy, Source, Verdict};
use serde::Serialize;

use crate::error::Error;
use crate::files::names::Names;
use crate::gate::evidence::Reached;
use crate::gate::{Inspection, in_force};
use crate::replay::log::{self, Entry, LoggedCall};
use crate::replay::restrictions::Restrictions;
use crate::replay::touches::Gap;
use crate::replay::{LeftOut, LogFilter};
use crate::report::Status;
use crate::tokens::session::this_user;
use crate::tools::Manifest;
use arguments::Arguments;
use rules::Draft;

/// Which calls a suggestion is to cover.
#[derive(Clone, Debug)]
pub enum Cover {
    /// Those that succeeded in one session.
    Session {
        /// By default, this user's own.
        id: Option<String>,
        /// Whether a wildcard may stand for many paths in one folder.
        widens: bool,
    },
    /// Those that were approved at least this many times, and never denied.
    Approvals(usize),
}

/// A policy that allows certain logged calls.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Suggestion {
    /// The policy's text, with the edits as comments.
    pub policy: String,
    /// How many calls it allows of those that it was to cover.
    pub covered: usize,
    /// How many it does not, as no rule can name them, or tell them from a call that was refused.
    pub not_covered: usize,
    /// What must change in the project's `ask` rules for the new rules to decide anything.
    pub edits: Vec<RuleEdit>,
    /// The logged calls that were not looked at.
    pub left_out: LeftOut,
}

/// A change to one rule of the project's policy.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct RuleEdit {
    /// The rule's id.
    pub rule: String,
    /// Its file.
    pub file: String,
    /// The line of its id.
    pub line: u64,
    /// What its `when` must become.
    pub when: String,
}

impl Inspection {
    /// Suggests rules. Unless told to `include_blocked`, they allow no call that was blocked, previewed or denied.
    pub fn suggest(&self, cover: &Cover, include_blocked: bool) -> Result<Suggestion, Error> {
        let session = match cover {
            Cover::Session { id: None, .. } => Some(self.config.state()?.default_session_id(&this_user())),
            Cover::Session { id, .. } => id.clone(),
            Cover::Approvals(_) => None,
        };
        let (mut wanted, mut refused, mut held) = (Vec::new(), Vec::new(), BTreeMap::new());
        let by_approvals = matches!(cover, Cover::Approvals(_));
        let left_out = log::read(self, &LogFilter { session, since: None }, |entry| match entry {
            Entry::Call(call) => {
                held.remove(&call.id);
                match call.status {
                    Status::Pending => drop(held.insert(call.id.clone(), *call)),
                    Status::Blocked | Status::Previewed => refused.push(*call),
                    // A failed call shows only what the planner chose to name.
                    Status::Done if call.approved || !by_approvals => wanted.push(*call),
                    _ => {}
                }
            }
            Entry::Denial { id } => refused.extend(held.remove(&id)),
            Entry::Policy { .. } => {}
        })?;
        // Approvals add to the project's policy, whose other rules go on refusing what they did.
        refused.retain(|call| !by_approvals || call.status == Status::Pending || call.was.rule.is_none());
        refused.extend(held.into_values().filter(|_| !by_approvals));
        if include_blocked {
            wanted.extend(refused.drain(..).filter(|_| !by_approvals));
        }

        let names = in_force::names(&self.config, &self.anchors);
        let suggester = Suggester { inspection: self, arguments: Arguments::new(self)?, names, refused };
        let (drafts, edits, to_cover) = match cover {
            Cover::Session { widens, .. } => {
                (suggester.for_session(&wanted, *widens)?, Vec::new(), wanted.len())
            }
            Cover::Approvals(least) => suggester.for_approvals(&wanted, *least)?,
        };
        let loaded = suggester.load(&drafts)?;
        let calls = drafts.iter().flat_map(|draft| &draft.calls);
        let covered = calls.filter(|call| verdict(&loaded, call).effect == Effect::Allow).count();
        let not_covered = to_cover - covered;
        let moves_a_folder =
            wanted.iter().flat_map(|call| &call.gaps).any(|gap| matches!(gap, Gap::Inside { .. }));
        let hides_a_name =
            drafts.iter().flat_map(|draft| &draft.calls).any(|call| suggester.hides_a_name(call));
        let carried = match cover {
            Cover::Session { widens, .. }
                if !drafts.is_empty() && (*widens || moves_a_folder || hides_a_name) =>
            {
                rules::carried(&Restrictions::of(&self.sources()?)?)?
            }
            _ => String::new(),
        };
        let policy = heading(covered, not_covered, &edits) + &rules::policy(&drafts) + &carried;
        Ok(Suggestion { policy, covered, not_covered, edits, left_out })
    }
}

struct Suggester<'a> {
    inspection: &'a Inspection,
    arguments: Arguments,
    names: Names,
    /// The calls that no suggested rule may allow.
    refused: Vec<LoggedCall>,
}

impl Suggester<'_> {
    /// One rule for each tool and set of arguments. A tool's rules are narrowed while they allow a refused call.
    fn for_session<'c>(&self, wanted: &'c [LoggedCall], widens: bool) -> Result<Vec<Draft<'c>>, Error> {
        let mut all = Vec::new();
        for calls in grouped(wanted.iter(), |call| call.observed.tool.clone()) {
            let mut drafts = Vec::new();
            for (widens, one_by_one) in
                [(true, false), (false, false), (false, true)].into_iter().skip(usize::from(!widens))
            {
                let calls = calls.iter().copied().filter(|call| self.can_name(call));
                let groups = grouped(calls, |call| {
                    if one_by_one { self.signature(call, true) } else { arguments::present(call) }
                });
                drafts = groups
                    .into_iter()
                    .zip(1..)
                    .filter_map(|(calls, number)| self.draft(calls, "allow", number, widens))
                    .collect();
                if self.allowing_refused(&drafts)?.is_empty() {
                    break;
                }
            }
            all.extend(self.without_refused(drafts)?);
        }
        Ok(all)
    }

    /// Drops rules until no refused call is allowed.
    fn without_refused<'c>(&self, mut drafts: Vec<Draft<'c>>) -> Result<Vec<Draft<'c>>, Error> {
        loop {
            let at_fault = self.allowing_refused(&drafts)?;
            if at_fault.is_empty() {
                return Ok(drafts);
            }
            drafts.retain(|draft| !at_fault.contains(&draft.id));
        }
    }

    fn allowing_refused(&self, drafts: &[Draft]) -> Result<HashSet<String>, Error> {
        let policy = self.load(drafts)?;
        let verdicts = self.refused.iter().map(|call| verdict(&policy, call));
        Ok(verdicts.filter_map(|verdict| verdict.rule.map(str::to_owned)).collect())
    }

    fn load(&self, drafts: &[Draft]) -> Result<Policy, Error> {
        load(self.inspection, rules::policy(drafts))
    }

    fn manifest(&self, call: &LoggedCall) -> Option<&Manifest> {
        self.inspection.tools().iter().find(|manifest| manifest.name == call.observed.tool)
    }

    /// What two calls share if a rule could not tell them apart, by their numbers too or not.
    fn signature(&self, call: &LoggedCall, with_numbers: bool) -> String {
        let mut values =
            self.manifest(call).map(|manifest| self.arguments.quotable(manifest, call)).unwrap_or_default();
        values.retain(|_, values| with_numbers || !values.iter().all(serde_json::Value::is_number));
        let accesses = (&call.observed.path_args.0, requests::targets(call));
        format!("{:?}", (&call.observed.tool, arguments::present(call), accesses, values))
    }
}

fn load(inspection: &Inspection, text: String) -> Result<Policy, Error> {
    Ok(inspection.load(&[Source { name: "the suggestion".into(), text }])?)
}

fn verdict<'p>(policy: &'p Policy, call: &LoggedCall) -> Verdict<'p> {
    call.observed.follow(policy, &mut History::default(), Reached::default()).0
}

/// The calls that have the same key, in the order in which each key first comes.
fn grouped<'c>(
    calls: impl Iterator<Item = &'c LoggedCall>,
    key: impl Fn(&LoggedCall) -> String,
) -> Vec<Vec<&'c LoggedCall>> {
    let (mut groups, mut positions) = (Vec::<Vec<_>>::new(), HashMap::new());
    for call in calls {
        let position = *positions.entry(key(call)).or_insert(groups.len());
        match groups.get_mut(position) {
            Some(group) => group.push(call),
            None => groups.push(vec![call]),
        }
    }
    groups
}

fn heading(covered: usize, not_covered: usize, edits: &[RuleEdit]) -> String {
    let mut heading =
        format!("# Suggested from the log, so read it before you use it. Calls covered: {covered}.\n");
    heading += "# These rules go beside the live policy's `block`, `ask`, `dry-run` and `redact` rules, never in their place.\n";
    if not_covered > 0 {
        let why = "No rule can name them, or tell them from a call that was refused";
        let _ = writeln!(heading, "# Calls not covered: {not_covered}. {why}.");
    }
    for RuleEdit { rule, file, line, when } in edits {
        let (rule, file, when) = (text::quoted(rule), text::quoted(file), text::scalar(when));
        let _ = writeln!(
            heading,
            "# The strictest rule wins, so in the rule {rule} ({file}, line {line}) also set:"
        );
        let _ = writeln!(heading, "#   when: {when}");
    }
    heading
}
