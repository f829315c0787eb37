//! Calls written as JSON objects of their own: the plain form and those of open models.
//!
//! JSON that only resembles a call is refused, so that a typo never reads as "nothing to do".

use crate::Format;
use crate::calls::{self, Calls};
use crate::json::Json;
use crate::refusal::{Code, Result, quote};

/// The key of the tool's name, the key of its arguments, and who writes calls that way.
const SHAPES: [(&str, &str, Format); 4] = [
    ("tool", "args", Format::Plain),
    ("name", "arguments", Format::Hermes),
    ("name", "parameters", Format::Llama),
    ("action", "action_input", Format::React),
];
const ARGUMENT_KEYS: [&str; 6] = ["args", "arguments", "parameters", "params", "input", "action_input"];
pub(crate) const REMEDY: &str = r#"write a call as {"tool": "NAME", "args": {...}}"#;

/// Whether the JSON was meant as calls, well formed or not.
pub(crate) fn resembles_calls(json: Json) -> bool {
    let is_at_most_a_name = |item: Json| item.is_object() && item.members().all(|(key, _)| key.is("name"));
    json.each().any(is_at_most_a_name) || json.descendants().any(resembles_call)
}

fn resembles_call(object: Json) -> bool {
    let (mut has_name, mut has_arguments) = (false, false);
    for (key, value) in object.members() {
        let key = key.text();
        let starts_with = |word: &str| key.get(..word.len()).is_some_and(|it| it.eq_ignore_ascii_case(word));
        let holds_more = value.is_object() || value.is_array() && value.each().any(Json::is_object);
        if key == "tool"
            || key == "calls" && value.is_array()
            || (key == "messages" || starts_with("function")) && holds_more
            || starts_with("tool") && (holds_more || starts_with("tool_") || starts_with("toolname"))
            || value.is_object() && is_argument_key(&key) && key != "input"
            || value.is_string() && is_near(&key, "tool") && object.members().nth(2).is_none()
        {
            return true;
        }
        has_name |= value.is_string() && ["name", "tool", "action"].iter().any(|word| is_near(&key, word));
        has_arguments |= is_argument_key(&key);
    }
    has_name && has_arguments
}

/// Reads a call, a list of calls or `{"calls": [...]}`, and says whose style they are in.
pub(crate) fn read(json: Json, calls: &mut Calls) -> Result<Format> {
    let wrapped = json.get("calls");
    let is_wrapped = wrapped.is_array() && json.members().count() == 1;
    let mut format = None;
    for call in if is_wrapped { wrapped } else { json }.each() {
        format = format.or(Some(read_one(call, calls).map_err(|refusal| refusal.within(&call.place()))?));
    }
    Ok(format.unwrap_or(Format::Plain))
}

fn read_one(call: Json, calls: &mut Calls) -> Result<Format> {
    let complete = SHAPES.iter().find(|(name, args, _)| call.has(name) && call.has(args));
    let Some(&(name_key, args_key, format)) = complete.or_else(|| SHAPES.iter().find(|it| call.has(it.0)))
    else {
        return Code::Malformed.refuse(format!("{} has no key `tool`; {REMEDY}", quote(call.raw())));
    };
    for (key, value) in call.members() {
        let key = key.text();
        let is_known = [name_key, args_key, "id"].contains(&&*key) || key == "type" && value.is("function");
        if !is_known {
            return Code::Malformed
                .refuse(format!("a call with `{name_key}` has no key {}; {REMEDY}", quote(&key)));
        }
    }
    let (id, tool, args) = (calls::id(call.get("id"))?, call.get(name_key).text(), call.get(args_key));
    match format {
        Format::React if tool == "Final Answer" => {}
        Format::Hermes | Format::Llama if args.is_string() => calls.add_text(id, &tool, &args.text())?,
        _ => calls.add(id, &tool, args)?,
    }
    Ok(format)
}

/// A call's arguments. They may be absent, but not because they stand under another key.
pub(crate) fn arguments<'a>(call: Json<'a>, key: &str) -> Result<Json<'a>> {
    let args = call.get(key);
    if args.is_null()
        && let Some((other, _)) =
            call.members().find(|(key, it)| !it.is_blank() && is_argument_key(&key.text()))
    {
        return Code::Malformed
            .refuse(format!("a call has the key {}; name it `{key}`", quote(&other.text())));
    }
    Ok(args)
}

fn is_argument_key(key: &str) -> bool {
    ARGUMENT_KEYS.iter().any(|word| is_near(key, word))
}

/// Whether the two are equal but for letter case and one letter added, dropped, changed or swapped.
fn is_near(key: &str, word: &str) -> bool {
    if key.len().abs_diff(word.len()) > 1 {
        return false;
    }
    let same =
        key.bytes().zip(word.bytes()).take_while(|(left, right)| left.eq_ignore_ascii_case(right)).count();
    let rests_match = |in_key: usize, in_word: usize| {
        let rests = key.as_bytes().get(same + in_key..).zip(word.as_bytes().get(same + in_word..));
        rests.is_some_and(|(left, right)| left.eq_ignore_ascii_case(right))
    };
    let is_swapped = || key.bytes().skip(same).take(2).eq(word.bytes().skip(same).take(2).rev());
    rests_match(0, 0)
        || rests_match(1, 0)
        || rests_match(0, 1)
        || rests_match(1, 1)
        || rests_match(2, 2) && is_swapped()
}
