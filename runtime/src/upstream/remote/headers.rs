//! The headers in which the stateless revision repeats parts of a request, for gateways to route by.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

pub(super) const REVISION: &str = "mcp-protocol-version";
const ENCODED: [&str; 2] = ["=?base64?", "?="];

pub(super) fn mirroring(request: &Value, input_schema: Option<&Value>) -> Vec<(String, String)> {
    let parts = [("mcp-method", "/method"), ("mcp-name", "/params/name")];
    let mut headers: Vec<_> = parts
        .into_iter()
        .filter_map(|(name, part)| Some((name.into(), encoded(request.pointer(part)?)?)))
        .collect();
    if let (Some(schema), Some(arguments)) = (input_schema, request.pointer("/params/arguments")) {
        add_arguments(schema, arguments, &mut headers);
    }
    headers
}

/// The prefix keeps a server from having any other header set.
fn add_arguments(schema: &Value, value: &Value, headers: &mut Vec<(String, String)>) {
    for (name, property) in schema.get("properties").and_then(Value::as_object).into_iter().flatten() {
        let Some(given) = value.get(name) else { continue };
        let header = property.get("x-mcp-header").and_then(Value::as_str);
        headers.extend(header.and_then(|header| Some((format!("mcp-param-{header}"), encoded(given)?))));
        add_arguments(property, given, headers);
    }
}

fn encoded(value: &Value) -> Option<String> {
    let ([start, end], text) = match value {
        Value::String(text) => (ENCODED, text),
        Value::Bool(_) | Value::Number(_) => return Some(value.to_string()),
        _ => return None,
    };
    let is_plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        && text.trim() == text
        && !(text.starts_with(start) && text.ends_with(end));
    Some(if is_plain { text.clone() } else { format!("{start}{}{end}", STANDARD.encode(text)) })
}
