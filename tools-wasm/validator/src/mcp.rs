//! The Model Context Protocol's `tools/call` request.

use crate::calls::{self, Calls};
use crate::json::Json;
use crate::json_calls::arguments;
use crate::refusal::{Code, Result, quote};
use crate::{Format, Limits, Plan};

pub(crate) fn recognise(request: Json) -> bool {
    request.has("jsonrpc") || request.get("method").is("tools/call")
}

pub(crate) fn read(request: Json, limits: Limits) -> Result<Plan> {
    let method = request.get("method").text();
    if method != "tools/call" {
        return Code::Unsupported.refuse(format!("the method is {}; send `tools/call`", quote(&method)));
    }
    let (id, params) = (request.get("id"), request.get("params"));
    if id.is_null() {
        return Code::Malformed.refuse("the request has no `id`, so it cannot be answered; add one");
    }
    let mut calls = Calls::new(limits);
    calls.add(calls::id(id)?, &params.get("name").text(), arguments(params, "arguments")?)?;
    Ok(Plan { request_id: Some(id.raw().into()), ..calls.finish(Format::Mcp)? })
}
