//! The Model Context Protocol in every revision from 2024-11-05 to 2026-07-28, and its door on standard input and output.
//!
//! A `tools/call` goes to the gate's validator as the bytes that the client sent. That is why this is not built on
//! an MCP library, which would parse the arguments first and let a duplicate key through.

pub(crate) mod client;
mod lines;
mod order;
mod prompt;
pub(crate) mod protocol;
pub(crate) mod questions;
mod stdio;

use std::io;

pub use stdio::serve_stdio;

/// Why the server stopped before the end of its input.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The gate could not provide a thread.
    #[error(transparent)]
    Gate(#[from] paperclip_runtime::Error),
    /// Standard input or output failed.
    #[error("cannot talk to the MCP client: {0}")]
    Io(#[from] io::Error),
}
