//! How many calls have ended in each way, for a door's metrics.

use paperclip_guardrails::Effect;
use parking_lot::Mutex;

use super::Gate;
use crate::report::Status;

#[derive(Default)]
pub(super) struct Tally(Mutex<Vec<(Effect, Status, u64)>>);

impl Tally {
    pub(super) fn add(&self, verdict: Effect, status: Status) {
        let mut counts = self.0.lock();
        match counts.iter_mut().find(|it| (it.0, it.1) == (verdict, status)) {
            Some((_, _, count)) => *count += 1,
            None => counts.push((verdict, status, 1)),
        }
    }
}

impl Gate {
    /// How many calls this gate has reported with each verdict and status. Checks and dry runs do not count.
    pub fn calls_so_far(&self) -> Vec<(Effect, Status, u64)> {
        self.0.tally.0.lock().clone()
    }
}
