//! Reading the log, for the `audit` scope. That is an auditor's: it opens every session's paths and contents.

mod listing;
mod verifier;

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Path, Query, RawQuery, State};
use axum::http::StatusCode;
use axum::response::Response;
use paperclip_audit::latest_checkpoint;
use paperclip_runtime::{SessionInfo, State as Project};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use self::listing::{Listing, Page, Parameters};
use self::verifier::Verification;
pub(super) use self::verifier::Verifier;
use super::Service;
use super::auth::Caller;
use super::endpoint::{Access, Content, Endpoint};
use super::failure::Failure;
use super::plans::json;
use crate::reading::lookup::{LookUpError, look_up};
use crate::reading::unseal::Keyring;

const AUDIT: Access = Access::Scope("audit");
const SESSIONS_IN_A_PAGE: usize = 200;

type Server = State<Arc<Service>>;
type Asker = Extension<Arc<Caller>>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SessionOptions {
    /// How many of the newest to leave out.
    #[serde(default)]
    #[schemars(range(max = u32::MAX))]
    skip: u32,
}

/// Some of every caller's sessions.
#[derive(Serialize, JsonSchema)]
struct AllSessions {
    /// Up to 200, newest first.
    sessions: Vec<SessionInfo>,
    /// How many are older.
    more: usize,
}

/// As `paperclip audit key --json` prints it.
#[derive(Serialize, JsonSchema)]
struct LogKey {
    /// A signed-note verifier key.
    key: String,
}

/// As `paperclip audit checkpoint --json` prints it.
#[derive(Serialize, JsonSchema)]
struct LatestCheckpoint {
    /// A signed note.
    checkpoint: String,
    /// How many lines it covers.
    size: u64,
}

pub(super) fn endpoints() -> Vec<Endpoint> {
    let verification = async |server, asker| verification(server, asker, false).await;
    let verify_again = async |server, asker| self::verification(server, asker, true).await;
    vec![
        Endpoint::get("/api/v1/audit/calls", AUDIT, calls)
            .named("listCalls", "A page of the calls, and other events, that fit the filters")
            .query::<Parameters>()
            .answers(Content::json::<Page>())
            .fails(409, "The log ends before `after`."),
        Endpoint::get("/api/v1/audit/calls/{call}", AUDIT, call)
            .named(
                "showCall",
                "One call in full, by its id or a record's index, as `audit show --json` prints it",
            )
            .answers(Content::json::<Map<String, Value>>())
            .fails(404, "The log has no such call."),
        Endpoint::get("/api/v1/audit/sessions", AUDIT, sessions)
            .named("listAllSessions", "Every caller's sessions")
            .query::<SessionOptions>()
            .answers(Content::json::<AllSessions>()),
        Endpoint::get("/api/v1/audit/sessions/{id}", AUDIT, session)
            .named("showSession", "One session, whoever's it is")
            .answers(Content::json::<SessionInfo>())
            .fails(404, "There is no such session."),
        Endpoint::get("/api/v1/audit/key", AUDIT, key)
            .named("logKey", "The key that signs the log")
            .answers(Content::json::<LogKey>()),
        Endpoint::get("/api/v1/audit/checkpoint", AUDIT, checkpoint)
            .named("checkpoint", "The log's latest checkpoint")
            .answers(Content::json::<LatestCheckpoint>()),
        Endpoint::get("/api/v1/audit/verification", AUDIT, verification)
            .named("verification", "How the latest verification came out. One is begun if it is old")
            .answers(Content::json::<Verification>()),
        Endpoint::post("/api/v1/audit/verification", AUDIT, verify_again)
            .named("verifyAgain", "Begin another verification, unless one is running")
            .answers(Content::json::<Verification>()),
    ]
}

async fn calls(server: Server, asker: Asker, RawQuery(query): RawQuery) -> Result<Response, Failure> {
    let listing = Listing::parse(&query.unwrap_or_default())?;
    answer(server, asker, move |project| listing.read(&project.audit_folder(), &keyring(project)?)).await
}

async fn call(server: Server, asker: Asker, Path(which): Path<String>) -> Result<Response, Failure> {
    answer(server, asker, move |project| match look_up(&project.audit_folder(), &which) {
        Ok(found) => Ok(found.json(&keyring(project)?)),
        Err(LookUpError::NotFound(why)) => Err(Failure::new(StatusCode::NOT_FOUND, "not_found", why)),
        Err(LookUpError::Log(error)) => Err(unreadable(error)),
    })
    .await
}

async fn sessions(
    server: Server,
    asker: Asker,
    Query(SessionOptions { skip }): Query<SessionOptions>,
) -> Result<Response, Failure> {
    answer(server, asker, move |project| {
        let (sessions, more) = project.newest_sessions(skip as usize, SESSIONS_IN_A_PAGE)?;
        Ok(AllSessions { sessions, more })
    })
    .await
}

async fn session(server: Server, asker: Asker, Path(id): Path<String>) -> Result<Response, Failure> {
    let unknown = move || Failure::new(StatusCode::NOT_FOUND, "not_found", "There is no such session.");
    answer(server, asker, move |project| project.session(&id)?.ok_or_else(unknown)).await
}

async fn key(server: Server, asker: Asker) -> Result<Response, Failure> {
    answer(server, asker, |project| Ok(LogKey { key: project.verifier_key()?.to_string() })).await
}

async fn checkpoint(server: Server, asker: Asker) -> Result<Response, Failure> {
    answer(server, asker, |project| {
        let checkpoint = latest_checkpoint(&project.audit_folder()).map_err(unreadable)?;
        Ok(LatestCheckpoint { checkpoint: checkpoint.to_string(), size: checkpoint.size() })
    })
    .await
}

async fn verification(server: Server, asker: Asker, again: bool) -> Result<Response, Failure> {
    let verifier = server.verifier.clone();
    answer(server, asker, move |project| Ok(verifier.state(project, again))).await
}

/// Reads in the caller's turn, on a thread that can open the keys.
async fn answer<T: Serialize>(
    State(service): Server,
    Extension(caller): Asker,
    read: impl FnOnce(&Project) -> Result<T, Failure> + Send + 'static,
) -> Result<Response, Failure> {
    let gate = service.gate.clone();
    service.scheduler.run_unconfined(&caller, move || Ok(json(&read(gate.state())?))).await?
}

/// A new one for each request, so that no key outlasts its erasure.
fn keyring(project: &Project) -> Result<Keyring, Failure> {
    Keyring::new(Vec::new(), Some(project.clone()), |_| ()).map_err(unreadable)
}

fn unreadable(error: paperclip_audit::Error) -> Failure {
    let mut failure = Failure::new(StatusCode::INTERNAL_SERVER_ERROR, "log_unreadable", error.to_string());
    failure.cause = Some(error.to_string());
    failure
}
