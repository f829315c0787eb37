//! Gemini's streamed arguments: single values, each with its JSON path, in the order of the document.
//!
//! They are written out as JSON text as they come. A path that returns to a finished value thus makes a
//! duplicate key, which the parser refuses like any other.

use super::gemini::will_continue;
use crate::Limits;
use crate::json::{Json, push_escaped};
use crate::refusal::{Code, Result, quote};

#[derive(Default)]
pub(super) struct PartialArgs {
    /// The path of the latest value. Every list and object along it is still open.
    path: Vec<Step>,
    is_in_string: bool,
}

#[derive(PartialEq)]
enum Step {
    Key(String),
    Index(u32),
}

impl PartialArgs {
    pub(super) fn is_in_string(&self) -> bool {
        self.is_in_string
    }

    pub(super) fn write(&mut self, piece: Json, limits: Limits, json: &mut String) -> Result {
        let field = |camel, snake| piece.get(camel).or(piece.get(snake));
        let path = field("jsonPath", "json_path").text();
        let string = field("stringValue", "string_value");
        let is_placed = parse_path(&path, limits).is_some_and(|steps| {
            if self.is_in_string {
                steps == self.path && string.is_string()
            } else {
                self.go_to(steps, json).is_some()
            }
        });
        if !is_placed {
            let path = quote(&path);
            return Code::Malformed
                .refuse(format!("the argument at {path} is out of place; send the whole stream"));
        }
        if string.is_string() {
            json.push_str(if self.is_in_string { "" } else { "\"" });
            push_escaped(json, &string.text());
            self.is_in_string = will_continue(piece);
            json.push_str(if self.is_in_string { "" } else { "\"" });
        } else {
            json.push_str(field("numberValue", "number_value").or(field("boolValue", "bool_value")).raw());
        }
        Ok(())
    }

    pub(super) fn close(&mut self, json: &mut String) {
        self.close_from(0, json);
    }

    /// Writes all that stands between the latest value and the one at `path`.
    fn go_to(&mut self, path: Vec<Step>, json: &mut String) -> Option<()> {
        let shared = self.path.iter().zip(&path).take_while(|(old, new)| old == new).count();
        self.close_from(shared + 1, json);
        let mut sibling = self.path.get(shared);
        if shared == path.len() || shared > 0 && sibling.is_none() {
            return None;
        }
        for step in path.iter().skip(shared) {
            json.push(match (sibling.take(), step) {
                (None, Step::Key(_)) => '{',
                (None, Step::Index(0)) => '[',
                (Some(Step::Key(_)), Step::Key(_)) => ',',
                (Some(Step::Index(last)), Step::Index(next)) if last + 1 == *next => ',',
                _ => return None,
            });
            if let Step::Key(key) = step {
                json.push('"');
                push_escaped(json, key);
                json.push_str("\":");
            }
        }
        self.path = path;
        Some(())
    }

    fn close_from(&mut self, depth: usize, json: &mut String) {
        while self.path.len() > depth {
            json.push(if matches!(self.path.pop(), Some(Step::Key(_))) { '}' } else { ']' });
        }
    }
}

/// Reads `$.key`, `$['key']` and `$[0]`, chained.
fn parse_path(path: &str, limits: Limits) -> Option<Vec<Step>> {
    let mut rest = path.strip_prefix('$')?;
    let mut steps = Vec::new();
    while !rest.is_empty() && steps.len() < limits.depth as usize {
        let (step, after) = if let Some(rest) = rest.strip_prefix('.') {
            let (key, after) = rest.split_at_checked(rest.find(['.', '[']).unwrap_or(rest.len()))?;
            (Step::Key(key.into()), after)
        } else if let Some(mark @ ('\'' | '"')) = rest.strip_prefix('[')?.chars().next() {
            let (key, after) = rest.get(2..)?.split_once(mark).filter(|(key, _)| !key.contains('\\'))?;
            (Step::Key(key.into()), after.strip_prefix(']')?)
        } else {
            let (index, after) = rest.get(1..)?.split_once(']')?;
            (Step::Index(index.parse().ok()?), after)
        };
        steps.push(step);
        rest = after;
    }
    rest.is_empty().then_some(steps)
}
