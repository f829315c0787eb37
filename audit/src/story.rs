//! Checks that the records tell a story which a working gate could have written. It needs no session's keys.

mod call;
mod tokens;

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::Serialize;

use self::call::{Call, Stage};
use self::tokens::Tokens;
use crate::index::calls::Table;
use crate::skim::{self, Skimmed};
use crate::snapshot::Snapshot;
use crate::{Fault, FaultKind, segment};

const MOST_LISTED: usize = 100;

/// What a log's records add up to.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Story {
    /// How many calls were judged.
    pub calls: u64,
    /// How many calls and undos set out to change files.
    pub intents: u64,
    /// How many HTTP requests calls set out to send.
    pub requests: u64,
    /// How many held calls a person answered.
    pub answers: u64,
    /// How many calls the operator set out to undo. That needs no verdict.
    pub undos: u64,
    /// How many sessions were erased.
    pub erasures: u64,
    /// For each policy's digest, the index of the first record that holds its text.
    pub policies: BTreeMap<String, u64>,
    /// The indexes of the intents that have no outcome yet: under way, or interrupted and awaiting recovery.
    pub applying: Vec<u64>,
    /// How many other calls have no outcome: under way, or their process was killed. Held calls are not counted.
    pub unfinished: u64,
    /// How many records refer to others that were pruned, and so could not be checked against them.
    pub resting_on_pruned: u64,
    /// The indexes of the intents among those, up to a hundred.
    pub unchecked_intents: Vec<u64>,
    /// The time that the first record states, of those after the last pruned segment.
    pub first_time: String,
    /// The time that the last record states.
    pub last_time: String,
    /// What later records could still put right, so that it is a fault only if these are the whole log.
    #[serde(skip)]
    pub(crate) unsettled: Option<Fault>,
}

/// How a record breaks the story.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Breach {
    /// A verdict names a policy whose text is in no earlier record.
    #[error("the log does not hold the policy that it was judged under")]
    NoPolicy,
    /// A policy's sealed text does not have the digest that its record states.
    #[error("the policy that it holds is not the one that it names")]
    OtherPolicy,
    /// A call lacks its session token, or a sandboxed tool had an effect without a call token.
    #[error("its call has no token before it")]
    NoToken,
    /// A call has an effect or an answer, and no verdict before it.
    #[error("its call has no verdict before it")]
    NoVerdict,
    /// A call had an effect that its verdict did not permit.
    #[error("its call's verdict does not permit it")]
    NotPermitted,
    /// A call that needed an approval had an effect without one.
    #[error("its call needed an approval, and has none before it")]
    NoApproval,
    /// The changes that were applied are not those that were held and approved.
    #[error("its changes are not those that were approved")]
    OtherChanges,
    /// A request that needed an approval is not the one that was held, or was sent twice.
    #[error("its request is not the one that was approved")]
    OtherRequest,
    /// An intent has no outcome, though its session went on to another.
    #[error(
        "it has no outcome, and its session has changed files since; if that was in another workspace, run Paperclip in this call's"
    )]
    NoOutcome,
    /// A record cannot follow those that its call has already, or is by another caller or session.
    #[error("it does not follow from its call's earlier records")]
    OutOfOrder,
}

pub(crate) fn check(snapshot: &Snapshot) -> Result<Story, Fault> {
    let (mut teller, mut last_pruned) = (Teller::default(), None);
    for (number, opened) in snapshot.segments().enumerate() {
        let ((segment, end), mut table) = (opened?, Table::default());
        if segment.is_pruned {
            teller.forget_calls();
            last_pruned = Some((segment.first, snapshot.firsts.get(number + 1).copied().unwrap_or(u64::MAX)));
        }
        skim::each_record(&snapshot.log, &segment, end, |index, record| {
            if !record.has_time() || (segment.is_pruned && record.policy_stated().is_none()) {
                return Err(FaultKind::Malformed);
            }
            table.add(index, record);
            teller.take(index, record, segment.is_pruned).map_err(FaultKind::Story)
        })?;
        // Readers look at no other table.
        if !segment.is_pruned && number < snapshot.closed().len() {
            table.check(&snapshot.log, segment.first)?;
        }
    }
    let unrecorded = last_pruned.filter(|(_, end)| *end > teller.may_prune_before);
    let unrecorded = unrecorded
        .map(|(first, _)| Fault::in_file(segment::pruned_name(first), FaultKind::UnrecordedPruning));
    let overtaken = teller.count_unfinished().map(|index| {
        let first = snapshot.onwards(index).first().copied().unwrap_or_default();
        segment::fault_at(first, index, FaultKind::Story(Breach::NoOutcome))
    });
    Ok(Story { unsettled: unrecorded.or(overtaken), ..teller.story })
}

/// Its memory grows with the calls that have not ended, and by eight bytes for each token.
#[derive(Default)]
struct Teller {
    story: Story,
    tokens: Tokens,
    calls: HashMap<Box<str>, Call>,
    /// The index of each session's latest intent.
    latest_intents: HashMap<u64, u64>,
    follows_pruning: bool,
    may_prune_before: u64,
}

impl Teller {
    fn take(&mut self, index: u64, record: &Skimmed, is_pruned: bool) -> Result<(), Breach> {
        let kind = record.kind.text().unwrap_or_default();
        match &*kind {
            "start" | "reload" => {
                if let Some(digest) =
                    record.policy_stated().filter(|it| !self.story.policies.contains_key(&**it))
                {
                    self.story.policies.insert(digest.into_owned(), index);
                }
            }
            "token" => self.tokens.add(record.id, record),
            "retention" => {
                self.may_prune_before = self.may_prune_before.max(record.before.parse().unwrap_or(0))
            }
            "erase" => self.story.erasures += 1,
            "recovery" => {
                let ended = record.call.text().and_then(|id| self.calls.remove(&*id));
                if ended.is_some_and(|call| call.author != self.tokens.session_and_author(record)[1]) {
                    return Err(Breach::OutOfOrder);
                }
            }
            "verdict" | "undo" | "approval" | "request" | "intent" | "outcome" => {
                self.step(index, &kind, record)?
            }
            _ => {}
        }
        record.time.text().as_deref().unwrap_or_default().clone_into(&mut self.story.last_time);
        if self.story.first_time.is_empty() && !is_pruned {
            self.story.first_time.clone_from(&self.story.last_time);
        }
        Ok(())
    }

    fn step(&mut self, index: u64, kind: &str, record: &Skimmed) -> Result<(), Breach> {
        let id = record.call.text().ok_or(Breach::OutOfOrder)?;
        let (id, before) =
            self.calls.remove_entry(&*id).map_or_else(|| (id.into(), None), |(id, it)| (id, Some(it)));
        let [session, author] = self.tokens.session_and_author(record);
        if before.as_ref().is_some_and(|before| before.author != author) {
            return Err(Breach::OutOfOrder);
        }
        let has_token = kind != "verdict" || self.tokens.has(record.session_token, record);
        match kind {
            "verdict" => {
                record
                    .policy
                    .text()
                    .filter(|it| self.story.policies.contains_key(&**it))
                    .ok_or(Breach::NoPolicy)?;
                self.story.calls += u64::from(before.is_none());
            }
            "undo" => self.story.undos += 1,
            "approval" => self.story.answers += 1,
            "request" => self.story.requests += 1,
            "intent" => {
                self.story.intents += 1;
                self.latest_intents.insert(session, index);
            }
            _ => {}
        }
        let stage = match has_token {
            true => Stage::after(before.map(|before| before.stage), index, kind, record),
            false => Err(Breach::NoToken),
        };
        let stage = match stage {
            Err(breach) if self.follows_pruning && (breach == Breach::NoVerdict || !has_token) => {
                self.story.resting_on_pruned += 1;
                if kind == "intent" && self.story.unchecked_intents.len() < MOST_LISTED {
                    self.story.unchecked_intents.push(index);
                }
                Stage::after_pruned(index, kind, record)
            }
            stage => stage?,
        };
        self.calls.extend(stage.map(|stage| (id, Call { session, author, stage })));
        Ok(())
    }

    /// Their later records may be among those that were pruned.
    fn forget_calls(&mut self) {
        self.calls.clear();
        self.story.first_time.clear();
        self.follows_pruning = true;
    }

    /// Gives the index of the first intent that should have an outcome by now.
    fn count_unfinished(&mut self) -> Option<u64> {
        let mut applying = Vec::new();
        for Call { session, stage, .. } in self.calls.values() {
            match stage {
                Stage::Applying { intent } => {
                    applying.push((*intent, self.latest_intents.get(session) != Some(intent)))
                }
                Stage::Held(_) | Stage::Unknown => {}
                _ => self.story.unfinished += 1,
            }
        }
        applying.sort_unstable();
        self.story.applying = applying.iter().map(|(intent, _)| *intent).collect();
        // Recovery comes before any other change to a workspace, and is recorded.
        applying.into_iter().find_map(|(intent, is_overtaken)| is_overtaken.then_some(intent))
    }
}
