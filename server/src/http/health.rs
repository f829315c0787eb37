//! Whether the server is alive, and whether it should be sent calls.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use schemars::JsonSchema;
use serde::Serialize;

use super::Service;
use super::endpoint::{Access, Content, Endpoint};
use super::failure::Failure;

/// All is well.
#[derive(Serialize, JsonSchema)]
struct Health {
    /// Always `ok`.
    status: &'static str,
}

const OK: Json<Health> = Json(Health { status: "ok" });

pub(super) fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::get("/healthz", Access::Probe, alive)
            .named("healthz", "Whether the server can go on without a restart")
            .answers(Content::json::<Health>()),
        Endpoint::get("/readyz", Access::Probe, ready)
            .named("readyz", "Whether the server takes calls")
            .answers(Content::json::<Health>()),
    ]
}

/// A log that has failed stays stopped until it is opened again, so only a restart helps.
async fn alive(State(service): State<Arc<Service>>) -> Result<Json<Health>, Failure> {
    let stopped = |_| Failure::unavailable("log_unavailable", "The log cannot be written, so no call runs.");
    service.gate.check_log().map(|()| OK).map_err(stopped)
}

async fn ready(service: State<Arc<Service>>) -> Result<Json<Health>, Failure> {
    if service.draining.is_cancelled() {
        return Err(Failure::unavailable("shutting_down", "The server is shutting down."));
    }
    alive(service).await
}
