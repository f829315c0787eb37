//! A request that gets no result, as a status and `{"error": {"code", "message"}}`.

use axum::Json;
use axum::http::header::{HeaderName, RETRY_AFTER};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use paperclip_runtime::{Error, Problem};
use schemars::JsonSchema;
use serde::Serialize;

/// The response keeps it as an extension, for metrics and logs.
#[derive(Clone, Debug)]
pub(super) struct Failure {
    pub(super) status: StatusCode,
    pub(super) problem: Problem,
    /// What only the operator may be told, since it names the server's own files.
    pub(super) cause: Option<String>,
    header: Option<Box<(HeaderName, HeaderValue)>>,
}

/// Why there is no result.
#[derive(Serialize, JsonSchema)]
pub(super) struct Refusal<'a> {
    error: &'a Problem,
}

impl Failure {
    pub(super) fn new(status: StatusCode, code: &str, message: impl Into<String>) -> Self {
        let problem = Problem { code: code.into(), message: message.into() };
        Self { status, problem, cause: None, header: None }
    }

    /// This caller has asked for too much, and nothing ran.
    pub(super) fn slow_down(code: &str, message: impl Into<String>) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, code, message).worth_a_retry()
    }

    /// The server can take no more from anyone, and nothing ran.
    pub(super) fn unavailable(code: &str, message: &str) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, code, message).worth_a_retry()
    }

    pub(super) fn with_header(self, name: HeaderName, value: HeaderValue) -> Self {
        Self { header: Some(Box::new((name, value))), ..self }
    }

    fn worth_a_retry(self) -> Self {
        self.with_header(RETRY_AFTER, HeaderValue::from(1))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match (&error, error.code()) {
            (Error::Refused(_), "token_wrong_session") => StatusCode::FORBIDDEN,
            (Error::Refused(_), code) if code.starts_with("token_") => StatusCode::UNAUTHORIZED,
            (Error::Refused(_), "out_of_scope" | "own_call" | "session_erased" | "unknown_session") => {
                StatusCode::FORBIDDEN
            }
            (
                Error::Refused(_),
                "key_in_use" | "outcome_unknown" | "response_not_kept" | "caller_revoked",
            ) => StatusCode::CONFLICT,
            (Error::Refused(problem), "too_many_keys") => {
                return Self::slow_down(&problem.code, &problem.message);
            }
            (Error::Refused(problem), "provider_unavailable") => {
                return Self::unavailable(&problem.code, &problem.message);
            }
            (Error::Refused(_), "revocations_unavailable") => StatusCode::INTERNAL_SERVER_ERROR,
            (Error::Refused(_), "already_answered" | "expired") | (Error::Conflict(_), _) => {
                StatusCode::CONFLICT
            }
            (Error::Refused(_), "too_large") => StatusCode::PAYLOAD_TOO_LARGE,
            (Error::Refused(_), _) => StatusCode::UNPROCESSABLE_ENTITY,
            (Error::NotFound(_), _) => StatusCode::NOT_FOUND,
            // Not 503, which promises that nothing ran.
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        let (message, cause) = match &error {
            _ if status.is_client_error() => (error.to_string(), None),
            Error::Unconfirmed { calls, .. } => {
                let told = "were applied, so do not repeat them, but the results are withheld";
                (format!("The changes of {calls:?} {told}. Tell the operator."), Some(error.to_string()))
            }
            _ => (
                "The server cannot go on. Tell the operator, whose log says why.".into(),
                Some(error.to_string()),
            ),
        };
        Self { cause, ..Self::new(status, error.code(), message) }
    }
}

impl IntoResponse for Failure {
    fn into_response(mut self) -> Response {
        let mut response = (self.status, Json(Refusal { error: &self.problem })).into_response();
        response.headers_mut().extend(self.header.take().map(|header| *header));
        response.extensions_mut().insert(self);
        response
    }
}
