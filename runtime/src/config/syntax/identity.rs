//! An entry of `identity_providers`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use paperclip_guardrails::{Field, LoadError, Spanned};
use schemars::JsonSchema;
use serde::Deserialize;

use super::log::Origin;
use super::secrets::is_word;
use super::time;
use crate::network::own_url;
use crate::tokens::ISSUER;
use crate::tokens::provider::{KeySource, ProviderSettings, ScopeGrant};
use crate::tokens::session::{STANDARD_CLAIMS, check_scope};

const DEFAULT_REFRESH: Duration = Duration::from_secs(5 * 60);
const DEFAULT_GRACE: Duration = Duration::from_secs(60 * 60);
const LEAST_REFRESH: Duration = Duration::from_secs(1);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct IdentityProvider {
    /// The `iss` of its tokens, letter for letter. Its keys are discovered from there, unless you say where they are.
    #[schemars(with = "String")]
    issuer: Spanned<String>,
    /// The `aud` of its tokens for this server. Use one that no other service accepts.
    #[schemars(with = "String")]
    audience: Spanned<String>,
    /// The address of its keys.
    #[serde(default)]
    jwks_url: Field<String>,
    /// The file of its keys. No tool can change it.
    #[serde(default)]
    jwks_file: Field<String>,
    /// How often its keys are read again. By default, 5m.
    #[serde(default)]
    refresh: Field<String>,
    /// How much longer they are used while they cannot be read. By default, 1h.
    #[serde(default)]
    grace: Field<String>,
    /// The claim that names the caller, which callers must be unable to change. By default, sub.
    #[serde(default)]
    subject_claim: Field<String>,
    /// Which of its scopes or groups give which of Paperclip's scopes.
    #[schemars(with = "Vec<Grant>", length(min = 1))]
    grants: Spanned<Vec<Grant>>,
    /// The claims that rules find in `caller.claims`. By default, none.
    #[serde(default)]
    claims: Field<Vec<String>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Grant {
    /// Such as scope, groups or realm_access.roles.
    #[schemars(with = "String")]
    claim: Spanned<String>,
    /// What it must be, or hold.
    #[schemars(with = "String")]
    value: Spanned<String>,
    /// Each is tool:GLOB, approve, approve-own, audit, metrics or session.
    #[schemars(with = "Vec<String>", length(min = 1))]
    scopes: Spanned<Vec<Spanned<String>>>,
}

impl Origin<'_> {
    pub(super) fn identity_providers(
        &self,
        entries: BTreeMap<String, Spanned<IdentityProvider>>,
    ) -> Result<Vec<Arc<ProviderSettings>>, LoadError> {
        let mut providers: Vec<Arc<ProviderSettings>> = Vec::new();
        for (name, entry) in entries {
            if !is_word(&name, b"_-") {
                return Err(self.fault(&entry, "a provider's name is 1 to 64 letters, digits, `_` and `-`"));
            }
            let issuer = &entry.value.issuer;
            if issuer.value == ISSUER {
                return Err(
                    self.fault(issuer, "this is the issuer of Paperclip's own tokens; name the provider's")
                );
            }
            if let Some(other) = providers.iter().find(|other| other.issuer == issuer.value) {
                let why =
                    format!("`{}` has this issuer too, so each caller would have two names", other.name);
                return Err(self.fault(issuer, format!("{why}; keep one entry")));
            }
            providers.push(Arc::new(self.provider(name, entry.value)?));
        }
        Ok(providers)
    }

    fn provider(&self, name: String, entry: IdentityProvider) -> Result<ProviderSettings, LoadError> {
        let url = |given: &Spanned<String>| own_url(&given.value).map_err(|why| self.fault(given, why));
        let keys = match (&entry.jwks_url.0, &entry.jwks_file.0) {
            (Some(given), None) => KeySource::Url(url(given)?),
            (None, Some(file)) => KeySource::File(self.path(&self.filled(file)?)),
            (None, None) => KeySource::Discovery(url(&entry.issuer)?),
            (Some(_), Some(file)) => return Err(self.fault(file, "give `jwks_url` or `jwks_file`, not both")),
        };
        if entry.grants.value.is_empty() {
            return Err(
                self.fault(&entry.grants, "with no grant, none of its tokens can do anything; add one")
            );
        }
        let is_ours = |name: &String| STANDARD_CLAIMS.contains(&name.as_str());
        if let Some(claims) = entry.claims.0.as_ref().filter(|claims| claims.value.iter().any(is_ours)) {
            let why = format!("Paperclip sets {} itself; leave those out", STANDARD_CLAIMS.join(", "));
            return Err(self.fault(claims, why));
        }
        Ok(ProviderSettings {
            name,
            issuer: self.filled(&entry.issuer)?,
            audience: self.filled(&entry.audience)?,
            keys,
            refresh: time(self.source, entry.refresh, 1)?.unwrap_or(DEFAULT_REFRESH).max(LEAST_REFRESH),
            grace: time(self.source, entry.grace, 7)?.unwrap_or(DEFAULT_GRACE),
            subject_claim: entry.subject_claim.0.map_or(Ok("sub".into()), |claim| self.filled(&claim))?,
            grants: entry.grants.value.iter().map(|grant| self.grant(grant)).collect::<Result<_, _>>()?,
            claims: super::or_default(entry.claims),
        })
    }

    fn grant(&self, Grant { claim, value, scopes }: &Grant) -> Result<ScopeGrant, LoadError> {
        if scopes.value.is_empty() {
            return Err(self.fault(scopes, "this grants nothing; list a scope, such as `tool:*`"));
        }
        let checked = |scope: &Spanned<String>| {
            check_scope(&scope.value).map(|()| scope.value.clone()).map_err(|why| self.fault(scope, why))
        };
        let scopes = scopes.value.iter().map(checked).collect::<Result<_, _>>()?;
        Ok(ScopeGrant { claim: self.filled(claim)?, value: self.filled(value)?, scopes })
    }

    fn filled(&self, given: &Spanned<String>) -> Result<String, LoadError> {
        if given.value.trim().is_empty() {
            return Err(self.fault(given, "this cannot be empty; write its value"));
        }
        Ok(given.value.clone())
    }
}
