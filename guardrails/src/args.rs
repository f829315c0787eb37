//! The `args` matchers of a rule.

mod implication;

use std::cmp::Ordering;
use std::mem::discriminant;
use std::sync::Arc;

use serde_json::{Number, Value};
use serde_saphyr::Spanned;

use crate::error::Fault;
use crate::glob::{self, Part, Walk, fold};
use crate::names::{Names, reference};
use crate::paths::{PathSet, Subject};
use crate::regexp::Regexp;
use crate::shapes::{self, Shorthand};
use crate::syntax::{MatcherSyntax, TestsSyntax};
use crate::yaml::BLANK;
use crate::{Anchors, Effect};

/// A top-level argument that holds paths. Its matchers see these in place of its text.
#[derive(Clone, Debug)]
pub struct PathArg<'a> {
    /// The argument's name.
    pub name: &'a str,
    /// Each of its paths, absolute and normalised: as named and, if that differs, as it resolves.
    pub paths: Vec<&'a str>,
}

/// One entry of `args`.
#[derive(Debug)]
pub(crate) struct ArgMatcher {
    pub name: Spanned<String>,
    pub tests: Vec<Test>,
    effect: Effect,
}

#[derive(Debug)]
pub(crate) enum Test {
    OneOf(Choices),
    Matches {
        exact: Regexp,
        folded: Option<Regexp>,
    },
    Glob(Box<Globs>),
    /// Passed by a number that compares with the limit in one of these ways.
    Bound(Number, &'static [Ordering]),
    Not(Vec<Test>),
}

/// The values written in a matcher, and the named lists among them.
#[derive(Debug, Default)]
pub(crate) struct Choices {
    pub own: Vec<Choice>,
    pub lists: Vec<(Spanned<String>, Arc<[Choice]>)>,
}

#[derive(Debug)]
pub(crate) struct Choice {
    pub written: Spanned<Value>,
    /// What it means if the argument is a path.
    paths: Vec<String>,
}

/// Globs in each reading, since only the call tells whether the argument is a path.
#[derive(Debug)]
pub(crate) struct Globs {
    /// Each glob name by name, and with wildcards that cross slashes.
    text: Vec<(Vec<Part>, Part)>,
    /// `None` where the globs make no sense as paths.
    paths: Option<PathSet>,
    pub written: Vec<Spanned<String>>,
    blocked_paths: Option<PathSet>,
}

/// A test's answer. A restricting rule matches on `Doubt` and an `allow` does not, even under `not`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Truth {
    No,
    Doubt,
    Yes,
}

impl Truth {
    pub fn satisfies(self, effect: Effect) -> bool {
        self >= if effect == Effect::Allow { Truth::Yes } else { Truth::Doubt }
    }

    fn of(surely: bool, perhaps: impl FnOnce() -> bool) -> Truth {
        match surely {
            true => Truth::Yes,
            false if perhaps() => Truth::Doubt,
            false => Truth::No,
        }
    }
}

impl ArgMatcher {
    pub fn compile(
        name: Spanned<String>,
        matcher: Spanned<MatcherSyntax>,
        effect: Effect,
        names: &Names,
    ) -> Result<ArgMatcher, Fault> {
        check_name(&name)?;
        Ok(ArgMatcher { name, tests: compile_tests(matcher, effect, names)?, effect })
    }

    pub fn matches(&self, args: &Value, paths: &[PathArg], anchors: &Anchors) -> bool {
        let truth = match paths.iter().find(|arg| arg.name == self.name.value) {
            Some(arg) => self.over_list(arg.paths.iter().map(|path| match Subject::new(path, anchors) {
                Some(path) => all(&self.tests, &|test| test.on_path(&path, self.effect, anchors)),
                None => Truth::Doubt,
            })),
            None => self.within(args, Some(&self.name.value)),
        };
        truth.satisfies(self.effect)
    }

    /// Tests what the dotted `name` leads to in `value`.
    fn within(&self, value: &Value, name: Option<&str>) -> Truth {
        match (value, name) {
            (Value::Array(items), _) => self.over_list(items.iter().map(|item| self.within(item, name))),
            (_, None) => all(&self.tests, &|test| test.on_value(value)),
            (Value::Object(fields), Some(name)) => self.over_list(
                readings(name).filter_map(|(key, rest)| Some(self.within(fields.get(key)?, rest))),
            ),
            (Value::Null, Some(_)) => Truth::No,
            (_, Some(_)) => Truth::Doubt,
        }
    }

    /// An `allow` needs all elements and other rules any. An empty list is like an absent argument.
    fn over_list(&self, truths: impl Iterator<Item = Truth>) -> Truth {
        if self.effect == Effect::Allow { truths.min() } else { truths.max() }.unwrap_or(Truth::No)
    }
}

pub(crate) fn check_name(name: &Spanned<String>) -> Result<(), Fault> {
    if name.value.split('.').any(str::is_empty) {
        return Err(Fault::at(name, "this is not an argument's name; write `name` or `outer.inner`"));
    }
    Ok(())
}

/// Each way to split a dotted name into a key and the rest, since a key may itself hold dots.
pub(crate) fn readings(name: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    name.match_indices('.').map(|(dot, _)| (&name[..dot], Some(&name[dot + 1..]))).chain([(name, None)])
}

/// Joins the answers that `ask` gives for each test other than a `not`.
pub(crate) fn all(tests: &[Test], ask: &dyn Fn(&Test) -> Truth) -> Truth {
    let answer = |test: &Test| match test {
        Test::Not(inner) => match all(inner, ask) {
            Truth::No => Truth::Yes,
            Truth::Doubt => Truth::Doubt,
            Truth::Yes => Truth::No,
        },
        _ => ask(test),
    };
    tests.iter().map(answer).min().unwrap_or(Truth::Doubt)
}

impl Test {
    pub fn on_value(&self, value: &Value) -> Truth {
        match (self, value) {
            (Test::OneOf(choices), _) => {
                let mut expected = choices.iter().map(|choice| &choice.written.value);
                Truth::of(expected.clone().any(|expected| equal(expected, value)), || {
                    // `1.10` without quotes has become a number, but may have been meant as this text.
                    let spells = |expected: &Value| {
                        expected.is_number()
                            && value.as_str().and_then(|text| text.parse().ok()) == expected.as_f64()
                    };
                    expected.clone().all(|expected| discriminant(expected) != discriminant(value))
                        || expected.any(spells)
                })
            }
            (Test::Matches { exact, .. }, Value::String(text)) => {
                let found = exact.is_match(text);
                Truth::of(found == Some(true), || found.is_none())
            }
            (Test::Glob(globs), Value::String(text)) => {
                let by_name = globs.text.iter().any(|(parts, _)| {
                    let mut walk = Walk::new(parts);
                    text.split('/').for_each(|name| walk.step(name));
                    walk.is_complete()
                });
                // A block of `rm *` must hold for `rm /`, yet `https://*.a.com` must not allow `https://b/.a.com`.
                Truth::of(by_name, || globs.text.iter().any(|(_, whole)| whole.matches(text)))
            }
            (Test::Bound(limit, passing), Value::Number(number)) => {
                let order = compare(number, limit);
                Truth::of(order.is_some_and(|order| passing.contains(&order)), || order.is_none())
            }
            _ => Truth::Doubt,
        }
    }

    pub fn on_path(&self, path: &Subject, effect: Effect, anchors: &Anchors) -> Truth {
        match self {
            Test::OneOf(choices) => {
                let mut expected = choices.iter().flat_map(|choice| &choice.paths);
                Truth::of(expected.clone().any(|expected| expected == path.exact()), || {
                    choices.iter().any(|choice| choice.paths.is_empty())
                        || (effect == Effect::Block
                            && expected.any(|expected| fold(expected) == path.folded()))
                })
            }
            Test::Matches { exact, folded } => {
                let absolute = if path.exact().is_empty() { "/" } else { path.exact() };
                let relative = || anchors.relative(absolute);
                // The names above a workspace may match by chance, which must not permit anything.
                let meant = (exact.is_absolute() || relative().next().is_none()).then_some(absolute);
                Truth::of(relative().chain(meant).any(|text| exact.is_match(text) == Some(true)), || {
                    relative().chain([absolute]).any(|text| {
                        let perhaps = |regexp: &Regexp, text: &str| regexp.is_match(text) != Some(false);
                        perhaps(exact, text)
                            || folded
                                .iter()
                                .any(|folded| perhaps(folded, text) || perhaps(folded, &fold(text)))
                    })
                })
            }
            Test::Glob(globs) => Truth::of(globs.paths.iter().any(|set| set.covers(path)), || {
                globs.paths.is_none() || globs.blocked_paths.iter().any(|set| set.covers(path))
            }),
            Test::Bound(..) | Test::Not(_) => Truth::Doubt,
        }
    }
}

/// Equality in which 1 and 1.0 are the same.
pub(crate) fn equal(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) => compare(a, b) == Some(Ordering::Equal),
        _ => a == b,
    }
}

fn compare(a: &Number, b: &Number) -> Option<Ordering> {
    let (rough_a, rough_b) = (a.as_f64()?, b.as_f64()?);
    // Large integers that differ can round to the same float.
    let whole = |number: &Number, rough: f64| number.as_i128().unwrap_or(rough as i128);
    Some(rough_a.partial_cmp(&rough_b)?.then(whole(a, rough_a).cmp(&whole(b, rough_b))))
}

fn compile_tests(matcher: Spanned<MatcherSyntax>, effect: Effect, names: &Names) -> Result<Vec<Test>, Fault> {
    let place = Spanned::new((), matcher.referenced, matcher.defined);
    let written = match matcher.value {
        Shorthand::Map(written) => *written,
        values => return Ok(vec![one_of(Spanned::new(values, place.referenced, place.defined), names)?]),
    };
    let mut tests = compile_bounds(&written)?;
    if let Some(Spanned { value, referenced, defined }) = written.equals.0 {
        tests.push(one_of::<()>(Spanned::new(Shorthand::One(value), referenced, defined), names)?);
    }
    for values in [written.one_of.0, written.r#in.0].into_iter().flatten() {
        if matches!(&values.value, Shorthand::One(one) if one.as_str().and_then(reference).is_none()) {
            return Err(Fault::at(
                &values,
                "expected a list or a `$name`; put `[` and `]` around the values",
            ));
        }
        tests.push(one_of(values, names)?);
    }
    if let Some(pattern) = written.matches.0 {
        let exact = Regexp::for_text(&pattern)?;
        let folded = (effect == Effect::Block).then(|| Regexp::for_folded_text(&pattern)).transpose()?;
        tests.push(Test::Matches { exact, folded });
    }
    if let Some(globs) = written.glob.0 {
        tests.push(compile_globs(&shapes::items(globs)?, effect, &names.anchors)?);
    }
    if let Some(inner) = written.not.0 {
        tests.push(Test::Not(compile_tests(inner, effect, names)?));
    }
    if tests.is_empty() {
        return Err(Fault::at(
            &place,
            "this matcher tests nothing; give a value, or a test such as `matches`",
        ));
    }
    Ok(tests)
}

fn one_of<M>(written: Spanned<Shorthand<Value, M>>, names: &Names) -> Result<Test, Fault> {
    let values = match written.value {
        Shorthand::One(value) => vec![Spanned::new(value, written.referenced, written.defined)],
        Shorthand::List(values) if !values.is_empty() => values,
        _ => return Err(Fault::at(&written, shapes::EMPTY_LIST)),
    };
    let mut choices = Choices::default();
    for value in values {
        let Some(name) = value.value.as_str().and_then(reference) else {
            choices.own.push(Choice::compile(value, &names.anchors)?);
            continue;
        };
        let unknown = |problem| Fault::at(&value, format!("{problem} (`$${name}` is the text itself)"));
        let list = names.choices(name).map_err(unknown)?;
        choices.lists.push((Spanned::new(format!("${name}"), value.referenced, value.defined), list));
    }
    Ok(Test::OneOf(choices))
}

impl Choices {
    pub fn iter(&self) -> impl Iterator<Item = &Choice> + Clone {
        self.own.iter().chain(self.lists.iter().flat_map(|(_, list)| list.iter()))
    }
}

impl Choice {
    pub fn compile(mut written: Spanned<Value>, anchors: &Anchors) -> Result<Choice, Fault> {
        match &mut written.value {
            Value::Null => Err(Fault::at(&written, BLANK)),
            Value::Array(_) | Value::Object(_) => Err(Fault::at(
                &written,
                "expected text, a number or a boolean; use `one_of` for several, and a dotted name for a nested one",
            )),
            Value::String(text) => {
                if text.strip_prefix('$').and_then(reference).is_some() {
                    text.remove(0);
                }
                Ok(Choice { paths: anchors.resolve(text).unwrap_or_default(), written })
            }
            Value::Bool(_) | Value::Number(_) => Ok(Choice { paths: Vec::new(), written }),
        }
    }
}

fn compile_bounds(written: &TestsSyntax) -> Result<Vec<Test>, Fault> {
    use Ordering::{Equal, Greater, Less};
    let lower = [(&written.min.0, &[Greater, Equal][..]), (&written.above.0, &[Greater])];
    let upper = [(&written.max.0, &[Less, Equal][..]), (&written.below.0, &[Less])];
    let [lower, upper] = [lower, upper].map(|bounds| {
        bounds.into_iter().filter_map(|(limit, passing)| Some((limit.as_ref()?, passing))).collect::<Vec<_>>()
    });
    for (low, over) in &lower {
        for (high, under) in &upper {
            let order = compare(&low.value, &high.value);
            if order != Some(Less)
                && !(order == Some(Equal) && over.contains(&Equal) && under.contains(&Equal))
            {
                return Err(Fault::at(
                    low,
                    "no number lies within these bounds; use `not` to match outside a range",
                ));
            }
        }
    }
    Ok(lower.iter().chain(&upper).map(|(limit, passing)| Test::Bound(limit.value.clone(), passing)).collect())
}

fn compile_globs(globs: &[Spanned<String>], effect: Effect, anchors: &Anchors) -> Result<Test, Fault> {
    let mut text = Vec::new();
    for written in globs {
        let invalid = |problem: String| Fault::at(written, glob::invalid(&written.value, &problem));
        if written.value.starts_with('!') {
            return Err(invalid("`!` does not exclude here; write `not: { glob: ... }`".into()));
        } else if reference(&written.value).is_some() {
            return Err(invalid(
                "`glob` takes no names; use `read` or `write`, or write `[$]` for the character".into(),
            ));
        }
        for choice in glob::alternatives(&written.value).map_err(invalid)? {
            let parts = Part::parse_all(choice.split('/')).map_err(invalid)?;
            text.push((parts, Part::parse(&choice.replace("**", "*")).map_err(invalid)?));
        }
    }
    let as_paths = |effect| PathSet::of_globs(globs, effect, false, anchors).ok();
    let blocked_paths = if effect == Effect::Block { as_paths(effect) } else { None };
    Ok(Test::Glob(Box::new(Globs {
        text,
        written: globs.to_vec(),
        paths: as_paths(Effect::Allow),
        blocked_paths,
    })))
}
