//! The two kinds of event stream: a client's own, for changes to its tools, and a call's, while a person is asked.
//!
//! Either ends when the server drains, and within a second of its token's expiry or revocation.

use std::convert::Infallible;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::http::HeaderName;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use super::Visit;
use crate::http::allowance::share_of;
use crate::http::failure::Failure;
use crate::mcp::protocol;

pub(super) const EVENTS: &str = "text/event-stream";
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// A comment keeps a proxy from closing a quiet stream, and finds out a client that has vanished.
const COMMENT: &str = ":\n\n";
const LOOKS_FOR_A_COMMENT: u32 = 15;

/// The clients that listen for changes.
#[derive(Default)]
pub(super) struct Listeners {
    /// The subject of each.
    open: Mutex<Vec<Weak<String>>>,
    /// The policy's digest, and when it was looked up for them all.
    policy: tokio::sync::Mutex<Option<(String, Instant)>>,
}

struct Stream {
    visit: Visit,
    messages: UnboundedReceiver<String>,
    /// None on a call's stream, whose senders are with its question.
    changes: Option<Changes>,
    is_ending: bool,
}

struct Changes {
    sender: UnboundedSender<String>,
    policy: String,
    tools: Vec<String>,
    _place: Arc<String>,
}

pub(super) async fn of_changes(visit: Visit) -> Result<Response, Failure> {
    let place = take_a_place(&visit)?;
    let (policy, tools) = (policy(&visit).await?, tools(&visit).await?);
    let (sender, messages) = mpsc::unbounded_channel();
    let changes = Some(Changes { sender, policy, tools, _place: place });
    Ok(Stream { visit, messages, changes, is_ending: false }.after(COMMENT.into()))
}

pub(super) fn of_a_question(visit: Visit, question: &str, messages: UnboundedReceiver<String>) -> Response {
    Stream { visit, messages, changes: None, is_ending: false }.after(event(question))
}

/// Listeners never finish, so they get only a share of the connections, and each caller a share of that.
fn take_a_place(Visit { service, caller, .. }: &Visit) -> Result<Arc<String>, Failure> {
    let (place, most) = (Arc::new(caller.allowance.subject.to_string()), share_of(service.connections.most));
    let mut open = service.mcp.listeners.open.lock();
    open.retain(|other| other.strong_count() > 0);
    let own = open.iter().filter_map(Weak::upgrade).filter(|other| *other == place).count();
    if own >= share_of(most) || open.len() >= most {
        return Err(Failure::slow_down("too_many_streams", "Too many streams are open. Calls need none."));
    }
    open.push(Arc::downgrade(&place));
    Ok(place)
}

async fn policy(visit: &Visit) -> Result<String, Failure> {
    let mut known = visit.service.mcp.listeners.policy.lock().await;
    if let Some((digest, _)) = known.as_ref().filter(|(_, since)| since.elapsed() < LOOK_EVERY / 2) {
        return Ok(digest.clone());
    }
    let gate = visit.service.gate.clone();
    let digest = visit.service.scheduler.run_for_nobody(move || gate.refresh()).await??;
    Ok(known.insert((digest, Instant::now())).0.clone())
}

async fn tools(visit: &Visit) -> Result<Vec<String>, Failure> {
    visit.run(|visit| visit.caller.session.tools().iter().map(|tool| tool.name.clone()).collect()).await
}

impl Stream {
    fn after(self, first: String) -> Response {
        let rest = stream::unfold(self, async |mut stream| Some((stream.next_event().await?, stream)));
        let body = Body::from_stream(stream::iter([first]).chain(rest).map(Ok::<_, Infallible>));
        ([(CONTENT_TYPE, EVENTS), (HeaderName::from_static("x-accel-buffering"), "no")], body).into_response()
    }

    async fn next_event(&mut self) -> Option<String> {
        for _ in 0..LOOKS_FOR_A_COMMENT {
            let message = tokio::select! {
                message = self.messages.recv() => Some(message?),
                () = self.visit.service.draining.cancelled(), if !self.is_ending => None,
                () = tokio::time::sleep(LOOK_EVERY) => None,
            };
            self.visit.caller.session.check_token().ok()?;
            match message {
                Some(message) => return Some(event(&message)),
                // If the caller has no room for the job now, the next look will do.
                None => drop(self.look().await),
            }
        }
        Some(COMMENT.into())
    }

    /// A stream ends once its senders have gone and all that they sent has been passed on.
    async fn look(&mut self) -> Result<(), Failure> {
        let Visit { service, conversation, .. } = &self.visit;
        self.is_ending =
            service.draining.is_cancelled() || conversation.as_ref().is_some_and(|it| it.has_ended());
        match (&mut self.changes, conversation.clone()) {
            (Some(_), _) if self.is_ending => self.changes = None,
            (Some(changes), _) => changes.look(&self.visit).await?,
            (None, Some(conversation)) if self.is_ending => conversation.withdraw_all(),
            (None, Some(conversation)) => {
                self.visit.run(move |visit| conversation.follow_up(&visit.caller.session)).await?;
            }
            (None, None) => {}
        }
        Ok(())
    }
}

impl Changes {
    async fn look(&mut self, visit: &Visit) -> Result<(), Failure> {
        let policy = policy(visit).await?;
        if policy != self.policy {
            let before = std::mem::replace(&mut self.tools, tools(visit).await?);
            self.policy = policy;
            let _ = (before != self.tools).then(|| self.sender.send(protocol::tools_changed()));
        }
        Ok(())
    }
}

/// A message is JSON with no line break.
fn event(message: &str) -> String {
    format!("event: message\ndata: {message}\n\n")
}
