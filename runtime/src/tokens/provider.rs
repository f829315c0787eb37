//! Tokens from the operator's identity providers. A provider says who is calling, and the configuration what they may do.

mod jwks;
mod keys;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jsonwebtoken::get_current_timestamp;
use serde::Serialize;
use serde_json::{Map, Value};

pub(crate) use self::keys::KeySource;
use self::keys::Keys;
use super::session::{Claims, is_name};
use super::{refusal, refused, strict};
use crate::digest;
use crate::error::Problem;

/// Starts each of a provider's subjects and token ids, and none of our own.
const MARK: &str = "idp:";
/// How many seconds a provider's clock may be ahead of ours.
pub(super) const CLOCK_SKEW: u64 = 10;
const LONGEST_ID: usize = 128;
/// Further names of whoever holds a token. `act.sub` is an agent that acts for the subject.
const OTHER_NAMES: [&str; 5] = ["sub", "email", "preferred_username", "upn", "act.sub"];

/// One entry of `identity_providers`.
#[derive(Debug)]
pub(crate) struct ProviderSettings {
    pub(crate) name: String,
    pub(crate) issuer: String,
    pub(crate) audience: String,
    pub(crate) keys: KeySource,
    pub(crate) refresh: Duration,
    pub(crate) grace: Duration,
    pub(crate) subject_claim: String,
    pub(crate) grants: Vec<ScopeGrant>,
    /// Those that rules may see.
    pub(crate) claims: Vec<String>,
}

/// A token whose `claim` has `value` gets `scopes`.
#[derive(Debug)]
pub(crate) struct ScopeGrant {
    pub(crate) claim: String,
    pub(crate) value: String,
    pub(crate) scopes: Vec<String>,
}

/// What a client needs to know of an identity provider, to get a token from it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ProviderInfo {
    /// Its name in the configuration.
    pub name: String,
    /// The `iss` of its tokens.
    pub issuer: String,
    /// Those of its OAuth scopes that grant tools and nothing else, and so are fit for a planner's client to ask for.
    pub scopes: Vec<String>,
}

pub(super) struct Provider {
    settings: Arc<ProviderSettings>,
    keys: Arc<Keys>,
}

/// The key that signed a provider's token, which is good only for as long as the provider lists it.
pub(super) struct SignedBy {
    keys: Arc<Keys>,
    fingerprint: String,
}

impl Provider {
    pub(super) fn new(settings: &Arc<ProviderSettings>) -> Self {
        Self { settings: Arc::clone(settings), keys: Keys::new(Arc::clone(settings)) }
    }

    pub(super) fn issuer(&self) -> &str {
        &self.settings.issuer
    }

    /// It never waits: while the keys are on their way, it fails with [`KEYS_PENDING`](super::KEYS_PENDING).
    pub(super) fn verify(&self, token: &str) -> Result<(Claims, SignedBy), Problem> {
        let header = jsonwebtoken::decode_header(token).map_err(|error| refusal(&error))?;
        let mut outcome = Err(refused("token_altered", "was signed with another key"));
        for key in self.keys.fitting(header.kid.as_deref(), header.alg)? {
            let mut validation = strict(header.alg, &self.settings.issuer, &self.settings.audience);
            validation.set_required_spec_claims(&["exp", "iss", "aud"]);
            // The leeway that `nbf` needs does not extend `exp`, which `Identity` checks again.
            validation.leeway = CLOCK_SKEW;
            outcome = jsonwebtoken::decode(token, &key.checking, &validation)
                .map(|decoded| (decoded.claims, key.fingerprint))
                .map_err(|error| refusal(&error));
            if !outcome.as_ref().is_err_and(|problem| problem.code == "token_altered") {
                break;
            }
        }
        let (stated, fingerprint) = outcome?;
        Ok((self.translate(token, stated)?, SignedBy { keys: Arc::clone(&self.keys), fingerprint }))
    }

    /// Without a `jti` it follows from what was signed. A signature would not do, since anyone can respell an ECDSA one.
    pub(super) fn id_of(&self, token: &str, stated: &Map<String, Value>) -> String {
        let is_plain =
            |id: &&str| (1..=LONGEST_ID).contains(&id.len()) && id.bytes().all(|it| it.is_ascii_graphic());
        let signed = token.rsplit_once('.').map_or(token, |(signed, _)| signed);
        match text(stated, "jti").filter(is_plain) {
            Some(id) => self.marked(id),
            None => self.marked(&digest::short_name([signed.as_bytes()])),
        }
    }

    /// Takes only what the settings name, so a `sid` or a scope of ours in the token counts for nothing.
    fn translate(&self, token: &str, mut stated: Map<String, Value>) -> Result<Claims, Problem> {
        let ProviderSettings { subject_claim, grants, claims, .. } = &*self.settings;
        let malformed = |why: &str| refused("token_malformed", why);
        let aka = OTHER_NAMES.iter().filter_map(|name| text(&stated, name)).map(str::to_owned).collect();
        // Many providers let anyone state any address, so such a one gains its holder nothing.
        if stated.get("email_verified") != Some(&Value::Bool(true)) {
            stated.remove("email");
            if subject_claim == "email" {
                return Err(malformed("has no `email` that is verified"));
            }
        }
        let stated = &stated;
        let name = text(stated, subject_claim).filter(|name| !name.is_empty());
        let subject = name.map(|name| self.marked(name)).filter(|subject| is_name(subject));
        let subject = subject.ok_or_else(|| malformed(&format!("has no name in `{subject_claim}`")))?;
        if stated.contains_key("cnf") {
            return Err(malformed("is bound to its holder's key, and only bearer tokens are accepted"));
        }
        // One with no date counts as older than every revocation.
        let second = |claim| stated.get(claim).and_then(Value::as_f64).map_or(0, |time| time as u64);
        if second("iat") > get_current_timestamp() + CLOCK_SKEW {
            return Err(refused("token_not_yet_valid", "is not valid yet; check the clock"));
        }
        let granted = grants.iter().filter(|grant| grant.is_met_by(stated)).flat_map(|grant| &grant.scopes);
        let scopes = Vec::from_iter(granted.map(String::as_str).collect::<BTreeSet<_>>());
        if scopes.is_empty() {
            let why = "The token has no scope or group that `identity_providers` grants anything for.";
            return Err(Problem::new("out_of_scope", why));
        }
        let shown = |name: &String| Some((name.clone(), claim(stated, name)?.clone()));
        Ok(Claims {
            iss: self.settings.issuer.clone(),
            aud: self.settings.audience.clone(),
            sub: subject,
            sid: String::new(),
            jti: self.id_of(token, stated),
            scope: scopes.join(" "),
            iat: second("iat"),
            nbf: second("nbf"),
            exp: second("exp").min(jiff::Timestamp::MAX.as_second().cast_unsigned()),
            aka,
            own: claims.iter().filter_map(shown).collect(),
        })
    }

    fn marked(&self, name: &str) -> String {
        format!("{MARK}{}:{name}", self.settings.name)
    }
}

impl SignedBy {
    pub(super) fn check(&self) -> Result<(), Problem> {
        self.keys.check_listed(&self.fingerprint)
    }
}

impl ProviderSettings {
    pub(crate) fn info(&self) -> ProviderInfo {
        let (for_tools, for_more): (Vec<_>, Vec<_>) =
            (self.grants.iter().filter(|grant| grant.is_on_scopes()))
                .partition(|grant| grant.scopes.iter().all(|scope| scope.starts_with("tool:")));
        let [for_tools, for_more] =
            [for_tools, for_more].map(|grants| BTreeSet::from_iter(grants.iter().map(|it| it.value.clone())));
        let scopes = for_tools.difference(&for_more).cloned().collect();
        ProviderInfo { name: self.name.clone(), issuer: self.issuer.clone(), scopes }
    }
}

impl ScopeGrant {
    fn is_met_by(&self, stated: &Map<String, Value>) -> bool {
        match claim(stated, &self.claim) {
            Some(Value::Array(values)) => values.iter().any(|value| *value == self.value),
            Some(Value::String(words)) if self.is_on_scopes() => words.split(' ').any(|it| it == self.value),
            Some(Value::String(value)) => *value == self.value,
            _ => false,
        }
    }

    /// Only these are lists with spaces between. A group may have a space in its name.
    fn is_on_scopes(&self) -> bool {
        matches!(self.claim.as_str(), "scope" | "scp")
    }
}

/// Whether this subject, or token id, is a provider's.
pub(super) fn is_marked(name: &str) -> bool {
    name.starts_with(MARK)
}

/// A subject without the part that says which provider it is from.
pub(super) fn bare(subject: &str) -> &str {
    subject.strip_prefix(MARK).and_then(|rest| rest.split_once(':')).map_or(subject, |(_, name)| name)
}

/// A name with dots in it is a claim of its own, as some providers' URLs are, or else a way into nested ones.
fn claim<'a>(stated: &'a Map<String, Value>, name: &str) -> Option<&'a Value> {
    stated.get(name).or_else(|| {
        let (outer, inner) = name.split_once('.')?;
        claim(stated.get(outer)?.as_object()?, inner)
    })
}

fn text<'a>(stated: &'a Map<String, Value>, name: &str) -> Option<&'a str> {
    claim(stated, name)?.as_str()
}
