//! The supervisor's threads. Those that touch users' files are under Landlock at the policy's ceiling.
//!
//! A thread cannot leave its domain, and its children inherit it. So one keeper thread stays outside, and starts
//! the other threads and the workers. The kernel ends a worker when the thread that started it ends.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::landlock::Ceiling;
use crate::error::Error;

const CHORE_INTERVAL: Duration = Duration::from_secs(10);
const MOST_IDLE_THREADS: usize = 16;

type Job = Box<dyn FnOnce() + Send>;

thread_local! {
    /// The id of the `Threads` whose ceiling this thread is under, or 0.
    static CONFINED_BY: Cell<u64> = const { Cell::new(0) };
}

/// The thread that stays outside Landlock. It ends when the last clone is dropped.
#[derive(Clone)]
pub(crate) struct Keeper(Sender<Job>);

impl Keeper {
    /// `chore` runs every few seconds.
    pub(crate) fn start(chore: impl Fn() + Send + 'static) -> Result<Self, Error> {
        let (sender, jobs) = mpsc::channel::<Job>();
        spawn("keeper", move || {
            let mut next_chore = Instant::now() + CHORE_INTERVAL;
            loop {
                match jobs.recv_timeout(next_chore.saturating_duration_since(Instant::now())) {
                    Ok(job) => job(),
                    Err(RecvTimeoutError::Disconnected) => return,
                    Err(RecvTimeoutError::Timeout) => {
                        chore();
                        next_chore = Instant::now() + CHORE_INTERVAL;
                    }
                }
            }
        })?;
        Ok(Self(sender))
    }

    /// Runs a short job on the keeper itself.
    pub(crate) fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        self.begin(job)()
    }

    /// The same, but what it gives does the waiting.
    pub(crate) fn begin<T: Send + 'static, J: FnOnce() -> T + Send + 'static>(
        &self,
        job: J,
    ) -> impl FnOnce() -> Result<T, Error> + use<T, J> {
        let (job, result) = with_result(job);
        let _ = self.0.send(job);
        move || wait(&result)
    }

    /// Runs a job outside Landlock: here if this thread is outside, and otherwise on a new one.
    pub(crate) fn unconfined<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        if CONFINED_BY.get() == 0 {
            return Ok(job());
        }
        let (job, result) = with_result(job);
        self.run(|| spawn("unconfined", job))??;
        wait(&result)
    }
}

/// A pool of threads under one ceiling.
pub(crate) struct Threads {
    id: u64,
    keeper: Keeper,
    /// None only under the unsafe setting.
    ceiling: Option<Arc<Ceiling>>,
    idle: Mutex<Vec<Sender<Job>>>,
}

impl Threads {
    /// Starts the first thread, which shows whether Landlock works, and gives the ABI in force.
    pub(crate) fn start(keeper: Keeper, ceiling: Option<Ceiling>) -> Result<(Self, Option<u8>), Error> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let threads = Self { id, keeper, ceiling: ceiling.map(Arc::new), idle: Mutex::default() };
        let (first, abi) = threads.new_thread()?;
        threads.idle.lock().push(first);
        Ok((threads, abi))
    }

    /// Runs a job under the ceiling: here if this thread is under it, and otherwise on one of the pool.
    pub(crate) fn confined<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        if CONFINED_BY.get() == self.id {
            return Ok(job());
        }
        let thread = self.take()?;
        let (job, result) = with_result(job);
        let _ = thread.send(job);
        let result = wait(&result);
        let mut idle = self.idle.lock();
        if idle.len() < MOST_IDLE_THREADS {
            idle.push(thread);
        }
        result
    }

    /// Gives a thread under the ceiling to `job` for as long as it runs.
    pub(crate) fn dedicate(&self, job: impl FnOnce() + Send + 'static) -> Result<(), Error> {
        self.take()?.send(Box::new(job)).map_err(|_| lost_thread())
    }

    fn take(&self) -> Result<Sender<Job>, Error> {
        let idle = self.idle.lock().pop();
        idle.map_or_else(|| Ok(self.new_thread()?.0), Ok)
    }

    fn new_thread(&self) -> Result<(Sender<Job>, Option<u8>), Error> {
        let (id, ceiling) = (self.id, self.ceiling.clone());
        let (sender, jobs) = mpsc::channel::<Job>();
        let (report, entered) = mpsc::channel();
        let body = move || {
            let abi = ceiling.map(|ceiling| ceiling.enter()).transpose();
            let confined = abi.is_ok();
            let _ = report.send(abi);
            if confined {
                CONFINED_BY.set(id);
                jobs.into_iter().for_each(|job| job());
            }
        };
        self.keeper.unconfined(|| spawn("broker", body))??;
        let abi = entered.recv().map_err(|_| lost_thread())?.map_err(|why| {
            Error::Sandbox(format!(
                "tools cannot be confined, so none will run: {why}. See `paperclip doctor`"
            ))
        })?;
        Ok((sender, abi))
    }
}

fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<(), Error> {
    let spawned = thread::Builder::new().name(format!("paperclip-{name}")).spawn(body);
    spawned.map(drop).map_err(|cause| Error::Sandbox(format!("cannot start a thread: {cause}")))
}

fn with_result<T: Send + 'static>(
    job: impl FnOnce() -> T + Send + 'static,
) -> (Job, Receiver<thread::Result<T>>) {
    let (sender, result) = mpsc::sync_channel(1);
    // Its steps belong to the trace of the thread that waits for it.
    let span = tracing::Span::current();
    let job = move || span.in_scope(job);
    (Box::new(move || drop(sender.send(catch_unwind(AssertUnwindSafe(job))))), result)
}

/// A job's panic carries on in the thread that asked for it.
fn wait<T>(result: &Receiver<thread::Result<T>>) -> Result<T, Error> {
    Ok(result.recv().map_err(|_| lost_thread())?.unwrap_or_else(|panic| resume_unwind(panic)))
}

fn lost_thread() -> Error {
    Error::Sandbox("one of the supervisor's threads has ended".into())
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};

    use super::*;

    #[test]
    fn broker_threads_are_held_to_the_ceiling_and_the_caller_is_not() {
        let [readable, outside] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let [inside_file, outside_file] = [&readable, &outside].map(|folder| folder.path().join("a"));
        fs::write(&inside_file, "in").unwrap();
        fs::write(&outside_file, "out").unwrap();
        let ceiling = Ceiling::new([(File::open(readable.path()).unwrap(), false)].into_iter()).unwrap();
        let keeper = Keeper::start(|| ()).unwrap();
        let (threads, abi) = Threads::start(keeper.clone(), Some(ceiling)).unwrap();
        assert!(abi.is_some());

        let outside_again = outside_file.clone();
        let reached = threads.confined(move || {
            let direct = [fs::read(&inside_file).is_ok(), fs::write(&inside_file, "x").is_ok()];
            let escaped = fs::read(&outside_again).is_ok();
            (direct, escaped, keeper.unconfined(move || fs::read(outside_again).is_ok()).unwrap())
        });
        assert_eq!(reached.unwrap(), ([true, false], false, true));
        assert!(fs::read(outside_file).is_ok());
    }
}
