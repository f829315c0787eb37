//! What loading lets pass: arguments that fit only some of a rule's tools, and comparisons in `when`.

use serde_json::Value;
use serde_saphyr::Spanned;

use super::{Code, Finding, Flaw, listed, tools_of};
use crate::ToolShape;
use crate::args::Test;
use crate::condition::{Condition, Expression};
use crate::error::Fault;
use crate::rule::Rule;
use crate::schema::{Search, admits, check_value, kind_of, require};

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
            comparisons(condition, &condition.expression, &covered, &mut flaws);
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

/// Checks each comparison of an argument with a literal.
fn comparisons(condition: &Condition, expression: &Expression, tools: &[&ToolShape], flaws: &mut Vec<Flaw>) {
    expression.operands().iter().for_each(|inner| comparisons(condition, inner, tools, flaws));
    let Expression::Call(function, operands) = expression else { return };
    let (name, other) = match (function.as_str(), operands.as_slice()) {
        (_, [Expression::Name(name) | Expression::Element(name), other]) => (name, other),
        ("@in", _) => return,
        (_, [other, Expression::Name(name) | Expression::Element(name)]) => (name, other),
        _ => return,
    };
    let Some((_, fields)) = name.split_first().filter(|(variable, _)| *variable == "args") else { return };
    let name = condition.spanning(fields.join("."));
    let search = Search::among(tools.iter().copied(), &name.value);
    if search.found.is_empty() {
        return;
    }
    let literals = match other {
        Expression::List(items) if function == "@in" => items.as_slice(),
        _ if function == "@in" => &[],
        one => std::slice::from_ref(one),
    };
    let faults = literals.iter().filter_map(|literal| match (function.as_str(), literal) {
        (_, Expression::Literal(Value::Null)) => None,
        ("_==_" | "_!=_" | "@in", Expression::Literal(value)) => {
            check_value(&name, &condition.spanning(value.clone()), &search.found).err()
        }
        (
            "_<_" | "_<=_" | "_>_" | "_>=_" | "startsWith" | "endsWith" | "matches",
            Expression::Literal(value),
        ) => require(&name, &search.found, kind_of(value), "compare it with a value of its own type").err(),
        _ => None,
    });
    flaws.extend(faults.map(|fault| Flaw::error(Code::TypeMismatch, fault)));
}
