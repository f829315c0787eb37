//! Keeps calls in the order that they came, for clients that send the next without waiting.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use paperclip_runtime::Manifest;
use parking_lot::{Condvar, Mutex, RwLock};

/// How long a read waits for the changes before it. Going ahead of them can damage nothing.
const READS_WAIT_FOR: Duration = Duration::from_secs(1);

/// A call that may change something waits for every earlier call. One that only reads waits for earlier changes.
#[derive(Default)]
pub(super) struct Order {
    read_only_tools: RwLock<HashSet<String>>,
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
    /// A tool that it has not been told of is taken to change things.
    pub(super) fn learn(&self, tools: &[&Manifest]) {
        let read_only = tools.iter().filter(|tool| tool.read_only);
        self.read_only_tools.write().extend(read_only.map(|tool| tool.name.clone()));
    }

    pub(super) fn only_reads(&self, tool: &str) -> bool {
        self.read_only_tools.read().contains(tool)
    }

    pub(super) fn join(&self, tool: &str) -> Turn<'_> {
        self.join_as(self.only_reads(tool))
    }

    pub(super) fn join_as_change(&self) -> Turn<'_> {
        self.join_as(false)
    }

    fn join_as(&self, only_reads: bool) -> Turn<'_> {
        let mut unfinished = self.unfinished.lock();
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
