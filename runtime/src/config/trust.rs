//! A configuration that was only found stays inside its folder until a person pins it.

use std::path::{Path, PathBuf};

use paperclip_guardrails::Source;

use super::{Config, ToolKind, read_policy, with_their_files};
use crate::digest;
use crate::error::{Error, quoted};
use crate::state::State;

impl Config {
    /// Pins the configuration and its policy as they are now, and gives their digest. An edit to either unpins it.
    pub fn trust(&self) -> Result<String, Error> {
        let digest = self.digest(&self.policy_sources()?);
        State::locate(&self.project, self.state_folder.clone())?.pin(&digest)?;
        Ok(digest)
    }

    /// Whether [`trust`](Self::trust) has pinned the configuration and its policy as they are now.
    pub fn is_pinned(&self) -> Result<bool, Error> {
        let state = State::locate(&self.project, self.state_folder.clone())?;
        Ok(state.pinned()? == Some(self.digest(&self.policy_sources()?)))
    }

    /// Says whether the configuration is trusted, and fails if it is not but needs to be.
    pub(crate) fn check_trust(&self, state: &State, policy: &[Source]) -> Result<bool, Error> {
        let Some(file) = self.file.as_ref().filter(|file| file.only_found) else { return Ok(true) };
        if state.pinned()? == Some(self.digest(policy)) {
            return Ok(true);
        }
        let is_outside =
            |path: &&PathBuf| path.canonicalize().is_ok_and(|real| !real.starts_with(&self.project));
        // A policy that was given in place of the configuration's own was named by the operator.
        let chosen = if self.replaced.is_some() { &[] } else { self.policy_paths() };
        let policy_files = with_their_files(&[chosen, &self.shadow].concat());
        let folders = self.folders.iter().map(|folder| &folder.real);
        let components = self.tools.iter().filter_map(|tool| Some(&tool.wasm()?.file));
        let wish_for_a_tool = self.tools.iter().find_map(|tool| match tool.kind {
            ToolKind::Command(_) => Some(format!("run the command {}", quoted(&tool.name))),
            ToolKind::Server(_) => Some(format!("use the MCP server {}", quoted(&tool.name))),
            ToolKind::Adjustment | ToolKind::Caller | ToolKind::Wasm(_) => None,
        });
        let wish = if self.without_landlock {
            "turn Landlock off".to_owned()
        } else if let Some(wish) = self.wish_for_the_log() {
            wish.to_owned()
        } else if self.serve.reaches_out() {
            "open the server to other sites or machines".to_owned()
        } else if !self.providers.is_empty() {
            "accept an identity provider's tokens".to_owned()
        } else if self.webhook.is_some() {
            "use a webhook".to_owned()
        } else if !self.secrets.is_empty() {
            "use secrets".to_owned()
        } else if let Some(wish) = wish_for_a_tool {
            wish
        } else if let Some(path) = folders.chain(&policy_files).chain(components).find(is_outside) {
            format!("use {}, which is outside its folder", path.display())
        } else {
            return Ok(false);
        };
        Err(Error::Untrusted { config: file.path.clone(), wish })
    }

    /// What it asks for that even a command which runs no tool would act on.
    pub(super) fn wish_for_the_log(&self) -> Option<&'static str> {
        let wishes = [
            (self.keys.log_keys().next().is_some() || self.keys.token.is_some(), "supply keys"),
            (self.audit.publishing.is_some(), "publish checkpoints"),
            (self.audit.keep_for.is_some(), "drop old records"),
        ];
        wishes.into_iter().find_map(|(is_made, wish)| is_made.then_some(wish))
    }

    /// Where [`trust`](Self::trust) leaves its pin, if this configuration needs one.
    pub(crate) fn pin_file(&self) -> Option<PathBuf> {
        self.file.as_ref().filter(|file| file.only_found)?;
        Some(State::locate(&self.project, self.state_folder.clone()).ok()?.pin_file())
    }

    pub(crate) fn project(&self) -> &Path {
        &self.project
    }

    /// The workspace is in it because a link in the repository could be pointed elsewhere.
    fn digest(&self, policy: &[Source]) -> String {
        let replaced = self.replaced.as_ref().map(|paths| read_policy(paths).unwrap_or_default());
        let policy = replaced.as_deref().unwrap_or(policy);
        let texts = self.file.iter().map(|file| &file.text).chain(policy.iter().map(|source| &source.text));
        digest::sha256_of_all(
            texts.map(String::as_bytes).chain([self.workspace().as_os_str().as_encoded_bytes()]),
        )
    }
}
