//! Between JSON and WIT values, in the forms whose schemas `survey/signature.rs` writes.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};
use wasmtime::component::Val;
use wasmtime::component::types::{ComponentFunc, Type};

use crate::error::quoted;
use crate::sandbox::protocol::{Failure, Output};

/// Above this, a number with a decimal point or an exponent may have been rounded.
const LARGEST_EXACT_FLOAT: f64 = (1u64 << 53) as f64;

/// They have passed a schema, but that may be the operator's, and it does not check base64.
pub(super) fn arguments(function: &ComponentFunc, args: &str) -> Result<Vec<Val>, Failure> {
    let args: Value = serde_json::from_str(args).map_err(|why| Failure::Error(why.to_string()))?;
    let argument = |(name, ty): (&str, Type)| {
        let misfit =
            || Failure::Error(format!("The argument {} does not fit the function's type.", quoted(name)));
        to_wit(args.get(name).unwrap_or(&Value::Null), &ty).ok_or_else(misfit)
    };
    function.params().map(argument).collect()
}

/// The error of a `result` is the tool's error.
pub(super) fn output(function: &ComponentFunc, returned: Option<Val>) -> Result<Output, Failure> {
    let json = |value, ty: Option<Type>| {
        ty.and_then(|ty| to_json(value, &ty)).ok_or_else(|| {
            Failure::Error("The function returned NaN or an infinity, which JSON cannot carry.".into())
        })
    };
    let (success, ty) = match (returned, function.results().next()) {
        (Some(Val::Result(result)), Some(Type::Result(ty))) => match result {
            Ok(success) => (success.map(|it| *it), ty.ok()),
            Err(None) => return Err(Failure::Error("The function failed, and gave no reason.".into())),
            Err(Some(error)) => {
                let error = json(*error, ty.err())?;
                return Err(Failure::Error(error.as_str().map_or_else(|| error.to_string(), Into::into)));
            }
        },
        plain => plain,
    };
    let object = match success {
        Some(Val::String(text)) => return Ok(Output::Text(text)),
        Some(record @ Val::Record(_)) => json(record, ty)?,
        Some(other) => tagged("result".into(), json(other, ty)?),
        None => json!({}),
    };
    Ok(Output::Json(object.to_string()))
}

fn to_wit(json: &Value, ty: &Type) -> Option<Val> {
    Some(match ty {
        Type::Bool => Val::Bool(json.as_bool()?),
        Type::U8 => Val::U8(integer(json)?),
        Type::U16 => Val::U16(integer(json)?),
        Type::U32 => Val::U32(integer(json)?),
        Type::U64 => Val::U64(integer(json)?),
        Type::S8 => Val::S8(integer(json)?),
        Type::S16 => Val::S16(integer(json)?),
        Type::S32 => Val::S32(integer(json)?),
        Type::S64 => Val::S64(integer(json)?),
        Type::Float32 => Val::Float32(Some(json.as_f64()? as f32).filter(|it| it.is_finite())?),
        Type::Float64 => Val::Float64(json.as_f64()?),
        Type::Char => Val::Char(json.as_str()?.parse().ok()?),
        Type::String => Val::String(json.as_str()?.into()),
        Type::List(list) => Val::List(match list.ty() {
            Type::U8 => BASE64_STANDARD.decode(json.as_str()?).ok()?.into_iter().map(Val::U8).collect(),
            ty => json.as_array()?.iter().map(|item| to_wit(item, &ty)).collect::<Option<_>>()?,
        }),
        Type::Tuple(tuple) => {
            let items = json.as_array().filter(|items| items.len() == tuple.types().len())?;
            Val::Tuple(
                items.iter().zip(tuple.types()).map(|(item, ty)| to_wit(item, &ty)).collect::<Option<_>>()?,
            )
        }
        Type::Record(record) => {
            let object = json.as_object()?;
            let fields = record.fields().map(|field| {
                Some((field.name.into(), to_wit(object.get(field.name).unwrap_or(&Value::Null), &field.ty)?))
            });
            Val::Record(fields.collect::<Option<_>>()?)
        }
        Type::Enum(cases) => Val::Enum(cases.names().find(|name| json == name)?.into()),
        Type::Flags(flags) => {
            let flag = |given: &Value| flags.names().find(|name| given == name).map(Into::into);
            Val::Flags(json.as_array()?.iter().map(flag).collect::<Option<_>>()?)
        }
        Type::Option(_) if json.is_null() => Val::Option(None),
        Type::Option(option) => {
            let ty = option.ty();
            let some = if matches!(ty, Type::Option(_)) { json.get("some")? } else { json };
            Val::Option(Some(to_wit(some, &ty)?.into()))
        }
        Type::Variant(variant) => variant
            .cases()
            .find_map(|case| Some((case.name, payload(json, case.name, case.ty)?)))
            .map(|(name, payload)| Val::Variant(name.into(), payload))?,
        Type::Result(result) => Val::Result(
            payload(json, "ok", result.ok())
                .map(Ok)
                .or_else(|| payload(json, "err", result.err()).map(Err))?,
        ),
        _ => return None,
    })
}

/// What a case holds, if `json` is that case.
fn payload(json: &Value, case: &str, ty: Option<Type>) -> Option<Option<Box<Val>>> {
    let Some(ty) = ty else { return (json == case).then_some(None) };
    let given = json.as_object().filter(|object| object.len() == 1)?.get(case)?;
    Some(Some(to_wit(given, &ty)?.into()))
}

/// JSON Schema counts `2.0` as an integer.
fn integer<T: TryFrom<i128>>(json: &Value) -> Option<T> {
    let number = json.as_number()?;
    let whole = || number.as_f64().filter(|it| it.fract() == 0.0 && it.abs() < LARGEST_EXACT_FLOAT);
    number.as_i128().or_else(|| Some(whole()? as i128))?.try_into().ok()
}

fn to_json(value: Val, ty: &Type) -> Option<Value> {
    let case = |name: &str, payload: Option<Box<Val>>, ty: Option<Type>| match payload {
        Some(payload) => Some(tagged(name.into(), to_json(*payload, &ty?)?)),
        None => Some(name.into()),
    };
    Some(match (value, ty) {
        (Val::Bool(it), _) => it.into(),
        (Val::U8(it), _) => it.into(),
        (Val::U16(it), _) => it.into(),
        (Val::U32(it), _) => it.into(),
        (Val::U64(it), _) => it.into(),
        (Val::S8(it), _) => it.into(),
        (Val::S16(it), _) => it.into(),
        (Val::S32(it), _) => it.into(),
        (Val::S64(it), _) => it.into(),
        // Through its shortest decimal form, so that 0.1 stays 0.1.
        (Val::Float32(it), _) => serde_json::Number::from_f64(it.to_string().parse().ok()?)?.into(),
        (Val::Float64(it), _) => serde_json::Number::from_f64(it)?.into(),
        (Val::Char(it), _) => it.to_string().into(),
        (Val::String(it) | Val::Enum(it), _) => it.into(),
        (Val::Flags(names), _) => names.into(),
        (Val::List(items), Type::List(list)) => match list.ty() {
            Type::U8 => {
                let byte = |item| if let Val::U8(byte) = item { Some(byte) } else { None };
                BASE64_STANDARD.encode(items.into_iter().map(byte).collect::<Option<Vec<_>>>()?).into()
            }
            ty => items.into_iter().map(|item| to_json(item, &ty)).collect::<Option<_>>()?,
        },
        (Val::Tuple(items), Type::Tuple(tuple)) => items
            .into_iter()
            .zip(tuple.types())
            .map(|(item, ty)| to_json(item, &ty))
            .collect::<Option<_>>()?,
        (Val::Record(fields), Type::Record(record)) => {
            let fields = fields.into_iter().zip(record.fields());
            let fields = fields.map(|((name, value), field)| Some((name, to_json(value, &field.ty)?)));
            Value::Object(fields.collect::<Option<_>>()?)
        }
        (Val::Option(None), _) => Value::Null,
        (Val::Option(Some(some)), Type::Option(option)) => match option.ty() {
            ty @ Type::Option(_) => case("some", Some(some), Some(ty))?,
            ty => to_json(*some, &ty)?,
        },
        (Val::Variant(name, payload), Type::Variant(variant)) => {
            case(&name, payload, variant.cases().find(|case| case.name == name)?.ty)?
        }
        (Val::Result(Ok(payload)), Type::Result(result)) => case("ok", payload, result.ok())?,
        (Val::Result(Err(payload)), Type::Result(result)) => case("err", payload, result.err())?,
        _ => return None,
    })
}

fn tagged(name: String, value: Value) -> Value {
    Map::from_iter([(name, value)]).into()
}
