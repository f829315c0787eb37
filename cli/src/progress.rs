//! A bar on standard error, for a command that turns out to be long.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

const QUIET_FOR: Duration = Duration::from_millis(500);
const TEMPLATE: &str = "{msg} [{bar:30}] {percent:>3}%, about {eta} left";

/// The bar that is on the screen, where a warning can find it.
static SHOWN: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// Only a terminal gets the bar, and only after half a second. Drop it before printing the result.
pub struct Progress {
    label: &'static str,
    /// When the bar is due, unless there is to be none.
    due: Cell<Option<Instant>>,
    results_go_to_a_file: bool,
}

impl Progress {
    /// `label` is a word such as `Verifying`.
    pub fn new(label: &'static str) -> Self {
        let stdout = io::stdout().as_fd().try_clone_to_owned().and_then(|it| File::from(it).metadata());
        Self {
            label,
            due: Cell::new(io::stderr().is_terminal().then(|| Instant::now() + QUIET_FOR)),
            results_go_to_a_file: stdout.is_ok_and(|stdout| stdout.is_file()),
        }
    }

    /// The audit crate takes it as `&|done, of| progress.set(done, of)`.
    pub fn set(&self, done: u64, of: u64) {
        if self.due.get().is_none_or(|due| Instant::now() < due) {
            return;
        }
        let mut shown = SHOWN.lock().unwrap_or_else(PoisonError::into_inner);
        let bar = shown.get_or_insert_with(|| {
            let style = ProgressStyle::with_template(TEMPLATE).unwrap_or(ProgressStyle::default_bar());
            let bar = ProgressBar::new(of).with_style(style.progress_chars("=> ")).with_message(self.label);
            bar.with_position(done)
        });
        bar.set_length(of);
        bar.set_position(done);
    }

    /// Ends the bar before a streamed result, which may reach the same screen even through a pipe.
    pub fn give_way(&self) {
        if !self.results_go_to_a_file {
            self.end();
        }
    }

    /// Takes the bar away for good.
    pub fn end(&self) {
        if self.due.take().is_some() {
            wipe();
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.end();
    }
}

/// Takes the bar off the screen, to make room for a line. Further progress brings it back.
pub fn wipe() {
    if let Some(bar) = SHOWN.lock().unwrap_or_else(PoisonError::into_inner).take() {
        bar.finish_and_clear();
    }
}
