//! Judging the logged calls again under another policy. This is for authors: no call's verdict depends on it.
//!
//! Each call is also put to the policy that was in force. If that does not give the logged verdict, then the
//! verdict rested on something that the log lacks, and the call is reported as unknown rather than as changed.

pub(crate) mod log;
pub(crate) mod restrictions;
pub(crate) mod touches;

use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::Timestamp;
use paperclip_guardrails::{Effect, History, Policy, Request, Source, Stage, Verdict};
use serde::Serialize;
use serde_json::Value;

use crate::error::{Error, quoted};
use crate::gate::Inspection;
use crate::gate::evidence::note_sent;
use crate::gate::in_force::digest_of;
use crate::report::Status;
use log::{Entry, LoggedCall};
pub use restrictions::Loss;
use restrictions::Restrictions;
use touches::Gap;

const UNEXPLAINED: &str = "The logged verdict rested on something that the log does not hold, such as a file's \
    contents, a link, a result, or the order of calls made at once.";
const NEVER_RAN: &str = "It did not run to its end, so what else it would have touched or sent is not known.";
const MAY_BE_HIDDEN: &str =
    "The path that decides was not named, so a listing or a search would leave it out instead.";
const RESULT_UNKNOWN: &str = "A rule could withhold its result, and results are not logged.";
const SIZES_UNKNOWN: &str =
    "A budget counts bytes, and the log lacks the size of a file that this session wrote.";

/// Which of the logged calls to report on.
#[derive(Clone, Debug, Default)]
pub struct LogFilter {
    /// Only this session's.
    pub session: Option<String>,
    /// Only those from this time on. Earlier ones still count in their session's history.
    pub since: Option<Timestamp>,
}

/// How a policy's verdicts differ from the logged ones.
#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Replay {
    /// How many verdicts were compared. An approved call has a second, which counts only if it differs.
    pub judged: u64,
    /// Those that differ or may: the looser, the stricter and then the unknown, each oldest first.
    pub calls: Vec<Compared>,
    /// The rules that restricted or redacted in the calls' own policies, and that this one lacks, by id.
    pub lost: BTreeMap<String, Loss>,
    /// The calls that were not compared.
    pub left_out: LeftOut,
}

/// One call whose verdict differs, or may.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Compared {
    /// Which way it differs.
    pub change: Direction,
    /// Whether it is looser, or is unknown and could be.
    pub may_be_looser: bool,
    /// The index of its outcome in the log.
    pub record: u64,
    /// When it was made.
    pub time: Timestamp,
    /// Its session.
    pub session: String,
    /// Its tool.
    pub tool: String,
    /// Its arguments.
    pub args: Value,
    /// The logged verdict.
    pub was: Decided,
    /// The other policy's verdict, on what the log holds.
    pub now: Decided,
    /// The path that decided that, if one did.
    pub path: Option<String>,
    /// The method and URL of the request that decided that, if one did.
    pub request: Option<String>,
    /// What the log cannot tell, in sentences.
    pub doubts: Vec<String>,
}

/// How a verdict differs from the logged one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    /// It permits more.
    Looser,
    /// It permits less.
    Stricter,
    /// The log cannot tell.
    Unknown,
}

/// An effect, and the rule that decided it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Decided {
    /// The effect.
    pub verdict: Effect,
    /// The rule's id, if there was one.
    pub rule: Option<String>,
}

/// How many logged calls were passed over, by cause.
#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct LeftOut {
    /// Checks, and the calls of previewed plans.
    pub checks: u64,
    /// Blocks that no policy could lift.
    pub built_in: u64,
    /// Calls whose keys are not here.
    pub sealed: u64,
    /// Calls in other projects that share the state folder.
    pub other_projects: u64,
    /// Calls with no outcome.
    pub unfinished: u64,
}

impl Inspection {
    /// Judges the project's logged calls under `candidate`, as if it had always been in force.
    pub fn replay(&self, candidate: &[Source], filter: &LogFilter) -> Result<Replay, Error> {
        let policy = self.load(candidate)?;
        policy.check_against(&self.shapes())?;
        let restrictions = Restrictions::of(candidate)?;
        let logged = |sources: &[Source]| {
            let (policy, own) = (self.load(sources).ok()?, Restrictions::of(sources).ok()?);
            let (lost, withholds_less) = (own.lost_in(&restrictions), restrictions.withholds_more_than(&own));
            Some(Logged { policy, lost, withholds_less })
        };
        let candidate =
            Candidate { counts_bytes: policy.counts_bytes(), digest: digest_of(candidate), policy };
        let (mut in_force, mut sessions) = (HashMap::new(), HashMap::<String, Session>::new());
        let (mut replay, mut listed) = (Replay::default(), HashSet::new());
        replay.left_out = log::read(self, filter, |entry| match entry {
            Entry::Policy { digest, sources } => {
                in_force.extend(logged(&sources).map(|logged| (digest, logged)))
            }
            Entry::Call(call) => {
                let session = sessions.entry(call.observed.session.clone()).or_default();
                let logged = in_force.get(&call.policy);
                let compared = candidate.compare(&call, session, logged);
                if filter.reports(call.observed.now) && listed.insert(call.policy.clone()) {
                    replay.lost.extend(logged.iter().flat_map(|logged| logged.lost.clone()));
                }
                replay.add(&call, compared, filter);
            }
            Entry::Denial { .. } => {}
        })?;
        Ok(replay.sorted())
    }

    /// The disagreements that a shadow policy logged while it ran beside the live one.
    pub fn shadow_disagreements(&self, filter: &LogFilter) -> Result<Replay, Error> {
        let mut replay = Replay::default();
        replay.left_out = log::read(self, filter, |entry| {
            let Entry::Call(call) = entry else { return };
            let doubts = Vec::from_iter((!call.ran_through).then(|| NEVER_RAN.into()));
            let compared = call.shadow.clone().map(|now| Compared { doubts, ..Compared::new(&call, now) });
            replay.add(&call, compared, filter);
        })?;
        Ok(replay.sorted())
    }
}

impl Replay {
    /// How many calls differ in this way.
    pub fn count(&self, change: Direction) -> usize {
        self.calls.iter().filter(|call| call.change == change).count()
    }

    fn add(&mut self, call: &LoggedCall, compared: Option<Compared>, filter: &LogFilter) {
        if filter.reports(call.observed.now) {
            self.judged += u64::from(!call.approved || compared.is_some());
            self.calls.extend(compared);
        }
    }

    fn sorted(mut self) -> Self {
        self.calls.sort_by_key(|call| call.change);
        self
    }
}

impl LogFilter {
    fn reports(&self, time: Timestamp) -> bool {
        self.since.is_none_or(|since| time >= since)
    }
}

impl Compared {
    fn new(call: &LoggedCall, now: Decided) -> Self {
        Self {
            change: match now.verdict.cmp(&call.was.verdict) {
                std::cmp::Ordering::Less => Direction::Looser,
                std::cmp::Ordering::Equal => Direction::Unknown,
                std::cmp::Ordering::Greater => Direction::Stricter,
            },
            may_be_looser: now.verdict < call.was.verdict,
            record: call.record,
            time: call.observed.now,
            session: call.observed.session.clone(),
            tool: call.observed.tool.clone(),
            args: call.observed.args.clone(),
            was: call.was.clone(),
            now,
            path: None,
            request: None,
            doubts: Vec::new(),
        }
    }
}

impl From<Verdict<'_>> for Decided {
    fn from(verdict: Verdict) -> Self {
        Self { verdict: verdict.effect, rule: verdict.rule.map(str::to_owned) }
    }
}

struct Candidate {
    policy: Policy,
    digest: String,
    counts_bytes: bool,
}

/// A policy that was in force, and how it stands to the candidate.
struct Logged {
    policy: Policy,
    lost: BTreeMap<String, Loss>,
    withholds_less: bool,
}

#[derive(Default)]
struct Session {
    /// As it was, under the policies that were in force.
    real: History,
    /// As it would have been under the candidate.
    imagined: History,
    /// The held calls that the candidate would have held too, and so would have judged again.
    held: HashSet<String>,
    lacks_sizes: bool,
}

impl Candidate {
    /// Adds the call to the imagined history, and gives `None` if its verdict surely stands.
    fn compare(&self, call: &LoggedCall, session: &mut Session, logged: Option<&Logged>) -> Option<Compared> {
        let is_explained = logged.is_none_or(|logged| {
            call.observed.follow(&logged.policy, &mut session.real, call.reached()).0.effect
                == call.was.verdict
        });
        let loss = |rule: &String| match logged {
            Some(logged) => logged.lost.get(rule).copied(),
            None => (!self.policy.rule_ids().iter().any(|it| it.id == rule)).then_some(Loss::Removed),
        };
        if call.approved && !session.held.remove(&call.id) {
            return None;
        }
        session.lacks_sizes |= call.gaps.iter().any(|gap| matches!(gap, Gap::Size));
        call.observed.as_request(|request| {
            if !call.approved {
                self.policy.note(Stage::Seen, request, &mut session.imagined);
            }
            let (verdict, touch) = call.observed.judge(&self.policy, request, &session.imagined);
            let stopped_at = touch.and_then(|index| index.checked_sub(request.touches.len()));
            let was = call.was.verdict;
            // The live verdict of this very policy saw all that the log lacks.
            let is_settled = verdict.effect == Effect::Block || call.policy == self.digest;
            let is_screened = verdict.effect >= was && logged.is_some_and(|logged| !logged.withholds_less);
            let mut doubts =
                if is_settled { Vec::new() } else { self.doubts(call, request, session, is_screened) };
            let shows_a_result = verdict.effect <= was.min(Effect::Ask);
            let redactions = call.redacted.iter().filter(|_| shows_a_result);
            let lost: Vec<_> = redactions.filter_map(|rule| Some((rule, loss(rule)?))).collect();
            doubts.extend(lost.iter().map(|(rule, loss)| {
                format!("The rule {} redacted some of its result, and is {loss}.", quoted(rule))
            }));
            let is_unknown = !is_explained && (verdict.effect < was || call.policy == self.digest);
            let effect = if is_unknown { was } else { verdict.effect };
            self.note(call, request, effect, session);
            if let Some(count) = stopped_at.filter(|_| effect > Effect::Ask) {
                note_sent(&self.policy, request, count, &mut session.imagined);
            }
            if verdict.effect == was && doubts.is_empty() {
                return None;
            }

            let path = touch.and_then(|touch| request.touches.get(touch)).map(|touch| touch.path);
            let may_be_hidden =
                verdict.effect > was && path.is_some_and(|path| call.only_opened.contains(path));
            let never_ran = !call.ran_through && verdict.effect < was;
            let others = [(is_unknown, UNEXPLAINED), (never_ran, NEVER_RAN), (may_be_hidden, MAY_BE_HIDDEN)];
            doubts.extend(others.into_iter().filter(|(holds, _)| *holds).map(|(_, doubt)| doubt.into()));
            let mut compared =
                Compared { path: path.map(str::to_owned), doubts, ..Compared::new(call, verdict.into()) };
            let deciding = stopped_at.and_then(|index| request.requests.get(index));
            compared.request = deciding.map(|sent| format!("{} {}", sent.method, sent.url));
            if is_unknown {
                compared.change = Direction::Unknown;
                // Whatever the verdict rested on, the same rule would see it again.
                compared.may_be_looser &= call.policy != self.digest
                    && call.was.rule.as_ref().is_none_or(|rule| loss(rule).is_some());
            }
            compared.may_be_looser |= !lost.is_empty();
            if lost.iter().any(|(_, loss)| *loss == Loss::Removed) {
                compared.change = Direction::Looser;
            }
            Some(compared)
        })
    }

    /// A call that really ran is taken to be approved, and one that never did is taken to succeed.
    fn note(&self, call: &LoggedCall, request: &Request, effect: Effect, session: &mut Session) {
        let runs = match effect {
            Effect::Allow => call.status != Status::Skipped,
            Effect::Ask => call.took_effect(),
            Effect::DryRun | Effect::Block => false,
        };
        if runs {
            self.policy.note(Stage::Running, request, &mut session.imagined);
        }
        if runs && call.status != Status::Failed {
            self.policy.note(Stage::Done, &call.observed.deeds(request), &mut session.imagined);
        }
        if effect == Effect::Ask && call.status == Status::Pending {
            session.held.insert(call.id.clone());
        }
    }

    /// The gaps in the log that could matter to this policy. A result that `is_screened` has passed its rules.
    fn doubts(
        &self,
        call: &LoggedCall,
        request: &Request,
        session: &Session,
        is_screened: bool,
    ) -> Vec<String> {
        let rules = self.policy.select(request, &session.imagined);
        let writes = request.touches.iter().any(|touch| touch.written.is_some());
        let gaps = call.gaps.iter().filter_map(|gap| gap.doubt(&self.policy, &rules));
        let result = (!is_screened && self.policy.may_withhold(&rules)).then(|| RESULT_UNKNOWN.into());
        let sizes = (self.counts_bytes && session.lacks_sizes && writes).then(|| SIZES_UNKNOWN.into());
        gaps.take(touches::MOST_DOUBTS).chain(result).chain(sizes).collect()
    }
}
