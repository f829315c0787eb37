//! MCP over streamable HTTP. Only the token says who is calling, and in which session.
//!
//! A request is answered with plain JSON, and nothing is remembered of its client, unless that client may be asked
//! about held calls.

mod conversations;
mod headers;
mod metadata;
mod streams;

use std::collections::HashSet;
use std::sync::Arc;

use axum::Extension;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::header::{ACCEPT, ALLOW, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing;
use parking_lot::RwLock;
use tokio::sync::mpsc;

use self::conversations::{Conversation, Conversations};
pub(super) use self::metadata::url as metadata_url;
use self::streams::Listeners;
use super::Service;
use super::auth::Caller;
use super::endpoint::{Access, Endpoint};
use super::failure::Failure;
use crate::mcp::client::Client;
use crate::mcp::protocol::{self, Answer, Call, Message, Rejection, Request};
use crate::mcp::questions::{newly_held, unknown_state};

const PATH: &str = "/mcp";
const SESSION_ID: HeaderName = HeaderName::from_static("mcp-session-id");
/// Looking through a longer body would hold up the other connections of its thread.
const LARGEST_BODY_ROUTED_AT_ONCE: usize = 32 << 10;

/// What the door remembers.
#[derive(Default)]
pub(super) struct Mcp {
    conversations: Conversations,
    listeners: Listeners,
    /// Tools whose schemas mirror no argument in a header. A tool's schema does not change while we run.
    plain_tools: RwLock<HashSet<String>>,
}

/// One request, and whose it is.
#[derive(Clone)]
struct Visit {
    service: Arc<Service>,
    caller: Arc<Caller>,
    conversation: Option<Arc<Conversation>>,
}

/// MCP has a specification of its own, so only the metadata is described in OpenAPI.
pub(super) fn endpoints() -> Vec<Endpoint> {
    let mut endpoints = vec![
        Endpoint::post(PATH, Access::Tools, post),
        Endpoint::get(PATH, Access::Tools, listen),
        Endpoint::new(Method::DELETE, PATH, Access::Tools, routing::delete(leave)),
    ];
    endpoints.extend(metadata::endpoints());
    endpoints
}

async fn post(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Arc<Caller>>,
    request: axum::extract::Request,
) -> Result<Response, Failure> {
    let (Parts { headers, .. }, body) = request.into_parts();
    // It has been read already, within the limit.
    let body = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
    let visit = Visit::new(service, caller, &headers)?;
    let (message, headers) = match body.len() {
        ..=LARGEST_BODY_ROUTED_AT_ONCE => (read(body, &headers), headers),
        _ => visit.run(move |_| (read(body, &headers), headers)).await?,
    };
    let accepted = || StatusCode::ACCEPTED.into_response();
    match message {
        Message::Call(call) | Message::Wait(call) => match visit.check_mirrored(&call, headers).await? {
            Ok(()) => visit.call(call.request).await,
            Err(rejection) => Ok(rejected(rejection, StatusCode::BAD_REQUEST)),
        },
        Message::Retry(call) => match visit.check_mirrored(&call, headers).await? {
            Ok(()) => visit.run(move |visit| visit.retry(&call.request)).await,
            Err(rejection) => Ok(rejected(rejection, StatusCode::BAD_REQUEST)),
        },
        Message::Query(query) => {
            let stateless = headers::is_stateless(&headers);
            visit.run(move |visit| answered(query.answer(&visit.caller.session), stateless)).await
        }
        Message::Introduction(client, answer) => Ok(visit.introduce(client, answer)),
        Message::Response(response) if let Some(conversation) = visit.conversation.clone() => {
            let take =
                move |visit: &Visit| conversation.questions.take_response(&visit.caller.session, &response);
            visit.run(move |visit| deliver(take(visit))).await.map(|()| accepted())
        }
        Message::Cancelled(id) if let Some(conversation) = &visit.conversation => {
            conversation.withdraw_for(&id);
            Ok(accepted())
        }
        Message::Ignored | Message::Response(_) | Message::Cancelled(_) => Ok(accepted()),
    }
}

async fn listen(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Arc<Caller>>,
    headers: HeaderMap,
) -> Result<Response, Failure> {
    let visit = Visit::before_the_stateless_revision(service, caller, &headers)?;
    let takes_events = |kinds: &HeaderValue| kinds.to_str().is_ok_and(|it| it.contains(streams::EVENTS));
    if !headers.get_all(ACCEPT).iter().any(takes_events) {
        let why = "A GET opens a stream, and needs `Accept: text/event-stream`. Send requests by POST.";
        return Err(Failure::new(StatusCode::NOT_ACCEPTABLE, "not_acceptable", why));
    }
    streams::of_changes(visit).await
}

async fn leave(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Arc<Caller>>,
    headers: HeaderMap,
) -> Result<StatusCode, Failure> {
    let Visit { service, conversation, .. } =
        Visit::before_the_stateless_revision(service, caller, &headers)?;
    let unnamed =
        || Failure::new(StatusCode::BAD_REQUEST, "invalid_request", "Send the `Mcp-Session-Id` to end.");
    service.mcp.conversations.end(&conversation.ok_or_else(unnamed)?);
    Ok(StatusCode::NO_CONTENT)
}

fn read(body: Bytes, headers: &HeaderMap) -> Message {
    protocol::read_body(body, headers::revision(headers), |stated| headers::check(headers, stated))
}

impl Visit {
    fn new(service: Arc<Service>, caller: Arc<Caller>, headers: &HeaderMap) -> Result<Self, Failure> {
        let unknown = || {
            let why = "That `Mcp-Session-Id` has ended, or is not yours. Send `initialize` without it.";
            Failure::new(StatusCode::NOT_FOUND, "mcp_session_unknown", why)
        };
        let id = headers.get(SESSION_ID).filter(|_| !headers::is_stateless(headers));
        let conversation =
            id.map(|id| service.mcp.conversations.find(&service.gate, &caller, id).ok_or_else(unknown));
        Ok(Self { conversation: conversation.transpose()?, service, caller })
    }

    fn before_the_stateless_revision(
        service: Arc<Service>,
        caller: Arc<Caller>,
        headers: &HeaderMap,
    ) -> Result<Self, Failure> {
        if headers::is_stateless(headers) {
            let failure =
                Failure::new(StatusCode::METHOD_NOT_ALLOWED, "wrong_method", "This revision has only POST.");
            return Err(failure.with_header(ALLOW, HeaderValue::from_static("POST")));
        }
        if headers::revision(headers).is_some_and(|revision| !protocol::REVISIONS.contains(&revision)) {
            let why = format!("`MCP-Protocol-Version` must be one of {}.", protocol::REVISIONS.join(", "));
            return Err(Failure::new(StatusCode::BAD_REQUEST, "invalid_request", why));
        }
        Self::new(service, caller, headers)
    }

    async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Result<T, Failure> {
        let visit = self.clone();
        self.service.scheduler.run(&self.caller, move |_| job(&visit)).await
    }

    fn introduce(&self, client: Client, answer: String) -> Response {
        let mut response = json(StatusCode::OK, answer);
        let id = self.service.mcp.conversations.begin(&self.service.gate, &self.caller, client);
        response.headers_mut().extend(id.map(|id| (SESSION_ID, id)));
        response
    }

    /// Only a tool that the caller is offered is looked up, so that a refusal tells of no other.
    async fn check_mirrored(
        &self,
        call: &Call,
        headers: HeaderMap,
    ) -> Result<Result<(), Rejection>, Failure> {
        if !call.request.stateless || self.service.mcp.plain_tools.read().contains(&call.tool) {
            return Ok(Ok(()));
        }
        let (name, request) = (call.tool.clone(), Arc::clone(&call.request));
        let check = move |Self { service, caller, .. }: &Self| {
            let tools = caller.session.tools();
            let Some(tool) = tools.iter().find(|tool| tool.name == name) else { return Ok(()) };
            let mirrored = tool.mirrored_arguments();
            if mirrored.is_empty() {
                service.mcp.plain_tools.write().insert(name);
                return Ok(());
            }
            let checked = headers::check_arguments(&headers, &mirrored, &request.whole());
            checked.map_err(|fault| request.refuse(&caller.session, fault))
        };
        self.run(check).await
    }

    async fn call(&self, request: Arc<Request>) -> Result<Response, Failure> {
        let (visit, bytes) = (self.clone(), request.line.clone());
        let finish = move |submitted| {
            let mut events = None;
            let ask = |request: &Arc<Request>, report: &_| {
                newly_held(report)?;
                if request.stateless {
                    let Self { service, caller, .. } = &visit;
                    let conversation = service.mcp.conversations.stateless(&service.gate, caller)?;
                    return conversation.ask(&caller.session, request, report);
                }
                // The stream is there before the question is, since an answer from elsewhere may come at once.
                let (sender, receiver) = mpsc::unbounded_channel();
                request.stream.set(sender).ok()?;
                let question = visit.conversation.as_ref()?.ask(&visit.caller.session, request, report)?;
                events = Some(receiver);
                Some(question)
            };
            match (protocol::Response::Call(request, submitted).wait(ask), events) {
                (Ok(question), Some(events)) => streams::of_a_question(visit, &question, events),
                (reply, _) => replied(reply),
            }
        };
        self.service.scheduler.submit(&self.caller, bytes, finish).await
    }

    fn retry(&self, request: &Arc<Request>) -> Response {
        let Self { service, caller, .. } = self;
        let response = match service.mcp.conversations.stateless(&service.gate, caller) {
            Some(conversation) => conversation.questions.take_retry(&caller.session, request),
            None => unknown_state(&caller.session, request),
        };
        replied(response.wait(|_, _| None))
    }
}

/// Sends each down the stream of the call that it is about, if that is still open.
fn deliver(responses: impl IntoIterator<Item = protocol::Response>) {
    for response in responses {
        let stream = response.request().and_then(|request| request.stream.get().cloned());
        let message = response.wait(|_, _| None).unwrap_or_else(|rejection| for_the_client(rejection).0);
        let _ = stream.map(|stream| stream.send(message));
    }
}

fn replied(reply: Result<String, Rejection>) -> Response {
    reply.map_or_else(|rejection| rejected(rejection, StatusCode::OK), |reply| json(StatusCode::OK, reply))
}

fn answered(answer: Result<Answer, Rejection>, stateless: bool) -> Response {
    let status = |error| match error {
        // Before the stateless revision, 404 means that the client must begin again.
        Some(protocol::METHOD_NOT_FOUND) if stateless => StatusCode::NOT_FOUND,
        Some(protocol::METHOD_NOT_FOUND) | None => StatusCode::OK,
        Some(_) => StatusCode::BAD_REQUEST,
    };
    match answer {
        Ok(Answer { text, error }) => json(status(error), text),
        Err(rejection) => rejected(rejection, StatusCode::BAD_REQUEST),
    }
}

/// `status` is for a refusal of what was sent. One of the token, or a failure of ours, has its own.
fn rejected(rejection: Rejection, status: StatusCode) -> Response {
    let (text, failure) = for_the_client(rejection);
    let status = match failure.status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => return failure.into_response(),
        ours if ours.is_server_error() => ours,
        _ => status,
    };
    (Extension(failure), json(status, text)).into_response()
}

/// A [`Failure`] keeps back what only the operator may be told.
fn for_the_client(Rejection { id, code, why }: Rejection) -> (String, Failure) {
    let failure = Failure::from(*why);
    (protocol::failure(&id, code, &failure.problem.code, &failure.problem.message), failure)
}

fn json(status: StatusCode, text: String) -> Response {
    (status, [(CONTENT_TYPE, HeaderValue::from_static("application/json"))], text).into_response()
}
