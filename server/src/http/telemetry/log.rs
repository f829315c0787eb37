//! JSON lines on standard error. A thread of their own writes them, so a slow reader loses lines and delays nothing.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::{Condvar, Mutex, MutexGuard};
use serde::Serialize;
use serde_json::Serializer;

use super::Exchange;
use crate::visible::JsonEscapes;

const MOST_LINES_WAITING: usize = 8192;
/// Lines gather for this long, so that a busy server does not wake a thread for each.
const GATHER_FOR: Duration = Duration::from_millis(20);
const FLUSH_WITHIN: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Level {
    Info,
    Warn,
    Error,
}

/// All that can be logged.
#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub(super) enum Event {
    Request(Exchange),
    /// What other commands print as a note or a warning.
    Notice(BTreeMap<&'static str, String>),
    LinesDropped {
        count: u64,
    },
}

#[derive(Serialize)]
struct Line {
    time: Timestamp,
    level: Level,
    #[serde(flatten)]
    event: Event,
}

#[derive(Default)]
struct Backlog {
    lines: Vec<Line>,
    dropped: u64,
    dropped_in_all: u64,
    is_writing: bool,
    is_closed: bool,
}

pub(super) struct Log {
    least: Level,
    backlog: Mutex<Backlog>,
    changed: Condvar,
}

impl Log {
    pub(super) fn start(least: Level) -> io::Result<Arc<Self>> {
        // Not through `io::stderr()`, whose lock a stalled write would keep.
        let output = File::from(io::stderr().as_fd().try_clone_to_owned()?);
        let log = Arc::new(Self { least, backlog: Mutex::default(), changed: Condvar::new() });
        let writer = Arc::clone(&log);
        std::thread::Builder::new().name("paperclip-log".into()).spawn(move || writer.write_to(&output))?;
        Ok(log)
    }

    pub(super) fn add(&self, level: Level, event: Event) {
        if level < self.least {
            return;
        }
        let (line, mut backlog) = (Line { time: Timestamp::now(), level, event }, self.backlog.lock());
        if backlog.lines.len() >= MOST_LINES_WAITING {
            backlog.dropped += 1;
            backlog.dropped_in_all += 1;
            return;
        }
        backlog.lines.push(line);
        if !backlog.is_writing {
            self.changed.notify_all();
        }
    }

    pub(super) fn dropped_in_all(&self) -> u64 {
        self.backlog.lock().dropped_in_all
    }

    /// Waits a moment for the last lines to be written.
    pub(super) fn close(&self) {
        let mut backlog = self.backlog.lock();
        if std::mem::replace(&mut backlog.is_closed, true) {
            return;
        }
        self.changed.notify_all();
        self.changed.wait_while_for(&mut backlog, |it| it.is_writing || !it.lines.is_empty(), FLUSH_WITHIN);
    }

    fn write_to(&self, mut output: &File) {
        let (mut backlog, mut lines, mut text) = (self.backlog.lock(), Vec::new(), Vec::new());
        while !(backlog.is_closed && backlog.lines.is_empty()) {
            self.changed.wait_while(&mut backlog, |it| it.lines.is_empty() && !it.is_closed);
            backlog.is_writing = true;
            self.changed.wait_while_for(&mut backlog, |it| !it.is_closed, GATHER_FOR);
            std::mem::swap(&mut lines, &mut backlog.lines);
            if let count @ 1.. = std::mem::take(&mut backlog.dropped) {
                lines.push(Line {
                    time: Timestamp::now(),
                    level: Level::Warn,
                    event: Event::LinesDropped { count },
                });
            }
            MutexGuard::unlocked(&mut backlog, || {
                text.clear();
                for line in lines.drain(..) {
                    // Only the output can fail, and then there is nowhere to say so.
                    let _ = line.serialize(&mut Serializer::with_formatter(&mut text, JsonEscapes));
                    text.push(b'\n');
                }
                let _ = output.write_all(&text);
            });
            backlog.is_writing = false;
            self.changed.notify_all();
        }
    }
}
