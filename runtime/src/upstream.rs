//! Other people's MCP servers, which Paperclip calls as a client. Nothing that they send is trusted.

mod client;
mod link;
mod listed;
mod remote;
mod result;

use std::io;

pub(crate) use link::{Link, Server, ServerTool, list};
pub(crate) use listed::Listed;
pub(crate) use remote::{Called, Endpoint, Idle};
pub(crate) use result::Relayed;

use crate::error::{Problem, quoted};

/// Carries JSON-RPC messages to one server and back, until the deadline of the call.
///
/// `TimedOut` is that deadline, and `FileTooLarge` a message past the limit on output. From `send`, `BrokenPipe` means
/// that the server was gone and cannot have acted on the message.
pub(crate) trait Transport {
    /// `message` has no line break.
    fn send(&mut self, message: &str) -> io::Result<()>;

    fn receive(&mut self) -> io::Result<String>;

    /// A message that is waiting already.
    fn arrived(&mut self) -> io::Result<Option<String>>;

    /// Whether the server can speak between requests.
    fn stays_open(&self) -> bool {
        true
    }

    /// Learns which revision the later messages are in.
    fn agree(&mut self, _revision: &'static str) {}
}

/// Why a server gave no result. Its text may quote the server.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error("{}", in_words(.0))]
    Transport(#[from] io::Error),
    /// It had ended since its last call, and has not seen this one.
    #[error("{0}")]
    Lapsed(io::Error),
    #[error("{0}")]
    Protocol(String),
    /// The tool, or the server on its behalf, answered with an error.
    #[error("{0}")]
    Tool(String),
    /// The tool is not as it was pinned, and was not called.
    #[error("{0}")]
    Unaccepted(Problem),
}

impl Fault {
    /// Whether the server's process or session must be replaced.
    pub(crate) fn spoils_link(&self) -> bool {
        !matches!(self, Self::Tool(_) | Self::Unaccepted(_))
    }

    /// Whether to make the same call again, on the replacement.
    pub(crate) fn may_retry(&self) -> bool {
        matches!(self, Self::Lapsed(_))
    }

    /// An error in answer to anything but a call leaves nothing to go on with.
    fn in_answer_to(self, method: &str) -> Self {
        match self {
            Self::Tool(words) => Self::Protocol(format!("it answered `{method}` with {}", quoted(&words))),
            other => other,
        }
    }
}

fn in_words(error: &io::Error) -> String {
    if error.kind() == io::ErrorKind::TimedOut {
        "it did not answer in time".into()
    } else {
        error.to_string()
    }
}
