//! A project's tools and policy files, for the commands that read a policy and run nothing.

use paperclip_guardrails::{Anchors, LoadError, Policy, Source, ToolShape};

use super::in_force;
use crate::config::Config;
use crate::error::Error;
use crate::tools::{Absent, Manifest, ServerNotice, Tools};

/// What [`Builder::inspect`](crate::Builder::inspect) found.
pub struct Inspection {
    pub(crate) config: Config,
    pub(crate) anchors: Anchors,
    tools: Vec<Manifest>,
    /// The names of those that are taken at their word about files.
    pub(crate) unbrokered: Vec<String>,
    remote: Vec<String>,
    absent: Vec<Absent>,
    notices: Vec<ServerNotice>,
}

impl Inspection {
    /// Every tool, whatever the policy says of it.
    pub fn tools(&self) -> &[Manifest] {
        &self.tools
    }

    /// The same, as a policy is checked against them.
    pub fn shapes(&self) -> Vec<ToolShape<'_>> {
        self.tools.iter().map(Manifest::shape).chain(self.absent.iter().map(Absent::shape)).collect()
    }

    /// See [`Gate::server_notices`](crate::Gate::server_notices).
    pub fn server_notices(&self) -> &[ServerNotice] {
        &self.notices
    }

    /// The texts of the policy's files.
    pub fn sources(&self) -> Result<Vec<Source>, Error> {
        self.config.policy_sources()
    }

    /// Loads a policy with its globs starting from this project's workspace. It is not checked against the tools.
    pub fn load(&self, sources: &[Source]) -> Result<Policy, LoadError> {
        let mut policy = Policy::load(sources, &self.anchors)?;
        policy.set_remote_tools(self.remote.clone());
        Ok(policy)
    }

    pub(super) fn new(config: Config, loaded: Tools) -> Self {
        let tools = loaded.iter().map(|tool| tool.manifest.clone()).collect();
        let unbrokered = loaded.iter().filter(|tool| !tool.is_brokered());
        let unbrokered = unbrokered.map(|tool| tool.manifest.name.clone()).collect();
        let remote = loaded.remote().collect();
        let Tools { absent, notices, .. } = loaded;
        Self { anchors: in_force::anchors(&config), config, tools, unbrokered, remote, absent, notices }
    }
}
