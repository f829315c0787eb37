//! How a call ended, and from that its report.

use serde_json::Value;

use super::hold::ToHold;
use crate::error::{Error, Problem};
use crate::files::changes::Listed;
use crate::files::layer::Layer;
use crate::gate::Core;
use crate::gate::context::Mode;
use crate::gate::evidence::Evidence;
use crate::gate::execute::Failure;
use crate::gate::record::Recording;
use crate::judgement::Judgement;
use crate::report::{CallReport, RequestReport, Status};
use crate::validator::Call;

/// A call that is over. Nothing can be read from it until its record is on disk.
#[must_use]
pub(in crate::gate) struct Answered {
    pub(super) call: Call,
    pub(super) log_id: String,
    pub(super) mode: Mode,
    pub(super) judgement: Judgement,
    pub(super) ending: Ending,
    pub(super) redacted: Vec<String>,
    pub(super) requests: Vec<RequestReport>,
    pub(super) evidence: Option<Box<Evidence>>,
    pub(super) record: Recording,
}

pub(in crate::gate) struct Ending {
    pub(in crate::gate) status: Status,
    pub(in crate::gate) output: Option<Value>,
    pub(in crate::gate) failure: Option<Failure>,
    pub(in crate::gate) changes: Vec<Listed>,
    pub(in crate::gate) approval: Option<String>,
    /// To be stored once the outcome is on disk, so that no approval can come before it in the log.
    pub(super) to_hold: Option<Box<ToHold>>,
    /// The paths that the planner is told of, in place of anything that depends on the run.
    pub(super) cover: Option<Vec<String>>,
    /// What a preview leaves for the calls after it.
    pub(super) layer: Option<Layer>,
    /// Whether it may have changed something, and so must not simply be sent again.
    pub(super) took_effect: bool,
    /// Whether the failure says all that the planner needs.
    pub(super) failure_stands_alone: bool,
}

impl Ending {
    pub(super) fn new(status: Status) -> Self {
        Self {
            status,
            output: None,
            failure: None,
            changes: Vec::new(),
            approval: None,
            to_hold: None,
            cover: None,
            layer: None,
            took_effect: false,
            failure_stands_alone: false,
        }
    }

    pub(super) fn done(output: Value) -> Self {
        Self { output: Some(output), ..Self::new(Status::Done) }
    }

    pub(super) fn blocked(problem: Problem) -> Self {
        Self { failure: Some(problem.into()), ..Self::new(Status::Blocked) }
    }

    /// For a function whose result is blocked, when it is too late to block the call.
    pub(super) fn withheld(judgement: &Judgement) -> Self {
        let why = format!(
            "The call was made, so do not repeat it, but its result is withheld. {}",
            judgement.reason()
        );
        Self { failure_stands_alone: true, ..Self::blocked(Problem::new("result_withheld", why)) }
    }

    pub(super) fn failed(failure: Failure) -> Self {
        Self { failure: Some(failure), ..Self::new(Status::Failed) }
    }

    pub(super) fn skipped() -> Self {
        let why = "Skipped, and nothing was changed, because an earlier call was not done. Send it again if it is still right.";
        Self { failure: Some(Problem::new("skipped", why).into()), ..Self::new(Status::Skipped) }
    }
}

impl Answered {
    /// Whether the later calls of its plan must change nothing.
    pub(in crate::gate) fn is_setback(&self) -> bool {
        match self.mode {
            Mode::Apply => self.ending.status != Status::Done,
            Mode::Preview => !matches!(self.ending.status, Status::Done | Status::Previewed),
            Mode::Check | Mode::Trial => false,
        }
    }

    /// About how much memory its result and its diffs take.
    pub(in crate::gate) fn size(&self) -> usize {
        let diffs = self.ending.changes.iter().filter_map(|listed| listed.change.diff.as_ref());
        self.ending.output.as_ref().map_or(0, size_of_json) + diffs.map(String::len).sum::<usize>()
    }

    pub(in crate::gate) fn take_layer(&mut self) -> Option<Layer> {
        self.ending.layer.take()
    }

    /// The ids of those of `calls` that took effect.
    pub(in crate::gate) fn with_effects(calls: &[Self]) -> Vec<String> {
        calls.iter().filter(|it| it.ending.took_effect).map(|it| it.call.id.clone()).collect()
    }

    pub(in crate::gate) fn sync(self, core: &Core) -> Result<(CallReport, Option<Box<Evidence>>), Error> {
        let Self { call, log_id, mode, judgement, ending, redacted, requests, evidence, record } = self;
        let (status, permitted) = (ending.status, judgement.permits());
        let quotes_tool = ending.failure.as_ref().is_some_and(|failure| failure.quotes_tool);
        let changes = ending.changes.into_iter().filter(|_| status != Status::Blocked);
        let report = CallReport {
            receipt: record.sync(&core.log)?.into_receipt(),
            id: call.id,
            tool: call.tool,
            args: call.args,
            planner_gave_id: call.planner_gave_id,
            verdict: judgement.effect,
            reason: judgement.reason(),
            built_in: judgement.is_built_in(),
            rule: judgement.rule,
            status,
            output: ending.output,
            withholds_error: quotes_tool && !(permitted && mode == Mode::Apply),
            error_stands_alone: ending.failure_stands_alone || (permitted && status != Status::Blocked),
            error: ending.failure.map(|failure| failure.problem),
            redacted,
            changes: changes.map(|listed| listed.change).collect(),
            requests,
            approval: ending.approval,
            cover: ending.cover,
            took_effect: ending.took_effect,
            log_id,
        };
        if mode == Mode::Apply {
            core.tally.add(report.verdict, status);
        }
        Ok((report, evidence))
    }
}

fn size_of_json(value: &Value) -> usize {
    size_of::<Value>()
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(size_of_json).sum(),
            Value::Object(fields) => {
                fields.iter().map(|(name, value)| name.len() + size_of_json(value)).sum()
            }
            _ => 0,
        }
}
