//! `when`: a CEL condition, checked at load and bounded when it runs. No `cel` type leaves this module.

mod inputs;
mod library;
mod parts;
mod prepare;
mod time;

use cel::common::types::CelBool;
use cel::{Context, Deadline, ExecutionError, IdedExpr};
use serde_json::Value;
use serde_saphyr::Spanned;

use crate::args::Truth;
use crate::error::Fault;
use crate::names::Names;
use crate::{Anchors, History, Request};
use inputs::{Input, Readings};
pub(crate) use library::Constant;

/// A condition, ready to run.
#[derive(Debug)]
pub(crate) struct Condition {
    pub text: Spanned<String>,
    pub expression: Expression,
    program: IdedExpr,
    /// What each of the program's variables stands for.
    inputs: Vec<(String, Input)>,
}

/// A condition as it was parsed, for the checks that read it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Expression {
    Literal(Value),
    /// A variable and the fields that follow it: `args.a["b"]` is `["args", "a", "b"]`.
    Name(Vec<String>),
    /// As `Name`, through an element on the way: `args.a[0].b`, or `x.b` in `args.a.all(x, ..)`.
    Element(Vec<String>),
    /// `has()` of a `Name` or an `Element`.
    Has(Vec<String>),
    /// A function, or an operator under CEL's name for it, such as `_==_` or `@in`. A receiver comes first.
    Call(String, Vec<Expression>),
    List(Vec<Expression>),
    /// Anything else, and the expressions within it.
    Other(Vec<Expression>),
}

impl Condition {
    pub fn compile(text: Spanned<String>, names: &Names) -> Result<Condition, Fault> {
        let prepare::Prepared { program, expression, inputs } = prepare::prepare(&text, names)?;
        Ok(Condition { text, expression, program, inputs })
    }

    /// Gives `value` the condition's place in the file.
    pub fn spanning<T>(&self, value: T) -> Spanned<T> {
        Spanned::new(value, self.text.referenced, self.text.defined)
    }

    /// Whether it refers to the counts of a session's calls.
    pub fn counts_calls(&self) -> bool {
        self.inputs.iter().any(|(_, input)| matches!(input, Input::Calls | Input::CallsByTool))
    }

    /// It is doubt if the answer depends on which name of a link is taken. An error says what went wrong.
    pub fn test(&self, request: &Request, history: &History, anchors: &Anchors) -> Result<Truth, String> {
        self.test_part(&self.program, request, history, anchors)
    }

    fn test_part(
        &self,
        part: &IdedExpr,
        request: &Request,
        history: &History,
        anchors: &Anchors,
    ) -> Result<Truth, String> {
        library::refuel();
        let answer = self.test_readings(part, request, history, anchors);
        // `||` and `&&` can absorb an error, but must not hide that a limit was reached.
        if library::is_spent() {
            return Err("it handles too much data".into());
        }
        answer.map_err(|error| self.describe(&error))
    }

    fn test_readings(
        &self,
        part: &IdedExpr,
        request: &Request,
        history: &History,
        anchors: &Anchors,
    ) -> Result<Truth, ExecutionError> {
        let deadline = Deadline::after(library::MAX_TIME);
        let readings = Readings::new(&self.inputs, request, anchors);
        let mut agreed = None;
        for reading in 0..readings.count()? {
            let scope = inputs::bind(&self.inputs, request, history, &readings.get(reading))?;
            let mut context = Context::with_env(library::environment()?);
            context.set_variable_resolver(&scope);
            context.set_interrupt(&deadline);
            let cel::Value::Bool(answer) = context.resolve(part)? else {
                return Err(library::mismatch(&CelBool::TRUE));
            };
            agreed = Some(match (agreed, answer) {
                (None | Some(Truth::Yes), true) => Truth::Yes,
                (None | Some(Truth::No), false) => Truth::No,
                _ => Truth::Doubt,
            });
        }
        Ok(agreed.unwrap_or(Truth::Doubt))
    }

    /// The library's own messages quote values, which may be huge, or a caller's claims.
    fn describe(&self, error: &ExecutionError) -> String {
        use ExecutionError as E;
        match error {
            E::NoSuchKey(key) if self.text.value.contains(key.as_str()) => format!("`{key}` is absent"),
            E::NoSuchKey(_) | E::IndexOutOfBounds(_) => "it looks up something that is absent".into(),
            E::Interrupted | E::IterationBudgetExceeded { .. } => "it takes too many steps".into(),
            E::DivisionByZero(_) | E::RemainderByZero(_) => "it divides by zero".into(),
            E::Overflow(..) => "a number or a time is out of range".into(),
            E::FunctionError { function, .. } => {
                format!("`{function}` cannot take the value that it was given")
            }
            E::UnexpectedType { want, .. } => format!("it needs a value of type {want}, and got another"),
            _ => "a value has the wrong type".into(),
        }
    }
}

impl Expression {
    /// The fields that follow `prefix`, wherever a name starts with it.
    pub fn fields_of(&self, prefix: &[&str]) -> Vec<&[String]> {
        match self {
            Expression::Name(name) | Expression::Element(name) | Expression::Has(name) => {
                let split = name.split_at_checked(prefix.len());
                split.filter(|(start, _)| *start == prefix).map(|(_, fields)| fields).into_iter().collect()
            }
            _ => self.operands().iter().flat_map(|inner| inner.fields_of(prefix)).collect(),
        }
    }

    /// The expressions directly within it.
    pub fn operands(&self) -> &[Expression] {
        match self {
            Expression::Call(_, inner) | Expression::List(inner) | Expression::Other(inner) => inner,
            _ => &[],
        }
    }
}
