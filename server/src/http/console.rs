//! The console: its files, and signing in to it.

mod files;
mod links;
mod secret;
mod sign_ins;

use std::sync::Arc;

use axum::extract::State;
use axum::extract::rejection::JsonRejection;
use axum::http::header::SET_COOKIE;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json, routing};
use serde::Deserialize;
use serde_json::{Value, json};

pub use self::links::SignInLink;
pub(super) use self::sign_ins::SignIns;
use super::Service;
use super::auth::{Caller, authenticate};
use super::endpoint::{Access, Endpoint};
use super::failure::Failure;

const SESSION: &str = "/api/v1/console/session";

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Credential {
    Token(String),
    /// The secret of a one-time link.
    Link(String),
}

/// These serve the console's own pages, and are left out of OpenAPI.
pub(super) fn endpoints() -> Vec<Endpoint> {
    let who = async |Extension(caller): Extension<Arc<Caller>>| Json(viewer(&caller));
    let session = [
        Endpoint::get(SESSION, Access::Token, who),
        Endpoint::post(SESSION, Access::Public, sign_in),
        // A token that has been refused can still be signed out.
        Endpoint::new(Method::DELETE, SESSION, Access::Public, routing::delete(sign_out)),
    ];
    session.into_iter().chain(files::endpoints()).collect()
}

/// No other site's form can send JSON, so none can sign a viewer in as someone else.
async fn sign_in(
    State(service): State<Arc<Service>>,
    headers: HeaderMap,
    credential: Result<Json<Credential>, JsonRejection>,
) -> Result<Response, Failure> {
    let malformed = |_| {
        let why = r#"Send {"token": TOKEN} or {"link": SECRET}, as application/json."#;
        Failure::new(StatusCode::BAD_REQUEST, "invalid_request", why)
    };
    let token = match credential.map_err(malformed)?.0 {
        Credential::Token(token) => token,
        Credential::Link(secret) => {
            let gate = service.gate.clone();
            let token =
                service.scheduler.run_for_nobody(move || links::redeem(gate.state(), &secret)).await?;
            token.ok_or_else(|| {
                let why = "That link has been used, or has expired. Run `paperclip console` for another.";
                Failure::new(StatusCode::UNAUTHORIZED, "link_invalid", why)
            })?
        }
    };
    let caller = authenticate(&service, &token, None).await?;
    let _request = caller.allowance.open_request()?;
    if !caller.scopes.iter().any(|scope| matches!(scope.as_str(), "approve" | "audit")) {
        let why = "The console takes a token with the `approve` or the `audit` scope.";
        return Err(Failure::new(StatusCode::FORBIDDEN, "out_of_scope", why));
    }
    let (cookie, key) = service.sign_ins.begin(&headers, &caller.allowance.subject, &token)?;
    Ok(([(SET_COOKIE, cookie)], Json(json!({"key": key, "viewer": viewer(&caller)}))).into_response())
}

async fn sign_out(State(service): State<Arc<Service>>, headers: HeaderMap) -> Response {
    (service.sign_ins.end(&headers).map(|removal| [(SET_COOKIE, removal)]), Json(json!({}))).into_response()
}

fn viewer(caller: &Caller) -> Value {
    json!({"subject": caller.allowance.subject, "scopes": caller.scopes})
}
