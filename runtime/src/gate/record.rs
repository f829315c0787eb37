//! What each step writes to the log. Paths and contents go only into the sealed parts of a record.

use std::borrow::Cow;
use std::collections::BTreeSet;

use paperclip_audit::{ChangeRecord, Entry, Event, Log, Receipt, SessionKeys, Ticket};
use paperclip_guardrails::Source;
use serde::Serialize;
use serde_json::json;

use super::Core;
use super::call::Ending;
use crate::error::{Error, Problem};
use crate::files::broker::Touched;
use crate::files::changes::Listed;
use crate::files::journal::Origin;
use crate::judgement::Judgement;
use crate::report::{Status, text_of};
use crate::state::{OPERATOR_SESSION, State};
use crate::tokens::session::Identity;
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
pub(super) enum Recording {
    Buffered(Ticket),
    Synced(Recorded),
}

/// Proof that a record is on disk under a signed checkpoint. Only [`Recording::sync`] makes one.
#[must_use]
pub(crate) struct Recorded(Receipt);

/// The records of one call.
pub(super) struct CallRecord<'a> {
    core: &'a Core,
    author: &'a Author,
    id: String,
}

impl Recording {
    pub(super) fn sync(self, log: &Log) -> Result<Recorded, Error> {
        let _step = tracing::trace_span!("sync").entered();
        match self {
            Self::Buffered(ticket) => Ok(Recorded(log.commit(ticket)?)),
            Self::Synced(recorded) => Ok(recorded),
        }
    }
}

impl Recorded {
    pub(super) fn into_receipt(self) -> Receipt {
        self.0
    }
}

impl Author {
    pub(crate) fn of(identity: &Identity, state: &State) -> Result<Self, Error> {
        let (caller, session) = (Some(identity.subject().to_owned()), identity.session().to_owned());
        Ok(Self { keys: state.sealing_keys(&session)?, caller, session })
    }

    pub(super) fn operator(state: &State) -> Result<Self, Error> {
        Ok(Self {
            caller: None,
            session: OPERATOR_SESSION.into(),
            keys: state.sealing_keys(OPERATOR_SESSION)?,
        })
    }

    /// Records the confinement, the policy and the tools that are in force.
    pub(super) fn start(&self, core: &Core, landlock: Option<u8>, policy: &[Source]) -> Result<(), Error> {
        let landlock =
            landlock.map_or_else(|| "unsafe: no Landlock".to_owned(), |abi| format!("Landlock ABI {abi}"));
        let tools = core
            .tools
            .iter()
            .map(|tool| (tool.manifest.name.clone(), tool.digest().unwrap_or("function").into()));
        let event = Event::Start {
            version: env!("CARGO_PKG_VERSION").into(),
            confinement: format!("{landlock}, seccomp, rlimits").into(),
            policy: core.policy_digest.as_str().into(),
            tools: tools.collect(),
        };
        let files: Vec<_> =
            policy.iter().map(|source| json!({"name": source.name, "text": source.text})).collect();
        let paths = text(&[&core.project.names.workspace]);
        self.append(&core.log, None, event, Some(&paths), Some(&text(&json!({ "policy": files })))).map(drop)
    }

    pub(crate) fn token(&self, log: &Log, identity: &Identity, issued: bool) -> Result<Ticket, Error> {
        let (id, scopes) = (identity.token_id().into(), identity.scopes().map(str::to_owned).collect());
        self.append(
            log,
            None,
            Event::Token { id, scopes, expires: identity.expires().cast_signed(), issued },
            None,
            None,
        )
    }

    /// Gives the error to return: the refusal once it is on disk, or why it cannot be.
    pub(super) fn refusal(&self, log: &Log, problem: Problem, input: Option<&[u8]>) -> Error {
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
    pub(super) fn new(core: &'a Core, author: &'a Author) -> Self {
        Self { core, author, id: core.new_call_id() }
    }

    /// The id of the call in the log, and of its call token.
    pub(super) fn id(&self) -> &str {
        &self.id
    }

    pub(super) fn session(&self) -> &str {
        &self.author.session
    }

    pub(super) fn keys(&self) -> &SessionKeys {
        &self.author.keys
    }

    pub(super) fn origin(&self) -> Origin {
        let caller = self.author.caller.clone().unwrap_or_default();
        Origin { call: self.id.clone(), caller, session: self.author.session.clone() }
    }

    pub(super) fn verdict(
        &self,
        identity: &Identity,
        call: &Call,
        args: &str,
        paths: &[String],
        judgement: &Judgement,
        runs: bool,
    ) -> Result<Recording, Error> {
        let _step = tracing::trace_span!("record").entered();
        let tool = self.core.tools.get(&call.tool);
        let event = Event::Verdict {
            tool: tool.map_or(UNKNOWN_TOOL, |_| &call.tool).into(),
            tool_digest: tool.and_then(|tool| tool.digest()).map(Cow::from),
            policy: self.core.policy_digest.as_str().into(),
            effect: judgement.effect.as_str().into(),
            rule: judgement.rule.as_deref().map(Cow::from),
            session_token: identity.token_id().into(),
            call_token: tool.and_then(|tool| tool.digest()).filter(|_| runs).map(|_| self.id.as_str().into()),
        };
        // The arguments go in as the very text that the tool gets.
        let mut contents =
            text(&VerdictContents { id: &call.id, tool: &call.tool, reason: &judgement.reason() });
        contents.pop();
        [br#","args":"#, args.as_bytes(), b"}"].iter().for_each(|part| contents.extend_from_slice(part));
        self.append(event, (!paths.is_empty()).then(|| text(&paths)), Some(contents))
    }

    pub(super) fn intent(&self, judgement: &Judgement, changes: &[Listed]) -> Result<Recording, Error> {
        let _step = tracing::trace_span!("record").entered();
        let (effect, rule) = (judgement.effect.as_str().into(), judgement.rule.as_deref().map(Cow::from));
        let event = Event::Intent { effect, rule, changes: self.hashed(changes) };
        self.append(event, Some(text(&changed_paths(changes))), Some(text(&diffs(changes))))
    }

    pub(super) fn outcome(
        self,
        judgement: &Judgement,
        ending: &Ending,
        touched: &Touched,
        checked: bool,
    ) -> Result<Recording, Error> {
        let _step = tracing::trace_span!("record").entered();
        // Changes that were applied are in the intent already.
        let changes = if ending.status == Status::Previewed { ending.changes.as_slice() } else { &[] };
        let error = ending.failure.as_ref().map(|failure| &failure.problem);
        let hash = |output| match text_of(output) {
            Some(text) => self.keys().hash_content(text.as_bytes()),
            None => self.keys().hash_content(&text(output)),
        };
        let event = Event::Outcome {
            status: if checked { "checked" } else { ending.status.as_str() }.into(),
            effect: judgement.effect.as_str().into(),
            rule: judgement.rule.as_deref().map(Cow::from),
            error: error.map(|error| error.code.as_str().into()),
            output: ending.output.as_ref().map(|output| hash(output).into()),
            changes: self.hashed(changes),
        };
        let paths = OutcomePaths {
            opened: &touched.opened,
            denied: &touched.denied,
            changes: changed_paths(changes),
        };
        let contents = (ending.status != Status::Done).then(|| {
            text(&json!({"reason": judgement.reason(), "error": error.map(|error| &error.message), "diffs": diffs(changes)}))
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
            .append(&self.core.log, Some(&self.id), event, paths.as_deref(), contents.as_deref())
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
    denied: &'a BTreeSet<String>,
    changes: Vec<ChangedPath<'a>>,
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

fn diffs(changes: &[Listed]) -> Vec<Option<&str>> {
    changes.iter().map(|listed| listed.change.diff.as_deref()).collect()
}

fn text(value: &impl Serialize) -> Vec<u8> {
    // These hold only strings, lists and maps with string keys, which always serialise.
    serde_json::to_vec(value).unwrap_or_default()
}
