//! What the planner may learn from a run.

use std::path::Path;

use paperclip_guardrails::Effect;
use serde_json::Value;

use super::Passage;
use crate::files::scope::Project;
use crate::gate::decide::Facts;
use crate::gate::execute::Failure;
use crate::tools::PathAccess;
use crate::validator::Call;

impl Passage<'_> {
    /// Puts a result, or a tool's own words in an error, to the rules on results.
    pub(super) fn screen(&mut self, result: &mut Result<Value, Failure>) {
        let (policy, rules) = (&self.context.project().policy, &self.facts.rules);
        if !policy.screens(rules) {
            return;
        }
        let screened = match result {
            Ok(output) => policy.screen(rules, output),
            Err(Failure { problem, quotes_tool: true }) => {
                let mut words = Value::String(std::mem::take(&mut problem.message));
                let screened = policy.screen(rules, &mut words);
                problem.message.extend(words.as_str());
                screened
            }
            Err(_) => return,
        };
        match screened {
            Ok(rules) => self.redacted.extend(rules.into_iter().map(str::to_owned)),
            Err(block) => self.judgement.overrule(block, || "this call's result".into()),
        }
    }

    /// Whether a tool fails, and what it would change, can spell out a file that the planner may not read unasked.
    /// It is then told only the paths that it named for a change, whatever came of the run.
    pub(super) fn cover(&self, call: &Call, failed: bool) -> Option<Vec<String>> {
        if self.judgement.permits() || self.judgement.effect == Effect::Block {
            return None;
        }
        let (Project { policy, names, .. }, Facts { rules, named, .. }) =
            (self.context.project(), &self.facts);
        let is_guarded = |path: &Path| policy.guards_reading(rules, &path.to_string_lossy());
        let would_tell = self.context.core.tools.get(&call.tool).is_some_and(|tool| tool.manifest.read_only)
            || self.touched.opened.iter().any(|shown| is_guarded(&names.undisplay(shown)))
            || named.iter().any(|path| {
                (failed || !self.touched.opened.is_empty())
                    && (is_guarded(&path.absolute) || is_guarded(path.real()))
            });
        let targets = named.iter().filter(|path| path.access != PathAccess::Read);
        would_tell.then(|| targets.map(|path| names.display(&path.absolute)).collect())
    }
}
