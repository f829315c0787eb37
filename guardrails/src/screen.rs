//! `result`: redacting or blocking what a tool returns.

mod secrets;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value};
use serde_saphyr::Spanned;

use crate::error::Fault;
use crate::regexp::Regexp;
use crate::rule::Rule;
use crate::syntax::ResultSyntax;
use crate::{Policy, Selection, Verdict};

/// What a rule looks for in a result.
#[derive(Debug)]
pub(crate) struct Screen {
    /// If not, it blocks.
    pub redacts: bool,
    pub secrets: bool,
    pub pattern: Option<Regexp>,
}

impl Screen {
    pub fn compile(written: Spanned<Box<ResultSyntax>>, redacts: bool) -> Result<Screen, Fault> {
        let secrets = written.value.secrets.0.as_ref().is_some_and(|secrets| secrets.value);
        let pattern = written.value.matches.0.as_ref().map(Regexp::for_content).transpose()?;
        if !secrets && pattern.is_none() {
            return Err(Fault::at(&written, "this looks for nothing; add `secrets: true` or `matches`"));
        }
        Ok(Screen { redacts, secrets, pattern })
    }

    /// `None` if a pattern could not be compiled after all.
    fn find(&self, text: &[u8]) -> Option<Vec<Range<usize>>> {
        let mut found = if self.secrets { secrets::find(text)? } else { Vec::new() };
        if let Some(pattern) = &self.pattern {
            found.extend(pattern.find_all(text)?);
        }
        Some(found)
    }
}

impl Policy {
    /// Whether any of the selected rules is on the result. If not, [`Policy::screen`] would do nothing.
    pub fn screens(&self, rules: &Selection) -> bool {
        self.all_selected(rules).any(|rule| rule.result.is_some())
    }

    /// Goes over every text, key and number in `result`, and gives the ids of the rules that redacted any.
    /// An error is a block, after which `result` must be discarded.
    pub fn screen(&self, rules: &Selection, result: &mut Value) -> Result<Vec<&str>, Verdict<'_>> {
        let screens = self.all_selected(rules).filter_map(|rule| Some((rule, rule.result.as_deref()?)));
        let by_id: BTreeMap<_, _> = screens.map(|(rule, screen)| (&rule.id.value, (rule, screen))).collect();
        let mut pass =
            Pass { rules: by_id.into_values().collect(), redacting: BTreeSet::new(), blocking: None };
        if !pass.rules.is_empty() {
            pass.value(result);
        }
        match pass.blocking {
            Some(rule) => Err(Verdict::by(Some(rule))),
            None => Ok(pass.redacting.into_iter().collect()),
        }
    }
}

/// One pass over a result. Every rule sees each text as the tool returned it.
struct Pass<'p> {
    rules: Vec<(&'p Rule, &'p Screen)>,
    redacting: BTreeSet<&'p str>,
    blocking: Option<&'p Rule>,
}

impl Pass<'_> {
    fn value(&mut self, value: &mut Value) {
        let redacted = match value {
            Value::String(text) => self.text(text),
            Value::Number(number) => self.text(&number.to_string()),
            Value::Array(items) => return items.iter_mut().for_each(|item| self.value(item)),
            Value::Object(fields) => return self.object(fields),
            Value::Null | Value::Bool(_) => None,
        };
        if let Some(redacted) = redacted {
            *value = redacted.into();
        }
    }

    fn object(&mut self, fields: &mut Map<String, Value>) {
        let is_media = fields.contains_key("mimeType");
        for (position, (key, mut value)) in std::mem::take(fields).into_iter().enumerate() {
            // MCP carries files as base64 under these keys. Searching that as text finds only chance matches.
            let is_decoded = matches!(key.as_str(), "data" | "blob") && self.base64(&mut value);
            if !(is_decoded && is_media) {
                self.value(&mut value);
            }
            let mut key = self.text(&key).unwrap_or(key);
            if fields.contains_key(&key) {
                key = format!("{key} ({})", position + 1);
            }
            fields.insert(key, value);
        }
    }

    /// Screens what `value` encodes, and says whether it was base64.
    fn base64(&mut self, value: &mut Value) -> bool {
        let Some(bytes) = value.as_str().and_then(|text| STANDARD.decode(text).ok()) else { return false };
        if let Some(redacted) = self.bytes(&bytes) {
            *value = STANDARD.encode(redacted).into();
        }
        true
    }

    fn text(&mut self, text: &str) -> Option<String> {
        self.bytes(text.as_bytes()).map(|redacted| String::from_utf8_lossy(&redacted).into_owned())
    }

    /// The redacted form of `text`, if it differs.
    fn bytes(&mut self, text: &[u8]) -> Option<Vec<u8>> {
        let mut spans = Vec::new();
        for &(rule, screen) in &self.rules {
            match screen.find(text) {
                Some(found) if found.is_empty() => {}
                Some(found) if screen.redacts => {
                    self.redacting.insert(&rule.id.value);
                    spans.extend(found.into_iter().map(|span| (span, rule.id.value.as_str())));
                }
                _ => {
                    self.blocking = self.blocking.into_iter().chain([rule]).min_by_key(|rule| &rule.id.value)
                }
            }
        }
        (!spans.is_empty()).then(|| redact(text, spans))
    }
}

/// Matches that overlap or touch become one, under the smallest of their rules' ids.
fn redact(text: &[u8], mut spans: Vec<(Range<usize>, &str)>) -> Vec<u8> {
    spans.sort_by_key(|(span, _)| span.start);
    spans.dedup_by(|(next, next_id), (merged, id)| {
        let overlaps = next.start <= merged.end;
        if overlaps {
            (merged.end, *id) = (merged.end.max(next.end), (*id).min(*next_id));
        }
        overlaps
    });
    let (mut redacted, mut kept_from) = (Vec::new(), 0);
    for (span, id) in spans {
        redacted.extend(text.get(kept_from..span.start).unwrap_or_default());
        redacted.extend(format!("[redacted by rule {id}]").as_bytes());
        kept_from = span.end;
    }
    redacted.extend(text.get(kept_from..).unwrap_or_default());
    redacted
}
