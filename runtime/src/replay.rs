//! Judging the logged calls again under another policy. This is for authors: no call's verdict depends on it.
//!
//! Each call is also put to the policy that was in force. If that does not give the logged verdict, then the
//! verdict rested on something that the log lacks, and the call is reported as unknown rather than as changed.

pub(crate) mod log;
pub(crate) mod touches;

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use paperclip_guardrails::{Effect, History, Policy, Request, Source, Stage, Verdict};
use serde::Serialize;
use serde_json::Value;

use crate::error::Error;
use crate::gate::Inspection;
use crate::gate::in_force::digest_of;
use crate::report::Status;
use log::{Entry, LoggedCall};
use touches::Gap;

const UNEXPLAINED: &str = "The logged verdict rested on something that the log does not hold, such as a file's \
    contents, a link, a result, or the order of calls made at once.";
const NEVER_RAN: &str = "It did not run to its end, so what else it would have touched is not known.";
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
    /// The calls that were not compared.
    pub left_out: LeftOut,
}

/// One call whose verdict differs, or may.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Compared {
    /// Which way it differs.
    pub change: Direction,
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
        let candidate =
            Candidate { counts_bytes: policy.counts_bytes(), digest: digest_of(candidate), policy };
        let (mut in_force, mut sessions) = (HashMap::new(), HashMap::<String, Session>::new());
        let mut replay = Replay::default();
        replay.left_out = log::read(self, filter, |entry| match entry {
            Entry::Policy { digest, sources } => {
                in_force.extend(self.load(&sources).ok().map(|policy| (digest, policy)))
            }
            Entry::Call(call) => {
                let session = sessions.entry(call.observed.session.clone()).or_default();
                let is_explained = in_force.get(&call.policy).is_none_or(|policy| {
                    call.observed.follow(policy, &mut session.real, &call.stages()).0.effect
                        == call.was.verdict
                });
                let compared = candidate.compare(&call, session, is_explained);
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
            record: call.record,
            time: call.observed.now,
            session: call.observed.session.clone(),
            tool: call.observed.tool.clone(),
            args: call.observed.args.clone(),
            was: call.was.clone(),
            now,
            path: None,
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
    fn compare(&self, call: &LoggedCall, session: &mut Session, is_explained: bool) -> Option<Compared> {
        if call.approved && !session.held.remove(&call.id) {
            return None;
        }
        session.lacks_sizes |= call.gaps.iter().any(|gap| matches!(gap, Gap::Size));
        call.observed.as_request(|request| {
            if !call.approved {
                self.policy.note(Stage::Seen, request, &mut session.imagined);
            }
            let (verdict, touch) = self.policy.judge(request, &session.imagined);
            let was = call.was.verdict;
            // The live verdict of this very policy saw all that the log lacks.
            let is_settled = verdict.effect == Effect::Block || call.policy == self.digest;
            let mut doubts = if is_settled { Vec::new() } else { self.doubts(call, request, session) };
            let is_unknown = !is_explained && (verdict.effect < was || call.policy == self.digest);
            self.note(call, request, if is_unknown { was } else { verdict.effect }, session);
            if verdict.effect == was && doubts.is_empty() {
                return None;
            }

            let path = touch.and_then(|touch| request.touches.get(touch)).map(|touch| touch.path);
            let may_be_hidden =
                verdict.effect > was && path.is_some_and(|path| call.only_opened.contains(path));
            let never_ran = !call.ran_through && verdict.effect < was;
            let others = [(is_unknown, UNEXPLAINED), (never_ran, NEVER_RAN), (may_be_hidden, MAY_BE_HIDDEN)];
            doubts.extend(others.into_iter().filter(|(holds, _)| *holds).map(|(_, doubt)| doubt.into()));
            let compared =
                Compared { path: path.map(str::to_owned), doubts, ..Compared::new(call, verdict.into()) };
            Some(if is_unknown { Compared { change: Direction::Unknown, ..compared } } else { compared })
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

    /// The gaps in the log that could matter to this policy.
    fn doubts(&self, call: &LoggedCall, request: &Request, session: &Session) -> Vec<String> {
        let rules = self.policy.select(request, &session.imagined);
        let writes = request.touches.iter().any(|touch| touch.written.is_some());
        let gaps = call.gaps.iter().filter_map(|gap| gap.doubt(&self.policy, &rules));
        let result = self.policy.may_withhold(&rules).then(|| RESULT_UNKNOWN.into());
        let sizes = (self.counts_bytes && session.lacks_sizes && writes).then(|| SIZES_UNKNOWN.into());
        gaps.take(touches::MOST_DOUBTS).chain(result).chain(sizes).collect()
    }
}
