//! `parse`, `check` and `run`, which take what a model said, and the tools to offer it.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Query, State};
use axum::http::HeaderValue;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use paperclip_runtime::{Error, Format, Plan, Report, Reported, Runner, Submitted, Verdicts};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Service;
use super::auth::Caller;
use super::endpoint::{Access, Content, Endpoint};
use super::failure::Failure;

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RunOptions {
    /// Apply nothing. Each call sees the changes of those before it.
    #[serde(default)]
    dry_run: bool,
    /// Add the message for the planner, as `reply`.
    #[serde(default)]
    reply: bool,
}

/// What became of each call. Show a planner only `reply`.
#[derive(Serialize, JsonSchema)]
pub(super) struct Ran {
    #[serde(flatten)]
    pub(super) report: Report,
    /// The text that `paperclip run --reply` prints, if it was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) reply: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ToolsOptions {
    /// The vendor whose API the definitions are for. By default, `mcp`.
    #[schemars(extend("enum" = Format::ALL.map(Format::name).into_iter().chain(["openai", "qwen"]).collect::<Vec<_>>()))]
    format: Option<String>,
    /// The tools that this caller can run itself through `authorize`, between commas. By default, none.
    runs: Option<String>,
}

/// The tools that the caller could be permitted.
#[derive(Serialize, JsonSchema)]
struct Tools {
    /// The value of `tools` in a request to the vendor's API.
    tools: Value,
}

pub(super) fn endpoints() -> Vec<Endpoint> {
    let with_a_plan = |endpoint: Endpoint| {
        endpoint.takes(Content::PlannerOutput).fails(422, "The validator refused the input, and nothing ran.")
    };
    vec![
        with_a_plan(Endpoint::post("/api/v1/parse", Access::Tools, parse))
            .named("parse", "The calls in what a model said")
            .answers(Content::json::<Plan>()),
        with_a_plan(Endpoint::post("/api/v1/check", Access::Tools, check))
            .named("check", "The verdict on each call, with nothing changed")
            .answers(Content::json::<Verdicts>()),
        with_a_plan(Endpoint::post("/api/v1/run", Access::Tools, run))
            .named("run", "Judge each call, run those that are permitted, and log it all")
            .query::<RunOptions>()
            .idempotent()
            .answers(Content::json::<Ran>()),
        Endpoint::get("/api/v1/tools", Access::Tools, tools)
            .named("tools", "The definitions of the tools to offer a model")
            .query::<ToolsOptions>()
            .fails(422, "`runs` names a tool of the server's.")
            .answers(Content::json::<Tools>()),
    ]
}

/// A response that is serialised here, so that a job can do that off tokio's threads.
pub(super) fn json(value: &impl Serialize) -> Response {
    const USUAL_SIZE: usize = 2 << 10;
    let mut body = Vec::with_capacity(USUAL_SIZE);
    // Every answer is made of strings, numbers, lists and maps with string keys, which always serialise.
    let _ = serde_json::to_writer(&mut body, value);
    ([(CONTENT_TYPE, HeaderValue::from_static("application/json"))], body).into_response()
}

async fn parse(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Arc<Caller>>,
    input: Bytes,
) -> Result<Response, Failure> {
    let session = caller.session.clone();
    service.scheduler.run(&caller, move |_| Ok(json(&session.parse(&input)?))).await?
}

async fn check(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Arc<Caller>>,
    input: Bytes,
) -> Result<Response, Failure> {
    let session = caller.session.clone();
    service.scheduler.run(&caller, move |_| Ok(json(&session.check(&input)?))).await?
}

async fn run(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Arc<Caller>>,
    Query(options): Query<RunOptions>,
    input: Bytes,
) -> Result<Response, Failure> {
    let answer = move |report: Result<Report, Error>| {
        let report = report?;
        Ok(json(&Ran { reply: options.reply.then(|| report.reply()), report }))
    };
    if options.dry_run {
        let session = caller.session.clone();
        return service.scheduler.run(&caller, move |_| answer(session.dry_run(&input))).await?;
    }
    service
        .scheduler
        .submit(&caller, input, move |submitted| answer(submitted.and_then(Submitted::wait)))
        .await?
}

async fn tools(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Arc<Caller>>,
    Query(ToolsOptions { format, runs }): Query<ToolsOptions>,
) -> Result<Json<Tools>, Failure> {
    let unknown = |why: paperclip_runtime::UnknownFormat| {
        Failure::new(axum::http::StatusCode::BAD_REQUEST, "invalid_request", why.to_string())
    };
    let format = format.map_or(Ok(Format::Mcp), |name| name.parse()).map_err(unknown)?;
    let session = caller.session.clone();
    let list = move |_: &_| {
        let never_called = Runner::new(|_| Reported::Nothing);
        let session = super::own_tools::with_runner(&session, Some(&runs.unwrap_or_default()), never_called)?;
        Ok(Json(Tools { tools: session.tool_definitions(format) }))
    };
    service.scheduler.run(&caller, list).await?
}
