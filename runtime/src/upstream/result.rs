//! A server's result. It stays one JSON value in MCP's own shape, so the rules on results go over all of it.

use std::borrow::Cow;

use serde_json::{Map, Value, json};

use super::Fault;

const CONTENT: &str = "content";
const STRUCTURED: &str = "structuredContent";
const IS_ERROR: &str = "isError";

/// An output that is `content`, `"isError": false` and perhaps `structuredContent`.
pub(crate) struct Relayed<'a> {
    blocks: &'a [Value],
    pub(crate) structured: Option<&'a Value>,
}

impl<'a> Relayed<'a> {
    pub(crate) fn of(output: &'a Value) -> Option<Self> {
        let (fields, structured) = (output.as_object()?, output.get(STRUCTURED));
        let fits = *fields.get(IS_ERROR)? == false && fields.len() == 2 + usize::from(structured.is_some());
        Some(Self { blocks: fields.get(CONTENT).filter(|_| fits)?.as_array()?, structured })
    }

    /// For a reader that takes only text.
    pub(crate) fn text(&self) -> String {
        let has_text = self.blocks.iter().any(|block| block.get("text").is_some());
        let structured = self.structured.filter(|_| !has_text).map(|value| value.to_string().into());
        self.blocks.iter().map(text_of).chain(structured).collect::<Vec<_>>().join("\n")
    }
}

/// Keeps what a client may be given, and nothing else.
pub(super) fn checked(mut result: Map<String, Value>) -> Result<Map<String, Value>, Fault> {
    if result.get("resultType").is_some_and(|kind| kind != "complete") {
        let why = "The server asked for more input, such as an answer or a completion, which Paperclip gives no server.";
        return Err(Fault::Tool(why.into()));
    }
    let is_block = |block: &Value| block.get("type").is_some_and(Value::is_string);
    let mut blocks = match result.remove(CONTENT) {
        None | Some(Value::Null) => Vec::new(),
        Some(Value::Array(blocks)) if blocks.iter().all(is_block) => blocks,
        Some(_) => return Err(Fault::Protocol("its result's `content` is not a list of blocks".into())),
    };
    let mut structured = result.remove(STRUCTURED).filter(|value| !value.is_null());
    // Only the newest revision lets it be anything but an object.
    if let Some(other) = structured.take_if(|value| !value.is_object()).filter(|_| blocks.is_empty()) {
        blocks.push(json!({"type": "text", "text": other.to_string()}));
    }
    if !matches!(result.get(IS_ERROR), None | Some(Value::Null | Value::Bool(false))) {
        return Err(Fault::Tool(Relayed { blocks: &blocks, structured: structured.as_ref() }.text()));
    }
    let fields = [(CONTENT, Some(blocks.into())), (STRUCTURED, structured), (IS_ERROR, Some(false.into()))];
    Ok(fields.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect())
}

fn text_of(block: &Value) -> Cow<'_, str> {
    let inner = block.get("resource").unwrap_or(block);
    let field = |name| inner.get(name).and_then(Value::as_str);
    field("text").map(Cow::from).unwrap_or_else(|| {
        let about = [block.get("type").and_then(Value::as_str), field("mimeType"), field("uri")];
        format!("[not text: {}]", about.into_iter().flatten().collect::<Vec<_>>().join(", ")).into()
    })
}
