//! What the supervisor and a worker say to each other. The supervisor trusts none of what it hears.

use std::fmt;
use std::marker::PhantomData;
use std::path::PathBuf;

use serde::de::{self, IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_bytes::ByteBuf;

use super::probe::{Escape, Layers};
use crate::files::resolve::LastLink;
use crate::limits::{Limits, Overrun};
use crate::network::message::HttpRequest;

/// The only argument of a worker process.
pub(crate) const WORKER_ARGUMENT: &str = "--paperclip-worker";
pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Paths, pieces or headers in one request. An empty one is a byte of the message, and far more of the supervisor's memory.
pub(crate) const MOST_IN_A_REQUEST: usize = 4096;

/// The supervisor's first message.
#[derive(Serialize, Deserialize)]
pub(crate) struct Start<'a> {
    /// First, so that a worker of any other version can still read it.
    pub(crate) version: &'a str,
    pub(crate) layers: Layers,
    pub(crate) limits: Limits,
    #[serde(borrow)]
    pub(crate) job: Job<'a>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Job<'a> {
    /// Say what the file is, and compile nothing.
    Survey {
        #[serde(with = "serde_bytes")]
        wasm: &'a [u8],
    },
    Compile {
        #[serde(with = "serde_bytes")]
        wasm: &'a [u8],
    },
    Serve {
        #[serde(with = "serde_bytes")]
        compiled: &'a [u8],
        way: Way,
        /// The folders that `wasi:filesystem` starts from. The first is the workspace.
        folders: Vec<String>,
    },
    /// Start a native program, and answer its system calls.
    Monitor(Box<crate::native::start::Start>),
    /// Try to get out, at targets that the supervisor has set up for the purpose.
    Probe { file: PathBuf, socket: PathBuf, process: i32 },
    /// Be the process that a probe aims at.
    StandBy,
}

/// How a component is called.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Way {
    /// Through the `tool` world.
    Tool,
    Command {
        argv: Vec<String>,
    },
    /// `FUNCTION` or `INTERFACE#FUNCTION`.
    Function(String),
}

/// How orders and their results travel.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Pace {
    /// One at a time.
    Alone,
    /// Each as soon as it is ready, so that a supervisor with one busy thread works while its worker does.
    Streamed,
    /// A batch in one write each way, with no spinning, for a supervisor whose other threads need the cores.
    Together,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Order<'a> {
    Describe,
    Call {
        tool: &'a str,
        args: &'a str,
        /// Whole files that the arguments name, sent along to spare a round trip.
        files: Vec<(String, ByteBuf)>,
        /// False when more orders follow at once, and would be mistaken for the answer to a request.
        may_ask: bool,
        pace: Pace,
    },
}

/// Each but `Send` is answered with `Finished`.
#[derive(Serialize, Deserialize)]
pub(crate) enum ToMonitor {
    /// Run a command to its end, with this on its standard input.
    Run(String),
    /// A line for a server.
    Send(String),
    /// Wait for its next line.
    Receive,
    /// A line that is waiting, or else no text.
    Peek,
    /// The call is over: stage what is left.
    Settle,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum FromWorker {
    /// Confined, and ready for an order.
    Ready,
    /// It could not confine itself, and exits.
    Unconfined(String),
    /// The component is not valid, or not a tool.
    Unloadable(String),
    /// A `Survey`, as JSON.
    Surveyed(String),
    Compiled(ByteBuf),
    Probed {
        escape: Escape,
        succeeded: bool,
    },
    Request(FileRequest),
    /// The answer is an `HttpResult`.
    Http(HttpRequest),
    Finished(Result<Output, Failure>),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Output {
    Text(String),
    Json(String),
}

impl Output {
    /// What a command's standard output stands for.
    pub(crate) fn printed(bytes: &[u8]) -> Self {
        let text = String::from_utf8_lossy(bytes).into_owned();
        let is_object =
            text.trim_start().starts_with('{') && serde_json::from_str::<IgnoredAny>(&text).is_ok();
        if is_object { Self::Json(text) } else { Self::Text(text) }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Failure {
    /// The tool's own error.
    Error(String),
    Trap(String),
    Overrun(Overrun),
}

/// Each has one kind of answer, a [`FileResult`] of the type named here unless it says otherwise.
#[derive(Serialize, Deserialize)]
pub(crate) enum FileRequest {
    /// A plain `Vec<String>`.
    Roots,
    /// `String`
    Resolve(String),
    /// A plain list, with a result of [`Metadata`] for each path.
    Stat(#[serde(deserialize_with = "bounded")] Vec<String>),
    /// A plain list, with a result of `ByteBuf` for each path.
    Read {
        #[serde(deserialize_with = "bounded")]
        paths: Vec<String>,
        offset: u64,
        length: u64,
    },
    /// `Vec<Entry>`
    List(String),
    /// [`Found`]
    Find { path: String, last_link: LastLink, intent: Intent },
    /// `()`. It stops at the first piece that fails.
    Write(#[serde(deserialize_with = "bounded")] Vec<Piece>),
    /// `()`
    Change(FileChange),
    /// `()`, if no rule keeps the call from a file that a monitor can reach by itself.
    Unblocked { path: String, to_write: bool },
}

/// What a path is looked up for. A look at a forbidden path is only refused, and anything more blocks the call.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Intent {
    Look,
    Read,
    Write,
}

/// What a path leads to.
#[derive(Serialize, Deserialize)]
pub(crate) enum Found {
    Present {
        real: PathBuf,
        metadata: Metadata,
    },
    /// Nothing, but something could be made there.
    Free {
        real: PathBuf,
    },
    NoFolder,
    InAFile,
    Loop,
}

/// Bytes for part of a file.
#[derive(Serialize, Deserialize)]
pub(crate) struct Piece {
    pub(crate) path: String,
    /// None to append.
    pub(crate) offset: Option<u64>,
    pub(crate) bytes: ByteBuf,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum FileChange {
    Replace { path: String, contents: ByteBuf },
    Resize { path: String, size: u64 },
    SetMode { path: String, mode: u32 },
    CreateFolder(String),
    Remove { path: String, recursive: bool },
    Rename { from: String, to: String, replace: bool },
}

pub(crate) type FileResult<T> = Result<T, FileError>;

// The types of the tools' own interface travel as they are.
pub(crate) use crate::worker::bindings::paperclip::tool::files::{
    Entry, Error as FileError, ErrorCode, Kind, Metadata,
};

/// Refuses a list of more than [`MOST_IN_A_REQUEST`] before it has stored the rest.
pub(crate) fn bounded<'de, D: Deserializer<'de>, T: Deserialize<'de>>(list: D) -> Result<Vec<T>, D::Error> {
    struct Bounded<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for Bounded<T> {
        type Value = Vec<T>;

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            write!(formatter, "at most {MOST_IN_A_REQUEST} items")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Vec<T>, A::Error> {
            let mut items = Vec::new();
            while let Some(item) = list.next_element()? {
                if items.len() == MOST_IN_A_REQUEST {
                    return Err(de::Error::invalid_length(items.len() + 1, &self));
                }
                items.push(item);
            }
            Ok(items)
        }
    }

    list.deserialize_seq(Bounded(PhantomData))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_holds_a_bounded_list() {
        let piece = |_| Piece { path: String::new(), offset: None, bytes: ByteBuf::new() };
        for (count, is_read) in [(MOST_IN_A_REQUEST, true), (MOST_IN_A_REQUEST + 1, false)] {
            let paths = || vec![String::new(); count];
            for request in [
                FileRequest::Stat(paths()),
                FileRequest::Read { paths: paths(), offset: 0, length: 1 },
                FileRequest::Write((0..count).map(piece).collect()),
            ] {
                let message = postcard::to_stdvec(&request).unwrap();
                assert_eq!(postcard::from_bytes::<FileRequest>(&message).is_ok(), is_read);
            }
        }
    }
}
