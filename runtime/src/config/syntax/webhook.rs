//! `approvals.webhook`.

use paperclip_guardrails::{Field, LoadError, Spanned};
use schemars::JsonSchema;
use serde::Deserialize;

use super::log::Origin;
use crate::approval::webhook::WebhookSettings;
use crate::network::{SecretSource, own_url};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("oneOf" = [{"required": ["secret_env"]}, {"required": ["secret_file"]}]))]
pub(super) struct Webhook {
    /// Where each pending approval is posted.
    #[schemars(with = "String")]
    url: Spanned<String>,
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
        let Webhook { url, secret_env, secret_file, .. } = &entry.value;
        let secret = match (&secret_env.0, &secret_file.0) {
            (Some(name), None) => self.variable(name)?,
            (None, Some(file)) => SecretSource::File(self.path(&file.value)),
            _ => return Err(self.fault(&entry, "give one of `secret_env` and `secret_file`")),
        };
        let url = own_url(&url.value).map_err(|why| self.fault(url, why))?;
        Ok(WebhookSettings { url, secret, timeout: self.timeout(entry.value.timeout)? })
    }
}
