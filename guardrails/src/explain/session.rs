//! What a session's earlier calls mean for a rule.

use super::Case;
use crate::Effect;
use crate::rule::Rule;
use crate::session::{Budget, describe};

#[derive(Clone, Copy)]
pub(super) enum SessionField<'p> {
    Restricting(&'p Rule),
    Unlocking(&'p Rule),
    Repeats(u32),
    Budget(&'p Budget),
}

impl<'p> SessionField<'p> {
    pub fn of(rule: &'p Rule) -> impl Iterator<Item = Self> {
        let each = rule.session.iter().flat_map(|fields| {
            [
                fields.restricting.as_ref().map(Self::Restricting),
                fields.unlocking.as_ref().map(Self::Unlocking),
                fields.repeats.map(Self::Repeats),
                fields.budget.as_ref().map(Self::Budget),
            ]
        });
        each.flatten()
    }

    pub fn matches(self, rule: &Rule, case: &Case) -> bool {
        let memory = case.history.memory(rule);
        match self {
            Self::Restricting(_) | Self::Unlocking(_) if follows_itself(rule, case) => true,
            Self::Restricting(_) => memory.is_some_and(|memory| memory.restricted),
            Self::Unlocking(_) => {
                memory.is_some_and(|memory| memory.unlocked) == (rule.effect == Effect::Allow)
            }
            Self::Repeats(most) => case.history.repeats_more_than(most, case.request),
            Self::Budget(budget) => budget.is_exceeded(
                memory.map(|memory| &memory.spent),
                rule,
                case.request,
                &case.policy.anchors,
            ),
        }
    }

    /// The field's name, and the reason.
    pub fn why(self, rule: &Rule, matched: bool, case: &Case) -> (String, String) {
        let has = |so| if so { "has" } else { "has not" };
        let (name, why) = match self {
            Self::Restricting(_) if follows_itself(rule, case) => (
                "after",
                "this call itself reads or fetches what it names, which counts as coming first".into(),
            ),
            Self::Unlocking(call) if follows_itself(rule, case) => (
                "until",
                format!("{} cannot come between this call's reading and the rest of it", describe(call)),
            ),
            Self::Restricting(call) => ("after", format!("{} {} run", describe(call), has(matched))),
            Self::Unlocking(call) => {
                let allows = rule.effect == Effect::Allow;
                let why = format!("{} {} succeeded", describe(call), has(matched == allows));
                (if allows { "after" } else { "until" }, why)
            }
            Self::Repeats(most) => {
                ("repeats", format!("this call {} been made more than {most} times in a row", has(matched)))
            }
            Self::Budget(budget) => {
                let spent = case.history.memory(rule).map(|memory| &memory.spent);
                let usage = budget.usage(spent, rule, case.request, &case.policy.anchors).into_iter().map(
                    |(measure, total, cost)| {
                        let cost = cost.map_or("a doubtful amount".into(), |cost| cost.to_string());
                        format!("{measure}: {total} used, and this call adds {cost}")
                    },
                );
                let stands = if matched { "over" } else { "within" };
                (
                    "budget",
                    format!("{stands} {} ({})", budget.description, usage.collect::<Vec<_>>().join("; ")),
                )
            }
        };
        let is_limit =
            matched && rule.is_lenient_limit() && matches!(self, Self::Repeats(_) | Self::Budget(_));
        (name.into(), if is_limit { why + ", which restricts only what another rule permits" } else { why })
    }
}

fn follows_itself(rule: &Rule, case: &Case) -> bool {
    let Case { request, history, policy, .. } = *case;
    rule.session.as_ref().is_some_and(|fields| fields.follows_itself(rule, request, history, &policy.anchors))
}
