//! Who is calling: from a bearer token to an open session.

use std::sync::Arc;

use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode};
use paperclip_runtime::{Session, SessionOptions};
use quick_cache::sync::Cache;

use super::Service;
use super::allowance::Allowance;
use super::endpoint::Access;
use super::failure::Failure;

const MOST_REMEMBERED: usize = 10_000;

/// The holder of a token that was good when the request came.
pub(super) struct Caller {
    pub(super) session: Session,
    pub(super) scopes: Vec<String>,
    pub(super) allowance: Arc<Allowance>,
}

/// Tokens whose signatures have been checked.
pub(super) struct Callers(Cache<String, Arc<Caller>>);

impl Default for Callers {
    fn default() -> Self {
        Self(Cache::new(MOST_REMEMBERED))
    }
}

pub(super) async fn identify(
    service: &Arc<Service>,
    head: &Parts,
    access: Access,
) -> Result<Arc<Caller>, Failure> {
    let challenge =
        |failure: Failure| failure.with_header(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    let token = bearer(head).ok_or_else(|| {
        let why = "Send a token as `Authorization: Bearer TOKEN`. `paperclip token issue` makes one.";
        challenge(Failure::new(StatusCode::UNAUTHORIZED, "token_missing", why))
    })?;
    let caller =
        service.callers.0.get_or_insert_async(token, open(service, token)).await.map_err(challenge)?;
    caller.session.check_token().map_err(|error| challenge(error.into()))?;
    let (has, lacking) = match access {
        Access::Tools => (caller.scopes.iter().any(|scope| scope.starts_with("tool:")), "tool:GLOB"),
        Access::Scope(wanted) => (caller.scopes.iter().any(|scope| scope == wanted), wanted),
        Access::Probe | Access::Public | Access::Token => (true, ""),
    };
    let why = || format!("The token has no `{lacking}` scope.");
    if has { Ok(caller) } else { Err(Failure::new(StatusCode::FORBIDDEN, "out_of_scope", why())) }
}

fn bearer(head: &Parts) -> Option<&str> {
    let (scheme, token) = head.headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

async fn open(service: &Arc<Service>, token: &str) -> Result<Arc<Caller>, Failure> {
    let (gate, options) =
        (service.gate.clone(), SessionOptions { token: Some(token.into()), ..Default::default() });
    let session = service.scheduler.run_for_nobody(move || gate.session_with(&options)).await??;
    Ok(Arc::new(Caller {
        scopes: session.scopes(),
        allowance: service.allowances.of(&session.subject()),
        session,
    }))
}
