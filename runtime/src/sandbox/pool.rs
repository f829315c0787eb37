//! Workers between calls. Each goes back only to the tool and the session that it has served.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::process::Worker;

const RETIRE_AFTER: Duration = Duration::from_secs(300);
const MOST_IDLE: usize = 64;
/// A start only computes, and meanwhile has three copies of the code, so more at once would take only more memory.
const MOST_STARTING: usize = 8;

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

#[derive(Default)]
pub(crate) struct Pool {
    /// The longest idle come first.
    idle: Mutex<Vec<Idle>>,
    busy: Mutex<Vec<Owner>>,
    turn_ended: Condvar,
    /// Each worker that has a job holds a clone.
    seats: Seat,
    most: OnceLock<usize>,
    starting: Mutex<usize>,
    one_started: Condvar,
}

pub(crate) type Seat = Arc<()>;

/// While it is held, no other thread gets one for the same owner.
pub(crate) struct Turn<'a>(&'a Pool, &'a Owner);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.busy.lock().retain(|owner| owner != self.1);
        self.0.turn_ended.notify_all();
    }
}

impl Pool {
    /// For a server, which has a memory: a second process would split the session's state in two.
    pub(crate) fn wait_for_turn<'a>(&'a self, owner: &'a Owner) -> Turn<'a> {
        let mut busy = self.busy.lock();
        self.turn_ended.wait_while(&mut busy, |busy| busy.contains(owner));
        busy.push(owner.clone());
        Turn(self, owner)
    }

    pub(crate) fn take(&self, owner: &Owner) -> Option<Worker> {
        let mut idle = self.idle.lock();
        let position = idle.iter().rposition(|idle| idle.owner == *owner)?;
        Some(idle.remove(position).worker)
    }

    pub(crate) fn put(&self, owner: Owner, worker: Worker) {
        let mut idle = self.idle.lock();
        idle.push(Idle { owner, since: Instant::now(), worker });
        let retired = (idle.len() > *self.most.get().unwrap_or(&MOST_IDLE)).then(|| idle.remove(0));
        // Ending a process takes a while, so it is done without the lock.
        drop(idle);
        drop(retired);
    }

    pub(crate) fn limit(&self, most: usize) {
        let _ = self.most.set(most);
    }

    pub(crate) fn count(&self) -> usize {
        Arc::strong_count(&self.seats) - 1
    }

    /// For a worker that is about to start. Past the limit, an idle one ends first.
    pub(crate) fn seat(&self) -> Seat {
        let mut idle = self.idle.lock();
        let is_full = self.most.get().is_some_and(|most| self.count() >= *most);
        // A server has a memory to lose, and a Wasm worker has none.
        let chosen = idle.iter().position(|idle| idle.worker.native.is_none()).unwrap_or(0);
        let mut retired = (is_full && !idle.is_empty()).then(|| idle.remove(chosen).worker);
        // Taking over its seat keeps the count right while it ends.
        let seat =
            retired.as_mut().and_then(|worker| worker.seat.take()).unwrap_or_else(|| Arc::clone(&self.seats));
        drop(idle);
        drop(retired);
        seat
    }

    pub(crate) fn start_in_turn<T>(&self, start: impl FnOnce() -> T) -> T {
        let mut starting = self.starting.lock();
        self.one_started.wait_while(&mut starting, |starting| *starting >= MOST_STARTING);
        *starting += 1;
        let started = MutexGuard::unlocked(&mut starting, start);
        *starting -= 1;
        self.one_started.notify_one();
        started
    }

    pub(crate) fn retire_all(&self) {
        let retired = std::mem::take(&mut *self.idle.lock());
        drop(retired);
    }

    pub(crate) fn retire_idle(&self) {
        let retired: Vec<_> =
            self.idle.lock().extract_if(.., |idle| idle.since.elapsed() > RETIRE_AFTER).collect();
        drop(retired);
    }
}
