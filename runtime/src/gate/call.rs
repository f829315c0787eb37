//! The way of one call: decide, mint, execute, judge the changes, record, apply.

pub(super) mod pipeline;

use std::sync::Arc;

use paperclip_guardrails::Effect;
use serde_json::Value;

use super::decide::{Decision, Permit, decide};
use super::execute::{self, Failure};
use super::record::{Author, CallRecord, Recording};
use super::{Core, recover};
use crate::error::{Error, Problem};
use crate::files::apply::Apply;
use crate::files::broker::Touched;
use crate::files::changes::{Changes, Listed};
use crate::files::journal::Locked;
use crate::judgement::Judgement;
use crate::report::{CallReport, Status};
use crate::tokens::session::Identity;
use crate::tools::{Code, PathAccess};
use crate::validator::Call;

/// What may become of an allowed call's effects.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Apply,
    /// An earlier call of the plan was not done, so this one may change nothing.
    AfterSetback,
    /// Only the verdict is wanted.
    Check,
}

/// A call that is over. Nothing can be read from it until its record is on disk.
#[must_use]
pub(super) struct Answered {
    call: Call,
    judgement: Judgement,
    ending: Ending,
    record: Recording,
}

/// How a call ended.
pub(super) struct Ending {
    pub(super) status: Status,
    pub(super) output: Option<Value>,
    pub(super) failure: Option<Failure>,
    pub(super) changes: Vec<Listed>,
    /// Whether it may have changed something, and so must not simply be sent again.
    took_effect: bool,
}

/// One call on its way.
struct Passage<'a> {
    core: &'a Arc<Core>,
    record: CallRecord<'a>,
    mode: Mode,
    judgement: Judgement,
    touched: Touched,
    /// Held from the check for conflicts until the outcome is on disk.
    workspace: Option<Locked<'a>>,
}

pub(super) fn pass(
    core: &Arc<Core>,
    author: &Author,
    identity: &Identity,
    mut call: Call,
    mode: Mode,
) -> Result<Answered, Error> {
    core.log.check_healthy()?;
    recover::if_interrupted(core)?;
    let Decision { judgement, paths, permit } = decide(core, identity, &mut call);
    let args = call.args.to_string();
    let record = CallRecord::new(core, author);
    let mut passage = Passage { core, record, mode, judgement, touched: Touched::default(), workspace: None };

    let skipped = permit.as_ref().is_ok_and(|permit| passage.is_skipped(permit));
    let runs = permit.is_ok() && !skipped;
    let verdict = passage.record.verdict(identity, &call, &args, &paths, &passage.judgement, runs)?;
    let ending = match permit {
        Err(problem) => Ending::blocked(problem),
        Ok(_) if skipped => Ending::skipped(),
        Ok(permit) => match &permit.tool().code {
            Code::Wasm(wasm) => {
                let Passage { record, judgement, touched, .. } = &mut passage;
                let ran = execute::wasm(core, record, permit, wasm, &args, judgement, touched);
                passage.settle(ran, &call.id)?
            }
            Code::Function(_) if mode == Mode::Check || passage.judgement.effect != Effect::Allow => {
                Ending::new(Status::Previewed)
            }
            Code::Function(body) => {
                let took_effect = !permit.tool().manifest.read_only;
                let ran = execute::function(core, verdict.sync(&core.log)?, permit, body, &call.args);
                Ending { took_effect, ..ran.map_or_else(Ending::failed, Ending::done) }
            }
        },
    };

    let (judgement, record) =
        passage.close(&ending).map_err(|error| error.after(ending.took_effect.then(|| call.id.clone())))?;
    Ok(Answered { call, judgement, ending, record })
}

impl<'a> Passage<'a> {
    /// A tool that declares no change is run all the same, and skipped if it turns out to make one.
    fn is_skipped(&self, permit: &Permit) -> bool {
        let tool = permit.tool();
        let names_a_target = permit.named().iter().any(|path| path.access != PathAccess::Read);
        let unstaged = matches!(tool.code, Code::Function(_)) && !tool.manifest.read_only;
        self.mode == Mode::AfterSetback
            && self.judgement.effect == Effect::Allow
            && (names_a_target || unstaged)
    }

    /// Blocked, previewed and allowed calls are the same run. They differ in what becomes of the staged changes.
    fn settle(&mut self, ran: Result<(Value, Changes), Failure>, id: &str) -> Result<Ending, Error> {
        Ok(match (self.judgement.effect, ran) {
            (Effect::Block, _) => Ending::blocked(self.judgement.as_problem()),
            (_, Err(failure)) => Ending::failed(failure),
            _ if self.mode == Mode::Check => Ending::new(Status::Previewed),
            (Effect::Ask | Effect::DryRun, Ok((_, changes))) => {
                Ending { changes: changes.listed, ..Ending::new(Status::Previewed) }
            }
            (Effect::Allow, Ok((output, changes))) if changes.is_empty() => Ending::done(output),
            (Effect::Allow, Ok(_)) if self.mode == Mode::AfterSetback => Ending::skipped(),
            (Effect::Allow, Ok((output, changes))) => self.apply(output, changes, id)?,
        })
    }

    fn apply(&mut self, output: Value, mut changes: Changes, id: &str) -> Result<Ending, Error> {
        let _step = tracing::trace_span!("apply").entered();
        let listed = std::mem::take(&mut changes.listed);
        let workspace = self.workspace.insert(recover::lock(self.core)?);
        let applied = match Apply::begin(&self.core.project, workspace, self.record.origin(), changes) {
            Ok(apply) => {
                apply.run(self.record.intent(&self.judgement, &listed)?.sync(&self.core.log)?, id)?
            }
            Err(conflict) => Err(conflict),
        };
        Ok(match applied {
            Ok(()) => Ending { changes: listed, took_effect: true, ..Ending::done(output) },
            Err(problem) => Ending::failed(problem.into()),
        })
    }

    /// Records the outcome. After an apply, that must be on disk before the journal is emptied.
    fn close(self, ending: &Ending) -> Result<(Judgement, Recording), Error> {
        let mut record =
            self.record.outcome(&self.judgement, ending, &self.touched, self.mode == Mode::Check)?;
        if let Some(mut workspace) = self.workspace {
            record = Recording::Synced(record.sync(&self.core.log)?);
            workspace.finish()?;
        }
        Ok((self.judgement, record))
    }
}

impl Ending {
    fn new(status: Status) -> Self {
        Self { status, output: None, failure: None, changes: Vec::new(), took_effect: false }
    }

    fn done(output: Value) -> Self {
        Self { output: Some(output), ..Self::new(Status::Done) }
    }

    fn blocked(problem: Problem) -> Self {
        Self { failure: Some(problem.into()), ..Self::new(Status::Blocked) }
    }

    fn failed(failure: Failure) -> Self {
        Self { failure: Some(failure), ..Self::new(Status::Failed) }
    }

    fn skipped() -> Self {
        let why = "Skipped, and nothing was changed, because an earlier call was not done. Send it again if it is still right.";
        Self { failure: Some(Problem::new("skipped", why).into()), ..Self::new(Status::Skipped) }
    }
}

impl Answered {
    pub(super) fn is_done(&self) -> bool {
        self.ending.status == Status::Done
    }

    /// The ids of those of `calls` that took effect.
    pub(super) fn with_effects(calls: &[Self]) -> Vec<String> {
        calls.iter().filter(|it| it.ending.took_effect).map(|it| it.call.id.clone()).collect()
    }

    pub(super) fn sync(self, core: &Core) -> Result<CallReport, Error> {
        let Self { call, judgement, ending, record } = self;
        Ok(CallReport {
            receipt: record.sync(&core.log)?.into_receipt(),
            id: call.id,
            tool: call.tool,
            args: call.args,
            planner_gave_id: call.planner_gave_id,
            verdict: judgement.effect,
            reason: judgement.reason(),
            rule: judgement.rule,
            status: ending.status,
            output: ending.output,
            error_quotes_tool: ending.failure.as_ref().is_some_and(|failure| failure.quotes_tool),
            error: ending.failure.map(|failure| failure.problem),
            changes: ending.changes.into_iter().map(|listed| listed.change).collect(),
        })
    }
}
