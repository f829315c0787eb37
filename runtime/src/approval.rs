//! Calls that wait for a person: how they are stored, listed and answered. [`Gate::approve`](crate::Gate::approve)
//! carries one out.

pub(crate) mod webhook;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use paperclip_audit::{Log, SessionKeys};
use paperclip_guardrails::Effect;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::config::{Config, Provenance};
use crate::error::{Error, Problem, quoted};
use crate::gate::Standing;
use crate::gate::record::{Author, CallRecord, Recorded};
use crate::report::{Change, RequestReport, RequestState, Status, told_of_sent};
use crate::state::State;
use crate::store::{Sealed, Slot, Store, StoredApproval};
use crate::tokens::session::{Claims, Identity, SessionTokens, this_user};

/// How long after it expires an approval can still be shown, and its outcome collected.
pub(crate) const REMEMBERED_FOR: Duration = Duration::from_secs(24 * 60 * 60);

/// A call that an `ask` rule held. All of it is for the approver: show a planner none of it.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Approval {
    /// What was asked.
    #[serde(flatten)]
    pub call: HeldCall,
    /// Where it stands.
    pub state: ApprovalState,
    /// Who answered, if anyone has.
    pub answer: Option<Answer>,
    /// What became of the call once it was answered.
    pub status: Option<Status>,
    #[serde(skip)]
    pub(crate) origin: Origin,
    #[serde(skip)]
    pub(crate) outcome: Option<Outcome>,
}

/// What an approver is asked about.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct HeldCall {
    /// The id to approve, which is also the call's id in the log.
    pub id: String,
    /// Who made the call.
    pub caller: String,
    /// The session that it was made in.
    pub session: String,
    /// The tool's name.
    pub tool: String,
    /// The arguments, with the schema's defaults.
    pub args: Value,
    /// The rule that asked.
    pub rule: Option<String>,
    /// Why, as a sentence.
    pub reason: String,
    /// False if the tool runs, or runs again, only once the call is approved. There is no diff then.
    pub has_run: bool,
    /// Whether its caller runs it. Approving then only lets that caller go ahead, until `expires`.
    pub caller_runs: bool,
    /// The files and folders that the tool read, and that its withheld result may show.
    pub opened: Vec<String>,
    /// Exactly what approving applies.
    pub changes: Vec<Change>,
    /// The requests that have been sent, and the one, if any, that approving sends.
    pub requests: Vec<RequestReport>,
    /// The files that a move brings under the rule that asked, each as if it were created there.
    pub moved_in: Vec<Change>,
    /// The tool's failure, if even that would tell the planner of a file that it may not read unasked.
    pub failure: Option<Problem>,
    /// When it was held.
    pub created: Timestamp,
    /// When it can no longer be approved.
    pub expires: Timestamp,
}

/// Where an approval stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(into = "&'static str", rename_all = "lowercase")]
#[schemars(!into)]
pub enum ApprovalState {
    /// It can be approved or denied.
    Pending,
    /// It has been used, whether or not the call was then done.
    Approved,
    /// A person said no.
    Denied,
    /// Nobody answered in time.
    Expired,
}

/// A person's yes or no.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Answer {
    /// Whether it was a yes.
    pub approved: bool,
    /// The approver's name.
    pub by: String,
    /// How that name is known: `user`, `token`, or what the embedder or a server says.
    pub via: String,
    /// The reason for a no, which the planner is told.
    pub note: Option<String>,
    /// When it was given.
    pub time: Timestamp,
}

/// Who answers, for the log. Make one only for a person whom you have identified, never on a planner's word.
#[derive(Clone, Debug)]
pub struct Approver {
    name: String,
    via: String,
    /// Checked again with each answer.
    token: Option<Arc<Identity>>,
}

/// What it takes to judge a held call again as the call that it was.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub(crate) configuration: Provenance,
    pub(crate) identity: Claims,
    pub(crate) planners_id: String,
    pub(crate) planner_gave_id: bool,
    /// Where the paths in the arguments led.
    pub(crate) targets: Vec<String>,
    /// The tool's version. Nobody has approved a call of any other.
    pub(crate) tool: Option<String>,
    pub(crate) standing: Standing,
}

/// What a planner that waits for an answered call is told.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Outcome {
    pub(crate) status: Status,
    pub(crate) output: Option<Value>,
    pub(crate) error: Option<Problem>,
    /// The next one to wait for, if the call was held again.
    pub(crate) approval: Option<String>,
}

impl Approver {
    /// The user that this process runs as.
    pub fn this_user() -> Self {
        Self::new(this_user(), "user")
    }

    /// What the log will call them.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// `via` says how you know who it is, such as `slack`.
    pub fn new(name: impl Into<String>, via: impl Into<String>) -> Self {
        Self { name: name.into(), via: via.into(), token: None }
    }

    /// The subject of a token with the `approve` scope, who cannot answer for a call of their own.
    pub fn with_token(state: &State, token: &str) -> Result<Self, Error> {
        match SessionTokens::new(state, None)?.verify(token).map(Arc::new).and_then(Self::holding) {
            Ok(approver) => Ok(approver),
            Err(problem) => Err(Author::operator(state)?.refusal(&state.open_log()?, problem, None)),
        }
    }

    pub(crate) fn holding(token: Arc<Identity>) -> Result<Self, Problem> {
        if !token.has_scope("approve") {
            return Err(Problem::new("out_of_scope", "The token has no `approve` scope."));
        }
        Ok(Self { name: token.subject().into(), via: "token".into(), token: Some(token) })
    }
}

impl HeldCall {
    /// The request that approving sends, if the call was held for one.
    pub fn held_request(&self) -> Option<&RequestReport> {
        self.requests.iter().find(|request| request.state == RequestState::Held)
    }

    /// A sentence for the approver on what the call has done already.
    pub fn so_far(&self) -> &'static str {
        match self.requests.iter().any(|request| request.state == RequestState::Sent) {
            true => "No file has been changed, but earlier requests were sent.",
            false => "Nothing has been applied.",
        }
    }
}

impl Approval {
    /// The configuration that held the call, under whose current policy it is judged again.
    pub fn config(&self) -> Result<Config, Error> {
        self.origin.configuration.reopen()
    }
}

impl State {
    /// The approvals that can still be given, oldest first.
    pub fn approvals(&self) -> Result<Vec<Approval>, Error> {
        let Some(store) = self.existing_store()? else { return Ok(Vec::new()) };
        let now = Timestamp::now();
        store.sweep_approvals(now, now - REMEMBERED_FOR)?;
        store.waiting(now)?.iter().map(|waiting| self.approval_in(&*store, &waiting.id)).collect()
    }

    /// One approval, until a day after it expires.
    pub fn approval(&self, id: &str) -> Result<Approval, Error> {
        self.approval_in(&*self.existing_store()?.ok_or_else(|| unknown(id))?, id)
    }

    /// Discards a held call. The planner is told `note`.
    pub fn deny(&self, id: &str, approver: &Approver, note: Option<&str>) -> Result<Approval, Error> {
        let store = self.existing_store()?.ok_or_else(|| unknown(id))?;
        let (approval, log) = (self.approval_in(&*store, id)?, self.open_log()?);
        let author = Author::named(&approval.call.caller, &approval.call.session, self)?;
        drop(approval.claim(self, &*store, &log, &author, approver, Err(note))?);

        let said = note.map(|note| format!(" They said: {note}")).unwrap_or_default();
        let sent = told_of_sent(&approval.call.requests);
        let error =
            Problem::new("denied", format!("A person denied the call, so do not try it again.{said}{sent}"));
        let record = CallRecord::new(&log, &author, id.to_owned());
        drop(
            record
                .ended(Status::Blocked, Effect::Ask, approval.call.rule.as_deref(), Some(&error))?
                .sync(&log)?,
        );
        Outcome { status: Status::Blocked, output: None, error: Some(error), approval: None }.store(
            &*store,
            author.keys(),
            id,
        )?;
        self.approval_in(&*store, id)
    }

    pub(crate) fn approval_in(&self, store: &dyn Store, id: &str) -> Result<Approval, Error> {
        let stored = store.approval(id)?.ok_or_else(|| unknown(id))?;
        let keys = self.session_keys(&stored.session)?.ok_or_else(|| unknown(id))?;
        Approval::open(stored, &keys, id)
    }
}

impl Approval {
    pub(crate) fn open(stored: StoredApproval, keys: &SessionKeys, id: &str) -> Result<Self, Error> {
        let (call, origin): (HeldCall, Origin) = Slot::new(keys, "approval", id).open(stored.summary)?;
        let answer: Option<Answer> =
            stored.answer.map(|it| Slot::new(keys, "answer", id).open(it)).transpose()?;
        let outcome: Option<Outcome> =
            stored.outcome.map(|it| Slot::new(keys, "outcome", id).open(it)).transpose()?;
        let state = match &answer {
            Some(answer) if answer.approved => ApprovalState::Approved,
            Some(_) => ApprovalState::Denied,
            None if call.expires <= Timestamp::now() => ApprovalState::Expired,
            None => ApprovalState::Pending,
        };
        Ok(Self {
            call,
            state,
            answer,
            status: outcome.as_ref().map(|outcome| outcome.status),
            origin,
            outcome,
        })
    }

    /// Uses the approval up, records who did, and gives what was held. An error as the `verdict` is a no.
    pub(crate) fn claim(
        &self,
        state: &State,
        store: &dyn Store,
        log: &Log,
        author: &Author,
        approver: &Approver,
        verdict: Result<(), Option<&str>>,
    ) -> Result<(Sealed, Recorded), Error> {
        let (id, Approver { name, via, token }) = (&self.call.id, approver);
        let refuse = |code, why: String| author.refusal(log, Problem::new(code, why), None);
        if let Some(token) = token {
            token.check_current().map_err(|problem| author.refusal(log, problem, None))?;
            if token.claims().shares_a_name_with(&self.origin.identity) {
                let why = format!("Call {id} is {}'s own; someone else must answer.", quoted(name));
                return Err(refuse("own_call", why));
            }
        }
        if verdict.is_ok()
            && self.answer.is_none()
            && self.origin.identity.is_among(&state.revocations(None))?
        {
            let why =
                format!("The token that call {id} was made under is revoked, so it can only be denied.");
            return Err(refuse("caller_revoked", why));
        }
        let (note, time) = (verdict.err().flatten().map(str::to_owned), Timestamp::now());
        let answer = Answer { approved: verdict.is_ok(), by: name.clone(), via: via.clone(), note, time };
        let Some(held) = store.claim(id, &Slot::new(author.keys(), "answer", id).seal(&answer)?, time)?
        else {
            return Err(if self.answer.is_none() && self.call.expires <= time {
                refuse("expired", format!("Approval {id} has expired. The planner must make the call again."))
            } else {
                refuse("already_answered", format!("Approval {id} has been answered, and is good only once."))
            });
        };
        store.sync()?;
        let token_id = token.as_deref().map(Identity::token_id);
        Ok((held, CallRecord::new(log, author, id.clone()).answer(&answer, token_id)?.sync(log)?))
    }
}

impl Outcome {
    pub(crate) fn store(&self, store: &dyn Store, keys: &SessionKeys, id: &str) -> Result<(), Error> {
        store.conclude(id, &Slot::new(keys, "outcome", id).seal(self)?)
    }
}

impl ApprovalState {
    /// As in JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Approved => "approved",
            Self::Denied => "denied",
            Self::Expired => "expired",
        }
    }
}

impl From<ApprovalState> for &'static str {
    fn from(state: ApprovalState) -> Self {
        state.as_str()
    }
}

pub(crate) fn unknown(id: &str) -> Error {
    Error::NotFound(format!(
        "there is no approval {} in this project. See `paperclip approvals list`",
        quoted(id)
    ))
}
