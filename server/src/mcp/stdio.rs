//! Serves one client on standard input and output.
//!
//! One thread reads a request, runs it and answers it, since a hand-over between threads costs more than most calls.
//! Requests that are already waiting are run before the answers go out, so that they share one sync of the log.
//! The thread that started the server watches for a call that is slow, and keeps it from holding up the others.

use std::fs::File;
use std::io::{self, IoSlice, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use paperclip_runtime::{Gate, Session};
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::Error;
use super::lines::Lines;
use super::protocol::{self, Response};

/// How long an answer may be held back while later requests run. The client can work on it meanwhile.
const HOLD_ANSWERS_FOR: Duration = Duration::from_micros(500);
const WATCH_INTERVAL: Duration = Duration::from_millis(10);
/// Calls run in the order that they came, unless one takes longer than this.
const OVERTAKE_AFTER: Duration = Duration::from_secs(1);
const MOST_CALLS_AT_ONCE: usize = 16;
const PIPE_BYTES: usize = 1 << 20;

struct Server {
    session: Session,
    input: Mutex<Lines<File>>,
    output: Mutex<File>,
    state: Mutex<State>,
    state_changed: Condvar,
}

#[derive(Default)]
struct State {
    /// Counts the threads that have been started. Only the newest reads.
    reader: u64,
    threads: usize,
    /// When the reader began the call that it is in.
    busy_since: Option<Instant>,
    /// Whether the watcher must be woken to see that.
    watcher_asleep: bool,
    answers: Vec<Response>,
    failure: Option<io::Error>,
}

/// Serves MCP until standard input ends, and every request has been answered.
///
/// Nothing else may use standard input or output meanwhile.
pub fn serve_stdio(gate: &Gate, session: Session) -> Result<(), Error> {
    let input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    // A large result then needs fewer turns with the client. Not every output is a pipe.
    let _ = rustix::pipe::fcntl_setpipe_size(&output, PIPE_BYTES);
    let (input, output) = (Mutex::new(Lines::new(input)), Mutex::new(output));
    Arc::new(Server { session, input, output, state: Mutex::default(), state_changed: Condvar::new() })
        .watch(gate)
}

impl Server {
    fn watch(self: Arc<Self>, gate: &Gate) -> Result<(), Error> {
        let mut state = self.state.lock();
        self.start_reader(gate, &mut state)?;
        while state.threads > 0 && state.failure.is_none() {
            state.watcher_asleep = state.busy_since.is_none();
            if state.watcher_asleep {
                self.state_changed.wait(&mut state);
            }
            self.state_changed.wait_while_for(&mut state, |state| state.threads > 0, WATCH_INTERVAL);
            let busy_for = state.busy_since.map_or(Duration::ZERO, |since| since.elapsed());
            if busy_for > OVERTAKE_AFTER && state.threads < MOST_CALLS_AT_ONCE {
                self.start_reader(gate, &mut state)?;
            }
            if busy_for > WATCH_INTERVAL {
                state.failure =
                    MutexGuard::unlocked(&mut state, || self.send_answers()).err().or(state.failure.take());
            }
        }
        // A client that has gone away has no more need of the server.
        state
            .failure
            .take()
            .filter(|error| error.kind() != io::ErrorKind::BrokenPipe)
            .map_or(Ok(()), |error| Err(error.into()))
    }

    fn start_reader(self: &Arc<Self>, gate: &Gate, state: &mut State) -> Result<(), Error> {
        (state.reader, state.threads, state.busy_since) = (state.reader + 1, state.threads + 1, None);
        let (server, reader) = (Arc::clone(self), state.reader);
        Ok(gate.spawn(move || {
            let served = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| server.serve(reader)));
            let served = served.unwrap_or_else(|_| Err(io::Error::other("the server panicked")));
            let mut state = server.state.lock();
            state.threads -= 1;
            state.failure = state.failure.take().or(served.err());
            server.state_changed.notify_one();
        })?)
    }

    /// Runs until the input ends, or until another thread has taken over the reading.
    fn serve(&self, reader: u64) -> io::Result<()> {
        let (mut line, mut holding_since) = (Vec::new(), None);
        loop {
            let mut input = self.input.lock();
            if let Some(since) = holding_since
                && (Instant::now() > since + HOLD_ANSWERS_FOR || !input.has_line()?)
            {
                self.send_answers()?;
                holding_since = None;
            }
            let rest = input.read(&mut line)?;
            let envelope = protocol::envelope(&line, rest)?;
            drop(input);
            if line.is_empty() {
                return self.send_answers();
            }
            if line.trim_ascii().is_empty() {
                continue;
            }

            holding_since = holding_since.or(Some(self.begin_call()));
            let response = protocol::respond(&self.session, &line, envelope);
            let mut state = self.state.lock();
            state.answers.extend(response);
            if state.reader != reader {
                drop(state);
                return self.send_answers();
            }
            state.busy_since = None;
        }
    }

    fn begin_call(&self) -> Instant {
        let (mut state, now) = (self.state.lock(), Instant::now());
        state.busy_since = Some(now);
        if std::mem::take(&mut state.watcher_asleep) {
            self.state_changed.notify_one();
        }
        now
    }

    fn send_answers(&self) -> io::Result<()> {
        let mut output = self.output.lock();
        let answers = std::mem::take(&mut self.state.lock().answers);
        let lines: Vec<_> = answers.into_iter().map(Response::wait).collect();
        let mut slices: Vec<_> =
            lines.iter().flat_map(|line| [line.as_bytes(), b"\n"]).map(IoSlice::new).collect();
        let mut unsent = slices.as_mut_slice();
        while !unsent.is_empty() {
            match output.write_vectored(unsent) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                written => IoSlice::advance_slices(&mut unsent, written?),
            }
        }
        Ok(())
    }
}
