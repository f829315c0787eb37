//! Puts the files that a configuration is made of out of the tools' hands.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::syntax::{self, DEFAULT_POLICY};
use super::{CONFIG_FILE, Config, ServeSettings, ToolSetting, read_source, with_their_files};
use crate::approval::webhook::WebhookSettings;
use crate::files::protected::Protected;
use crate::native::Launch;
use crate::network::{Secret, SecretSource};
use crate::program::Program;
use crate::state::{AuditSettings, Destination, KeySettings, LogKey};
use crate::tokens::provider::{KeySource, ProviderSettings};

impl Config {
    pub(crate) fn protect(&self, protected: &mut Protected) {
        // A served folder's own configuration may not be in force now, but it will be when someone runs it.
        let has_usual_name = self.file.as_ref().is_some_and(|file| file.path.ends_with(CONFIG_FILE));
        let others = self.folders.iter().filter(|folder| !has_usual_name || folder.real != self.project);
        others.for_each(|folder| Self::protect_project_in(&folder.real, protected));
        self.file.iter().for_each(|file| protected.freeze(&file.path));
        let policies =
            [self.policy_paths(), self.replaced.as_deref().unwrap_or_default(), &self.shadow].concat();
        protect_named(&policies, &self.tools, self.workspace(), protected);
        protect_the_log(&self.keys, &self.audit, protected);
        protect_secrets(&self.secrets, self.webhook.as_ref(), protected);
        protect_providers(&self.providers, protected);
        protect_the_server(&self.serve, protected);
    }

    /// It need not be able to run now: a tool could have seen to that, and could undo it afterwards.
    pub(crate) fn protect_project_in(folder: &Path, protected: &mut Protected) {
        let file = folder.join(CONFIG_FILE);
        if file.symlink_metadata().is_err() {
            return;
        }
        protected.freeze(&file);
        match read_source(&file, "read").and_then(|source| syntax::parse(&source, folder)) {
            Ok(settings) => {
                let workspace = settings.workspace.as_ref().map_or(folder, |workspace| &workspace.real);
                protect_named(
                    &[settings.policy, settings.shadow].concat(),
                    &settings.tools,
                    workspace,
                    protected,
                );
                protect_the_log(&settings.keys, &settings.audit, protected);
                protect_secrets(&settings.secrets, settings.webhook.as_ref(), protected);
                protect_providers(&settings.providers, protected);
                protect_the_server(&settings.serve, protected);
            }
            Err(_) => protected.freeze(&folder.join(DEFAULT_POLICY)),
        }
    }
}

fn protect_named(policy: &[PathBuf], tools: &[ToolSetting], workspace: &Path, protected: &mut Protected) {
    // The files in a policy folder may be links that lead out of it.
    let policy = with_their_files(policy).into_iter();
    let components = tools.iter().filter_map(|tool| Some(tool.wasm()?.file.clone()));
    let programs = tools.iter().filter_map(ToolSetting::launch).flat_map(Launch::code).cloned();
    let scripts = tools.iter().filter_map(|tool| tool.launch()?.script(workspace));
    protected.freeze_all(&policy.chain(components).chain(programs).chain(scripts).collect::<Vec<_>>());
}

fn protect_providers(providers: &[Arc<ProviderSettings>], protected: &mut Protected) {
    for provider in providers {
        if let KeySource::File(path) = &provider.keys {
            protected.freeze(path);
        }
    }
}

fn protect_secrets(secrets: &[Secret], webhook: Option<&WebhookSettings>, protected: &mut Protected) {
    let of_the_webhook = webhook.into_iter().flat_map(|webhook| [&webhook.url, &webhook.secret]);
    for source in secrets.iter().map(|secret| &secret.source).chain(of_the_webhook) {
        match source {
            // It shows this process's environment, and its parent's.
            SecretSource::Environment(_) => protected.hide(Path::new("/proc")),
            SecretSource::File(path) => protected.hide(path),
            SecretSource::Command(program) => protect_keyholder(program, protected),
        }
    }
}

fn protect_the_server(serve: &ServeSettings, protected: &mut Protected) {
    if let Some(tls) = &serve.tls {
        protected.freeze(&tls.certificate);
        protected.hide(&tls.key);
    }
}

/// Any file that its arguments name may be a private key, or a PIN.
fn protect_keyholder(program: &Program, protected: &mut Protected) {
    program.places().iter().for_each(|path| protected.freeze(path));
    program.named_paths().iter().for_each(|path| protected.hide(path));
}

fn protect_the_log(keys: &KeySettings, audit: &AuditSettings, protected: &mut Protected) {
    keys.token.iter().for_each(|path| protected.hide(path));
    for key in keys.log_keys() {
        match key {
            LogKey::File(path) => protected.hide(path),
            LogKey::Command { program, public_key } => {
                protected.freeze(public_key);
                protect_keyholder(program, protected);
            }
        }
    }
    for destination in audit.publishing.iter().flat_map(|publishing| &publishing.to) {
        match destination {
            Destination::File { path, .. } => protected.freeze(path),
            Destination::Command(program) => {
                program.places().iter().chain(&program.named_paths()).for_each(|path| protected.freeze(path));
            }
            Destination::Witness(_) => {}
        }
    }
}
