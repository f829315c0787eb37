//! What `#[tool]` makes of a function.
#![cfg(feature = "derive")]
#![allow(clippy::indexing_slicing, reason = "a test fails by panicking")]

use paperclip_tool::typed::{Tool, call, entry};
use paperclip_tool::{Output, ReadPath, ReadWritePath, Result, WritePath, export_tools, tool};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

type Sources = Vec<ReadPath>;

#[derive(Serialize, Deserialize, JsonSchema)]
struct Place {
    path: WritePath,
}

/// Joins files.
///
/// Keeps their order.
#[tool(name = "join-files", title = "Join", destructive = false, idempotent)]
fn join(
    /// What to join.
    sources: Sources,
    #[serde(rename = "logTo")] log: Option<ReadWritePath>,
    #[serde(flatten)] place: Place,
    #[serde(default)] r#loop: bool,
) -> Result<Place> {
    if sources.is_empty() || log.is_some() || r#loop {
        return Err("Nothing to join.".into());
    }
    Ok(place)
}

/// Reads a number.
#[tool]
fn number(text: String) -> Result<i8> {
    Ok(text.parse()?)
}

/// Names a file.
#[tool]
fn name(path: ReadPath) -> std::io::Result<String> {
    Ok(path.0)
}

/// Picks the first.
#[tool]
fn first(places: Vec<Place>) -> Result<Option<Place>> {
    Ok(places.into_iter().next())
}

/// Picks the first, wherever it is.
#[tool(any_path)]
fn anywhere(places: Vec<Place>) -> Result<Option<Place>> {
    first(places)
}

export_tools!(join, number, name, anywhere);

fn answer<T: Tool>(args: Value) -> String {
    match call::<T>(&args.to_string()) {
        Ok(Output::Text(text)) => format!("text {text}"),
        Ok(Output::Json(json)) => json,
        Err(error) => format!("error {}", error.0),
    }
}

#[test]
fn the_manifest_follows_from_the_function() {
    let place = json!({"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]});
    let expected = json!({
        "name": "join-files",
        "title": "Join",
        "description": "Joins files.\n\nKeeps their order.",
        "input_schema": {
            "type": "object",
            "properties": {
                "sources": {"type": "array", "items": {"type": "string"}, "description": "What to join."},
                "logTo": {"type": ["string", "null"]},
                "path": {"type": "string"},
                "loop": {"type": "boolean", "default": false},
            },
            "required": ["sources", "path"],
            "additionalProperties": false,
        },
        "output_schema": place,
        "paths": {"sources": "read", "logTo": "read-write", "path": "write"},
        "read_only": false,
        "destructive": false,
        "idempotent": true,
    });
    assert_eq!(entry::<join>(), expected);
}

#[test]
fn a_tool_asks_for_no_more_than_its_arguments_name() {
    let needs = |entry: Value| json!([entry["paths"], entry["read_only"]]);
    assert_eq!(needs(entry::<number>()), json!([{}, true]));
    assert_eq!(needs(entry::<name>()), json!([{"path": "read"}, true]));
    assert_eq!(needs(entry::<anywhere>()), json!([null, false]));
}

#[test]
fn a_path_that_a_call_cannot_be_narrowed_to_is_refused() {
    assert!(entry::<first>().as_str().unwrap().starts_with("first has a path inside another argument"));
}

#[test]
fn every_result_is_an_object_of_the_shape_that_its_schema_gives() {
    assert_eq!(answer::<join>(json!({"sources": ["a"], "path": "b"})), r#"{"path":"b"}"#);
    assert_eq!(answer::<name>(json!({"path": "a"})), "text a");
    assert_eq!(entry::<name>()["output_schema"]["properties"], json!({"content": {"type": "string"}}));
    assert_eq!(answer::<number>(json!({"text": "7"})), r#"{"result":7}"#);
    assert_eq!(entry::<number>()["output_schema"]["properties"]["result"]["type"], "integer");
    assert_eq!(answer::<anywhere>(json!({"places": []})), r#"{"result":null}"#);
    assert_eq!(entry::<anywhere>()["output_schema"], Value::Null);
}

#[test]
fn an_error_is_its_sentence() {
    assert_eq!(answer::<number>(json!({"text": "x"})), "error invalid digit found in string");
    assert_eq!(answer::<join>(json!({"sources": [], "path": "b"})), "error Nothing to join.");
    assert!(answer::<number>(json!({"text": "1", "more": 1})).contains("unknown field `more`"));
}
