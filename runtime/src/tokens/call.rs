//! Call tokens: all that one permitted call may touch, good once and for a few seconds.

use std::borrow::Cow;
use std::collections::HashSet;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{ISSUER, refusal, strict};
use crate::digest;
use crate::error::{Error, Problem};
use crate::files::scope::Grants;
use crate::gate::decide::Permit;

const AUDIENCE: &str = "paperclip:broker";

/// The one call that a token is for.
#[derive(Clone, Copy)]
pub(crate) struct Subject<'a> {
    pub(crate) call: &'a str,
    pub(crate) session: &'a str,
    pub(crate) tool_digest: &'a str,
    /// As JSON, exactly as the tool gets them.
    pub(crate) args: &'a str,
}

/// A token that has been verified and used up. The broker is built from nothing else.
#[must_use]
pub(crate) struct Redeemed {
    grants: Grants,
    deadline: Instant,
}

#[derive(Serialize, Deserialize)]
struct Claims<'a> {
    iss: Cow<'a, str>,
    aud: Cow<'a, str>,
    /// The session.
    sub: Cow<'a, str>,
    jti: Cow<'a, str>,
    exp: i64,
    /// In milliseconds since 1970.
    deadline: i64,
    tool: Cow<'a, str>,
    args: String,
    grants: Grants,
}

/// The key is made afresh by each supervisor, and never leaves it.
pub(crate) struct CallTokens {
    signing: EncodingKey,
    checking: DecodingKey,
    validation: Validation,
    unused: Mutex<HashSet<String>>,
}

impl CallTokens {
    pub(crate) fn new() -> Result<Self, Error> {
        let (secret, validation) = (digest::random::<32>()?, strict(Algorithm::HS256, ISSUER, AUDIENCE));
        let failed = |error| Error::Sandbox(format!("cannot make a key: {error}"));
        let signing = EncodingKey::from_secret(&secret).map_err(failed)?;
        let checking = DecodingKey::from_secret(&secret).map_err(failed)?;
        Ok(Self { signing, checking, validation, unused: Mutex::default() })
    }

    pub(crate) fn mint(
        &self,
        permit: Permit<'_>,
        subject: Subject,
        lifetime: Duration,
    ) -> Result<String, Problem> {
        let _step = tracing::trace_span!("mint").entered();
        let deadline =
            Timestamp::now().as_millisecond() + i64::try_from(lifetime.as_millis()).unwrap_or_default();
        let token = self.sign(permit.into_grants(), subject, deadline)?;
        self.unused.lock().insert(subject.call.to_owned());
        Ok(token)
    }

    pub(crate) fn redeem(&self, token: &str, subject: Subject) -> Result<Redeemed, Problem> {
        let _step = tracing::trace_span!("mint").entered();
        let unused = self.unused.lock().remove(subject.call);
        let decoded = jsonwebtoken::decode::<Claims>(token, &self.checking, &self.validation);
        let claims =
            decoded.map_err(|error| Problem { message: error.to_string(), ..refusal(&error) })?.claims;
        let fits = (&*claims.jti, &*claims.sub, &*claims.tool)
            == (subject.call, subject.session, subject.tool_digest);
        if !fits || claims.args != digest::sha256(subject.args.as_bytes()) {
            return Err(Problem::new("token_wrong_call", "The call token is for another call."));
        }
        if !unused {
            return Err(Problem::new("token_replayed", "The call token has been used."));
        }
        let left = (claims.deadline - Timestamp::now().as_millisecond()).try_into().unwrap_or_default();
        Ok(Redeemed { grants: claims.grants, deadline: Instant::now() + Duration::from_millis(left) })
    }

    fn sign(&self, grants: Grants, subject: Subject, deadline: i64) -> Result<String, Problem> {
        let claims = Claims {
            iss: ISSUER.into(),
            aud: AUDIENCE.into(),
            sub: subject.session.into(),
            jti: subject.call.into(),
            exp: deadline / 1000 + 1,
            deadline,
            tool: subject.tool_digest.into(),
            args: digest::sha256(subject.args.as_bytes()),
            grants,
        };
        jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims, &self.signing)
            .map_err(|error| refusal(&error))
    }
}

impl Redeemed {
    /// For a server that is only asked for its tools. There is no call to mint a token for, and nothing is applied.
    pub(crate) fn outside_a_call(grants: Grants, deadline: Instant) -> Self {
        Self { grants, deadline }
    }

    pub(crate) fn into_parts(self) -> (Grants, Instant) {
        (self.grants, self.deadline)
    }
}

#[cfg(test)]
mod tests {
    use paperclip_guardrails::Effect;

    use super::*;

    const CALL: Subject = Subject { call: "c1", session: "s", tool_digest: "t", args: "{}" };

    /// A token whose deadline is this many seconds away.
    fn token(tokens: &CallTokens, seconds: i64) -> String {
        let grants =
            Grants { rules: Default::default(), paths: None, readable: Effect::Allow, writes: false };
        tokens.unused.lock().insert(CALL.call.into());
        tokens.sign(grants, CALL, Timestamp::now().as_millisecond() + seconds * 1000).unwrap()
    }

    fn code(result: Result<Redeemed, Problem>) -> String {
        result.map_or_else(|problem| problem.code, |_| "accepted".into())
    }

    #[test]
    fn a_call_token_is_good_once() {
        let tokens = CallTokens::new().unwrap();
        let token = token(&tokens, 10);
        assert_eq!(code(tokens.redeem(&token, CALL)), "accepted");
        assert_eq!(code(tokens.redeem(&token, CALL)), "token_replayed");
    }

    #[test]
    fn a_call_token_is_good_for_one_call_alone() {
        let tokens = CallTokens::new().unwrap();
        for other in [
            Subject { call: "c2", ..CALL },
            Subject { session: "other", ..CALL },
            Subject { tool_digest: "other", ..CALL },
            Subject { args: r#"{"path":"x"}"#, ..CALL },
        ] {
            assert_eq!(code(tokens.redeem(&token(&tokens, 10), other)), "token_wrong_call");
        }
    }

    #[test]
    fn an_expired_or_foreign_call_token_is_refused() {
        let (tokens, foreign) = (CallTokens::new().unwrap(), CallTokens::new().unwrap());
        assert_eq!(code(tokens.redeem(&token(&tokens, -3), CALL)), "token_expired");
        assert_eq!(code(foreign.redeem(&token(&tokens, 10), CALL)), "token_altered");
    }
}
