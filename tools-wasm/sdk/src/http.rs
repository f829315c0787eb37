//! HTTP requests. The policy judges each one and each redirect, and Paperclip adds the operator's secrets.
//!
//! ```no_run
//! use paperclip_tool::http::Request;
//!
//! let issues = Request::get("https://api.example.com/issues").header("accept", "application/json").send()?;
//! assert!(issues.is_success());
//! # Ok::<(), paperclip_tool::Error>(())
//! ```
//!
//! A tool that is `read_only` can use only methods that change nothing, such as `GET`.

pub use crate::bindings::paperclip::tool::http::{Request, Response};
use crate::{Error, Result};

impl Request {
    /// One with no headers and no body, which follows redirects.
    pub fn new(method: &str, url: &str) -> Self {
        let (headers, body) = (Vec::new(), Vec::new());
        Self { method: method.into(), url: url.into(), headers, body, follow_redirects: true }
    }

    /// A `GET`.
    pub fn get(url: &str) -> Self {
        Self::new("GET", url)
    }

    /// Adds a header.
    #[must_use]
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Sets the body.
    #[must_use]
    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// Waits for the whole response, whatever its status. In a dry run it fails, and nothing is sent.
    pub fn send(&self) -> Result<Response> {
        crate::bindings::paperclip::tool::http::send(self).map_err(Error)
    }
}

impl Response {
    /// Whether the status is from 200 to 299.
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// The first header of this name, in any letter case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(other, _)| other.eq_ignore_ascii_case(name)).map(|(_, value)| &**value)
    }

    /// The body, with U+FFFD for whatever is not UTF-8.
    pub fn text(self) -> String {
        crate::decode(self.body)
    }
}
