//! Parts of a `when` that always fail, or always give the same answer, for the tools' schemas.

use serde_json::Value;
use serde_saphyr::Spanned;

use super::{Code, Flaw, is_path};
use crate::condition::{Condition, Expression};
use crate::error::Fault;
use crate::schema::{Search, check_value, kind_of, require};
use crate::{Severity, ToolShape};

const COMPARISONS: [&str; 6] = ["_==_", "_!=_", "_<_", "_<=_", "_>_", "_>=_"];
const ON_TEXT: [&str; 4] = ["startsWith", "endsWith", "contains", "matches"];
const OWN_TYPE: &str = "compare it with a value of its own type";

/// A test that never holds has the severity `never`.
pub(super) fn check(condition: &Condition, tools: &[&ToolShape], never: Severity) -> Vec<Flaw> {
    let mut check = Check { condition, tools, never, flaws: Vec::new() };
    check.truth(&condition.expression);
    check.within(&condition.expression);
    check.flaws
}

struct Check<'a> {
    condition: &'a Condition,
    tools: &'a [&'a ToolShape<'a>],
    never: Severity,
    flaws: Vec<Flaw>,
}

impl<'a> Check<'a> {
    fn within(&mut self, expression: &Expression) {
        expression.operands().iter().for_each(|inner| self.within(inner));
        let Expression::Call(function, operands) = expression else { return };
        match (function.as_str(), operands.as_slice()) {
            ("_&&_" | "_||_" | "!_", _) => operands.iter().for_each(|operand| self.truth(operand)),
            ("@in", [one, Expression::List(items)]) => {
                items.iter().for_each(|item| self.pair("_==_", one, item))
            }
            (function, [one, other]) if COMPARISONS.contains(&function) || ON_TEXT.contains(&function) => {
                self.pair(function, one, other);
                self.pair(function, other, one);
            }
            _ => {}
        }
    }

    /// Checks what must be true or false.
    fn truth(&mut self, expression: &Expression) {
        const REMEDY: &str = "compare it with something";
        if let Some((name, schemas)) = self.argument(expression) {
            self.mismatch(require(&name, &schemas, "boolean", REMEDY).err());
        } else if let Some(kind) = kind(expression).filter(|kind| *kind != "boolean") {
            self.mismatch(self.fault(format!("a {kind} is neither true nor false; {REMEDY}")));
        }
    }

    /// Checks `one`, where `function` tests it against a literal.
    fn pair(&mut self, function: &str, one: &Expression, other: &Expression) {
        let Expression::Literal(value) = other else { return };
        let (given, is_equality) = (kind_of(value), matches!(function, "_==_" | "_!=_"));
        if value.is_null() {
            return;
        } else if let Some(kind) = kind(one).filter(|kind| *kind != given) {
            return self.mismatch(self.fault(format!("a {kind} is tested as a {given}; {OWN_TYPE}")));
        }
        let Some((name, schemas)) = self.argument(one) else { return };
        if matches!(one, Expression::Name(_)) && function != "contains" && self.is_list(&name.value) {
            let remedy = format!("test its elements, as in `args.{}.exists(it, ...)`", name.value);
            self.mismatch(
                self.fault(format!("`{}` is a list, but is tested as a {given}; {remedy}", name.value)),
            );
        } else if is_equality {
            self.mismatch(check_value(&name, &self.condition.spanning(value.clone()), &schemas).err());
        } else {
            self.mismatch(require(&name, &schemas, given, OWN_TYPE).err());
        }
        let is_odd = |text: &&str| function != "matches" && is_never_a_path(text, is_equality);
        if let Some(text) = value.as_str().filter(is_odd).filter(|_| is_path(&name.value, self.tools)) {
            let message = format!(
                "`when` sees `{}` as a normalised path, never as `{text}`; \
                 write it as in `src/a`, or give a glob to `read` or `write`",
                name.value
            );
            let fault = Fault::at(&name, message);
            self.flaws.push(Flaw { code: Code::NeverMatches, severity: self.never, fault });
        }
    }

    /// The name and the schemas of an argument that some tool declares.
    fn argument(&self, expression: &Expression) -> Option<(Spanned<String>, Vec<&'a Value>)> {
        let (Expression::Name(name) | Expression::Element(name)) = expression else { return None };
        let name = name.split_first().filter(|(variable, _)| *variable == "args")?.1.join(".");
        let schemas = Search::among(self.tools.iter().copied(), &name).found;
        (!schemas.is_empty()).then(|| (self.condition.spanning(name), schemas))
    }

    fn is_list(&self, name: &str) -> bool {
        let mut own =
            self.tools.iter().filter_map(|tool| Search::among([*tool], name).found.first().copied());
        own.all(|schema| schema.get("type").is_some_and(|kind| kind == "array"))
    }

    fn fault(&self, message: String) -> Option<Fault> {
        Some(Fault::at(&self.condition.text, message))
    }

    fn mismatch(&mut self, fault: Option<Fault>) {
        self.flaws.extend(fault.map(|fault| Flaw::error(Code::TypeMismatch, fault)));
    }
}

/// The type of an expression, where no schema is needed to tell it.
fn kind(expression: &Expression) -> Option<&'static str> {
    match expression {
        Expression::Literal(value) => (!value.is_null()).then(|| kind_of(value)),
        Expression::Name(name) => match Vec::from_iter(name.iter().map(String::as_str))[..] {
            ["tool"] | ["caller", "subject"] | ["session", "id"] => Some("string"),
            ["session", "calls"] | ["session", "tools", _] => Some("number"),
            _ => None,
        },
        Expression::Call(function, operands) => match function.as_str() {
            "_+_" | "_-_" | "_*_" | "_/_" | "_%_" => operands.iter().find_map(kind),
            "size" | "int" | "uint" | "double" => Some("number"),
            "string" => Some("string"),
            other => other.starts_with("get").then_some("number"),
        },
        _ => None,
    }
}

fn is_never_a_path(text: &str, is_whole: bool) -> bool {
    ["./", "../"].iter().any(|start| text.starts_with(start))
        || ["/./", "/../", "//", "**"].iter().any(|part| text.contains(part))
        || (is_whole && text != "/" && (text.ends_with('/') || text.contains('*')))
}
