//! What one call has added to its session's history, for a call that is judged again after it has been charged.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::amount::Amount;

/// With it a call is charged once however many requests it sends, and never counts as earlier than itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tab {
    pub(super) is_counted: bool,
    /// By rule, and then by measure.
    pub(super) charged: BTreeMap<String, BTreeMap<String, Amount>>,
    /// The rules whose `after` it met, each with whether it was restricted and unlocked before.
    pub(super) marked: BTreeMap<String, (bool, bool)>,
}

impl super::History {
    /// The history as it would be without the call of `tool` that has run up `tab`.
    pub fn without(&self, tab: &Tab, tool: &str) -> Cow<'_, Self> {
        let mut history = Cow::Borrowed(self);
        if tab.is_counted {
            history.to_mut().calls.entry(tool.into()).and_modify(|calls| *calls = calls.saturating_sub(1));
        }
        for (rule, amounts) in &tab.charged {
            history.to_mut().rules.entry(rule.clone()).and_modify(|memory| memory.spent.refund(amounts));
        }
        for (rule, before) in &tab.marked {
            let restore = |it: &mut super::history::Memory| (it.restricted, it.unlocked) = *before;
            history.to_mut().rules.entry(rule.clone()).and_modify(restore);
        }
        history
    }
}
