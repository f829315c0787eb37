//! Why the calls of a trial got their verdicts, for `paperclip policy explain` and the HTTP API alike.

use paperclip_guardrails::Explanation;
use paperclip_runtime::{CallReport, Effect, Tried};
use serde_json::{Value, json};

/// As `--json` gives them. There is no output of a tool in it, and no diff.
pub fn explanations(calls: &[Tried]) -> Value {
    let calls: Value = calls.iter().map(|call| explained(call, |rules| as_json(call, rules))).collect();
    json!({ "calls": calls })
}

/// Gives `with` the call's explanations, that of the deciding rule first.
pub fn explained<T>(call: &Tried, with: impl FnOnce(&[Explanation]) -> T) -> T {
    let Some(evidence) = &call.evidence else { return with(&[]) };
    evidence.examine(|policy, request, history| {
        let mut rules = policy.explain(request, history);
        rules.sort_by_key(|rule| call.report.rule.as_deref() != Some(rule.rule.id));
        with(&rules)
    })
}

/// What decided, as a word for programs and a sentence for people.
pub fn cause(call: &Tried) -> (&str, Option<&'static str>) {
    let CallReport { verdict, rule, error, .. } = &call.report;
    match error.as_ref().map(|error| error.code.as_str()) {
        Some(code) if call.evidence.is_none() => {
            (code, Some("It never reached the policy, so no rule could permit it."))
        }
        _ if rule.is_some() || *verdict != Effect::Block => ("rule", None),
        _ if !call.report.is_built_in_block() => ("no_rule", None),
        _ => ("built_in", Some("This block is built in, and no rule can lift it.")),
    }
}

fn as_json(call: &Tried, rules: &[Explanation]) -> Value {
    let CallReport { id, tool, args, verdict, rule, reason, error, requests, .. } = &call.report;
    json!({
        "id": id, "tool": tool, "args": args, "verdict": verdict, "rule": rule, "reason": reason,
        "cause": cause(call).0, "error": error, "requests": requests, "rules": rules,
    })
}
