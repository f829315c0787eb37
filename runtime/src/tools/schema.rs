//! JSON Schema checks of arguments and results.

use std::sync::OnceLock;

use jsonschema::{PatternOptions, ValidationError, Validator};
use serde_json::Value;

const MOST_ERRORS_TOLD: usize = 3;
const LONGEST_ERROR: usize = 300;

/// Compiled on first use, since a process seldom uses every built-in tool.
#[derive(Default)]
pub(super) struct Schema(OnceLock<Result<Validator, String>>);

impl Schema {
    pub(super) fn compile(&self, schema: &Value) -> Result<&Validator, String> {
        // No `$ref` is fetched, and no pattern can backtrack.
        let options = || jsonschema::options().offline().with_pattern_options(PatternOptions::regex());
        let compiled = self.0.get_or_init(|| options().build(schema).map_err(|error| describe(&error)));
        compiled.as_ref().map_err(String::clone)
    }

    pub(super) fn check(&self, schema: &Value, value: &Value) -> Result<(), String> {
        let validator = self.compile(schema)?;
        if validator.is_valid(value) {
            return Ok(());
        }
        let errors = validator.iter_errors(value).take(MOST_ERRORS_TOLD).map(|error| describe(&error));
        Err(errors.collect::<Vec<_>>().join("; "))
    }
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
