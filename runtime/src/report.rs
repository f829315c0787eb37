//! What became of a plan: the operator's view, and from it the planner's.

mod requests;

use std::borrow::Cow;
use std::fmt::Write;

use paperclip_audit::Receipt;
use paperclip_guardrails::Effect;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) use self::requests::told_of_sent;
use self::requests::told_of_unsent;
pub use self::requests::{RequestContents, RequestReport, RequestState};
use crate::error::{Problem, quoted};
use crate::formats::{self, Answer, Format};
use crate::gate::WAIT_TOOL;
use crate::upstream::Relayed;

const MOST_CHANGES_TOLD: usize = 100;

/// The result of running a plan. Every record of it is on disk.
#[derive(Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Report {
    /// One for each call, in order. A plain answer has none.
    pub calls: Vec<CallReport>,
    /// The format that the plan came in.
    #[serde(skip)]
    pub format: Format,
    #[serde(skip)]
    pub(crate) request_id: Option<String>,
}

/// What became of one call. This is for the operator: show a planner only [`Report::reply`].
#[derive(Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct CallReport {
    /// The planner's id for the call.
    pub id: String,
    /// The tool's name.
    pub tool: String,
    /// The arguments, with the schema's defaults.
    pub args: Value,
    /// The strictest verdict on the call and on each path that it touched.
    pub verdict: Effect,
    /// The id of the rule that decided, if one did.
    pub rule: Option<String>,
    /// The verdict, as a sentence that a model can act on.
    pub reason: String,
    /// What was done.
    pub status: Status,
    /// The tool's result, when the call is done or is part of a previewed plan. Text is `{"content": TEXT}`.
    /// An MCP server's is as in MCP: `content` blocks, any `structuredContent`, and `"isError": false`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<Value>,
    /// Why the call was blocked, failed or was skipped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Problem>,
    /// The rules that redacted some of the result or the error.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub redacted: Vec<String>,
    /// What was applied, or is held, or in a preview would have been applied.
    pub changes: Vec<Change>,
    /// The HTTP requests that it sent, or would have sent.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub requests: Vec<RequestReport>,
    /// The id to approve, when the call is pending.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<String>,
    /// The id that the call's records have in the log.
    pub log_id: String,
    /// The index of the call's last record, and a signed checkpoint that covers it.
    #[schemars(with = "ReceiptShape")]
    pub receipt: Receipt,
    #[serde(skip)]
    pub(crate) planner_gave_id: bool,
    #[serde(skip)]
    pub(crate) built_in: bool,
    /// The paths that the planner is told of, in place of the changes and of whether the tool failed.
    #[serde(skip)]
    pub(crate) cover: Option<Vec<String>>,
    /// Whether the error holds the tool's own words, which are output like any other, and may not be shown.
    #[serde(skip)]
    pub(crate) withholds_error: bool,
    /// Whether the error says all that the planner needs.
    #[serde(skip)]
    pub(crate) error_stands_alone: bool,
    #[serde(skip)]
    pub(crate) took_effect: bool,
}

/// Evidence that a record is on disk.
#[derive(JsonSchema)]
#[schemars(rename = "Receipt")]
#[expect(dead_code, reason = "the log's crate knows nothing of schemas, so this describes its type")]
struct ReceiptShape {
    /// The record's index in the log.
    index: u64,
    /// A signed checkpoint that covers it.
    checkpoint: String,
}

/// What was done with a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(into = "&'static str", rename_all = "lowercase")]
#[schemars(!into)]
#[non_exhaustive]
pub enum Status {
    /// It ran, and its changes were applied.
    Done,
    /// A dry run: its changes and requests are listed, and nothing was applied.
    Previewed,
    /// It is held until a person approves it. Nothing was applied.
    Pending,
    /// The policy does not permit it, or it names no tool, or its arguments do not fit.
    Blocked,
    /// The tool failed or passed a limit, or its changes could not be applied. No file was changed.
    Failed,
    /// It would have changed something after an earlier call of the plan was not done.
    Skipped,
}

/// One change to the files.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Change {
    /// What kind of change it is.
    pub op: Operation,
    /// Relative to the workspace if it is inside, and otherwise absolute.
    pub path: String,
    /// Where a move leads.
    pub to: Option<String>,
    /// A unified diff, for a file that is created, modified or deleted.
    pub diff: Option<String>,
    #[serde(skip)]
    pub(crate) planner_may_know: bool,
}

/// A kind of change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(into = "&'static str", rename_all = "lowercase")]
#[schemars(!into)]
pub enum Operation {
    /// A new file, or a new empty folder.
    Create,
    /// New contents for a file.
    Modify,
    /// A file, link or folder goes. What is in a folder is listed after it.
    Delete,
    /// A file or folder gets another path.
    Move,
}

/// The verdicts on a plan that was only checked.
#[derive(Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Verdicts {
    /// One for each call, in order.
    pub calls: Vec<CallVerdict>,
}

/// The verdict on one call. The fields are those of [`CallReport`].
#[derive(Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct CallVerdict {
    /// The planner's id for the call.
    pub id: String,
    /// The tool's name.
    pub tool: String,
    /// The arguments, with the schema's defaults.
    pub args: Value,
    /// The verdict that running the call now would get.
    pub verdict: Effect,
    /// The id of the rule that decided, if one did.
    pub rule: Option<String>,
    /// The verdict, as a sentence that a model can act on.
    pub reason: String,
    /// The HTTP requests that it would send. Those that depend on a response are not known.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub requests: Vec<RequestReport>,
}

impl Report {
    /// The planner's view: the message to send back to it, in the format that the plan came in.
    pub fn reply(&self) -> String {
        let answers: Vec<_> = self.calls.iter().map(CallReport::answer).collect();
        formats::reply(self.format, self.request_id.as_deref(), &answers)
    }
}

impl CallReport {
    /// Whether it was blocked for a reason that no policy could lift.
    pub fn is_built_in_block(&self) -> bool {
        self.built_in
    }

    /// Whether something may remain of it even if it is not done, as when a remote server was called and failed.
    pub fn may_have_taken_effect(&self) -> bool {
        self.took_effect
    }

    /// What the planner may be told of this call. A preview has no diff, tool output or hidden name in it.
    pub fn text_for_planner(&self) -> Cow<'_, str> {
        let sent = if self.status == Status::Done { String::new() } else { told_of_sent(&self.requests) };
        let undone = if sent.is_empty() { "nothing was done" } else { "no file was changed" };
        if sent.is_empty() { self.how_it_ended(undone) } else { self.how_it_ended(undone) + Cow::from(sent) }
    }

    fn how_it_ended(&self, undone: &str) -> Cow<'_, str> {
        let error = self.error.as_ref().map_or("", |error| &error.message);
        match (self.status, &self.output) {
            (Status::Done, Some(output)) if let Some(relayed) = Relayed::of(output) => relayed.text().into(),
            (Status::Done, Some(output)) => {
                text_of(output).map_or_else(|| output.to_string().into(), Cow::from)
            }
            (Status::Previewed, _) => self.preview().into(),
            (Status::Failed, _) if self.cover.is_some() => self.preview().into(),
            (Status::Pending, _) if self.error.is_none() => self.how_to_wait().into(),
            _ if self.withholds_error => {
                format!("{} The tool failed, and nothing was applied.", self.reason).into()
            }
            _ if self.error_stands_alone => error.into(),
            (Status::Blocked, _) => format!("Blocked, and {undone}. {error}").into(),
            _ => format!("{} Nothing was applied. {error}", self.reason).into(),
        }
    }

    /// A preview is an error to the planner, which must not go on as if the change had been made.
    fn answer(&self) -> Answer<'_> {
        Answer {
            id: &self.id,
            planner_gave_id: self.planner_gave_id,
            tool: &self.tool,
            text: self.text_for_planner(),
            structured: self.output.as_ref().filter(|_| self.status == Status::Done),
            is_error: self.status != Status::Done,
        }
    }

    fn preview(&self) -> String {
        let changes = self.effects_told("would have made");
        format!("Dry run: nothing was applied, and the result is withheld. {}{changes}", self.reason)
    }

    fn how_to_wait(&self) -> String {
        let (id, changes) = (self.approval.as_deref().unwrap_or_default(), self.effects_told("would make"));
        format!(
            "Waiting for approval: nothing was applied, and the result is withheld. {}{changes}\n\
             Ask the user to review it with `paperclip approvals show {id}`. Do not send the call again: \
             call `{WAIT_TOOL}` with {{\"approval\": \"{id}\"}} to learn what became of it.",
            self.reason
        )
    }

    fn effects_told(&self, verb: &str) -> String {
        self.changes_told(verb) + &told_of_unsent(&self.requests, self.cover.is_some())
    }

    fn changes_told(&self, verb: &str) -> String {
        if let Some(targets) = &self.cover {
            let targets = targets.iter().take(MOST_CHANGES_TOLD);
            return targets.map(|path| format!("\nThe call asks to change {}.", quoted(path))).collect();
        }
        let mut text = String::new();
        let told: Vec<_> =
            self.changes.iter().filter(|change| change.planner_may_know).take(MOST_CHANGES_TOLD).collect();
        if !self.changes.is_empty() {
            text = format!("\nThe call {verb} these changes:");
        }
        for change in &told {
            let to = change.to.as_ref().map(|to| format!(" to {}", quoted(to))).unwrap_or_default();
            let _ = write!(text, "\n- {} {}{to}", change.op.as_str(), quoted(&change.path));
        }
        if told.len() < self.changes.len() {
            let _ = write!(text, "\n- {} more", self.changes.len() - told.len());
        }
        text
    }
}

/// The text of a result that is nothing but text.
pub(crate) fn text_of(output: &Value) -> Option<&str> {
    output.as_object().filter(|object| object.len() == 1)?.get("content")?.as_str()
}

impl Status {
    /// Whether the policy stopped the call, and no approval can let it go on.
    pub(crate) fn is_cut_short(self) -> bool {
        matches!(self, Self::Blocked | Self::Previewed)
    }

    /// As in JSON and in the log.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::Previewed => "previewed",
            Self::Pending => "pending",
            Self::Blocked => "blocked",
            Self::Failed => "failed",
            Self::Skipped => "skipped",
        }
    }
}

impl Operation {
    /// As in JSON and in the log.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Modify => "modify",
            Self::Delete => "delete",
            Self::Move => "move",
        }
    }
}

impl From<Status> for &'static str {
    fn from(status: Status) -> Self {
        status.as_str()
    }
}

impl From<Operation> for &'static str {
    fn from(operation: Operation) -> Self {
        operation.as_str()
    }
}

impl From<CallReport> for CallVerdict {
    fn from(CallReport { id, tool, args, verdict, rule, reason, requests, .. }: CallReport) -> Self {
        Self { id, tool, args, verdict, rule, reason, requests }
    }
}
