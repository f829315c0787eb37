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

pub(super) enum Stage {
    Judged(Judged),
    Waiting,
    Held(Shown),
    Approved(Shown),
    Denied,
    Undoing,
    Applying {
        intent: u64,
    },
    /// It, or its token, began in a segment that was pruned.
    Unknown,
}

/// What a call's latest verdict allows.
pub(super) struct Judged {
    permits: bool,
    asks: bool,
    /// Whether a call token was minted, so that the tool runs under this verdict.
    runs: bool,
    is_function: bool,
    approved: Option<Shown>,
}

/// What a call was held with, and so what its approval covers.
pub(super) struct Shown {
    changes: Hash,
    /// The digest of a request, until that is sent.
    request: Option<Box<str>>,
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
            (None, "verdict") => Self::Judged(Judged::by(record, None)),
            (Some(Self::Approved(shown)), "verdict") => Self::Judged(Judged::by(record, Some(shown))),
            (None, "undo") => Self::Undoing,
            (None | Some(Self::Unknown), _) => return Err(Breach::NoVerdict),

            (Some(Self::Held(shown)), "approval") if record.approved.is_true() => Self::Approved(shown),
            (Some(Self::Held(_)), "approval") => Self::Denied,

            (Some(Self::Judged(judged)), "request") => Self::Judged(judged.send(record)?),
            (Some(Self::Undoing), "intent") => applying,
            (Some(Self::Judged(judged)), "intent") => judged.check_may_apply(record).map(|()| applying)?,

            (Some(Self::Judged(Judged { approved: None, .. })), "outcome") if record.status.is("pending") => {
                Self::Held(Shown {
                    changes: changes_of(record)?,
                    request: record.awaits.text().map(Into::into),
                })
            }
            (Some(Self::Judged(judged)), "outcome") if record.status.is("done") => {
                return judged.check_may_act(record).map(|()| None);
            }
            (Some(Self::Denied), "outcome") if !record.status.is("done") => return Ok(None),
            (Some(Self::Judged(_) | Self::Waiting | Self::Undoing | Self::Applying { .. }), "outcome") => {
                return Ok(None);
            }

            (Some(Self::Held(_) | Self::Denied), "verdict" | "request" | "intent" | "outcome") => {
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
}

impl Judged {
    fn by(verdict: &Skimmed, approved: Option<Shown>) -> Self {
        let (permits, asks) = effect_of(verdict);
        let (runs, is_function) = (verdict.call_token.is_present(), !verdict.tool_digest.is_present());
        Self { permits, asks, runs, is_function, approved }
    }

    /// Both the verdict and the record of the effect state one, and the stricter counts.
    fn check_may_act(&self, effect: &Skimmed) -> Result<(), Breach> {
        let (still_permits, now_asks) = effect_of(effect);
        match self.approved {
            _ if !(self.permits && still_permits) => Err(Breach::NotPermitted),
            None if self.asks || now_asks => Err(Breach::NoApproval),
            None if !self.runs && !self.is_function => Err(Breach::NoToken),
            // An approved call may have run under its first verdict's token.
            _ => Ok(()),
        }
    }

    /// A call that was held with no changes, and ran after its approval, may apply what needs no approval.
    fn check_may_apply(&self, intent: &Skimmed) -> Result<(), Breach> {
        self.check_may_act(intent)?;
        let Some(Shown { changes: held, .. }) = self.approved else { return Ok(()) };
        let ran_afresh = self.runs && intent.effect.is("allow") && held == changes_of(&Skimmed::default())?;
        if ran_afresh || held == changes_of(intent)? { Ok(()) } else { Err(Breach::OtherChanges) }
    }

    fn send(mut self, request: &Skimmed) -> Result<Self, Breach> {
        self.check_may_act(request)?;
        let held = self.approved.as_mut().and_then(|shown| shown.request.take_if(|it| request.digest.is(it)));
        match held {
            _ if !self.runs => Err(Breach::NoToken),
            None if request.effect.is("ask") => Err(Breach::OtherRequest),
            _ => Ok(self),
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
