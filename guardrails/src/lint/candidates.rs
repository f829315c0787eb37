//! The few rules that might match all that another does, found without comparing every pair.

use std::collections::HashMap;

use super::tools_of;
use crate::ToolShape;
use crate::args::{ArgMatcher, Choices, Test};
use crate::glob::fold;
use crate::rule::Rule;

/// With these limits on what one rule is compared with, the time is linear however alike the rules are.
const MOST_UNDER_A_KEY: usize = 128;
const MOST_STEPS: usize = 1 << 14;

/// A feature of a rule. A rule that matches all that another does shares one of each of its kinds with it.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Key<'p> {
    Tool(&'p str),
    Folder(String),
    Value(&'p str, String),
    Text(&'p str),
}

pub(super) struct Candidates<'p> {
    tools: &'p [ToolShape<'p>],
    filed: HashMap<Key<'p>, Vec<(&'p Rule, usize)>>,
}

impl<'p> Candidates<'p> {
    /// Files each rule under the kind of feature that it shares with the fewest others.
    pub fn new(rules: &[&'p Rule], tools: &'p [ToolShape<'p>]) -> Self {
        let features: Vec<_> = rules.iter().map(|rule| features(rule, tools)).collect();
        let mut counts = HashMap::<&Key, usize>::new();
        features.iter().flatten().flatten().for_each(|key| *counts.entry(key).or_default() += 1);
        let mut filed = HashMap::<_, Vec<_>>::new();
        for (rule, kinds) in rules.iter().zip(&features) {
            let rarest = kinds.iter().min_by_key(|keys| keys.iter().map(|key| counts.get(key)).max());
            for key in rarest.into_iter().flatten() {
                filed.entry(key.clone()).or_default().push((*rule, weight(rule)));
            }
        }
        // The simplest rules are the widest, so they are the ones to keep.
        for rules in filed.values_mut() {
            rules.dedup_by_key(|(rule, _)| &rule.id.value);
            rules.sort_by_key(|(_, weight)| *weight);
            rules.truncate(MOST_UNDER_A_KEY);
        }
        Candidates { tools, filed }
    }

    pub fn of(&self, rule: &'p Rule) -> impl Iterator<Item = &'p Rule> {
        let tool = tools_of(rule, self.tools).take(1).map(|tool| Key::Tool(tool.name));
        let folders = rule.path_sets().filter_map(|(_, set)| set.bases().next()).flat_map(|base| {
            let base = fold(base).into_owned();
            let ends: Vec<_> = base.match_indices('/').map(|(end, _)| end).chain([base.len()]).collect();
            ends.into_iter().map(move |end| Key::Folder(base[..end].to_owned()))
        });
        let values = choices(rule).flat_map(|(arg, choices)| value_keys(arg, choices).take(1));
        let keys = tool.chain(folders).chain(values).chain(texts(rule));
        let (own_weight, mut steps_left) = (weight(rule), MOST_STEPS);
        let others = keys.filter_map(|key| self.filed.get(&key)).flatten();
        others.filter(move |(other, _)| !std::ptr::eq(*other, rule)).filter_map(move |&(other, weight)| {
            steps_left = steps_left.checked_sub(own_weight.saturating_mul(weight))?;
            Some(other)
        })
    }
}

/// Named lists and sets give no keys, as they would be copied for each rule that uses them.
fn features<'p>(rule: &'p Rule, tools: &'p [ToolShape<'p>]) -> Vec<Vec<Key<'p>>> {
    let mut kinds = vec![tools_of(rule, tools).map(|tool| Key::Tool(tool.name)).collect()];
    if rule.path_sets().all(|(_, set)| set.included_sets.is_empty()) {
        let bases = rule.path_sets().flat_map(|(_, set)| set.bases());
        kinds.push(bases.map(|base| Key::Folder(fold(base).into_owned())).collect());
    }
    let spelt_out = choices(rule).filter(|(_, choices)| choices.lists.is_empty());
    kinds.extend(spelt_out.map(|(arg, choices)| value_keys(arg, choices).collect()));
    kinds.extend(texts(rule).map(|key| vec![key]));
    kinds.retain(|keys: &Vec<Key>| !keys.is_empty());
    kinds
}

fn choices(rule: &Rule) -> impl Iterator<Item = (&ArgMatcher, &Choices)> {
    rule.args.iter().flat_map(|arg| {
        arg.tests.iter().filter_map(move |test| match test {
            Test::OneOf(choices) => Some((arg, choices)),
            _ => None,
        })
    })
}

fn value_keys<'p>(arg: &'p ArgMatcher, choices: &'p Choices) -> impl Iterator<Item = Key<'p>> {
    choices.iter().map(|choice| Key::Value(&arg.name.value, choice.written.value.to_string()))
}

/// What only the same text is known to cover.
fn texts(rule: &Rule) -> impl Iterator<Item = Key<'_>> {
    let patterns = rule.args.iter().flat_map(|arg| &arg.tests).filter_map(|test| match test {
        Test::Matches { exact, .. } => Some(exact),
        _ => None,
    });
    let patterns = patterns.chain(&rule.content).map(|pattern| pattern.written());
    patterns.chain(rule.when.iter().map(|when| when.text.value.as_str())).map(Key::Text)
}

/// Comparing two rules takes about the product of their weights.
fn weight(rule: &Rule) -> usize {
    let tests = rule.args.iter().flat_map(|arg| &arg.tests).map(Test::size);
    let entries = rule.http.iter().map(|set| set.included.len() + set.excluded.len());
    1 + tests.chain(entries).chain(rule.path_sets().map(|(_, set)| set.size())).sum::<usize>()
}
