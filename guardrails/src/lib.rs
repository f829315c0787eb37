//! Paperclip's policy language: load rules, check them against the tools, and judge calls, paths and requests.
//!
//! The crate is pure. It opens no file and no socket, so its caller resolves links and host names, and passes
//! absolute, normalised paths.
//!
//! ```
//! use paperclip_guardrails::{Access, Anchors, Caller, Effect, History, INIT_POLICY, Policy, Request, Source};
//!
//! let source = Source { name: "policy.yaml".into(), text: INIT_POLICY.into() };
//! let anchors = Anchors { workspaces: vec!["/project".into()], ..Anchors::default() };
//! let policy = Policy::load(&[source], &anchors)?;
//!
//! let request = Request {
//!     tool: "read_text_file",
//!     args: &serde_json::json!({ "path": ".env" }),
//!     paths: &[],
//!     caller: &Caller::default(),
//!     session: "example",
//!     now: jiff::Timestamp::UNIX_EPOCH,
//!     touches: &[],
//!     requests: &[],
//! };
//! let rules = policy.select(&request, &History::default());
//! assert_eq!(policy.judge_call(&rules).effect, Effect::Allow);
//! assert_eq!(policy.judge_path(&rules, "/project/.env", Access::Read).rule, Some("hide-env-files"));
//! # Ok::<(), paperclip_guardrails::LoadError>(())
//! ```

mod args;
mod condition;
mod error;
mod explain;
mod glob;
mod http;
mod judge;
mod lint;
mod names;
mod paths;
mod policy;
mod regexp;
mod request;
mod rule;
mod schema;
mod screen;
mod session;
mod shapes;
mod syntax;
mod tools;
mod yaml;

pub use args::PathArg;
pub use error::{LoadError, nearest};
pub use explain::{Explanation, FieldExplanation, RuleId};
pub use judge::{Access, Verdict, Written};
pub use lint::{Code, Finding, Place, Severity};
pub use paths::Anchors;
pub use policy::{Grant, Policy, Selection};
pub use request::{Caller, HttpRequest, Request, Touch};
pub use rule::Effect;
pub use schema::ToolShape;
pub use serde_saphyr::Spanned;
pub use session::{History, Noted, Stage, Tab, parse_duration};
pub use shapes::Field;
pub use syntax::policy_schema;
pub use yaml::{Source, parse_yaml};

/// The policy that `paperclip init` writes.
pub const INIT_POLICY: &str = include_str!("../init.yaml");
