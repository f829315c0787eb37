//! The `http` step of a script, through each of the two interfaces.

use paperclip_tool::http::Request;
use serde_json::{Value, json};
use wasip2::http::outgoing_handler::handle;
use wasip2::http::types::{ErrorCode, Fields, Method, OutgoingBody, OutgoingRequest, Scheme};

use crate::script::{Failure, Outcome, Step};

pub fn through_the_sdk(step: &Step) -> Outcome {
    let request = Request::new(method(step), &step.path).body(step.text.as_str());
    let request = Request { headers: step.headers.clone(), follow_redirects: !step.stay, ..request };
    let response = request.send().map_err(|error| Failure { error: "http", message: error.0 })?;
    Ok(answer(response.status, response.headers, &response.body))
}

/// It writes the whole body before it sends the request, as many libraries do.
pub fn through_wasi(step: &Step) -> Outcome {
    let (scheme, rest) = step.path.split_once("://").ok_or_else(|| refused("a URL"))?;
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let headers: Vec<_> =
        step.headers.iter().map(|(name, value)| (name.clone(), value.clone().into())).collect();
    let request = OutgoingRequest::new(Fields::from_list(&headers).map_err(|_| refused("a header"))?);
    let set = [
        request.set_method(&Method::Other(method(step).into())),
        request.set_scheme(Some(if scheme == "http" { &Scheme::Http } else { &Scheme::Https })),
        request.set_authority(Some(authority)),
        request.set_path_with_query(Some(path)),
    ];
    let body = set.into_iter().collect::<Result<(), ()>>().and_then(|()| request.body());
    let body = body.map_err(|()| refused("the request"))?;
    let stream = body.write().map_err(|()| refused("the body"))?;
    for piece in step.text.as_bytes().chunks(4096) {
        stream.blocking_write_and_flush(piece).map_err(|_| refused("a write"))?;
    }
    drop(stream);
    OutgoingBody::finish(body, None)?;

    let future = handle(request, None)?;
    future.subscribe().block();
    let response = future.get().and_then(Result::ok).ok_or_else(|| refused("the response"))??;
    let headers = response.headers().entries().into_iter();
    let headers = headers.map(|(name, value)| (name, String::from_utf8_lossy(&value).into())).collect();
    let body = response.consume().map_err(|()| refused("the response's body"))?;
    let stream = body.stream().map_err(|()| refused("its stream"))?;
    let bytes: Vec<_> = std::iter::from_fn(|| stream.blocking_read(1 << 16).ok()).flatten().collect();
    Ok(answer(response.status(), headers, &bytes))
}

fn method(step: &Step) -> &str {
    if step.method.is_empty() { "GET" } else { &step.method }
}

fn answer(status: u16, headers: Vec<(String, String)>, body: &[u8]) -> Value {
    json!({"status": status, "headers": headers, "body": String::from_utf8_lossy(body)})
}

fn refused(what: &str) -> Failure {
    Failure { error: "refused", message: format!("WASI refused {what}.") }
}

impl From<ErrorCode> for Failure {
    fn from(code: ErrorCode) -> Self {
        Self { error: "http", message: format!("{code:?}") }
    }
}
