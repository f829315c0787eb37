//! The steps of a call that read or add to its session's history.

use paperclip_guardrails::{Effect, History, Noted, Stage};

use super::{Ending, Passage};
use crate::error::{Error, Problem};
use crate::gate::context::{Judge, Mode};
use crate::gate::decide::Sight;
use crate::gate::evidence::{Observed, Reached};
use crate::judgement::{Judgement, accessing};
use crate::report::Status;
use crate::validator::Call;

impl Passage<'_> {
    /// Judges the call again by the history as it is now, and if it may go ahead, counts it in the same step.
    ///
    /// Other calls have run since its first verdict, and only now is it known what it reads and writes.
    pub(super) fn admit(&mut self, call: &Call, synced_from: Noted) {
        // A previewed plan goes on as if each held call had been approved.
        let is_preview = self.context.mode == Mode::Preview;
        let goes_ahead =
            |judgement: &Judgement| judgement.permits() || (is_preview && judgement.effect == Effect::Ask);
        let Self { context, judgement, facts, touched, observed, .. } = self;
        if facts.uses_history && judgement.effect != Effect::Block {
            let observed = observed.get_or_insert_with(|| Observed::new(context, call, facts, touched));
            let (policy, names) = (&context.project().policy, &context.project().names);
            let admitted = observed.as_request(|request| {
                context.with_history(Judge::Live, synced_from, |history| {
                    let (verdict, touch) = policy.judge(request, history);
                    // The planner may be told only of a path that it named.
                    let named = touch.and_then(|touch| request.touches.get(touch)).and_then(|touch| {
                        let path = facts.named.iter().find(|path| path.absolute.as_os_str() == touch.path)?;
                        Some(accessing(touch.access, &names.display(&path.absolute)))
                    });
                    judgement.overrule(verdict, || named.unwrap_or_else(|| "this call".into()));
                    if goes_ahead(judgement) {
                        policy.note(Stage::Running, request, history)
                    } else {
                        Noted::Nothing
                    }
                })
            });
            if let Err(error) = admitted {
                *judgement = Judgement::refusal(&Problem::from(&error));
            }
        }
        self.admitted = goes_ahead(&self.judgement);
    }

    /// Lets the rules that wait for this call know that it is done.
    pub(super) fn note_done(&mut self, call: &Call, ending: &Ending) -> Result<(), Error> {
        let policy = &self.context.project().policy;
        let awaited = self.observed.as_ref().filter(|_| policy.notes(Stage::Done, &call.tool));
        let Some(observed) = awaited.filter(|_| self.is_done(ending)) else { return Ok(()) };
        observed.as_request(|request| {
            self.context.with_history(Judge::Live, Noted::Marked, |history| {
                policy.note_done(&observed.deeds(request), self.facts.began, history)
            })
        })
    }

    /// Records the shadow policy's verdict, if it is another. Nothing that the shadow does can stop the call.
    pub(super) fn ask_shadow(&mut self, call: &Call, ending: &Ending) -> Result<(), Error> {
        let context = self.context;
        let shadow = context.in_force.shadow.as_ref();
        let Some(shadow) = shadow.filter(|_| context.mode == Mode::Apply && !self.judgement.is_built_in())
        else {
            return Ok(());
        };
        let reached = Reached {
            seen: self.facts.sight == Sight::First,
            running: self.admitted,
            done: self.is_done(ending),
        };
        let observed =
            self.observed.get_or_insert_with(|| Observed::new(context, call, &self.facts, &self.touched));

        let mut verdict = None;
        let mut follow = |history: &mut History| {
            let (its_verdict, noted) = observed.follow(&shadow.policy, history, reached);
            verdict = Some(its_verdict);
            noted.min(Noted::Counted)
        };
        if shadow.policy.uses_history(&call.tool) {
            let _ = context.with_history(Judge::Shadow, Noted::Marked, follow);
        } else {
            follow(&mut History::default());
        }
        match verdict.filter(|verdict| verdict.effect != self.judgement.effect) {
            Some(verdict) => self.record.shadow(&shadow.digest, verdict).map(drop),
            None => Ok(()),
        }
    }

    fn is_done(&self, ending: &Ending) -> bool {
        self.admitted && matches!(ending.status, Status::Done | Status::Previewed)
    }
}
