//! What each step writes to the log. Paths and contents go only into the sealed parts of a record.

mod call;

pub(crate) use call::CallRecord;
use paperclip_audit::{Entry, Event, Log, Receipt, SessionKeys, Ticket};
use paperclip_guardrails::Source;
use serde::Serialize;
use serde_json::{Value, json};

use super::in_force::InForce;
use crate::error::{Error, Problem};
use crate::files::journal::Origin;
use crate::state::{OPERATOR_SESSION, State};
use crate::tokens::session::Identity;
use crate::tools::Tools;

/// How much of a refused input is kept, beside the hash of it all.
const REFUSED_INPUT_KEPT: usize = 8 << 10;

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
        let entries: serde_json::Map<_, _> = tools
            .iter()
            .filter_map(|tool| Some((tool.entry()?, &tool.manifest.name)))
            .map(|(entry, name)| (name.clone(), entry.clone()))
            .collect();
        let tools =
            tools.iter().map(|tool| (tool.manifest.name.clone(), tool.digest().unwrap_or("function").into()));
        let event = Event::Start {
            version: env!("CARGO_PKG_VERSION").into(),
            confinement: format!("{landlock}, seccomp, rlimits").into(),
            policy: in_force.digest.as_str().into(),
            tools: tools.collect(),
        };
        // The policy goes with the paths, so that an auditor who may see no contents can still read the rules.
        let workspace = in_force.project.names.workspace.to_string_lossy();
        let paths = text(&json!({"workspace": workspace, "policy": files(policy), "tools": entries}));
        self.append(log, None, event, Some(&paths), None).map(drop)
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
        let paths = policy.map(|policy| text(&json!({"policy": files(policy)})));
        let contents = error.map(|error| text(&json!({ "error": error })));
        log.commit(self.append(log, None, event, paths.as_deref(), contents.as_deref())?)?;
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

pub(super) fn recovery(log: &Log, origin: &Origin, action: &str) -> Result<(), Error> {
    let event = Event::Recovery { action: action.into() };
    let entry = Entry {
        caller: Some(&origin.caller),
        session: Some(&origin.session),
        call: Some(&origin.call),
        ..Entry::new(event)
    };
    log.record(&entry)?;
    Ok(())
}

fn files(policy: &[Source]) -> Value {
    policy.iter().map(|source| json!({"name": source.name, "text": source.text})).collect()
}

fn text(value: &impl Serialize) -> Vec<u8> {
    // These hold only strings, lists and maps with string keys, which always serialise.
    serde_json::to_vec(value).unwrap_or_default()
}
