//! Runnable examples of the Rust API.
