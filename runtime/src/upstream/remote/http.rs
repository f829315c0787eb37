//! Streamable HTTP: each message is a POST to the operator's URL, and is answered with JSON or a stream of events.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::Value;

use super::events::Events;
use super::{Endpoint, headers};
use crate::error::quoted;
use crate::network::message::{HttpError, HttpErrorKind, HttpRequest, HttpResponse};
use crate::network::{Addresses, Network, Outgoing, Route, Sender};
use crate::upstream::Transport;
use crate::upstream::client::{self, STATELESS_REVISION};

const SESSION_HEADER: &str = "mcp-session-id";
/// Each takes a request of ours to answer.
const MOST_QUESTIONS: usize = 100;
const TIME_TO_LEAVE: Duration = Duration::from_secs(1);

/// One session with a server. Dropping it ends that.
pub(super) struct Remote {
    line: Line,
    is_stateless: bool,
    /// That of the tool being called, which may want arguments repeated as headers.
    pub(super) input_schema: Option<Value>,
    inbox: VecDeque<String>,
    pub(super) has_sent_call: bool,
}

/// All that it takes to send one request.
#[derive(Clone)]
struct Line {
    network: Network,
    /// The session's id and revision are among its headers, once they are known.
    endpoint: Endpoint,
    sender: Sender,
    route: Option<Route>,
}

/// As much of a message as says what it is.
#[derive(Deserialize)]
struct Heading {
    jsonrpc: String,
    id: Option<Value>,
    method: Option<String>,
}

impl Transport for Remote {
    fn send(&mut self, message: &str) -> io::Result<()> {
        let Heading { id, method, .. } = serde_json::from_str(message)?;
        let labels = match self.is_stateless {
            true => headers::mirroring(&serde_json::from_str(message)?, self.input_schema.as_ref()),
            false => Vec::new(),
        };
        let watch = self.line.watch_for(id.clone().filter(|_| method.is_some()));
        let response = self.line.send("POST", labels, message, watch);
        let never_left = response.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotConnected);
        self.has_sent_call |= method.as_deref() == Some("tools/call") && !never_left;
        let response = response?;
        if method.as_deref() == Some("initialize") {
            let session = response.header(SESSION_HEADER).map(|id| (SESSION_HEADER.into(), id.into()));
            self.line.endpoint.headers.extend(session);
        } else if response.status == 404 && self.line.endpoint.headers.remove(SESSION_HEADER).is_some() {
            return Err(io::Error::new(ErrorKind::BrokenPipe, "it has forgotten the session"));
        }
        self.inbox.extend(messages_in(response)?);
        Ok(())
    }

    fn receive(&mut self) -> io::Result<String> {
        self.inbox.pop_front().ok_or_else(|| io::Error::other("its response ended with no answer in it"))
    }

    fn arrived(&mut self) -> io::Result<Option<String>> {
        Ok(self.inbox.pop_front())
    }

    fn stays_open(&self) -> bool {
        false
    }

    fn agree(&mut self, revision: &'static str) {
        self.is_stateless = revision == STATELESS_REVISION;
        self.line.endpoint.headers.insert(headers::REVISION.into(), revision.into());
    }
}

impl Remote {
    pub(super) fn new(network: &Network, endpoint: &Endpoint, sender: Sender) -> Self {
        let line = Line { network: network.clone(), endpoint: endpoint.clone(), sender, route: None };
        Self { line, is_stateless: false, input_schema: None, inbox: VecDeque::new(), has_sent_call: false }
    }

    pub(super) fn sender(&mut self) -> &mut Sender {
        &mut self.line.sender
    }

    pub(super) fn may_be_stateless(&self) -> bool {
        self.is_stateless || !self.line.endpoint.headers.contains_key(headers::REVISION)
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        if self.line.endpoint.headers.contains_key(SESSION_HEADER) {
            self.line.sender.deadline = Instant::now() + TIME_TO_LEAVE;
            // A server that does not hear this drops the session in its own time.
            let _ = self.line.send("DELETE", Vec::new(), "", |_| true);
        }
    }
}

impl Line {
    fn send(
        &mut self,
        method: &str,
        labels: Vec<(String, String)>,
        body: &str,
        is_enough: impl FnMut(&[u8]) -> bool + Send + 'static,
    ) -> io::Result<HttpResponse> {
        let types = [("accept", "application/json, text/event-stream"), ("content-type", "application/json")];
        let headers = types.map(|(name, value)| (name.into(), value.into())).into_iter();
        let headers = headers.chain(self.endpoint.headers.clone()).chain(labels);
        let request = HttpRequest {
            method: method.into(),
            url: self.endpoint.url.clone(),
            headers: headers.map(|(name, value)| (name, value.into_bytes().into())).collect(),
            body: Vec::from(body).into(),
            follow_redirects: false,
        };
        // The validator has bounded the arguments.
        let request = Outgoing::check(request, u64::MAX).map_err(as_io)?;
        let route = self.route.take().map_or_else(|| self.find_route(&request), Ok)?;
        self.route = Some(route.clone());
        self.network.send(request, route, self.sender.clone(), is_enough).map_err(as_io)
    }

    /// Whoever runs a name's DNS could point it inside our network. Then only a certificate shows that it is the server.
    fn find_route(&self, request: &Outgoing) -> io::Result<Route> {
        let is_named =
            request.url().scheme() == "https" || Addresses::without_lookup(request.url()).is_some();
        self.network.resolve(request, self.sender.deadline).map_err(as_io)?.check(|_| is_named).map_err(
            |kind| {
                io::Error::other(format!(
                    "its host has {kind}; use https, or write the address itself in the URL"
                ))
            },
        )
    }

    /// Says when a stream has the answer to `awaited`. It answers the server's own requests meanwhile, as the server
    /// may wait for that. These bytes are not yet scrubbed of secrets, so nothing of them goes anywhere but back.
    fn watch_for(&self, awaited: Option<Value>) -> impl FnMut(&[u8]) -> bool + Send + 'static {
        let (mut line, mut events, mut questions) = (self.clone(), Events::default(), 0);
        move |body| {
            while let Some(event) = events.next_in(body) {
                match Heading::of(&event) {
                    Some(Heading { id: Some(id), method: Some(method), .. }) => {
                        questions += 1;
                        let reply = client::reply_to(&id, &method);
                        if questions > MOST_QUESTIONS
                            || line.send("POST", Vec::new(), &reply, |_| true).is_err()
                        {
                            return true;
                        }
                    }
                    Some(Heading { id, method: None, .. }) if id == awaited => return true,
                    _ => {}
                }
            }
            awaited.is_none()
        }
    }
}

impl Heading {
    /// None for what the client would pass over, such as a line of a log that has an `id` too.
    fn of(message: &str) -> Option<Self> {
        serde_json::from_str(client::as_object(message)?).ok().filter(|it: &Self| it.jsonrpc == "2.0")
    }
}

/// Less the server's own requests, which have been answered.
fn messages_in(response: HttpResponse) -> io::Result<Vec<String>> {
    let kind = response.header("content-type").unwrap_or_default().to_ascii_lowercase();
    let messages: Vec<_> = if kind.starts_with("text/event-stream") {
        let mut events = Events::default();
        let is_question =
            |it: &String| Heading::of(it).is_some_and(|it| it.id.is_some() && it.method.is_some());
        std::iter::from_fn(|| events.next_in(&response.body))
            .filter(|it| !is_question(it))
            .take(client::MOST_STRAYS + 1)
            .collect()
    } else {
        vec![String::from_utf8_lossy(&response.body).trim_start().to_owned()]
    };
    let is_refusal = |message: &String| {
        serde_json::from_str::<Value>(message)
            .is_ok_and(|it| it.get("jsonrpc").and(it.get("error")).is_some())
    };
    let why = match response.status {
        200..=299 => return Ok(messages),
        300..=399 => {
            let place = quoted(response.header("location").unwrap_or_default());
            format!("a redirect to {place}, which is not followed; if you trust it, write that URL")
        }
        401 | 403 => "a demand for credentials; bind a token to its host under `secrets`".into(),
        _ if messages.iter().any(is_refusal) => return Ok(messages),
        404 | 405 => {
            "no sign of MCP; check the URL, which must be for streamable HTTP and not the older SSE".into()
        }
        _ => quoted(&messages.concat()),
    };
    Err(io::Error::other(format!("it answered with status {}, and {why}", response.status)))
}

fn as_io(error: HttpError) -> io::Error {
    let kind = match error.kind {
        HttpErrorKind::Timeout => ErrorKind::TimedOut,
        HttpErrorKind::TooLarge => ErrorKind::FileTooLarge,
        kind if kind.may_have_arrived() => ErrorKind::Other,
        _ => ErrorKind::NotConnected,
    };
    io::Error::new(kind, error.message.trim_end_matches('.'))
}
