//! A whole request and a whole response, as they travel between a tool and the supervisor.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// Names and values, in order. A name may come more than once.
pub(crate) type Headers = Vec<(String, ByteBuf)>;

pub(crate) type HttpResult = Result<HttpResponse, HttpError>;

/// As the tool gave it, and so unchecked.
#[derive(Serialize, Deserialize)]
pub(crate) struct HttpRequest {
    pub(crate) method: String,
    pub(crate) url: String,
    #[serde(deserialize_with = "crate::sandbox::protocol::bounded")]
    pub(crate) headers: Headers,
    pub(crate) body: ByteBuf,
    pub(crate) follow_redirects: bool,
}

/// Decompressed, with no secret in it, and with no header about the connection.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct HttpResponse {
    pub(crate) status: u16,
    /// The one that answered, after any redirects.
    pub(crate) url: String,
    pub(crate) headers: Headers,
    pub(crate) body: ByteBuf,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct HttpError {
    pub(crate) kind: HttpErrorKind,
    /// A sentence for the tool. It holds no secret, and no address that a name resolved to.
    pub(crate) message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum HttpErrorKind {
    /// The request is malformed, or has something that no tool may send.
    Invalid,
    Blocked,
    /// It was only listed, as in a dry run, or is held for a person.
    NotSent,
    /// Too many requests or redirects.
    TooMany,
    /// A secret, or something else that the supervisor needs, is not to be had.
    Unavailable,
    NameNotFound,
    NoConnection,
    Tls,
    Timeout,
    TooLarge,
    /// The response was broken off, or cannot be understood.
    BadResponse,
}

impl HttpResponse {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        str::from_utf8(&self.headers.iter().find(|(other, _)| other == name)?.1).ok()
    }
}

impl HttpErrorKind {
    pub(crate) fn because(self, message: impl Into<String>) -> HttpError {
        HttpError { kind: self, message: message.into() }
    }

    /// Whether the server may have got the request all the same.
    pub(crate) fn may_have_arrived(self) -> bool {
        matches!(self, Self::Timeout | Self::TooLarge | Self::BadResponse)
    }

    /// As in reports and in the log.
    pub(crate) fn code(self) -> &'static str {
        match self {
            Self::Invalid => "invalid_request",
            Self::Blocked => "blocked",
            Self::NotSent => "not_sent",
            Self::TooMany => "request_limit",
            Self::Unavailable => "unavailable",
            Self::NameNotFound => "name_not_found",
            Self::NoConnection => "no_connection",
            Self::Tls => "tls",
            Self::Timeout => "timeout",
            Self::TooLarge => "response_too_large",
            Self::BadResponse => "bad_response",
        }
    }
}
