//! Drops the log's old segments. Their leaf hashes stay, so the rest is still provable.

use std::time::Duration;

use jiff::Timestamp;
use paperclip_audit::{Log, Progress, Pruned, prunable};
use paperclip_guardrails::parse_duration;

use super::State;
use super::schedule::Schedule;
use crate::error::Error;
use crate::tokens::session::this_user;

const LONGEST_AGE: Duration = Duration::from_secs(36_500 * 24 * 60 * 60);
const LONGEST_BETWEEN_PRUNINGS: Duration = Duration::from_secs(60 * 60);
/// A segment is closed at this fraction of `keep_for`, since only whole segments are dropped.
const SEGMENTS_PER_AGE: u32 = 10;

/// Reads how long records are kept, such as `365d`, or says how to write it.
pub fn parse_age(text: &str) -> Result<Duration, &'static str> {
    if text.trim_end().ends_with(['m', 'M']) {
        return Err("`m` could be months or minutes; write days, such as `180d`, or `min`");
    }
    let age = parse_duration(text).filter(|age| !age.is_zero() && *age <= LONGEST_AGE);
    age.ok_or("write a time of at most 36500d with its unit, such as `365d` or `12h`")
}

impl State {
    /// How long the configuration keeps records, unless that is for ever.
    pub fn keep_for(&self) -> Option<Duration> {
        self.audit.keep_for
    }

    /// Drops each segment whose records are all older than `age`, and records that. The open one is closed first if
    /// it began before then.
    pub fn prune(&self, age: Duration, progress: Progress) -> Result<Pruned, Error> {
        self.require_log()?;
        let _turn = self.schedule()?;
        Ok(self.open_log()?.prune(ago(age), Some(&this_user()), progress)?)
    }

    /// What [`prune`](Self::prune) would drop now. It changes nothing.
    pub fn prunable(&self, age: Duration, progress: Progress) -> Result<Pruned, Error> {
        self.require_log()?;
        Ok(prunable(&self.audit_folder(), ago(age), progress)?)
    }

    /// How often [`prune_if_due`](Self::prune_if_due) has work.
    pub(crate) fn pruning_interval(&self) -> Option<Duration> {
        Some((self.audit.keep_for? / SEGMENTS_PER_AGE / 2).min(LONGEST_BETWEEN_PRUNINGS))
    }

    pub(crate) fn prune_if_due(&self, schedule: &mut Schedule, log: &Log) -> Result<(), Error> {
        let (Some(age), Some(every)) = (self.audit.keep_for, self.pruning_interval()) else { return Ok(()) };
        let task = schedule.task(format!("prune after {age:?}"));
        if !task.is_due(every) {
            return Ok(());
        }
        task.tried = Some(Timestamp::now());
        let closed = log.close_segment(ago(age / SEGMENTS_PER_AGE));
        let pruned = closed.and_then(|_| log.prune(ago(age), None, &|_, _| ()));
        schedule.save()?;
        Ok(pruned.map(drop)?)
    }
}

fn ago(age: Duration) -> Timestamp {
    Timestamp::now().checked_sub(age).unwrap_or(Timestamp::MIN)
}
