//! Answering a held call through the gate that can carry it out.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use paperclip_audit::SessionKeys;

use super::context::{Context, Mode};
use super::record::Author;
use super::{Core, Gate, call, recover};
use crate::approval::{Approval, Approver, Outcome};
use crate::error::{Error, Problem, quoted};
use crate::report::CallReport;
use crate::tokens::session::Identity;

impl Gate {
    /// Applies exactly the changes that were held, or sends the request or calls the function that was. The log says
    /// who approved. A tool that goes on to anything else which needs an approval is held again, under a new id.
    ///
    /// The call is judged again under the current policy, and fails with `conflict` if a target has changed since.
    /// Whatever comes of that, the approval is used up. A call that [its caller runs](crate::HeldCall::caller_runs)
    /// stays `pending` until that caller collects it, and is judged again then.
    pub fn approve(&self, id: &str, approver: &Approver) -> Result<CallReport, Error> {
        let (id, approver) = (id.to_owned(), approver.clone());
        self.0.unconfined(move |core| approve(core, &id, &approver))
    }

    /// [`State::deny`](crate::State::deny), from any thread.
    pub fn deny(&self, id: &str, approver: &Approver, note: Option<&str>) -> Result<Approval, Error> {
        let (id, approver, note) = (id.to_owned(), approver.clone(), note.map(str::to_owned));
        self.0.unconfined(move |core| core.state.deny(&id, &approver, note.as_deref()))
    }

    /// [`State::approval`](crate::State::approval), from any thread.
    pub fn approval(&self, id: &str) -> Result<Approval, Error> {
        let id = id.to_owned();
        self.0.unconfined(move |core| core.state.approval_in(core.store()?, &id))
    }

    /// Has each call of [`WAIT_TOOL`](crate::WAIT_TOOL), now and later, answer at once. It is for shutting down.
    pub fn stop_waiting(&self) {
        self.0.stopped_waiting.store(true, Ordering::Relaxed);
    }

    /// Whether a door may ask for approval through its client, if the operator has said.
    pub fn asks_through_client(&self) -> Option<bool> {
        self.0.config.approvals.through_client
    }
}

fn approve(core: &Arc<Core>, id: &str, approver: &Approver) -> Result<CallReport, Error> {
    recover::before_a_call(core)?;
    let store = core.store()?;
    let approval = core.state.approval_in(store, id)?;
    if approval.call.caller_runs {
        return call::handover::leave_ready(&core.state, store, &core.log, approval, approver);
    }
    let tool = approval.call.tool.clone();
    if !approval.origin.configuration.is_same_as(&core.config.provenance()) {
        return Err(Error::Config(format!(
            "call {id} was held under another configuration; approve it under that"
        )));
    }
    if core.tools.get(&tool).is_none() {
        let remedy = "approve it through the program that has that tool";
        return Err(Error::Config(format!("call {id} is to {}, which is not here; {remedy}", quoted(&tool))));
    }
    let identity = Identity::of(approval.origin.identity.clone());
    let author = Arc::new(Author::of(&identity, &core.state)?);
    let context = Context::new(core, Arc::clone(&author), Arc::new(identity), Mode::Apply)?;

    let (held, _) = approval.claim(&core.state, store, &core.log, &author, approver, Ok(()))?;
    let answered =
        context.on_thread_for(&tool, move |context| call::resume(&context, approval, Some(held)))?;
    conclude(core, author.keys(), id, answered)
}

/// Stores what became of an approved call, for the planner that waits for it.
pub(super) fn conclude(
    core: &Arc<Core>,
    keys: &SessionKeys,
    id: &str,
    answered: call::Answered,
) -> Result<CallReport, Error> {
    let with_effects = call::Answered::with_effects(std::slice::from_ref(&answered));
    let concluded = answered.sync(core).and_then(|(report, _)| {
        let code = report.error.as_ref().map_or(report.status.as_str(), |error| &error.code);
        let error = report.output.is_none().then(|| Problem::new(code, report.text_for_planner()));
        Outcome {
            status: report.status,
            output: report.output.clone(),
            error,
            approval: report.approval.clone(),
        }
        .store(core.store()?, keys, id)
        .map(|()| report)
    });
    concluded.map_err(|error| error.after(with_effects))
}
