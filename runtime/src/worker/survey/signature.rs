//! The JSON Schemas of a WIT function. `worker/values.rs` converts the values that they describe.

use serde_json::{Map, Value, json};
use wasmparser::PrimitiveValType as Primitive;
use wasmparser::component_types::{ComponentDefinedType as Defined, ComponentFuncType, ComponentValType};
use wasmparser::types::Types;

const DEEPEST: usize = 16;
/// A type may name another many times, so a small file can stand for a huge schema.
const LARGEST_SCHEMAS: usize = 256 << 10;
const COST_OF_A_TYPE: usize = 64;

/// Why a function cannot be a tool.
type Reason = &'static str;

/// The schemas of its arguments and of its result.
pub(super) fn schemas(types: &Types, function: &ComponentFuncType) -> Result<(Value, Value), Reason> {
    if function.async_ {
        return Err("it is async, which needs WASI 0.3");
    }
    let mut writer = Writer { types, room: LARGEST_SCHEMAS, depth: 0 };
    let input = writer.object(function.params.iter().map(|(name, ty)| (name.as_str(), *ty)))?;
    let success = match function.result.map(|ty| resolve(types, ty)) {
        Some(Ok(Defined::Result { ok, err, .. })) => {
            err.map(|ty| writer.schema(ty)).transpose().map(|_| *ok)?
        }
        _ => function.result,
    };
    let output = match success.map(|ty| (ty, resolve(types, ty))) {
        Some((ty, Ok(Defined::Record(_)))) => writer.schema(ty)?,
        Some((ty, Err(Primitive::String))) => only("content", writer.schema(ty)?),
        Some((ty, _)) => only("result", writer.schema(ty)?),
        None => writer.object(std::iter::empty())?,
    };
    Ok((input, output))
}

/// Whether the two are as the `tool` world has them.
pub(super) fn are_ours(types: &Types, describe: &ComponentFuncType, call: &ComponentFuncType) -> bool {
    let is_text = |ty: Option<ComponentValType>| {
        ty.is_some_and(|ty| matches!(resolve(types, ty), Err(Primitive::String)))
    };
    let Some(Ok(Defined::Result { ok: Some(ok), err, .. })) = call.result.map(|ty| resolve(types, ty)) else {
        return false;
    };
    let Ok(Defined::Variant(output)) = resolve(types, *ok) else { return false };
    let cases = output.cases.iter().map(|(name, case)| (name.as_str(), is_text(case.ty)));
    cases.eq([("text", true), ("json", true)])
        && call.params.iter().map(|(_, ty)| is_text(Some(*ty))).eq([true, true])
        && is_text(*err)
        && is_text(describe.result)
}

/// A compound type, or else a primitive one.
fn resolve(types: &Types, ty: ComponentValType) -> Result<&Defined, Primitive> {
    match ty {
        ComponentValType::Primitive(primitive) => Err(primitive),
        ComponentValType::Type(id) => match &types[id] {
            Defined::Primitive(primitive) => Err(*primitive),
            defined => Ok(defined),
        },
    }
}

struct Writer<'a> {
    types: &'a Types,
    /// Roughly the bytes that the schemas may still take.
    room: usize,
    depth: usize,
}

impl Writer<'_> {
    fn schema(&mut self, ty: ComponentValType) -> Result<Value, Reason> {
        self.spend(COST_OF_A_TYPE)?;
        if self.depth == DEEPEST {
            return Err("its types are nested more than 16 deep");
        }
        self.depth += 1;
        let schema = resolve(self.types, ty).map_or_else(primitive, |defined| self.compound(defined));
        self.depth -= 1;
        schema
    }

    fn compound(&mut self, defined: &Defined) -> Result<Value, Reason> {
        Ok(match defined {
            Defined::Primitive(it) => primitive(*it)?,
            Defined::Record(record) => {
                self.object(record.fields.iter().map(|(name, ty)| (name.as_str(), *ty)))?
            }
            Defined::Variant(variant) => {
                self.cases(variant.cases.iter().map(|(name, case)| (name.as_str(), case.ty)))?
            }
            Defined::Result { ok, err, .. } => self.cases([("ok", *ok), ("err", *err)].into_iter())?,
            Defined::Enum(names) => self.one_of(names.iter().map(|name| name.as_str()))?,
            Defined::Flags(names) => {
                let items = self.one_of(names.iter().map(|name| name.as_str()))?;
                json!({"type": "array", "items": items, "uniqueItems": true})
            }
            Defined::List { element, .. } if matches!(resolve(self.types, *element), Err(Primitive::U8)) => {
                json!({"type": "string", "contentEncoding": "base64"})
            }
            Defined::List { element, .. } => json!({"type": "array", "items": self.schema(*element)?}),
            Defined::Tuple(tuple) => {
                let items = tuple.types.iter().map(|ty| self.schema(*ty)).collect::<Result<Vec<_>, _>>()?;
                json!({"type": "array", "minItems": items.len(), "maxItems": items.len(), "prefixItems": items})
            }
            Defined::Option { ty, .. } => {
                let some = self.schema(*ty)?;
                json!({"anyOf": [if self.is_option(*ty) { only("some", some) } else { some }, {"type": "null"}]})
            }
            Defined::Own(_) | Defined::Borrow(_) => {
                return Err("it uses a resource, which JSON cannot carry");
            }
            Defined::Future { .. } | Defined::Stream { .. } => {
                return Err("it uses a stream or a future, which JSON cannot carry");
            }
            Defined::Map { .. } | Defined::FixedLengthList { .. } => return Err(TOO_NEW),
        })
    }

    fn object<'n>(
        &mut self,
        fields: impl Iterator<Item = (&'n str, ComponentValType)>,
    ) -> Result<Value, Reason> {
        let (mut properties, mut required) = (Map::new(), Vec::new());
        for (name, ty) in fields {
            self.spend(name.len() * 2)?;
            properties.insert(name.into(), self.schema(ty)?);
            required.extend((!self.is_option(ty)).then_some(name));
        }
        Ok(
            json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false}),
        )
    }

    fn cases<'n>(
        &mut self,
        cases: impl Iterator<Item = (&'n str, Option<ComponentValType>)>,
    ) -> Result<Value, Reason> {
        let mut each = Vec::new();
        for (name, payload) in cases {
            self.spend(COST_OF_A_TYPE + name.len() * 2)?;
            each.push(match payload {
                Some(ty) => only(name, self.schema(ty)?),
                None => json!({"type": "string", "enum": [name]}),
            });
        }
        Ok(json!({ "anyOf": each }))
    }

    fn one_of<'n>(&mut self, names: impl Iterator<Item = &'n str>) -> Result<Value, Reason> {
        let names: Vec<_> = names.collect();
        self.spend(names.iter().map(|name| name.len() + r#""","#.len()).sum())?;
        Ok(json!({"type": "string", "enum": names}))
    }

    fn is_option(&self, ty: ComponentValType) -> bool {
        matches!(resolve(self.types, ty), Ok(Defined::Option { .. }))
    }

    fn spend(&mut self, bytes: usize) -> Result<(), Reason> {
        self.room = self.room.checked_sub(bytes).ok_or("its schemas would be larger than 256 KiB")?;
        Ok(())
    }
}

const TOO_NEW: Reason = "it uses a type that is newer than WASI 0.2";

fn primitive(ty: Primitive) -> Result<Value, Reason> {
    let integer = |least: i64, most: u64| json!({"type": "integer", "minimum": least, "maximum": most});
    Ok(match ty {
        Primitive::Bool => json!({"type": "boolean"}),
        Primitive::U8 => integer(0, u8::MAX.into()),
        Primitive::U16 => integer(0, u16::MAX.into()),
        Primitive::U32 => integer(0, u32::MAX.into()),
        Primitive::U64 => integer(0, u64::MAX),
        Primitive::S8 => integer(i8::MIN.into(), i8::MAX as u64),
        Primitive::S16 => integer(i16::MIN.into(), i16::MAX as u64),
        Primitive::S32 => integer(i32::MIN.into(), i32::MAX as u64),
        Primitive::S64 => integer(i64::MIN, i64::MAX as u64),
        Primitive::F32 | Primitive::F64 => json!({"type": "number"}),
        Primitive::Char => json!({"type": "string", "minLength": 1, "maxLength": 1}),
        Primitive::String => json!({"type": "string"}),
        Primitive::ErrorContext => return Err(TOO_NEW),
    })
}

/// An object with this one field.
fn only(name: &str, schema: Value) -> Value {
    json!({"type": "object", "properties": {name: schema}, "required": [name], "additionalProperties": false})
}
