//! Keeps calls in the order that they came, for clients that send the next without waiting.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use paperclip_runtime::Session;
use parking_lot::{Condvar, Mutex};

/// How long a read waits for the changes before it. Going ahead of them can damage nothing.
const READS_WAIT_FOR: Duration = Duration::from_secs(1);

/// A call that may change something waits for every earlier call. One that only reads waits for earlier changes.
pub(super) struct Order {
    read_only_tools: HashSet<String>,
    /// Whether each unfinished call only reads, by its place in the queue.
    unfinished: Mutex<BTreeMap<u64, bool>>,
    one_ended: Condvar,
}

/// A place in the queue, which is given up when this is dropped.
pub(super) struct Turn<'a> {
    order: &'a Order,
    place: u64,
    only_reads: bool,
}

impl Order {
    pub(super) fn new(session: &Session) -> Self {
        let read_only = session.tools().into_iter().filter(|tool| tool.read_only);
        let read_only_tools = read_only.map(|tool| tool.name.clone()).collect();
        Self { read_only_tools, unfinished: Mutex::default(), one_ended: Condvar::new() }
    }

    pub(super) fn only_reads(&self, tool: &str) -> bool {
        self.read_only_tools.contains(tool)
    }

    pub(super) fn join(&self, tool: &str) -> Turn<'_> {
        let (mut unfinished, only_reads) = (self.unfinished.lock(), self.only_reads(tool));
        let place = unfinished.last_key_value().map_or(0, |(last, _)| last + 1);
        unfinished.insert(place, only_reads);
        Turn { order: self, place, only_reads }
    }
}

impl Turn<'_> {
    pub(super) fn wait(&self) {
        let in_the_way = |unfinished: &mut BTreeMap<u64, bool>| {
            unfinished.range(..self.place).any(|(_, only_reads)| !(*only_reads && self.only_reads))
        };
        let (ended, mut unfinished) = (&self.order.one_ended, self.order.unfinished.lock());
        if self.only_reads {
            ended.wait_while_until(&mut unfinished, in_the_way, Instant::now() + READS_WAIT_FOR);
        } else {
            ended.wait_while(&mut unfinished, in_the_way);
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.order.unfinished.lock().remove(&self.place);
        self.order.one_ended.notify_all();
    }
}
