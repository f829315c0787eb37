//! What a call has sent, so that a run after its approval sends none of it again, and sends what was approved once.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::judgement::Judgement;
use crate::network::message::HttpResult;

/// Bytes of responses that are kept for one call.
const MOST_KEPT: usize = 64 << 20;

#[derive(Default)]
pub(in crate::gate) struct Ledger {
    /// Once it is set, nothing more is sent.
    pub(in crate::gate) stop: Option<Stop>,
    /// The `ask` that a person has answered. It is kept apart, so that it holds nothing else.
    pub(in crate::gate) approved_as: Option<Judgement>,
    /// What the approver saw, if this run follows an approval.
    pub(in crate::gate) seen: Option<Seen>,
    sent: Vec<Sent>,
    /// What earlier runs sent, and this one has not asked for yet.
    earlier: Vec<Sent>,
}

#[derive(Clone, Copy)]
pub(in crate::gate) enum Stop {
    /// The request at this place in the call's list was neither sent nor blocked.
    Unsent(usize),
    /// The tool asked for something new, where an earlier run had sent something that changes things.
    MayRepeat,
}

pub(in crate::gate) struct Seen {
    /// The held request's digest, until it is sent.
    pub(in crate::gate) request: Option<String>,
    pub(in crate::gate) opened: BTreeSet<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::gate) struct Sent {
    digest: String,
    is_safe: bool,
    answer: Option<HttpResult>,
}

impl Ledger {
    pub(in crate::gate) fn follow(&mut self, earlier: Vec<Sent>, seen: Seen) {
        (self.earlier, self.seen) = (earlier, Some(seen));
    }

    /// For the next run.
    pub(in crate::gate) fn all_sent(&self) -> Vec<Sent> {
        [&self.sent[..], &self.earlier].concat()
    }

    /// Whether this run sent something that is meant to change things.
    pub(in crate::gate) fn took_effect(&self) -> bool {
        self.sent.iter().any(|sent| !sent.is_safe)
    }

    /// The answer that an earlier run got to the same request.
    pub(super) fn answer_again(&mut self, digest: &str) -> Option<HttpResult> {
        let index = self.earlier.iter().position(|sent| sent.digest == digest && sent.answer.is_some())?;
        self.sent.push_mut(self.earlier.remove(index)).answer.clone()
    }

    pub(super) fn use_approval(&mut self, digest: &str) -> bool {
        self.seen.as_mut().and_then(|seen| seen.request.take_if(|held| held == digest)).is_some()
    }

    /// A request that differs only by a time or a nonce would do the same thing twice.
    pub(super) fn stop_if_it_may_be_a_repeat(&mut self) {
        if self.earlier.iter().any(|sent| !sent.is_safe) {
            self.stop.get_or_insert(Stop::MayRepeat);
        }
    }

    /// The answer is kept only if the call `may_be_held`.
    pub(super) fn note_sent(&mut self, digest: &str, is_safe: bool, answer: &HttpResult, may_be_held: bool) {
        let kept = self.sent.iter().chain(&self.earlier).filter_map(|sent| sent.answer.as_ref());
        let bytes: usize = kept.chain([answer]).flatten().map(|response| response.body.len()).sum();
        let answer = (may_be_held && bytes <= MOST_KEPT).then(|| answer.clone());
        self.sent.push(Sent { digest: digest.to_owned(), is_safe, answer });
    }
}
