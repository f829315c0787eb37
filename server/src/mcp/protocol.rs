//! From one JSON-RPC message to its response, whatever carries them.

use std::io::{self, BufReader, Read};

use paperclip_runtime::{Error, Format, MAX_INPUT, Session, Submitted};
use serde::Deserialize;
use serde_json::{Value, json};

/// Newest first. The first has no `initialize`, and each request states it instead.
const REVISIONS: [&str; 5] = ["2026-07-28", "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
const STATELESS_REVISION: &str = REVISIONS[0];
const NEWEST_WITH_INITIALIZE: &str = REVISIONS[1];

const PARSE_ERROR: i32 = -32700;
const INVALID_REQUEST: i32 = -32600;
const METHOD_NOT_FOUND: i32 = -32601;
const INVALID_PARAMS: i32 = -32602;
const INTERNAL_ERROR: i32 = -32603;
const UNSUPPORTED_REVISION: i32 = -32022;

const INSTRUCTIONS: &str = "These tools are guarded by a policy. When a call is blocked or only previewed, nothing \
    was changed: follow the reason that you are given, or tell the user, and do not try to get round it.";

/// As much of a message as is needed to route it. What a call asks for is left to the validator.
#[derive(Deserialize)]
struct Envelope {
    jsonrpc: String,
    id: Option<Value>,
    method: Option<String>,
    params: Option<Params>,
}

#[derive(Default, Deserialize)]
struct Params {
    name: Option<Value>,
    #[serde(rename = "protocolVersion")]
    offered_revision: Option<String>,
    #[serde(rename = "_meta")]
    meta: Option<Meta>,
}

#[derive(Deserialize)]
struct Meta {
    #[serde(rename = "io.modelcontextprotocol/protocolVersion")]
    revision: Option<String>,
}

pub(super) enum Response {
    Ready(String),
    /// Ready once its records are on disk.
    Call {
        id: Value,
        stateless: bool,
        submitted: Submitted,
    },
}

/// What a line from the client turns out to be.
pub(super) enum Message {
    /// A notification or a response, which gets no answer.
    Ignored,
    Answered(String),
    Call(Call),
}

/// A `tools/call` that is yet to go through the gate.
pub(super) struct Call {
    /// The tool that it seems to be for, which decides only when it runs.
    pub(super) tool: String,
    line: Vec<u8>,
    id: Value,
    stateless: bool,
}

#[derive(Deserialize)]
struct OnlyId {
    id: Value,
}

/// `rest` is what did not fit into `line`. Anything but a call is answered here.
pub(super) fn read(session: &Session, line: Vec<u8>, rest: impl Read) -> io::Result<Message> {
    let envelope = envelope(&line, rest)?;
    Ok(route(session, line, envelope))
}

/// Runs the calls in order, as the iterator is advanced.
pub(super) fn submit<'a>(session: &'a Session, calls: &'a [Call]) -> impl Iterator<Item = Response> {
    let submitted = session.submit_all(calls.iter().map(|call| &call.line));
    submitted.zip(calls).map(|(submitted, Call { id, stateless, .. })| match submitted {
        Ok(submitted) => Response::Call { id: id.clone(), stateless: *stateless, submitted },
        Err(why) => Response::Ready(failure(id, INVALID_PARAMS, &why)),
    })
}

/// A line that is too long is still read to its end, without being kept, to find the id to refuse it under.
fn envelope(line: &[u8], rest: impl Read) -> io::Result<serde_json::Result<Envelope>> {
    if line.len() <= MAX_INPUT {
        return Ok(serde_json::from_slice(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line)));
    }
    let mut whole = BufReader::new(line.chain(rest));
    let envelope = serde_json::from_reader(&mut whole);
    io::copy(&mut whole, &mut io::sink())?;
    Ok(envelope)
}

fn route(session: &Session, line: Vec<u8>, envelope: serde_json::Result<Envelope>) -> Message {
    let refuse = |id: &Value, code, why: &str| {
        let message =
            format!("This is not a JSON-RPC 2.0 request: {why}. Send one JSON object on each line.");
        Message::Answered(failure(id, code, &session.refuse("invalid_request", message, &line)))
    };
    let Envelope { jsonrpc, id, method, params } = match envelope {
        // serde would fill the fields from a list, by position.
        _ if line.trim_ascii_start().starts_with(b"[") => {
            return refuse(&Value::Null, INVALID_REQUEST, "it is a list");
        }
        Ok(envelope) => envelope,
        Err(_) if line.trim_ascii().is_empty() => return Message::Ignored,
        Err(why) => {
            let id = serde_json::from_slice(&line).map(|OnlyId { id }| id).unwrap_or_default();
            return refuse(&id, if why.is_data() { INVALID_REQUEST } else { PARSE_ERROR }, &why.to_string());
        }
    };
    let Some(method) = method else { return Message::Ignored };
    let id = match id {
        Some(id @ (Value::String(_) | Value::Number(_))) if jsonrpc == "2.0" => id,
        None if method != "tools/call" => return Message::Ignored,
        id => return refuse(&id.unwrap_or_default(), INVALID_REQUEST, "its `id` or `jsonrpc` is wrong"),
    };
    let Params { name, offered_revision, meta } = params.unwrap_or_default();
    let stated = meta.and_then(|meta| meta.revision);
    if let Some(stated) = stated.as_deref().filter(|stated| !REVISIONS.contains(stated)) {
        let data = json!({"requested": stated, "supported": REVISIONS});
        return Message::Answered(error(&id, UNSUPPORTED_REVISION, "Unsupported protocol version", &data));
    }
    let stateless = stated.as_deref() == Some(STATELESS_REVISION);

    let result = match method.as_str() {
        "tools/call" => {
            let tool = name.as_ref().and_then(Value::as_str).unwrap_or_default().to_owned();
            return Message::Call(Call { tool, line, id, stateless });
        }
        "tools/list" if stateless => uncached(json!({"tools": session.tool_definitions(Format::Mcp)})),
        "tools/list" => json!({"tools": session.tool_definitions(Format::Mcp)}),
        "initialize" => initialize(offered_revision.as_deref()),
        "server/discover" => uncached(discover()),
        "ping" => json!({}),
        _ => {
            return Message::Answered(error(
                &id,
                METHOD_NOT_FOUND,
                "Method not found",
                &json!({"method": method}),
            ));
        }
    };
    Message::Answered(json!({"jsonrpc": "2.0", "id": id, "result": result}).to_string())
}

impl Response {
    /// One line, without its line break.
    pub(super) fn wait(self) -> String {
        match self {
            Self::Ready(text) => text,
            Self::Call { id, stateless, submitted } => match submitted.wait() {
                Ok(report) if stateless => marked_complete(report.reply()),
                Ok(report) => report.reply(),
                Err(why) => failure(&id, INTERNAL_ERROR, &why),
            },
        }
    }
}

fn initialize(offered: Option<&str>) -> Value {
    let known = offered.filter(|offered| REVISIONS.contains(offered) && *offered != STATELESS_REVISION);
    json!({
        "protocolVersion": known.unwrap_or(NEWEST_WITH_INITIALIZE),
        "capabilities": {"tools": {}},
        "serverInfo": server_info(),
        "instructions": INSTRUCTIONS,
    })
}

fn discover() -> Value {
    json!({
        "supportedVersions": REVISIONS,
        "capabilities": {"tools": {}},
        "instructions": INSTRUCTIONS,
        "_meta": {"io.modelcontextprotocol/serverInfo": server_info()},
    })
}

fn server_info() -> Value {
    json!({"name": "paperclip", "title": "Paperclip", "version": env!("CARGO_PKG_VERSION")})
}

/// What is listed depends on the caller and the policy, so no client may share it or keep it.
fn uncached(mut result: Value) -> Value {
    let hints = [("resultType", json!("complete")), ("ttlMs", json!(0)), ("cacheScope", json!("private"))];
    if let Some(result) = result.as_object_mut() {
        result.extend(hints.map(|(name, value)| (name.to_owned(), value)));
    }
    result
}

/// A reply ends with the braces of its result and of the response.
fn marked_complete(mut reply: String) -> String {
    reply.truncate(reply.len().saturating_sub("}}".len()));
    reply + r#","resultType":"complete"}}"#
}

/// `code` is for a refusal. Any other error is our own.
fn failure(id: &Value, code: i32, why: &Error) -> String {
    let code = if matches!(why, Error::Refused(_)) { code } else { INTERNAL_ERROR };
    error(id, code, &why.to_string(), &json!({"code": why.code()}))
}

fn error(id: &Value, code: i32, message: &str, data: &Value) -> String {
    json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message, "data": data}}).to_string()
}
