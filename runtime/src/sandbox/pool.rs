//! Workers between calls. Each goes back only to the tool and the session that it has served.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::process::Worker;

const RETIRE_AFTER: Duration = Duration::from_secs(300);
const MOST_IDLE: usize = 64;

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Owner {
    pub(crate) tool: String,
    pub(crate) session: String,
}

struct Idle {
    owner: Owner,
    since: Instant,
    worker: Worker,
}

/// The longest idle come first.
#[derive(Default)]
pub(crate) struct Pool(Mutex<Vec<Idle>>);

impl Pool {
    pub(crate) fn take(&self, owner: &Owner) -> Option<Worker> {
        let mut idle = self.0.lock();
        let position = idle.iter().rposition(|idle| idle.owner == *owner)?;
        Some(idle.remove(position).worker)
    }

    pub(crate) fn put(&self, owner: Owner, worker: Worker) {
        let mut idle = self.0.lock();
        idle.push(Idle { owner, since: Instant::now(), worker });
        let retired = (idle.len() > MOST_IDLE).then(|| idle.remove(0));
        // Ending a process takes a while, so it is done without the lock.
        drop(idle);
        drop(retired);
    }

    pub(crate) fn retire_all(&self) {
        let retired = std::mem::take(&mut *self.0.lock());
        drop(retired);
    }

    pub(crate) fn retire_idle(&self) {
        let retired: Vec<_> =
            self.0.lock().extract_if(.., |idle| idle.since.elapsed() > RETIRE_AFTER).collect();
        drop(retired);
    }
}
