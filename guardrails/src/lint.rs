//! Finding the rules that load, but do not do what their author meant.

mod arguments;
mod candidates;
mod conditions;
mod finding;
mod misleading;
mod requests;
mod shadows;
mod unmatched;
mod wide;

use crate::error::Fault;
use crate::rule::Rule;
use crate::schema::{Check, Search};
use crate::{Effect, Policy, ToolShape};
pub use finding::{Code, Finding, Place, Severity};

impl Policy {
    /// All that is wrong or doubtful, in the order of the files' names and lines.
    ///
    /// Whatever [`Policy::check_against`] would refuse is among the errors.
    pub fn lint(&self, tools: &[ToolShape]) -> Vec<Finding> {
        let (mut findings, mut fitting) = (Vec::new(), Vec::new());
        let mut check = Check::new(tools);
        for rule in &self.rules {
            let mismatches = check.rule(rule);
            // A misspelt rule also matches nothing, which need not be said twice.
            fitting.extend(mismatches.is_empty().then_some(rule));
            findings.extend(mismatches.into_iter().map(|found| found.in_rule(rule)));
        }
        findings.extend(fitting.iter().flat_map(|rule| arguments::check(rule, tools)));
        findings.extend(unmatched::check(self, &fitting, tools));
        findings.extend(misleading::check(&fitting, tools));
        findings.extend(requests::check(self, &fitting, tools));
        findings.extend(shadows::check(self, &fitting, tools));
        findings.extend(wide::check(self, tools));
        findings.extend(self.unused.iter().map(|(file, name)| {
            let message = format!("no rule uses `{0}`; write `${0}` in a rule, or remove it", name.value);
            Flaw::warning(Code::UnusedName, Fault::at(name, message)).in_file(file)
        }));
        findings.sort();
        findings.dedup();
        findings
    }
}

/// A [`Finding`] that has yet to be told its file.
pub(crate) struct Flaw {
    pub code: Code,
    pub severity: Severity,
    pub fault: Fault,
}

impl Flaw {
    pub fn error(code: Code, fault: Fault) -> Flaw {
        Flaw { code, severity: Severity::Error, fault }
    }

    pub fn warning(code: Code, fault: Fault) -> Flaw {
        Flaw { code, severity: Severity::Warning, fault }
    }

    fn in_rule(self, rule: &Rule) -> Finding {
        Finding { rule: Some(rule.id.value.clone()), ..self.in_file(&rule.source.name) }
    }

    fn in_file(self, file: &str) -> Finding {
        Finding::new(
            self.code,
            self.severity,
            Some(Place::new(file, &self.fault.location)),
            &self.fault.message,
        )
    }
}

/// The tools that a rule covers.
fn tools_of<'t, 's>(rule: &Rule, tools: &'t [ToolShape<'s>]) -> impl Iterator<Item = &'t ToolShape<'s>> {
    tools.iter().filter(|tool| rule.tools.covers(tool.name))
}

/// Whether the argument is a path in all of these tools that have it, and there are some.
fn is_path(name: &str, tools: &[&ToolShape]) -> bool {
    let is_it = |tool: &&ToolShape| tool.path_args.contains(&name);
    tools.iter().any(is_it)
        && tools.iter().all(|tool| is_it(tool) || Search::among([*tool], name).found.is_empty())
}

/// Whether its `write` also lets its tools read there.
fn grants_files(rule: &Rule) -> bool {
    rule.permits() && !rule.is_lenient_limit()
}

/// A restriction that never holds is a hole, while such a grant is only useless.
fn if_it_never_matches(rule: &Rule) -> Severity {
    if rule.effect == Effect::Allow { Severity::Warning } else { Severity::Error }
}

/// Such as "`a`, `b`, `c` and 2 more".
fn listed(names: &[&str]) -> String {
    const MOST: usize = 3;
    let mut words: Vec<_> = names.iter().take(MOST).map(|name| format!("`{name}`")).collect();
    words.extend((names.len() > MOST).then(|| format!("{} more", names.len() - MOST)));
    match words.split_last() {
        Some((last, others)) if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => words.concat(),
    }
}
