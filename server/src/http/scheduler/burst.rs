//! A caller's small plans that arrive together are taken together, so that its reads go to their worker at once and
//! share one sync. Whatever else is among them goes back to the queue, parsed, and runs side by side.

use std::collections::VecDeque;
use std::sync::Arc;

use super::queue::Bursts;
use super::{Job, Scheduler, Turn, Work};

impl Scheduler {
    /// `jobs` are small plans of one session.
    pub(super) fn run_burst(&self, turn: &Turn, jobs: Vec<Job>) {
        let (mut plans, mut askers, mut session) = (VecDeque::new(), VecDeque::new(), None);
        for Job { allowance, wanted, work } in jobs.into_iter().filter_map(Job::if_still_due) {
            let Work::Unparsed(caller, input, answer) = work else { continue };
            plans.push_back(session.get_or_insert_with(|| caller.session.clone()).parse(input));
            askers.push_back((allowance, wanted, answer));
        }
        // Only so many bytes go to a worker at once.
        let next_batch =
            || Some(session.as_ref()?.submit_quick_reads(&mut plans)).filter(|it| !it.is_empty());
        let read: Vec<_> = std::iter::from_fn(next_batch).flatten().collect();
        let answers: Vec<_> = askers.drain(..read.len()).map(|(_, _, answer)| answer).collect();

        let mut rest: VecDeque<_> = (plans.into_iter().zip(askers).zip(std::iter::repeat(session).flatten()))
            .map(|((plan, (allowance, wanted, answer)), session)| {
                let task =
                    move |turn: Result<&Turn, _>| answer(turn.and_then(|turn| turn.submit(&session, plan)));
                Job { allowance, wanted, work: Work::Task(Box::new(task)) }
            })
            .collect();
        // A lone plan that is no quick read is spared a hand-over.
        let own = if read.is_empty() { rest.pop_front() } else { None };
        let mut state = self.state.lock();
        state.queue.end_burst(&turn.subject, rest);
        state.find_a_thread();
        drop(state);
        read.into_iter().zip(answers).for_each(|(submitted, answer)| answer(Ok(submitted)));
        own.into_iter().for_each(|job| job.run(turn));
    }
}

impl Bursts for Job {
    fn starts_a_burst(&self) -> bool {
        matches!(self.work, Work::Unparsed(..))
    }

    fn goes_with(&self, first: &Self) -> bool {
        matches!((&self.work, &first.work), (Work::Unparsed(one, ..), Work::Unparsed(other, ..)) if Arc::ptr_eq(one, other))
    }
}
