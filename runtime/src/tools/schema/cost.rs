//! Bounds the work of checking a value against a hostile schema, which `$ref` can make exponential.
//!
//! The validator cannot be stopped, so the steps that it could take are counted first, as if every branch were tried.

use std::collections::{HashMap, HashSet};
use std::ptr;

use serde_json::{Map, Value};

use crate::error::quoted;

const FREE_STEPS: usize = 1 << 20;
const STEPS_PER_PART: usize = 64;
/// How many bytes of text, or words of a keyword's list, count as one step.
const PER_STEP: usize = 16;
const DEEPEST: usize = 400;
/// About 64 MiB of errors, each of which may hold a copy of the schema and a path as long as the value.
const ROOM_FOR_ERRORS: usize = 1 << 22;
const MOST_PATTERNS: usize = 1000;
const BYTES_FOR_PATTERNS: usize = 32 << 20;

/// Refuses references that the count could not follow as the validator does.
pub(super) fn check_references(root: &Value) -> Result<(), String> {
    let schemas = schemas(root);
    let places: HashSet<_> = schemas.iter().copied().map(ptr::from_ref).collect();
    for schema in schemas {
        for (keyword, value) in schema.as_object().into_iter().flatten() {
            let Some(text) = value.as_str() else { continue };
            let is_plain = match keyword.as_str() {
                // A reference into a `default` would make a schema of what was not looked at.
                "$ref" => target(root, text).is_some_and(|target| places.contains(&ptr::from_ref(target))),
                "$id" => ptr::eq(schema, root),
                // There, `id` is what `$id` is now.
                "$schema" => !text.contains("draft-04"),
                "$dynamicRef" | "$recursiveRef" => false,
                _ => true,
            };
            if !is_plain {
                return Err(format!(
                    "`{keyword}` cannot be {} here; use draft 6 or later, and only references like `#/$defs/name`",
                    quoted(text)
                ));
            }
        }
    }
    Ok(())
}

/// How large each of a schema's patterns may compile, since a few bytes can stand for megabytes.
pub(super) fn bytes_per_pattern(root: &Value) -> Result<usize, String> {
    let mut patterns = 0;
    for schema in schemas(root) {
        patterns += usize::from(schema.get("pattern").is_some_and(Value::is_string));
        patterns += schema.get("patternProperties").map_or(0, |all| parts(all).count());
    }
    match patterns {
        ..=MOST_PATTERNS => Ok(BYTES_FOR_PATTERNS / patterns.max(4)),
        _ => Err(format!("it has over {MOST_PATTERNS} patterns")),
    }
}

/// All that could be a schema. That leaves out what is known to be data, and the maps from names to schemas.
fn schemas(root: &Value) -> Vec<&Value> {
    let (mut pending, mut found) = (vec![root], Vec::new());
    while let Some(schema) = pending.pop() {
        found.push(schema);
        pending.extend(schema.as_array().into_iter().flatten());
        for (keyword, inner) in schema.as_object().into_iter().flatten() {
            match keyword.as_str() {
                "const" | "default" | "enum" | "examples" => {}
                "$defs" | "definitions" | "dependencies" | "dependentSchemas" | "patternProperties"
                | "properties" => pending.extend(parts(inner)),
                _ => pending.push(inner),
            }
        }
    }
    found
}

/// Refuses a check whose work is out of proportion to the value, and otherwise gives its steps.
pub(super) fn check(root: &Value, value: &Value) -> Result<usize, String> {
    let within = |steps| {
        let mut count = Count { root, steps, depth: 0, enums: HashMap::new() };
        count.visit(root, value).map(|()| steps - count.steps)
    };
    let steps = within(FREE_STEPS).or_else(|| within(FREE_STEPS + STEPS_PER_PART * size(value)));
    steps.ok_or_else(|| "checking it against the schema would take too long".into())
}

/// The validator makes every error before it gives the first, and each step may be one.
pub(super) fn may_list_errors(root: &Value, value: &Value, steps: usize) -> bool {
    steps.saturating_mul(size(root) + size(value) + PER_STEP) <= ROOM_FOR_ERRORS
}

struct Count<'a> {
    root: &'a Value,
    steps: usize,
    depth: usize,
    enums: HashMap<*const Value, Choices>,
}

/// An `enum`. The validator has an index of one that holds only strings or only integers, beside any null.
#[derive(Clone, Copy)]
enum Choices {
    Strings,
    /// With the steps that it takes to try each.
    Integers(usize),
    Mixed(usize),
}

impl Count<'_> {
    /// `schema` may also be a list of schemas, which all apply to the value.
    fn visit(&mut self, schema: &Value, value: &Value) -> Option<()> {
        self.spend(1)?;
        self.depth = Some(self.depth + 1).filter(|depth| *depth < DEEPEST)?;
        match schema {
            Value::Array(all) => all.iter().try_for_each(|schema| self.visit(schema, value))?,
            Value::Object(keywords) => {
                self.keywords(keywords, value)?;
                // To learn what the others have evaluated, these evaluate them again.
                if keywords.keys().any(|keyword| keyword.starts_with("unevaluated")) {
                    self.keywords(keywords, value)?;
                }
            }
            _ => {}
        }
        self.depth -= 1;
        Some(())
    }

    fn keywords(&mut self, keywords: &Map<String, Value>, value: &Value) -> Option<()> {
        self.spend(keywords.len() / PER_STEP)?;
        keywords.iter().try_for_each(|(keyword, inner)| match (keyword.as_str(), value) {
            ("$ref", _) => {
                let reference = inner.as_str()?;
                self.spend(reference.len() / PER_STEP)?;
                self.visit(target(self.root, reference)?, value)
            }
            ("allOf" | "anyOf" | "oneOf" | "not" | "if" | "then" | "else", _) => self.visit(inner, value),
            ("dependentSchemas" | "dependencies", _) => parts(inner).try_for_each(|it| self.visit(it, value)),
            ("properties", Value::Object(fields)) => {
                self.spend(fields.len() + parts(inner).count() / PER_STEP)?;
                fields.iter().try_for_each(|(name, field)| {
                    inner.get(name).map_or(Some(()), |it| self.visit(it, field))
                })
            }
            ("patternProperties", Value::Object(fields)) => parts(inner).try_for_each(|schema| {
                self.spend(1 + fields.keys().map(String::len).sum::<usize>() / PER_STEP)?;
                fields.values().try_for_each(|field| self.visit(schema, field))
            }),
            ("propertyNames", Value::Object(fields)) => {
                fields.keys().try_for_each(|name| self.visit(inner, &name.as_str().into()))
            }
            ("prefixItems" | "items", Value::Array(items)) if inner.is_array() => {
                parts(inner).zip(items).try_for_each(|(schema, item)| self.visit(schema, item))
            }
            ("additionalProperties" | "unevaluatedProperties", Value::Object(_))
            | ("items" | "additionalItems" | "unevaluatedItems" | "contains", Value::Array(_)) => {
                parts(value).try_for_each(|part| self.visit(inner, part))
            }
            ("enum", _) => {
                let steps = match self.enums.entry(inner).or_insert_with(|| Choices::of(inner)) {
                    Choices::Strings => value.as_str().map_or(0, str::len) / PER_STEP,
                    Choices::Integers(_) if value.is_i64() || !value.is_number() => 1,
                    Choices::Integers(steps) | Choices::Mixed(steps) => *steps,
                };
                self.spend(steps)
            }
            ("const" | "required" | "dependentRequired", _) => self.spend(size(inner) / PER_STEP),
            ("uniqueItems", Value::Array(_))
            | (
                "pattern" | "format" | "minLength" | "maxLength" | "contentEncoding" | "contentMediaType",
                Value::String(_),
            ) => self.spend(size(value)),
            _ => Some(()),
        })
    }

    fn spend(&mut self, steps: usize) -> Option<()> {
        self.steps = self.steps.checked_sub(steps)?;
        Some(())
    }
}

impl Choices {
    fn of(list: &Value) -> Self {
        let all = |is_such: fn(&Value) -> bool| parts(list).all(|choice| choice.is_null() || is_such(choice));
        match size(list) / PER_STEP {
            _ if all(Value::is_string) => Self::Strings,
            steps if all(Value::is_i64) => Self::Integers(steps),
            steps => Self::Mixed(steps),
        }
    }
}

fn target<'a>(root: &'a Value, reference: &str) -> Option<&'a Value> {
    root.pointer(reference.strip_prefix('#').filter(|pointer| !pointer.contains('%'))?)
}

fn parts(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(Map::values))
}

/// One for each of its parts, and more for long text and long names.
pub(super) fn size(value: &Value) -> usize {
    let names = value.as_object().into_iter().flat_map(Map::keys).map(String::len).sum::<usize>();
    1 + (value.as_str().map_or(0, str::len) + names) / PER_STEP + parts(value).map(size).sum::<usize>()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn keywords_count_only_where_they_are_part_of_a_schema() {
        let odd = json!({"$id": "urn:a", "$ref": "elsewhere.json"});
        for (property, is_accepted) in [
            (json!({"default": odd, "const": odd, "enum": [odd], "examples": [{"in": odd}]}), true),
            (json!({"properties": {"$id": {"type": "string"}}}), true),
            (json!({"$defs": {"default": {}}, "$ref": "#/properties/a/$defs/default"}), true),
            (json!({"properties": {"default": {"$id": "urn:a"}}}), false),
            (json!({"$defs": {"enum": {"$id": "urn:a"}}}), false),
            (json!({"allOf": [{"unknown": {"$id": "urn:a"}}]}), false),
            (json!({"default": {"not": odd}, "$ref": "#/properties/a/default"}), false),
        ] {
            let schema = json!({"properties": {"a": property}});
            assert_eq!(check_references(&schema).is_ok(), is_accepted, "{schema}");
        }
    }

    #[test]
    fn a_large_enum_is_cheap_only_where_the_validator_has_an_index_of_it() {
        let of = |choice: fn(u32) -> Value| (0..20_000).map(choice).chain([Value::Null]).collect::<Value>();
        for (choices, item, is_accepted) in [
            (of(|n| json!(format!("code-{n}"))), json!("code-19999"), true),
            (of(|n| json!(n)), json!(19_999), true),
            (of(|n| json!(n)), json!(19_999.0), false),
            (of(|n| json!([n])), json!([19_999]), false),
        ] {
            let checked = check(&json!({"items": {"enum": choices}}), &json!(vec![&item; 20_000]));
            assert_eq!(checked.is_ok(), is_accepted, "{item}");
        }
    }
}
