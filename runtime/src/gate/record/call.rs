//! The records of one call.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use paperclip_audit::{ChangeRecord, Event, Log, RequestRecord, SessionKeys};
use paperclip_guardrails::{Effect, Verdict};
use serde::Serialize;
use serde_json::json;

use super::{Author, Recording, text};
use crate::approval::Answer;
use crate::error::{Error, Problem};
use crate::files::changes::Listed;
use crate::files::journal::Origin;
use crate::files::touched::Touched;
use crate::gate::WAIT_TOOL;
use crate::gate::call::ending::Ending;
use crate::gate::context::{Context, Mode};
use crate::judgement::Judgement;
use crate::network::Outgoing;
use crate::report::{RequestContents, RequestReport, RequestState, Status, text_of};
use crate::validator::Call;

/// A name that is no tool's is the planner's text, so it is sealed with the arguments.
const UNKNOWN_TOOL: &str = "(unknown)";
/// Bytes of a request's body that are kept, beside the hash of it all.
const BODY_KEPT: usize = 64 << 10;

pub(crate) struct CallRecord<'a> {
    log: &'a Log,
    author: &'a Author,
    id: String,
}

impl<'a> CallRecord<'a> {
    pub(crate) fn new(log: &'a Log, author: &'a Author, id: String) -> Self {
        Self { log, author, id }
    }

    pub(in crate::gate) fn into_id(self) -> String {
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

    pub(in crate::gate) fn verdict(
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

    pub(in crate::gate) fn shadow(&self, digest: &str, verdict: Verdict) -> Result<Recording, Error> {
        let (effect, rule) = (verdict.effect.as_str().into(), verdict.rule.map(Cow::from));
        self.append(Event::Shadow { policy: digest.into(), effect, rule }, None, None)
    }

    pub(in crate::gate) fn request(
        &self,
        effect: Effect,
        rule: Option<&str>,
        report: &RequestReport,
        request: &Outgoing,
    ) -> Result<Recording, Error> {
        let event = Event::Request {
            effect: effect.as_str().into(),
            rule: rule.map(Cow::from),
            digest: report.digest.as_str().into(),
            bytes: report.request_bytes,
            secrets: report.secrets.clone(),
        };
        self.append(
            event,
            Some(text(&Target::of(report))),
            Some(text(&RequestContents::of(request, BODY_KEPT))),
        )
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
            requests: Vec::new(),
            awaits: None,
        };
        self.append(event, None, error.map(|error| text(&json!({"error": error.message}))))
    }

    pub(in crate::gate) fn outcome(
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
        let held = touched.requests.iter().find(|request| request.state == RequestState::Held);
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
            requests: touched.requests.iter().map(in_the_clear).collect(),
            awaits: held.map(|request| request.digest.as_str().into()),
        };
        let paths = OutcomePaths {
            opened: &touched.opened,
            folders: &touched.folders,
            denied: &touched.denied,
            changes: changed_paths(changes),
            requests: touched.requests.iter().map(Target::of).collect(),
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
        let hashed = |Listed { change, before, after, rules }: &Listed| ChangeRecord {
            op: change.op.as_str().into(),
            path: self.keys().hash_path(&change.path),
            to: change.to.as_ref().map(|to| self.keys().hash_path(to)),
            before: before.clone(),
            after: after.clone(),
            rules: rules.clone(),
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
    #[serde(skip_serializing_if = "Vec::is_empty")]
    requests: Vec<Target<'a>>,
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

#[derive(Serialize)]
struct Target<'a> {
    method: &'a str,
    url: &'a str,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    addresses: &'a [IpAddr],
}

impl<'a> Target<'a> {
    fn of(RequestReport { method, url, addresses, .. }: &'a RequestReport) -> Self {
        Self { method, url, addresses }
    }
}

fn in_the_clear(request: &RequestReport) -> RequestRecord {
    RequestRecord {
        digest: request.digest.clone(),
        state: request.state.as_str().into(),
        effect: request.verdict.as_str().into(),
        rule: request.rule.clone(),
        request_bytes: request.request_bytes,
        status: request.status,
        response_bytes: request.response_bytes,
        error: request.error.as_ref().map(|error| error.code.clone()),
    }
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
