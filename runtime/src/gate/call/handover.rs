//! An approved call that only its caller can run. The approver leaves it ready, and the caller collects it once.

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

/// A person's yes does not outlive the revocation of the token that asked for it.
pub(super) fn check_not_revoked(context: &Context, approval: Approval) -> Result<Approval, Problem> {
    let claims = approval.origin.identity.clone();
    match context.core.unconfined(move |core| claims.is_among(&core.state.revocations(None))) {
        Ok(false) => Ok(approval),
        Ok(true) => {
            let why = "The token that the call was made under has been revoked, so nothing was done.";
            Err(Problem::new("caller_revoked", why))
        }
        Err(error) => Err(Problem::from(&error)),
    }
}

/// Refuses a caller that could only use the approval up.
pub(super) fn check_may_collect(context: &Context, approval: &Approval) -> Result<(), Problem> {
    let (core, tool) = (&context.core, &approval.call.tool);
    let has_it = core.tools.get(tool).is_some_and(|it| it.is_run_by_caller() && context.can_run(it));
    if !has_it || !approval.origin.configuration.is_same_as(&core.config.provenance()) {
        Err(needs_its_caller(tool))
    } else if context.has_waited.get() {
        // No door can tell whether its caller still listens. One that asks again does.
        let why = format!("The call is approved, and has not run. Call `{WAIT_TOOL}` again to have it run.");
        Err(Problem::new("ready", why))
    } else {
        Ok(())
    }
}

/// Judges the call again and has it run, unless another has collected it first. Says whether it may have taken effect.
pub(super) fn collect(context: &Context, approval: Approval) -> Result<bool, Error> {
    let (store, id) = (context.core.store()?, approval.call.id.clone());
    let Some(stored) = store.approval(&id)? else { return Ok(false) };
    let Some(ready) = stored.outcome.clone() else { return Ok(false) };
    if !Approval::open(stored, context.author.keys(), &id)?.is_ready()
        || !store.take_outcome(&id, &ready, Timestamp::now())?
    {
        return Ok(false);
    }
    store.sync()?;
    let answered = resume(context, approval, None)?;
    Ok(conclude(&context.core, context.author.keys(), &id, answered)?.may_have_taken_effect())
}
