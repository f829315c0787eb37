//! The monitor: a worker that starts one native program, and stands between it and every file and socket.
//!
//! The program's tree can open nothing by itself. seccomp hands each of its system calls that takes a path to the
//! monitor, which puts it to the broker as a Wasm tool's worker would. So a block inside a granted folder holds, writes
//! are staged, and no namespace is needed. Between calls the monitor answers nothing.

mod answer;
mod brokered;
mod caller;
mod confine;
mod copies;
mod current_folders;
mod direct;
mod filter;
mod group;
mod open_files;
mod places;
mod proxy;
mod status;
mod streams;
mod supervisor;
mod syscall;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use self::caller::Caller;
use self::current_folders::CurrentFolders;
use self::open_files::OpenFiles;
use self::proxy::Proxy;
use self::streams::Streams;
use self::supervisor::Supervisor;
use crate::limits::{Limits, Overrun};
use crate::native::start::Start;
use crate::native::view::View;
use crate::sandbox::channel::{Channel, STAY_AWAKE};
use crate::sandbox::probe::Layers;
use crate::sandbox::protocol::{Failure, FromWorker, Output, ToMonitor};
use crate::trusted_code::Listener;

/// How long a look at a path is good for, and how often the bytes in open files are counted.
const TICK: Duration = Duration::from_millis(50);

/// What a system call comes to.
type Outcome<T> = Result<T, Errno>;

struct Monitor {
    supervisor: Supervisor,
    limits: Limits,
    view: View,
    streams: Streams,
    proxy: Proxy,
    events: Receiver<Event>,
    bell: Arc<OwnedFd>,
    /// How the first process ended, unless it succeeded.
    ended: Option<Result<(), String>>,
    /// The limit that the tree has passed.
    overrun: Arc<OnceLock<Overrun>>,
    is_in_a_call: Arc<AtomicBool>,
    current_folders: CurrentFolders,
    open_files: OpenFiles,
    tidy_at: usize,
    last_seen: Option<(PathBuf, brokered::Seen)>,
    /// The umask that the supervisor applies to what it creates.
    usual_mask: u32,
}

/// What the monitor's other threads tell it.
enum Event {
    Ended(Result<(), String>),
    Request(Box<proxy::Exchange>),
}

#[derive(Clone)]
struct Teller(Sender<Event>, Arc<OwnedFd>);

/// Serves the supervisor until it hangs up, and then leaves no process behind.
pub(crate) fn serve(mut channel: Channel, start: Start, layers: Layers, limits: Limits) -> io::Result<()> {
    let (scratch, opened) = (start.view.scratch.clone(), Monitor::new(start, layers, limits));
    let served = match opened {
        Ok((mut monitor, listener)) => {
            channel.send(&FromWorker::Ready).and_then(|()| monitor.obey(&listener))
        }
        Err(why) => channel.send(&FromWorker::Unconfined(why.to_string())),
    };
    group::end();
    // The supervisor may be gone.
    let _ = std::fs::remove_dir_all(scratch);
    served
}

impl Monitor {
    fn new(start: Start, layers: Layers, limits: Limits) -> io::Result<(Self, Listener)> {
        std::env::set_current_dir(&start.folder)?;
        let current_folders = CurrentFolders::new(&start.folder)?;
        let usual_mask = 0o777 & !Caller(rustix::process::getpid()).masked(0o777)?;
        let ((sender, events), bell) = (mpsc::channel(), Arc::new(eventfd(0, EventfdFlags::CLOEXEC)?));
        let teller = Teller(sender, Arc::clone(&bell));
        confine::monitor(&start.view, layers, &limits)?;

        let (proxy, (streams, theirs)) = (Proxy::new(&start.view, teller.clone())?, Streams::new()?);
        let listener = confine::start_program(&start, layers, theirs, teller)?;
        let (overrun, is_in_a_call) = (Arc::new(OnceLock::new()), Arc::new(AtomicBool::new(true)));
        let (passed, is_busy) = (Arc::clone(&overrun), Arc::clone(&is_in_a_call));
        std::thread::Builder::new().spawn(move || {
            passed.get_or_init(|| group::watch(limits.memory, &is_busy));
            group::end();
        })?;
        let monitor = Self {
            supervisor: Supervisor::new(),
            limits,
            view: start.view,
            streams,
            proxy,
            events,
            bell,
            ended: None,
            overrun,
            is_in_a_call,
            current_folders,
            open_files: OpenFiles::default(),
            tidy_at: copies::TIDY_EVERY,
            last_seen: None,
            usual_mask,
        };
        Ok((monitor, listener))
    }

    fn obey(&mut self, listener: &Listener) -> io::Result<()> {
        loop {
            match self.supervisor.next_order()? {
                ToMonitor::Send(line) => self.streams.send(line + "\n"),
                ToMonitor::Run(input) => self.finish(true, |it| it.run(listener, input))?,
                ToMonitor::Receive => self.finish(true, |it| it.receive(listener))?,
                ToMonitor::Peek => self.finish(true, Self::peek)?,
                ToMonitor::Settle => {
                    self.finish(false, |it| it.stage_all().map(|()| Output::Text(String::new())))?
                }
            }
        }
    }

    /// Carries out an order that has a result, and gives that to the supervisor.
    fn finish(
        &mut self,
        call_goes_on: bool,
        order: impl FnOnce(&mut Self) -> Result<Output, Failure>,
    ) -> io::Result<()> {
        let was_in_a_call = self.is_in_a_call.swap(call_goes_on, Ordering::Relaxed);
        let checked = if was_in_a_call { Ok(()) } else { self.check_kept_files() };
        let result = checked.and_then(|()| order(self));
        self.supervisor.finish(self.overrun.get().map_or(result, |overrun| Err(Failure::Overrun(*overrun))))
    }

    fn run(&mut self, listener: &Listener, input: String) -> Result<Output, Failure> {
        self.streams.send(input);
        self.streams.close_input_when_sent();
        self.answer_until(listener, |_| false)?;
        group::end();
        self.streams.pump(self.limits.output)?;
        if let Some(Err(how)) = &self.ended {
            let message = format!(
                "The command failed ({how}), and its staged changes were discarded.\n{}",
                self.streams.last_errors()
            );
            return Err(Failure::Error(message.trim_end().into()));
        }
        self.stage_all()?;
        Ok(Output::printed(&self.streams.take_all()))
    }

    fn receive(&mut self, listener: &Listener) -> Result<Output, Failure> {
        self.answer_until(listener, Streams::has_line)?;
        self.streams.take_line().map_or_else(|| self.peek(), |line| Ok(Output::Text(line)))
    }

    /// A line that is waiting, or else no text.
    fn peek(&mut self) -> Result<Output, Failure> {
        self.hear_events();
        self.streams.pump(self.limits.output)?;
        match (self.streams.take_line(), &self.ended) {
            (None, Some(ended)) => {
                let how = ended.clone().err().unwrap_or_else(|| "exit status: 0".into());
                Err(Failure::Trap(format!("it ended ({how}). {}", self.streams.last_errors())))
            }
            (line, _) => Ok(Output::Text(line.unwrap_or_default())),
        }
    }

    /// Keeps the program going until `is_done`, or until its first process ends.
    fn answer_until(
        &mut self,
        listener: &Listener,
        is_done: fn(&mut Streams) -> bool,
    ) -> Result<(), Failure> {
        let lost = |error: Errno| Failure::Trap(error.to_string());
        let mut next_tick = Instant::now() + TICK;
        self.last_seen = None;
        while self.ended.is_none() && self.overrun.get().is_none() && !is_done(&mut self.streams) {
            let own = [listener.as_fd(), self.bell.as_fd(), self.supervisor.as_fd()];
            let mut watched: Vec<_> = own.iter().map(|it| PollFd::new(it, PollFlags::IN)).collect();
            watched.extend(self.streams.to_watch());
            wait_for(&mut watched).map_err(lost)?;
            let mut ready = watched.iter().map(|it| !it.revents().is_empty());
            let [has_call, has_event, has_hung_up] = [(); 3].map(|()| ready.next() == Some(true));
            let has_output = ready.any(|ready| ready);
            if has_hung_up {
                return Err(lost(Errno::PIPE));
            } else if has_output {
                self.streams.pump(self.limits.output)?;
            }
            if has_call {
                self.answer_one(listener);
            }
            if has_event {
                rustix::io::read(&*self.bell, &mut [0; 8]).map_err(lost)?;
                self.hear_events();
            }
            if self.open_files.len() >= self.tidy_at {
                self.tidy()?;
            }
            if Instant::now() >= next_tick {
                self.check_open_bytes()?;
                (next_tick, self.last_seen) = (Instant::now() + TICK, None);
            }
        }
        Ok(())
    }

    fn hear_events(&mut self) {
        while let Ok(event) = self.events.try_recv() {
            match event {
                Event::Ended(how) => self.ended = Some(how),
                Event::Request(exchange) => exchange.put_to(&mut self.supervisor),
            }
        }
    }
}

impl Teller {
    fn tell(&self, event: Event) {
        let _ = self.0.send(event);
        let _ = rustix::io::write(&*self.1, &1u64.to_ne_bytes());
    }
}

/// For at most a tick. It stays awake at first, as a program's system calls come in runs.
fn wait_for(watched: &mut [PollFd]) -> Outcome<()> {
    let awake_until = Instant::now() + STAY_AWAKE;
    loop {
        let patience = if Instant::now() < awake_until { Duration::ZERO } else { TICK };
        match poll(watched, patience.try_into().ok().as_ref()) {
            Ok(0) if patience.is_zero() => std::thread::yield_now(),
            Ok(_) | Err(Errno::INTR) => return Ok(()),
            Err(error) => return Err(error),
        }
    }
}

/// Another description of a file that has no path.
fn reopen(file: &File, flags: OFlags) -> Outcome<OwnedFd> {
    rustix::fs::open(link_to(file), flags | OFlags::CLOEXEC, Mode::empty())
}

fn link_to(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

fn errno(error: io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}
