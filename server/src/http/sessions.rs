//! An embedder's own sessions. A token without the `session` scope has one history, and keeps it.

use std::sync::Arc;

use axum::extract::{Query, State};
use axum::{Extension, Json};
use paperclip_runtime::SessionInfo;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Service;
use super::auth::Caller;
use super::endpoint::{Access, Content, Endpoint};
use super::failure::Failure;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ListOptions {
    /// How many of the newest to leave out.
    #[serde(default)]
    #[schemars(range(max = u32::MAX))]
    skip: u32,
}

/// The sessions that the caller has started.
#[derive(Serialize, JsonSchema)]
struct Sessions {
    /// Up to 1,000, newest first.
    sessions: Vec<SessionInfo>,
}

pub(super) fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::post("/api/v1/sessions", Access::Scope("session"), start)
            .named("startSession", "Start a session with no history, for `Paperclip-Session` to pick")
            .answers(Content::json::<SessionInfo>())
            .fails(422, "The caller has started as many as it can."),
        Endpoint::get("/api/v1/sessions", Access::Scope("session"), list)
            .named("listSessions", "The sessions that the caller has started")
            .query::<ListOptions>()
            .answers(Content::json::<Sessions>()),
    ]
}

async fn start(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Arc<Caller>>,
) -> Result<Json<SessionInfo>, Failure> {
    let session = caller.session.clone();
    Ok(Json(service.scheduler.run(&caller, move |_| session.start_another()).await??))
}

async fn list(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Arc<Caller>>,
    Query(ListOptions { skip }): Query<ListOptions>,
) -> Result<Json<Sessions>, Failure> {
    let session = caller.session.clone();
    let sessions = service.scheduler.run(&caller, move |_| session.started(skip as usize)).await??;
    Ok(Json(Sessions { sessions }))
}
