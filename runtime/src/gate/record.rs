//! What each step writes to the log. Paths and contents go only into the sealed parts of a record.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use paperclip_audit::{ChangeRecord, Entry, Event, Log, Receipt, SessionKeys, Ticket};
use paperclip_guardrails::{Effect, Source, Verdict};
use serde::Serialize;
use serde_json::{Value, json};

use super::WAIT_TOOL;
use super::call::ending::Ending;
use super::context::{Context, Mode};
use super::in_force::InForce;
use crate::approval::Answer;
use crate::error::{Error, Problem};
use crate::files::changes::Listed;
use crate::files::journal::Origin;
use crate::files::touched::Touched;
use crate::judgement::Judgement;
use crate::report::{Status, text_of};
use crate::state::{OPERATOR_SESSION, State};
use crate::tokens::session::Identity;
use crate::tools::Tools;
use crate::validator::Call;

/// How much of a refused input is kept, beside the hash of it all.
const REFUSED_INPUT_KEPT: usize = 8 << 10;
/// A name that is no tool's is the planner's text, so it is sealed with the arguments.
const UNKNOWN_TOOL: &str = "(unknown)";

/// Who records are by, and the keys that seal them.
pub(crate) struct Author {
    caller: Option<String>,
    session: String,
    keys: SessionKeys,
}

/// A record that may not be on disk yet.
pub(crate) enum Recording {
    Buffered(Ticket),
    Synced(Recorded),
}

/// Proof that a record is on disk under a signed checkpoint. Only [`Recording::sync`] makes one.
#[must_use]
pub(crate) struct Recorded(Receipt);

/// The records of one call.
pub(crate) struct CallRecord<'a> {
    log: &'a Log,
    author: &'a Author,
    id: String,
}

impl Recording {
    pub(crate) fn sync(self, log: &Log) -> Result<Recorded, Error> {
        let _step = tracing::trace_span!("sync").entered();
        match self {
            Self::Buffered(ticket) => Ok(Recorded(log.commit(ticket)?)),
            Self::Synced(recorded) => Ok(recorded),
        }
    }
}

impl Recorded {
    pub(crate) fn into_receipt(self) -> Receipt {
        self.0
    }
}

impl Author {
    pub(crate) fn of(identity: &Identity, state: &State) -> Result<Self, Error> {
        Self::named(identity.subject(), identity.session(), state)
    }

    pub(crate) fn named(caller: &str, session: &str, state: &State) -> Result<Self, Error> {
        Ok(Self {
            keys: state.sealing_keys(session)?,
            caller: Some(caller.to_owned()),
            session: session.to_owned(),
        })
    }

    pub(crate) fn operator(state: &State) -> Result<Self, Error> {
        Ok(Self {
            caller: None,
            session: OPERATOR_SESSION.into(),
            keys: state.sealing_keys(OPERATOR_SESSION)?,
        })
    }

    pub(crate) fn keys(&self) -> &SessionKeys {
        &self.keys
    }

    /// Records the confinement, the policy and the tools that are in force.
    pub(super) fn start(
        &self,
        log: &Log,
        in_force: &InForce,
        tools: &Tools,
        landlock: Option<u8>,
        policy: &[Source],
    ) -> Result<(), Error> {
        let landlock =
            landlock.map_or_else(|| "unsafe: no Landlock".to_owned(), |abi| format!("Landlock ABI {abi}"));
        let tools =
            tools.iter().map(|tool| (tool.manifest.name.clone(), tool.digest().unwrap_or("function").into()));
        let event = Event::Start {
            version: env!("CARGO_PKG_VERSION").into(),
            confinement: format!("{landlock}, seccomp, rlimits").into(),
            policy: in_force.digest.as_str().into(),
            tools: tools.collect(),
        };
        let (paths, contents) =
            (text(&[&in_force.project.names.workspace]), text(&json!({"policy": files(policy)})));
        self.append(log, None, event, Some(&paths), Some(&contents)).map(drop)
    }

    /// `policy` is that of `in_force`, if it has just been loaded.
    pub(super) fn reload(
        &self,
        log: &Log,
        in_force: &InForce,
        policy: Option<&[Source]>,
        error: Option<&str>,
    ) -> Result<(), Error> {
        let event = Event::Reload { loaded: policy.is_some(), policy: in_force.digest.as_str().into() };
        let contents = text(&json!({"policy": policy.map(files), "error": error}));
        log.commit(self.append(log, None, event, None, Some(&contents))?)?;
        Ok(())
    }

    pub(crate) fn token(&self, log: &Log, identity: &Identity, issued: bool) -> Result<Ticket, Error> {
        let (id, scopes) = (identity.token_id().into(), identity.scopes().map(str::to_owned).collect());
        let event = Event::Token { id, scopes, expires: identity.expires().cast_signed(), issued };
        let claims = &identity.caller().claims;
        let contents = (!claims.is_empty()).then(|| text(&json!({ "claims": claims })));
        self.append(log, None, event, None, contents.as_deref())
    }

    /// Gives the error to return: the refusal once it is on disk, or why it cannot be.
    pub(crate) fn refusal(&self, log: &Log, problem: Problem, input: Option<&[u8]>) -> Error {
        let input = input.map(|input| {
            let start = String::from_utf8_lossy(input.get(..REFUSED_INPUT_KEPT).unwrap_or(input));
            json!({"start": start, "bytes": input.len(), "hash": self.keys.hash_content(input)})
        });
        let contents = text(&json!({"message": problem.message, "input": input}));
        let ticket = self.append(
            log,
            None,
            Event::Refusal { code: problem.code.as_str().into() },
            None,
            Some(&contents),
        );
        ticket.and_then(|ticket| Ok(log.commit(ticket)?)).err().unwrap_or(Error::Refused(problem))
    }

    fn append(
        &self,
        log: &Log,
        call: Option<&str>,
        event: Event,
        paths: Option<&[u8]>,
        contents: Option<&[u8]>,
    ) -> Result<Ticket, Error> {
        let entry = Entry {
            caller: self.caller.as_deref(),
            session: Some(&self.session),
            call,
            event,
            paths,
            contents,
        };
        Ok(log.append(&entry, Some(&self.keys))?)
    }
}

impl<'a> CallRecord<'a> {
    pub(crate) fn new(log: &'a Log, author: &'a Author, id: String) -> Self {
        Self { log, author, id }
    }

    pub(super) fn into_id(self) -> String {
        self.id
    }

    /// The id of the call in the log, and of its call token.
    pub(crate) fn id(&self) -> &str {
        &self.id
    }

    pub(crate) fn session(&self) -> &str {
        &self.author.session
    }

    pub(crate) fn keys(&self) -> &SessionKeys {
        &self.author.keys
    }

    pub(crate) fn origin(&self) -> Origin {
        let caller = self.author.caller.clone().unwrap_or_default();
        Origin { call: self.id.clone(), caller, session: self.author.session.clone() }
    }

    pub(super) fn verdict(
        &self,
        context: &Context,
        call: &Call,
        args: &str,
        paths: &[String],
        judgement: &Judgement,
        runs: bool,
    ) -> Result<Recording, Error> {
        let _step = tracing::trace_span!("record").entered();
        let tool = context.core.tools.get(&call.tool);
        let event = Event::Verdict {
            tool: if tool.is_some() || call.tool == WAIT_TOOL { &call.tool } else { UNKNOWN_TOOL }.into(),
            tool_digest: tool.and_then(|tool| tool.digest()).map(Cow::from),
            policy: context.in_force.digest.as_str().into(),
            effect: judgement.effect.as_str().into(),
            rule: judgement.rule.as_deref().map(Cow::from),
            session_token: context.identity.token_id().into(),
            call_token: tool.and_then(|tool| tool.digest()).filter(|_| runs).map(|_| self.id.as_str().into()),
        };
        // The arguments go in as the very text that the tool gets.
        let mut contents =
            text(&VerdictContents { id: &call.id, tool: &call.tool, reason: &judgement.reason() });
        contents.pop();
        [br#","args":"#, args.as_bytes(), b"}"].iter().for_each(|part| contents.extend_from_slice(part));
        self.append(event, (!paths.is_empty()).then(|| text(&paths)), Some(contents))
    }

    pub(crate) fn answer(&self, answer: &Answer, token: Option<&str>) -> Result<Recording, Error> {
        let Answer { approved, by, via, note, .. } = answer;
        let event = Event::Approval {
            approved: *approved,
            by: by.into(),
            via: via.into(),
            token: token.map(Cow::from),
        };
        self.append(event, None, note.as_ref().map(|note| text(&json!({ "note": note }))))
    }

    pub(crate) fn undo(&self, of: &str) -> Result<Recording, Error> {
        self.append(Event::Undo { of: of.into() }, None, None)
    }

    pub(super) fn shadow(&self, digest: &str, verdict: Verdict) -> Result<Recording, Error> {
        let (effect, rule) = (verdict.effect.as_str().into(), verdict.rule.map(Cow::from));
        self.append(Event::Shadow { policy: digest.into(), effect, rule }, None, None)
    }

    pub(crate) fn intent(
        &self,
        effect: Effect,
        rule: Option<&str>,
        changes: &[Listed],
    ) -> Result<Recording, Error> {
        let _step = tracing::trace_span!("record").entered();
        let event = Event::Intent {
            effect: effect.as_str().into(),
            rule: rule.map(Cow::from),
            changes: self.hashed(changes),
        };
        self.append(event, Some(text(&changed_paths(changes))), Some(text(&diffs(changes))))
    }

    /// The outcome of a denial or an undo, in which no tool ran.
    pub(crate) fn ended(
        &self,
        status: Status,
        effect: Effect,
        rule: Option<&str>,
        error: Option<&Problem>,
    ) -> Result<Recording, Error> {
        let event = Event::Outcome {
            status: status.as_str().into(),
            effect: effect.as_str().into(),
            rule: rule.map(Cow::from),
            error: error.map(|error| error.code.as_str().into()),
            output: None,
            redacted: Vec::new(),
            changes: Vec::new(),
        };
        self.append(event, None, error.map(|error| text(&json!({"error": error.message}))))
    }

    pub(super) fn outcome(
        &self,
        judgement: &Judgement,
        ending: &Ending,
        touched: &Touched,
        links: &BTreeMap<String, String>,
        redacted: &[String],
        mode: Mode,
    ) -> Result<Recording, Error> {
        let _step = tracing::trace_span!("record").entered();
        // Changes that were applied are in the intent already.
        let changes = if ending.status != Status::Done { ending.changes.as_slice() } else { &[] };
        let error = ending.failure.as_ref().map(|failure| &failure.problem);
        let hash = |output| match text_of(output) {
            Some(text) => self.keys().hash_content(text.as_bytes()),
            None => self.keys().hash_content(&text(output)),
        };
        let event = Event::Outcome {
            status: if matches!(mode, Mode::Check | Mode::Trial) {
                "checked"
            } else {
                ending.status.as_str()
            }
            .into(),
            effect: judgement.effect.as_str().into(),
            rule: judgement.rule.as_deref().map(Cow::from),
            error: error.map(|error| error.code.as_str().into()),
            output: ending.output.as_ref().map(|output| hash(output).into()),
            redacted: redacted.to_vec(),
            changes: self.hashed(changes),
        };
        let paths = OutcomePaths {
            opened: &touched.opened,
            folders: &touched.folders,
            denied: &touched.denied,
            changes: changed_paths(changes),
            links,
            decisive: touched.decisive.as_ref().map(|(path, write)| Decisive { path, write: *write }),
        };
        let contents = (ending.status != Status::Done).then(|| {
            let (reason, error, diffs) =
                (judgement.reason(), error.map(|error| &error.message), diffs(changes));
            let (approval, previewed_plan) = (ending.approval.as_deref(), mode == Mode::Preview);
            text(&OutcomeContents {
                reason,
                error,
                diffs,
                approval,
                previewed_plan,
                built_in: judgement.is_built_in(),
            })
        });
        self.append(event, Some(text(&paths)), contents)
    }

    fn hashed(&self, changes: &[Listed]) -> Vec<ChangeRecord> {
        let hashed = |Listed { change, before, after }: &Listed| ChangeRecord {
            op: change.op.as_str().into(),
            path: self.keys().hash_path(&change.path),
            to: change.to.as_ref().map(|to| self.keys().hash_path(to)),
            before: before.clone(),
            after: after.clone(),
        };
        changes.iter().map(hashed).collect()
    }

    fn append(
        &self,
        event: Event,
        paths: Option<Vec<u8>>,
        contents: Option<Vec<u8>>,
    ) -> Result<Recording, Error> {
        self.author
            .append(self.log, Some(&self.id), event, paths.as_deref(), contents.as_deref())
            .map(Recording::Buffered)
    }
}

pub(super) fn recovery(log: &Log, origin: &Origin, action: &str) -> Result<(), Error> {
    let event = Event::Recovery { action: action.into() };
    let entry = Entry {
        caller: Some(&origin.caller),
        session: Some(&origin.session),
        call: Some(&origin.call),
        ..Entry::new(event)
    };
    log.commit(log.append(&entry, None)?)?;
    Ok(())
}

#[derive(Serialize)]
struct VerdictContents<'a> {
    id: &'a str,
    tool: &'a str,
    reason: &'a str,
}

#[derive(Serialize)]
struct OutcomePaths<'a> {
    opened: &'a BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    folders: &'a BTreeSet<String>,
    denied: &'a BTreeSet<String>,
    changes: Vec<ChangedPath<'a>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    links: &'a BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    decisive: Option<Decisive<'a>>,
}

#[derive(Serialize)]
struct Decisive<'a> {
    path: &'a str,
    write: bool,
}

#[derive(Serialize)]
struct OutcomeContents<'a> {
    reason: String,
    error: Option<&'a String>,
    diffs: Vec<Option<&'a str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    approval: Option<&'a str>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    previewed_plan: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    built_in: bool,
}

#[derive(Serialize)]
struct ChangedPath<'a> {
    path: &'a str,
    to: Option<&'a str>,
}

fn changed_paths(changes: &[Listed]) -> Vec<ChangedPath<'_>> {
    changes
        .iter()
        .map(|Listed { change, .. }| ChangedPath { path: &change.path, to: change.to.as_deref() })
        .collect()
}

fn files(policy: &[Source]) -> Value {
    policy.iter().map(|source| json!({"name": source.name, "text": source.text})).collect()
}

fn diffs(changes: &[Listed]) -> Vec<Option<&str>> {
    changes.iter().map(|listed| listed.change.diff.as_deref()).collect()
}

fn text(value: &impl Serialize) -> Vec<u8> {
    // These hold only strings, lists and maps with string keys, which always serialise.
    serde_json::to_vec(value).unwrap_or_default()
}
