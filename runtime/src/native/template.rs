//! A command's arguments, some of which a call fills in. A planner's text is only ever one whole argument or value.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use crate::error::quoted;
use crate::tools::{Manifest, PathAccess, values_of};

pub(crate) struct Template(Vec<Word>);

enum Word {
    Fixed(String),
    /// `{name}`, or `--option={name}` with that prefix.
    Filled {
        prefix: String,
        name: String,
    },
}

impl Template {
    pub(crate) fn parse(words: &[String]) -> Self {
        let word = |word: &String| {
            let (prefix, last) = word.split_at(word.find('=').map_or(0, |equals| equals + 1));
            let is_option = prefix.chars().all(|it| it.is_ascii_alphanumeric() || "-_.=".contains(it));
            match braced(last).filter(|_| is_option) {
                Some(name) if is_name(name) => Word::Filled { prefix: prefix.into(), name: name.into() },
                Some(literal) if braced(literal).is_some_and(is_name) => {
                    Word::Fixed([prefix, literal].concat())
                }
                _ => Word::Fixed(word.clone()),
            }
        };
        Self(words.iter().map(word).collect())
    }

    /// If not, the call's arguments go to standard input.
    pub(crate) fn has_blanks(&self) -> bool {
        self.names().next().is_some()
    }

    /// For a command that has been given none: each blank, and each path, is a string that must be given.
    pub(crate) fn schema(&self, paths: Option<&BTreeMap<String, PathAccess>>) -> Value {
        let names = self.names().chain(paths.into_iter().flat_map(BTreeMap::keys));
        let properties: Map<_, _> = names.map(|name| (name.clone(), json!({"type": "string"}))).collect();
        let required: Vec<_> = properties.keys().collect();
        json!({"type": "object", "properties": properties, "required": required, "additionalProperties": !self.has_blanks()})
    }

    /// Refuses a template that would not do what it seems to say.
    pub(crate) fn check(&self, schema: &Value) -> Result<(), String> {
        let properties = schema.get("properties").and_then(Value::as_object);
        let mut previous: Option<&str> = None;
        for word in &self.0 {
            match word {
                Word::Fixed(text) => {
                    let is_inside = |name: &&String| {
                        let blank = format!("{{{name}}}");
                        *text != blank && text.match_indices(&blank).any(|(at, _)| !text[..at].ends_with('$'))
                    };
                    if let Some(name) = properties.into_iter().flat_map(Map::keys).find(is_inside) {
                        return Err(format!(
                            "`{{{name}}}` is inside the argument {}, where a planner's text could be taken for code; \
                             make it an argument of its own, or write `--option={{{name}}}`",
                            quoted(text)
                        ));
                    }
                }
                Word::Filled { prefix, name } => {
                    let Some(property) = properties.and_then(|all| all.get(name)) else {
                        return Err(format!(
                            "`{{{name}}}` is not among the `properties` of its `input_schema`; \
                             add it, or write `{{{{{name}}}}}` for the text itself"
                        ));
                    };
                    let required = schema.get("required").and_then(Value::as_array);
                    let is_there = property.get("default").is_some_and(|default| !default.is_null())
                        || required.is_some_and(|all| all.iter().any(|it| it == name));
                    if let Some(option) = previous.filter(|it| it.starts_with('-') && *it != "--")
                        && prefix.is_empty()
                        && !is_there
                    {
                        return Err(format!(
                            "without `{name}`, {} might take the next argument as its value; require `{name}`, \
                             give it a default, put `--` before it, or write `--option={{{name}}}`",
                            quoted(option)
                        ));
                    }
                }
            }
            previous = if let Word::Fixed(text) = word { Some(text) } else { None };
        }
        Ok(())
    }

    /// A list gives one argument for each element, and an absent value none.
    pub(crate) fn fill(
        &self,
        args: &Value,
        Manifest { paths, .. }: &Manifest,
    ) -> Result<Vec<String>, String> {
        let (mut filled, mut takes_options) = (Vec::new(), true);
        for word in &self.0 {
            let (prefix, name) = match word {
                Word::Filled { prefix, name } => (prefix, name),
                Word::Fixed(text) => {
                    takes_options &= text != "--";
                    filled.push(text.clone());
                    continue;
                }
            };
            for value in values_of(args, name) {
                let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
                let is_path = paths.as_ref().is_some_and(|paths| paths.contains_key(name));
                filled.push(match text.starts_with('-') && prefix.is_empty() {
                    _ if text.contains('\0') => return Err(format!("`{name}` cannot hold a NUL character")),
                    true if is_path => format!("./{text}"),
                    true if takes_options => {
                        return Err(format!(
                            "`{name}` cannot start with `-`, as the command would take it for an option"
                        ));
                    }
                    _ => format!("{prefix}{text}"),
                });
            }
        }
        Ok(filled)
    }

    fn names(&self) -> impl Iterator<Item = &String> {
        self.0.iter().filter_map(|word| if let Word::Filled { name, .. } = word { Some(name) } else { None })
    }
}

fn braced(text: &str) -> Option<&str> {
    text.strip_prefix('{')?.strip_suffix('}')
}

fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text.chars().all(crate::tools::is_name_character)
}
