//! How a planner learns what became of a call that was held. It is the gate's own tool, and changes nothing itself.
//!
//! A caller that runs its own tools collects an approved call through it.

use std::sync::atomic::Ordering;
use std::sync::{Arc, LazyLock, Weak};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use paperclip_guardrails::{Effect, Verdict};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;

use super::{Answered, Ending, handover};
use crate::approval::{Approval, ApprovalState, Outcome};
use crate::error::{Error, Problem, quoted};
use crate::files::touched::Touched;
use crate::gate::context::{Context, Mode};
use crate::gate::record::CallRecord;
use crate::judgement::Judgement;
use crate::report::{Status, told_of_sent};
use crate::tools::Manifest;
use crate::validator::Call;

/// The tool that waits for a person's answer, and gives the held call's result. It is offered if a rule can ask.
pub const WAIT_TOOL: &str = "wait_for_outcome";
/// MCP clients commonly give up after a minute.
const LONGEST_WAIT: u32 = 50;
/// Each holds a thread, so any more are told at once how the call stands.
const MOST_WAITS_OF_A_CALLER: usize = 64;
const USUAL_WAIT: u32 = 25;
const LOOK_EVERY: Duration = Duration::from_millis(50);

pub(in crate::gate) static MANIFEST: LazyLock<Manifest> = LazyLock::new(|| {
    let properties = json!({
        "approval": {"type": "string", "description": "The id that the pending call gave."},
        "seconds": {"type": "integer", "minimum": 0, "maximum": LONGEST_WAIT, "description": "How long to wait."},
    });
    let description = "Waits for a person to answer a call that is pending, and gives that call's result. \
        It cannot give the answer itself. If the call is still pending, call this again or tell the user.";
    let schema = json!({"type": "object", "properties": properties, "required": ["approval"]});
    Manifest { read_only: true, ..Manifest::new(WAIT_TOOL.into(), description.into(), schema) }
});

#[derive(Deserialize)]
struct Args {
    approval: String,
    seconds: Option<u32>,
}

/// The caller of each call that waits for a person.
#[derive(Default)]
pub(in crate::gate) struct Waiters(Mutex<Vec<Weak<str>>>);

impl Waiters {
    /// The place is held until it is dropped.
    fn join(&self, caller: &str) -> Option<Arc<str>> {
        let (mut all, place) = (self.0.lock(), Arc::<str>::from(caller));
        all.retain(|other| other.strong_count() > 0);
        let own = all.iter().filter_map(Weak::upgrade).filter(|other| *other == place).count();
        (own < MOST_WAITS_OF_A_CALLER).then(|| {
            all.push(Arc::downgrade(&place));
            place
        })
    }
}

pub(super) fn for_outcome(context: &Context, call: Call) -> Result<Answered, Error> {
    let (mut took_effect, mut not_collected) = (false, None);
    let mut answer = await_answer(context, &call).and_then(|approval| match approval.is_ready() {
        true => handover::check_not_revoked(context, approval),
        false => Ok(approval),
    });
    if context.mode == Mode::Apply
        && !context.after_setback
        && let Ok(approval) = &answer
        && approval.is_ready()
        && Timestamp::now() < approval.call.expires
    {
        let id = approval.call.id.clone();
        not_collected = handover::check_may_collect(context, approval).err();
        if not_collected.is_none() {
            took_effect = handover::collect(context, approval.clone())?;
            answer = own_approval(context, &id);
        }
    }
    let (judgement, ending) = match answer {
        Ok(approval) => {
            let mut judgement = Judgement::new(Verdict {
                effect: Effect::Ask,
                rule: approval.call.rule.as_deref(),
                reason: None,
            });
            judgement.approved = approval.state == ApprovalState::Approved;
            (judgement, Ending { failure_stands_alone: true, ..ending(approval, context.after_setback) })
        }
        Err(problem) => (Judgement::refusal(&problem), Ending::blocked(problem)),
    };
    let ending = Ending { took_effect, failure: not_collected.map(Into::into).or(ending.failure), ..ending };
    let unconfirmed = |error: Error| error.after(took_effect.then(|| call.id.clone()));
    let (ids, mode) =
        (CallRecord::new(&context.core.log, &context.author, context.core.new_call_id()), context.mode);
    drop(ids.verdict(context, &call, &call.args.to_string(), &[], &judgement, false).map_err(unconfirmed)?);
    let record = ids
        .outcome(&judgement, &ending, &Touched::default(), &Default::default(), &[], mode)
        .map_err(unconfirmed)?;
    Ok(Answered {
        call,
        log_id: ids.into_id(),
        mode,
        judgement,
        ending,
        redacted: Vec::new(),
        requests: Vec::new(),
        evidence: None,
        record,
    })
}

fn await_answer(context: &Context, call: &Call) -> Result<Approval, Problem> {
    context.check_not_expired()?;
    let Args { approval: id, seconds } = Args::deserialize(&call.args).map_err(|_| {
        let wanted = "an `approval` id, and perhaps a whole number of `seconds`";
        Problem::new("invalid_arguments", format!("`{WAIT_TOOL}` takes {wanted}."))
    })?;
    let failed = |error: Error| Problem::from(&error);
    let (store, own) = (context.core.store().map_err(failed)?, || own_approval(context, &id));
    let expires = own()?.call.expires;
    let place = context.core.waiters.join(context.identity.subject());
    let may_wait = context.mode == Mode::Apply && place.is_some();
    let seconds = if may_wait { seconds.unwrap_or(USUAL_WAIT).min(LONGEST_WAIT) } else { 0 };
    let deadline = Instant::now() + Duration::from_secs(seconds.into());
    while Instant::now() < deadline
        && Timestamp::now() < expires
        && !context.core.stopped_waiting.load(Ordering::Relaxed)
        && !store.is_answered(&id).map_err(failed)?
    {
        context.has_waited.set(true);
        std::thread::sleep(LOOK_EVERY);
    }
    // The wait may have outlasted the token.
    context.identity.check_not_withdrawn()?;
    own()
}

fn own_approval(context: &Context, id: &str) -> Result<Approval, Problem> {
    let failed = |error: Error| Problem::from(&error);
    let (store, identity) = (context.core.store().map_err(failed)?, &context.identity);
    let stored = store.approval(id).map_err(failed)?.filter(|it| it.session == identity.session());
    let approval =
        stored.map(|it| Approval::open(it, context.author.keys(), id)).transpose().map_err(failed)?;
    approval
        .filter(|it| it.call.caller == identity.subject() && identity.may_run(&it.call.tool))
        .filter(|it| it.status != Some(Status::Done) || context.project().policy.could_permit(&it.call.tool))
        .ok_or_else(|| {
            Problem::new("not_found", format!("No call of yours has the approval {}.", quoted(id)))
        })
}

fn ending(approval: Approval, after_setback: bool) -> Ending {
    let sent = told_of_sent(&approval.call.requests);
    let stopped = |code, why: &str| Ending::blocked(Problem::new(code, format!("{why}{sent}")));
    let undone = if sent.is_empty() { "nothing was done" } else { "the call went no further" };
    if approval.is_ready() && approval.call.expires <= Timestamp::now() {
        return stopped("expired", "The call was approved and not collected in time, so nothing was done.");
    } else if approval.is_ready() && after_setback {
        return Ending::skipped();
    }
    match (approval.outcome, approval.state) {
        (Some(Outcome { status, output, error, approval }), _) => {
            Ending { output, approval, failure: error.map(Into::into), ..Ending::new(status) }
        }
        (None, ApprovalState::Expired) => stopped(
            "expired",
            &format!("Nobody answered in time, and {undone}. Ask the user whether to try again."),
        ),
        (None, ApprovalState::Denied) => {
            stopped("denied", "A person denied the call, so do not try it again.")
        }
        (None, ApprovalState::Approved) if approval.call.expires <= Timestamp::now() => {
            let why =
                "The call was approved, but its end was not recorded. Check what it did before you go on.";
            Ending::failed(Problem::new("unconfirmed", why).into())
        }
        (None, _) => Ending { approval: Some(approval.call.id), ..Ending::new(Status::Pending) },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_caller_cannot_take_the_places_of_another() {
        let waiters = Waiters::default();
        let mut places: Vec<_> = std::iter::from_fn(|| waiters.join("greedy")).take(1000).collect();
        assert_eq!(places.len(), MOST_WAITS_OF_A_CALLER);
        assert!(waiters.join("other").is_some());
        places.pop();
        assert!(waiters.join("greedy").is_some());
    }
}
