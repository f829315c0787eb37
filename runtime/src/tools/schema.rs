//! JSON Schema checks of arguments and results.

mod cost;

use std::sync::OnceLock;

use jsonschema::{Draft, PatternOptions, Regex, ValidationError, ValidationOptions, Validator};
use serde_json::Value;

const MOST_ERRORS_TOLD: usize = 3;
const LONGEST_ERROR: usize = 300;
/// In the units of `cost::size`, each of which may take 128 bytes.
const ROOM_FOR_DEFAULTS: usize = 1 << 17;

/// Compiled on first use, since a process seldom uses them all.
#[derive(Default)]
pub(super) struct Schema {
    compiled: OnceLock<Result<Validator, String>>,
    author: Author,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Author {
    Paperclip,
    Embedder,
    /// A component, or a configuration that may have come with a repository.
    #[default]
    Stranger,
}

impl Schema {
    pub(super) fn by(author: Author) -> Self {
        Self { author, ..Self::default() }
    }

    pub(super) fn compile(&self, schema: &Value) -> Result<&Validator, String> {
        let compile = || match self.author {
            // These mean the same in every draft, and this one is the quickest to start up.
            Author::Paperclip => {
                build(jsonschema::options().with_draft(Draft::Draft7), PatternOptions::regex(), schema)
            }
            Author::Embedder => build(jsonschema::options(), PatternOptions::regex(), schema),
            Author::Stranger => {
                cost::check_references(schema)?;
                let bytes = cost::bytes_per_pattern(schema)?;
                build(
                    jsonschema::options(),
                    PatternOptions::regex().size_limit(bytes).dfa_size_limit(bytes),
                    schema,
                )
            }
        };
        self.compiled.get_or_init(compile).as_ref().map_err(String::clone)
    }

    /// Fills in the defaults, and checks the result.
    pub(super) fn complete(&self, schema: &Value, value: &mut Value) -> Result<(), String> {
        self.check_cost(schema, value)?;
        let mut room = ROOM_FOR_DEFAULTS;
        fill_defaults(schema, value, &mut room).ok_or("the schema's defaults would make it too large")?;
        self.check(schema, value)
    }

    pub(super) fn check(&self, schema: &Value, value: &Value) -> Result<(), String> {
        let validator = self.compile(schema)?;
        let steps = self.check_cost(schema, value)?;
        if validator.is_valid(value) {
            return Ok(());
        } else if !cost::may_list_errors(schema, value, steps) {
            return Err("it is too large to say where".into());
        }
        let errors = validator.iter_errors(value).take(MOST_ERRORS_TOLD).map(|error| describe(&error));
        Err(errors.collect::<Vec<_>>().join("; "))
    }

    fn check_cost(&self, schema: &Value, value: &Value) -> Result<usize, String> {
        if self.author == Author::Stranger { cost::check(schema, value) } else { Ok(0) }
    }
}

/// No `$ref` is fetched, and no pattern can backtrack.
fn build(
    options: ValidationOptions,
    patterns: PatternOptions<Regex>,
    schema: &Value,
) -> Result<Validator, String> {
    options.offline().with_pattern_options(patterns).build(schema).map_err(|error| describe(&error))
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
fn fill_defaults(schema: &Value, value: &mut Value, room: &mut usize) -> Option<()> {
    match value {
        Value::Array(items) => {
            if let Some(schema) = schema.get("items") {
                items.iter_mut().try_for_each(|item| fill_defaults(schema, item, room))?;
            }
        }
        Value::Object(object) => {
            for (name, property) in schema.get("properties").and_then(Value::as_object).into_iter().flatten()
            {
                match (object.get_mut(name), property.get("default")) {
                    (Some(given), _) => fill_defaults(property, given, room)?,
                    // Generated schemas often give an optional string the default `null`, which it does not admit.
                    (None, None | Some(Value::Null)) => {}
                    (None, Some(default)) => {
                        *room = room.checked_sub(cost::size(default) + 1 + name.len() / 16)?;
                        object.insert(name.clone(), default.clone());
                    }
                }
            }
        }
        _ => {}
    }
    Some(())
}
