//! Checking rules against the tools that exist, so that a slip cannot leave one matching nothing.

use std::collections::HashSet;

use serde_json::Value;

use crate::args::{ArgMatcher, Test, equal, readings};
use crate::error::{Fault, nearest, suggest};
use crate::glob::is_literal;
use crate::rule::Rule;
use crate::{Effect, LoadError, Policy};

/// What a policy needs to know of a tool.
#[derive(Clone, Copy, Debug)]
pub struct ToolShape<'a> {
    /// Its name.
    pub name: &'a str,
    /// The JSON Schema of its arguments.
    pub input_schema: &'a Value,
}

impl Policy {
    /// Refuses misspelt tools and arguments, and matchers that no valid argument could satisfy.
    ///
    /// An `allow` rule may name a tool that is not installed, unless the name is close to one that is.
    pub fn check_against(&self, tools: &[ToolShape]) -> Result<(), LoadError> {
        let names: Vec<_> = tools.iter().map(|tool| tool.name).collect();
        self.rules.iter().try_for_each(|rule| {
            check_tools(rule, &names)
                .and_then(|()| rule.args.iter().try_for_each(|arg| check_argument(rule, arg, tools)))
                .map_err(|fault| fault.within(&rule.source))
        })
    }
}

fn check_tools(rule: &Rule, names: &[&str]) -> Result<(), Fault> {
    for entry in rule.tools.entries.iter().filter(|entry| !names.iter().any(|name| entry.part.matches(name)))
    {
        let name = &entry.text.value;
        let restricts = rule.effect != Effect::Allow && !entry.excludes;
        if restricts || (is_literal(name) && nearest(name, names.iter().copied()).is_some()) {
            return Err(Fault::at(
                &entry.text,
                format!("no tool matches `{name}`; {}", suggest(name, names)),
            ));
        }
    }
    Ok(())
}

fn check_argument(rule: &Rule, arg: &ArgMatcher, tools: &[ToolShape]) -> Result<(), Fault> {
    let name = &arg.name.value;
    let mut tools = tools.iter().filter(|tool| rule.tools.covers(tool.name)).peekable();
    if tools.peek().is_none() {
        return Ok(());
    }
    let mut search = Search::default();
    tools.for_each(|tool| search.descend(tool.input_schema, tool.input_schema, "", name));
    if !search.found.is_empty() {
        return check_tests(arg, &arg.tests, &search.found);
    }
    search.others.sort();
    search.others.dedup();
    let others: Vec<_> = search.others.iter().map(String::as_str).collect();
    if search.open && nearest(name, others.iter().copied()).is_none() {
        return Ok(());
    }
    Err(Fault::at(
        &arg.name,
        format!("no tool of this rule has an argument `{name}`; {}", suggest(name, &others)),
    ))
}

fn check_tests(arg: &ArgMatcher, tests: &[Test], schemas: &[&Value]) -> Result<(), Fault> {
    let name = &arg.name.value;
    let require = |kind: &str, remedy: &str| {
        if schemas.iter().any(|schema| admits(schema, kind)) {
            return Ok(());
        }
        let mut actual: Vec<_> = schemas.iter().flat_map(|schema| types(schema)).collect();
        actual.sort_unstable();
        actual.dedup();
        let problem = format!("`{name}` has type {}, but is tested as a {kind}", actual.join(" or "));
        Err(Fault::at(&arg.name, format!("{problem}; {remedy}")))
    };
    tests.iter().try_for_each(|test| match test {
        Test::Not(inner) => check_tests(arg, inner, schemas),
        Test::Bound(..) => require("number", "bounds apply only to numbers"),
        Test::Matches { .. } | Test::Glob(_) => {
            require("string", "`matches` and `glob` apply only to strings")
        }
        Test::OneOf(choices) => choices.iter().try_for_each(|choice| {
            const QUOTE: &str = "put quotes around a value that is meant as text";
            let value = &choice.written.value;
            let (kind, remedy) = match value {
                Value::Bool(_) => ("boolean", QUOTE),
                Value::Number(_) => ("number", QUOTE),
                _ => ("string", "write numbers, `true` and `false` without quotes"),
            };
            require(kind, remedy)?;
            match listed_values(schemas, kind) {
                Some(listed) if !listed.iter().any(|listed| equal(listed, value)) => {
                    let word =
                        |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                    let words: Vec<_> = listed.into_iter().map(word).collect();
                    let remedy = suggest(&word(value), &words.iter().map(String::as_str).collect::<Vec<_>>());
                    Err(Fault::at(&choice.written, format!("`{name}` is never `{}`; {remedy}", word(value))))
                }
                _ => Ok(()),
            }
        }),
    })
}

/// A search of the tools' schemas for one dotted name.
#[derive(Default)]
struct Search<'s> {
    /// The schemas that the argument, or an element of it, may have.
    found: Vec<&'s Value>,
    /// The names that were there instead.
    others: Vec<String>,
    /// Whether some schema accepts names that it does not list.
    open: bool,
}

impl<'s> Search<'s> {
    fn descend(&mut self, root: &'s Value, schema: &'s Value, prefix: &str, name: &str) {
        for schema in alternatives(root, schema) {
            let properties = schema.get("properties").and_then(Value::as_object);
            self.open |= match schema.get("additionalProperties") {
                _ if schema.get("patternProperties").is_some() => true,
                Some(additional) => additional != false,
                None => properties.is_none() && admits(schema, "object"),
            };
            let Some(properties) = properties else { continue };
            self.others.extend(properties.keys().map(|key| format!("{prefix}{key}")));
            for (key, rest) in readings(name) {
                match (properties.get(key), rest) {
                    (Some(inner), Some(rest)) => self.descend(root, inner, &format!("{prefix}{key}."), rest),
                    (Some(inner), None) => self.found.extend(alternatives(root, inner)),
                    (None, _) => {}
                }
            }
        }
    }
}

/// The keywords through which a schema hands over to others. Lists count, as matchers test their elements.
const HANDOVERS: [&str; 8] = ["$ref", "anyOf", "oneOf", "allOf", "then", "else", "items", "prefixItems"];

/// `schema` and all that it hands over to.
fn alternatives<'s>(root: &'s Value, schema: &'s Value) -> Vec<&'s Value> {
    let (mut pending, mut all, mut seen) = (vec![schema], Vec::new(), HashSet::new());
    while let Some(schema) = pending.pop() {
        if !seen.insert(std::ptr::from_ref(schema)) {
            continue;
        }
        all.push(schema);
        for inner in HANDOVERS.iter().filter_map(|keyword| schema.get(keyword)) {
            match inner {
                Value::Array(list) => pending.extend(list),
                // A reference that cannot be followed might accept anything.
                Value::String(target) => pending.push(
                    target
                        .strip_prefix('#')
                        .and_then(|pointer| root.pointer(pointer))
                        .unwrap_or(&Value::Bool(true)),
                ),
                _ => pending.push(inner),
            }
        }
    }
    all
}

fn types(schema: &Value) -> impl Iterator<Item = &str> {
    let declared = schema.get("type");
    declared
        .into_iter()
        .chain(declared.and_then(Value::as_array).into_iter().flatten())
        .filter_map(Value::as_str)
}

/// Whether this schema, leaving aside those that it hands over to, accepts some value of a type.
fn admits(schema: &Value, kind: &str) -> bool {
    let is_last = HANDOVERS.iter().all(|keyword| schema.get(keyword).is_none());
    types(schema).any(|declared| declared == kind || (declared, kind) == ("integer", "number"))
        || (is_last && (schema.get("type").is_none() || types(schema).any(|declared| declared == "array")))
}

/// The only values of a type that the schemas accept, if they all list them.
fn listed_values<'s>(schemas: &[&'s Value], kind: &str) -> Option<Vec<&'s Value>> {
    let mut listed = Vec::new();
    for schema in schemas.iter().filter(|schema| admits(schema, kind)) {
        match schema.get("const") {
            Some(only) => listed.push(only),
            None => listed.extend(schema.get("enum")?.as_array()?),
        }
    }
    Some(listed)
}
