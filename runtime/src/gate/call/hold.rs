//! Holding a call for a person, and taking it up again once it is approved.

use std::collections::BTreeSet;

use jiff::Timestamp;
use paperclip_guardrails::Effect;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Answered, Ending, Passage};
use crate::approval::{Approval, HeldCall, Origin, REMEMBERED_FOR};
use crate::error::{Error, Problem};
use crate::files::changes::Changes;
use crate::files::held::{HeldChanges, changed_since};
use crate::files::review::Review;
use crate::gate::context::{Context, Mode};
use crate::gate::decide::{Permit, Sight};
use crate::gate::execute::Failure;
use crate::gate::requests::ledger::{Seen, Sent};
use crate::limits::Limits;
use crate::report::{RequestState, Status};
use crate::store::{Sealed, Slot, Store, Waiting};
use crate::tools::Tool;
use crate::validator::Call;

const MOST_WAITING_IN_A_SESSION: usize = 100;
const MOST_BYTES_WAITING_IN_A_SESSION: u64 = 512 << 20;

/// What a run left.
#[derive(Default, Serialize, Deserialize)]
struct Held {
    run: Run,
    /// Where the session's history stood before it.
    began: u64,
    /// The digest of the policy that chose what its listings show.
    policy: String,
    redacted: Vec<String>,
    /// Those of the paths that it opened that were folders.
    folders: BTreeSet<String>,
    changes: HeldChanges,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) enum Run {
    /// What cannot be staged runs only once it is approved.
    #[default]
    NotYet,
    /// The result, as JSON.
    Gave(String),
    Failed(Failure),
    /// It stopped at a request, having sent these, and runs again once that is approved.
    Interrupted(Vec<Sent>),
}

pub(super) struct ToHold {
    waiting: Waiting,
    summary: Sealed,
    held: Sealed,
}

impl Passage<'_> {
    pub(super) fn hold(&self, call: &Call, run: Run, changes: Changes) -> Ending {
        match self.prepare_to_hold(call, run, &changes) {
            Ok((id, to_hold)) => Ending {
                approval: Some(id),
                to_hold,
                changes: changes.listed,
                ..Ending::new(Status::Pending)
            },
            Err(Error::Refused(problem)) => Ending::blocked(problem),
            Err(error) => Ending::failed(error.into()),
        }
    }

    /// Holds the call for the request at `index`. What the tool staged is dropped, since it will run again.
    pub(super) fn hold_request(&mut self, call: &Call, index: usize) -> Ending {
        let set = |passage: &mut Self, state| {
            passage.touched.requests.get_mut(index).into_iter().for_each(|request| request.state = state);
        };
        set(self, RequestState::Held);
        let ending = self.hold(call, Run::Interrupted(self.ledger.all_sent()), Changes::default());
        if ending.status != Status::Pending {
            set(self, RequestState::NotSent);
        }
        ending
    }

    /// Asked before the run, so that a session which can ask no more cannot use the tool to probe either.
    pub(super) fn check_room_to_hold(&self) -> Result<(), Problem> {
        if self.judgement.effect != Effect::Ask || self.context.mode != Mode::Apply {
            return Ok(());
        }
        check_room(&self.waiting().map_err(|error| Problem::from(&error))?, 0)
    }

    fn waiting(&self) -> Result<Vec<Waiting>, Error> {
        let all = self.context.core.store()?.waiting(Timestamp::now())?;
        Ok(all.into_iter().filter(|other| other.session == self.record.session()).collect())
    }

    /// A call that is waiting already keeps its id, so that sending it again asks nobody a second time.
    fn prepare_to_hold(
        &self,
        call: &Call,
        run: Run,
        changes: &Changes,
    ) -> Result<(String, Option<Box<ToHold>>), Error> {
        let (context, keys) = (self.context, self.record.keys());
        // An approval is good once, so a second question needs an id that nobody has answered.
        let is_again = self.facts.sight == Sight::Approved;
        let id = &if is_again { context.core.new_call_id() } else { self.record.id().to_owned() };
        let (session, created) = (self.record.session(), Timestamp::now());
        let held = Held {
            run,
            began: self.facts.began,
            policy: context.in_force.digest.clone(),
            redacted: self.redacted.clone(),
            folders: self.touched.folders.clone(),
            changes: HeldChanges::of(changes),
        };
        let (caller, targets) = (context.identity.subject(), self.facts.targets());
        let configuration = context.core.config.provenance();
        let slot = Slot::new(keys, "held call", id);
        let packed = slot.pack(&held)?;
        let requests: Vec<_> = self.touched.requests.iter().map(|request| &request.digest).collect();
        let run = (keys.hash_content(&packed), requests);
        let tool = version_of(context, &call.tool);
        let identifying = (caller, &call.tool, &tool, call.args.to_string(), &targets, &configuration, run);
        let fingerprint = keys.hash_content(&slot.pack(&identifying)?);

        let others = self.waiting()?;
        if let Some(same) = others.iter().find(|other| other.fingerprint == fingerprint) {
            return Ok((same.id.clone(), None));
        }
        let expires = created + context.core.config.approvals.lifetime;
        let summary = HeldCall {
            id: id.to_owned(),
            caller: caller.to_owned(),
            session: session.to_owned(),
            tool: call.tool.clone(),
            args: call.args.clone(),
            rule: self.judgement.rule.clone(),
            reason: self.judgement.reason(),
            has_run: matches!(held.run, Run::Gave(_) | Run::Failed(_)),
            caller_runs: context.core.tools.get(&call.tool).is_some_and(Tool::is_run_by_caller),
            requests: self.touched.requests.clone(),
            failure: if let Run::Failed(failure) = &held.run { Some(failure.problem.clone()) } else { None },
            moved_in: changes
                .moved_in(context.project())
                .map_err(Error::io("read what is moved in", &context.project().names.workspace))?,
            opened: self.touched.opened.iter().cloned().collect(),
            changes: changes.listed.iter().map(|listed| listed.change.clone()).collect(),
            created,
            expires,
        };
        let (identity, planners_id) = (context.identity.claims().clone(), call.id.clone());
        let (planner_gave_id, standing) = (call.planner_gave_id, self.standing.clone());
        let origin =
            Origin { configuration, identity, planners_id, planner_gave_id, targets, tool, standing };
        let summary = Slot::new(keys, "approval", id).seal(&(summary, origin))?;
        let held = slot.seal_bytes(&packed)?;

        let size = (summary.len() + held.len()) as u64;
        check_room(&others, size).map_err(Error::Refused)?;
        let waiting = Waiting { id: id.to_owned(), session: session.to_owned(), fingerprint, size, expires };
        Ok((id.to_owned(), Some(Box::new(ToHold { waiting, summary, held }))))
    }

    /// The run as it was held, judged again path by path.
    fn take_up(
        &mut self,
        permit: Permit,
        limits: Limits,
        held: Held,
        opened: &[String],
    ) -> Result<(Value, Changes), Failure> {
        let (project, grants) = (self.context.project(), permit.into_grants());
        self.touched.folders = held.folders;
        for shown in opened {
            let verdict = project.judge_real(
                &grants.rules,
                &project.names.undisplay(shown),
                self.touched.reading(shown),
            );
            self.judgement.overrule(verdict, || "reading a file that this call read".into());
            self.touched.opened.insert(shown.clone());
        }
        (self.redacted, self.facts.began) = (held.redacted, held.began);
        if !self.touched.folders.is_disjoint(&self.touched.opened)
            && held.policy != self.context.in_force.digest
        {
            return Err(changed_since("the policy, which chose what the tool's listings show,").into());
        }
        let output = match held.run {
            Run::Gave(output) => serde_json::from_str(&output).ok(),
            Run::Failed(failure) => return Err(failure),
            Run::NotYet | Run::Interrupted(_) => None,
        };
        let Self { record, judgement, touched, .. } = self;
        let review = Review {
            project,
            grants,
            keys: record.keys(),
            judgement,
            touched,
            largest_loaded: limits.bytes_written,
        };
        let changes = held.changes.resume(project, |staging| review.judge(staging))?;
        Ok((output.ok_or_else(|| changed_since("the tool"))?, changes))
    }
}

fn version_of(context: &Context, tool: &str) -> Option<String> {
    Some(context.core.tools.get(tool)?.version(&context.project().names.workspace))
}

fn check_room(others: &[Waiting], size: u64) -> Result<(), Problem> {
    let all_bytes = size + others.iter().map(|other| other.size).sum::<u64>();
    if others.len() < MOST_WAITING_IN_A_SESSION && all_bytes <= MOST_BYTES_WAITING_IN_A_SESSION {
        return Ok(());
    }
    let why = "Too much of this session is waiting for approval. Ask the user to answer that first.";
    Err(Problem::new("too_many_pending", why))
}

impl ToHold {
    pub(super) fn store(self, store: &dyn Store) -> Result<(), Error> {
        let now = Timestamp::now();
        store.sweep_approvals(now, now - REMEMBERED_FOR)?;
        store.hold(&self.waiting, &self.summary, &self.held)?;
        store.sync()
    }
}

/// The rest of the way of a call that has been approved. A tool that had come to its end is not run again.
///
/// Nothing is `held` of a call that its caller collects.
pub(in crate::gate) fn resume(
    context: &Context,
    approval: Approval,
    held: Option<Sealed>,
) -> Result<Answered, Error> {
    let request = approval.call.held_request().map(|request| request.digest.clone());
    let Approval { call: HeldCall { id, tool, args, opened, has_run, requests, rule, .. }, origin, .. } =
        approval;
    let slot = Slot::new(context.author.keys(), "held call", &id);
    let held: Held = held.map(|held| slot.open_packed(held)).transpose()?.unwrap_or_default();
    let mut call =
        Call { id: origin.planners_id, tool, args: args.clone(), planner_gave_id: origin.planner_gave_id };
    let mut standing = origin.standing;
    if matches!(held.run, Run::NotYet) {
        standing.cleared_by = rule;
    }
    let (mut passage, permit) = Passage::begin(context, &mut call, id, Some(standing));
    let permit = passage.recall(requests, permit);

    let text = call.args.to_string();
    let verdict = passage.record_verdict(&call, &text, !has_run && permit.is_ok())?;
    let conflict = |what| Ending::failed(changed_since(what).into());
    let ending = match permit {
        Err(problem) => Ending::blocked(problem),
        Ok(_) if version_of(context, &call.tool) != origin.tool => conflict("the tool"),
        Ok(_) if passage.facts.targets() != origin.targets => conflict("where a path leads"),
        Ok(_) if call.args != args => conflict("the tool's defaults"),
        Ok(permit) if has_run => match permit.tool().brokered_limits() {
            Some(limits) => {
                let ran = passage.take_up(permit, limits, held, &opened);
                passage.settle(&call, ran)?
            }
            None => conflict("the tool"),
        },
        Ok(permit) => {
            let earlier = if let Run::Interrupted(sent) = held.run { sent } else { Vec::new() };
            passage.ledger.follow(earlier, Seen { request, opened: opened.into_iter().collect() });
            passage.run(&call, permit, &text, verdict)?
        }
    };
    // The approver asked for the changes, and must not take a preview for them.
    let is_previewed = ending.status == Status::Previewed;
    let ending = if is_previewed { Ending::blocked(passage.judgement.as_problem()) } else { ending };
    passage.close(call, ending)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The encoding has no names, so a new order of fields or variants needs a new version of the store.
    #[test]
    fn version_1_is_encoded_as_it_always_was() {
        let runs = [Run::NotYet, Run::Gave("o".into()), Run::Failed(Problem::new("c", "m").into())];
        let held = runs.map(|run| Held {
            run,
            began: 7,
            policy: "p".into(),
            redacted: vec!["r".into()],
            folders: ["f".into()].into(),
            changes: HeldChanges::default(),
        });
        let rest = "070170010172010166000000";
        let encoded = held.map(|held| hex::encode(postcard::to_stdvec(&held).unwrap()));
        assert_eq!(encoded, ["00", "01016f", "020163016d00"].map(|run| format!("{run}{rest}")));
    }
}
