//! Calls that a tag announces: Hermes, Qwen and Llama.

use super::cursor::Cursor;
use super::python;
use crate::calls::Calls;
use crate::json::{Document, opens_object, push_escaped};
use crate::refusal::{Code, Result};
use crate::{Format, Limits, json_calls};

/// Reads the calls at the cursor, if one of these tags is there.
pub(super) fn read(cursor: &mut Cursor, calls: &mut Calls) -> Result<Option<Format>> {
    let mut ahead = *cursor;
    if cursor.eat("<tool_call>") {
        read_until("</tool_call>", cursor, calls).map(|()| Some(Format::Hermes))
    } else if ahead.eat("<tools>") && starts_json(&mut ahead) {
        // Qwen2.5-Coder copies the tag in which its prompt listed the tools.
        *cursor = ahead;
        read_until("</tools>", cursor, calls).map(|()| Some(Format::Hermes))
    } else if cursor.eat("<function=") {
        read_function(cursor, calls).map(Some)
    } else if cursor.eat("<|python_tag|>") || cursor.eat("<|python_start|>") {
        read_python_tag(cursor, calls).map(|()| Some(Format::Llama))
    } else {
        Ok(None)
    }
}

fn read_until(end: &str, cursor: &mut Cursor, calls: &mut Calls) -> Result {
    loop {
        if cursor.token("<function=") {
            read_function(cursor, calls)?;
        } else {
            read_json(cursor, calls)?;
        }
        if !starts_json(cursor) && !cursor.starts_with("<function=") {
            return cursor.expect(end);
        }
    }
}

/// Reads a JSON call, or a list of them.
pub(super) fn read_json(cursor: &mut Cursor, calls: &mut Calls) -> Result {
    if !starts_json(cursor) {
        return cursor.expected(r#"a call such as {"name": "NAME", "arguments": {...}}"#);
    }
    json_calls::read(cursor.take_json(calls.limits)?.root(), calls).map(drop)
}

fn starts_json(cursor: &mut Cursor) -> bool {
    cursor.skip_space();
    opens_object(cursor.text, cursor.at)
}

/// Reads what follows `<function=`: JSON for Llama, `<parameter=` tags for Qwen.
fn read_function(cursor: &mut Cursor, calls: &mut Calls) -> Result<Format> {
    let tool = cursor.take_name();
    cursor.expect(">")?;
    let format = if starts_json(cursor) {
        calls.add(None, tool, cursor.take_json(calls.limits)?.root())?;
        Format::Llama
    } else {
        calls.add_text(None, tool, &read_parameters(cursor, calls.limits)?)?;
        Format::Hermes
    };
    cursor.expect("</function>")?;
    Ok(format)
}

fn read_parameters(cursor: &mut Cursor, limits: Limits) -> Result<String> {
    let mut args = String::from('{');
    while cursor.token("<parameter=") {
        args.push_str(if args.len() > 1 { ",\"" } else { "\"" });
        args.push_str(cursor.take_name());
        args.push_str("\":");
        cursor.expect(">")?;
        let start = *cursor;
        let value = cursor.take_until("</parameter>")?;
        if value.split_once("<parameter=").is_some() {
            return start
                .refuse(Code::Ambiguous, "this parameter runs into the next; end it with `</parameter>`");
        }
        match value.strip_prefix("\r\n") {
            Some(value) => push_value(&mut args, &value.replace("\r\n", "\n"), limits),
            None => push_value(&mut args, value.strip_prefix('\n').unwrap_or(value), limits),
        }
    }
    Ok(args + "}")
}

/// The chat template writes a string bare, a boolean as Python does, and anything else as JSON.
fn push_value(args: &mut String, value: &str, limits: Limits) {
    let value = value.strip_suffix('\n').unwrap_or(value);
    let is_json = |it: Document| it.root().raw().len() == value.len() && !it.root().is_string();
    match value {
        "True" => args.push_str("true"),
        "False" => args.push_str("false"),
        _ if Document::parse(value, 0, limits).is_ok_and(is_json) => args.push_str(value),
        _ => {
            args.push('"');
            push_escaped(args, value);
            args.push('"');
        }
    }
}

fn read_python_tag(cursor: &mut Cursor, calls: &mut Calls) -> Result {
    if starts_json(cursor) {
        while starts_json(cursor) {
            read_json(cursor, calls)?;
            cursor.token(";");
        }
    } else if cursor.starts_with("[") {
        python::read_list(cursor, calls)?;
    } else {
        python::read_call(cursor, calls)?;
    }
    cursor.skip_space();
    if matches!(cursor.peek(), None | Some(b'<')) { Ok(()) } else { cursor.expected("the end of the calls") }
}
