//! Paperclip's policy language: load rules, check them against the tools, and judge calls and paths.
//!
//! The crate is pure. It opens no file, so its caller resolves links and passes absolute, normalised paths.
//!
//! ```
//! use paperclip_guardrails::{Access, Anchors, Effect, INIT_POLICY, Policy, Source};
//!
//! let source = Source { name: "policy.yaml".into(), text: INIT_POLICY.into() };
//! let anchors = Anchors { workspaces: vec!["/project".into()], ..Anchors::default() };
//! let policy = Policy::load(&[source], &anchors)?;
//!
//! let rules = policy.select("read_text_file", &serde_json::json!({ "path": ".env" }), &[]);
//! assert_eq!(policy.judge_call(&rules).effect, Effect::Allow);
//! assert_eq!(policy.judge_path(&rules, "/project/.env", Access::Read).rule, Some("hide-env-files"));
//! # Ok::<(), paperclip_guardrails::LoadError>(())
//! ```

mod args;
mod error;
mod glob;
mod judge;
mod paths;
mod policy;
mod regexp;
mod rule;
mod schema;
mod syntax;
mod tools;
mod yaml;

pub use args::PathArg;
pub use error::{LoadError, nearest};
pub use judge::{Access, Verdict, Written};
pub use paths::Anchors;
pub use policy::{Grant, Policy, Selection};
pub use rule::Effect;
pub use schema::ToolShape;
pub use serde_saphyr::Spanned;
pub use syntax::Field;
pub use yaml::{Source, parse_yaml};

/// The policy that `paperclip init` writes.
pub const INIT_POLICY: &str = include_str!("../init.yaml");
