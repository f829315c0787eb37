//! Rules and fields that can never match, and tools that are permitted without their files.

use std::collections::HashSet;

use serde_json::Value;

use super::{Code, Finding, Flaw, Severity, listed, tools_of};
use crate::condition::Expression;
use crate::error::Fault;
use crate::rule::Rule;
use crate::{Access, Effect, Policy, ToolShape};

pub(super) fn check(policy: &Policy, rules: &[&Rule], tools: &[ToolShape]) -> Vec<Finding> {
    let names = |keep: &dyn Fn(&ToolShape) -> bool| -> HashSet<&str> {
        tools.iter().filter(|tool| keep(tool)).map(|tool| tool.name).collect()
    };
    let permitted = names(&|tool| policy.could_permit(tool.name));
    let without_files = names(&|tool| lacks_files(policy, tool));
    let mut findings = Vec::new();
    for rule in rules {
        // A restriction that never holds is a hole, while such a grant is only useless.
        let severity = if rule.effect == Effect::Allow { Severity::Warning } else { Severity::Error };
        let faults = rule.with_earlier_calls().flat_map(|call| never_matching(call, policy, tools));
        let flaws = faults.map(|fault| Flaw { code: Code::NeverMatches, severity, fault });
        let waits =
            never_happening(rule, &permitted, tools).map(|fault| Flaw::warning(Code::NeverMatches, fault));
        let flaws = flaws.chain(waits).chain(no_files(rule, &without_files, tools));
        findings.extend(flaws.map(|flaw| flaw.in_rule(rule)));
    }
    findings
}

fn never_matching(call: &Rule, policy: &Policy, tools: &[ToolShape]) -> Vec<Fault> {
    if tools_of(call, tools).next().is_none() {
        let message = "`tools` is left with no tool; narrow its `!` exclusions, or remove the rule";
        return vec![Fault::at(&call.id, message)];
    }
    let mut faults = Vec::new();
    for (field, set) in call.path_sets().filter(|(_, set)| set.is_all_excluded(&policy.anchors)) {
        faults.push(set.fault(format!(
            "the `!` exclusions take away all that `{field}` lists, whatever their order; narrow them"
        )));
    }
    if call.read.is_none() && tools_of(call, tools).all(|tool| tool.read_only) {
        const MESSAGE: &str =
            "these tools only read, so no write can match; use `read`, or name a tool that writes";
        let on_content = || call.content.as_ref().map(|_| Fault::at(&call.id, MESSAGE));
        faults.extend(call.write.as_ref().map(|set| set.fault(MESSAGE.into())).or_else(on_content));
    }
    if let Some(when) =
        call.when.as_ref().filter(|when| when.expression == Expression::Literal(Value::Bool(false)))
    {
        faults.push(Fault::at(&when.text, "this condition is never true; correct it, or remove the rule"));
    }
    faults
}

/// An `after` or an `until` that waits for a call which cannot run.
fn never_happening(rule: &Rule, permitted: &HashSet<&str>, tools: &[ToolShape]) -> Option<Fault> {
    let fields = rule.session.as_ref()?;
    let possible = |call: &Rule| -> Vec<&str> {
        tools_of(call, tools).map(|tool| tool.name).filter(|name| permitted.contains(name)).collect()
    };
    if fields.earlier_calls().any(|call| possible(call).is_empty()) {
        let message = "no rule permits the call that this one waits for; allow that tool, or name another";
        return Some(Fault::at(&rule.id, message));
    }
    let awaited = possible(fields.unlocking.as_ref()?);
    let holds_every_call = rule.effect > Effect::Ask
        && !(rule.needs_access() || rule.tests_the_call())
        && fields.budget.is_none()
        && fields.repeats.is_none();
    (holds_every_call && awaited.iter().all(|tool| rule.tools.covers(tool))).then(|| {
        let awaited = listed(&awaited);
        Fault::at(
            &rule.id,
            format!("this rule stops the call that would lift it; take {awaited} out of `tools`"),
        )
    })
}

/// Whether a tool has path arguments, and no rule grants it the access that they need.
fn lacks_files(policy: &Policy, tool: &ToolShape) -> bool {
    let Some(access) = tool.path_access else { return false };
    let grants = |rule: &Rule| rule.write.is_some() || (access == Access::Read && rule.read.is_some());
    !policy.naming(tool.name).any(|(_, rule)| rule.permits() && grants(rule))
}

fn no_files(rule: &Rule, without_files: &HashSet<&str>, tools: &[ToolShape]) -> Option<Flaw> {
    let is_stranded = |name: &str| without_files.contains(name) && rule.tools.singles_out(name);
    let stranded: Vec<_> = tools_of(rule, tools).filter(|tool| is_stranded(tool.name)).collect();
    if rule.effect != Effect::Allow || stranded.is_empty() {
        return None;
    }
    let field =
        if stranded.iter().all(|tool| tool.path_access == Some(Access::Read)) { "read" } else { "write" };
    let names = listed(&stranded.iter().map(|tool| tool.name).collect::<Vec<_>>());
    let message =
        format!("no rule grants the files that {names} would need; add `{field}`, with their globs");
    Some(Flaw::warning(Code::NoFiles, Fault::at(&rule.id, message)))
}
