//! Whose job is next. Each caller has a lane, the lanes take turns, and none gets more than its share.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use crate::http::allowance::share_of;
use crate::http::failure::Failure;

const QUEUED_FOR_EACH_WORKER: usize = 64;
/// Each holds a thread.
const MOST_ASIDE: usize = 512;
const LONGEST_BURST: usize = 64;
/// A burst costs a sync and a few wake-ups whatever its length, so a shorter one waits for the one before to end.
const WORTH_ANOTHER_BURST: usize = 8;

/// Which jobs are taken together. While a lane has one burst, its next one gathers.
pub(super) trait Bursts {
    fn starts_a_burst(&self) -> bool;
    fn goes_with(&self, first: &Self) -> bool;
}

/// Numbers of jobs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::http) struct Load {
    pub(in crate::http) queued: usize,
    pub(in crate::http) running: usize,
    /// Begun, and waiting for a person or a caller.
    pub(in crate::http) aside: usize,
}

pub(super) struct Queue<J> {
    pub(super) load: Load,
    /// Jobs that stood aside and now want a worker within their caller's share, which they get before any new job does.
    returning: usize,
    workers: usize,
    cores: usize,
    lanes: HashMap<Arc<str>, Lane<J>>,
    /// The lanes whose first job may begin, in the order of their turns.
    ready: VecDeque<Arc<str>>,
}

struct Lane<J> {
    jobs: VecDeque<J>,
    running: usize,
    aside: usize,
    /// Those of `aside` that want a worker.
    returning: usize,
    bursts: usize,
    is_ready: bool,
}

pub(super) struct Taken<J> {
    pub(super) subject: Arc<str>,
    pub(super) jobs: Vec<J>,
    /// If so, [`Queue::end_burst`] must follow.
    pub(super) is_burst: bool,
}

impl<J: Bursts> Queue<J> {
    pub(super) fn new(workers: usize) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            load: Load::default(),
            returning: 0,
            workers,
            cores,
            lanes: HashMap::new(),
            ready: VecDeque::new(),
        }
    }

    pub(super) fn push(&mut self, subject: &Arc<str>, job: J) -> Result<(), Failure> {
        let most = self.workers * QUEUED_FOR_EACH_WORKER;
        if self.lanes.get(subject).is_some_and(|lane| lane.jobs.len() >= share_of(most)) {
            return Err(Failure::slow_down(
                "queue_full",
                "Too many of your requests wait their turn. Slow down.",
            ));
        }
        if self.load.queued >= most {
            return Err(Failure::unavailable("overloaded", "Every worker is busy. Try again shortly."));
        }
        self.load.queued += 1;
        self.update(subject, |lane| lane.jobs.push_back(job));
        Ok(())
    }

    pub(super) fn has_work(&self) -> bool {
        !self.ready.is_empty() && self.load.running + self.returning < self.workers
    }

    /// [`finish`](Self::finish) must follow.
    pub(super) fn take(&mut self) -> Option<Taken<J>> {
        let subject = self.has_work().then(|| self.ready.pop_front())??;
        let (jobs, is_burst) = self.update(&subject, |lane| {
            let first = lane.jobs.front().filter(|job| job.starts_a_burst());
            let alike =
                |first| lane.jobs.iter().take(LONGEST_BURST).take_while(|job| job.goes_with(first)).count();
            let burst = first.map(alike);
            (lane.is_ready, lane.running) = (false, lane.running + 1);
            lane.bursts += usize::from(burst.is_some());
            (lane.jobs.drain(..burst.unwrap_or(1)).collect::<Vec<_>>(), burst.is_some())
        });
        self.load.queued -= jobs.len();
        self.load.running += 1;
        Some(Taken { subject, jobs, is_burst })
    }

    /// `rest` came before all that is in the lane, and so goes ahead of it.
    pub(super) fn end_burst(&mut self, subject: &Arc<str>, rest: VecDeque<J>) {
        self.load.queued += rest.len();
        self.update(subject, |lane| {
            lane.bursts -= 1;
            rest.into_iter().rev().for_each(|job| lane.jobs.push_front(job));
        });
    }

    pub(super) fn finish(&mut self, subject: &Arc<str>) {
        self.load.running -= 1;
        self.update(subject, |lane| lane.running -= 1);
    }

    pub(super) fn stand_aside(&mut self, subject: &Arc<str>) -> Result<(), Failure> {
        if self.lanes.get(subject).is_some_and(|lane| lane.aside >= share_of(MOST_ASIDE)) {
            return Err(Failure::slow_down("too_many_waiting", "Too many of your calls wait for an answer."));
        }
        if self.load.aside >= MOST_ASIDE {
            return Err(Failure::unavailable(
                "overloaded",
                "Too many calls wait for an answer. Try again shortly.",
            ));
        }
        self.load.aside += 1;
        self.update(subject, |lane| lane.aside += 1);
        self.finish(subject);
        Ok(())
    }

    /// [`come_back`](Self::come_back) must follow, until it succeeds.
    pub(super) fn ask_to_come_back(&mut self, subject: &Arc<str>) {
        self.update(subject, |lane| lane.returning += 1);
    }

    pub(super) fn one_may_come_back(&self) -> bool {
        self.returning > 0
    }

    pub(super) fn come_back(&mut self, subject: &Arc<str>) -> bool {
        let has_its_share =
            self.lanes.get(subject).is_some_and(|lane| lane.running >= share_of(self.workers));
        if has_its_share || self.load.running >= self.workers {
            return false;
        }
        (self.load.aside, self.load.running) = (self.load.aside - 1, self.load.running + 1);
        self.update(subject, |lane| {
            (lane.aside, lane.returning, lane.running) =
                (lane.aside - 1, lane.returning - 1, lane.running + 1);
        });
        true
    }

    /// Changes a lane, and then gives it a turn if it may have one, or forgets it if it is empty.
    fn update<T>(&mut self, subject: &Arc<str>, change: impl FnOnce(&mut Lane<J>) -> T) -> T {
        let empty =
            || Lane { jobs: VecDeque::new(), running: 0, aside: 0, returning: 0, bursts: 0, is_ready: false };
        let lane = self.lanes.entry(Arc::clone(subject)).or_insert_with(empty);
        let share = share_of(self.workers);
        let may_return = |lane: &Lane<J>| lane.returning.min(share.saturating_sub(lane.running));
        self.returning -= may_return(lane);
        let result = change(lane);
        self.returning += may_return(lane);
        let gathers = lane.bursts >= self.cores || (lane.bursts > 0 && lane.jobs.len() < WORTH_ANOTHER_BURST);
        let may_begin = |job: &J| !(gathers && job.starts_a_burst()) && lane.running + lane.returning < share;
        if !lane.is_ready && lane.jobs.front().is_some_and(may_begin) {
            lane.is_ready = true;
            self.ready.push_back(Arc::clone(subject));
        } else if lane.jobs.is_empty() && lane.running + lane.aside == 0 {
            self.lanes.remove(subject);
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Digits go together.
    impl Bursts for char {
        fn starts_a_burst(&self) -> bool {
            self.is_ascii_digit()
        }

        fn goes_with(&self, _: &Self) -> bool {
            self.is_ascii_digit()
        }
    }

    fn queue_of(workers: usize, lanes: &[(&str, &str)]) -> Queue<char> {
        let mut queue = Queue::new(workers);
        for (subject, jobs) in lanes {
            jobs.chars().for_each(|job| queue.push(&(*subject).into(), job).unwrap());
        }
        queue
    }

    fn begun(queue: &mut Queue<char>) -> Vec<String> {
        std::iter::from_fn(|| queue.take()).map(|taken| taken.jobs.into_iter().collect()).collect()
    }

    #[test]
    fn callers_take_turns_and_none_runs_more_than_its_share() {
        let mut queue = queue_of(8, &[("greedy", "abcdef"), ("modest", "x")]);
        assert_eq!(begun(&mut queue), ["a", "x", "b"]);
        queue.finish(&"greedy".into());
        assert_eq!(begun(&mut queue), ["c"]);
    }

    #[test]
    fn a_short_burst_waits_for_the_one_before_and_what_that_leaves_goes_first() {
        let mut queue = queue_of(16, &[("ann", "123a45")]);
        assert_eq!(begun(&mut queue), ["123", "a"]);
        queue.end_burst(&"ann".into(), ['z'].into());
        assert_eq!(begun(&mut queue), ["z", "45"]);
    }

    #[test]
    fn long_bursts_run_side_by_side_on_as_many_cores_as_there_are() {
        let mut queue = queue_of(16, &[("ann", &"1".repeat(200))]);
        queue.cores = 2;
        assert_eq!(begun(&mut queue).len(), 2);
    }

    #[test]
    fn a_job_that_stands_aside_frees_its_worker_and_needs_one_to_go_on() {
        let (mut queue, ann, bob) = (queue_of(1, &[("ann", "a"), ("bob", "b")]), "ann".into(), "bob".into());
        assert_eq!(begun(&mut queue), ["a"]);
        queue.stand_aside(&ann).unwrap();
        assert_eq!(begun(&mut queue), ["b"]);
        queue.ask_to_come_back(&ann);
        assert!(!queue.come_back(&ann));
        queue.finish(&bob);
        assert!(queue.come_back(&ann));
        queue.finish(&ann);
        assert!(queue.load == Load::default() && queue.lanes.is_empty());
    }

    #[test]
    fn jobs_that_come_back_together_get_their_callers_share_and_keep_no_worker_from_others() {
        let (mut queue, ann) = (queue_of(4, &[("ann", "abcdef")]), "ann".into());
        while queue.take().is_some() {
            queue.stand_aside(&ann).unwrap();
        }
        (0..6).for_each(|_| queue.ask_to_come_back(&ann));
        assert_eq!([queue.come_back(&ann), queue.come_back(&ann)], [true, false]);
        queue.push(&"bob".into(), 'x').unwrap();
        assert_eq!(begun(&mut queue), ["x"]);
        queue.finish(&ann);
        assert!(queue.one_may_come_back() && queue.come_back(&ann));
    }

    #[test]
    fn a_full_lane_is_its_callers_fault_and_a_full_queue_is_not() {
        let full = "j".repeat(16);
        let mut queue = queue_of(1, &["a", "b", "c", "d"].map(|subject| (subject, full.as_str())));
        let statuses =
            ["a", "e"].map(|subject| queue.push(&subject.into(), 'j').unwrap_err().status.as_u16());
        assert_eq!(statuses, [429, 503]);
    }
}
