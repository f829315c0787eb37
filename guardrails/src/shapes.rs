//! The shapes that a value can take in YAML, each keeping its place in the file.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Deserializer, Error, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;

use crate::error::Fault;
use crate::yaml::BLANK;

/// A field that may be left out but not left blank, which `Option` would read as left out.
pub struct Field<T>(pub Option<Spanned<T>>);

impl<T> Default for Field<T> {
    fn default() -> Self {
        Field(None)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Field<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Spanned { value, referenced, defined } = Spanned::<Option<T>>::deserialize(deserializer)?;
        let value = value.ok_or_else(|| D::Error::custom(BLANK))?;
        Ok(Field(Some(Spanned::new(value, referenced, defined))))
    }
}

impl<T: JsonSchema> JsonSchema for Field<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<T>()
    }
}

/// One text, or a list of them.
pub(crate) type Texts = Shorthand<String, NoMap>;

/// The items of a list that must have some.
pub(crate) fn items(texts: Spanned<Texts>) -> Result<Vec<Spanned<String>>, Fault> {
    match texts.value {
        Shorthand::One(ref text) if text.contains(", ") => {
            Err(Fault::at(&texts, format!("`{text}` is read as one item; put `[` and `]` around a list")))
        }
        Shorthand::One(text) => Ok(vec![Spanned::new(text, texts.referenced, texts.defined)]),
        Shorthand::List(list) if !list.is_empty() => Ok(list),
        _ => Err(Fault::at(&texts, EMPTY_LIST)),
    }
}

pub(crate) const EMPTY_LIST: &str = "an empty list matches nothing; add an item, or remove the rule";

/// A value in any of YAML's three shapes. Serde's untagged enums would lose the locations.
pub(crate) enum Shorthand<T, M> {
    One(T),
    List(Vec<Spanned<T>>),
    Map(M),
}

/// Refuses the map shape of a [`Shorthand`].
pub(crate) enum NoMap {}

impl<'de> Deserialize<'de> for NoMap {
    fn deserialize<D: Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
        Err(D::Error::custom("expected text or a list; put quotes around text that starts with `{`"))
    }
}

impl<'de, T: Deserialize<'de>, M: Deserialize<'de>> Deserialize<'de> for Shorthand<T, M> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ShorthandVisitor(PhantomData))
    }
}

struct ShorthandVisitor<T, M>(PhantomData<(T, M)>);

macro_rules! visit_scalars {
    ($($method:ident: $scalar:ty),*) => {$(
        fn $method<E: Error>(self, value: $scalar) -> Result<Self::Value, E> {
            T::deserialize(value.into_deserializer()).map(Shorthand::One)
        }
    )*};
}

impl<'de, T: Deserialize<'de>, M: Deserialize<'de>> Visitor<'de> for ShorthandVisitor<T, M> {
    type Value = Shorthand<T, M>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value or a list")
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E: Error>(self) -> Result<Self::Value, E> {
        Err(E::custom(BLANK))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(list)).map(Shorthand::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        M::deserialize(MapAccessDeserializer::new(map)).map(Shorthand::Map)
    }
}

/// The entries of a map, in the order written.
pub(crate) struct Entries<T>(pub Vec<(Spanned<String>, Spanned<T>)>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Entries<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Entries(Vec::new()))
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for Entries<T> {
    type Value = Entries<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map from names to values")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}
