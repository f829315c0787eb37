//! The calls that wait for a person. The gate sees to it that nobody answers their own.

use std::sync::Arc;

use axum::Extension;
use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::Response;
use paperclip_runtime::{Approval, Approvals, CallReport, Error};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Service;
use super::auth::Caller;
use super::endpoint::{Access, Content, Endpoint};
use super::failure::Failure;
use super::plans::json;

const LONGEST_NOTE: usize = 4096;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ListOptions {
    /// How many of the oldest to leave out.
    #[serde(default)]
    #[schemars(range(max = u32::MAX))]
    skip: u32,
    /// Leave out arguments, diffs and bodies, and all but the first 20 paths.
    #[serde(default)]
    brief: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Denial {
    /// The reason, which the planner is told.
    #[schemars(length(max = LONGEST_NOTE))]
    note: Option<String>,
}

/// What became of the call once it was approved.
#[derive(Serialize, JsonSchema)]
struct Approved {
    /// The one call, as `run` gives it.
    calls: [CallReport; 1],
}

pub(super) fn endpoints() -> Vec<Endpoint> {
    let access = Access::Scope("approve");
    let of_one = |endpoint: Endpoint| endpoint.fails(404, "There is no such approval.");
    let answering = |endpoint| {
        of_one(endpoint)
            .fails(403, "The call is the approver's own.")
            .fails(409, "It has been answered, has expired, or cannot be approved here.")
            .idempotent()
    };
    vec![
        Endpoint::get("/api/v1/approvals", access, list)
            .named("listApprovals", "The calls that wait for approval, oldest first")
            .query::<ListOptions>()
            .answers(Content::json::<Approvals>()),
        of_one(Endpoint::get("/api/v1/approvals/{id}", access, show))
            .named("showApproval", "One held call, with all that approving it applies")
            .answers(Content::json::<Approval>()),
        answering(Endpoint::post("/api/v1/approvals/{id}/approve", access, approve))
            .named("approve", "Apply what was held")
            .answers(Content::json::<Approved>()),
        answering(Endpoint::post("/api/v1/approvals/{id}/deny", access, deny))
            .named("deny", "Discard what was held")
            .takes(Content::json::<Denial>())
            .answers(Content::json::<Approval>()),
    ]
}

async fn list(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Arc<Caller>>,
    Query(ListOptions { skip, brief }): Query<ListOptions>,
) -> Result<Response, Failure> {
    let gate = service.gate.clone();
    service.scheduler.run(&caller, move |_| Ok(json(&gate.approvals(skip as usize, brief)?))).await?
}

async fn show(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Arc<Caller>>,
    Path(id): Path<String>,
) -> Result<Response, Failure> {
    let gate = service.gate.clone();
    service.scheduler.run(&caller, move |_| Ok(json(&gate.approval(&id)?))).await?
}

async fn approve(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Arc<Caller>>,
    Path(id): Path<String>,
) -> Result<Response, Failure> {
    let (gate, approver) = (service.gate.clone(), caller.session.approver()?);
    let approved = service.scheduler.run(&caller, move |_| match gate.approve(&id, &approver) {
        Ok(call) => Ok(json(&Approved { calls: [call] })),
        // It was held under another configuration, or for a tool that this server lacks.
        Err(Error::Config(why)) => Err(Failure::new(StatusCode::CONFLICT, "held_elsewhere", why)),
        Err(error) => Err(error.into()),
    });
    approved.await?
}

async fn deny(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Arc<Caller>>,
    Path(id): Path<String>,
    body: Bytes,
) -> Result<Response, Failure> {
    let (gate, approver) = (service.gate.clone(), caller.session.approver()?);
    let denied = service.scheduler.run(&caller, move |_| {
        let Denial { note } = Denial::read(&body)?;
        Ok(json(&gate.deny(&id, &approver, note.as_deref())?))
    });
    denied.await?
}

impl Denial {
    fn read(body: &[u8]) -> Result<Self, Failure> {
        // By way of a map, since serde would take a list for a struct too.
        let fields = if body.is_empty() { Ok(Map::new()) } else { serde_json::from_slice(body) };
        let denial = fields.and_then(|fields| Self::deserialize(Value::Object(fields))).ok();
        let why = || format!(r#"Send {{"note": TEXT}}, with at most {LONGEST_NOTE} characters, or nothing."#);
        denial
            .filter(|denial| denial.note.as_ref().is_none_or(|note| note.chars().count() <= LONGEST_NOTE))
            .ok_or_else(|| Failure::new(StatusCode::BAD_REQUEST, "invalid_request", why()))
    }
}
