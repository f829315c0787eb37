//! JSON Schema checks of arguments and results.

use std::sync::OnceLock;

use jsonschema::{Draft, PatternOptions, ValidationError, ValidationOptions, Validator};
use serde_json::Value;

const MOST_ERRORS_TOLD: usize = 3;
const LONGEST_ERROR: usize = 300;

/// Compiled on first use, since a process seldom uses them all.
#[derive(Default)]
pub(super) struct Schema {
    compiled: OnceLock<Result<Validator, String>>,
    is_built_in: bool,
}

impl Schema {
    pub(super) fn built_in() -> Self {
        Self { is_built_in: true, ..Self::default() }
    }

    pub(super) fn compile(&self, schema: &Value) -> Result<&Validator, String> {
        let compile = || {
            if self.is_built_in {
                // These mean the same in every draft, and this one is the quickest to start up.
                return build(jsonschema::options().with_draft(Draft::Draft7), schema);
            }
            build(jsonschema::options(), schema)
        };
        self.compiled.get_or_init(compile).as_ref().map_err(String::clone)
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
