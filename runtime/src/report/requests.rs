//! What became of a call's HTTP requests, and how much of that the planner is told.

use std::fmt::Write;
use std::net::IpAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use paperclip_guardrails::Effect;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::Problem;
use crate::network::Outgoing;

/// One HTTP request of a call. Each redirect is another. No secret's value is in it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RequestReport {
    /// Such as `GET`.
    pub method: String,
    /// As it was judged.
    pub url: String,
    /// What its host resolved to, if it came that far.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<IpAddr>,
    /// What was done with it.
    pub state: RequestState,
    /// The verdict on this request alone.
    pub verdict: Effect,
    /// The id of the rule that decided it, if one did.
    pub rule: Option<String>,
    /// The names of the secrets that go with it.
    pub secrets: Vec<String>,
    /// The length of its body.
    pub request_bytes: u64,
    /// The response's status, if one came.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// The length of the response's body, once decompressed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response_bytes: Option<u64>,
    /// Why no response came, though the request was permitted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Problem>,
    /// Its headers and body, if it is the first that was held or previewed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub contents: Option<RequestContents>,
    /// The keyed hash of its method, URL, headers, body and secrets' names, as in the log.
    pub digest: String,
    /// How the planner may be told of it, if that cannot spell out a file.
    #[serde(skip)]
    pub(crate) told: Option<String>,
}

/// What was done with a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(into = "&'static str", rename_all = "kebab-case")]
#[schemars(!into)]
#[non_exhaustive]
pub enum RequestState {
    /// It reached the server, or may have.
    Sent,
    /// It was only listed, or the server could not be reached.
    NotSent,
    /// It is sent if a person approves.
    Held,
    /// It was not sent, and blocked the call.
    Blocked,
}

/// What a request holds beside its method and URL.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RequestContents {
    /// Names and values. A value that is not UTF-8 is escaped.
    pub headers: Vec<(String, String)>,
    /// The body.
    pub body: String,
    /// Whether `body` is in base64, because it is not UTF-8.
    pub base64: bool,
}

impl RequestState {
    /// As in JSON and in the log.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Sent => "sent",
            Self::NotSent => "not-sent",
            Self::Held => "held",
            Self::Blocked => "blocked",
        }
    }
}

impl From<RequestState> for &'static str {
    fn from(state: RequestState) -> Self {
        state.as_str()
    }
}

impl RequestContents {
    /// With at most `most` bytes of the body.
    pub(crate) fn of(request: &Outgoing, most: usize) -> Self {
        let text = |bytes: &[u8]| {
            str::from_utf8(bytes).map_or_else(|_| bytes.escape_ascii().to_string(), Into::into)
        };
        let headers = request.headers().into_iter().map(|(name, value)| (name.into(), text(value))).collect();
        let (body, base64) = match str::from_utf8(request.body()) {
            Ok(body) => (body.get(..body.floor_char_boundary(most)).unwrap_or(body).into(), false),
            Err(_) => (STANDARD.encode(request.body().get(..most).unwrap_or(request.body())), true),
        };
        Self { headers, body, base64 }
    }
}

/// For a call that is not done. Empty if nothing was sent.
pub(crate) fn told_of_sent(requests: &[RequestReport]) -> String {
    let sent = requests.iter().filter(|request| request.state == RequestState::Sent);
    told("These requests had been sent, and cannot be taken back", sent.collect())
}

/// If the call `is_covered`, even how many there were could spell out a file.
pub(super) fn told_of_unsent(requests: &[RequestReport], is_covered: bool) -> String {
    let unsent = requests.iter().filter(|request| request.state != RequestState::Sent);
    told("These requests were not sent", unsent.filter(|it| it.told.is_some() || !is_covered).collect())
}

fn told(heading: &str, requests: Vec<&RequestReport>) -> String {
    let named: Vec<_> = requests.iter().filter_map(|request| request.told.as_deref()).collect();
    let mut text = if requests.is_empty() { String::new() } else { format!("\n{heading}:") };
    text.extend(named.iter().flat_map(|request| ["\n- ", request]));
    if named.len() < requests.len() {
        let _ = write!(text, "\n- {} that only the user can see", requests.len() - named.len());
    }
    text
}
