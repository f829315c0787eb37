//! What a policy is asked about.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Access, PathArg, Written};

/// One call, and as much as is known of what it touches.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// The tool's name.
    pub tool: &'a str,
    /// Its arguments, with the schema's defaults filled in.
    pub args: &'a Value,
    /// Those of them that hold paths.
    pub paths: &'a [PathArg<'a>],
    /// Who is calling.
    pub caller: &'a Caller,
    /// The session's id.
    pub session: &'a str,
    /// The time of the call.
    pub now: jiff::Timestamp,
    /// May be empty before the run.
    pub touches: &'a [Touch<'a>],
    /// What it sends, in order. May be empty before the run.
    pub requests: &'a [HttpRequest<'a>],
}

/// One HTTP request. Each redirect is another.
#[derive(Clone, Copy, Debug)]
pub struct HttpRequest<'a> {
    /// As it is sent. `CONNECT` stands for a tunnel, which may carry any method and any path.
    pub method: &'a str,
    /// Where it goes. Send this very value, and not the text that it was parsed from.
    pub url: &'a url::Url,
}

/// Who is calling, as their session token says.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Caller {
    /// Their name.
    pub subject: String,
    /// What the token lets them do.
    pub scopes: Vec<String>,
    /// The token's claims.
    pub claims: Map<String, Value>,
}

/// One access to a path.
#[derive(Clone, Copy, Debug)]
pub struct Touch<'a> {
    /// Absolute and normalised.
    pub path: &'a str,
    /// What is done with it.
    pub access: Access,
    /// The change, if it is one to a file.
    pub written: Option<Written<'a>>,
}
