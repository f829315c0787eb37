//! Session tokens: who is calling, in which session, and with which scopes.

use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::digest::SHA256;
use aws_lc_rs::signature::KeyPair;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use glob::Pattern;
use jsonwebtoken::dangerous::insecure_decode_claims;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation, get_current_timestamp};
use paperclip_guardrails::Caller;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::provider::{self, Provider, SignedBy};
use super::{ISSUER, KEYS_PENDING, expired, refusal, refused, strict};
use crate::digest;
use crate::error::{Error, Problem, quoted};
use crate::gate::record::Author;
use crate::sandbox::threads::Keeper;
use crate::state::{Revocations, State};

const DEFAULT_LIFETIME: Duration = Duration::from_secs(15 * 60);
const LONGEST_LIFETIME: Duration = Duration::from_secs(30 * 24 * 60 * 60);
/// A provider's can list some hundreds of groups.
const LONGEST_TOKEN: usize = 16 << 10;
const LONGEST_SUBJECT: usize = 256;
pub(crate) const STANDARD_CLAIMS: [&str; 10] =
    ["iss", "aud", "sub", "sid", "jti", "scope", "iat", "nbf", "exp", "aka"];

/// What to put in a token.
///
/// ```
/// use paperclip_runtime::TokenRequest;
///
/// let request = TokenRequest::new("ci", ["tool:read_*", "tool:grep"]);
/// assert_eq!(request.lifetime.as_secs(), 15 * 60);
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TokenRequest {
    /// Who the log will say is calling.
    pub subject: String,
    /// Each is `tool:GLOB`, `approve`, `approve-own`, `audit`, `metrics` or `session`. Scopes only narrow the policy.
    pub scopes: Vec<String>,
    /// 15 minutes by default, and 30 days at most.
    pub lifetime: Duration,
    /// A session to bind the token to. By default it is the subject's own.
    pub session: Option<String>,
    /// Claims of your own, such as a team, which a rule's `when` sees in `caller.claims`.
    pub claims: Map<String, Value>,
}

impl TokenRequest {
    /// A request with the default lifetime and session.
    pub fn new(subject: impl Into<String>, scopes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let scopes = scopes.into_iter().map(Into::into).collect();
        Self {
            subject: subject.into(),
            scopes,
            lifetime: DEFAULT_LIFETIME,
            session: None,
            claims: Map::new(),
        }
    }
}

/// A signed session token, and what it says.
#[derive(Clone, Serialize)]
#[non_exhaustive]
pub struct IssuedToken {
    /// The JWT. Whoever holds it can call as its subject.
    pub token: String,
    /// What the log calls it.
    pub id: String,
    /// Who it is for.
    pub subject: String,
    /// The session that its calls belong to.
    pub session: String,
    /// What it may do.
    pub scopes: Vec<String>,
    /// Seconds since 1970.
    pub expires: u64,
}

/// What a token that has been checked says. Only [`SessionTokens::verify`] makes one, or a held call's claims.
pub(crate) struct Identity {
    claims: Claims,
    caller: Caller,
    tools: Vec<Pattern>,
    signed_by: Option<SignedBy>,
    /// A held call's claims have none, and are checked as the call is approved.
    revocations: Option<Arc<Revocations>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Claims {
    pub(super) iss: String,
    pub(super) aud: String,
    pub(super) sub: String,
    pub(super) sid: String,
    pub(super) jti: String,
    /// Separated by spaces, as in OAuth.
    pub(super) scope: String,
    pub(super) iat: u64,
    pub(super) nbf: u64,
    pub(super) exp: u64,
    /// What else a provider calls the holder.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) aka: Vec<String>,
    #[serde(flatten)]
    pub(super) own: Map<String, Value>,
}

pub(crate) struct SessionTokens {
    audience: String,
    signing: EncodingKey,
    checking: DecodingKey,
    /// In base64url.
    public_key: String,
    key_id: String,
    validation: Validation,
    providers: Vec<Provider>,
    revocations: Arc<Revocations>,
}

impl State {
    /// Signs a session token for this project, and records its id in the log.
    pub fn issue_token(&self, request: &TokenRequest) -> Result<IssuedToken, Error> {
        self.create_keys()?;
        let session = match &request.session {
            Some(id) => self.check_session(id).map(|()| id.clone())?,
            None => check(request).and_then(|()| self.default_session(&request.subject))?,
        };
        let tokens = SessionTokens::new(self, None)?;
        let issued = tokens.issue(request, session)?;
        let (identity, log) = (tokens.verify(&issued.token).map_err(Error::Refused)?, self.open_log()?);
        log.commit(Author::of(&identity, self)?.token(&log, &identity, true)?)?;
        Ok(issued)
    }
}

impl SessionTokens {
    /// With a `keeper`, threads under Landlock can check that what it has verified is still good.
    pub(crate) fn new(state: &State, keeper: Option<Keeper>) -> Result<Self, Error> {
        let (key, audience) = (state.token_key()?, format!("paperclip:{}", state.project()));
        let pkcs8 = key.to_pkcs8().map_err(|_| Error::Config("cannot use the token key".into()))?;
        let public_key = BASE64_URL_SAFE_NO_PAD.encode(key.public_key());
        // The thumbprint of RFC 7638.
        let members = format!(r#"{{"crv":"Ed25519","kty":"OKP","x":"{public_key}"}}"#);
        Ok(Self {
            signing: EncodingKey::from_ed_der(pkcs8.as_ref()),
            checking: DecodingKey::from_ed_der(key.public_key().as_ref()),
            key_id: BASE64_URL_SAFE_NO_PAD.encode(aws_lc_rs::digest::digest(&SHA256, members.as_bytes())),
            public_key,
            validation: strict(Algorithm::EdDSA, ISSUER, &audience),
            audience,
            providers: state.providers().iter().map(Provider::new).collect(),
            revocations: Arc::new(state.revocations(keeper)),
        })
    }

    /// As a JWK Set.
    pub(crate) fn public_keys(&self) -> Value {
        let (x, kid) = (&self.public_key, &self.key_id);
        json!({"keys": [{"kty": "OKP", "crv": "Ed25519", "x": x, "kid": kid, "alg": "EdDSA", "use": "sig"}]})
    }

    pub(crate) fn issue(&self, request: &TokenRequest, session: String) -> Result<IssuedToken, Error> {
        check(request)?;
        let now = get_current_timestamp();
        let claims = Claims {
            iss: ISSUER.into(),
            aud: self.audience.clone(),
            sub: request.subject.clone(),
            sid: session,
            jti: digest::random_name()?,
            scope: request.scopes.join(" "),
            iat: now,
            nbf: now,
            exp: now + request.lifetime.as_secs(),
            aka: Vec::new(),
            own: request.claims.clone(),
        };
        let header = Header { kid: Some(self.key_id.clone()), ..Header::new(Algorithm::EdDSA) };
        let token = jsonwebtoken::encode(&header, &claims, &self.signing)
            .map_err(|error| Error::Config(format!("cannot sign a token: {error}")))?;
        if token.len() > LONGEST_TOKEN {
            return Err(Error::Config(format!(
                "a token has at most {LONGEST_TOKEN} bytes; give it fewer claims"
            )));
        }
        let Claims { sub: subject, sid: session, jti: id, exp: expires, .. } = claims;
        Ok(IssuedToken { token, id, subject, session, scopes: request.scopes.clone(), expires })
    }

    /// Like [`verify_now`](Self::verify_now), but it waits for a provider's keys.
    pub(crate) fn verify(&self, token: &str) -> Result<Identity, Problem> {
        loop {
            match self.verify_now(token) {
                Err(problem) if problem.code == KEYS_PENDING => std::thread::sleep(Duration::from_millis(10)),
                verified => return verified,
            }
        }
    }

    /// A provider's token comes out with no session yet.
    pub(crate) fn verify_now(&self, token: &str) -> Result<Identity, Problem> {
        if token.len() > LONGEST_TOKEN {
            return Err(refused("token_malformed", "is too long"));
        }
        let token = token.trim();
        let (claims, signed_by) = match self.provider_of(token) {
            Some((provider, _)) => provider.verify(token).map(|(claims, key)| (claims, Some(key)))?,
            None => (self.verify_own(token)?, None),
        };
        let revocations = Some(Arc::clone(&self.revocations));
        let identity = Identity { signed_by, revocations, ..Identity::of(claims) };
        identity.check_current().map(|()| identity)
    }

    /// The id of a token, or an id as it is. No signature is checked, so that a provider need not be up.
    pub(super) fn id_of(&self, given: &str) -> Result<String, Error> {
        let is_own_id = given.len() == 16 && given.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'));
        if is_own_id || (provider::is_marked(given) && is_name(given)) {
            return Ok(given.to_owned());
        }
        if let Some((provider, stated)) = self.provider_of(given) {
            return Ok(provider.id_of(given, &stated));
        }
        match insecure_decode_claims::<Claims>(given) {
            Ok(claims) if claims.aud == self.audience => Ok(claims.jti),
            _ => Err(Error::Config(
                "this is not a token's id, a token of this project's, or one from a provider in its trusted configuration"
                    .into(),
            )),
        }
    }

    /// What a token says of its issuer only chooses the keys that must have signed it.
    fn provider_of(&self, token: &str) -> Option<(&Provider, Map<String, Value>)> {
        self.providers.first()?;
        let stated: Map<String, Value> = insecure_decode_claims(token).ok()?;
        let issuer = stated.get("iss")?.as_str()?;
        Some((self.providers.iter().find(|provider| provider.issuer() == issuer)?, stated))
    }

    fn verify_own(&self, token: &str) -> Result<Claims, Problem> {
        let decoded = jsonwebtoken::decode::<Claims>(token, &self.checking, &self.validation);
        let claims = decoded.map_err(|error| refusal(&error))?.claims;
        if claims.exp.saturating_sub(claims.nbf) > LONGEST_LIFETIME.as_secs() {
            return Err(refused("token_malformed", "lasts too long"));
        }
        Ok(claims)
    }
}

impl Claims {
    pub(crate) fn is_among(&self, revocations: &Revocations) -> Result<bool, Error> {
        revocations.cover(&self.jti, &self.sub, self.iat)
    }

    /// Whether the two may be one person. A doubt counts, since all it costs is that another must approve.
    pub(crate) fn shares_a_name_with(&self, other: &Self) -> bool {
        self.names().any(|name| other.names().any(|others| others == name))
    }

    fn names(&self) -> impl Iterator<Item = String> {
        let email = self.own.get("email").and_then(Value::as_str);
        let all = self.aka.iter().map(String::as_str).chain(email).chain([provider::bare(&self.sub)]);
        all.filter(|name| !name.is_empty()).map(str::to_lowercase)
    }
}

impl std::fmt::Debug for Identity {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.claims.fmt(formatter)
    }
}

impl Identity {
    pub(crate) fn of(claims: Claims) -> Self {
        let scopes: Vec<_> = claims.scope.split(' ').map(str::to_owned).collect();
        let globs = scopes.iter().filter_map(|scope| scope.strip_prefix("tool:"));
        let tools = globs.filter_map(|glob| Pattern::new(glob).ok()).collect();
        Self {
            caller: Caller { subject: claims.sub.clone(), scopes, claims: claims.own.clone() },
            tools,
            claims,
            signed_by: None,
            revocations: None,
        }
    }

    pub(crate) fn in_session(mut self, session: String) -> Self {
        self.claims.sid = session;
        self
    }

    pub(crate) fn claims(&self) -> &Claims {
        &self.claims
    }

    /// As the policy sees it.
    pub(crate) fn caller(&self) -> &Caller {
        &self.caller
    }

    pub(crate) fn check_current(&self) -> Result<(), Problem> {
        self.check_not_withdrawn()?;
        if get_current_timestamp() < self.claims.exp { Ok(()) } else { Err(expired()) }
    }

    /// Fails if the token was revoked, or its provider no longer stands by the key that signed it.
    pub(crate) fn check_not_withdrawn(&self) -> Result<(), Problem> {
        match self.revocations.as_ref().map(|revocations| self.claims.is_among(revocations)) {
            Some(Ok(true)) => Err(refused("token_revoked", "was revoked")),
            Some(Err(error)) => Err(Problem::new("revocations_unavailable", error.to_string())),
            Some(Ok(false)) | None => self.signed_by.as_ref().map_or(Ok(()), SignedBy::check),
        }
    }

    pub(crate) fn is_from_a_provider(&self) -> bool {
        self.signed_by.is_some()
    }

    pub(crate) fn has_scope(&self, wanted: &str) -> bool {
        self.scopes().any(|scope| scope == wanted)
    }

    pub(crate) fn may_run(&self, tool: &str) -> bool {
        self.tools.iter().any(|glob| glob.matches(tool))
    }

    pub(crate) fn subject(&self) -> &str {
        &self.claims.sub
    }

    pub(crate) fn session(&self) -> &str {
        &self.claims.sid
    }

    pub(crate) fn token_id(&self) -> &str {
        &self.claims.jti
    }

    pub(crate) fn scopes(&self) -> impl Iterator<Item = &str> {
        self.claims.scope.split(' ')
    }

    pub(crate) fn expires(&self) -> u64 {
        self.claims.exp
    }
}

pub(crate) fn check_scope(scope: &str) -> Result<(), String> {
    let is_scope = match scope.strip_prefix("tool:") {
        Some(glob) => !glob.is_empty() && !glob.contains([' ', ',', '{']) && Pattern::new(glob).is_ok(),
        None => matches!(scope, "approve" | "approve-own" | "audit" | "metrics" | "session"),
    };
    let remedy =
        "Give each by itself, as `tool:GLOB`, `approve`, `approve-own`, `audit`, `metrics` or `session`";
    if is_scope { Ok(()) } else { Err(format!("{} is not a scope. {remedy}", quoted(scope))) }
}

pub(super) fn is_name(subject: &str) -> bool {
    (1..=LONGEST_SUBJECT).contains(&subject.len()) && !subject.contains(char::is_control)
}

fn check(request: &TokenRequest) -> Result<(), Error> {
    let mistake = if !is_name(&request.subject) {
        format!("a subject is one line of 1 to {LONGEST_SUBJECT} bytes")
    } else if provider::is_marked(&request.subject) {
        "a subject that starts with `idp:` is an identity provider's; choose another name".to_owned()
    } else if let Some(why) = request.scopes.iter().find_map(|scope| check_scope(scope).err()) {
        why
    } else if let Some(name) = request.claims.keys().find(|name| STANDARD_CLAIMS.contains(&name.as_str())) {
        format!("`{name}` is a claim that Paperclip sets; choose another name")
    } else if request.scopes.is_empty() {
        "a token needs a scope, such as `tool:*`".to_owned()
    } else if request.lifetime < Duration::from_secs(1) || request.lifetime > LONGEST_LIFETIME {
        "a token lasts from a second to 30 days".to_owned()
    } else {
        return Ok(());
    };
    Err(Error::Config(mistake))
}

pub(crate) fn this_user() -> String {
    let id = nix::unistd::geteuid();
    nix::unistd::User::from_uid(id).ok().flatten().map_or_else(|| format!("uid-{id}"), |user| user.name)
}
