//! What makes a call sound, whichever format it came in.

use std::borrow::Cow;

use crate::json::{Document, Json, find_duplicate};
use crate::refusal::{Code, Result, quote};
use crate::{Call, Format, Limits, Plan};

const LONGEST_NAME: usize = 256;

/// The calls that have passed every check so far.
pub(crate) struct Calls {
    pub(crate) limits: Limits,
    list: Vec<Call>,
}

impl Calls {
    pub(crate) fn new(limits: Limits) -> Self {
        Self { limits, list: Vec::new() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// Adds a call. Null arguments are no arguments.
    pub(crate) fn add(&mut self, id: Option<String>, tool: &str, args: Json) -> Result {
        check_room(self.list.len(), self.limits)?;
        check_name(tool)
            .and_then(|()| check_arguments(args))
            .map_err(|it| it.within(&self.next_call(tool)))?;
        let args = if args.is_null() { "{}" } else { args.raw() };
        self.list.push(Call { id, tool: tool.into(), args: args.into() });
        Ok(())
    }

    /// Adds a call whose arguments are JSON text that has yet to be parsed. Empty text is no arguments.
    pub(crate) fn add_text(&mut self, id: Option<String>, tool: &str, args: &str) -> Result {
        let args = args.trim_ascii_end();
        if args.is_empty() {
            return self.add(id, tool, Json::default());
        }
        let refusal = match Document::parse(args, 0, self.limits) {
            Ok(document) if document.end() == args.len() => return self.add(id, tool, document.root()),
            Ok(_) => Code::Malformed.because("text follows the JSON; send one object".into()),
            Err(fault) => fault.refusal(args),
        };
        Err(refusal.within(&format!("the arguments of {}", self.next_call(tool))))
    }

    pub(crate) fn finish(self, format: Format) -> Result<Plan> {
        // These two match results to calls by their order, so a repeated id misleads nobody.
        if self.list.len() > 1 && !matches!(format, Format::Gemini | Format::Ollama) {
            let ids = self.list.iter().filter_map(|call| call.id.as_deref()).filter(|id| !id.is_empty());
            if let Some(id) = find_duplicate(&mut ids.map(Cow::from).collect::<Vec<_>>()) {
                return Code::DuplicateId
                    .refuse(format!("two calls have the id {}; give each its own", quote(id)));
            }
        }
        Ok(Plan { format, request_id: None, calls: self.list })
    }

    #[cold]
    fn next_call(&self, tool: &str) -> String {
        format!("call {} ({})", self.list.len() + 1, quote(tool))
    }
}

/// Refuses one more call when there are `count` already and that is the limit.
pub(crate) fn check_room(count: usize, limits: Limits) -> Result {
    if count < limits.calls as usize {
        return Ok(());
    }
    Code::TooManyCalls.refuse(format!("there are more than {count} calls; make fewer in one turn"))
}

/// A call's id as text, unless it is absent or empty.
pub(crate) fn id(value: Json) -> Result<Option<String>> {
    if value.is_number() {
        Ok(Some(value.raw().into()))
    } else if value.is_string() || value.is_null() {
        Ok(Some(value.text().into_owned()).filter(|id| !id.is_empty()))
    } else {
        Code::Malformed.refuse(format!("{} is not an id; use a string", quote(value.raw())))
    }
}

fn check_name(tool: &str) -> Result {
    if tool.is_empty() || tool.len() > LONGEST_NAME || tool.chars().any(char::is_control) {
        return Code::Malformed.refuse("the tool's name must be a string of 1 to 256 bytes, on one line");
    }
    Ok(())
}

/// Refuses what the host's parser would read as anything other than what is written.
fn check_arguments(args: Json) -> Result {
    if !args.is_object() && !args.is_null() {
        return Code::Malformed.refuse(r#"the arguments must be a JSON object, such as {"path": "a.txt"}"#);
    }
    for value in args.descendants() {
        if value.is_number() && !is_representable(value.raw()) {
            let number = quote(value.raw());
            return Code::BadNumber.refuse(format!("{number} does not fit in 64 bits; pass it as a string"));
        }
        // serde_json takes an object with such a key for a wrapper, and parses its string as more JSON.
        if let Some((key, _)) = value.members().next()
            && key.text().starts_with("$serde_json::private::")
        {
            return Code::Unsupported
                .refuse(format!("the key {} is reserved; rename it", quote(&key.text())));
        }
    }
    Ok(())
}

fn is_representable(number: &str) -> bool {
    let has_exponent = number.bytes().any(|byte| matches!(byte, b'e' | b'E'));
    if number.len() < 19 && !has_exponent {
        true
    } else if has_exponent || number.bytes().any(|byte| byte == b'.') {
        number.parse().is_ok_and(f64::is_finite)
    } else {
        number.parse::<i64>().is_ok() || number.parse::<u64>().is_ok()
    }
}
