//! Derives the manifest from the types of `#[tool]` functions.

use std::any::TypeId;

use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, Transform};
use schemars::{JsonSchema, Schema};
use serde_json::{Map, Value, json};

use crate::paths::ACCESS;
use crate::typed::{Outcome, Tool};

/// The manifest of a component with these entries.
pub fn manifest(entries: &[Value]) -> String {
    json!({"version": 1, "tools": entries}).to_string()
}

/// One tool's entry in the manifest.
///
/// A call cannot be narrowed to a path inside another argument. Without `any_path`, such a tool's entry is a sentence
/// that says so, which Paperclip quotes when it refuses the manifest. A panic's message would not be shown.
pub fn entry<T: Tool>() -> Value {
    let (options, mut input) = (T::OPTIONS, schema::<T>(SchemaSettings::draft2020_12()));
    let (paths, any_path) = (take_path_arguments(&mut input), options.any_path == Some(true));
    if forget_paths(&mut input) && !any_path {
        let remedy = "make it a parameter, or use #[tool(any_path)]";
        return format!("{} has a path inside another argument: {remedy}", T::NAME).into();
    }
    let lines: Vec<_> = T::DOC_LINES.iter().map(|line| line.strip_prefix(' ').unwrap_or(line)).collect();
    json!({
        "name": T::NAME,
        "title": options.title,
        "description": lines.join("\n").trim(),
        "input_schema": input,
        "output_schema": output_schema::<<T::Outcome as Outcome>::Value>(),
        "read_only": options.read_only.unwrap_or(!any_path && paths.values().all(|access| access == "read")),
        "paths": (!any_path).then_some(paths),
        "destructive": options.destructive,
        "idempotent": options.idempotent,
    })
}

/// Not every client follows `$ref`, so only a recursive type gets one.
fn schema<T: JsonSchema>(mut settings: SchemaSettings) -> Schema {
    (settings.inline_subschemas, settings.meta_schema) = (true, None);
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    schema
}

/// A type that is only sometimes an object has none, since its results come in two shapes.
fn output_schema<T: JsonSchema + 'static>() -> Option<Schema> {
    let settings = || SchemaSettings::draft2020_12().for_serialize();
    let mut output = schema::<T>(settings());
    match output.get("type")? {
        kind if kind == "object" => {}
        Value::Array(kinds) if kinds.iter().any(|kind| kind == "object") => return None,
        _ if TypeId::of::<T>() == TypeId::of::<String>() => output = schema::<Text>(settings()),
        _ => output = schema::<Wrapped<T>>(settings()),
    }
    forget_paths(&mut output);
    Some(output)
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
struct Text {
    content: String,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
struct Wrapped<T> {
    result: T,
}

/// The access of each argument that is a path or a list of paths.
fn take_path_arguments(input: &mut Schema) -> Map<String, Value> {
    let take = |schema: &mut Value| schema.as_object_mut()?.remove(ACCESS);
    let arguments = input.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten();
    arguments
        .filter_map(|(name, schema)| {
            Some((name.clone(), take(schema).or_else(|| take(schema.get_mut("items")?))?))
        })
        .collect()
}

/// Makes every path a plain string, and says whether there was one.
fn forget_paths(schema: &mut Schema) -> bool {
    let mut found = false;
    RecursiveTransform(|part: &mut Schema| found |= part.remove(ACCESS).is_some()).transform(schema);
    found
}
