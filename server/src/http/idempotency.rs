//! `Idempotency-Key`: a request that is sent again gets its first response, and never runs twice.

use axum::body::Bytes;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, HeaderName};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use paperclip_runtime::{Attempt, Once};

use super::Service;
use super::auth::{Caller, single};
use super::endpoint::Endpoint;
use super::failure::Failure;

pub(super) const KEY: HeaderName = HeaderName::from_static("idempotency-key");
const REPLAYED: HeaderName = HeaderName::from_static("idempotent-replayed");
const LONGEST_KEY: usize = 255;
/// Each of these promises that nothing was changed, so a retry may try anew.
const RAN_NOTHING: [StatusCode; 4] = [
    StatusCode::BAD_REQUEST,
    StatusCode::UNAUTHORIZED,
    StatusCode::TOO_MANY_REQUESTS,
    StatusCode::SERVICE_UNAVAILABLE,
];

impl Endpoint {
    /// Has it heed an `Idempotency-Key`. Its answers must be JSON, and whole.
    pub(super) fn idempotent(self) -> Self {
        let meaning =
            "Makes a retry safe for 24 hours: the same request with the same key gets the first response.";
        Self { is_idempotent: true, ..self }
            .header("Idempotency-Key", meaning, "^[!-~]{1,255}$")
            .fails(409, "The request with this key is still running, or its response is lost.")
            .fails(422, "The key was used for another request.")
    }
}

/// Run it as a task of its own, so that it goes on to the end if the client hangs up.
pub(super) async fn once<F: Future<Output = Response>>(
    service: &Service,
    caller: &Caller,
    (head, body): (Parts, Bytes),
    handle: impl FnOnce(Request) -> F,
) -> Result<Response, Failure> {
    let is_key =
        |key: &&str| (1..=LONGEST_KEY).contains(&key.len()) && key.bytes().all(|it| it.is_ascii_graphic());
    let key = single(&head, &KEY)?.filter(is_key).map(str::to_owned).ok_or_else(|| {
        let why =
            format!("An `Idempotency-Key` is 1 to {LONGEST_KEY} visible ASCII characters, such as a UUID.");
        Failure::new(StatusCode::BAD_REQUEST, "invalid_request", why)
    })?;
    let line = format!("{} {}?{}", head.method, head.uri.path(), head.uri.query().unwrap_or_default());
    let (session, content) = (caller.session.clone(), body.clone());
    match service.scheduler.run(caller, move |_| session.once(&key, &[line.as_bytes(), &content])).await?? {
        Once::First(attempt) => Ok(keep(attempt, handle(Request::from_parts(head, body.into())).await).await),
        Once::Again(status, body) => {
            let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
            Ok((status, [(CONTENT_TYPE, "application/json"), (REPLAYED, "true")], body).into_response())
        }
    }
}

/// The response goes out even if it cannot be kept. A retry is then told that the outcome is unknown.
async fn keep(attempt: Attempt, response: Response) -> Response {
    let (head, body) = response.into_parts();
    let (status, body) = (head.status, axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default());
    let kept = body.clone();
    // Not through the scheduler, which may refuse.
    let stored = tokio::task::spawn_blocking(move || match RAN_NOTHING.contains(&status) {
        true => attempt.give_up(),
        false => attempt.finish(status.as_u16(), &kept),
    });
    if let Ok(Err(error)) = stored.await {
        tracing::warn!(why = %error, "cannot keep the response to a request with an idempotency key");
    }
    Response::from_parts(head, body.into())
}
