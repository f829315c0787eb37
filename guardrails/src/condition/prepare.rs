//! Parses a condition, refuses unknown names, and rewrites it to run within the limits.

use std::mem::take;

use cel::IdedExpr;
use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, operators};
use cel::parser::Parser;
use serde_json::{Value, json};
use serde_saphyr::Spanned;

use super::Expression;
use super::inputs::{Input, Keys};
use super::library::{self, Constant};
use crate::error::{Fault, suggest};
use crate::names::Names;
use crate::regexp::Regexp;
use crate::yaml::BLANK;

const MAX_BYTES: usize = 4096;
const MAX_NESTING: u16 = 32;
const TOO_DEEP: &str = "this condition is nested too deeply; split it into several rules";

const VARIABLES: [&str; 6] = ["tool", "args", "caller", "session", "now", "lists"];
const TYPES: [&str; 10] =
    ["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"];
#[rustfmt::skip]
const FUNCTIONS: [&str; 13] = [
    "size", "matches", "has", "int", "uint", "double", "string", "bytes", "bool", "type", "dyn", "timestamp",
    "duration",
];
#[rustfmt::skip]
const METHODS: [&str; 20] = [
    "size", "matches", "contains", "startsWith", "endsWith", "all", "exists", "exists_one", "filter", "map",
    "getFullYear", "getMonth", "getDate", "getDayOfMonth", "getDayOfWeek", "getDayOfYear", "getHours",
    "getMinutes", "getSeconds", "getMilliseconds",
];

pub(super) struct Prepared {
    pub program: IdedExpr,
    pub expression: Expression,
    pub inputs: Vec<(String, Input)>,
}

pub(super) fn prepare(text: &Spanned<String>, names: &Names) -> Result<Prepared, Fault> {
    let invalid = |problem: String| Fault::at(text, problem);
    let mut program = parse(&text.value).map_err(invalid)?;
    let mut walk = Walk { text, names, locals: Vec::new(), inputs: Vec::new(), depth: 0 };
    let expression = walk.value(&mut program).map_err(invalid)?;
    if matches!(expression, Expression::List(_) | Expression::Literal(Value::String(_) | Value::Number(_))) {
        return Err(invalid(
            "this condition is a value, never true or false; remove the spare quotes".into(),
        ));
    }
    let mut inputs = walk.inputs;
    for (name, input) in &mut inputs {
        if let Input::Args(keys) | Input::Claims(keys) = input {
            let uses = expression.fields_of(&name.split('.').collect::<Vec<_>>());
            *keys = Keys(uses.into_iter().map(|fields| fields.first().cloned()).collect());
        }
    }
    Ok(Prepared { program, expression, inputs })
}

pub(super) fn parse(text: &str) -> Result<IdedExpr, String> {
    if text.trim().is_empty() {
        return Err(BLANK.into());
    } else if text.len() > MAX_BYTES {
        return Err(format!("this condition is longer than {MAX_BYTES} bytes; move its values to `lists`"));
    }
    Parser::new().max_recursion_depth(MAX_NESTING).error_recovery_limit(1).parse(text).map_err(|errors| {
        let Some(error) = errors.errors.first() else { return "this condition is not valid CEL".into() };
        if error.msg.to_lowercase().contains("recursion") {
            return TOO_DEEP.into();
        }
        let problem = error.msg.split(" expecting ").next().unwrap_or_default();
        let (line, column) = error.pos;
        let remedy = "write CEL, with `==`, `&&`, `||`, `!` and straight quotes";
        format!("invalid condition, at its line {line}, column {column}: {problem}; {remedy}")
    })
}

struct Walk<'a> {
    text: &'a Spanned<String>,
    names: &'a Names,
    /// The variables of the enclosing macros, such as `all`, and what each stands for.
    locals: Vec<(String, Expression)>,
    inputs: Vec<(String, Input)>,
    depth: u16,
}

impl Walk<'_> {
    /// Walks an expression whose value is used, and so is charged for if it may be large.
    fn value(&mut self, node: &mut IdedExpr) -> Result<Expression, String> {
        let may_be_large = match &node.expr {
            Expr::Ident(name) => !name.starts_with('@'),
            Expr::Select(select) => !select.test,
            // The library adds to a macro's result in place, but only if it finds that `+` untouched.
            Expr::Call(call) if call.func_name == operators::ADD => {
                !matches!(call.args.first(), Some(IdedExpr { expr: Expr::Ident(name), .. }) if name.starts_with('@'))
            }
            Expr::Call(call) => call.func_name == operators::INDEX,
            _ => false,
        };
        let expression = self.place(node)?;
        if let Expression::Name(name) = &expression
            && let [group] = name.as_slice()
            && is_group(group)
        {
            return Err(format!("`{group}` is not a value; name one of its fields, as in `{group}.NAME`"));
        }
        if may_be_large {
            meter(node);
        }
        Ok(expression)
    }

    /// Walks an expression of which only a part may be used.
    fn place(&mut self, node: &mut IdedExpr) -> Result<Expression, String> {
        self.depth += 1;
        if self.depth > 2 * MAX_NESTING {
            return Err(TOO_DEEP.into());
        }
        let expression = match &mut node.expr {
            Expr::Literal(literal) => {
                to_json(literal).map_or(Expression::Other(Vec::new()), Expression::Literal)
            }
            Expr::Ident(name) => self.variable(name)?,
            Expr::Select(select) => {
                let (owner, field, test) =
                    (self.place(&mut select.operand)?, select.field.clone(), select.test);
                self.field(node, owner, field, test)?
            }
            Expr::Call(call) if call.func_name == operators::INDEX => self.index(node)?,
            Expr::Call(call) => self.call(call)?,
            Expr::Comprehension(comprehension) => self.comprehension(comprehension)?,
            Expr::List(list) => Expression::List(self.elements(list.elements.iter_mut())?),
            Expr::Map(map) => {
                let entries = map.entries.iter_mut().filter_map(|entry| match &mut entry.expr {
                    EntryExpr::MapEntry(entry) => Some([&mut entry.key, &mut entry.value]),
                    EntryExpr::StructField(_) => None,
                });
                Expression::Other(self.elements(entries.flatten())?)
            }
            Expr::Struct(_) | Expr::Unspecified => {
                return Err("a condition cannot build a message; write a map, as in `{\"a\": 1}`".into());
            }
        };
        self.depth -= 1;
        Ok(expression)
    }

    /// Inside a macro, lists and maps are all that can pile up. So their elements are charged for too.
    fn elements<'n>(
        &mut self,
        nodes: impl Iterator<Item = &'n mut IdedExpr>,
    ) -> Result<Vec<Expression>, String> {
        let element = |node: &mut IdedExpr| {
            let expression = self.value(node)?;
            if !self.locals.is_empty() {
                meter(node);
            }
            Ok(expression)
        };
        nodes.map(element).collect()
    }

    fn variable(&mut self, name: &str) -> Result<Expression, String> {
        if let Some((_, meaning)) = self.locals.iter().rfind(|(local, _)| local == name) {
            return Ok(meaning.clone());
        }
        match name {
            "tool" => self.need(name, Input::Tool),
            "args" => self.need(name, Input::Args(Keys(None))),
            "now" => self.need(name, Input::Now),
            _ if is_group(name) => {}
            _ if name.starts_with('@') || TYPES.contains(&name) => return Ok(Expression::Other(Vec::new())),
            _ => return Err(format!("unknown variable `{name}`; {}", suggest(name, &VARIABLES))),
        }
        Ok(Expression::Name(vec![name.into()]))
    }

    /// Walks `node`, which takes `field` from `owner`, or tests for it.
    fn field(
        &mut self,
        node: &mut IdedExpr,
        owner: Expression,
        field: String,
        test: bool,
    ) -> Result<Expression, String> {
        let (mut name, variant): (_, fn(_) -> _) = match owner {
            Expression::Name(name) => (name, Expression::Name),
            Expression::Element(name) => (name, Expression::Element),
            other => return Ok(Expression::Other(vec![other])),
        };
        match name.as_slice() {
            [group] if is_group(group) => {
                let (variable, input) = (format!("{group}.{field}"), self.member(group, &field)?);
                self.need(&variable, input);
                node.expr = if test {
                    Expr::Literal(LiteralValue::Boolean(true.into()))
                } else {
                    Expr::Ident(variable)
                };
            }
            _ if name == ["session", "tools"] && !test => {
                node.expr = count_of(Expr::Literal(LiteralValue::String(field.clone().into())));
            }
            _ => {}
        }
        name.push(field);
        Ok(if test { Expression::Has(name) } else { variant(name) })
    }

    fn member(&self, group: &str, field: &str) -> Result<Input, String> {
        let unknown = |known: &[&str]| format!("`{group}` has no field `{field}`; {}", suggest(field, known));
        Ok(match (group, field) {
            ("caller", "subject") => Input::Subject,
            ("caller", "scopes") => Input::Scopes,
            ("caller", "claims") => Input::Claims(Keys(None)),
            ("caller", _) => return Err(unknown(&["subject", "scopes", "claims"])),
            ("session", "id") => Input::Session,
            ("session", "calls") => Input::Calls,
            ("session", "tools") => Input::CallsByTool,
            ("session", _) => return Err(unknown(&["id", "calls", "tools"])),
            _ => Input::Constant(self.names.constant(field)?),
        })
    }

    fn index(&mut self, node: &mut IdedExpr) -> Result<Expression, String> {
        let Expr::Call(CallExpr { args, .. }) = &mut node.expr else { return Err(wrong_call("[]")) };
        let [container, key] = args.as_mut_slice() else { return Err(wrong_call("[]")) };
        let index = self.value(key)?;
        match (self.place(container)?, index) {
            (owner, Expression::Literal(Value::String(field))) => self.field(node, owner, field, false),
            (Expression::Name(name), _) if matches!(name.as_slice(), [group] if is_group(group)) => {
                Err(format!("a field of `{0}` cannot be computed; write `{0}.NAME`", name.concat()))
            }
            (Expression::Name(name), index) if name == ["session", "tools"] => {
                node.expr = count_of(take(&mut key.expr));
                Ok(Expression::Other(vec![Expression::Name(name), index]))
            }
            (Expression::Name(name) | Expression::Element(name), Expression::Literal(_)) => {
                Ok(Expression::Element(name))
            }
            (owner, index) => Ok(Expression::Other(vec![owner, index])),
        }
    }

    fn call(&mut self, call: &mut CallExpr) -> Result<Expression, String> {
        let function = call.func_name.clone();
        // Operators have names such as `_+_`.
        if function.chars().all(is_word_character) {
            resolve_function(call)?;
        }
        let operands = call.target.iter_mut().map(|target| &mut **target).chain(&mut call.args);
        let operands = operands.map(|operand| self.value(operand)).collect::<Result<Vec<_>, _>>()?;
        match (function.as_str(), operands.as_slice()) {
            (operators::EQUALS, _) => call.func_name = library::EQUALS.into(),
            (operators::NOT_EQUALS, _) => call.func_name = library::DIFFERS.into(),
            (operators::IN, [Expression::Literal(Value::String(key)), Expression::Name(name)])
                if *name == ["args"] || *name == ["session", "tools"] =>
            {
                return Ok(Expression::Has([name.as_slice(), std::slice::from_ref(key)].concat()));
            }
            (operators::IN, _) => call.func_name = library::AMONG.into(),
            ("matches", [_, Expression::Literal(Value::String(pattern))]) => self.matches(call, pattern)?,
            ("matches", _) => {
                return Err("`matches` needs its pattern spelt out; write `text.matches('PATTERN')`".into());
            }
            _ => {}
        }
        Ok(Expression::Call(function, operands))
    }

    /// Puts the checked pattern in place of its text, so that it is compiled only once.
    fn matches(&mut self, call: &mut CallExpr, pattern: &str) -> Result<(), String> {
        let written = Spanned::new(pattern.to_owned(), self.text.referenced, self.text.defined);
        let regexp = Regexp::for_text(&written).map_err(|fault| fault.message)?;
        let variable = format!("@pattern{}", self.inputs.len());
        self.need(&variable, Input::Constant(Constant::pattern(regexp)));
        call.args.pop();
        call.args.push(IdedExpr { id: 0, expr: Expr::Ident(variable) });
        Ok(())
    }

    fn comprehension(&mut self, macro_call: &mut ComprehensionExpr) -> Result<Expression, String> {
        let local = macro_call.iter_var.clone();
        if VARIABLES.contains(&local.as_str()) {
            return Err(format!("`{local}` is already a variable; give the element another name"));
        }
        let range = self.value(&mut macro_call.iter_range)?;
        let meaning = match &range {
            Expression::Name(name) | Expression::Element(name) => Expression::Element(name.clone()),
            _ => Expression::Other(Vec::new()),
        };
        self.locals.push((local, meaning));
        let step = self.value(&mut macro_call.loop_step)?;
        self.locals.pop();
        Ok(Expression::Other(vec![range, step]))
    }

    fn need(&mut self, variable: &str, input: Input) {
        if self.inputs.iter().all(|(name, _)| name != variable) {
            self.inputs.push((variable.into(), input));
        }
    }
}

/// Whether a variable only groups others.
fn is_group(variable: &str) -> bool {
    matches!(variable, "caller" | "session" | "lists")
}

fn is_word_character(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '_' | '.')
}

/// Checks a call's name and form, and points it at the function that replaces the library's, if one does.
fn resolve_function(call: &mut CallExpr) -> Result<(), String> {
    let (name, is_method) = (call.func_name.clone(), call.target.is_some());
    let (known, others): (&[&str], &[&str]) =
        if is_method { (&METHODS, &FUNCTIONS) } else { (&FUNCTIONS, &METHODS) };
    if others.contains(&name.as_str()) && !known.contains(&name.as_str()) {
        return Err(wrong_call(&name));
    } else if !known.contains(&name.as_str()) {
        return Err(format!("unknown function `{name}`; {}", suggest(&name, known)));
    }
    let library = library::environment().map_err(|error| error.to_string())?;
    if let Some(replacement) = library.function(&format!("@{name}")) {
        call.func_name.clone_from(&replacement.name);
        call.args.splice(..0, call.target.take().map(|target| *target));
    }
    let operands = call.args.len() + usize::from(call.target.is_some());
    let mut forms = library.function(&call.func_name).into_iter().flat_map(|function| function.overloads());
    if forms.any(|form| form.arg_types().len() == operands) { Ok(()) } else { Err(wrong_call(&name)) }
}

fn wrong_call(function: &str) -> String {
    format!("`{function}` is not called in this way; check its arguments, and whether it follows a `.`")
}

fn meter(node: &mut IdedExpr) {
    node.expr = call(library::METER, [take(&mut node.expr)]);
}

fn count_of(tool: Expr) -> Expr {
    call(library::COUNT, [Expr::Ident("session.tools".into()), tool])
}

fn call<const N: usize>(function: &str, args: [Expr; N]) -> Expr {
    let args = args.map(|expr| IdedExpr { id: 0, expr }).into();
    Expr::Call(CallExpr { func_name: function.into(), target: None, args })
}

fn to_json(literal: &LiteralValue) -> Option<Value> {
    Some(match literal {
        LiteralValue::Boolean(value) => json!(**value),
        LiteralValue::Double(value) => json!(**value),
        LiteralValue::Int(value) => json!(**value),
        LiteralValue::UInt(value) => json!(**value),
        LiteralValue::String(text) => json!(text.inner()),
        LiteralValue::Null => Value::Null,
        LiteralValue::Bytes(_) => return None,
    })
}
