//! Tests of the log through its public API.
#![expect(clippy::unwrap_used, clippy::indexing_slicing, reason = "a test's helpers fail as the test does")]

mod formats;
mod handovers;
mod power_cuts;
mod processes;
mod proofs;
mod reading;
mod recovery;
mod retention;
mod sample;
mod story;
mod tampering;
mod witnesses;
mod writing;
