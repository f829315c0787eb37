//! Black-box tests of the `paperclip` binary and the public API, on the real kernel.
#![allow(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used,
    reason = "a test fails by panicking, in its helpers too"
)]

mod harness;
mod confinement;
mod crashes;
mod disk_faults;
mod limits;
mod loading;
mod other_writers;
mod reshuffle;
mod staging;
mod tracer;
mod workers;
mod embedding;
mod guarded;
mod mcp;
mod paths;
mod plans;
mod protected;
mod tokens;
mod trust;
mod verdicts;
mod audit;
mod cli;
