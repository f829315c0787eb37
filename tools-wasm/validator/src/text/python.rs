//! Llama's calls in Python's syntax, `[name(key=literal)]`. The literals are rewritten as JSON, never evaluated.

use super::cursor::Cursor;
use crate::calls::Calls;
use crate::json::push_escaped;
use crate::refusal::{Code, Result};

/// Bounds our own recursion. The configured limit applies when the JSON is parsed.
const DEEPEST: u32 = 128;

/// Tells a list of calls from other text in brackets, such as `[figure(s)](link)`.
pub(super) fn opens_list(mut cursor: Cursor) -> bool {
    if !(cursor.eat("[") && !cursor.take_name().is_empty() && cursor.eat("(")) {
        return false;
    }
    if cursor.token(")") {
        return !cursor.starts_with("](");
    }
    cursor.take_name();
    cursor.skip_space();
    matches!(cursor.peek(), None | Some(b'=' | b'"' | b'\'' | b'{' | b','))
}

pub(super) fn read_list(cursor: &mut Cursor, calls: &mut Calls) -> Result {
    cursor.expect("[")?;
    read_items(cursor, "]", &mut String::new(), &mut |cursor, _| read_call(cursor, calls))
}

pub(super) fn read_call(cursor: &mut Cursor, calls: &mut Calls) -> Result {
    let name = cursor.take_name();
    if !cursor.eat("(") {
        return cursor.expected("a call such as name(key=\"value\"), not a program");
    }
    let mut args = String::from('{');
    read_items(cursor, ")", &mut args, &mut |cursor, json| {
        let key = cursor.take_name();
        if key.is_empty() || !cursor.token("=") {
            return cursor.expected("a named argument such as key=\"value\"");
        }
        json.extend(["\"", key, "\":"]);
        read_literal(cursor, json, DEEPEST)
    })?;
    // Llama writes its built-in tools as `brave_search.call(...)`.
    calls.add_text(None, name.strip_suffix(".call").unwrap_or(name), &(args + "}"))
}

/// Reads items up to `end`, and writes the commas between them.
fn read_items(
    cursor: &mut Cursor,
    end: &str,
    json: &mut String,
    read_item: &mut dyn FnMut(&mut Cursor, &mut String) -> Result,
) -> Result {
    let mut separator = "";
    while !cursor.token(end) {
        json.push_str(std::mem::replace(&mut separator, ","));
        read_item(cursor, json)?;
        if !cursor.token(",") {
            return cursor.expect(end);
        }
    }
    Ok(())
}

fn read_literal(cursor: &mut Cursor, json: &mut String, depth: u32) -> Result {
    let Some(depth) = depth.checked_sub(1) else {
        return cursor.refuse(Code::TooDeep, "the arguments nest too deeply; flatten them");
    };
    if cursor.token("[") {
        json.push('[');
        read_items(cursor, "]", json, &mut |cursor, json| read_literal(cursor, json, depth))?;
        json.push(']');
    } else if cursor.eat("{") {
        json.push('{');
        read_items(cursor, "}", json, &mut |cursor, json| {
            read_literal(cursor, json, depth)?;
            cursor.expect(":")?;
            json.push(':');
            read_literal(cursor, json, depth)
        })?;
        json.push('}');
    } else if let Some(mark) = ["\"\"\"", "'''", "\"", "'"].into_iter().find(|mark| cursor.eat(mark)) {
        json.push('"');
        read_string(cursor, mark, json)?;
        json.push('"');
    } else {
        json.push_str(
            match cursor.take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte)) {
                "True" | "true" => "true",
                "False" | "false" => "false",
                "None" | "null" => "null",
                number if number.starts_with(|it: char| it == '-' || it.is_ascii_digit()) => number,
                _ => return cursor.expected("a string, number, list, dict, True, False or None"),
            },
        );
    }
    Ok(())
}

fn read_string(cursor: &mut Cursor, mark: &str, json: &mut String) -> Result {
    loop {
        push_escaped(json, cursor.take_while(|byte| !matches!(byte, b'"' | b'\'' | b'\\' | b'\r')));
        if cursor.eat(mark) {
            return Ok(());
        }
        let Some(byte) = cursor.peek() else { return cursor.expected("the string's closing quote") };
        cursor.at += 1;
        match byte {
            b'\\' => read_escape(cursor, json)?,
            b'"' => json.push_str("\\\""),
            b'\'' => json.push('\''),
            _ if cursor.starts_with("\n") => {}
            _ => json.push_str(r"\r"),
        }
    }
}

fn read_escape(cursor: &mut Cursor, json: &mut String) -> Result {
    match cursor.peek() {
        // JSON has these too, and its parser checks the digits.
        Some(byte @ (b'"' | b'\\' | b'b' | b'f' | b'n' | b'r' | b't' | b'u')) => {
            json.extend(['\\', byte.into()])
        }
        Some(b'x') => json.push_str(r"\u00"),
        Some(b'\'') => json.push('\''),
        None | Some(b'0'..=b'7' | b'a' | b'v' | b'N' | b'U' | b'\r' | b'\n') => {
            return cursor.expected("an escape that JSON has too");
        }
        // Python keeps the backslash of an escape that it does not know, as in the pattern "\d".
        Some(_) => {
            json.push_str(r"\\");
            return Ok(());
        }
    }
    cursor.at += 1;
    Ok(())
}
