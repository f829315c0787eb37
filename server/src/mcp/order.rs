//! Keeps calls in the order that they came, for clients that send the next without waiting.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use paperclip_runtime::Session;
use parking_lot::{Condvar, Mutex};

/// A call that takes longer than this no longer holds up those after it.
const OVERTAKE_AFTER: Duration = Duration::from_secs(1);

/// Calls that only read may run side by side. Any other runs alone.
pub(super) struct Order {
    read_only_tools: HashSet<String>,
    running: Mutex<Vec<Running>>,
    one_ended: Condvar,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Running {
    since: Instant,
    only_reads: bool,
}

pub(super) struct Turn<'a>(&'a Order, Running);

impl Order {
    pub(super) fn new(session: &Session) -> Self {
        let read_only = session.tools().into_iter().filter(|tool| tool.read_only);
        let read_only_tools = read_only.map(|tool| tool.name.clone()).collect();
        Self { read_only_tools, running: Mutex::default(), one_ended: Condvar::new() }
    }

    pub(super) fn only_reads(&self, tool: &str) -> bool {
        self.read_only_tools.contains(tool)
    }

    /// One thread at a time may call this, in the order of the calls.
    pub(super) fn wait_for_turn(&self, tool: &str) -> Turn<'_> {
        let only_reads = self.only_reads(tool);
        let mut running = self.running.lock();
        loop {
            let in_the_way = running.iter().filter(|earlier| !(only_reads && earlier.only_reads));
            let (until, since) =
                (in_the_way.map(|earlier| earlier.since + OVERTAKE_AFTER).max(), Instant::now());
            match until.filter(|until| *until > since) {
                Some(until) => drop(self.one_ended.wait_until(&mut running, until)),
                None => return Turn(self, *running.push_mut(Running { since, only_reads })),
            }
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut running = self.0.running.lock();
        if let Some(position) = running.iter().position(|call| *call == self.1) {
            running.swap_remove(position);
        }
        self.0.one_ended.notify_one();
    }
}
