//! Asks a person about a held call through the client, and carries out the answer.
//!
//! A question has a random key: the id of our request or, in the stateless revision, the `requestState`. All that the
//! key stands for stays here, so a client can alter nothing, and it is forgotten on first use.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use paperclip_runtime::{ApprovalState, Approver, CallReport, Error, Gate, Report, Session, WAIT_TOOL};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::client::Client;
use super::prompt;
use super::protocol::{Request, Response, notification};

/// Clients commonly give up on a call after a minute, and the planner would then not learn how to wait.
const KEEP_A_CALL_FOR: Duration = Duration::from_secs(50);
/// For another process to finish applying a call that it has approved.
const SECONDS_TO_FINISH: u32 = 10;
/// A person may change their mind, but a planner must not wear them down.
const MOST_DECLINES: u32 = 2;
/// The name of our one entry in `inputRequests`.
const INPUT: &str = "approval";

/// The questions that one client has been asked, and has not answered.
pub(crate) struct Questions {
    gate: Gate,
    /// The name that answers are logged under, if it is better known than the client's own.
    subject: Option<String>,
    /// From `initialize`.
    client: Mutex<Option<Client>>,
    /// Our own requests, by their ids.
    sent: Mutex<HashMap<String, Sent>>,
    /// Our `input_required` results, by their `requestState`.
    returned: Mutex<HashMap<String, Returned>>,
    /// How often the person has declined each call, by its hash.
    declined: Mutex<HashMap<u64, u32>>,
}

struct Question {
    approval: String,
    call: u64,
    approver: Approver,
    /// What the planner is told if there is no answer.
    still_pending: String,
}

struct Sent {
    question: Question,
    /// The call, until it has had its reply.
    request: Option<Arc<Request>>,
    reply_by: Instant,
}

struct Returned {
    question: Question,
    call: [Option<Value>; 2],
    expires: SystemTime,
}

impl Questions {
    pub(crate) fn new(gate: Gate, subject: Option<String>) -> Self {
        let (client, sent, returned, declined) = Default::default();
        Self { gate, subject, client, sent, returned, declined }
    }

    pub(crate) fn meet(&self, client: Client) {
        *self.client.lock() = Some(client);
    }

    pub(crate) fn knows_client(&self) -> bool {
        self.client.lock().is_some()
    }

    /// What to send in place of the reply, if the call is pending and the person can be asked.
    ///
    /// A client can answer by itself, so each door decides from [`Gate::asks_through_client`] whether to call this.
    pub(crate) fn ask(&self, request: &Arc<Request>, report: &Report) -> Option<String> {
        let (call, approval) = newly_held(report)?;
        let params = request.stateless.then(|| request.params());
        let client = params.as_ref().map(Client::stated).or_else(|| self.client.lock().clone());
        let client = client.filter(|client| client.shows_forms)?;
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one((&call.tool, &call.args));
        if self.declined.lock().get(&hash).is_some_and(|times| *times >= MOST_DECLINES) {
            return None;
        }
        let held = self.gate.approval(approval).ok()?.call;
        let (form, key, expires) = (prompt::form(&held)?, random_key()?, SystemTime::from(held.expires));
        let question = Question {
            approval: held.id,
            call: hash,
            approver: Approver::new(self.subject.clone().unwrap_or(client.name), "mcp-client"),
            still_pending: call.text_for_planner().into_owned(),
        };
        if let Some(params) = params {
            let mut returned = self.returned.lock();
            returned.retain(|_, other| other.question.approval != *approval);
            returned.insert(key.clone(), Returned { question, call: call_in(&params), expires });
            let inputs = json!({INPUT: {"method": "elicitation/create", "params": form}});
            let result =
                json!({"resultType": "input_required", "inputRequests": inputs, "requestState": key});
            return Some(request.answer(&result));
        }
        let mut sent = self.sent.lock();
        if sent.values().any(|other| other.question.approval == *approval) {
            return None;
        }
        let reply_by =
            Instant::now() + KEEP_A_CALL_FOR.min(expires.duration_since(SystemTime::now()).ok()? / 2);
        sent.insert(key.clone(), Sent { question, request: Some(Arc::clone(request)), reply_by });
        Some(json!({"jsonrpc": "2.0", "id": key, "method": "elicitation/create", "params": form}).to_string())
    }

    /// Whether this is the response to an open request of ours.
    pub(crate) fn awaits(&self, response: &Value) -> bool {
        response.get("id").and_then(Value::as_str).is_some_and(|key| self.sent.lock().contains_key(key))
    }

    /// Carries out such a response, and gives the call's reply if it has had none.
    pub(crate) fn take_response(&self, session: &Session, response: &Value) -> Option<Response> {
        let Sent { question, request, .. } = self.sent.lock().remove(response.get("id")?.as_str()?)?;
        let result = response.get("result").filter(|_| response.get("error").is_none());
        let settled = self.settle(&question, result);
        Some(reply(session, &request?, &question, settled))
    }

    /// Carries out the answer that comes with a call that is sent again.
    pub(crate) fn take_retry(&self, session: &Session, request: &Arc<Request>) -> Response {
        let params = request.params();
        let key = params.get("requestState").and_then(Value::as_str).unwrap_or_default();
        let returned = self.returned.lock().remove(key).filter(|returned| returned.call == call_in(&params));
        let Some(Returned { question, .. }) = returned else {
            return unknown_state(session, request);
        };
        let result = params.get("inputResponses").and_then(|responses| responses.get(INPUT));
        reply(session, request, &question, self.settle(&question, result))
    }

    /// Takes back the questions that were answered elsewhere or have expired, and replies to calls that cannot wait.
    pub(crate) fn follow_up(&self, session: &Session) -> Vec<Response> {
        self.returned.lock().retain(|_, returned| returned.expires > SystemTime::now());
        let is_over = |_: &String, sent: &mut Sent| matches!(self.is_pending(&sent.question), Ok(false));
        let over: Vec<_> = self.sent.lock().extract_if(is_over).collect();
        let mut messages = Vec::new();
        for (key, Sent { question, request, .. }) in over {
            messages.push(withdrawal(&key, request.as_ref()));
            messages.extend(request.map(|request| reply(session, &request, &question, Ok(true))));
        }
        // The person may still be reading, so the question stays.
        for Sent { question, request, reply_by } in self.sent.lock().values_mut() {
            let overdue = request.take_if(|_| *reply_by <= Instant::now());
            messages.extend(overdue.map(|request| still_pending(request, question)));
        }
        messages
    }

    /// Takes back the question about a call that the client has cancelled.
    pub(crate) fn withdraw_for(&self, id: &Value) -> Option<Response> {
        let is_its =
            |_: &String, sent: &mut Sent| sent.request.as_ref().is_some_and(|request| request.id == *id);
        self.sent.lock().extract_if(is_its).next().map(|(key, sent)| withdrawal(&key, sent.request.as_ref()))
    }

    /// Takes back every question, and leaves its call pending.
    pub(crate) fn withdraw_all(&self) -> Vec<Response> {
        let mut messages = Vec::new();
        for (key, Sent { question, request, .. }) in self.sent.lock().drain() {
            messages.push(withdrawal(&key, request.as_ref()));
            messages.extend(request.map(|request| still_pending(request, &question)));
        }
        messages
    }

    /// Gives whether the call has stopped being pending, by this result or otherwise.
    fn settle(&self, question: &Question, result: Option<&Value>) -> Result<bool, Error> {
        let Question { approval, approver, .. } = question;
        let answered = match result.and_then(prompt::decision) {
            _ if !self.is_pending(question)? => Ok(()),
            Some(true) => self.gate.approve(approval, approver).map(drop),
            Some(false) => {
                *self.declined.lock().entry(question.call).or_default() += 1;
                self.gate.deny(approval, approver, None).map(drop)
            }
            None => return Ok(false),
        };
        match answered {
            // A refusal means that another answer, or the expiry, came first.
            Ok(()) | Err(Error::Refused(_)) => Ok(true),
            Err(why) => Err(why),
        }
    }

    fn is_pending(&self, question: &Question) -> Result<bool, Error> {
        Ok(self.gate.approval(&question.approval)?.state == ApprovalState::Pending)
    }
}

/// The call and its approval, if the gate has just held it for a person.
pub(crate) fn newly_held(report: &Report) -> Option<(&CallReport, &String)> {
    let call = report.calls.first().filter(|call| call.tool != WAIT_TOOL)?;
    Some((call, call.approval.as_ref()?))
}

/// Refuses a call that comes with a `requestState` which stands for no question.
pub(crate) fn unknown_state(session: &Session, request: &Arc<Request>) -> Response {
    let why = "The `requestState` is used, has expired or is not this call's. Send the call without it.";
    Response::to(request, Err(session.refuse("invalid_request_state", why, &request.line)))
}

/// The outcome is collected as the planner would collect it, whoever answered.
fn reply(
    session: &Session,
    request: &Arc<Request>,
    question: &Question,
    settled: Result<bool, Error>,
) -> Response {
    if matches!(settled, Ok(false)) {
        return still_pending(Arc::clone(request), question);
    }
    let arguments = json!({"approval": question.approval, "seconds": SECONDS_TO_FINISH});
    let params = json!({"name": WAIT_TOOL, "arguments": arguments});
    let wait = json!({"jsonrpc": "2.0", "id": request.id, "method": "tools/call", "params": params});
    Response::to(request, settled.and_then(|_| session.submit(wait.to_string())))
}

fn still_pending(request: Arc<Request>, question: &Question) -> Response {
    let reply = request.not_done(&question.still_pending);
    Response::About(request, reply)
}

fn call_in(params: &Value) -> [Option<Value>; 2] {
    ["name", "arguments"].map(|field| params.get(field).cloned())
}

fn withdrawal(key: &str, request: Option<&Arc<Request>>) -> Response {
    let notice = notification("notifications/cancelled", &json!({"requestId": key}));
    match request {
        Some(request) => Response::About(Arc::clone(request), notice),
        None => Response::Ready(notice),
    }
}

pub(crate) fn random_key() -> Option<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).ok().map(|()| hex::encode(bytes))
}
