//! JSON-RPC with an MCP server, one request at a time, in any revision.

use std::io;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Fault, Listed, Transport};
use crate::error::quoted;

/// It has no `initialize`, and each request states it instead.
pub(super) const STATELESS_REVISION: &str = "2026-07-28";
/// Newest first.
const EARLIER_REVISIONS: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
const METHOD_NOT_FOUND: i32 = -32601;

const MOST_TOOLS: usize = 1000;
const LARGEST_LIST: usize = 8 << 20;
/// Lines that are not the answer, while one is awaited.
pub(super) const MOST_STRAYS: usize = 100_000;

#[derive(Default)]
pub(super) struct Client {
    /// What ends the `params` of each request: nothing, or the stateless revision's `_meta`.
    meta: Option<String>,
    last_id: u64,
    /// Of all the lines so far.
    bytes_received: usize,
    pub(super) list_has_changed: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Incoming {
    jsonrpc: String,
    id: Value,
    method: Option<String>,
    result: Option<Map<String, Value>>,
    error: Option<Value>,
}

/// What can still be read of a message that is malformed.
#[derive(Deserialize)]
struct Addressed {
    id: u64,
    #[serde(rename = "jsonrpc")]
    _version: String,
}

impl Client {
    /// `initialize` comes first, since some older servers end at any other request, while a newer one only refuses it.
    pub(super) fn connect(transport: &mut dyn Transport) -> Result<Self, Fault> {
        let (mut client, [newest, ..]) = (Self::default(), EARLIER_REVISIONS);
        let offer =
            format!(r#""protocolVersion":"{newest}","capabilities":{{}},"clientInfo":{}"#, about_us());
        match client.request(transport, "initialize", &offer) {
            Ok(answer) => {
                let stated = answer.get("protocolVersion").and_then(Value::as_str).unwrap_or_default();
                let known = EARLIER_REVISIONS.into_iter().find(|revision| *revision == stated);
                transport.agree(known.ok_or_else(|| unknown_revision(stated))?);
                transport.send(r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#)?;
            }
            Err(refusal @ (Fault::Tool(_) | Fault::Protocol(_))) => {
                client.discover(transport).map_err(|fault| {
                    if matches!(fault, Fault::Protocol(_)) {
                        fault
                    } else {
                        refusal.in_answer_to("initialize")
                    }
                })?
            }
            Err(fault) => return Err(fault),
        }
        Ok(client)
    }

    /// Every page. A tool with no name cannot be called, so it is passed over.
    pub(super) fn list(&mut self, transport: &mut dyn Transport) -> Result<Vec<Listed>, Fault> {
        self.list_has_changed = false;
        let (mut tools, mut params, began) = (Vec::new(), String::new(), self.bytes_received);
        for _ in 0..MOST_TOOLS {
            let page = self.request(transport, "tools/list", &params);
            let mut page = page.map_err(|fault| fault.in_answer_to("tools/list"))?;
            let Some(Value::Array(listed)) = page.remove("tools") else {
                return Err(Fault::Protocol("its answer to `tools/list` has no list of tools".into()));
            };
            if tools.len() + listed.len() > MOST_TOOLS || self.bytes_received - began > LARGEST_LIST {
                break;
            }
            tools.extend(listed.into_iter().filter_map(Listed::new));
            match page.get("nextCursor").filter(|cursor| cursor.as_str().is_some_and(|it| !it.is_empty())) {
                Some(cursor) => params = format!(r#""cursor":{cursor}"#),
                None => return Ok(tools),
            }
        }
        let most = LARGEST_LIST >> 20;
        Err(Fault::Protocol(format!("its list is longer than {MOST_TOOLS} tools or pages, or {most} MiB")))
    }

    /// `args` is a JSON object on one line.
    pub(super) fn call(
        &mut self,
        transport: &mut dyn Transport,
        tool: &str,
        args: &str,
    ) -> Result<Map<String, Value>, Fault> {
        let params = format!(r#""name":{},"arguments":{args}"#, json!(tool));
        self.send(transport, "tools/call", &params).map_err(|error| match error.kind() {
            io::ErrorKind::BrokenPipe => Fault::Lapsed(error),
            _ => Fault::Transport(error),
        })?;
        self.answer(transport)
    }

    /// Deals with what the server has said since its last answer.
    pub(super) fn catch_up(&mut self, transport: &mut dyn Transport) -> Result<(), Fault> {
        for _ in 0..MOST_STRAYS {
            let Some(line) = transport.arrived()? else { return Ok(()) };
            if let Some(Ok(message)) = parse(&line) {
                self.attend(transport, &message)?;
            }
        }
        Err(flood())
    }

    fn discover(&mut self, transport: &mut dyn Transport) -> Result<(), Fault> {
        let meta = json!({
            "io.modelcontextprotocol/protocolVersion": STATELESS_REVISION,
            "io.modelcontextprotocol/clientInfo": about_us(),
            "io.modelcontextprotocol/clientCapabilities": {},
        });
        self.meta = Some(format!(r#""_meta":{meta}"#));
        transport.agree(STATELESS_REVISION);
        let answer = Value::Object(self.request(transport, "server/discover", "")?);
        let supported = answer.get("supportedVersions").unwrap_or(&Value::Null);
        if !supported.as_array().is_some_and(|all| all.iter().any(|it| it == STATELESS_REVISION)) {
            return Err(unknown_revision(&supported.to_string()));
        }
        if transport.stays_open() && answer.pointer("/capabilities/tools/listChanged") == Some(&true.into()) {
            // Its answer comes only when the subscription ends.
            self.send(transport, "subscriptions/listen", r#""notifications":{"toolsListChanged":true}"#)?;
        }
        Ok(())
    }

    fn request(
        &mut self,
        transport: &mut dyn Transport,
        method: &str,
        params: &str,
    ) -> Result<Map<String, Value>, Fault> {
        self.send(transport, method, params)?;
        self.answer(transport)
    }

    /// `params` is the inside of an object.
    fn send(&mut self, transport: &mut dyn Transport, method: &str, params: &str) -> io::Result<()> {
        self.last_id += 1;
        let (id, meta) = (self.last_id, self.meta.as_deref().unwrap_or_default());
        let comma = if params.is_empty() || meta.is_empty() { "" } else { "," };
        transport.send(&format!(
            r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{{{params}{comma}{meta}}}}}"#
        ))
    }

    /// The result of the last request.
    fn answer(&mut self, transport: &mut dyn Transport) -> Result<Map<String, Value>, Fault> {
        for _ in 0..MOST_STRAYS {
            let line = transport.receive()?;
            self.bytes_received += line.len();
            let message = match parse(&line) {
                Some(Ok(message)) => message,
                Some(Err(why))
                    if serde_json::from_str(&line).is_ok_and(|it: Addressed| it.id == self.last_id) =>
                {
                    return Err(Fault::Protocol(format!("its answer is malformed: {why}")));
                }
                _ => continue,
            };
            self.attend(transport, &message)?;
            match message {
                Incoming { method: Some(_), .. } => {}
                Incoming { id, error: Some(error), .. } if id == self.last_id => {
                    return Err(Fault::Tool(words_of(&error)));
                }
                // Which request it means is not known, so the real answer may be yet to come.
                Incoming { id, error: Some(error), .. } if !id.is_number() => {
                    return Err(Fault::Protocol(format!("it answered with {}", quoted(&words_of(&error)))));
                }
                Incoming { id, result, .. } if id == self.last_id => {
                    return result.ok_or_else(|| Fault::Protocol("its answer has no result".into()));
                }
                _ => {}
            }
        }
        Err(flood())
    }

    fn attend(&mut self, transport: &mut dyn Transport, message: &Incoming) -> io::Result<()> {
        match (&message.id, message.method.as_deref()) {
            (Value::Null, method) => {
                self.list_has_changed |= method == Some("notifications/tools/list_changed")
            }
            (id, Some(method)) => transport.send(&reply_to(id, method))?,
            (_, None) => {}
        }
        Ok(())
    }
}

/// A server gets no sampling, elicitation or roots: those would reach the planner and the user past the gate.
pub(super) fn reply_to(id: &Value, method: &str) -> String {
    let refusal = json!({"code": METHOD_NOT_FOUND, "message": "Paperclip offers servers only `ping`"});
    let (field, outcome) = if method == "ping" { ("result", json!({})) } else { ("error", refusal) };
    json!({"jsonrpc": "2.0", "id": id, field: outcome}).to_string()
}

/// Many servers print banners and logs among their messages. Those are `None`, or else errors.
fn parse(line: &str) -> Option<serde_json::Result<Incoming>> {
    let line = as_object(line)?;
    Some(serde_json::from_str::<Incoming>(line)).filter(|it| !it.as_ref().is_ok_and(|it| it.jsonrpc != "2.0"))
}

/// serde would fill a message's fields from a list too, by position.
pub(super) fn as_object(line: &str) -> Option<&str> {
    Some(line.trim_start_matches(['\u{feff}', ' ', '\t'])).filter(|line| line.starts_with('{'))
}

fn words_of(error: &Value) -> String {
    error.get("message").and_then(Value::as_str).map_or_else(|| error.to_string(), Into::into)
}

fn about_us() -> Value {
    json!({"name": "paperclip", "version": env!("CARGO_PKG_VERSION")})
}

fn unknown_revision(stated: &str) -> Fault {
    Fault::Protocol(format!("it speaks revision {} of MCP, which this Paperclip does not", quoted(stated)))
}

fn flood() -> Fault {
    Fault::Protocol(format!("it sent {MOST_STRAYS} lines that answer nothing"))
}
