//! Session tokens: who is calling, in which session, and with which scopes.

use std::time::Duration;

use aws_lc_rs::signature::KeyPair;
use glob::Pattern;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation, get_current_timestamp};
use paperclip_guardrails::Caller;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{ISSUER, expired, refusal, refused, strict};
use crate::digest;
use crate::error::{Error, Problem, quoted};
use crate::gate::record::Author;
use crate::state::State;

const DEFAULT_LIFETIME: Duration = Duration::from_secs(15 * 60);
const LONGEST_LIFETIME: Duration = Duration::from_secs(30 * 24 * 60 * 60);
const LONGEST_TOKEN: usize = 8 << 10;
const LONGEST_SUBJECT: usize = 256;
const STANDARD_CLAIMS: [&str; 9] = ["iss", "aud", "sub", "sid", "jti", "scope", "iat", "nbf", "exp"];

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
    /// Each is `tool:GLOB`, `approve` or `audit`. Scopes only narrow the policy.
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
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Claims {
    iss: String,
    aud: String,
    sub: String,
    sid: String,
    jti: String,
    /// Separated by spaces, as in OAuth.
    scope: String,
    iat: u64,
    nbf: u64,
    exp: u64,
    #[serde(flatten)]
    own: Map<String, Value>,
}

pub(crate) struct SessionTokens {
    audience: String,
    signing: EncodingKey,
    checking: DecodingKey,
    validation: Validation,
}

impl State {
    /// Signs a session token for this project, and records its id in the log.
    pub fn issue_token(&self, request: &TokenRequest) -> Result<IssuedToken, Error> {
        self.create_keys()?;
        let session = match &request.session {
            Some(id) => self.check_session(id).map(|()| id.clone())?,
            None => check(request).and_then(|()| self.default_session(&request.subject))?,
        };
        let tokens = SessionTokens::new(self)?;
        let issued = tokens.issue(request, session)?;
        let (identity, log) = (tokens.verify(&issued.token).map_err(Error::Refused)?, self.open_log()?);
        log.commit(Author::of(&identity, self)?.token(&log, &identity, true)?)?;
        Ok(issued)
    }
}

impl SessionTokens {
    pub(crate) fn new(state: &State) -> Result<Self, Error> {
        let (key, audience) = (state.token_key()?, format!("paperclip:{}", state.project()));
        let pkcs8 = key.to_pkcs8().map_err(|_| Error::Config("cannot use the token key".into()))?;
        Ok(Self {
            signing: EncodingKey::from_ed_der(pkcs8.as_ref()),
            checking: DecodingKey::from_ed_der(key.public_key().as_ref()),
            validation: strict(Algorithm::EdDSA, &audience),
            audience,
        })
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
            own: request.claims.clone(),
        };
        let token = jsonwebtoken::encode(&Header::new(Algorithm::EdDSA), &claims, &self.signing)
            .map_err(|error| Error::Config(format!("cannot sign a token: {error}")))?;
        if token.len() > LONGEST_TOKEN {
            return Err(Error::Config(format!(
                "a token has at most {LONGEST_TOKEN} bytes; give it fewer claims"
            )));
        }
        let Claims { sub: subject, sid: session, jti: id, exp: expires, .. } = claims;
        Ok(IssuedToken { token, id, subject, session, scopes: request.scopes.clone(), expires })
    }

    pub(crate) fn verify(&self, token: &str) -> Result<Identity, Problem> {
        if token.len() > LONGEST_TOKEN {
            return Err(refused("token_malformed", "is too long"));
        }
        let decoded = jsonwebtoken::decode::<Claims>(token.trim(), &self.checking, &self.validation);
        let claims = decoded.map_err(|error| refusal(&error))?.claims;
        if claims.exp.saturating_sub(claims.nbf) > LONGEST_LIFETIME.as_secs() {
            return Err(refused("token_malformed", "lasts too long"));
        }
        let identity = Identity::of(claims);
        identity.check_current().map(|()| identity)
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
        }
    }

    pub(crate) fn claims(&self) -> &Claims {
        &self.claims
    }

    /// As the policy sees it.
    pub(crate) fn caller(&self) -> &Caller {
        &self.caller
    }

    pub(crate) fn check_current(&self) -> Result<(), Problem> {
        if get_current_timestamp() < self.claims.exp { Ok(()) } else { Err(expired()) }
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

fn check(request: &TokenRequest) -> Result<(), Error> {
    let is_scope = |scope: &str| match scope.strip_prefix("tool:") {
        Some(glob) => !glob.is_empty() && !glob.contains([' ', ',', '{']) && Pattern::new(glob).is_ok(),
        None => matches!(scope, "approve" | "audit"),
    };
    let subject = &request.subject;
    let mistake = if subject.is_empty()
        || subject.len() > LONGEST_SUBJECT
        || subject.contains(char::is_control)
    {
        format!("a subject is one line of 1 to {LONGEST_SUBJECT} bytes")
    } else if let Some(scope) = request.scopes.iter().find(|scope| !is_scope(scope)) {
        format!("{} is not a scope. Give each by itself, as `tool:GLOB`, `approve` or `audit`", quoted(scope))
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
