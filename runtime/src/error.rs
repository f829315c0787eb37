//! The errors that stop a whole plan, or keep a gate from opening.

use std::io;
use std::path::{Path, PathBuf};

use paperclip_guardrails::LoadError;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Why there is no report. What happens to a single call is in its [`CallReport`](crate::CallReport) instead.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The planner's output or the caller's token was refused, and nothing ran.
    #[error("{0}")]
    Refused(Problem),
    /// A mistake at a known place in a policy or configuration file.
    #[error(transparent)]
    Load(#[from] LoadError),
    /// Settings that cannot work, such as a tool that does not load or an unknown session.
    #[error("{0}")]
    Config(String),
    /// The configuration was only found, and asks for something that needs `paperclip trust`.
    #[error("{} is not trusted, so it cannot {wish}. Read it, then run `paperclip trust`", config.display())]
    Untrusted {
        /// The configuration file.
        config: PathBuf,
        /// What it asks for.
        wish: String,
    },
    /// Tools cannot be confined on this machine, so none runs.
    #[error("{0}")]
    Sandbox(String),
    /// The log cannot be written, so nothing runs.
    #[error(transparent)]
    Log(#[from] paperclip_audit::Error),
    /// The database of sessions' histories, approvals and undo data cannot be used.
    #[error("{0}")]
    Store(String),
    /// There is no such approval, or no such call to undo.
    #[error("{0}")]
    NotFound(String),
    /// An interrupted change cannot be undone without overwriting someone's later edit.
    #[error("{0}")]
    Conflict(String),
    /// Some calls took effect, and then the log or the journal failed. The next recovery records any file changes.
    #[error(
        "the changes of {} were applied, so do not repeat them, but the results are withheld: {cause}",
        listed(calls)
    )]
    Unconfirmed {
        /// The planner's ids for those calls.
        calls: Vec<String>,
        /// What failed.
        cause: Box<Error>,
    },
    /// One of Paperclip's own files cannot be used.
    #[error("cannot {action} {}: {cause}", path.display())]
    Io {
        /// What was tried, such as "read the policy".
        action: &'static str,
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
}

impl Error {
    /// A stable word for programs, as in `{"error": {"code", "message"}}`.
    pub fn code(&self) -> &str {
        match self {
            Self::Refused(problem) => &problem.code,
            Self::Load(_) | Self::Config(_) => "invalid_configuration",
            Self::Untrusted { .. } => "untrusted_configuration",
            Self::Sandbox(_) => "sandbox_unavailable",
            Self::Log(_) => "log_unavailable",
            Self::Store(_) => "store_unavailable",
            Self::NotFound(_) => "not_found",
            Self::Conflict(_) => "conflict",
            Self::Unconfirmed { .. } => "unconfirmed",
            Self::Io { .. } => "io",
        }
    }

    /// This error, when these calls have taken effect before it.
    pub(crate) fn after(self, earlier: impl IntoIterator<Item = String>) -> Self {
        let (later, cause) = match self {
            Self::Unconfirmed { calls, cause } => (calls, cause),
            other => (Vec::new(), Box::new(other)),
        };
        let calls: Vec<_> = earlier.into_iter().chain(later).collect();
        if calls.is_empty() { *cause } else { Self::Unconfirmed { calls, cause } }
    }

    /// For `map_err`.
    pub(crate) fn io<E: Into<io::Error>>(action: &'static str, path: &Path) -> impl FnOnce(E) -> Self {
        move |cause| Self::Io { action, path: path.to_owned(), cause: cause.into() }
    }
}

/// A refusal, or the failure of one call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error, JsonSchema)]
#[error("{message}")]
pub struct Problem {
    /// A stable word in snake case, such as `cut_off` or `timeout`.
    pub code: String,
    /// What went wrong and what to do about it.
    pub message: String,
}

impl Problem {
    pub(crate) fn new(code: &str, message: impl Into<String>) -> Self {
        Self { code: code.to_owned(), message: message.into() }
    }
}

impl From<&Error> for Problem {
    fn from(error: &Error) -> Self {
        Self::new(error.code(), error.to_string())
    }
}

fn listed(calls: &[String]) -> String {
    calls.iter().map(|id| quoted(id)).collect::<Vec<_>>().join(", ")
}

/// Someone else's text, quoted for a message: one line, with nothing invisible, and not too long.
pub(crate) fn quoted(text: &str) -> String {
    const LONGEST: usize = 200;
    let mut quote = String::from("`");
    for character in text.chars().take(LONGEST) {
        match character {
            '\'' | '"' | '\\' => quote.push(character),
            _ => quote.extend(character.escape_debug()),
        }
    }
    quote.push_str(if text.chars().nth(LONGEST).is_some() { "…`" } else { "`" });
    quote
}
