//! A run that comes after its call's approval, and so may do what the approver never saw.
//!
//! The approval covers the request that was held, or for a call that had not started, all that the asking rule matches.
//! Anything else that asks holds the call again.

use paperclip_guardrails::{Effect, HttpRequest, Verdict};

use super::{Ending, Passage};
use crate::error::{Error, Problem};
use crate::files::changes::Changes;
use crate::gate::decide::Permit;
use crate::gate::record::{CallRecord, Recording};
use crate::judgement::Judgement;
use crate::report::{RequestReport, RequestState};
use crate::validator::Call;

impl Passage<'_> {
    /// Takes up what was approved and sent before. The call goes no further if the policy has come to stop any of that.
    pub(super) fn recall<'p>(
        &mut self,
        mut requests: Vec<RequestReport>,
        permit: Result<Permit<'p>, Problem>,
    ) -> Result<Permit<'p>, Problem> {
        requests.retain(|request| request.state == RequestState::Sent);
        self.touched.requests = requests;
        let (mut permit, policy) = (permit?, &self.context.project().policy);
        if let Some(rule) = &self.standing.cleared_by {
            self.facts.rules.approve(rule);
            permit.approve(rule);
        }
        for RequestReport { method, url, .. } in &self.touched.requests {
            let verdict = url
                .parse()
                .map(|url| policy.judge_request(&self.facts.rules, &HttpRequest { method, url: &url }));
            if let Some(verdict) = verdict.ok().filter(|verdict| verdict.effect > Effect::Ask) {
                self.judgement.overrule(verdict, || "a request that this call sent".into());
                return Err(self.judgement.as_problem());
            }
        }
        Ok(permit)
    }

    /// As the tool starts.
    pub(in crate::gate) fn set_approval_aside(&mut self) {
        if self.ledger.seen.is_none() {
            return;
        }
        if self.standing.cleared_by.is_some() && self.judgement.effect == Effect::Ask {
            let rule = self.judgement.rule.as_deref();
            let cleared = Judgement::new(Verdict { effect: Effect::Allow, rule, reason: None });
            self.ledger.approved_as = Some(std::mem::replace(&mut self.judgement, cleared));
        }
        self.judgement.approved = false;
    }

    /// Once the tool has ended. The approval stands for its result, if there is nothing more to show.
    pub(super) fn renew_approval(&mut self, changes: &Changes) {
        let (Some(seen), project) = (&self.ledger.seen, self.context.project()) else { return };
        let is_guarded = |shown: &String| {
            project
                .policy
                .guards_reading(&self.facts.rules, &project.names.undisplay(shown).to_string_lossy())
        };
        self.judgement.approved = changes.is_empty()
            && self.ledger.stop.is_none()
            && !self.touched.opened.difference(&seen.opened).any(is_guarded);
    }

    /// So that the call's outcome says who let it through.
    pub(super) fn restore_approval(&mut self) {
        if let Some(asked) = self.ledger.approved_as.take().filter(|_| self.judgement.effect == Effect::Allow)
        {
            self.judgement = asked;
            self.judgement.approved = true;
        }
    }

    /// In the log, a call that is held again ends, and carries on under the id of its new approval.
    pub(super) fn record_held_again(&self, call: &Call, ending: &Ending) -> Result<Option<Recording>, Error> {
        let is_new = |id: &&String| ending.to_hold.is_some() && *id != self.record.id();
        let (Some(id), context) = (ending.approval.as_ref().filter(is_new), self.context) else {
            return Ok(None);
        };
        let (record, names) =
            (CallRecord::new(&context.core.log, &context.author, id.clone()), &context.project().names);
        let (args, paths) = (call.args.to_string(), self.facts.shown(names));
        drop(record.verdict(context, call, &args, &paths, &self.judgement, false)?);
        let links = self.facts.links(names);
        record.outcome(&self.judgement, ending, &self.touched, &links, &self.redacted, context.mode).map(Some)
    }
}
