//! What loading lets pass: arguments that fit only some of a rule's tools.

use serde_json::Value;
use serde_saphyr::Spanned;

use super::{Code, Finding, Flaw, conditions, if_it_never_matches, listed, tools_of};
use crate::ToolShape;
use crate::args::Test;
use crate::condition::{Condition, Expression};
use crate::error::Fault;
use crate::rule::Rule;
use crate::schema::{Search, admits, kind_of};

pub(super) fn check(rule: &Rule, tools: &[ToolShape]) -> Vec<Finding> {
    let mut flaws = Vec::new();
    for call in rule.with_earlier_calls() {
        // Beside `*`, an argument is the usual way to say "the tools that have it".
        let named: Vec<_> = tools_of(call, tools).filter(|tool| call.tools.singles_out(tool.name)).collect();
        for arg in &call.args {
            flaws.extend(lacking(&arg.name, &named, "so this never matches there"));
            flaws.extend(mistyped(&arg.name, &arg.tests, &named));
        }
        let budget = call.session.as_ref().and_then(|fields| fields.budget.as_ref());
        let summed = budget.into_iter().flat_map(|budget| budget.summed());
        flaws.extend(summed.filter_map(|name| lacking(name, &named, "so those calls cost nothing")));
        if let Some(condition) = &call.when {
            let covered: Vec<_> = tools_of(call, tools).collect();
            let needed = needed_by(condition).into_iter().filter(|_| call.args.is_empty());
            flaws.extend(needed.filter_map(|name| lacking(&name, &covered, "so the condition fails there")));
            flaws.extend(conditions::check(condition, &covered, if_it_never_matches(rule)));
        }
    }
    flaws.into_iter().map(|flaw| flaw.in_rule(rule)).collect()
}

fn lacking(name: &Spanned<String>, tools: &[&ToolShape], outcome: &str) -> Option<Flaw> {
    let tools = those(tools, &name.value, |search| search.found.is_empty() && !search.open)?;
    let message = format!(
        "`{}` is not an argument of {tools}, {outcome}; give each set of arguments a rule of its own",
        name.value
    );
    Some(Flaw::warning(Code::UnknownArgument, Fault::at(name, message)))
}

fn mistyped(name: &Spanned<String>, tests: &[Test], tools: &[&ToolShape]) -> Option<Flaw> {
    let tools = those(tools, &name.value, |search| !search.found.is_empty() && !fit(tests, &search.found))?;
    let message = format!(
        "`{}` has another type in {tools}, where this test is always in doubt; give each type a rule of its own",
        name.value
    );
    Some(Flaw::warning(Code::TypeMismatch, Fault::at(name, message)))
}

/// The names of the tools whose argument `name` is `faulty`, if there are any.
fn those(tools: &[&ToolShape], name: &str, faulty: impl Fn(Search) -> bool) -> Option<String> {
    let faulty = tools.iter().filter(|tool| faulty(Search::among([**tool], name)));
    let names: Vec<_> = faulty.map(|tool| tool.name).collect();
    (!names.is_empty()).then(|| listed(&names))
}

fn fit(tests: &[Test], schemas: &[&Value]) -> bool {
    let admitted = |kind| schemas.iter().any(|schema| admits(schema, kind));
    tests.iter().all(|test| match test {
        Test::Not(inner) => fit(inner, schemas),
        Test::Bound(..) => admitted("number"),
        Test::Matches { .. } | Test::Glob(_) => admitted("string"),
        Test::OneOf(choices) => choices.iter().any(|choice| admitted(kind_of(&choice.written.value))),
    })
}

/// The arguments that a condition reads, unless it may first ask which tool it has, or what is present.
fn needed_by(condition: &Condition) -> Vec<Spanned<String>> {
    fn is_guarded(expression: &Expression) -> bool {
        matches!(expression, Expression::Has(_)) || expression.operands().iter().any(is_guarded)
    }
    let expression = &condition.expression;
    if is_guarded(expression) || !expression.fields_of(&["tool"]).is_empty() {
        return Vec::new();
    }
    let names = expression.fields_of(&["args"]).into_iter().filter_map(<[_]>::first);
    names.map(|name| condition.spanning(name.clone())).collect()
}
