//! A tool that its caller runs. The gate has only its manifest.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::schema::Author;
use super::{Code, Manifest, PathAccess, Tool, Tools};
use crate::config::{ToolKind, ToolSetting};
use crate::error::Problem;

/// How long a caller has to report, unless the operator says.
pub(crate) const TIME_TO_REPORT: Duration = Duration::from_secs(300);

/// Takes authorized calls to the caller that runs them. See [`Session::with_runner`](crate::Session::with_runner).
#[derive(Clone)]
pub struct Runner {
    only: Option<Arc<[String]>>,
    run: Arc<dyn Fn(Authorized) -> Reported + Send + Sync>,
}

/// A call that the policy permits, and whose verdict is on disk.
#[derive(Debug, Serialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Authorized {
    /// The planner's id for the call.
    pub id: String,
    /// The id that the call's records have in the log.
    pub log_id: String,
    /// The tool's name.
    pub tool: String,
    /// Run the tool with exactly these. They have the schema's defaults, and each path is absolute, with links followed.
    pub args: Value,
    /// The arguments that were judged as paths, and for what.
    pub paths: BTreeMap<String, PathAccess>,
    /// How long a door that cannot see its caller should wait for the report.
    #[serde(skip)]
    pub time_to_report: Duration,
}

/// What the caller says of an [`Authorized`] call. The gate cannot check that it is true.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reported {
    /// The result. One that is not a JSON object becomes `{"content": RESULT}`.
    Output(Value),
    /// Why it failed, which the planner is told.
    Error(String),
    /// The caller went away, or took too long. The call may have taken effect.
    #[serde(skip)]
    Nothing,
    /// The call never reached the caller, for this reason.
    #[serde(skip)]
    NotRun(String),
}

impl Runner {
    /// `run` is called on the thread that runs the plan, once for each call.
    pub fn new(run: impl Fn(Authorized) -> Reported + Send + Sync + 'static) -> Self {
        Self { only: None, run: Arc::new(run) }
    }

    /// For a caller that has only these of the tools. The others are neither offered to it nor authorized.
    #[must_use]
    pub fn only(self, tools: impl Into<Arc<[String]>>) -> Self {
        Self { only: Some(tools.into()), ..self }
    }

    pub(crate) fn run(&self, call: Authorized) -> Reported {
        (self.run)(call)
    }
}

impl Tool {
    pub(crate) fn is_run_by_caller(&self) -> bool {
        matches!(self.code, Code::Caller { .. })
    }

    /// Whether anything here could run it.
    pub(crate) fn is_runnable(&self, runner: Option<&Runner>) -> bool {
        let has_it = |runner: &Runner| runner.only.as_ref().is_none_or(|it| it.contains(&self.manifest.name));
        !self.is_run_by_caller() || runner.is_some_and(has_it)
    }
}

pub(crate) fn needs_its_caller(tool: &str) -> Problem {
    let ways = "the Python package, or through `authorize` and `report`";
    let why = format!(
        "`{tool}` is run by its caller, and this one does not run it. Call it from a program that has it, with {ways}."
    );
    Problem::new("needs_its_caller", why)
}

impl Tools {
    /// Adds one that the embedder declares. What the operator has written of the same tool goes first.
    pub(super) fn add_own(&mut self, manifest: Manifest, settings: &[ToolSetting]) -> Result<(), String> {
        let setting =
            settings.iter().find(|it| it.name == manifest.name && matches!(it.kind, ToolKind::Caller));
        self.offered.retain(|tool| setting.is_none_or(|setting| setting.name != tool.manifest.name));
        let tool = tool(manifest, setting);
        tool.compile_schemas().and_then(|()| self.add(tool))
    }

    pub(super) fn add_configured_own(&mut self, setting: &ToolSetting) -> Result<(), String> {
        let (name, any_arguments) = (&setting.name, serde_json::json!({"type": "object"}));
        self.add(tool(Manifest::new(name.clone(), format!("Calls `{name}`."), any_arguments), Some(setting)))
    }
}

fn tool(manifest: Manifest, setting: Option<&ToolSetting>) -> Tool {
    let time_to_report = setting.map_or(TIME_TO_REPORT, |setting| setting.limits.wall_time);
    let mut tool = Tool::new(manifest, Code::Caller { time_to_report }, Author::Embedder);
    if let Some(setting) = setting {
        tool.apply(setting);
    }
    tool
}
