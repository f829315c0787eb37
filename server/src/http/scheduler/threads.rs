//! The threads that take jobs. There is always one to spare, so tokio's threads never have to start one.

use std::sync::Arc;
use std::time::Duration;

use paperclip_runtime::Error;
use parking_lot::{Condvar, MutexGuard};

use super::queue::Taken;
use super::{Scheduler, State, Turn};

const IDLE_FOR: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Threads {
    /// The last to fall idle is the first to be woken, so its memory is warm and the others can end.
    idle: Vec<Arc<Condvar>>,
    /// One has been woken or started, and has not yet looked at the queue.
    on_its_way: bool,
    closed: bool,
}

impl Scheduler {
    /// Has each thread end once it has nothing to do.
    pub(in crate::http) fn close(&self) {
        let threads = &mut self.state.lock().threads;
        threads.closed = true;
        for idle in threads.idle.drain(..) {
            idle.notify_one();
        }
    }

    pub(super) fn keep_a_spare_thread(self: &Arc<Self>, state: &mut MutexGuard<State>) -> Result<(), Error> {
        if state.threads.on_its_way || !state.threads.idle.is_empty() {
            return Ok(());
        }
        state.threads.on_its_way = true;
        let scheduler = Arc::clone(self);
        let started = MutexGuard::unlocked(state, || self.gate.spawn(move || scheduler.work()));
        started.inspect_err(|_| state.threads.on_its_way = false)
    }

    fn work(self: Arc<Self>) {
        let (mut state, bell) = (self.state.lock(), Arc::new(Condvar::new()));
        state.threads.on_its_way = false;
        loop {
            let Some(Taken { subject, jobs, is_burst }) = state.queue.take() else {
                if wait_for_work(&mut state, &bell) { continue } else { return }
            };
            state.find_a_thread();
            // Without one, the next job waits for a thread that is there already.
            let _ = self.keep_a_spare_thread(&mut state);
            let turn = Turn { scheduler: Arc::clone(&self), subject };
            MutexGuard::unlocked(&mut state, || match is_burst {
                true => self.run_burst(&turn, jobs),
                false => jobs.into_iter().for_each(|job| job.run(&turn)),
            });
            state.queue.finish(&turn.subject);
            self.tell_of_room(&state);
        }
    }
}

impl State {
    /// Each thread that takes a job calls this in its turn, so one is on its way for as long as there is work.
    pub(super) fn find_a_thread(&mut self) {
        if !self.threads.on_its_way
            && self.queue.has_work()
            && let Some(idle) = self.threads.idle.pop()
        {
            self.threads.on_its_way = true;
            idle.notify_one();
        }
    }
}

/// Gives false if this thread is to end.
fn wait_for_work(state: &mut MutexGuard<State>, bell: &Arc<Condvar>) -> bool {
    if state.threads.closed {
        return false;
    }
    state.threads.idle.push(Arc::clone(bell));
    bell.wait_for(state, IDLE_FOR);
    let threads = &mut state.threads;
    match threads.idle.iter().position(|idle| Arc::ptr_eq(idle, bell)) {
        Some(place) => {
            threads.idle.remove(place);
            threads.idle.is_empty()
        }
        None => {
            threads.on_its_way = false;
            true
        }
    }
}
