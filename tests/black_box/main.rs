//! Black-box tests of the `paperclip` binary and the public API, on the real kernel.
#![allow(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used,
    reason = "a test fails by panicking, in its helpers too"
)]

mod approvals;
mod approver;
mod audit;
mod audit_reading;
mod audit_report;
mod audit_retelling;
mod cli;
mod commands;
mod confinement;
mod crashes;
mod disk_faults;
mod docs;
mod doors;
mod embedding;
mod explain;
mod functions;
mod grants;
mod guarded;
mod harness;
mod http;
mod importing;
mod limits;
mod links;
mod lint;
mod loading;
mod log_faults;
mod mcp;
mod mcp_approvals;
mod native;
mod network;
mod operator;
mod other_writers;
mod own_tools;
mod paths;
mod pinning;
mod plans;
mod policy_tests;
mod prerequisites;
mod previews;
mod privacy;
mod proofs;
mod protected;
mod publishing;
mod reader;
mod ready_made;
mod reload;
mod replay;
mod reshuffle;
mod results;
mod retention;
mod revocation;
#[path = "../../audit/tests/log/sample.rs"]
#[expect(dead_code, reason = "the audit crate's own tests use the rest")]
mod sample;
mod schemas;
mod servers;
mod sessions;
mod signing;
mod staging;
mod suggest;
mod tokens;
mod tracer;
mod trust;
mod tutorial;
mod undo;
mod verdicts;
mod verifiers;
mod wasi;
mod witness;
mod workers;
mod writing_tools;
