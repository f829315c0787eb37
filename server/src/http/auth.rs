//! Who is calling: from a bearer token to an open session.

mod refusals;

use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::digest::{Context, SHA256};
use axum::Json;
use axum::extract::State;
use axum::http::header::{AUTHORIZATION, HeaderName, WWW_AUTHENTICATE};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode};
use paperclip_runtime::{KEYS_PENDING, Session, VerifiedToken};
use quick_cache::sync::Cache;
use serde_json::{Map, Value};
use tokio::sync::Semaphore;

use self::refusals::Refusals;
use super::Service;
use super::allowance::Allowance;
use super::endpoint::{Access, Content, Endpoint};
use super::failure::Failure;

const SESSION: HeaderName = HeaderName::from_static("paperclip-session");
const MOST_REMEMBERED: usize = 10_000;
const LOOK_FOR_KEYS_EVERY: Duration = Duration::from_millis(50);

/// The holder of a token that was good when the request came.
pub(super) struct Caller {
    pub(super) session: Session,
    pub(super) scopes: Vec<String>,
    pub(super) allowance: Arc<Allowance>,
}

pub(super) struct Callers {
    /// By a digest of the token and the session that it picked. Only good ones get in, so bad ones push none out.
    known: Cache<[u8; 32], Arc<Caller>>,
    /// One signature is checked at a time, so that a flood of forgeries takes one core at most.
    checking: Semaphore,
    pub(super) refusals: Refusals,
}

impl Default for Callers {
    fn default() -> Self {
        Self {
            known: Cache::new(MOST_REMEMBERED),
            checking: Semaphore::new(1),
            refusals: Refusals::default(),
        }
    }
}

pub(super) fn endpoints() -> Vec<Endpoint> {
    let keys = async |State(service): State<Arc<Service>>| Json(service.gate.public_keys());
    vec![
        Endpoint::get("/.well-known/jwks.json", Access::Public, keys)
            .named("jwks", "The public key that checks this project's tokens, as a JWK Set")
            .answers(Content::json::<Map<String, Value>>()),
    ]
}

/// The caller of a request, if it has what `access` demands.
pub(super) async fn identify(
    service: &Arc<Service>,
    head: &Parts,
    access: Access,
) -> Result<Arc<Caller>, Failure> {
    let challenged = |failure| challenged(service, head, failure);
    let signed_in = service.sign_ins.token(head.uri.path(), &head.headers);
    let Some(token) = bearer(head)?.or(signed_in.as_deref()) else {
        let why = "Send a token as `Authorization: Bearer TOKEN`. `paperclip token issue` makes one.";
        return Err(challenged(Failure::new(StatusCode::UNAUTHORIZED, "token_missing", why)));
    };
    let caller = authenticate(service, token, single(head, &SESSION)?).await.map_err(challenged)?;
    let lacking = match access {
        Access::Tools if !caller.scopes.iter().any(|scope| scope.starts_with("tool:")) => "tool:GLOB",
        Access::Scope(wanted) if !caller.scopes.iter().any(|scope| scope == wanted) => wanted,
        _ => return Ok(caller),
    };
    let why = format!("The token has no `{lacking}` scope.");
    let failure = Failure::new(StatusCode::FORBIDDEN, "out_of_scope", why);
    Err(challenged(refusals::log(service, failure, Some(caller.session.clone())).await))
}

/// For a request whose token may have ended since it was [identified](identify).
pub(super) async fn check_again(
    service: &Arc<Service>,
    head: &Parts,
    caller: &Caller,
) -> Result<(), Failure> {
    let Err(error) = caller.session.check_token() else { return Ok(()) };
    Err(challenged(service, head, refusals::log(service, error.into(), None).await))
}

/// The holder of `token`, in its own session or the one that it picks. A known token costs no signature check.
pub(super) async fn authenticate(
    service: &Arc<Service>,
    token: &str,
    session: Option<&str>,
) -> Result<Arc<Caller>, Failure> {
    let (known, key) = (&service.callers.known, key_of(token, session));
    if let Some(caller) = known.get(&key) {
        if caller.session.check_token().is_ok() {
            return Ok(caller);
        }
        known.remove(&key);
    }
    // Requests wait for one another only once the token has proved good.
    let opened = match verify(service, token).await {
        Ok(verified) => known.get_or_insert_async(&key, open(service, verified, session)).await,
        Err(failure) => Err(failure),
    };
    match opened {
        Err(failure) if failure.status != StatusCode::INTERNAL_SERVER_ERROR => {
            Err(refusals::log(service, failure, None).await)
        }
        opened => opened,
    }
}

/// The one value of a header. A proxy might have judged another of several.
pub(super) fn single<'a>(head: &'a Parts, name: &HeaderName) -> Result<Option<&'a str>, Failure> {
    let mut values = head.headers.get_all(name).iter().map(HeaderValue::to_str);
    match (values.next(), values.next()) {
        (None, _) => Ok(None),
        (Some(Ok(value)), None) => Ok(Some(value)),
        _ => {
            let why = format!("Send `{name}` once, in ASCII.");
            Err(Failure::new(StatusCode::BAD_REQUEST, "invalid_request", why))
        }
    }
}

fn bearer(head: &Parts) -> Result<Option<&str>, Failure> {
    let words = single(head, &AUTHORIZATION)?.and_then(|value| value.split_once(' '));
    Ok(words.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim()))
}

fn key_of(token: &str, session: Option<&str>) -> [u8; 32] {
    let mut digest = Context::new(&SHA256);
    digest.update(&token.len().to_be_bytes());
    digest.update(token.as_bytes());
    session.into_iter().flat_map(|id| [" ", id]).for_each(|part| digest.update(part.as_bytes()));
    let mut key = [0; 32];
    key.copy_from_slice(digest.finish().as_ref());
    key
}

/// A wait for a provider's keys holds no thread and no turn.
async fn verify(service: &Service, token: &str) -> Result<VerifiedToken, Failure> {
    loop {
        let (gate, token, turn) =
            (service.gate.clone(), token.to_owned(), service.callers.checking.acquire().await);
        let verified = service.scheduler.run_for_nobody(move || gate.verify_token(&token)).await?;
        drop(turn);
        match verified {
            Err(error) if error.code() == KEYS_PENDING => tokio::time::sleep(LOOK_FOR_KEYS_EVERY).await,
            verified => return Ok(verified?),
        }
    }
}

async fn open(
    service: &Service,
    token: VerifiedToken,
    session: Option<&str>,
) -> Result<Arc<Caller>, Failure> {
    let (gate, chosen) = (service.gate.clone(), session.map(str::to_owned));
    let session = service.scheduler.run_for_nobody(move || gate.admit(token, chosen)).await??;
    let allowance = service.allowances.of(&session.subject());
    Ok(Arc::new(Caller { scopes: session.scopes(), allowance, session }))
}

/// As RFC 6750 and RFC 9728 have it. It names no `scope`, since a client would ask its provider for that one of ours.
fn challenged(service: &Service, head: &Parts, failure: Failure) -> Failure {
    let details = match (failure.status, failure.problem.code.as_str()) {
        (_, "token_missing") => "",
        (_, "out_of_scope") => r#"error="insufficient_scope", "#,
        (StatusCode::UNAUTHORIZED, _) => r#"error="invalid_token", "#,
        _ => return failure,
    };
    let metadata = super::mcp::metadata_url(service, head.uri.path());
    let value = HeaderValue::try_from(format!(r#"Bearer {details}resource_metadata="{metadata}""#));
    failure.with_header(WWW_AUTHENTICATE, value.unwrap_or(HeaderValue::from_static("Bearer")))
}
