//! From one JSON-RPC message to its response, whatever carries them.

use std::io::{self, BufReader, Read};
use std::sync::Arc;

use paperclip_runtime::{Error, Format, MAX_INPUT, Report, Session, Submitted, WAIT_TOOL};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::client::Client;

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
    #[serde(rename = "requestState")]
    request_state: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Meta {
    #[serde(rename = "io.modelcontextprotocol/protocolVersion")]
    revision: Option<String>,
}

pub(super) enum Response {
    Ready(String),
    /// Ready once its records are on disk.
    Call(Arc<Request>, Submitted),
}

/// What a line from the client turns out to be.
pub(super) enum Message {
    /// A notification that changes nothing.
    Ignored,
    Answered(String),
    /// An `initialize`, with its answer.
    Introduction(Client, String),
    Call(Call),
    /// A call that waits for a person.
    Wait(Call),
    /// A call that is sent again with a `requestState`. It is never run.
    Retry(Arc<Request>),
    /// The client's response to a request of ours, or so it says.
    Response(Value),
    /// The client gives up the request with this id.
    Cancelled(Value),
}

/// A `tools/call` that is yet to go through the gate.
pub(super) struct Call {
    /// The tool that it seems to be for, which decides only when it runs.
    pub(super) tool: String,
    request: Arc<Request>,
}

/// A `tools/call` as it came.
pub(super) struct Request {
    line: Vec<u8>,
    pub(super) id: Value,
    pub(super) stateless: bool,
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
    let submitted = session.submit_all(calls.iter().map(|call| &call.request.line));
    submitted.zip(calls).map(|(submitted, call)| Response::to(&call.request, submitted))
}

pub(super) fn notification(method: &str, params: &Value) -> String {
    json!({"jsonrpc": "2.0", "method": method, "params": params}).to_string()
}

/// A line that is too long is still read to its end, without being kept, to find the id to refuse it under.
fn envelope(line: &[u8], rest: impl Read) -> io::Result<serde_json::Result<Envelope>> {
    if line.len() <= MAX_INPUT {
        return Ok(serde_json::from_slice(without_mark(line)));
    }
    let mut whole = BufReader::new(line.chain(rest));
    let envelope = serde_json::from_reader(&mut whole);
    io::copy(&mut whole, &mut io::sink())?;
    Ok(envelope)
}

/// All of a message, for the rare ones that need more than the envelope.
fn whole(line: &[u8]) -> Value {
    serde_json::from_slice(without_mark(line)).unwrap_or_default()
}

fn params_of(line: &[u8]) -> Value {
    whole(line).get_mut("params").map(Value::take).unwrap_or_default()
}

fn without_mark(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line)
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
    let Some(method) = method else { return Message::Response(whole(&line)) };
    let id = match id {
        Some(id @ (Value::String(_) | Value::Number(_))) if jsonrpc == "2.0" => id,
        None if method == "notifications/cancelled" => {
            return params_of(&line).get("requestId").cloned().map_or(Message::Ignored, Message::Cancelled);
        }
        None if method != "tools/call" => return Message::Ignored,
        id => return refuse(&id.unwrap_or_default(), INVALID_REQUEST, "its `id` or `jsonrpc` is wrong"),
    };
    let Params { name, offered_revision, meta, request_state } = params.unwrap_or_default();
    let stated = meta.and_then(|meta| meta.revision);
    if let Some(stated) = stated.as_deref().filter(|stated| !REVISIONS.contains(stated)) {
        let data = json!({"requested": stated, "supported": REVISIONS});
        return Message::Answered(error(&id, UNSUPPORTED_REVISION, "Unsupported protocol version", &data));
    }
    let stateless = stated.as_deref() == Some(STATELESS_REVISION);

    let result = match method.as_str() {
        "tools/call" => {
            let tool = name.as_ref().and_then(Value::as_str).unwrap_or_default().to_owned();
            let request = Arc::new(Request { line, id, stateless });
            return match request_state {
                Some(_) if stateless => Message::Retry(request),
                _ if tool == WAIT_TOOL => Message::Wait(Call { tool, request }),
                _ => Message::Call(Call { tool, request }),
            };
        }
        "tools/list" if stateless => uncached(json!({"tools": session.tool_definitions(Format::Mcp)})),
        "tools/list" => json!({"tools": session.tool_definitions(Format::Mcp)}),
        "initialize" => {
            let revision = agree(offered_revision.as_deref());
            let client = Client::introduced(revision, &params_of(&line));
            return Message::Introduction(client, success(&id, &initialize(revision)));
        }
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
    Message::Answered(success(&id, &result))
}

impl Request {
    pub(super) fn params(&self) -> Value {
        params_of(&self.line)
    }

    /// The response that has this result.
    pub(super) fn answer(&self, result: &Value) -> String {
        success(&self.id, result)
    }

    /// The response for a call that was not done.
    pub(super) fn not_done(&self, text: &str) -> String {
        self.completed(self.answer(&json!({"content": [{"type": "text", "text": text}], "isError": true})))
    }

    /// Logs a refusal, and gives its response.
    pub(super) fn refuse(&self, session: &Session, code: &str, why: &str) -> Response {
        Response::Ready(failure(&self.id, INVALID_PARAMS, &session.refuse(code, why, &self.line)))
    }

    /// A reply ends with the braces of its result and of the response.
    fn completed(&self, mut reply: String) -> String {
        if self.stateless {
            reply.truncate(reply.len().saturating_sub("}}".len()));
            reply += r#","resultType":"complete"}}"#;
        }
        reply
    }
}

impl Response {
    pub(super) fn to(request: &Arc<Request>, submitted: Result<Submitted, Error>) -> Self {
        match submitted {
            Ok(submitted) => Self::Call(Arc::clone(request), submitted),
            Err(why) => Self::Ready(failure(&request.id, INVALID_PARAMS, &why)),
        }
    }

    /// One line, without its line break. `ask` may give a question to send in place of a call's reply.
    pub(super) fn wait(self, ask: impl FnOnce(&Arc<Request>, &Report) -> Option<String>) -> String {
        match self {
            Self::Ready(text) => text,
            Self::Call(request, submitted) => match submitted.wait() {
                Ok(report) => ask(&request, &report).unwrap_or_else(|| request.completed(report.reply())),
                Err(why) => failure(&request.id, INTERNAL_ERROR, &why),
            },
        }
    }
}

fn agree(offered: Option<&str>) -> &str {
    let known = offered.filter(|offered| REVISIONS.contains(offered) && *offered != STATELESS_REVISION);
    known.unwrap_or(NEWEST_WITH_INITIALIZE)
}

fn initialize(revision: &str) -> Value {
    json!({
        "protocolVersion": revision,
        "capabilities": {"tools": {"listChanged": true}},
        "serverInfo": server_info(),
        "instructions": INSTRUCTIONS,
    })
}

/// Here `listChanged` would promise `subscriptions/listen`. A list that may not be cached needs none.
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

fn success(id: &Value, result: &Value) -> String {
    json!({"jsonrpc": "2.0", "id": id, "result": result}).to_string()
}

/// `code` is for a refusal. Any other error is our own.
fn failure(id: &Value, code: i32, why: &Error) -> String {
    let code = if matches!(why, Error::Refused(_)) { code } else { INTERNAL_ERROR };
    error(id, code, &why.to_string(), &json!({"code": why.code()}))
}

fn error(id: &Value, code: i32, message: &str, data: &Value) -> String {
    json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message, "data": data}}).to_string()
}
