//! The steps of a call that read or add to its session's history.

use paperclip_guardrails::{Effect, History, Noted, Request, Selection, Stage, Tab};
use serde::{Deserialize, Serialize};

use super::{Ending, Passage};
use crate::error::{Error, Problem};
use crate::gate::context::{Context, Judge, Mode};
use crate::gate::decide::{Facts, Sight};
use crate::gate::evidence::{Observed, Reached};
use crate::judgement::{Judgement, accessing};
use crate::report::Status;
use crate::validator::Call;

/// What a call takes along from each of its effects to the next, and past an approval.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Standing {
    pub(in crate::gate) tab: Tab,
    /// The rule whose `ask` a person answered before the call first ran. Only another, on an access, can ask again.
    pub(super) cleared_by: Option<String>,
}

/// Judges the call again by the history as it is now, and if it `goes_ahead`, charges it in the same step.
///
/// Other calls have run since its first verdict, and only now is it known what it reads, writes and sends.
pub(in crate::gate) fn charge(
    context: &Context,
    facts: &Facts,
    observed: &Observed,
    standing: &mut Standing,
    judgement: &mut Judgement,
    synced_from: Noted,
    mut goes_ahead: impl FnMut(&Selection, &Judgement) -> bool,
) -> Result<(), Error> {
    let (policy, names) = (&context.project().policy, &context.project().names);
    observed.as_request(|request| {
        context.with_history(Judge::Live, synced_from, |history| {
            let mut rules = policy.select(request, &history.without(&standing.tab, request.tool));
            standing.cleared_by.iter().for_each(|rule| rules.approve(rule));
            // Each request is judged once, before it is sent.
            let (verdict, touch) = policy.judge_selected(&rules, &Request { requests: &[], ..*request });
            // The planner may be told only of a path that it named.
            let named = touch.and_then(|touch| request.touches.get(touch)).and_then(|touch| {
                let path = facts.named.iter().find(|path| path.absolute.as_os_str() == touch.path)?;
                Some(accessing(touch.access, &names.display(&path.absolute)))
            });
            if !(standing.cleared_by.is_some() && verdict.effect == Effect::Ask && touch.is_none()) {
                judgement.overrule(verdict, || named.unwrap_or_else(|| "this call".into()));
            }
            match goes_ahead(&rules, judgement) {
                true => policy.note_running(request, history, &mut standing.tab),
                false => Noted::Nothing,
            }
        })
    })
}

impl Passage<'_> {
    /// [`charge`], for the call as a whole. However often it is admitted, it pays for each thing once.
    pub(in crate::gate) fn admit(&mut self, call: &Call, synced_from: Noted) {
        // A previewed plan goes on as if each held call had been approved.
        let is_preview = self.context.mode == Mode::Preview;
        let goes_ahead =
            |judgement: &Judgement| judgement.permits() || (is_preview && judgement.effect == Effect::Ask);
        let Self { context, judgement, facts, touched, observed, standing, .. } = self;
        if facts.uses_history && judgement.effect != Effect::Block {
            let observed = observed.insert(Observed::new(context, call, facts, touched));
            let charged =
                charge(context, facts, observed, standing, judgement, synced_from, |_, it| goes_ahead(it));
            if let Err(error) = charged {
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
            cut_short: ending.status.is_cut_short(),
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
