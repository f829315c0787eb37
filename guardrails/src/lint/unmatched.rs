//! Rules and fields that can never match, and tools that are permitted without their files.

use std::collections::HashSet;

use serde_json::Value;

use super::{Code, Finding, Flaw, grants_files, if_it_never_matches, is_path, listed, tools_of};
use crate::args::Test;
use crate::condition::Expression;
use crate::error::Fault;
use crate::rule::Rule;
use crate::{Access, Effect, Policy, ToolShape};

/// The built-in tools that change files, but put no text in any.
const WRITE_NO_TEXT: [&str; 2] = ["delete", "create_directory"];

pub(super) fn check(policy: &Policy, rules: &[&Rule], tools: &[ToolShape]) -> Vec<Finding> {
    let names = |keep: &dyn Fn(&ToolShape) -> bool| -> HashSet<&str> {
        tools.iter().filter(|tool| keep(tool)).map(|tool| tool.name).collect()
    };
    let permitted = names(&|tool| policy.could_permit(tool.name));
    let without_files = names(&|tool| lacks_files(policy, tool));
    let mut findings = Vec::new();
    for rule in rules {
        let severity = if_it_never_matches(rule);
        let faults = rule.with_earlier_calls().flat_map(|call| {
            let grants = std::ptr::eq(call, *rule) && grants_files(rule);
            never_matching(call, grants, policy, tools)
        });
        let faults = faults.chain(only_unnamed_tools(rule, policy, tools));
        let flaws = faults.map(|fault| Flaw { code: Code::NeverMatches, severity, fault });
        let waits =
            never_happening(rule, &permitted, tools).map(|fault| Flaw::warning(Code::NeverMatches, fault));
        let flaws = flaws.chain(waits).chain(no_files(rule, &without_files, tools));
        findings.extend(flaws.map(|flaw| flaw.in_rule(rule)));
    }
    findings
}

/// A `write` that `grants` still matches reads.
fn never_matching(call: &Rule, grants: bool, policy: &Policy, tools: &[ToolShape]) -> Vec<Fault> {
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
        let on_write = call.write.as_ref().filter(|_| !grants).map(|set| set.fault(MESSAGE.into()));
        faults.extend(on_write.or_else(on_content));
    }
    let covered: Vec<_> = tools_of(call, tools).collect();
    let writes_no_text = |tool: &&ToolShape| tool.read_only || WRITE_NO_TEXT.contains(&tool.name);
    let budget = call.session.as_ref().and_then(|fields| fields.budget.as_ref());
    let on_text = [
        ("content", call.content.is_some() && covered.iter().all(writes_no_text)),
        (
            "bytes_written",
            budget.is_some_and(|budget| budget.counts_bytes())
                && covered.iter().all(|tool| writes_no_text(tool) || tool.name == "move_file"),
        ),
    ];
    if let Some((field, _)) = on_text.iter().find(|(_, is_idle)| *is_idle && faults.is_empty()) {
        let message = format!("these tools write no text, so `{field}` never matches; name a tool that does");
        faults.push(Fault::at(&call.id, message));
    }
    for arg in &call.args {
        let is_glob = |test: &Test| {
            matches!(test, Test::OneOf(choices)
                if choices.own.iter().any(|it| it.written.value.as_str().is_some_and(|text| text.contains('*'))))
        };
        if arg.tests.iter().any(is_glob) && is_path(&arg.name.value, &covered) {
            let message = "a value in `args` is compared as it is, `*` and all; write `{ glob: ... }`";
            faults.push(Fault::at(&arg.name, message));
        }
    }
    if let Some(when) =
        call.when.as_ref().filter(|when| when.expression == Expression::Literal(Value::Bool(false)))
    {
        faults.push(Fault::at(&when.text, "this condition is never true; correct it, or remove the rule"));
    }
    faults
}

fn only_unnamed_tools(rule: &Rule, policy: &Policy, tools: &[ToolShape]) -> Option<Fault> {
    let first = tools_of(rule, tools).next()?.name;
    tools_of(rule, tools).all(|tool| !policy.is_for(rule, tool.name)).then(|| {
        Fault::at(
            &rule.id,
            format!("an `allow` must name a remote server's tools; write one such as `{first}`"),
        )
    })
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
    !policy.naming(tool.name).any(|(_, rule)| grants_files(rule) && grants(rule))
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
