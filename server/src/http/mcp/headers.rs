//! The headers that repeat parts of a message. A gateway may act on them, so they must say what the body says.

use std::borrow::Cow;

use axum::http::HeaderMap;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use crate::mcp::protocol::{Fault, INVALID_PARAMS, STATELESS_REVISION, Stated};

const REVISION: &str = "mcp-protocol-version";
const HEADER_MISMATCH: i32 = -32020;

/// The revision that the headers name.
pub(super) fn revision(headers: &HeaderMap) -> Option<&str> {
    headers.get(REVISION)?.to_str().ok()
}

pub(super) fn is_stateless(headers: &HeaderMap) -> bool {
    revision(headers) == Some(STATELESS_REVISION)
}

/// Only the stateless revision demands these headers, but no revision may contradict its body with them.
pub(super) fn check(headers: &HeaderMap, stated: &Stated) -> Result<(), Fault> {
    let revision = single(headers, REVISION)?;
    if stated.revision.is_some_and(|stated| revision != Some(stated)) {
        return Err(mismatch(REVISION));
    }
    let Some(method) = stated.method else { return Ok(()) };
    let stateless = revision == Some(STATELESS_REVISION);
    let agrees = |name, given: Option<&str>, stated| match given {
        None if !stateless => Ok(()),
        _ if given == stated => Ok(()),
        _ => Err(mismatch(name)),
    };
    agrees("mcp-method", single(headers, "mcp-method")?, Some(method))?;
    if method == "tools/call" {
        agrees("mcp-name", decoded(headers, "mcp-name")?.as_deref(), stated.tool)?;
    }
    if stateless && !(stated.revision.is_some() && stated.has_capabilities) {
        let why = "In this revision `params._meta` must have `io.modelcontextprotocol/protocolVersion` and \
            `io.modelcontextprotocol/clientCapabilities`.";
        return Err(Fault { code: INVALID_PARAMS, name: "invalid_request", why: why.into() });
    }
    Ok(())
}

/// `mirrored` has the header for each argument that the tool's schema marks, and where that is in the request.
pub(super) fn check_arguments(
    headers: &HeaderMap,
    mirrored: &[(String, String)],
    request: &Value,
) -> Result<(), Fault> {
    mirrored.iter().try_for_each(|(name, pointer)| {
        let agrees = match (decoded(headers, name)?, request.pointer(pointer)) {
            (Some(given), Some(Value::String(text))) => given == *text,
            (Some(given), Some(Value::Bool(flag))) => given == flag.to_string(),
            (Some(given), Some(Value::Number(number))) => given.parse().ok() == number.as_f64(),
            (None, Some(Value::String(_) | Value::Bool(_) | Value::Number(_))) => false,
            (given, _) => given.is_none(),
        };
        if agrees { Ok(()) } else { Err(mismatch(name)) }
    })
}

/// Of two, a gateway might read the other.
fn single<'a>(headers: &'a HeaderMap, name: &str) -> Result<Option<&'a str>, Fault> {
    let mut values = headers.get_all(name).into_iter();
    match (values.next(), values.next()) {
        (first, None) => first.map(|value| value.to_str().map_err(|_| mismatch(name))).transpose(),
        _ => Err(mismatch(name)),
    }
}

fn decoded<'a>(headers: &'a HeaderMap, name: &str) -> Result<Option<Cow<'a, str>>, Fault> {
    let Some(value) = single(headers, name)? else { return Ok(None) };
    let Some(encoded) = value.strip_prefix("=?base64?").and_then(|rest| rest.strip_suffix("?=")) else {
        return Ok(Some(value.into()));
    };
    let text = STANDARD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    text.map(|text| Some(text.into())).ok_or_else(|| mismatch(name))
}

fn mismatch(name: &str) -> Fault {
    let why = format!(
        "The header `{name}` is missing or malformed, or differs from the body. Send it once, with the body's value."
    );
    Fault { code: HEADER_MISMATCH, name: "header_mismatch", why }
}
