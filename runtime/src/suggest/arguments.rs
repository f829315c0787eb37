//! Which arguments a suggested rule may quote, and the matchers for them.

use std::collections::BTreeMap;

use paperclip_guardrails::{History, Policy};
use serde_json::Value;

use super::text;
use crate::error::Error;
use crate::gate::Inspection;
use crate::replay::log::LoggedCall;
use crate::replay::touches::elements;
use crate::tools::Manifest;

/// Past this many values, numbers become a range and text is left free.
const MOST_VALUES: usize = 4;
const LONGEST_QUOTED: usize = 64;
/// Letters and digits that run on for this long are more likely a key than a word.
const LONGEST_WORD: usize = 19;
/// An argument whose name has one of these in it is never quoted.
#[rustfmt::skip]
const PRIVATE_NAMES: [&str; 20] = [
    "auth", "body", "card", "code", "content", "cookie", "credential", "cvv", "data", "header", "key", "message",
    "otp", "pass", "pattern", "pin", "query", "secret", "text", "token",
];
const FINDS_SECRETS: &str =
    "{ version: 1, rules: [{ id: secrets, effect: block, result: { secrets: true } }] }";

pub(super) struct Arguments {
    finds_secrets: Policy,
}

impl Arguments {
    pub(super) fn new(inspection: &Inspection) -> Result<Self, Error> {
        Ok(Self { finds_secrets: super::load(inspection, FINDS_SECRETS.into())? })
    }

    /// The values of each argument that is no path, and is plain enough to be copied into a policy.
    pub(super) fn quotable<'a>(
        &self,
        manifest: &'a Manifest,
        call: &'a LoggedCall,
    ) -> BTreeMap<&'a str, &'a [Value]> {
        let quotable = |(name, schema): (&'a String, &Value)| {
            let values = elements(call.observed.args.get(name)?);
            let is_public = schema.get("enum").is_some()
                || values.iter().all(Value::is_boolean)
                || !PRIVATE_NAMES.iter().any(|word| name.to_lowercase().contains(word));
            let can_be_named = !name.is_empty() && !name.contains('.') && !is_path(manifest, name);
            (is_public
                && can_be_named
                && !values.is_empty()
                && values.iter().all(|value| self.is_plain(call, value)))
            .then_some((name.as_str(), values))
        };
        declared(manifest).filter_map(quotable).collect()
    }

    /// Whether a value from this call is short, and looks like no secret. A URL's query or user name may hold one.
    pub(super) fn is_plain(&self, call: &LoggedCall, value: &Value) -> bool {
        let Value::String(text) = value else { return value.is_number() || value.is_boolean() };
        let rules =
            call.observed.as_request(|request| self.finds_secrets.select(request, &History::default()));
        text.len() <= LONGEST_QUOTED
            && !text.contains(char::is_whitespace)
            && !(text.contains("://") && text.contains(['?', '#', '@']))
            && text.split(|c: char| !c.is_alphanumeric()).all(|word| word.chars().count() <= LONGEST_WORD)
            && self.finds_secrets.screen(&rules, &mut value.clone()).is_ok()
    }

    /// The distinct values of each argument that is quotable in all the calls.
    pub(super) fn shared<'a>(
        &self,
        manifest: &'a Manifest,
        calls: &[&'a LoggedCall],
    ) -> BTreeMap<&'a str, Vec<&'a Value>> {
        let mut all = BTreeMap::<_, (usize, BTreeMap<_, _>)>::new();
        for (name, values) in calls.iter().flat_map(|call| self.quotable(manifest, call)) {
            let (count, distinct) = all.entry(name).or_default();
            *count += 1;
            distinct.extend(values.iter().map(|value| (value.to_string(), value)));
        }
        all.retain(|_, (count, _)| *count == calls.len());
        all.into_iter().map(|(name, (_, distinct))| (name, distinct.into_values().collect())).collect()
    }
}

/// A matcher that passes these values, if they are few or are numbers.
pub(super) fn matcher(values: &[&Value]) -> Option<String> {
    if let Some((least, most)) = range(values) {
        Some(format!("{{ min: {least}, max: {most} }}"))
    } else if values.len() > MOST_VALUES {
        None
    } else if values.iter().filter_map(|value| value.as_str()).any(|text| text.starts_with('$')) {
        // In a list, `$name` would stand for a named list.
        let pattern = text::exactly(values.iter().filter_map(|value| value.as_str()));
        Some(format!("{{ matches: {} }}", text::scalar(&pattern)))
    } else {
        Some(text::list(values.iter().copied()))
    }
}

/// The least and the greatest of more than a few numbers.
pub(super) fn range<'v>(values: &[&'v Value]) -> Option<(&'v Value, &'v Value)> {
    let numbers = values.iter().map(|value| Some((value.as_f64()?, *value))).collect::<Option<Vec<_>>>()?;
    let order = |a: &&(f64, _), b: &&(f64, _)| a.0.total_cmp(&b.0);
    let (least, most) = (numbers.iter().min_by(order)?.1, numbers.iter().max_by(order)?.1);
    (values.len() > MOST_VALUES).then_some((least, most))
}

/// The names of a call's arguments, as a key to group by.
pub(super) fn present(call: &LoggedCall) -> String {
    let mut names: Vec<_> = call.observed.args.as_object().into_iter().flat_map(|args| args.keys()).collect();
    names.sort();
    format!("{names:?}")
}

/// The conditions that a call has none of the arguments that this one left out.
pub(super) fn absences(manifest: &Manifest, call: &LoggedCall) -> Vec<String> {
    let absent = declared(manifest).filter(|(name, _)| call.observed.args.get(name).is_none());
    absent.map(|(name, _)| format!("!({} in args)", text::quoted(name))).collect()
}

/// The arguments in the tool's schema. Any other name is the planner's own.
pub(super) fn declared(manifest: &Manifest) -> impl Iterator<Item = (&String, &Value)> {
    manifest.input_schema.get("properties").and_then(Value::as_object).into_iter().flatten()
}

pub(super) fn is_path(manifest: &Manifest, name: &str) -> bool {
    manifest.paths.as_ref().is_some_and(|paths| paths.contains_key(name))
}
