//! Checking rules against the tools that exist, so that a slip cannot leave one matching nothing.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::Value;
use serde_saphyr::Spanned;

use crate::args::{Choice, Choices, Test, equal, readings};
use crate::condition::{Condition, Expression};
use crate::error::{Fault, nearest, suggest};
use crate::glob::is_literal;
use crate::lint::Flaw;
use crate::rule::Rule;
use crate::tools::{ToolList, ToolSet};
use crate::{Access, Code, Effect, LoadError, Policy, Severity};

/// What a policy needs to know of a tool.
#[derive(Clone, Debug)]
pub struct ToolShape<'a> {
    /// Its name. `PREFIX*` stands for tools that could not be listed, which a rule may name all the same.
    pub name: &'a str,
    /// The JSON Schema of its arguments.
    pub input_schema: &'a Value,
    /// It changes nothing.
    pub read_only: bool,
    /// The most that it does with an argument that is a path, `Read` or `Write`, if it has any.
    pub path_access: Option<Access>,
    /// The names of those arguments.
    pub path_args: Vec<&'a str>,
}

impl ToolShape<'_> {
    fn stands_for(&self, tool: &str) -> bool {
        self.name.strip_suffix('*').is_some_and(|prefix| tool.starts_with(prefix))
    }

    /// The problem and its remedy, if `input_schema` lists its arguments and `name` is not among them.
    pub fn undeclared(input_schema: &Value, name: &str) -> Option<String> {
        let mut search = Search::default();
        search.descend(input_schema, input_schema, "", name);
        let others: Vec<_> = search.others.iter().map(String::as_str).collect();
        (search.found.is_empty() && !search.open)
            .then(|| format!("there is no argument `{name}`; {}", suggest(name, &others)))
    }
}

impl Policy {
    /// Refuses misspelt tools and arguments, and matchers that no valid argument could satisfy.
    ///
    /// An `allow` rule may name a tool that is not installed, unless the name is close to one that is.
    pub fn check_against(&self, tools: &[ToolShape]) -> Result<(), LoadError> {
        let mut check = Check::new(tools);
        self.rules.iter().try_for_each(|rule| {
            let error = check.rule(rule).into_iter().find(|flaw| flaw.severity == Severity::Error);
            error.map_or(Ok(()), |flaw| Err(flaw.fault.within(&rule.source)))
        })
    }
}

pub(crate) struct Check<'a> {
    tools: &'a [ToolShape<'a>],
    names: Vec<&'a str>,
    /// The uses of named lists that have been checked, so that many rules do not each go through a long list.
    tool_lists: HashSet<(*const ToolList, bool)>,
    value_lists: HashSet<(*const Choice, Vec<*const Value>)>,
    flaws: Vec<Flaw>,
}

impl<'a> Check<'a> {
    pub fn new(tools: &'a [ToolShape<'a>]) -> Self {
        let names = tools.iter().map(|tool| tool.name).collect();
        Check { tools, names, tool_lists: HashSet::new(), value_lists: HashSet::new(), flaws: Vec::new() }
    }

    /// All that does not fit. A fault in a named list is given only for the first rule that has it.
    pub fn rule(&mut self, rule: &Rule) -> Vec<Flaw> {
        rule.with_earlier_calls().for_each(|call| self.call(call, rule.effect != Effect::Allow));
        std::mem::take(&mut self.flaws)
    }

    /// Checks a rule, or a call in its `after` or `until`.
    fn call(&mut self, call: &Rule, restricts: bool) {
        self.tool_set(&call.tools, restricts);
        for arg in &call.args {
            let schemas = self.argument(call, &arg.name);
            if !schemas.is_empty() {
                self.tests(&arg.name, &arg.tests, &schemas);
            }
        }
        let budget = call.session.as_ref().and_then(|fields| fields.budget.as_ref());
        for name in budget.into_iter().flat_map(|budget| budget.summed()) {
            let schemas = self.argument(call, name);
            self.expect_type(require(name, &schemas, "number", "`sum` applies only to numbers"));
        }
        call.when.iter().for_each(|condition| self.condition(call, condition, restricts));
    }

    fn tool_set(&mut self, set: &ToolSet, restricts: bool) {
        for entry in &set.entries {
            if !self.names.iter().any(|name| entry.part.matches(name)) {
                self.unknown_tool(&entry.text, restricts && !entry.excludes);
            }
        }
        for entry in &set.lists {
            let restricts = restricts && !entry.excludes;
            if self.tool_lists.insert((Arc::as_ptr(&entry.list), restricts)) {
                self.in_list(&entry.text, |check| check.tool_set(&entry.list.set, restricts));
            }
        }
    }

    fn unknown_tool(&mut self, tool: &Spanned<String>, restricts: bool) {
        let name = &tool.value;
        if self.tools.iter().any(|shape| shape.stands_for(name)) {
            return;
        }
        let is_slip = restricts || (is_literal(name) && nearest(name, self.names.iter().copied()).is_some());
        let fault = Fault::at(tool, format!("no tool matches `{name}`; {}", suggest(name, &self.names)));
        self.flaws.push(if is_slip { Flaw::error } else { Flaw::warning }(Code::UnknownTool, fault));
    }

    fn condition(&mut self, call: &Rule, condition: &Condition, restricts: bool) {
        for fields in condition.expression.fields_of(&["args"]).iter().filter(|fields| !fields.is_empty()) {
            self.argument(call, &condition.spanning(fields.join(".")));
        }
        let counted =
            condition.expression.fields_of(&["session", "tools"]).into_iter().filter_map(<[_]>::first);
        for tool in counted.chain(compared_tools(&condition.expression)) {
            if !self.names.contains(&tool.as_str()) {
                self.unknown_tool(&condition.spanning(tool.clone()), restricts);
            }
        }
    }

    /// The schemas that an argument may have. There are none if nothing is known of it.
    fn argument(&mut self, call: &Rule, argument: &Spanned<String>) -> Vec<&'a Value> {
        let name = &argument.value;
        let mut tools = self.tools.iter().filter(|tool| call.tools.covers(tool.name)).peekable();
        let is_unlisted = |tool: &ToolShape| {
            tool.name.ends_with('*') && call.tools.covers(tool.name)
                || call.tools.entries.iter().any(|entry| tool.stands_for(&entry.text.value))
        };
        if tools.peek().is_none() || self.tools.iter().any(is_unlisted) {
            return Vec::new();
        }
        let mut search = Search::among(tools, name);
        if search.found.is_empty() {
            search.others.sort();
            search.others.dedup();
            let others: Vec<_> = search.others.iter().map(String::as_str).collect();
            if !search.open || nearest(name, others.iter().copied()).is_some() {
                let message =
                    format!("no tool of this rule has an argument `{name}`; {}", suggest(name, &others));
                self.flaws.push(Flaw::error(Code::UnknownArgument, Fault::at(argument, message)));
            }
        }
        search.found
    }

    fn tests(&mut self, name: &Spanned<String>, tests: &[Test], schemas: &[&Value]) {
        let choices = |check: &mut Self, choices: &[Choice]| {
            choices.iter().for_each(|choice| check.expect_type(check_value(name, &choice.written, schemas)));
        };
        for test in tests {
            match test {
                Test::Not(inner) => self.tests(name, inner, schemas),
                Test::Bound(..) => {
                    self.expect_type(require(name, schemas, "number", "bounds apply only to numbers"))
                }
                Test::Matches { .. } | Test::Glob(_) => {
                    self.expect_type(require(
                        name,
                        schemas,
                        "string",
                        "`matches` and `glob` apply only to strings",
                    ));
                }
                Test::OneOf(Choices { own, lists }) => {
                    for (reference, list) in lists {
                        let against = schemas.iter().map(|&schema| std::ptr::from_ref(schema)).collect();
                        if self.value_lists.insert((list.as_ptr(), against)) {
                            self.in_list(reference, |check| choices(check, list));
                        }
                    }
                    choices(self, own);
                }
            }
        }
    }

    fn expect_type(&mut self, checked: Result<(), Fault>) {
        self.flaws.extend(checked.err().map(|fault| Flaw::error(Code::TypeMismatch, fault)));
    }

    /// Moves what `check` finds to where the list is used, as the list itself may be in another file.
    fn in_list(&mut self, reference: &Spanned<String>, check: impl FnOnce(&mut Self)) {
        let earlier = self.flaws.len();
        check(self);
        for Flaw { fault, .. } in self.flaws.iter_mut().skip(earlier) {
            *fault = Fault::at(reference, format!("in `{}`, {}", reference.value, fault.message));
        }
    }
}

/// The texts that a condition compares `tool` with.
fn compared_tools(expression: &Expression) -> Vec<&String> {
    let is_tool = |operand: &Expression| matches!(operand, Expression::Name(name) if *name == ["tool"]);
    match expression {
        Expression::Call(function, operands)
            if matches!(function.as_str(), "_==_" | "_!=_" | "@in") && operands.iter().any(is_tool) =>
        {
            let items = operands.iter().flat_map(|operand| match operand {
                Expression::List(items) => items,
                one => std::slice::from_ref(one),
            });
            items
                .filter_map(|item| match item {
                    Expression::Literal(Value::String(text)) => Some(text),
                    _ => None,
                })
                .collect()
        }
        _ => expression.operands().iter().flat_map(compared_tools).collect(),
    }
}

pub(crate) fn require(
    name: &Spanned<String>,
    schemas: &[&Value],
    kind: &str,
    remedy: &str,
) -> Result<(), Fault> {
    if schemas.is_empty() || schemas.iter().any(|schema| admits(schema, kind)) {
        return Ok(());
    }
    let mut actual: Vec<_> = schemas.iter().flat_map(|schema| types(schema)).collect();
    actual.sort_unstable();
    actual.dedup();
    let problem = format!("`{}` has type {}, but is tested as a {kind}", name.value, actual.join(" or "));
    Err(Fault::at(name, format!("{problem}; {remedy}")))
}

/// Refuses a value that the argument can never equal.
pub(crate) fn check_value(
    name: &Spanned<String>,
    written: &Spanned<Value>,
    schemas: &[&Value],
) -> Result<(), Fault> {
    let (value, kind) = (&written.value, kind_of(&written.value));
    let remedy = match value {
        Value::String(_) => "write numbers, `true` and `false` without quotes",
        _ => "put quotes around a value that is meant as text",
    };
    require(name, schemas, kind, remedy)?;
    match listed_values(schemas, kind) {
        Some(listed) if !listed.iter().any(|listed| equal(listed, value)) => {
            let word = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            let words: Vec<_> = listed.into_iter().map(word).collect();
            let remedy = suggest(&word(value), &words.iter().map(String::as_str).collect::<Vec<_>>());
            Err(Fault::at(written, format!("`{}` is never `{}`; {remedy}", name.value, word(value))))
        }
        _ => Ok(()),
    }
}

/// What a schema calls the type of a matcher's value.
pub(crate) fn kind_of(value: &Value) -> &'static str {
    match value {
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        _ => "string",
    }
}

/// A search of the tools' schemas for one dotted name.
#[derive(Default)]
pub(crate) struct Search<'s> {
    /// The schemas that the argument, or an element of it, may have.
    pub found: Vec<&'s Value>,
    /// The names that were there instead.
    others: Vec<String>,
    /// Whether some schema accepts names that it does not list.
    pub open: bool,
}

impl<'s> Search<'s> {
    pub fn among<'t>(tools: impl IntoIterator<Item = &'t ToolShape<'s>>, name: &str) -> Self
    where
        's: 't,
    {
        let mut search = Search::default();
        tools.into_iter().for_each(|tool| search.descend(tool.input_schema, tool.input_schema, "", name));
        search
    }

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
pub(crate) fn admits(schema: &Value, kind: &str) -> bool {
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
