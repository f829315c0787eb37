//! Paperclip stands between an AI planner and the world.
//!
//! A [`Gate`] reads what a model said in a bounded Wasm validator, judges each call by a policy, runs the tools in
//! confined workers, and writes every step to a signed log before anything leaves the sandbox.
//!
//! ```no_run
//! use paperclip_runtime::{Config, Gate, worker_entry};
//!
//! fn main() -> Result<(), paperclip_runtime::Error> {
//!     worker_entry();
//!     let session = Gate::open(Config::load("paperclip.yaml")?)?.session()?;
//!     let report = session.run(r#"{"tool": "read_text_file", "args": {"path": "notes.txt"}}"#)?;
//!     println!("{}", report.reply());
//!     Ok(())
//! }
//! ```
//!
//! To audit the crate, start at `gate/call.rs`, which is the way of one call.

#[cfg(not(target_os = "linux"))]
compile_error!("Paperclip confines tools with Landlock and seccomp, which only Linux has");

mod approval;
mod config;
mod digest;
mod error;
mod files;
mod formats;
mod gate;
mod judgement;
mod limits;
mod monitor;
mod native;
mod network;
mod privacy;
mod private_folder;
mod program;
mod replay;
mod report;
mod sandbox;
mod state;
mod store;
mod suggest;
mod tokens;
mod tools;
mod trusted_code;
mod undo;
mod upstream;
mod validator;
mod worker;

pub use approval::webhook::Announcer;
pub use approval::{Answer, Approval, ApprovalState, Approver, HeldCall};
pub use config::{CONFIG_FILE, Config, ServeSettings, TlsFiles, config_schema, read_source};
pub use error::{Error, Problem};
pub use formats::{Format, UnknownFormat};
pub use gate::{
    Approvals, Attempt, Builder, Evidence, Gate, Inspection, Once, Reload, Session, SessionOptions,
    Submitted, Trial, Tried, Upkeep, VerifiedToken, WAIT_TOOL,
};
pub use limits::Limits;
// For `paperclip-server`. It would otherwise make ureq's version a part of our API.
#[doc(hidden)]
pub use network::own_client;
pub use paperclip_audit as audit;
pub use paperclip_guardrails::{Effect, INIT_POLICY, LoadError};
pub use privacy::{Erased, GrantRequest};
pub use replay::{Compared, Decided, Direction, LeftOut, LogFilter, Loss, Replay};
pub use report::{
    CallReport, CallVerdict, Change, Operation, Report, RequestContents, RequestReport, RequestState, Status,
    Verdicts,
};
pub use sandbox::cache::cache_folder;
pub use state::{Delivery, Published, Rotation, SessionInfo, State, parse_age};
pub use suggest::{Cover, RuleEdit, Suggestion};
pub use tokens::KEYS_PENDING;
pub use tokens::provider::ProviderInfo;
pub use tokens::revoke::{Revoke, Revoked};
pub use tokens::session::{IssuedToken, TokenRequest};
pub use tools::{
    Admission, Authorized, ComponentKind, Examiner, Function, Import, Manifest, Omission, PathAccess,
    PinChange, Reported, Review, Runner, ServerNotice, ServerReport, ToolFile,
};
pub use undo::{Undoable, Undone};
pub use validator::{Call, MAX_INPUT, Plan, Validator};
pub use worker::worker_entry;

/// Tests of what this machine's kernel can enforce.
pub mod confinement {
    pub use crate::sandbox::probe::{Escape, Layers, landlock_abi, probe};
}
