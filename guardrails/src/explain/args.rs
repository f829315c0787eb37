//! Which argument passed or failed which test.

use std::cmp::Ordering::{Equal, Greater};
use std::slice;

use serde_json::Value;

use super::{Case, common_start, listed, shown};
use crate::Effect;
use crate::args::{ArgMatcher, Test, Truth, all, readings};
use crate::paths::Subject;

/// One of the values that a matcher sees.
enum Seen<'a> {
    Path(&'a str),
    Value(&'a Value),
    /// A value that the rest of a dotted name cannot enter.
    DeadEnd(&'a Value),
}

pub(super) fn why(arg: &ArgMatcher, effect: Effect, matched: bool, case: &Case) -> String {
    let answer = |value: &Seen, tests: &[Test]| match value {
        Seen::Path(path) => Subject::new(path, &case.policy.anchors).map_or(Truth::Doubt, |path| {
            all(tests, &|test| test.on_path(&path, effect, &case.policy.anchors))
        }),
        Seen::Value(value) => all(tests, &|test| test.on_value(value)),
        Seen::DeadEnd(_) => Truth::Doubt,
    };
    let values = seen(arg, case);
    let Some(value) = values.iter().find(|value| answer(value, &arg.tests).satisfies(effect) == matched)
    else {
        return "it is absent or empty, which never matches".into();
    };
    let truth = answer(value, &arg.tests);
    let tests = describe(arg.tests.iter().filter(|test| answer(value, slice::from_ref(test)) == truth));
    let value = match value {
        Seen::Path(path) => format!("`{}`", shown(case.name(path))),
        Seen::Value(value) | Seen::DeadEnd(value) => shown(value),
    };
    match (truth, matched) {
        (Truth::Yes, _) => format!("{value} passes {tests}"),
        (Truth::No, _) => format!("{value} fails {tests}"),
        (Truth::Doubt, true) => format!("{value} is doubtful under {tests}, and doubt restricts"),
        (Truth::Doubt, false) => format!("{value} is doubtful under {tests}, and doubt permits nothing"),
    }
}

/// How far the argument starts like a value that the matcher names.
pub(super) fn likeness(arg: &ArgMatcher, case: &Case) -> usize {
    let values = seen(arg, case);
    let text = match values.first() {
        Some(Seen::Path(path)) => case.name(path),
        Some(Seen::Value(Value::String(text))) => text,
        _ => return 0,
    };
    let likeness = |test: &Test| match test {
        Test::OneOf(choices) => choices
            .own
            .iter()
            .filter_map(|choice| Some(common_start(choice.written.value.as_str()?, text)))
            .max(),
        Test::Glob(globs) => globs.written.iter().map(|glob| common_start(&glob.value, text)).max(),
        Test::Matches { .. } | Test::Bound(..) | Test::Not(_) => None,
    };
    arg.tests.iter().filter_map(likeness).max().unwrap_or(0)
}

fn seen<'a>(arg: &ArgMatcher, case: &Case<'a>) -> Vec<Seen<'a>> {
    match case.request.paths.iter().find(|paths| paths.name == arg.name.value) {
        Some(paths) => paths.paths.iter().map(|path| Seen::Path(path)).collect(),
        None => within(case.request.args, Some(&arg.name.value)),
    }
}

fn within<'a>(value: &'a Value, name: Option<&str>) -> Vec<Seen<'a>> {
    match (value, name) {
        (Value::Array(items), _) => items.iter().flat_map(|item| within(item, name)).collect(),
        (_, None) => vec![Seen::Value(value)],
        (Value::Object(fields), Some(name)) => {
            readings(name).filter_map(|(key, rest)| Some(within(fields.get(key)?, rest))).flatten().collect()
        }
        (Value::Null, Some(_)) => Vec::new(),
        (_, Some(_)) => vec![Seen::DeadEnd(value)],
    }
}

/// Tests much as a policy spells them.
fn describe<'t>(tests: impl Iterator<Item = &'t Test>) -> String {
    format!("`{}`", spell(tests))
}

fn spell<'t>(tests: impl Iterator<Item = &'t Test>) -> String {
    tests.map(spell_one).collect::<Vec<_>>().join(", ")
}

fn spell_one(test: &Test) -> String {
    match test {
        Test::OneOf(choices) => match (choices.own.as_slice(), choices.lists.is_empty()) {
            ([only], true) => format!("equals: {}", shown(&only.written.value)),
            (own, _) => {
                let lists = choices.lists.iter().map(|(name, _)| name.value.clone());
                format!(
                    "in: [{}]",
                    listed(lists.chain(own.iter().map(|choice| shown(&choice.written.value))), ", ")
                )
            }
        },
        Test::Matches { exact, .. } => format!("matches: {}", exact.written()),
        Test::Glob(globs) => {
            format!("glob: {}", listed(globs.written.iter().map(|glob| glob.value.clone()), ", "))
        }
        Test::Bound(limit, [Greater, Equal]) => format!("min: {limit}"),
        Test::Bound(limit, [Greater]) => format!("above: {limit}"),
        Test::Bound(limit, [_, Equal]) => format!("max: {limit}"),
        Test::Bound(limit, _) => format!("below: {limit}"),
        Test::Not(inner) => format!("not: {{ {} }}", spell(inner.iter())),
    }
}
