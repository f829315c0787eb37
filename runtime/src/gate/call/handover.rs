//! An approved call that only its caller can run. The approver leaves it ready, and the caller collects it once.

use std::sync::Arc;

use jiff::Timestamp;
use paperclip_audit::Log;
use paperclip_guardrails::Effect;

use super::hold::resume;
use crate::approval::{Approval, Approver, Outcome};
use crate::error::{Error, Problem};
use crate::gate::WAIT_TOOL;
use crate::gate::approvals::conclude;
use crate::gate::context::Context;
use crate::gate::record::Author;
use crate::report::{CallReport, Status};
use crate::state::State;
use crate::store::Store;
use crate::tools::needs_its_caller;

impl State {
    /// [`Gate::approve`](crate::Gate::approve) for a call that [its caller runs](crate::HeldCall::caller_runs), which
    /// needs no gate. The call stays `pending` until that caller collects it.
    pub fn approve_for_caller(&self, id: &str, approver: &Approver) -> Result<CallReport, Error> {
        let approval = self.approval(id)?;
        if !approval.call.caller_runs {
            return Err(Error::Config(format!(
                "call {id} is not run by its caller; approve it through a gate"
            )));
        }
        leave_ready(self, &*self.open_store()?, &self.open_log()?, approval, approver)
    }
}

pub(in crate::gate) fn leave_ready(
    state: &State,
    store: &dyn Store,
    log: &Log,
    approval: Approval,
    approver: &Approver,
) -> Result<CallReport, Error> {
    let author = Author::named(&approval.call.caller, &approval.call.session, state)?;
    let (_, recorded) = approval.claim(state, store, log, &author, approver, Ok(()))?;
    let Approval { call, origin, .. } = approval;
    // Only now, so that the call cannot run before the log says who approved it.
    let ready =
        Outcome { status: Status::Pending, output: None, error: None, approval: Some(call.id.clone()) };
    ready.store(store, author.keys(), &call.id)?;
    Ok(CallReport {
        id: origin.planners_id,
        tool: call.tool,
        args: call.args,
        verdict: Effect::Ask,
        rule: call.rule,
        reason: format!("Approved. Its caller runs it on calling `{WAIT_TOOL}`, until {:.0}.", call.expires),
        status: Status::Pending,
        output: None,
        error: None,
        redacted: Vec::new(),
        changes: Vec::new(),
        requests: Vec::new(),
        approval: None,
        log_id: call.id,
        receipt: recorded.into_receipt(),
        planner_gave_id: origin.planner_gave_id,
        built_in: false,
        cover: None,
        withholds_error: false,
        error_stands_alone: false,
        took_effect: false,
    })
}

impl Approval {
    /// Whether it has been approved, and not collected.
    pub(super) fn is_ready(&self) -> bool {
        self.outcome.as_ref().is_some_and(|outcome| outcome.approval.as_ref() == Some(&self.call.id))
    }
}

/// Refuses a caller that could only use the approval up.
pub(super) fn check_may_collect(context: &Context, approval: &Approval) -> Result<(), Problem> {
    let (core, tool) = (&context.core, &approval.call.tool);
    let has_it = core.tools.get(tool).is_some_and(|it| it.is_run_by_caller() && context.can_run(it));
    let is_same_gate = approval.origin.configuration.is_same_as(&core.config.provenance());
    if has_it && is_same_gate { Ok(()) } else { Err(needs_its_caller(tool)) }
}

/// Judges the call again and has it run, unless another has collected it first. Says whether it may have taken effect.
pub(super) fn collect(context: &Context, approval: Approval) -> Result<bool, Error> {
    // The wait may have outlasted the policy, or the token. The next wait renews or refuses that.
    let Context { core, author, identity, runner, mode, .. } = context;
    if identity.check_current().is_err() {
        return Ok(false);
    }
    let context = Context::new(core, Arc::clone(author), Arc::clone(identity), *mode)?;
    let context = Context { runner: runner.clone(), ..context };
    let (store, id) = (context.core.store()?, approval.call.id.clone());
    let Some(stored) = store.approval(&id)? else { return Ok(false) };
    let Some(ready) = stored.outcome.clone() else { return Ok(false) };
    if !Approval::open(stored, context.author.keys(), &id)?.is_ready()
        || !store.take_outcome(&id, &ready, Timestamp::now())?
    {
        return Ok(false);
    }
    store.sync()?;
    let answered = resume(&context, approval, None)?;
    Ok(conclude(&context.core, context.author.keys(), &id, answered)?.may_have_taken_effect())
}
