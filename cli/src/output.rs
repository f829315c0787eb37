//! Standard output and standard error. Everything that the command prints goes through here.

use std::fmt::{self, Display};
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Stdout, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use serde::Serialize;

use crate::exit::Exit;
use crate::visible::{JsonEscapes, Line, Text};

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GREEN: Style = AnsiColor::Green.on_default().bold();
pub const YELLOW: Style = AnsiColor::Yellow.on_default().bold();
pub const RED: Style = AnsiColor::Red.on_default().bold();

static TO_THE_SERVERS_LOG: AtomicBool = AtomicBool::new(false);

/// Standard output. A failed write is kept for [`finish`](Self::finish), so that it cannot hide a call's exit code.
pub struct Output {
    stdout: BufWriter<Stdout>,
    json: bool,
    colour: bool,
    error: Option<io::Error>,
}

impl Output {
    /// `json` is whether `--json` was given.
    pub fn new(json: bool) -> Self {
        let colour = AutoStream::choice(&io::stdout()) != ColorChoice::Never;
        Self { stdout: BufWriter::new(io::stdout()), json, colour, error: None }
    }

    /// Prints a command's result, as JSON or for people.
    pub fn result(&mut self, value: &impl Serialize, for_people: impl FnOnce(&mut Self)) {
        if self.json { self.json(value) } else { for_people(self) }
    }

    /// For results that cannot go through [`result`](Self::result).
    pub fn wants_json(&self) -> bool {
        self.json
    }

    /// Prints a value on one line.
    pub fn json(&mut self, value: &impl Serialize) {
        self.attempt(|stdout| {
            value.serialize(&mut serde_json::Serializer::with_formatter(&mut *stdout, JsonEscapes))?;
            writeln!(stdout)
        });
    }

    /// Prints text that is meant for a program: exactly, unless it would reach a terminal.
    pub fn exact(&mut self, text: &str) {
        if self.stdout.get_ref().is_terminal() {
            writeln!(self, "{}", Text(text));
        } else {
            self.attempt(|stdout| writeln!(stdout, "{text}"));
        }
    }

    /// What `write!` calls. Other people's text must be wrapped in [`Line`] or [`Text`].
    pub fn write_fmt(&mut self, text: fmt::Arguments) {
        if self.colour {
            self.attempt(|stdout| stdout.write_fmt(text));
        } else {
            self.attempt(|stdout| write!(stdout, "{}", anstream::adapter::strip_str(&text.to_string())));
        }
    }

    /// The terminal's width, if this is one.
    pub fn columns(&self) -> Option<usize> {
        terminal_size::terminal_size_of(self.stdout.get_ref()).map(|(width, _)| width.0.into())
    }

    /// Whether nobody is reading any more.
    pub fn is_closed(&self) -> bool {
        self.error.is_some()
    }

    /// For a result that must not wait for a gate to close, which may publish a checkpoint.
    pub fn flush(&mut self) {
        self.attempt(Write::flush);
    }

    /// Flushes. A reader that has had enough, such as `head`, is no failure; a full disk is.
    pub fn finish(mut self) -> Exit {
        self.flush();
        match self.error.filter(|error| error.kind() != ErrorKind::BrokenPipe) {
            Some(error) => {
                diagnostic(format_args!("{RED}error{RED:#}: cannot write the result: {error}"));
                Exit::Failed
            }
            None => Exit::Done,
        }
    }

    fn attempt(&mut self, write: impl FnOnce(&mut BufWriter<Stdout>) -> io::Result<()>) {
        if self.error.is_none() {
            self.error = write(&mut self.stdout).err();
        }
    }
}

/// Tells the user something that is not the result.
pub fn note(message: impl Display) {
    if TO_THE_SERVERS_LOG.load(Ordering::Relaxed) {
        return tracing::info!("{message}");
    }
    diagnostic(format_args!("{BOLD}note{BOLD:#}: {}", Line(message)));
}

/// Tells the user of a problem that does not stop the command.
pub fn warn(message: impl Display) {
    diagnostic(format_args!("{YELLOW}warning{YELLOW:#}: {}", Line(message)));
}

/// While `serve` runs, diagnostics go to the server's log, which is JSON and never blocks.
pub fn with_the_servers_log<T>(serve: impl FnOnce() -> T) -> T {
    TO_THE_SERVERS_LOG.store(true, Ordering::Relaxed);
    let served = serve();
    TO_THE_SERVERS_LOG.store(false, Ordering::Relaxed);
    served
}

/// Prints a line on standard error. If that fails, there is nowhere left to say so.
pub fn diagnostic(line: fmt::Arguments) {
    if TO_THE_SERVERS_LOG.load(Ordering::Relaxed) {
        let line = anstream::adapter::strip_str(&line.to_string()).to_string();
        return tracing::warn!("{}", line.trim_start_matches("warning: "));
    }
    let _ = anstream::stderr().write_all(format!("{line}\n").as_bytes());
}
