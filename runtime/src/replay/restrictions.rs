//! The rules of a policy that are not an `allow`, as data that can be compared and copied.

use std::collections::{BTreeMap, HashSet};
use std::fmt;

use paperclip_guardrails::{Source, parse_yaml};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::error::Error;

/// What a candidate does to a rule that restricts or redacts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Loss {
    /// It has no such rule, or has made it an `allow`.
    Removed,
    /// The rule, or a list or a set that it uses, is written otherwise.
    Changed,
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The restricting rules of all of a policy's files, and the names that they use.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Restrictions {
    pub(crate) lists: Option<Map<String, Value>>,
    pub(crate) paths: Option<Map<String, Value>>,
    pub(crate) rules: Option<Vec<Map<String, Value>>>,
}

impl Restrictions {
    pub(crate) fn of(sources: &[Source]) -> Result<Self, Error> {
        let mut all = Self::default();
        for source in sources {
            let file = parse_yaml::<Option<Self>>(source)?.unwrap_or_default();
            all.lists.get_or_insert_default().extend(file.lists.into_iter().flatten());
            all.paths.get_or_insert_default().extend(file.paths.into_iter().flatten());
            let rules = file.rules.into_iter().flatten().filter(|rule| !has_effect(rule, "allow"));
            all.rules.get_or_insert_default().extend(rules);
        }
        let text = json!(all.rules).to_string();
        for names in [&mut all.lists, &mut all.paths].into_iter().flatten() {
            names.retain(|name, _| mentions(&text, name));
        }
        Ok(all)
    }

    /// The ids of its rules that `other` does not have, under any id.
    pub(crate) fn lost_in(&self, other: &Self) -> BTreeMap<String, Loss> {
        let ids: HashSet<_> = other.rules.iter().flatten().map(id).collect();
        let loss = |id| if ids.contains(&id) { (id, Loss::Changed) } else { (id, Loss::Removed) };
        self.absent_from(other).map(id).map(loss).collect()
    }

    /// Whether it has a `block` on `result` that `other` does not.
    pub(crate) fn withholds_more_than(&self, other: &Self) -> bool {
        self.absent_from(other).any(|rule| rule.contains_key("result") && has_effect(rule, "block"))
    }

    fn absent_from(&self, other: &Self) -> impl Iterator<Item = &Map<String, Value>> {
        let kept: HashSet<_> = other.rules.iter().flatten().map(|rule| other.meaning(rule)).collect();
        self.rules.iter().flatten().filter(move |rule| !kept.contains(&self.meaning(rule)))
    }

    /// The fields that decide what a rule does, and the values of the names in them.
    fn meaning(&self, rule: &Map<String, Value>) -> String {
        let fields = rule.iter().filter(|(field, _)| !matches!(field.as_str(), "id" | "reason"));
        let text = json!(BTreeMap::from_iter(fields)).to_string();
        let used = [&self.lists, &self.paths].map(|names| {
            BTreeMap::from_iter(names.iter().flatten().filter(|(name, _)| mentions(&text, name)))
        });
        format!("{text}{}", json!(used))
    }
}

fn id(rule: &Map<String, Value>) -> String {
    rule.get("id").map(|id| id.as_str().map_or_else(|| id.to_string(), str::to_owned)).unwrap_or_default()
}

fn has_effect(rule: &Map<String, Value>, effect: &str) -> bool {
    rule.get("effect").is_some_and(|it| it == effect)
}

/// It errs towards yes, which at worst calls a rule changed.
fn mentions(text: &str, name: &str) -> bool {
    text.contains(name) && (text.contains("lists") || text.contains(&format!("${name}")))
}
