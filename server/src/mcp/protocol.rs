//! From one JSON-RPC message to its response, whatever carries them.

use std::io::{self, BufReader, Read};
use std::sync::{Arc, OnceLock};

use axum::body::Bytes;
use paperclip_runtime::{Error, Format, MAX_INPUT, Report, Session, Submitted, WAIT_TOOL};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedSender;

use super::client::Client;

/// Newest first. The first has no `initialize`, and each request states it instead.
pub(crate) const REVISIONS: [&str; 5] =
    ["2026-07-28", "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
pub(crate) const STATELESS_REVISION: &str = REVISIONS[0];
const NEWEST_WITH_INITIALIZE: &str = REVISIONS[1];

const PARSE_ERROR: i32 = -32700;
const INVALID_REQUEST: i32 = -32600;
pub(crate) const METHOD_NOT_FOUND: i32 = -32601;
pub(crate) const INVALID_PARAMS: i32 = -32602;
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

#[derive(Default, Deserialize)]
struct Meta {
    #[serde(rename = "io.modelcontextprotocol/protocolVersion")]
    revision: Option<String>,
    #[serde(rename = "io.modelcontextprotocol/clientCapabilities")]
    capabilities: Option<IgnoredAny>,
}

/// What a message says of itself, for a transport that says it too.
pub(crate) struct Stated<'a> {
    /// Only a request has one here.
    pub(crate) method: Option<&'a str>,
    pub(crate) tool: Option<&'a str>,
    pub(crate) revision: Option<&'a str>,
    pub(crate) has_capabilities: bool,
}

/// Why a message is refused: its JSON-RPC code, its code in the log, and a sentence.
pub(crate) struct Fault {
    pub(crate) code: i32,
    pub(crate) name: &'static str,
    pub(crate) why: String,
}

/// A response, and its JSON-RPC code if it is an error.
pub(crate) struct Answer {
    pub(crate) text: String,
    pub(crate) error: Option<i32>,
}

/// A request that the gate refused, or could not record.
pub(crate) struct Rejection {
    pub(crate) id: Value,
    pub(crate) code: i32,
    pub(crate) why: Box<Error>,
}

pub(crate) enum Response {
    Ready(String),
    /// The reply to a call, or a notice about it.
    About(Arc<Request>, String),
    /// Ready once its records are on disk.
    Call(Arc<Request>, Result<Submitted, Error>),
}

/// What a line from the client turns out to be.
pub(crate) enum Message {
    /// A notification that changes nothing.
    Ignored,
    Query(Query),
    /// An `initialize`, with its answer.
    Introduction(Client, String),
    Call(Call),
    /// A call that waits for a person.
    Wait(Call),
    /// A call that is sent again with a `requestState`. It is never run.
    Retry(Call),
    /// The client's response to a request of ours, or so it says.
    Response(Value),
    /// The client gives up the request with this id.
    Cancelled(Value),
}

/// A message that is answered without running anything.
pub(crate) enum Query {
    Settled(Answer),
    Refused { line: Bytes, id: Value, fault: Fault },
    Tools { id: Value, stateless: bool },
}

/// A `tools/call` that is yet to go through the gate.
pub(crate) struct Call {
    /// The tool that it seems to be for, which decides only when it runs.
    pub(crate) tool: String,
    pub(crate) request: Arc<Request>,
}

/// A `tools/call` as it came.
pub(crate) struct Request {
    pub(crate) line: Bytes,
    pub(crate) id: Value,
    pub(crate) stateless: bool,
    /// Over HTTP, where messages about the call go while a person is asked. It ends when the request is dropped.
    pub(crate) stream: OnceLock<UnboundedSender<String>>,
}

#[derive(Deserialize)]
struct OnlyId {
    id: Value,
}

/// `rest` is what did not fit into `line`.
pub(crate) fn read_line(line: Vec<u8>, rest: impl Read) -> io::Result<Message> {
    let envelope = envelope(&line, rest)?;
    let is_blank = envelope.is_err() && line.trim_ascii().is_empty();
    Ok(if is_blank { Message::Ignored } else { route(line.into(), envelope, None, |_| Ok(())) })
}

/// `revision` is the one that the transport names, and `check` compares the rest of what it says with the message.
pub(crate) fn read_body(
    body: Bytes,
    revision: Option<&str>,
    check: impl FnOnce(&Stated) -> Result<(), Fault>,
) -> Message {
    let envelope = serde_json::from_slice(without_mark(&body));
    route(body, envelope, revision, check)
}

/// Runs the calls in order, as the iterator is advanced.
pub(crate) fn submit<'a>(session: &'a Session, calls: &'a [Call]) -> impl Iterator<Item = Response> {
    let submitted = session.submit_all(calls.iter().map(|call| &call.request.line));
    submitted.zip(calls).map(|(submitted, call)| Response::to(&call.request, submitted))
}

pub(crate) fn tools_changed() -> String {
    notification("notifications/tools/list_changed", &json!({}))
}

pub(crate) fn notification(method: &str, params: &Value) -> String {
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

fn route(
    line: Bytes,
    envelope: serde_json::Result<Envelope>,
    carried: Option<&str>,
    check: impl FnOnce(&Stated) -> Result<(), Fault>,
) -> Message {
    let malformed = |line, id, code, why: &str| {
        let why = format!("This is not a JSON-RPC 2.0 request: {why}. Send one JSON object at a time.");
        Message::Query(Query::Refused { line, id, fault: Fault { code, name: "invalid_request", why } })
    };
    let Envelope { jsonrpc, id, method, params } = match envelope {
        // serde would fill the fields from a list, by position.
        _ if line.trim_ascii_start().starts_with(b"[") => {
            return malformed(line, Value::Null, INVALID_REQUEST, "it is a list");
        }
        Ok(envelope) => envelope,
        Err(why) => {
            let id = serde_json::from_slice(&line).map(|OnlyId { id }| id).unwrap_or_default();
            let code = if why.is_data() { INVALID_REQUEST } else { PARSE_ERROR };
            return malformed(line, id, code, &why.to_string());
        }
    };
    let Params { name, offered_revision, meta, request_state } = params.unwrap_or_default();
    let (tool, Meta { revision, capabilities }) =
        (name.as_ref().and_then(Value::as_str), meta.unwrap_or_default());
    let stated = Stated {
        method: method.as_deref().filter(|_| id.is_some()),
        tool,
        revision: revision.as_deref(),
        has_capabilities: capabilities.is_some(),
    };
    if let Err(fault) = check(&stated) {
        return Message::Query(Query::Refused { line, id: id.unwrap_or_default(), fault });
    }
    // On a stream of lines, only a request can be answered.
    let revision = carried.or(stated.revision.filter(|_| stated.method.is_some()));
    if let Some(revision) = revision.filter(|revision| !REVISIONS.contains(revision)) {
        let data = json!({"requested": revision, "supported": REVISIONS});
        return Query::error(
            &id.unwrap_or_default(),
            UNSUPPORTED_REVISION,
            "Unsupported protocol version",
            &data,
        );
    }
    let stateless = revision == Some(STATELESS_REVISION);

    let Some(method) = method else {
        let response = whole(&line);
        return match response.get("result").or(response.get("error")) {
            Some(_) => Message::Response(response),
            None => malformed(line, id.unwrap_or_default(), INVALID_REQUEST, "it has no `method`"),
        };
    };
    let id = match id {
        Some(id @ (Value::String(_) | Value::Number(_))) if jsonrpc == "2.0" => id,
        None if method == "notifications/cancelled" => {
            return params_of(&line).get("requestId").cloned().map_or(Message::Ignored, Message::Cancelled);
        }
        None if method != "tools/call" => return Message::Ignored,
        id => {
            return malformed(
                line,
                id.unwrap_or_default(),
                INVALID_REQUEST,
                "its `id` or `jsonrpc` is wrong",
            );
        }
    };
    let result = match method.as_str() {
        "tools/call" => {
            let tool = tool.unwrap_or_default().to_owned();
            let request = Arc::new(Request { line, id, stateless, stream: OnceLock::new() });
            return match request_state {
                Some(_) if stateless => Message::Retry(Call { tool, request }),
                _ if tool == WAIT_TOOL => Message::Wait(Call { tool, request }),
                _ => Message::Call(Call { tool, request }),
            };
        }
        "tools/list" => return Message::Query(Query::Tools { id, stateless }),
        "initialize" if !stateless => {
            let revision = agree(offered_revision.as_deref());
            let client = Client::introduced(revision, &params_of(&line));
            return Message::Introduction(client, success(&id, &initialize(revision)));
        }
        "server/discover" => uncached(discover()),
        "ping" if !stateless => json!({}),
        _ => return Query::error(&id, METHOD_NOT_FOUND, "Method not found", &json!({"method": method})),
    };
    Message::Query(Query::Settled(Answer { text: success(&id, &result), error: None }))
}

impl Query {
    fn error(id: &Value, code: i32, message: &str, data: &Value) -> Message {
        Message::Query(Self::Settled(Answer { text: error(id, code, message, data), error: Some(code) }))
    }

    pub(crate) fn answer(self, session: &Session) -> Result<Answer, Rejection> {
        match self {
            Self::Settled(answer) => Ok(answer),
            Self::Refused { line, id, fault } => Err(fault.log(session, id, &line)),
            Self::Tools { id, stateless } => {
                let tools = json!({"tools": session.tool_definitions(Format::Mcp)});
                Ok(Answer {
                    text: success(&id, &if stateless { uncached(tools) } else { tools }),
                    error: None,
                })
            }
        }
    }
}

impl Fault {
    fn log(self, session: &Session, id: Value, line: &[u8]) -> Rejection {
        Rejection::new(id, self.code, session.refuse(self.name, self.why, line))
    }
}

impl Rejection {
    /// `code` is for a refusal. Any other error is our own.
    fn new(id: Value, code: i32, why: Error) -> Self {
        let code = if matches!(why, Error::Refused(_)) { code } else { INTERNAL_ERROR };
        Self { id, code, why: Box::new(why) }
    }

    /// For a client that may be told all that the operator would be.
    pub(crate) fn in_full(self) -> String {
        failure(&self.id, self.code, self.why.code(), &self.why.to_string())
    }
}

impl Request {
    pub(crate) fn whole(&self) -> Value {
        whole(&self.line)
    }

    pub(crate) fn params(&self) -> Value {
        params_of(&self.line)
    }

    /// The response that has this result.
    pub(crate) fn answer(&self, result: &Value) -> String {
        success(&self.id, result)
    }

    /// The response for a call that was not done.
    pub(crate) fn not_done(&self, text: &str) -> String {
        self.completed(self.answer(&json!({"content": [{"type": "text", "text": text}], "isError": true})))
    }

    /// Logs a refusal.
    pub(crate) fn refuse(&self, session: &Session, fault: Fault) -> Rejection {
        fault.log(session, self.id.clone(), &self.line)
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
    pub(crate) fn to(request: &Arc<Request>, submitted: Result<Submitted, Error>) -> Self {
        Self::Call(Arc::clone(request), submitted)
    }

    pub(crate) fn request(&self) -> Option<&Arc<Request>> {
        match self {
            Self::Ready(_) => None,
            Self::About(request, _) | Self::Call(request, _) => Some(request),
        }
    }

    /// One line, without its line break. `ask` may give a question to send in place of a call's reply.
    pub(crate) fn wait(
        self,
        ask: impl FnOnce(&Arc<Request>, &Report) -> Option<String>,
    ) -> Result<String, Rejection> {
        match self {
            Self::Ready(text) | Self::About(_, text) => Ok(text),
            Self::Call(request, submitted) => match submitted.and_then(Submitted::wait) {
                Ok(report) => Ok(ask(&request, &report).unwrap_or_else(|| request.completed(report.reply()))),
                Err(why) => Err(Rejection::new(request.id.clone(), INVALID_PARAMS, why)),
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

/// `name` is the refusal's code in the log.
pub(crate) fn failure(id: &Value, code: i32, name: &str, message: &str) -> String {
    error(id, code, message, &json!({"code": name}))
}

fn error(id: &Value, code: i32, message: &str, data: &Value) -> String {
    json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message, "data": data}}).to_string()
}
