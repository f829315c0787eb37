//! Why a plan would get its verdicts.
//!
//! An explanation quotes the policy, so it takes the `audit` scope, which can read the policy from the log. The trial
//! is the caller's own: it runs only tools that the token could run, and is logged call by call.

use std::sync::Arc;

use axum::Extension;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use schemars::JsonSchema;
use serde_json::{Map, Value};

use super::Service;
use super::auth::Caller;
use super::endpoint::{Access, Content, Endpoint};
use super::failure::Failure;
use super::plans::json;
use crate::explain::explanations;

/// As `paperclip policy explain --json` prints it.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "only describes the answer")]
struct Explanations {
    /// Each call's `id`, `tool`, `args`, `verdict`, `rule`, `reason`, `cause`, `error`, `requests` and `rules`.
    calls: Vec<Map<String, Value>>,
}

pub(super) fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::post("/api/v1/explain", Access::Scope("audit"), explain)
            .named("explain", "The rules that match each call, or nearly do. It also takes a `tool:` scope")
            .takes(Content::PlannerOutput)
            .answers(Content::json::<Explanations>())
            .fails(422, "The validator refused the input, and nothing ran."),
    ]
}

async fn explain(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Arc<Caller>>,
    input: Bytes,
) -> Result<Response, Failure> {
    if !caller.scopes.iter().any(|scope| scope.starts_with("tool:")) {
        let why = "A plan is tried as the token's own, so the token needs a `tool:GLOB` scope too.";
        return Err(Failure::new(StatusCode::FORBIDDEN, "out_of_scope", why));
    }
    let session = caller.session.clone();
    service.scheduler.run(&caller, move |_| Ok(json(&explanations(&session.trial()?.run(&input)?)))).await?
}
