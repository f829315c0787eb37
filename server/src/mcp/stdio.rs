//! Serves one client on standard input and output.
//!
//! The thread that reads a request also runs and answers it, since a hand-over costs more than most calls do. When
//! requests queue up it only runs them, and the thread that started the server sends their answers in batches, each
//! after one sync of the log. That thread also brings in another when a call is slow. A thread of its own looks for
//! what happens outside the conversation: a new policy, or an answer given in a terminal.

use std::fs::File;
use std::io::{self, IoSlice, Write};
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use paperclip_runtime::{CallReport, Gate, Report, Session};
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::Error;
use super::lines::Lines;
use super::order::Order;
use super::protocol::{self, Call, Message, Rejection, Request, Response};
use super::questions::{Questions, newly_held};

/// How long an answer may be held back while later requests run. The client can work on it meanwhile.
const HOLD_ANSWERS_FOR: Duration = Duration::from_micros(500);
const WATCH_INTERVAL: Duration = Duration::from_millis(10);
/// Few enough that a busy client has one batch being run while another is synced and read.
const MOST_READS_TOGETHER: usize = 16;
/// A client that is in the middle of a burst sends its next request within this.
const GAP_IN_A_BURST: Duration = Duration::from_micros(30);
const MOST_ANSWERS_HELD: usize = 40;
const MOST_THREADS: usize = 16;
/// Threads that only wait for a person are counted apart, so that they keep nothing else from being served.
const MOST_WAITING_THREADS: usize = 100;
const PIPE_BYTES: usize = 1 << 20;
const LOOK_OUTSIDE_EVERY: Duration = Duration::from_secs(1);

struct Server {
    gate: Gate,
    session: Session,
    input: Mutex<Input>,
    output: Mutex<File>,
    order: Order,
    questions: Questions,
    on_pending: Box<dyn Fn(&CallReport) + Send + Sync>,
    state: Mutex<State>,
    wake_watcher: Condvar,
    wake_spare: Condvar,
}

struct Input {
    lines: Lines<File>,
    put_back: Option<Message>,
}

#[derive(Default)]
struct State {
    /// Threads that are serving. Others wait on `wake_spare` to be needed again.
    active: usize,
    /// Those of them that wait for a person.
    waiting: usize,
    /// Whether a thread is waiting for the client, which leaves the others nothing to do.
    listening: bool,
    requests_taken: u64,
    watcher_asleep: bool,
    answers: Vec<Response>,
    holding_since: Option<Instant>,
    /// The watcher is to send them, or is sending the last ones.
    answers_due: bool,
    ended: bool,
    failure: Option<Error>,
}

impl Input {
    fn next(&mut self) -> io::Result<Option<Message>> {
        if self.put_back.is_some() {
            return Ok(self.put_back.take());
        }
        let (line, rest) = self.lines.read()?;
        (!line.is_empty()).then(|| protocol::read_line(line, rest)).transpose()
    }
}

impl State {
    fn has_held_for_long(&self) -> bool {
        self.holding_since.is_some_and(|since| since.elapsed() > HOLD_ANSWERS_FOR)
    }
}

/// Serves MCP until standard input ends, and every request has been answered.
///
/// Nothing else may use standard input or output meanwhile. `on_pending` is told of each call that is held for a
/// person. The end of the input also ends the gate's [waits](Gate::stop_waiting).
pub fn serve_stdio(
    gate: &Gate,
    session: Session,
    on_pending: impl Fn(&CallReport) + Send + Sync + 'static,
) -> Result<(), Error> {
    let input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    // A large result then needs fewer turns with the client. Not every output is a pipe.
    let _ = rustix::pipe::fcntl_setpipe_size(&output, PIPE_BYTES);
    let server = Arc::new(Server {
        gate: gate.clone(),
        order: Order::default(),
        questions: Questions::new(gate.clone(), None),
        on_pending: Box::new(on_pending),
        session,
        input: Mutex::new(Input { lines: Lines::new(input), put_back: None }),
        output: Mutex::new(output),
        state: Mutex::default(),
        wake_watcher: Condvar::new(),
        wake_spare: Condvar::new(),
    });
    match server.run() {
        // A client that has gone away has no more need of the server.
        Err(Error::Io(error)) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        Err(error) => Err(error),
        Ok(()) => {
            // The threads are on their way out. The log is closed when the caller drops what is then the last gate.
            while Arc::strong_count(&server) > 1 {
                std::thread::yield_now();
            }
            Ok(())
        }
    }
}

impl Server {
    fn run(self: &Arc<Self>) -> Result<(), Error> {
        let (policy, tools) = (self.gate.refresh()?, self.learn_tools());
        std::thread::scope(|scope| {
            let (_running, stopped) = mpsc::channel();
            let look = move || self.look_outside(policy, tools, &stopped);
            std::thread::Builder::new().spawn_scoped(scope, look)?;
            let watched = self.watch();
            self.gate.stop_waiting();
            watched
        })?;
        Ok(self.send_now(self.questions.withdraw_all())?)
    }

    /// If the log or the output fails here, the next request meets that too, and reports it.
    fn look_outside(&self, mut policy: String, mut tools: Vec<String>, stopped: &Receiver<()>) {
        while stopped.recv_timeout(LOOK_OUTSIDE_EVERY) == Err(RecvTimeoutError::Timeout) {
            let mut news = self.questions.follow_up(&self.session);
            if let Some(new) = self.gate.refresh().ok().filter(|new| *new != policy) {
                policy = new;
                let before = std::mem::replace(&mut tools, self.learn_tools());
                if before != tools && self.questions.knows_client() {
                    news.push(Response::Ready(protocol::tools_changed()));
                }
            }
            let _ = self.send_now(news);
        }
    }

    /// Gives the names of those that are offered now.
    fn learn_tools(&self) -> Vec<String> {
        let tools = self.session.tools();
        self.order.learn(&tools);
        tools.iter().map(|tool| tool.name.clone()).collect()
    }

    fn watch(self: &Arc<Self>) -> Result<(), Error> {
        let mut state = self.state.lock();
        self.add_thread(&mut state)?;
        let running = |state: &State| (state.active > 0 || !state.ended) && state.failure.is_none();
        while running(&state) {
            let taken = state.requests_taken;
            let undisturbed = |state: &mut State| running(state) && !state.answers_due;
            let quiet = self.wake_watcher.wait_while_for(&mut state, undisturbed, WATCH_INTERVAL).timed_out();
            let stalled = quiet && state.requests_taken == taken;
            if stalled && state.listening {
                state.watcher_asleep = true;
                self.wake_watcher.wait_while(&mut state, |state| state.watcher_asleep && undisturbed(state));
                continue;
            }
            let most = MOST_THREADS + state.waiting.min(MOST_WAITING_THREADS);
            if stalled && !state.ended && state.active < most && !self.input.is_locked() {
                self.add_thread(&mut state)?;
            }
            if stalled || state.answers_due {
                MutexGuard::unlocked(&mut state, || self.send_answers())?;
                state.answers_due =
                    !state.answers.is_empty() && (state.listening || state.has_held_for_long());
            }
        }
        state.failure.take().map_or(Ok(()), Err)
    }

    fn add_thread(self: &Arc<Self>, state: &mut State) -> Result<(), Error> {
        if !self.wake_spare.notify_one() {
            let server = Arc::clone(self);
            self.gate.spawn(move || server.work())?;
        }
        state.active += 1;
        Ok(())
    }

    fn work(&self) {
        loop {
            let served = catch_unwind(AssertUnwindSafe(|| self.serve().and_then(|()| self.send_answers())));
            let served = served.unwrap_or_else(|_| Err(io::Error::other("the server panicked")));
            let mut state = self.state.lock();
            state.active -= 1;
            state.failure = state.failure.take().or(served.err().map(Error::Io));
            if state.ended || state.failure.is_some() {
                self.wake_watcher.notify_one();
                return;
            }
            self.wake_spare.wait(&mut state);
        }
    }

    /// Runs until the input ends, or until another thread is enough.
    fn serve(&self) -> io::Result<()> {
        while !self.state.lock().listening {
            let mut input = self.input.lock();
            match self.take_message(&mut input)? {
                None => break,
                Some(Message::Ignored) => {}
                Some(Message::Query(query)) => {
                    let answer = query.answer(&self.session).map_or_else(Rejection::in_full, |it| it.text);
                    self.hold(Response::Ready(answer))?;
                }
                Some(Message::Call(first)) => {
                    let turn = self.order.join(&first.tool);
                    let calls = self.with_like_reads(first, &mut input)?;
                    drop(input);
                    turn.wait();
                    protocol::submit(&self.session, &calls).try_for_each(|answer| self.hold(answer))?;
                    if calls.len() > MOST_READS_TOGETHER / 2 {
                        self.hand_over(&mut self.state.lock());
                    }
                }
                Some(Message::Introduction(client, answer)) => {
                    self.questions.meet(client);
                    self.hold(Response::Ready(answer))?;
                }
                Some(Message::Wait(call)) => self.wait_for_person(call, input)?,
                Some(Message::Retry(call)) => {
                    self.as_change(input, || Some(self.questions.take_retry(&self.session, &call.request)))?;
                }
                Some(Message::Response(response)) if self.questions.awaits(&response) => {
                    self.as_change(input, || self.questions.take_response(&self.session, &response))?;
                }
                Some(Message::Response(_)) => {}
                Some(Message::Cancelled(id)) => {
                    self.questions.withdraw_for(&id).into_iter().try_for_each(|notice| self.hold(notice))?;
                }
            }
        }
        Ok(())
    }

    /// It takes no turn, since later calls must not wait for the person too.
    fn wait_for_person(&self, call: Call, input: MutexGuard<Input>) -> io::Result<()> {
        drop(input);
        self.state.lock().waiting += 1;
        let held = protocol::submit(&self.session, &[call]).try_for_each(|answer| self.hold(answer));
        self.state.lock().waiting -= 1;
        held
    }

    /// A yes applies a call's changes, so an answer takes its turn as any change does.
    fn as_change(
        &self,
        input: MutexGuard<Input>,
        answer: impl FnOnce() -> Option<Response>,
    ) -> io::Result<()> {
        let turn = self.order.join_as_change();
        drop(input);
        turn.wait();
        answer().map_or(Ok(()), |response| self.hold(response))
    }

    /// Gives `None` at the end of the input.
    fn take_message(&self, input: &mut Input) -> io::Result<Option<Message>> {
        if input.put_back.is_none() && !input.lines.has_line()? {
            self.begin_listening()?;
        }
        let message = input.next()?;
        let mut state = self.state.lock();
        (state.listening, state.ended) = (false, message.is_none());
        state.requests_taken += 1;
        if std::mem::take(&mut state.watcher_asleep) {
            self.wake_watcher.notify_one();
        }
        if state.ended {
            self.gate.stop_waiting();
            // Each spare thread wakes, meets the end of the input, and goes.
            state.active += self.wake_spare.notify_all();
        }
        Ok(message)
    }

    /// A call, and if it only reads, those of the same tool that are waiting right behind it.
    fn with_like_reads(&self, first: Call, input: &mut Input) -> io::Result<Vec<Call>> {
        let most = if self.order.only_reads(&first.tool) { MOST_READS_TOGETHER } else { 1 };
        let mut calls = vec![first];
        let patience = |taken| if taken > 1 { GAP_IN_A_BURST } else { Duration::ZERO };
        while calls.len() < most
            && input.put_back.is_none()
            && input.lines.has_line_within(patience(calls.len()))?
        {
            match input.next()? {
                Some(Message::Call(call)) if calls.iter().all(|other| other.tool == call.tool) => {
                    calls.push(call)
                }
                other => input.put_back = other,
            }
        }
        Ok(calls)
    }

    /// A lone answer goes out from here. With more, the client has more to send, and this thread must be free for it.
    fn begin_listening(&self) -> io::Result<()> {
        let mut state = self.state.lock();
        state.listening = true;
        if state.answers.len() > 1 || state.answers_due {
            self.hand_over(&mut state);
            return Ok(());
        }
        drop(state);
        self.send_answers()
    }

    /// A client that has stopped reading stops the calls too, so that its answers cannot fill the memory.
    fn hold(&self, answer: Response) -> io::Result<()> {
        let mut state = self.state.lock();
        state.answers.push(answer);
        state.holding_since.get_or_insert_with(Instant::now);
        if state.answers.len() >= MOST_ANSWERS_HELD {
            drop(state);
            return self.send_answers();
        }
        if state.has_held_for_long() {
            self.hand_over(&mut state);
        }
        Ok(())
    }

    fn hand_over(&self, state: &mut State) {
        state.answers_due = true;
        self.wake_watcher.notify_one();
    }

    fn send_now(&self, messages: Vec<Response>) -> io::Result<()> {
        if messages.is_empty() {
            return Ok(());
        }
        self.state.lock().answers.extend(messages);
        self.send_answers()
    }

    /// Whoever started this client is the operator, so it is asked unless they have said otherwise.
    fn ask(&self, request: &Arc<Request>, report: &Report) -> Option<String> {
        (self.on_pending)(newly_held(report)?.0);
        (self.gate.asks_through_client() != Some(false)).then(|| self.questions.ask(request, report))?
    }

    fn send_answers(&self) -> io::Result<()> {
        let mut output = self.output.lock();
        let mut state = self.state.lock();
        state.holding_since = None;
        let answers = std::mem::take(&mut state.answers);
        drop(state);
        let line = |answer: Response| answer.wait(|request, report| self.ask(request, report));
        let lines: Vec<_> =
            answers.into_iter().map(|answer| line(answer).unwrap_or_else(Rejection::in_full)).collect();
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
