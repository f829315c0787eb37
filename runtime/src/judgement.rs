//! The strictest verdict that a call has met so far, and the sentence that explains it.

use paperclip_guardrails::{Access, Effect, Verdict};

use crate::error::{Problem, quoted};
use crate::files::scope::writes;

pub(crate) struct Judgement {
    pub(crate) effect: Effect,
    pub(crate) rule: Option<String>,
    /// The rule's own reason, or that of a block which needs no rule.
    note: Option<String>,
    /// Such as "reading `a.txt`". None while the verdict is that on the call as a whole.
    subject: Option<String>,
    /// Set when the call is blocked for a reason other than the policy.
    refusal: Option<Problem>,
    /// Set once a person has said yes to what an `ask` held.
    pub(crate) approved: bool,
}

impl Judgement {
    pub(crate) fn new(verdict: Verdict) -> Self {
        let (rule, note) = (verdict.rule.map(str::to_owned), verdict.reason.map(str::to_owned));
        Self { effect: verdict.effect, rule, note, subject: None, refusal: None, approved: false }
    }

    /// One on a part of a call, such as "the request …".
    pub(crate) fn on(verdict: Verdict, subject: String) -> Self {
        Self { subject: Some(subject), ..Self::new(verdict) }
    }

    pub(crate) fn refusal(problem: &Problem) -> Self {
        Self {
            refusal: Some(problem.clone()),
            ..Self::new(Verdict { effect: Effect::Block, rule: None, reason: None })
        }
    }

    /// Whether the call may take effect and show its result.
    pub(crate) fn permits(&self) -> bool {
        self.effect == Effect::Allow || (self.effect == Effect::Ask && self.approved)
    }

    /// Whether it is a block that no policy could lift.
    pub(crate) fn is_built_in(&self) -> bool {
        self.refusal.is_some() || (self.rule.is_none() && self.note.is_some())
    }

    pub(crate) fn as_problem(&self) -> Problem {
        self.refusal.clone().unwrap_or_else(|| Problem::new("blocked", self.reason()))
    }

    /// Takes on a stricter verdict. Of equal ones, the first on a path says more than that on the call.
    pub(crate) fn tighten(&mut self, verdict: Verdict, subject: impl FnOnce() -> String) {
        if self.yields_to(verdict.effect) {
            let subject = if verdict.effect == Effect::Allow { String::new() } else { subject() };
            *self = Self { subject: Some(subject), approved: self.approved, ..Self::new(verdict) };
        }
    }

    /// As [`tighten`](Self::tighten), with the judgement on a part of the call.
    pub(crate) fn absorb(&mut self, part: Self) {
        if self.yields_to(part.effect) {
            *self = Self { approved: self.approved, ..part };
        }
    }

    fn yields_to(&self, effect: Effect) -> bool {
        effect > self.effect || (effect == self.effect && self.subject.is_none() && effect != Effect::Block)
    }

    /// Takes on a verdict on the call as a whole, if that is stricter.
    pub(crate) fn overrule(&mut self, verdict: Verdict, subject: impl FnOnce() -> String) {
        if verdict.effect > self.effect {
            self.tighten(verdict, subject);
        }
    }

    /// A sentence that a model can act on.
    pub(crate) fn reason(&self) -> String {
        if let Some(refusal) = &self.refusal {
            return refusal.message.clone();
        }
        let subject = self.subject.as_deref().unwrap_or("this call");
        let rule = self.rule.as_deref().unwrap_or_default();
        let mut reason = match (self.effect, &self.rule, &self.note) {
            (Effect::Allow, ..) => format!("Rule `{rule}` allows this call."),
            (Effect::Ask, ..) if self.approved => {
                return format!("Rule `{rule}` asked, and a person approved.");
            }
            (Effect::Ask, ..) => format!("Rule `{rule}` asks a person to approve {subject}."),
            (Effect::DryRun, ..) => format!("Rule `{rule}` makes {subject} a dry run."),
            (Effect::Block, Some(_), _) => format!("Rule `{rule}` blocks {subject}."),
            (Effect::Block, None, Some(_)) => format!("Paperclip blocks {subject}."),
            (Effect::Block, None, None) => format!("No rule permits {subject}."),
        };
        match &self.note {
            Some(note) => reason.extend([" ", note.trim_end()]),
            None if self.effect == Effect::Block => reason.push_str(" If the task needs it, ask the user."),
            None => {}
        }
        reason
    }
}

/// Such as "reading `a.txt`".
pub(crate) fn accessing(access: Access, path: &str) -> String {
    format!("{} {}", if writes(access) { "changing" } else { "reading" }, quoted(path))
}

/// The same for where a link leads, which the planner is not told.
pub(crate) fn accessing_target(access: Access, path: &str) -> String {
    format!("{}, given where it leads", accessing(access, path))
}
