//! How a command ends: its exit code, and its error if it has one.

use std::io;
use std::path::Path;

use miette::{GraphicalReportHandler, GraphicalTheme};
use paperclip_runtime::{Error, LoadError, Problem};
use paperclip_server::http;
use serde_json::json;

use crate::output::{Output, RED, diagnostic};
use crate::visible::{Line, Text};

/// The exit codes. Where several apply, the highest stands.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    Invalid = 2,
    Blocked = 3,
    Pending = 4,
}

/// Why a command has no result.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The only kind whose message may have several lines.
    #[error("{0}")]
    Usage(String),
    #[error(transparent)]
    Runtime(#[from] Error),
    /// The log cannot be read. One that cannot be written is the runtime's error.
    #[error(transparent)]
    Reading(#[from] paperclip_audit::Error),
    #[error("{0}")]
    NotFound(String),
    #[error("cannot talk to the MCP client: {0}")]
    Connection(io::Error),
    #[error(transparent)]
    Server(#[from] http::Error),
}

impl Failure {
    /// For `map_err`.
    pub fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Error::Io { action, path: path.to_owned(), cause }.into()
    }

    /// The value of `error` in JSON.
    pub fn problem(&self) -> Problem {
        let code = match self {
            Self::Usage(_) => "usage",
            Self::Runtime(error) => error.code(),
            Self::Reading(_) => "log_unreadable",
            Self::NotFound(_) => "not_found",
            Self::Server(http::Error::Settings(_)) => "invalid_configuration",
            Self::Connection(_) | Self::Server(_) => "io",
        };
        Problem { code: code.into(), message: self.to_string() }
    }

    /// Prints the error, and gives its exit code.
    pub fn report(&self, out: &mut Output) -> Exit {
        let Problem { code, message } = self.problem();
        match self {
            _ if out.wants_json() => out.json(&json!({ "error": self.problem() })),
            Self::Runtime(Error::Load(error)) => diagnostic(format_args!("{}", with_source_line(error))),
            Self::Runtime(Error::Refused(_)) => {
                diagnostic(format_args!("{RED}refused{RED:#} ({}): {}", Line(code), Line(message)));
            }
            Self::Usage(_) => diagnostic(format_args!("{RED}error{RED:#}: {}", Text(message))),
            _ => diagnostic(format_args!("{RED}error{RED:#}: {}", Line(message))),
        }
        self.exit()
    }

    fn exit(&self) -> Exit {
        match self {
            Self::Runtime(Error::Refused(_) | Error::Sandbox(_) | Error::Log(_) | Error::Store(_)) => {
                Exit::Blocked
            }
            Self::Runtime(Error::Conflict(_) | Error::NotFound(_) | Error::Unconfirmed { .. })
            | Self::Reading(_)
            | Self::NotFound(_)
            | Self::Connection(_)
            | Self::Server(http::Error::Io(_) | http::Error::CutShort) => Exit::Failed,
            Self::Runtime(_) | Self::Usage(_) | Self::Server(_) => Exit::Invalid,
        }
    }
}

/// A load error has made its own text inert.
pub fn with_source_line(error: &LoadError) -> String {
    let handler = GraphicalReportHandler::new_themed(GraphicalTheme::unicode()).with_wrap_lines(false);
    let mut text = String::new();
    match handler.render_report(&mut text, error) {
        Ok(()) => text.trim_end().to_owned(),
        Err(_) => error.to_string(),
    }
}
