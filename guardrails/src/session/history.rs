//! What a session's rules remember, and how a call adds to it.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::mem::replace;

use serde::{Deserialize, Serialize};

use super::budget::Spent;
use super::{SessionFields, Tab};
use crate::rule::Rule;
use crate::tools::ToolIndex;
use crate::{Effect, Policy, Request};

/// What one session's rules remember, each under its id. Its size does not grow with the number of calls.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct History {
    pub(super) rules: BTreeMap<String, Memory>,
    /// How many calls of each tool have run.
    pub(crate) calls: BTreeMap<String, u64>,
    /// A hash of the latest call, and how many times in a row it has been made.
    streak: (u64, u32),
    /// Goes up whenever a rule with an `until` is locked again.
    moment: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Memory {
    pub spent: Spent,
    pub restricted: bool,
    pub unlocked: bool,
    /// The history's moment when it was last locked. Only a call that began since can unlock it.
    locked_at: u64,
}

/// How far a call has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// It has been made, and is yet to be judged.
    Seen,
    /// It is permitted, and about to take effect.
    Running,
    /// It has succeeded.
    Done,
}

/// What [`Policy::note`] changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Noted {
    /// The history is as it was.
    Nothing,
    /// Only counts changed.
    Counted,
    /// An `after` or an `until` was newly met.
    Marked,
}

/// Which rules watch each tool's calls.
#[derive(Debug)]
pub(crate) struct Watchers {
    counts_calls: bool,
    counts_repeats: bool,
    reading: ToolIndex,
    charging: ToolIndex,
    restricting: ToolIndex,
    unlocking: ToolIndex,
    locking_again: ToolIndex,
}

impl Watchers {
    pub fn new(rules: &[Rule]) -> Watchers {
        let index = |watched: for<'r> fn(&'r Rule, &'r SessionFields) -> Option<&'r Rule>| {
            let tools = |(position, rule)| Some((position, &watched(rule, rule.session.as_ref()?)?.tools));
            ToolIndex::new((0..).zip(rules).filter_map(tools))
        };
        let mut conditions = rules.iter().flat_map(Rule::with_earlier_calls).flat_map(|rule| &rule.when);
        Watchers {
            counts_calls: conditions.any(|condition| condition.counts_calls()),
            counts_repeats: rules
                .iter()
                .flat_map(|rule| &rule.session)
                .any(|fields| fields.repeats.is_some()),
            reading: index(|rule, _| Some(rule)),
            charging: index(|rule, fields| fields.budget.as_ref().and(Some(rule))),
            restricting: index(|_, fields| fields.restricting.as_ref()),
            unlocking: index(|_, fields| fields.unlocking.as_ref()),
            locking_again: index(|_, fields| fields.unlocking.as_ref().and(fields.restricting.as_ref())),
        }
    }
}

impl Policy {
    /// If not, a call of `tool` neither reads nor changes the [`History`].
    pub fn uses_history(&self, tool: &str) -> bool {
        self.watchers.reading.has(tool)
            || [Stage::Seen, Stage::Running, Stage::Done].into_iter().any(|stage| self.notes(stage, tool))
    }

    /// If not, [`Policy::note`] would do nothing.
    pub fn notes(&self, stage: Stage, tool: &str) -> bool {
        let watchers = &self.watchers;
        match stage {
            Stage::Seen => watchers.counts_repeats,
            Stage::Running => {
                watchers.counts_calls || watchers.charging.has(tool) || watchers.restricting.has(tool)
            }
            Stage::Done => watchers.unlocking.has(tool) || watchers.locking_again.has(tool),
        }
    }

    /// Adds a call to its session's history. Call it once for each stage that the call reaches.
    pub fn note(&self, stage: Stage, request: &Request, history: &mut History) -> Noted {
        match stage {
            _ if !self.notes(stage, request.tool) => Noted::Nothing,
            Stage::Seen => {
                let (call, (latest, times)) = (fingerprint(request), history.streak);
                history.streak = (call, if call == latest { times.saturating_add(1) } else { 1 });
                Noted::Counted
            }
            Stage::Running => self.note_running(request, history, &mut Tab::default()),
            Stage::Done => self.note_done(request, history.moment, history),
        }
    }

    /// [`Stage::Done`] for a call that others may have overtaken since the [moment](History::moment) that it began.
    ///
    /// A test that began before an edit says nothing of that edit, and nor does one that began while it was being made.
    pub fn note_done(&self, request: &Request, began: u64, history: &mut History) -> Noted {
        let unlocked = self.watching(&self.watchers.unlocking, request, |_, fields| {
            fields.unlocking.as_ref().is_some_and(|call| self.describes(call, request, history))
        });
        let locked = history.restrict(self.restricted_by(&self.watchers.locking_again, request, history));
        let unlock = |(rule, _): &(&Rule, _)| {
            let memory = history.memory_mut(rule);
            memory.locked_at <= began && !replace(&mut memory.unlocked, true)
        };
        marked(unlocked.iter().map(unlock)).max(locked)
    }

    /// [`Stage::Running`] for a call that comes to it more than once. Only what is not on its `tab` yet is added.
    pub fn note_running(&self, request: &Request, history: &mut History, tab: &mut Tab) -> Noted {
        // Both are settled before anything changes, so that no rule sees this call as an earlier one.
        let before = history.without(tab, request.tool);
        let charged = self.watching(&self.watchers.charging, request, |rule, fields| {
            fields.is_in_force(rule, request, &before, &self.anchors)
                && self.describes(rule, request, &before)
        });
        let mut restricted = self.restricted_by(&self.watchers.restricting, request, &before);
        restricted.retain(|(rule, _)| !tab.marked.contains_key(&rule.id.value));
        for (rule, _) in &restricted {
            let marks = history.memory(rule).map(|memory| (memory.restricted, memory.unlocked));
            tab.marked.insert(rule.id.value.clone(), marks.unwrap_or_default());
        }
        let mut counted = self.watchers.counts_calls && !replace(&mut tab.is_counted, true);
        if counted {
            *history.calls.entry(request.tool.into()).or_default() += 1;
        }
        for (rule, budget) in
            charged.iter().filter_map(|(rule, fields)| Some((rule, fields.budget.as_ref()?)))
        {
            let mut spent = history.memory(rule).map(|memory| memory.spent.clone()).unwrap_or_default();
            let paid = tab.charged.entry(rule.id.value.clone()).or_default();
            if budget.charge(&mut spent, paid, rule, request, &self.anchors) {
                history.memory_mut(rule).spent = spent;
                counted = true;
            }
        }
        history.restrict(restricted).max(if counted { Noted::Counted } else { Noted::Nothing })
    }

    fn restricted_by(
        &self,
        index: &ToolIndex,
        request: &Request,
        history: &History,
    ) -> Vec<(&Rule, &SessionFields)> {
        self.watching(index, request, |_, fields| {
            fields.restricting.as_ref().is_some_and(|call| self.describes(call, request, history))
        })
    }

    /// The rules in `index` that watch this call's tool and pass `test`, each once.
    fn watching(
        &self,
        index: &ToolIndex,
        request: &Request,
        test: impl Fn(&Rule, &SessionFields) -> bool,
    ) -> Vec<(&Rule, &SessionFields)> {
        let positions: BTreeSet<_> = index.find(request.tool).collect();
        let rules = positions.into_iter().filter_map(|position| self.rules.get(position as usize));
        let watching = rules.filter_map(|rule| Some((rule, rule.session.as_deref()?)));
        watching.filter(|(rule, fields)| test(rule, fields)).collect()
    }

    /// Whether the `args`, `when`, `read`, `write` and `http` of `rule` match the call. A failed `when` is doubt.
    fn describes(&self, rule: &Rule, request: &Request, history: &History) -> bool {
        (!rule.needs_access()
            || request.touches.iter().any(|touch| rule.concerns(touch, &self.anchors))
            || request.requests.iter().any(|sent| rule.concerns_request(sent)))
            && rule.accepts(request, history, &self.anchors).unwrap_or(rule.effect != Effect::Allow)
    }
}

impl History {
    /// Where the history stands, for [`Policy::note_done`].
    pub fn moment(&self) -> u64 {
        self.moment
    }

    /// With both `after` and `until`, each new `after` needs a new `until`.
    fn restrict(&mut self, rules: Vec<(&Rule, &SessionFields)>) -> Noted {
        let locks_again = rules.iter().any(|(_, fields)| fields.unlocking.is_some());
        self.moment += u64::from(locks_again);
        let moment = self.moment;
        let restrict = |(rule, fields): (&Rule, &SessionFields)| {
            let memory = self.memory_mut(rule);
            memory.locked_at = if fields.unlocking.is_some() { moment } else { 0 };
            !replace(&mut memory.restricted, true) | replace(&mut memory.unlocked, false)
        };
        marked(rules.into_iter().map(restrict)).max(if locks_again { Noted::Counted } else { Noted::Nothing })
    }

    pub(crate) fn memory(&self, rule: &Rule) -> Option<&Memory> {
        self.rules.get(&rule.id.value)
    }

    pub(crate) fn repeats_more_than(&self, most: u32, request: &Request) -> bool {
        let (latest, times) = self.streak;
        times > most && latest == fingerprint(request)
    }

    fn memory_mut(&mut self, rule: &Rule) -> &mut Memory {
        self.rules.entry(rule.id.value.clone()).or_default()
    }
}

/// Takes every one of `changes`, each of which says whether it set a mark anew.
fn marked(changes: impl Iterator<Item = bool>) -> Noted {
    changes.map(|is_new| if is_new { Noted::Marked } else { Noted::Nothing }).max().unwrap_or(Noted::Nothing)
}

/// The order of keys makes no difference. A collision only counts a repeat too many.
fn fingerprint(request: &Request) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one((request.tool, request.args))
}
