//! The order of one call's records, and what must come before its effects.

use serde::{Deserialize, Serialize};

use crate::skim::Skimmed;
use crate::tree::Hash;
use crate::{Breach, record};

/// The gate's own tool, which only tells how another call ended.
const WAIT_TOOL: &str = "wait_for_outcome";

/// A call that has not ended.
pub(super) struct Call {
    pub session: u64,
    pub author: u64,
    pub stage: Stage,
}

/// A `Hash` is that of the changes which the call was held with.
pub(super) enum Stage {
    Judged {
        permits: bool,
        asks: bool,
        has_token: bool,
        approved: Option<Hash>,
    },
    Waiting,
    Held {
        changes: Hash,
    },
    Approved {
        changes: Hash,
    },
    Denied,
    Undoing,
    Applying {
        intent: u64,
    },
    /// It, or its token, began in a segment that was pruned.
    Unknown,
}

impl Stage {
    /// Where a call stands after this record of it, unless it has ended.
    pub fn after(
        before: Option<Self>,
        index: u64,
        kind: &str,
        record: &Skimmed,
    ) -> Result<Option<Self>, Breach> {
        let applying = Self::Applying { intent: index };
        Ok(Some(match (before, kind) {
            (None, "verdict") if record.tool.is(WAIT_TOOL) && !record.tool_digest.is_present() => {
                Self::Waiting
            }
            (None, "verdict") => Self::judged(record, None),
            (Some(Self::Approved { changes }), "verdict") => Self::judged(record, Some(changes)),
            (None, "undo") => Self::Undoing,
            (None | Some(Self::Unknown), _) => return Err(Breach::NoVerdict),

            (Some(Self::Held { changes }), "approval") if record.approved.is_true() => {
                Self::Approved { changes }
            }
            (Some(Self::Held { .. }), "approval") => Self::Denied,

            (Some(Self::Undoing), "intent") => applying,
            (Some(judged @ Self::Judged { approved, .. }), "intent") => {
                judged.check_may_act(record)?;
                if approved.is_some() && approved != Some(changes_of(record)?) {
                    return Err(Breach::OtherChanges);
                }
                applying
            }

            (Some(Self::Judged { approved: None, .. }), "outcome") if record.status.is("pending") => {
                Self::Held { changes: changes_of(record)? }
            }
            (Some(judged @ Self::Judged { .. }), "outcome") if record.status.is("done") => {
                return judged.check_may_act(record).map(|()| None);
            }
            (Some(Self::Denied), "outcome") if !record.status.is("done") => return Ok(None),
            (
                Some(Self::Judged { .. } | Self::Waiting | Self::Undoing | Self::Applying { .. }),
                "outcome",
            ) => {
                return Ok(None);
            }

            (Some(Self::Held { .. } | Self::Denied), "verdict" | "intent" | "outcome") => {
                return Err(Breach::NoApproval);
            }
            _ => return Err(Breach::OutOfOrder),
        }))
    }

    /// The same for a call whose earlier records are gone.
    pub fn after_pruned(index: u64, kind: &str, record: &Skimmed) -> Option<Self> {
        match kind {
            "intent" => Some(Self::Applying { intent: index }),
            "outcome" if !record.status.is("pending") => None,
            _ => Some(Self::Unknown),
        }
    }

    /// An approved call ran under its first verdict's token, and a function of the embedder's needs none.
    fn judged(verdict: &Skimmed, approved: Option<Hash>) -> Self {
        let has_token =
            verdict.call_token.is_present() || !verdict.tool_digest.is_present() || approved.is_some();
        let (permits, asks) = effect_of(verdict);
        Self::Judged { permits, asks, has_token, approved }
    }

    /// Both the verdict and the record of the effect state one, and the stricter counts.
    fn check_may_act(&self, effect: &Skimmed) -> Result<(), Breach> {
        let (still_permits, now_asks) = effect_of(effect);
        match *self {
            Self::Judged { permits: true, asks, has_token, approved } if still_permits => match approved {
                None if asks || now_asks => Err(Breach::NoApproval),
                _ if has_token => Ok(()),
                _ => Err(Breach::NoToken),
            },
            _ => Err(Breach::NotPermitted),
        }
    }
}

/// Whether a record's effect can permit anything, and whether only with an approval.
fn effect_of(record: &Skimmed) -> (bool, bool) {
    let asks = record.effect.is("ask");
    (asks || record.effect.is("allow"), asks)
}

/// Leaves out each change's rules, which an edit of the policy may alter while the call is held.
fn changes_of(record: &Skimmed) -> Result<Hash, Breach> {
    #[derive(Serialize, Deserialize)]
    struct Change {
        op: String,
        path: String,
        to: Option<String>,
        before: Option<String>,
        after: Option<String>,
    }
    let changes =
        if record.changes.is_present() { record.changes.parse() } else { Some(Vec::<Change>::new()) };
    Ok(Hash::of(&changes.and_then(|changes| record::to_json(&changes).ok()).ok_or(Breach::OtherChanges)?))
}
