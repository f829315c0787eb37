//! CEL's standard library, the functions added to it, and the limits on one evaluation.

use std::any::Any;
use std::cell::Cell;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use cel::common::functions::Function;
use cel::common::types::{
    CelBool, CelBytes, CelDouble, CelInt, CelList, CelMap, CelNull, CelString, CelUInt, DYN_TYPE, Kind, Type,
};
use cel::common::value::{CowVal, StaticVal, Val};
use cel::{Env, ExecutionError, RuntimeOptions};
use serde_json::Value;

use crate::regexp::Regexp;

pub(super) const MAX_TIME: Duration = Duration::from_secs(1);
const MAX_ITERATIONS: u64 = 100_000;
/// How many bytes a condition may handle, counting a value each time that it is used.
const FUEL: usize = 128 << 20;
/// About what a value takes in memory, leaving aside its text.
const VALUE_BYTES: usize = 64;

// No condition can spell these names. `prepare` puts them in.
pub(super) const METER: &str = "@meter";
pub(super) const EQUALS: &str = "@equals";
pub(super) const DIFFERS: &str = "@differs";
pub(super) const AMONG: &str = "@among";
pub(super) const COUNT: &str = "@count";

pub(super) type Outcome<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

thread_local! {
    /// `None` once spent. It is here because the library gives a function nothing but its arguments.
    static FUEL_LEFT: Cell<Option<usize>> = const { Cell::new(None) };
}

pub(super) fn environment() -> Result<Arc<Env>, ExecutionError> {
    static SHARED: LazyLock<Option<Arc<Env>>> = LazyLock::new(|| {
        let mut env = Env::default().with_optional_support(false).with_stdlib();
        env.set_options(RuntimeOptions::default().with_max_iterations(MAX_ITERATIONS));
        env.add_overload(METER, METER, vec![DYN_TYPE], meter).ok()?;
        let binary: [(&str, Function); 5] =
            [(EQUALS, equals), (DIFFERS, differs), (AMONG, among), ("@matches", matches), (COUNT, count)];
        for (name, function) in binary {
            env.add_overload(name, name, vec![DYN_TYPE, DYN_TYPE], function).ok()?;
        }
        super::time::add_to(&mut env).ok()?;
        Some(Arc::new(env))
    });
    SHARED.clone().ok_or(ExecutionError::MissingArgumentOrTarget)
}

pub(super) fn refuel() {
    FUEL_LEFT.set(Some(FUEL));
}

pub(super) fn is_spent() -> bool {
    FUEL_LEFT.get().is_none()
}

pub(super) fn spend(bytes: usize) -> Result<(), ExecutionError> {
    FUEL_LEFT.set(FUEL_LEFT.get().and_then(|left| left.checked_sub(bytes)));
    if is_spent() { Err(ExecutionError::Interrupted) } else { Ok(()) }
}

/// The error for a value that is not of the same type as `wanted`.
pub(super) fn mismatch(wanted: &dyn Val) -> ExecutionError {
    ExecutionError::UnexpectedType { got: String::new(), want: wanted.get_type().name().into() }
}

/// Converts JSON, borrowing its text. The library would make whole numbers `uint`, which `+ 1` refuses.
pub(super) fn convert<'v>(json: &'v Value) -> Result<Box<dyn Val + 'v>, ExecutionError> {
    spend(VALUE_BYTES)?;
    Ok(match json {
        Value::String(text) => Box::new(CelString::from(text.as_str())),
        Value::Array(items) => list(items.iter().map(convert))?,
        Value::Object(fields) => map(fields.iter().map(|(key, value)| (key.as_str(), convert(value))))?,
        _ => scalar(json),
    })
}

pub(super) fn list<'v>(
    items: impl Iterator<Item = Result<Box<dyn Val + 'v>, ExecutionError>>,
) -> Result<Box<dyn Val + 'v>, ExecutionError> {
    Ok(Box::new(CelList::from(items.collect::<Result<Vec<_>, _>>()?)))
}

pub(super) fn map<'v>(
    fields: impl Iterator<Item = (&'v str, Result<Box<dyn Val + 'v>, ExecutionError>)>,
) -> Result<Box<dyn Val + 'v>, ExecutionError> {
    let entries =
        fields.map(|(key, value)| spend(2 * VALUE_BYTES).and(value).map(|value| (key.into(), value)));
    Ok(Box::new(CelMap::from(entries.collect::<Result<HashMap<_, _>, _>>()?)))
}

fn scalar(json: &Value) -> Box<dyn Val> {
    match json {
        Value::Bool(value) => Box::new(CelBool::from(*value)),
        Value::String(text) => Box::new(CelString::from(text.clone())),
        Value::Number(number) => match (number.as_i64(), number.as_u64()) {
            (Some(whole), _) => Box::new(CelInt::from(whole)),
            (_, Some(large)) => Box::new(CelUInt::from(large)),
            _ => Box::new(CelDouble::from(number.as_f64().unwrap_or(f64::NAN))),
        },
        _ => Box::new(CelNull),
    }
}

/// A value that is made at load, and shared by the conditions that use it.
#[derive(Clone, Debug)]
pub(crate) struct Constant(pub(super) Arc<dyn Val>);

impl Constant {
    pub fn list<'a>(scalars: impl Iterator<Item = &'a Value>) -> Constant {
        Constant(Arc::new(CelList::from(scalars.map(scalar).collect::<Vec<_>>())))
    }

    pub(super) fn pattern(regexp: Regexp) -> Constant {
        Constant(Arc::new(Pattern(Arc::new(regexp))))
    }
}

#[derive(Clone, Debug)]
struct Pattern(Arc<Regexp>);

impl StaticVal for Pattern {}

impl Val for Pattern {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        static TYPE: Type = Type::simple_type(Kind::Opaque, "pattern");
        &TYPE
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(self.clone())
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

/// Passes a value on, and charges for it. What an operator then does with it costs no more than its size.
fn meter<'b, 'v>(mut args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let value = args.pop().ok_or(ExecutionError::MissingArgumentOrTarget)?;
    weigh(value.as_ref())?;
    Ok(value)
}

fn weigh(value: &dyn Val) -> Result<(), ExecutionError> {
    let text = value.downcast_ref::<CelString>().map(|text| text.len());
    let bytes = text.or_else(|| value.downcast_ref::<CelBytes>().map(|bytes| bytes.len()));
    spend(VALUE_BYTES + bytes.unwrap_or(0))?;
    if let Some(list) = value.downcast_ref::<CelList>() {
        list.inner().iter().try_for_each(|item| weigh(item.as_ref()))?;
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        map.inner().iter().try_for_each(|(key, item)| weigh(key.inner()).and(weigh(item.as_ref())))?;
    }
    Ok(())
}

/// Plain CEL calls `"5" == 5` false, which would let a call past a block. Here it is an error.
fn equals<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    answer(&args, are_equal)
}

fn differs<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    answer(&args, |left, right| Ok(!are_equal(left, right)?))
}

fn among<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    answer(&args, |value, all| {
        let items = all.downcast_ref::<CelList>().map_or(&[][..], CelList::inner);
        match items.first() {
            Some(first) if !items.iter().any(|item| are_alike(value, item.as_ref())) => {
                Err(mismatch(first.as_ref()))
            }
            _ => all.as_container().ok_or_else(|| mismatch(&CelList::from(Vec::new())))?.contains(value),
        }
    })
}

fn matches<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    answer(&args, |text, pattern| {
        let operands = text.downcast_ref::<CelString>().zip(pattern.downcast_ref::<Pattern>());
        let found = operands.and_then(|(text, pattern)| pattern.0.is_match(text));
        found.ok_or_else(|| mismatch(&CelString::from("")))
    })
}

/// A tool that has not run has a count of 0, where a map would give an error.
fn count<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let [counts, tool] = args.as_slice() else { return Err(ExecutionError::MissingArgumentOrTarget) };
    let tool = tool.downcast_ref::<CelString>().ok_or_else(|| mismatch(&CelString::from("")))?;
    let found = counts.as_indexer().and_then(|counts| counts.get(tool).ok());
    Ok(found.map_or_else(|| CowVal::owned(CelInt::from(0)), |count| CowVal::Owned(count.into_owned())))
}

fn answer<'b, 'v>(
    args: &[CowVal<'b, 'v>],
    test: impl FnOnce(&dyn Val, &dyn Val) -> Result<bool, ExecutionError>,
) -> Outcome<'b, 'v> {
    let [left, right] = args else { return Err(ExecutionError::MissingArgumentOrTarget) };
    Ok(CowVal::Borrowed(if test(left.as_ref(), right.as_ref())? { &CelBool::TRUE } else { &CelBool::FALSE }))
}

fn are_equal(left: &dyn Val, right: &dyn Val) -> Result<bool, ExecutionError> {
    if are_alike(left, right) { Ok(left.equals(right)) } else { Err(mismatch(right)) }
}

fn are_alike(left: &dyn Val, right: &dyn Val) -> bool {
    use Kind::{Double, Int, NullType, UInt};
    match (left.get_type().kind(), right.get_type().kind()) {
        (NullType, _) | (_, NullType) | (Int | UInt | Double, Int | UInt | Double) => true,
        _ => left.get_type().name() == right.get_type().name(),
    }
}
