//! Runs the work of requests on threads of its own, taking callers in turn.
//!
//! A caller's small plans that arrive together are taken together, so that its reads go to their worker in one burst
//! and share one sync. Whatever else is among them goes back to the queue, parsed, and runs side by side.

mod queue;

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::body::Bytes;
use axum::http::StatusCode;
use paperclip_runtime::{Error, Gate, Plan, Session, Submitted, WAIT_TOOL};
use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::{Semaphore, oneshot};
use tracing::Span;

pub(super) use self::queue::Load;
use self::queue::{Queue, Taken};
use super::allowance::Allowance;
use super::auth::Caller;
use super::failure::Failure;

const THREAD_IDLES_FOR: Duration = Duration::from_secs(30);
const LARGEST_PLAN_IN_A_BURST: usize = 4 << 10;
/// Jobs that belong to no caller yet, such as checking a new token.
const MOST_RUNNING_FOR_NOBODY: usize = 8;

pub(super) struct Scheduler {
    gate: Gate,
    state: Mutex<State>,
    work_came: Condvar,
    room_came: Condvar,
    for_nobody: Arc<Semaphore>,
}

struct State {
    queue: Queue<Job>,
    /// A thread has been woken or started, and has not yet looked at the queue.
    thread_on_its_way: bool,
    closed: bool,
}

/// Gives a job's result, or why it did not run.
type Answer<T> = Box<dyn FnOnce(Result<T, Failure>) + Send>;
type Task = Box<dyn FnOnce(Result<&Turn, Failure>) + Send>;

struct Job {
    allowance: Arc<Allowance>,
    /// Gone if the client has hung up.
    wanted: Weak<()>,
    work: Work,
}

enum Work {
    Unparsed(Arc<Caller>, Bytes, Answer<Result<Submitted, Error>>),
    Task(Task),
}

/// A job's place among those that are running. A clone must not outlive the job.
#[derive(Clone)]
pub(super) struct Turn {
    scheduler: Arc<Scheduler>,
    subject: Arc<str>,
}

impl Scheduler {
    pub(super) fn new(gate: Gate, workers: usize) -> Arc<Self> {
        let state = State { queue: Queue::new(workers), thread_on_its_way: false, closed: false };
        Arc::new(Self {
            gate,
            state: Mutex::new(state),
            work_came: Condvar::new(),
            room_came: Condvar::new(),
            for_nobody: Arc::new(Semaphore::new(MOST_RUNNING_FOR_NOBODY)),
        })
    }

    /// Takes a plan through the gate. `finish` is called on the job's thread, where it may wait for the disk.
    pub(super) async fn submit<T: Send + 'static>(
        self: &Arc<Self>,
        caller: &Arc<Caller>,
        input: Bytes,
        finish: impl FnOnce(Result<Submitted, Error>) -> T + Send + 'static,
    ) -> Result<T, Failure> {
        // The steps of a burst belong to no one trace.
        if input.len() > LARGEST_PLAN_IN_A_BURST || !Span::current().is_none() {
            let session = caller.session.clone();
            return self
                .run(caller, move |turn| Ok(finish(turn.submit(&session, session.parse(input))?)))
                .await?;
        }
        let (sender, result) = oneshot::channel();
        let answer = Box::new(move |submitted: Result<_, _>| drop(sender.send(submitted.map(finish))));
        self.queue(caller, Work::Unparsed(Arc::clone(caller), input, answer), result).await
    }

    /// Runs a job under Landlock, where a [`Gate`] or a [`Session`] can be used but the state folder cannot be opened.
    pub(super) async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        caller: &Caller,
        job: impl FnOnce(&Turn) -> T + Send + 'static,
    ) -> Result<T, Failure> {
        let ((sender, result), span) = (oneshot::channel(), Span::current());
        let job = move |turn: &Turn| span.in_scope(|| job(turn));
        self.queue(caller, Work::Task(Box::new(move |turn| drop(sender.send(turn.map(job))))), result).await
    }

    /// Runs a job that needs the state folder, as the methods of `State` do.
    pub(super) async fn run_unconfined<T: Send + 'static>(
        self: &Arc<Self>,
        caller: &Caller,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Failure> {
        let gate = self.gate.clone();
        Ok(self.run(caller, move |_| gate.unconfined(job)).await??)
    }

    /// Runs a short job, outside Landlock, for a request whose caller is not yet known.
    pub(super) async fn run_for_nobody<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Failure> {
        let permit = Arc::clone(&self.for_nobody).acquire_owned().await;
        tokio::task::spawn_blocking(move || (job(), permit).0).await.map_err(|_| lost())
    }

    pub(super) fn load(&self) -> Load {
        self.state.lock().queue.load
    }

    pub(super) fn is_idle(&self) -> bool {
        self.load() == Load::default()
    }

    /// Has each thread end once it has nothing to do.
    pub(super) fn close(&self) {
        self.state.lock().closed = true;
        self.work_came.notify_all();
    }

    async fn queue<T>(
        self: &Arc<Self>,
        caller: &Caller,
        work: Work,
        result: oneshot::Receiver<Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let (wanted, allowance) = (Arc::new(()), Arc::clone(&caller.allowance));
        {
            let mut state = self.state.lock();
            let job = Job { allowance, wanted: Arc::downgrade(&wanted), work };
            state.queue.push(&caller.allowance.subject, job)?;
            self.find_a_thread(&mut state);
        }
        result.await.map_err(|_| lost())?
    }

    /// Each thread that takes a job calls this in its turn, so one is on its way for as long as there is work.
    fn find_a_thread(self: &Arc<Self>, state: &mut MutexGuard<State>) {
        if state.thread_on_its_way || !state.queue.has_work() {
            return;
        }
        state.thread_on_its_way = true;
        if self.work_came.notify_one() {
            return;
        }
        let scheduler = Arc::clone(self);
        let started = MutexGuard::unlocked(state, || self.gate.spawn(move || scheduler.work()));
        state.thread_on_its_way &= started.is_ok();
    }

    fn work(self: Arc<Self>) {
        let mut state = self.state.lock();
        state.thread_on_its_way = false;
        loop {
            if let Some(Taken { subject, jobs, is_burst }) = state.queue.take() {
                self.find_a_thread(&mut state);
                let turn = Turn { scheduler: Arc::clone(&self), subject };
                MutexGuard::unlocked(&mut state, || match is_burst {
                    true => self.run_burst(&turn, jobs),
                    false => jobs.into_iter().for_each(|job| job.run(&turn)),
                });
                state.queue.finish(&turn.subject);
                self.room_came.notify_one();
            } else if state.closed || self.work_came.wait_for(&mut state, THREAD_IDLES_FOR).timed_out() {
                return;
            } else {
                state.thread_on_its_way = false;
            }
        }
    }

    /// `jobs` are small plans of one session.
    fn run_burst(self: &Arc<Self>, turn: &Turn, jobs: Vec<Job>) {
        let (mut plans, mut askers, mut session) = (VecDeque::new(), VecDeque::new(), None);
        for Job { allowance, wanted, work } in jobs.into_iter().filter_map(Job::if_still_due) {
            let Work::Unparsed(caller, input, answer) = work else { continue };
            plans.push_back(session.get_or_insert_with(|| caller.session.clone()).parse(input));
            askers.push_back((allowance, wanted, answer));
        }
        let read = session.as_ref().map(|session| session.submit_quick_reads(&mut plans)).unwrap_or_default();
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
        self.find_a_thread(&mut state);
        drop(state);
        read.into_iter().zip(answers).for_each(|(submitted, answer)| answer(Ok(submitted)));
        own.into_iter().for_each(|job| job.run(turn));
    }
}

impl Job {
    /// A job whose client has gone, or has stopped reading its answers, is not begun.
    fn if_still_due(self) -> Option<Self> {
        match (self.allowance.check_room(), self) {
            (_, job) if job.wanted.strong_count() == 0 => {}
            (Ok(()), job) => return Some(job),
            (Err(failure), Self { work: Work::Task(task), .. }) => task(Err(failure)),
            (Err(failure), Self { work: Work::Unparsed(_, _, answer), .. }) => answer(Err(failure)),
        }
        None
    }

    fn run(self, turn: &Turn) {
        if let Some(Self { work: Work::Task(task), .. }) = self.if_still_due() {
            task(Ok(turn));
        }
    }
}

impl queue::Bursts for Job {
    fn starts_a_burst(&self) -> bool {
        matches!(self.work, Work::Unparsed(..))
    }

    fn goes_with(&self, first: &Self) -> bool {
        matches!((&self.work, &first.work), (Work::Unparsed(one, ..), Work::Unparsed(other, ..)) if Arc::ptr_eq(one, other))
    }
}

impl Turn {
    /// Gives this job's place to another while it waits for a person or a caller, and uses no worker.
    ///
    /// It fails, with `wait` not called, if too many wait already.
    pub(super) fn aside<T>(&self, wait: impl FnOnce() -> T) -> Result<T, Failure> {
        let mut state = self.scheduler.state.lock();
        state.queue.stand_aside(&self.subject)?;
        self.scheduler.room_came.notify_one();
        self.scheduler.find_a_thread(&mut state);
        let result = MutexGuard::unlocked(&mut state, wait);
        state.queue.returning += 1;
        while !state.queue.come_back(&self.subject) {
            self.scheduler.room_came.wait(&mut state);
        }
        state.queue.returning -= 1;
        self.scheduler.find_a_thread(&mut state);
        Ok(result)
    }

    fn submit(
        &self,
        session: &Session,
        plan: Result<Plan, Error>,
    ) -> Result<Result<Submitted, Error>, Failure> {
        let only_waits =
            |plan: &Plan| !plan.calls().is_empty() && plan.calls().iter().all(|it| it.tool == WAIT_TOOL);
        match plan {
            Ok(plan) if only_waits(&plan) => self.aside(|| session.submit_plan(plan)),
            plan => Ok(plan.and_then(|plan| session.submit_plan(plan))),
        }
    }
}

pub(super) fn lost() -> Failure {
    Failure::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", "The request was lost. Tell the operator.")
}
