//! The console's files, which are in the binary, and the headers that keep a browser from running anything else.

use std::sync::LazyLock;

use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};

use crate::http::endpoint::{Access, Endpoint};
use crate::http::failure::Failure;
use crate::visible::is_hidden;

/// Each of these files of `server/console/`, with its name.
macro_rules! embed {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("../../../console/", $name)))),*] };
}

const FILES: &[(&str, &str)] = embed!(
    "index.html" "console.css" "icon.svg" "api.js" "approval.js" "approvals.js" "call.js" "calls.js" "diff.js" "dom.js"
    "feed.js" "log.js" "main.js" "parts.js" "playground.js" "queue.js" "sessions.js" "sign-in.js" "steps.js" "text.js"
    "time.js"
);

/// With Trusted Types required and no policy allowed, a script cannot turn a string into markup or code at all.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

/// The module that tells the console which characters to mark.
static HIDDEN: LazyLock<String> = LazyLock::new(|| {
    let hidden: Vec<_> = ('\0'..=char::MAX).filter(|it| is_hidden(*it)).map(u32::from).collect();
    let range = |run: &[u32]| Some(format!(r"\\u{{{:x}}}-\\u{{{:x}}}", run.first()?, run.last()?));
    let ranges: String = hidden.chunk_by(|one, next| one + 1 == *next).filter_map(range).collect();
    format!("export default \"[{ranges}]\";\n")
});

pub(super) fn endpoints() -> Vec<Endpoint> {
    let lead_there = async || Redirect::temporary("/console/");
    vec![
        Endpoint::get("/", Access::Public, lead_there),
        Endpoint::get("/console", Access::Public, lead_there),
        Endpoint::get("/console/", Access::Public, async || file("index.html")),
        Endpoint::get("/console/{file}", Access::Public, async |Path(name): Path<String>| file(&name)),
    ]
}

fn file(name: &str) -> Result<Response, Failure> {
    let text = match FILES.iter().find(|(known, _)| *known == name) {
        Some((_, text)) => text,
        None if name == "hidden.js" => HIDDEN.as_str(),
        None => {
            return Err(Failure::new(StatusCode::NOT_FOUND, "not_found", "The console has no such file."));
        }
    };
    let media_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    let headers = [
        ("content-type", media_type),
        ("content-security-policy", POLICY),
        ("referrer-policy", "no-referrer"),
        ("cross-origin-opener-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
    ];
    Ok((headers, text).into_response())
}
