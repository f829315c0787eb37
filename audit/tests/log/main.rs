//! Tests of the log through its public API.
#![expect(clippy::unwrap_used, reason = "a test's helpers fail as the test does")]

mod formats;
mod power_cuts;
mod processes;
mod recovery;
mod sample;
mod tampering;
mod writing;
