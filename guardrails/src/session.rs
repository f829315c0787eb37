//! The fields of a rule that depend on earlier calls: `budget`, `repeats`, `after` and `until`.

mod amount;
mod budget;
mod history;
mod tab;

use std::sync::Arc;

use serde_saphyr::Spanned;

use crate::error::Fault;
use crate::names::Names;
use crate::rule::Rule;
use crate::syntax::{EarlierSyntax, EffectSyntax, RuleSyntax};
use crate::{Access, Anchors, Effect, Field, Request, Source, Touch};
pub(crate) use budget::Budget;
pub use budget::parse_duration;
pub(crate) use history::Watchers;
pub use history::{History, Noted, Stage};
pub use tab::Tab;

#[derive(Debug)]
pub(crate) struct SessionFields {
    pub budget: Option<Budget>,
    pub repeats: Option<u32>,
    /// The `after` of a restricting rule, as a block that matches the earlier call.
    pub restricting: Option<Rule>,
    /// `until`, or the `after` of an `allow`, as an `allow` that matches the earlier call.
    pub unlocking: Option<Rule>,
}

impl SessionFields {
    /// Takes the session fields out of `written`, if it has any.
    pub fn compile(
        written: &mut RuleSyntax,
        source: &Arc<Source>,
        names: &Names,
    ) -> Result<Option<Box<SessionFields>>, Fault> {
        if written.session_field().is_none() {
            return Ok(None);
        }
        let (after, until) = (written.after.0.take(), written.until.0.take());
        let (restricting, unlocking) =
            if written.effect.value == EffectSyntax::Allow { (None, after) } else { (after, until) };
        let earlier = |call: Option<Spanned<Box<EarlierSyntax>>>, effect| {
            call.map(|call| Rule::build(as_rule(call, &written.id, effect)?, source, names)).transpose()
        };
        if let Some(zero) = written.repeats.0.as_ref().filter(|repeats| repeats.value == 0) {
            return Err(Fault::at(
                zero,
                "`repeats: 0` would match every call; write how many in a row may run",
            ));
        }
        Ok(Some(Box::new(SessionFields {
            restricting: earlier(restricting, EffectSyntax::Block)?,
            unlocking: earlier(unlocking, EffectSyntax::Allow)?,
            budget: written.budget.0.take().map(Budget::compile).transpose()?,
            repeats: written.repeats.0.as_ref().map(|repeats| repeats.value),
        })))
    }

    /// The calls that `after` and `until` describe.
    pub fn earlier_calls(&self) -> impl Iterator<Item = &Rule> {
        self.restricting.iter().chain(&self.unlocking)
    }

    /// What a rule with no `reason` tells the planner.
    pub fn reason(&self, effect: Effect) -> Option<String> {
        let sentences = [
            self.restricting.as_ref().map(|call| format!("It applies after {}.", describe(call))),
            self.unlocking.as_ref().map(|call| format!("It applies until {} has succeeded.", describe(call))),
            self.repeats.map(|most| format!("The same call may be made only {most} times in a row.")),
            self.budget.as_ref().map(|budget| format!("Its budget of {} is spent.", budget.description)),
        ];
        (effect != Effect::Allow).then(|| sentences.into_iter().flatten().collect::<Vec<_>>().join(" "))
    }

    /// Whether all these fields match the call.
    pub fn matches(&self, rule: &Rule, request: &Request, history: &History, anchors: &Anchors) -> bool {
        self.is_in_force(rule, request, history, anchors)
            && self.budget.as_ref().is_none_or(|budget| {
                budget.is_exceeded(history.memory(rule).map(|memory| &memory.spent), rule, request, anchors)
            })
    }

    /// Whether all but the budget match the call.
    fn is_in_force(&self, rule: &Rule, request: &Request, history: &History, anchors: &Anchors) -> bool {
        let (restricted, unlocked) = if self.follows_itself(rule, request, history, anchors) {
            (true, false)
        } else {
            history.memory(rule).map_or((false, false), |memory| (memory.restricted, memory.unlocked))
        };
        (self.restricting.is_none() || restricted)
            && (self.unlocking.is_none() || unlocked == (rule.effect == Effect::Allow))
            && self.repeats.is_none_or(|most| history.repeats_more_than(most, request))
    }

    /// Whether the call itself reads or fetches what `after` names, and then writes or sends, as a move does.
    /// A rule that could be on the reading alone is left out, as it would stop the first read.
    pub fn follows_itself(
        &self,
        rule: &Rule,
        request: &Request,
        history: &History,
        anchors: &Anchors,
    ) -> bool {
        let Some(after) = self.restricting.as_ref().filter(|_| rule.read.is_none()) else { return false };
        let is_on_what_follows =
            rule.needs_access() || (after.tools.is_every_tool() && rule.tools.singles_out(request.tool));
        let reads_it = |touch: &Touch| touch.access == Access::Read && after.concerns(touch, anchors);
        let has_read = after.read.is_some() && is_on_what_follows && request.touches.iter().any(reads_it);
        let mut requests = request.requests.iter();
        let has_fetched = requests.any(|sent| after.concerns_request(sent))
            && (requests.any(|later| rule.concerns_request(later))
                || (rule.write.is_some()
                    && request.touches.iter().any(|touch| rule.concerns(touch, anchors))));
        (has_read || has_fetched)
            && after.tools.covers(request.tool)
            && after.accepts(request, history, anchors).unwrap_or(true)
    }
}

fn as_rule(
    call: Spanned<Box<EarlierSyntax>>,
    id: &Spanned<String>,
    effect: EffectSyntax,
) -> Result<RuleSyntax, Fault> {
    let effect = Spanned::new(effect, call.referenced, call.defined);
    let EarlierSyntax { tools, args, read, write, http, when } = *call.value;
    let has_access = read.0.is_some() || write.0.is_some() || http.0.is_some();
    if tools.0.is_none() && args.0.is_none() && !has_access && when.0.is_none() {
        return Err(Fault::at(
            &effect,
            "this describes no call; add `tools`, `args`, `read`, `write`, `http` or `when`",
        ));
    }
    Ok(RuleSyntax {
        id: id.clone(),
        effect,
        tools,
        args,
        read,
        write,
        http,
        when,
        content: Field(None),
        result: Field(None),
        budget: Field(None),
        repeats: Field(None),
        after: Field(None),
        until: Field(None),
        reason: Field(None),
    })
}

/// Names the tools, which a planner can act on, and never the paths, which may be hidden from it.
pub(crate) fn describe(call: &Rule) -> String {
    let is_plain = call.tools.lists.is_empty() && call.tools.entries.iter().all(|entry| !entry.excludes);
    let tools: Vec<_> = call.tools.entries.iter().map(|entry| format!("`{}`", entry.text.value)).collect();
    let is_any_call = call.args.is_empty() && call.when.is_none() && !call.needs_access();
    match (is_plain && !tools.is_empty(), is_any_call) {
        (true, true) => format!("a call of {}", tools.join(" or ")),
        (true, false) => format!("a certain call of {}", tools.join(" or ")),
        (false, _) => "a certain other call".into(),
    }
}
