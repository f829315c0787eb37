//! Ollama's own API, which streams each call whole.

use super::{Turn, check_role};
use crate::json::Json;
use crate::json_calls::arguments;
use crate::refusal::Result;

/// A bare message differs from OpenAI's in that its calls have no type, and arguments that are not text.
pub(super) fn recognise(event: Json) -> bool {
    let is_ollamas = |call: Json| !call.has("type") && call.get("function").get("arguments").is_object();
    event.has("done") && (event.has("message") || event.has("response"))
        || event.get("message").or(event).get("tool_calls").each().any(is_ollamas)
}

pub(super) fn read(event: Json, turn: &mut Turn) -> Result {
    turn.stop_reason(event.get("done_reason"))?;
    let message = event.get("message").or(event);
    check_role(message)?;
    for call in message.objects("tool_calls")? {
        let function = call.get("function");
        turn.add(call.get("id"), function.get("name"), arguments(function, "arguments")?)?;
    }
    if event.get("done").is_true() || !event.has("done") {
        turn.seal();
    }
    Ok(())
}
