//! Takes a test's calls through the gate, and compares what happens with what is expected.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use paperclip_guardrails::{Effect, LoadError, Spanned, ToolShape, nearest};
use paperclip_runtime::{CallReport, Error, Evidence, Session, Status, Trial, Tried};
use serde_json::{Value, json};

use super::cases::{Call, Case, Files, TestFile};
use super::coverage::Coverage;
use super::report::{Mismatch, TestResult};
use crate::blocks::decided;

/// What `rule` says of a verdict that no rule gave.
const NO_RULE: &str = "none";

pub struct Runner {
    session: Session,
    pub coverage: Coverage,
}

/// The part of a [`Mismatch`] that says how the call went wrong.
struct Difference {
    expected: String,
    got: String,
    reason: Option<String>,
    help: Option<String>,
}

impl Runner {
    pub fn new(session: Session) -> Result<Self, Error> {
        Ok(Self { coverage: Coverage::new(&session.trial()?.policy()?.rule_ids()), session })
    }

    /// Stops at the first call that goes otherwise, since the later ones build on it.
    pub fn run(&mut self, file: &TestFile, case: &Spanned<Case>) -> Result<TestResult, Error> {
        let (Case { name, files, steps }, mut trial) = (&case.value, self.session.trial()?);
        let result = |failure| TestResult { name: name.clone(), line: case.referenced.line(), failure };
        let misplaced = |error| LoadError::at(&file.source, case, format!("in `files`, {error}"));
        trial.imagine(contents([&file.files, files])).map_err(misplaced)?;
        trial.set_caller(file.caller.clone())?;

        let mut now = file.at;
        for step in steps {
            now = step.at.unwrap_or(now).saturating_add(step.wait).unwrap_or(Timestamp::MAX);
            trial.set_time(now)?;
            step.caller.iter().try_for_each(|caller| trial.set_caller(caller.clone()))?;
            let Some(call) = &step.call else { continue };
            trial.set_approving(call.approved)?;
            trial.set_addresses(call.addresses.clone())?;
            for round in (1..=call.repeat.unwrap_or(1)).map(|round| call.repeat.and(Some(round))) {
                let args = round.map_or_else(|| call.args.clone(), |round| numbered(&call.args, round));
                if let Some(Difference { expected, got, reason, help }) =
                    self.attempt(&mut trial, call, &args)?
                {
                    let (line, tool) = (call.line, call.tool.clone());
                    return Ok(result(Some(Mismatch {
                        line,
                        tool,
                        args,
                        round,
                        expected,
                        got,
                        reason,
                        help,
                    })));
                }
            }
        }
        Ok(result(None))
    }

    fn attempt(&mut self, trial: &mut Trial, call: &Call, args: &Value) -> Result<Option<Difference>, Error> {
        let (mut report, evidence) = match trial.call(&call.tool, args) {
            Ok(Tried { report, evidence: Some(evidence), .. }) => (report, evidence),
            Ok(Tried { report, .. }) => return Ok(Some(unjudged(call, report.reason))),
            Err(Error::Refused(problem)) => return Ok(Some(unjudged(call, problem.message))),
            Err(error) => return Err(error),
        };
        // These two are blocks that come from this machine, and say nothing of the policy.
        match report.error.as_ref().map(|error| error.code.as_str()) {
            Some("sandbox_unavailable") => return Err(Error::Sandbox(report.reason)),
            Some("store_unavailable") => return Err(Error::Store(report.reason)),
            _ => {}
        }
        let takes_effect =
            report.verdict == Effect::Allow || (report.verdict == Effect::Ask && call.approved);
        if let Some(returns) = call.returns.as_ref().filter(|_| takes_effect && report.error.is_none()) {
            if report.output.is_some() {
                let help = Some("`returns` is for declared tools, which are not run. Remove it.".into());
                return Ok(Some(Difference { help, ..differs(call, "a tool with a result of its own") }));
            }
            screen(returns.clone(), &evidence, &mut report);
        }
        let condition_failed =
            evidence.examine(|policy, request, history| policy.select(request, history).failure().is_some());
        if !condition_failed {
            self.coverage.count(&evidence, report.rule.iter().chain(&report.redacted));
        }
        Ok(self
            .in_arguments(call)
            .or_else(|| self.in_verdict(call, &report))
            .or_else(|| in_condition(call, &report, condition_failed))
            .or_else(|| self.in_status(call, &report))
            .or_else(|| in_result(call, &report)))
    }

    /// A tool may ignore an argument that it does not know, and then the test tries another call than it seems to.
    fn in_arguments(&self, call: &Call) -> Option<Difference> {
        let tools = self.session.tools();
        let input_schema = &tools.iter().find(|tool| tool.name == call.tool)?.input_schema;
        let problem =
            call.args.as_object()?.keys().find_map(|name| ToolShape::undeclared(input_schema, name))?;
        Some(Difference { reason: Some(problem), ..differs(call, "an argument that the tool does not have") })
    }

    fn in_verdict(&self, call: &Call, report: &CallReport) -> Option<Difference> {
        let wrong_rule =
            call.rule.as_deref().filter(|rule| *rule != report.rule.as_deref().unwrap_or(NO_RULE));
        if report.verdict == call.expect && wrong_rule.is_none() {
            return None;
        }
        let unknown =
            wrong_rule.filter(|rule| *rule != NO_RULE && !self.coverage.ids().any(|id| id == *rule));
        let help = unknown.map(|rule| match nearest(rule, self.coverage.ids()) {
            Some(near) => format!("The policy has no rule `{rule}`. Did you mean `{near}`?"),
            None => format!("The policy has no rule `{rule}`."),
        });
        let got = verdict(report.verdict, Some(report.rule.as_deref().unwrap_or(NO_RULE)));
        Some(Difference { reason: Some(report.reason.clone()), help, ..differs(call, &got) })
    }

    /// A tool that fails stages nothing, so its verdict is final only if it could not have written.
    fn in_status(&self, call: &Call, report: &CallReport) -> Option<Difference> {
        let error = report.error.as_ref().filter(|_| report.status == Status::Failed)?;
        let only_reads = self.session.tools().iter().any(|tool| tool.name == call.tool && tool.read_only);
        (!only_reads || checks_result(call)).then(|| Difference {
            reason: Some(error.message.clone()),
            help: Some("Give the test the `files` that this call needs.".into()),
            ..differs(call, "a tool that failed before all of the call was judged")
        })
    }
}

/// A block by a broken condition says nothing of what the condition was meant to test.
fn in_condition(call: &Call, report: &CallReport, failed: bool) -> Option<Difference> {
    let (got, help) = match (failed, call.condition_fails) {
        (true, false) => {
            ("a condition that failed", "Correct it, or add `condition_fails: true` if that is meant.")
        }
        (false, true) => {
            ("no condition that failed", "Remove `condition_fails`, or make a call that it fails on.")
        }
        _ => return None,
    };
    Some(Difference { reason: Some(report.reason.clone()), help: Some(help.into()), ..differs(call, got) })
}

fn in_result(call: &Call, report: &CallReport) -> Option<Difference> {
    let Some(output) = &report.output else {
        let help =
            Some("A declared tool is not run, nor a request sent. Give the result in `returns`.".into());
        return checks_result(call).then(|| Difference { help, ..plain("a result".into(), "none".into()) });
    };
    let redacted: BTreeSet<_> = report.redacted.iter().cloned().collect();
    if let Some(expected) = call.redacted.as_ref().filter(|expected| **expected != redacted) {
        return Some(plain(redaction(expected), redaction(&redacted)));
    }
    let missing = call.contains.iter().find(|text| !holds(output, text)).map(|text| ("contains", text));
    let shown = || call.lacks.iter().find(|text| holds(output, text)).map(|text| ("lacks", text));
    let (test, text) = missing.or_else(shown)?;
    let whole = output.get("content").unwrap_or(output).to_string();
    Some(plain(format!("output that {test} {}", json!(text)), whole))
}

/// Does with a declared tool's result what the gate would do with a real one.
fn screen(returns: Value, evidence: &Evidence, report: &mut CallReport) {
    let mut output = if returns.is_object() { returns } else { json!({ "content": returns }) };
    evidence.examine(|policy, request, history| {
        match policy.screen(&policy.select(request, history), &mut output) {
            Ok(rules) => {
                report.redacted = rules.into_iter().map(str::to_owned).collect();
                report.output = Some(output);
            }
            Err(block) => {
                (report.verdict, report.rule) = (block.effect, block.rule.map(str::to_owned));
                report.reason = "The call is made, and its result is withheld.".into();
            }
        }
    });
}

fn checks_result(call: &Call) -> bool {
    !call.contains.is_empty() || !call.lacks.is_empty() || call.redacted.is_some()
}

/// Whether `text` is in any text, key or number of a result.
fn holds(value: &Value, text: &str) -> bool {
    match value {
        Value::String(whole) => whole.contains(text),
        Value::Array(items) => items.iter().any(|item| holds(item, text)),
        Value::Object(fields) => fields.iter().any(|(key, value)| key.contains(text) || holds(value, text)),
        other => other.to_string().contains(text),
    }
}

/// With the round's number in place of each `{n}`, which JSON can have only inside a string.
fn numbered(args: &Value, round: u32) -> Value {
    serde_json::from_str(&args.to_string().replace("{n}", &round.to_string())).unwrap_or_default()
}

/// Of two files with one path, the later stands.
fn contents(layers: [&Files; 2]) -> impl Iterator<Item = (String, Vec<u8>)> {
    let files: BTreeMap<_, _> = layers.into_iter().flatten().collect();
    files.into_iter().map(|(path, (text, size))| {
        let mut bytes =
            [text.as_bytes(), format!("{:.<999}\n", "").repeat(size / 1000 + 1).as_bytes()].concat();
        bytes.truncate(*size);
        (path.clone(), bytes)
    })
}

fn unjudged(call: &Call, reason: String) -> Difference {
    let help = match reason.contains("of type \"string\"") {
        true => "Put quotes around a number or a boolean that is meant as text.",
        false => "Correct the call. An embedder's function must be declared under `tools`.",
    };
    Difference {
        reason: Some(reason),
        help: Some(help.into()),
        ..differs(call, "a call that never reached the policy")
    }
}

fn differs(call: &Call, got: &str) -> Difference {
    plain(verdict(call.expect, call.rule.as_deref()), got.to_owned())
}

fn plain(expected: String, got: String) -> Difference {
    Difference { expected, got, reason: None, help: None }
}

fn verdict(effect: Effect, rule: Option<&str>) -> String {
    match rule {
        None => effect.as_str().to_owned(),
        Some(rule) => decided(effect.as_str(), Some(rule).filter(|rule| *rule != NO_RULE)),
    }
}

fn redaction(rules: &BTreeSet<String>) -> String {
    match Vec::from_iter(rules.iter().map(String::as_str)).join(", ") {
        none if none.is_empty() => "no redaction".into(),
        rules => format!("redaction by {rules}"),
    }
}
