//! JSON Schema checks of arguments and results.

use std::sync::OnceLock;

use jsonschema::{Draft, PatternOptions, ValidationError, ValidationOptions, Validator};
use serde_json::Value;

const MOST_ERRORS_TOLD: usize = 3;
const LONGEST_ERROR: usize = 300;

/// A built-in tool's is compiled on first use, since a process seldom uses them all.
#[derive(Default)]
pub(super) struct Schema(OnceLock<Result<Validator, String>>);

impl Schema {
    /// For a schema from outside, whose faults must show when it is loaded.
    pub(super) fn compile(&self, schema: &Value) -> Result<(), String> {
        self.0.get_or_init(|| build(jsonschema::options(), schema)).as_ref().map(drop).map_err(String::clone)
    }

    pub(super) fn check(&self, schema: &Value, value: &Value) -> Result<(), String> {
        // The built-in schemas mean the same in every draft, and this one is the quickest to start up.
        let built_in = || build(jsonschema::options().with_draft(Draft::Draft7), schema);
        let validator = self.0.get_or_init(built_in).as_ref().map_err(String::clone)?;
        if validator.is_valid(value) {
            return Ok(());
        }
        let errors = validator.iter_errors(value).take(MOST_ERRORS_TOLD).map(|error| describe(&error));
        Err(errors.collect::<Vec<_>>().join("; "))
    }
}

/// No `$ref` is fetched, and no pattern can backtrack.
fn build(options: ValidationOptions, schema: &Value) -> Result<Validator, String> {
    options
        .offline()
        .with_pattern_options(PatternOptions::regex())
        .build(schema)
        .map_err(|error| describe(&error))
}

/// Names the place and leaves the value out, as it may be huge.
fn describe(error: &ValidationError) -> String {
    let place = match error.instance_path().as_str().trim_start_matches('/') {
        "" => "it".to_owned(),
        path => crate::error::quoted(path),
    };
    error.masked_with(place).to_string().chars().take(LONGEST_ERROR).collect()
}

/// Gives each absent property its default, in nested objects too.
pub(super) fn fill_defaults(schema: &Value, value: &mut Value) {
    match value {
        Value::Array(items) => {
            if let Some(schema) = schema.get("items") {
                items.iter_mut().for_each(|item| fill_defaults(schema, item));
            }
        }
        Value::Object(object) => {
            for (name, property) in schema.get("properties").and_then(Value::as_object).into_iter().flatten()
            {
                match (object.get_mut(name), property.get("default")) {
                    (Some(given), _) => fill_defaults(property, given),
                    // Generated schemas often give an optional string the default `null`, which it does not admit.
                    (None, None | Some(Value::Null)) => {}
                    (None, Some(default)) => drop(object.insert(name.clone(), default.clone())),
                }
            }
        }
        _ => {}
    }
}
