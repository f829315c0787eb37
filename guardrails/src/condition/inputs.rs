//! The values that a condition sees.

use std::collections::BTreeSet;

use cel::ExecutionError;
use cel::common::types::{CelInt, CelString};
use cel::common::value::{CowVal, Val};
use cel::context::VariableResolver;
use serde_json::{Map, Value};

use super::library::{self, Constant};
use super::time::Time;
use crate::{Anchors, History, Request};

/// Each reading is one more evaluation.
const MAX_READINGS: usize = 1024;

#[derive(Debug)]
pub(super) enum Input {
    Tool,
    Args(Keys),
    Subject,
    Scopes,
    Claims(Keys),
    Session,
    Calls,
    CallsByTool,
    Now,
    Constant(Constant),
}

/// The keys of a map that a condition names, or `None` if it uses the map as a whole.
#[derive(Debug)]
pub(super) struct Keys(pub Option<BTreeSet<String>>);

impl Keys {
    fn has(&self, key: &str) -> bool {
        self.0.as_ref().is_none_or(|keys| keys.contains(key))
    }
}

/// Every way to read a call's path arguments, of which there is only one unless a path has several names.
pub(super) struct Readings<'a>(Vec<(&'a str, Vec<Paths<'a>>)>);

/// One way to read a path argument.
pub(super) enum Paths<'a> {
    One(&'a str),
    List(Vec<&'a str>),
}

impl<'a> Readings<'a> {
    pub fn new(inputs: &[(String, Input)], request: &Request<'a>, anchors: &Anchors) -> Self {
        let is_used =
            |name| inputs.iter().any(|(_, input)| matches!(input, Input::Args(keys) if keys.has(name)));
        let arguments = request.paths.iter().filter(|arg| is_used(arg.name)).map(|arg| {
            let names: Vec<_> = arg.paths.iter().flat_map(|path| anchors.shortest_names(path)).collect();
            let ways = match request.args.get(arg.name) {
                Some(Value::Array(items)) if items.len() == names.len() => vec![Paths::List(names)],
                // Which name belongs to which item is unknown, so take them all together and each alone.
                Some(Value::Array(_)) => {
                    let alone = names.iter().map(|&name| Paths::List(vec![name]));
                    alone.chain([Paths::List(names.clone())]).collect()
                }
                _ => names.into_iter().map(Paths::One).collect(),
            };
            (arg.name, ways)
        });
        Readings(arguments.collect())
    }

    pub fn count(&self) -> Result<usize, ExecutionError> {
        let count = self.0.iter().fold(1, |count, (_, ways)| ways.len().saturating_mul(count));
        if count > MAX_READINGS { Err(ExecutionError::Interrupted) } else { Ok(count) }
    }

    pub fn get(&self, mut reading: usize) -> Vec<(&'a str, &Paths<'a>)> {
        let mut chosen = Vec::new();
        for (name, ways) in &self.0 {
            chosen.extend(ways.get(reading % ways.len().max(1)).map(|way| (*name, way)));
            reading /= ways.len().max(1);
        }
        chosen
    }
}

/// The value of each variable.
pub(super) struct Scope<'v>(Vec<(&'v str, CowVal<'v, 'v>)>);

impl VariableResolver for Scope<'_> {
    fn resolve<'b>(&'b self, variable: &str) -> Option<CowVal<'b, 'b>> {
        self.0.iter().find(|(name, _)| *name == variable).map(|(_, value)| CowVal::Borrowed(value.as_ref()))
    }
}

pub(super) fn bind<'v>(
    inputs: &'v [(String, Input)],
    request: &Request<'v>,
    history: &'v History,
    paths: &[(&'v str, &Paths<'v>)],
) -> Result<Scope<'v>, ExecutionError> {
    let bind_one = |(name, input): &'v (String, Input)| {
        let value = match input {
            Input::Constant(constant) => return Ok((name.as_str(), CowVal::Borrowed(&*constant.0))),
            Input::Tool => text(request.tool),
            Input::Args(keys) => match request.args {
                Value::Object(args) => fields(args, keys, paths),
                other => library::convert(other),
            },
            Input::Subject => text(&request.caller.subject),
            Input::Scopes => library::list(request.caller.scopes.iter().map(|scope| text(scope))),
            Input::Claims(keys) => fields(&request.caller.claims, keys, &[]),
            Input::Session => text(request.session),
            Input::Calls => count(history.calls.values().sum()),
            Input::CallsByTool => {
                library::map(history.calls.iter().map(|(tool, calls)| (tool.as_str(), count(*calls))))
            }
            Input::Now => Ok(Box::new(Time::At(request.now)) as _),
        };
        Ok((name.as_str(), CowVal::Owned(value?)))
    };
    inputs.iter().map(bind_one).collect::<Result<_, _>>().map(Scope)
}

type Converted<'v> = Result<Box<dyn Val + 'v>, ExecutionError>;

fn fields<'v>(all: &'v Map<String, Value>, keys: &Keys, paths: &[(&'v str, &Paths<'v>)]) -> Converted<'v> {
    let is_path = |key: &str| paths.iter().any(|(name, _)| *name == key);
    let plain = all.iter().filter(|(key, _)| keys.has(key) && !is_path(key));
    let paths = paths.iter().map(|(name, way)| match way {
        Paths::One(path) => (*name, text(path)),
        Paths::List(paths) => (*name, library::list(paths.iter().map(|path| text(path)))),
    });
    library::map(plain.map(|(key, value)| (key.as_str(), library::convert(value))).chain(paths))
}

fn text<'v>(text: &'v str) -> Converted<'v> {
    Ok(Box::new(CelString::from(text)))
}

fn count<'v>(calls: u64) -> Converted<'v> {
    Ok(Box::new(CelInt::from(i64::try_from(calls).unwrap_or(i64::MAX))))
}
