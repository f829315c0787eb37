//! The clients that may be asked about held calls, and what each has been asked.
//!
//! An `Mcp-Session-Id` names one of these and nothing else. It is good only with a token of the same subject and
//! session, and has no bearing on which session a call is judged in.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use axum::http::HeaderValue;
use paperclip_runtime::{Gate, Report, Session};
use parking_lot::Mutex;
use serde_json::Value;

use super::deliver;
use crate::http::auth::Caller;
use crate::mcp::client::Client;
use crate::mcp::protocol::Request;
use crate::mcp::questions::{Questions, random_key};

/// Not `approve`, which is for other callers' calls and would give a planner's client all of those.
const SCOPE: &str = "approve-own";
const MOST: usize = 1024;
const MOST_OF_ONE_SUBJECT: usize = 64;
/// Each of a client's streams asks for it once a second, and one look serves them all.
const FOLLOW_UP_AT_MOST_EVERY: Duration = Duration::from_millis(500);

/// The one that was used longest ago is first, and makes way first.
#[derive(Default)]
pub(super) struct Conversations(Mutex<VecDeque<Arc<Conversation>>>);

pub(super) struct Conversation {
    key: Key,
    pub(super) questions: Questions,
    followed_up: Mutex<Instant>,
    has_ended: AtomicBool,
}

#[derive(PartialEq)]
struct Key {
    /// None in the stateless revision, where all of a caller's clients share one.
    id: Option<HeaderValue>,
    subject: Arc<str>,
    session: String,
}

impl Key {
    /// A client that is asked can approve its own caller's calls. So both the operator and the token's issuer must
    /// have said that it may, and without a key there is no conversation to ask or answer in.
    fn if_may_ask(gate: &Gate, caller: &Caller, id: Option<HeaderValue>) -> Option<Self> {
        let may_ask = gate.asks_through_client() == Some(true) && caller.scopes.iter().any(|it| it == SCOPE);
        may_ask.then(|| Self {
            id,
            subject: Arc::clone(&caller.allowance.subject),
            session: caller.session.id(),
        })
    }
}

impl Conversations {
    /// Gives the `Mcp-Session-Id` for a client that has sent `initialize`, if it may be asked.
    pub(super) fn begin(&self, gate: &Gate, caller: &Caller, client: Client) -> Option<HeaderValue> {
        let id = HeaderValue::try_from(random_key()?).ok()?;
        let key = Key::if_may_ask(gate, caller, Some(id.clone()))?;
        add(&mut self.0.lock(), gate, key).questions.meet(client);
        Some(id)
    }

    pub(super) fn find(&self, gate: &Gate, caller: &Caller, id: &HeaderValue) -> Option<Arc<Conversation>> {
        let key = Key::if_may_ask(gate, caller, Some(id.clone()))?;
        reuse(&mut self.0.lock(), &key)
    }

    pub(super) fn stateless(&self, gate: &Gate, caller: &Caller) -> Option<Arc<Conversation>> {
        let (key, mut all) = (Key::if_may_ask(gate, caller, None)?, self.0.lock());
        Some(reuse(&mut all, &key).unwrap_or_else(|| add(&mut all, gate, key)))
    }

    pub(super) fn end(&self, conversation: &Arc<Conversation>) {
        self.0.lock().retain(|other| !Arc::ptr_eq(other, conversation));
        conversation.has_ended.store(true, Ordering::Relaxed);
    }
}

fn reuse(all: &mut VecDeque<Arc<Conversation>>, key: &Key) -> Option<Arc<Conversation>> {
    let conversation = all.remove(all.iter().rposition(|it| it.key == *key)?)?;
    all.push_back(Arc::clone(&conversation));
    Some(conversation)
}

fn add(all: &mut VecDeque<Arc<Conversation>>, gate: &Gate, key: Key) -> Arc<Conversation> {
    let is_own = |other: &Arc<Conversation>| other.key.subject == key.subject;
    let oldest = match all.iter().filter(|other| is_own(other)).count() {
        MOST_OF_ONE_SUBJECT.. => all.iter().position(is_own),
        _ => (all.len() >= MOST).then_some(0),
    };
    if let Some(oldest) = oldest.and_then(|index| all.remove(index)) {
        oldest.has_ended.store(true, Ordering::Relaxed);
    }
    let questions = Questions::new(gate.clone(), Some(key.subject.to_string()));
    let conversation = Arc::new(Conversation {
        key,
        questions,
        followed_up: Mutex::new(Instant::now()),
        has_ended: false.into(),
    });
    all.push_back(Arc::clone(&conversation));
    conversation
}

impl Conversation {
    pub(super) fn has_ended(&self) -> bool {
        self.has_ended.load(Ordering::Relaxed)
    }

    /// Questions that are over are forgotten first, since no stream may be left to see to that.
    pub(super) fn ask(&self, session: &Session, request: &Arc<Request>, report: &Report) -> Option<String> {
        self.follow_up(session);
        self.questions.ask(request, report)
    }

    pub(super) fn follow_up(&self, session: &Session) {
        let Some(mut last) = self.followed_up.try_lock() else { return };
        if last.elapsed() >= FOLLOW_UP_AT_MOST_EVERY {
            deliver(self.questions.follow_up(session));
            *last = Instant::now();
        }
    }

    pub(super) fn withdraw_for(&self, id: &Value) {
        deliver(self.questions.withdraw_for(id));
    }

    pub(super) fn withdraw_all(&self) {
        deliver(self.questions.withdraw_all());
    }
}
