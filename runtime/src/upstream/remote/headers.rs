//! The headers in which the stateless revision repeats parts of a request, for gateways to route by.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use crate::tools::Manifest;

pub(super) const REVISION: &str = "mcp-protocol-version";
const ARGUMENTS: &str = "/params/arguments";
const ENCODED: [&str; 2] = ["=?base64?", "?="];

pub(super) fn mirroring(request: &Value, input_schema: Option<&Value>) -> Vec<(String, String)> {
    let parts = [("mcp-method", "/method"), ("mcp-name", "/params/name")];
    let mut headers: Vec<_> = parts
        .into_iter()
        .filter_map(|(name, part)| Some((name.into(), encoded(request.pointer(part)?)?)))
        .collect();
    let mut arguments = Vec::new();
    input_schema.inspect(|schema| add_arguments(schema, ARGUMENTS, &mut arguments));
    headers.extend(
        arguments.into_iter().filter_map(|(name, part)| Some((name, encoded(request.pointer(&part)?)?))),
    );
    headers
}

impl Manifest {
    /// The headers in which an MCP client repeats this tool's arguments, each with a JSON pointer into the request.
    pub fn mirrored_arguments(&self) -> Vec<(String, String)> {
        let mut arguments = Vec::new();
        add_arguments(&self.input_schema, ARGUMENTS, &mut arguments);
        arguments
    }
}

/// The prefix keeps a server from having any other header set.
fn add_arguments(schema: &Value, pointer: &str, arguments: &mut Vec<(String, String)>) {
    for (name, property) in schema.get("properties").and_then(Value::as_object).into_iter().flatten() {
        let pointer = format!("{pointer}/{}", name.replace('~', "~0").replace('/', "~1"));
        let header = property.get("x-mcp-header").and_then(Value::as_str);
        arguments.extend(header.map(|header| (format!("mcp-param-{header}"), pointer.clone())));
        add_arguments(property, &pointer, arguments);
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
