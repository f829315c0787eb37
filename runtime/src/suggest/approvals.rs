//! Rules for the calls that keep being approved, and the edits that stop the `ask` rules from matching them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use paperclip_guardrails::{Effect, History, Policy};
use serde_json::Value;

use super::{Draft, RuleEdit, Suggester, arguments, grouped, requests, text};
use crate::error::Error;
use crate::replay::log::LoggedCall;

/// The limit on a condition, less room for the brackets that join its parts.
const LONGEST_CONDITION: usize = 4000;

impl Suggester<'_> {
    /// The new rules, the edits, and how many calls were approved often enough and would still be asked about.
    pub(super) fn for_approvals<'c>(
        &self,
        approved: &'c [LoggedCall],
        least: usize,
    ) -> Result<(Vec<Draft<'c>>, Vec<RuleEdit>, usize), Error> {
        let current = self.inspection.load(&self.inspection.sources()?)?;
        let places: BTreeMap<_, _> = current.rule_ids().into_iter().map(|rule| (rule.id, rule)).collect();
        let mut groups = grouped(approved.iter(), |call| self.signature(call, false));
        groups.retain(|calls| calls.len() >= least);
        groups.sort_by_key(|calls| Reverse(calls.len()));

        let (mut drafts, mut conditions, mut to_cover, mut number) =
            (Vec::new(), BTreeMap::<&str, String>::new(), 0, 0);
        let denied: BTreeSet<_> = self.refused.iter().map(|call| self.signature(call, false)).collect();
        for calls in groups {
            let asking = asking(&current, &calls);
            if asking.is_empty() {
                continue;
            }
            to_cover += calls.len();
            let is_clean =
                |call: &&LoggedCall| self.can_name(call) && !denied.contains(&self.signature(call, false));
            let Some(exception) = self.exception(&calls).filter(|_| calls.iter().all(is_clean)) else {
                continue;
            };
            let edit = |rule| {
                let so_far =
                    conditions.get(rule).cloned().or_else(|| Some(bracketed(current.condition_of(rule)?)));
                (rule, so_far.map_or_else(String::new, |so_far| so_far + " && ") + &format!("!({exception})"))
            };
            let edited: Vec<_> = asking.into_iter().map(edit).collect();
            if edited.iter().any(|(_, when)| when.len() > LONGEST_CONDITION)
                || !self.is_exact(&exception, &calls)?
            {
                continue;
            }
            conditions.extend(edited);
            let mut numbered = std::iter::from_fn(|| {
                number += 1;
                self.draft(calls.clone(), "approved", number, false)
            });
            drafts.extend(numbered.find(|draft| !places.contains_key(draft.id.as_str())));
        }
        let edit = |(id, when): (&str, String)| {
            let place = places.get(id)?;
            Some(RuleEdit { rule: id.into(), file: place.file.into(), line: place.line, when })
        };
        Ok((self.without_refused(drafts)?, conditions.into_iter().filter_map(edit).collect(), to_cover))
    }

    /// A condition that holds for just these calls. A `!` glob would lift the `ask` for the rule's other tools too.
    fn exception(&self, calls: &[&LoggedCall]) -> Option<String> {
        let first = calls.first()?;
        let (manifest, path_args) = (self.manifest(first)?, &first.observed.path_args.0);
        // A condition sees only arguments, so it cannot keep a tool to the files that it chose by itself.
        if path_args.is_empty() && calls.iter().any(|call| !call.observed.accesses.is_empty()) {
            return None;
        }
        // Nor to the URLs that it chose, or was redirected to.
        let shared = self.arguments.shared(manifest, calls);
        let values: Vec<_> = shared.values().flatten().copied().collect();
        if !calls.iter().all(|call| requests::are_given(call, &values)) {
            return None;
        }
        let test = |name: &str, values: &[&Value]| {
            let passes = |value: &str| match arguments::range(values) {
                Some((least, most)) => format!("{value} >= {least} && {value} <= {most}"),
                None => format!("{value} in {}", text::list(values.iter().copied())),
            };
            let (is_list, name) =
                (first.observed.args.get(name).is_some_and(Value::is_array), text::quoted(name));
            let passes = if is_list {
                format!("size(args[{name}]) > 0 && args[{name}].all(it, {})", passes("it"))
            } else {
                passes(&format!("args[{name}]"))
            };
            format!("{name} in args && {passes}")
        };
        let mut parts = vec![format!("tool == {}", text::quoted(&manifest.name))];
        for (name, paths) in path_args {
            let paths: Vec<Value> =
                paths.iter().map(|path| self.names.display(path.as_ref()).into()).collect();
            parts.push(test(name, &Vec::from_iter(&paths)));
        }
        parts.extend(shared.iter().map(|(name, values)| test(name, values)));
        parts.extend(arguments::absences(manifest, first));
        Some(parts.join(" && "))
    }

    /// Whether the engine finds that a condition holds for all these calls, and for none that was refused.
    fn is_exact(&self, condition: &str, calls: &[&LoggedCall]) -> Result<bool, Error> {
        let rule = format!("{{ id: it, effect: allow, tools: '*', when: {} }}", text::scalar(condition));
        let policy = super::load(self.inspection, format!("{{ version: 1, rules: [{rule}] }}"))?;
        let holds = |call: &LoggedCall| {
            call.observed.as_request(|request| {
                policy.judge_call(&policy.select(request, &History::default())).effect == Effect::Allow
            })
        };
        Ok(calls.iter().all(|call| holds(call)) && !self.refused.iter().any(holds))
    }
}

/// The `ask` rules that match any of the calls now, in a session with no history.
fn asking<'p>(policy: &'p Policy, calls: &[&LoggedCall]) -> BTreeSet<&'p str> {
    let explained = calls
        .iter()
        .flat_map(|call| call.observed.as_request(|request| policy.explain(request, &History::default())));
    explained
        .filter(|rule| rule.matched && rule.effect == Effect::Ask.as_str())
        .map(|rule| rule.rule.id)
        .collect()
}

/// A comment in a condition runs to the end of its line.
fn bracketed(condition: &str) -> String {
    format!("({}{})", condition.trim(), if condition.contains("//") { "\n" } else { "" })
}
