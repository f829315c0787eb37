//! `approvals.webhook`.

use paperclip_guardrails::{Field, LoadError, Spanned};
use schemars::JsonSchema;
use serde::Deserialize;

use super::log::Origin;
use crate::approval::webhook::WebhookSettings;
use crate::network::SecretSource;

/// Whoever knows a chat tool's address can post to it, and tools can read this file, so the address is not written here.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("allOf" = [
    {"oneOf": [{"required": ["url_env"]}, {"required": ["url_file"]}]},
    {"oneOf": [{"required": ["secret_env"]}, {"required": ["secret_file"]}]}
]))]
pub(super) struct Webhook {
    /// The environment variable that holds the address where each pending approval is posted.
    #[serde(default)]
    url_env: Field<String>,
    /// The file that holds it. No tool can read it.
    #[serde(default)]
    url_file: Field<String>,
    /// The environment variable that holds the signing secret: whsec_ and 24 to 64 bytes in base64.
    #[serde(default)]
    secret_env: Field<String>,
    /// The file that holds it. No tool can read it.
    #[serde(default)]
    secret_file: Field<String>,
    /// How long one delivery may take. By default, 10s.
    #[serde(default)]
    timeout: Field<String>,
}

impl Origin<'_> {
    pub(super) fn webhook(&self, entry: Spanned<Webhook>) -> Result<WebhookSettings, LoadError> {
        let Webhook { url_env, url_file, secret_env, secret_file, .. } = &entry.value;
        let source = |what: &str, env: &Field<String>, file: &Field<String>| match (&env.0, &file.0) {
            (Some(name), None) => self.variable(name),
            (None, Some(file)) => Ok(SecretSource::File(self.path(&file.value))),
            _ => Err(self.fault(&entry, format!("give one of `{what}_env` and `{what}_file`"))),
        };
        let (url, secret) = (source("url", url_env, url_file)?, source("secret", secret_env, secret_file)?);
        Ok(WebhookSettings { url, secret, timeout: self.timeout(entry.value.timeout)? })
    }
}
