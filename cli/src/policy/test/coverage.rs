//! Which rules the tests put to work.

use std::collections::BTreeSet;

use paperclip_guardrails::RuleId;
use paperclip_runtime::Evidence;
use serde::Serialize;

/// Every rule of a policy, in order of id.
#[derive(Serialize)]
pub struct Coverage(pub Vec<RuleUse>);

#[derive(Serialize)]
pub struct RuleUse {
    pub rule: String,
    pub file: String,
    pub line: u64,
    /// The calls whose verdict names it, or whose result it redacted.
    pub decided: usize,
    /// Those, and the calls that it matched while another rule decided.
    pub matched: usize,
}

impl Coverage {
    pub fn new(rules: &[RuleId]) -> Self {
        let unused = |rule: &RuleId| RuleUse {
            rule: rule.id.to_owned(),
            file: rule.file.to_owned(),
            line: rule.line,
            decided: 0,
            matched: 0,
        };
        Self(rules.iter().map(unused).collect())
    }

    /// Counts one call, which the rules in `deciding` decided or redacted.
    pub fn count<'a>(&mut self, evidence: &Evidence, deciding: impl Iterator<Item = &'a String>) {
        let mut matching: BTreeSet<_> = evidence.examine(|policy, request, history| {
            policy.matching(request, history).into_iter().map(str::to_owned).collect()
        });
        for id in deciding {
            self.find(id).into_iter().for_each(|rule| rule.decided += 1);
            matching.insert(id.clone());
        }
        matching.iter().for_each(|id| self.find(id).into_iter().for_each(|rule| rule.matched += 1));
    }

    pub fn ids(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|rule| rule.rule.as_str())
    }

    pub fn uncovered(&self) -> impl Iterator<Item = &RuleUse> {
        self.0.iter().filter(|rule| rule.matched == 0)
    }

    fn find(&mut self, id: &str) -> Option<&mut RuleUse> {
        let index = self.0.binary_search_by(|rule| rule.rule.as_str().cmp(id)).ok()?;
        self.0.get_mut(index)
    }
}
