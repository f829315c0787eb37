//! Reads a project's calls back from the log, in one pass.

use std::collections::{HashMap, HashSet};

use paperclip_audit::{Event, RequestRecord, SessionKeys, Stored};
use paperclip_guardrails::{Access, Caller, Effect, Source};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::touches::{Gap, Parts, Touches, elements};
use super::{Decided, LeftOut, LogFilter};
use crate::error::Error;
use crate::files::names::Names;
use crate::files::protected::Protected;
use crate::gate::evidence::{Observed, Reached, Requested};
use crate::gate::{Inspection, WAIT_TOOL, in_force};
use crate::report::{RequestState, Status};
use crate::state::State;

/// What the log tells, in its order.
pub(crate) enum Entry {
    /// Each policy comes once, before the calls that it judged.
    Policy { digest: String, sources: Vec<Source> },
    /// A call comes when it ends. One that was held comes again, under the same id, if it is approved.
    Call(Box<LoggedCall>),
    /// A person said no to the call with this id.
    Denial { id: String },
}

/// A call that reached the policy, and was meant to take effect.
pub(crate) struct LoggedCall {
    pub(crate) id: String,
    pub(crate) record: u64,
    pub(crate) observed: Observed,
    /// The digest of the policy that judged it.
    pub(crate) policy: String,
    pub(crate) was: Decided,
    pub(crate) shadow: Option<Decided>,
    pub(crate) status: Status,
    /// The rules that redacted some of its result.
    pub(crate) redacted: Vec<String>,
    /// Whether this is its second verdict, after a person said yes.
    pub(crate) approved: bool,
    /// Whether nothing stopped it before it had touched all that it would.
    pub(crate) ran_through: bool,
    pub(crate) gaps: Vec<Gap>,
    /// The absolute paths that it read without naming them.
    pub(crate) only_opened: HashSet<String>,
    /// Whether it is a function that was called, and whose result was then blocked.
    withheld: bool,
}

impl LoggedCall {
    /// Whether it was permitted to run with its effects, even if it then failed.
    pub(crate) fn took_effect(&self) -> bool {
        let permitted =
            self.was.verdict == Effect::Allow || (self.was.verdict == Effect::Ask && self.approved);
        self.withheld || (permitted && matches!(self.status, Status::Done | Status::Failed))
    }

    pub(super) fn reached(&self) -> Reached {
        let (done, cut_short) = (self.status == Status::Done, self.status.is_cut_short());
        Reached { seen: !self.approved, running: self.took_effect(), done, cut_short }
    }
}

/// Gives `each` the entries of the filter's session from any time, and counts the calls that it passes over.
pub(crate) fn read(
    inspection: &Inspection,
    filter: &LogFilter,
    mut each: impl FnMut(Entry),
) -> Result<LeftOut, Error> {
    let mut reader = Reader::new(inspection, filter)?;
    for record in paperclip_audit::read(&reader.state.audit_folder())? {
        reader.take(record?)?.map(&mut each);
    }
    let unfinished = reader.open.values().filter(|open| filter.reports(open.verdict.time));
    Ok(LeftOut { unfinished: unfinished.count() as u64, ..reader.left_out })
}

struct Reader<'a> {
    inspection: &'a Inspection,
    filter: &'a LogFilter,
    state: State,
    names: Names,
    protected: Protected,
    keys: HashMap<String, Option<SessionKeys>>,
    /// For each caller's default session, whether it is this project's.
    default_sessions: HashMap<String, bool>,
    /// For each policy, whether it was started in this workspace, unless it was started both here and elsewhere.
    policies: HashMap<String, Option<bool>>,
    /// Whether the latest start was in this workspace.
    started_here: bool,
    /// Each token's caller, and what `started_here` was when it was last used.
    tokens: HashMap<String, (Caller, bool)>,
    open: HashMap<String, Open>,
    approved: HashSet<String>,
    left_out: LeftOut,
}

/// The records so far of a call that has no outcome yet.
struct Open {
    verdict: Stored,
    intent: Option<Stored>,
    shadow: Option<Decided>,
}

/// Picks one of the counts in [`LeftOut`].
type Cause = fn(&mut LeftOut) -> &mut u64;

impl<'a> Reader<'a> {
    fn new(inspection: &'a Inspection, filter: &'a LogFilter) -> Result<Self, Error> {
        let (state, mut protected) = (inspection.config.state()?, Protected::default());
        state.check_has_log(false)?;
        filter.session.iter().try_for_each(|id| state.check_session(id))?;
        inspection.config.protect(&mut protected);
        protected.hide(state.folder());
        let sessions = state.sessions()?.into_iter();
        let defaults = sessions.filter_map(|it| {
            Some((it.id.clone(), state.default_session_ids(&it.caller?).any(|id| id == it.id)))
        });
        Ok(Self {
            inspection,
            filter,
            names: in_force::names(&inspection.config, &inspection.anchors),
            default_sessions: defaults.collect(),
            state,
            protected,
            keys: HashMap::new(),
            policies: HashMap::new(),
            started_here: true,
            tokens: HashMap::new(),
            open: HashMap::new(),
            approved: HashSet::new(),
            left_out: LeftOut::default(),
        })
    }

    fn take(&mut self, record: Stored) -> Result<Option<Entry>, Error> {
        let id = record.call().unwrap_or_default().to_owned();
        let is_wanted = self.filter.session.as_deref().is_none_or(|wanted| record.session() == Some(wanted));
        match record.event() {
            Some(Event::Start { policy, .. }) => {
                let paths = self.unseal(&record, Stored::paths)?;
                let workspace = paths.as_ref().and_then(|paths| paths.get("workspace")?.as_str());
                self.started_here =
                    workspace.is_none_or(|workspace| self.names.workspace.as_os_str() == workspace);
                return self.policy(&record, &policy, Some(self.started_here));
            }
            Some(Event::Reload { loaded: true, policy }) => return self.policy(&record, &policy, None),
            _ if !is_wanted => {}
            Some(Event::Token { id, scopes, .. }) => {
                let claims = field(&self.unseal(&record, Stored::contents)?.unwrap_or_default(), "claims");
                let caller = Caller { subject: String::new(), scopes, claims: claims.unwrap_or_default() };
                self.tokens.insert(id.into(), (caller, self.started_here));
            }
            Some(Event::Verdict { tool, .. }) if tool != WAIT_TOOL => {
                self.open.insert(id, Open { verdict: record, intent: None, shadow: None });
            }
            Some(Event::Intent { .. }) => {
                drop(self.open.entry(id).and_modify(|open| open.intent = Some(record)))
            }
            Some(Event::Shadow { .. }) => {
                drop(self.open.entry(id).and_modify(|open| open.shadow = decided(&record)))
            }
            Some(Event::Approval { approved: true, .. }) => drop(self.approved.insert(id)),
            Some(Event::Approval { approved: false, .. }) => return Ok(Some(Entry::Denial { id })),
            // That of an undo or a denial follows no verdict.
            Some(Event::Outcome { .. }) if let Some(open) = self.open.remove(&id) => {
                let is_reported = self.filter.reports(open.verdict.time);
                match self.call(id, open, &record)? {
                    Ok(call) => return Ok(Some(Entry::Call(Box::new(call)))),
                    Err(cause) => *cause(&mut self.left_out) += u64::from(is_reported),
                }
            }
            _ => {}
        }
        Ok(None)
    }

    fn policy(&mut self, record: &Stored, digest: &str, here: Option<bool>) -> Result<Option<Entry>, Error> {
        if let Some(known) = self.policies.get_mut(digest) {
            *known = known.filter(|known| Some(*known) == here);
            return Ok(None);
        }
        self.policies.insert(digest.into(), here);
        let sealed = self.unseal(record, Stored::paths)?.unwrap_or_default();
        let source = |file: &Value| Some(Source { name: field(file, "name")?, text: field(file, "text")? });
        let sources = sealed.get("policy").and_then(|files| files.as_array()?.iter().map(source).collect());
        Ok(sources.map(|sources| Entry::Policy { digest: digest.into(), sources }))
    }

    fn call(&mut self, id: String, open: Open, outcome: &Stored) -> Result<Result<LoggedCall, Cause>, Error> {
        let (Open { verdict, intent, shadow }, approved) = (open, self.approved.remove(&id));
        let [tool, policy, token] = ["tool", "policy", "session_token"]
            .map(|name| clear::<String>(&verdict, name).unwrap_or_default());
        let session = verdict.session().unwrap_or_default().to_owned();
        let (caller, token_is_ours) = self.tokens.get(&token).cloned().unwrap_or((Caller::default(), true));
        let is_ours = self.default_sessions.get(&session).or_else(|| self.policies.get(&policy)?.as_ref());
        if !is_ours.unwrap_or(&token_is_ours) {
            return Ok(Err(|counts| &mut counts.other_projects));
        }
        let (Some(status), Some(was)) = (clear(outcome, "status"), decided(outcome)) else {
            return Ok(Err(|counts| &mut counts.checks));
        };
        let listing = intent.as_ref().unwrap_or(outcome);
        let unsealed = (
            self.unseal(&verdict, Stored::contents)?,
            self.unseal(outcome, Stored::paths)?,
            self.unseal(outcome, Stored::contents)?,
        );
        let (Some(mut made), Some(paths), Some(ending)) = unsealed else {
            return Ok(Err(|counts| &mut counts.sealed));
        };
        if field(&ending, "previewed_plan") == Some(true) {
            return Ok(Err(|counts| &mut counts.checks));
        }
        let error = clear::<String>(outcome, "error");
        if field(&ending, "built_in") == Some(true) {
            return Ok(Err(|counts| &mut counts.built_in));
        }

        let (changed, diffs) = match &intent {
            Some(intent) => (self.unseal(intent, Stored::paths)?, self.unseal(intent, Stored::contents)?),
            None => (paths.get("changes").cloned(), ending.get("diffs").cloned()),
        };
        let args = made.get_mut("args").map(Value::take).unwrap_or_default();
        let is_function =
            !verdict.fields.contains_key("tool_digest") || self.inspection.unbrokered.contains(&tool);
        let parts = Parts {
            manifest: self.inspection.tools().iter().find(|manifest| manifest.name == tool),
            is_function,
            args: &args,
            paths: &paths,
            records: clear(listing, "changes").unwrap_or_default(),
            changed: changed.unwrap_or_default(),
            diffs: diffs.unwrap_or_default(),
            keys: self.keys.get(&session).and_then(Option::as_ref),
        };
        let Touches { path_args, accesses, from_arguments, gaps, only_opened } =
            Touches::of(&parts, &self.names);
        let caller = Caller { subject: verdict.caller().unwrap_or_default().into(), ..caller };
        let ran_through =
            is_function || !matches!(status, Status::Blocked | Status::Skipped | Status::Failed);
        let only_named = if ran_through && !is_function { from_arguments } else { 0 };
        let observed = Observed {
            tool,
            args,
            path_args,
            caller,
            session,
            now: verdict.time,
            accesses,
            only_named,
            requests: requests(outcome, &paths),
        };
        let ran_through = ran_through && observed.requests.iter().all(|request| request.set_out);
        if was.verdict == Effect::Block && self.is_protected(&observed) {
            return Ok(Err(|counts| &mut counts.built_in));
        }
        let (record, withheld) = (outcome.index, error.as_deref() == Some("result_withheld"));
        Ok(Ok(LoggedCall {
            id,
            record,
            observed,
            policy,
            was,
            shadow,
            status,
            redacted: clear(outcome, "redacted").unwrap_or_default(),
            approved,
            ran_through,
            gaps,
            only_opened,
            withheld,
        }))
    }

    /// Whether the call would have met a built-in block, had a rule not stopped it first.
    fn is_protected(&self, call: &Observed) -> bool {
        call.accesses.iter().map(|accessed| accessed.as_touch()).any(|touch| match touch.access {
            Access::Read | Access::List => self.protected.against_reading(touch.path.as_ref()).is_some(),
            Access::Write | Access::CreateFolder => {
                self.protected.against_writing(touch.path.as_ref()).is_some()
            }
        })
    }

    /// `None` without the key, and `null` if the record has no such part.
    fn unseal(
        &mut self,
        record: &Stored,
        part: impl Fn(&Stored, &SessionKeys) -> Result<Option<Vec<u8>>, paperclip_audit::Error>,
    ) -> Result<Option<Value>, Error> {
        let session = record.session().unwrap_or_default();
        if !self.keys.contains_key(session) {
            self.keys.insert(session.into(), self.state.session_keys(session)?);
        }
        Ok(match self.keys.get(session).and_then(Option::as_ref).map(|keys| part(record, keys)) {
            Some(Ok(Some(json))) => serde_json::from_slice(&json).ok(),
            Some(Ok(None)) => Some(Value::Null),
            Some(Err(fault @ paperclip_audit::Error::Fault(_))) => return Err(fault.into()),
            Some(Err(_)) | None => None,
        })
    }
}

/// From the outcome's clear list and its sealed one, which are in the same order.
fn requests(outcome: &Stored, paths: &Value) -> Vec<Requested> {
    let records: Vec<RequestRecord> = clear(outcome, "requests").unwrap_or_default();
    let requested = |(record, target): (&RequestRecord, &Value)| {
        Some(Requested {
            method: field(target, "method")?,
            url: field::<String>(target, "url")?.parse().ok()?,
            addresses: field(target, "addresses").unwrap_or_default(),
            set_out: record.error.is_some() || record.state == RequestState::Sent.as_str(),
            failed: record.error.is_some(),
        })
    };
    records.iter().zip(paths.get("requests").map_or(&[][..], elements)).filter_map(requested).collect()
}

fn decided(record: &Stored) -> Option<Decided> {
    Some(Decided { verdict: clear(record, "effect")?, rule: clear(record, "rule") })
}

fn clear<T: DeserializeOwned>(record: &Stored, name: &str) -> Option<T> {
    T::deserialize(record.fields.get(name)?).ok()
}

pub(super) fn field<T: DeserializeOwned>(object: &Value, name: &str) -> Option<T> {
    T::deserialize(object.get(name)?).ok()
}
