//! Runs the work of requests on threads of its own, taking callers in turn.

mod burst;
mod queue;
mod threads;

use std::sync::{Arc, Weak};

use axum::body::Bytes;
use axum::http::StatusCode;
use paperclip_runtime::{Error, Gate, Plan, Session, Submitted, WAIT_TOOL};
use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::{Semaphore, oneshot};
use tracing::Span;

pub(super) use self::queue::Load;
use self::queue::Queue;
use self::threads::Threads;
use super::allowance::Allowance;
use super::auth::Caller;
use super::failure::Failure;

const LARGEST_PLAN_IN_A_BURST: usize = 4 << 10;
/// Jobs that belong to no caller yet, such as checking a new token.
const MOST_RUNNING_FOR_NOBODY: usize = 8;

pub(super) struct Scheduler {
    gate: Gate,
    state: Mutex<State>,
    room_came: Condvar,
    for_nobody: Arc<Semaphore>,
}

struct State {
    queue: Queue<Job>,
    threads: Threads,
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
    pub(super) fn start(gate: Gate, workers: usize) -> Result<Arc<Self>, Error> {
        let scheduler = Arc::new(Self {
            gate,
            state: Mutex::new(State { queue: Queue::new(workers), threads: Threads::default() }),
            room_came: Condvar::new(),
            for_nobody: Arc::new(Semaphore::new(MOST_RUNNING_FOR_NOBODY)),
        });
        scheduler.keep_a_spare_thread(&mut scheduler.state.lock())?;
        Ok(scheduler)
    }

    /// Takes a plan through the gate. `finish` is called on the job's thread, where it may wait for the disk.
    pub(super) async fn submit<T: Send + 'static>(
        &self,
        caller: &Arc<Caller>,
        input: Bytes,
        finish: impl FnOnce(Result<Submitted, Error>) -> T + Send + 'static,
    ) -> Result<T, Failure> {
        // The steps of a burst belong to no one trace.
        if input.len() > LARGEST_PLAN_IN_A_BURST || !Span::current().is_none() {
            let session = caller.session.clone();
            return self
                .run(caller, move |turn| Ok(finish(turn.submit(&session, session.parse(&input))?)))
                .await?;
        }
        let (sender, result) = oneshot::channel();
        let answer = Box::new(move |submitted: Result<_, _>| drop(sender.send(submitted.map(finish))));
        self.queue(caller, Work::Unparsed(Arc::clone(caller), input, answer), result).await
    }

    /// Runs a job under Landlock, where a [`Gate`] or a [`Session`] can be used but the state folder cannot be opened.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        caller: &Caller,
        job: impl FnOnce(&Turn) -> T + Send + 'static,
    ) -> Result<T, Failure> {
        let ((sender, result), span) = (oneshot::channel(), Span::current());
        let job = move |turn: &Turn| span.in_scope(|| job(turn));
        self.queue(caller, Work::Task(Box::new(move |turn| drop(sender.send(turn.map(job))))), result).await
    }

    /// Runs a job that needs the state folder, as the methods of `State` do.
    pub(super) async fn run_unconfined<T: Send + 'static>(
        &self,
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

    /// All are woken, since the first to wait may be one whose caller has its share.
    fn tell_of_room(&self, state: &State) {
        if state.queue.one_may_come_back() {
            self.room_came.notify_all();
        }
    }

    async fn queue<T>(
        &self,
        caller: &Caller,
        work: Work,
        result: oneshot::Receiver<Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let (wanted, allowance) = (Arc::new(()), Arc::clone(&caller.allowance));
        {
            let mut state = self.state.lock();
            let job = Job { allowance, wanted: Arc::downgrade(&wanted), work };
            state.queue.push(&caller.allowance.subject, job)?;
            state.find_a_thread();
        }
        result.await.map_err(|_| lost())?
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

impl Turn {
    /// Gives this job's place to another while it waits for a person or a caller, and uses no worker.
    ///
    /// It fails, with `wait` not called, if too many wait already.
    pub(super) fn aside<T>(&self, wait: impl FnOnce() -> T) -> Result<T, Failure> {
        let mut state = self.scheduler.state.lock();
        state.queue.stand_aside(&self.subject)?;
        self.scheduler.tell_of_room(&state);
        state.find_a_thread();
        let result = MutexGuard::unlocked(&mut state, wait);
        state.queue.ask_to_come_back(&self.subject);
        while !state.queue.come_back(&self.subject) {
            self.scheduler.room_came.wait(&mut state);
        }
        state.find_a_thread();
        Ok(result)
    }

    pub(super) fn submit(
        &self,
        session: &Session,
        plan: Result<Plan, Error>,
    ) -> Result<Result<Submitted, Error>, Failure> {
        match plan {
            Ok(plan) if only_waits(&plan) => self.aside(|| session.submit_plan(plan)),
            plan => Ok(plan.and_then(|plan| session.submit_plan(plan))),
        }
    }
}

/// Such a plan stands aside from start to end.
pub(super) fn only_waits(plan: &Plan) -> bool {
    !plan.calls().is_empty() && plan.calls().iter().all(|it| it.tool == WAIT_TOOL)
}

pub(super) fn lost() -> Failure {
    Failure::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", "The request was lost. Tell the operator.")
}
