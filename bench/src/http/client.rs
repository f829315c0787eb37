//! One thread's worth of callers, each on a connection that it keeps.

use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::{HeaderMap, Method, Request, Uri};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpStream;

use crate::{Result, micros};

const WITH_SESSIONS: &str = "2025-11-25";
const STATELESS: &str = "2026-07-28";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Door {
    Api,
    McpSession,
    McpStateless,
}

pub struct Load {
    pub address: SocketAddr,
    pub door: Door,
    /// The `params` of each, which a caller goes round.
    pub calls: Vec<Value>,
    /// What each answer must hold, so that no server looks fast by refusing.
    pub expected: &'static str,
}

pub struct Timed {
    pub per_second: f64,
    /// Sorted.
    micros: Vec<f64>,
}

struct Caller {
    connection: SendRequest<Full<Bytes>>,
    socket: OwnedFd,
    headers: HeaderMap,
    path: Uri,
}

impl Load {
    /// There is one connection for each token.
    pub fn run<'a>(&self, tokens: impl Iterator<Item = &'a String>, time: Duration) -> Result<Timed> {
        tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
            let callers = try_join_all(tokens.map(|token| self.connect(token))).await?;
            let started = Instant::now();
            let each = callers
                .into_iter()
                .enumerate()
                .map(|(first, caller)| self.keep_calling(caller, first, started + time));
            let mut micros = try_join_all(each).await?.concat();
            let per_second = micros.len() as f64 / started.elapsed().as_secs_f64();
            micros.sort_by(f64::total_cmp);
            Ok(Timed { per_second, micros })
        })
    }

    async fn connect(&self, token: &str) -> Result<Caller> {
        let stream = TcpStream::connect(self.address).await?;
        stream.set_nodelay(true)?;
        let socket = stream.as_fd().try_clone_to_owned()?;
        let (connection, driver) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(driver);
        let path = Uri::from_static(if self.door == Door::Api { "/api/v1/run" } else { "/mcp" });
        let mut caller = Caller { connection, socket, headers: HeaderMap::new(), path };
        caller.set("host", &self.address.to_string())?;
        caller.set("authorization", &format!("Bearer {token}"))?;
        caller.set("content-type", "application/json")?;
        caller.set("accept", "application/json, text/event-stream")?;
        match self.door {
            Door::Api => {}
            Door::McpSession => caller.initialize().await?,
            Door::McpStateless => {
                caller.set("mcp-protocol-version", STATELESS)?;
                caller.set("mcp-method", "tools/call")?;
            }
        }
        Ok(caller)
    }

    async fn keep_calling(&self, mut caller: Caller, first: usize, until: Instant) -> Result<Vec<f64>> {
        let texts: Vec<_> = self
            .calls
            .iter()
            .map(|call| (call.get("name").and_then(Value::as_str), self.text(call)))
            .collect();
        let mut times = Vec::new();
        for (id, (tool, text)) in (1..).zip(texts.iter().cycle().skip(first)) {
            let started = Instant::now();
            if started > until {
                break;
            }
            if self.door == Door::McpStateless {
                caller.set("mcp-name", tool.unwrap_or_default())?;
            }
            let body = match self.door {
                Door::Api => text.clone(),
                _ => format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{text}}}"#),
            };
            let answer = caller.post(body).await?.1;
            times.push(micros(started.elapsed()));
            if memchr::memmem::find(&answer, self.expected.as_bytes()).is_none() {
                return Err(format!("a wrong answer: {:.300}", String::from_utf8_lossy(&answer)).into());
            }
        }
        Ok(times)
    }

    fn text(&self, call: &Value) -> String {
        let (name, arguments) = (call.get("name"), call.get("arguments"));
        let meta = json!({
            "io.modelcontextprotocol/protocolVersion": STATELESS,
            "io.modelcontextprotocol/clientCapabilities": {},
        });
        match self.door {
            Door::Api => json!({"tool": name, "args": arguments}).to_string(),
            Door::McpSession => call.to_string(),
            Door::McpStateless => json!({"name": name, "arguments": arguments, "_meta": meta}).to_string(),
        }
    }
}

impl Caller {
    fn set(&mut self, name: &'static str, value: &str) -> Result<()> {
        self.headers.insert(name, value.parse()?);
        Ok(())
    }

    async fn initialize(&mut self) -> Result<()> {
        let us = json!({"name": "paperclip-bench", "version": "1"});
        let params = json!({"protocolVersion": WITH_SESSIONS, "capabilities": {}, "clientInfo": us});
        let request = json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params});
        if let Some(session) = self.post(request.to_string()).await?.0.get("mcp-session-id") {
            self.set("mcp-session-id", session.to_str()?)?;
        }
        self.set("mcp-protocol-version", WITH_SESSIONS)?;
        self.post(r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#.into()).await.map(drop)
    }

    async fn post(&mut self, body: String) -> Result<(HeaderMap, Bytes)> {
        let mut request = Request::new(body.into());
        (*request.method_mut(), *request.uri_mut()) = (Method::POST, self.path.clone());
        *request.headers_mut() = self.headers.clone();
        self.connection.ready().await?;
        let (head, body) = self.connection.send_request(request).await?.into_parts();
        if !head.headers.contains_key("content-length") {
            // A server that streams under Nagle's algorithm would otherwise wait 40 ms for a delayed acknowledgement.
            rustix::net::sockopt::set_tcp_quickack(&self.socket, true)?;
        }
        let body = body.collect().await?.to_bytes();
        if !head.status.is_success() {
            return Err(format!("{}: {:.300}", head.status, String::from_utf8_lossy(&body)).into());
        }
        Ok((head.headers, body))
    }
}

impl Timed {
    pub fn percentile(&self, percent: usize) -> f64 {
        self.micros.get(self.micros.len() * percent / 100).copied().unwrap_or(f64::NAN)
    }
}
