//! Amazon Bedrock Converse. As JSON, a streamed event is an object whose one key is its kind.

use super::turn::Draft;
use super::{Turn, check_role};
use crate::json::Json;
use crate::json_calls::arguments;
use crate::refusal::{Code, Result};

const KEYS: [&str; 7] = [
    "messageStart",
    "contentBlockStart",
    "contentBlockDelta",
    "contentBlockStop",
    "messageStop",
    "stopReason",
    "toolUse",
];

pub(super) fn recognise(event: Json) -> bool {
    event.members().any(|(key, _)| KEYS.contains(&&*key.text()))
        || event.get("output").has("message")
        || event.get("message").or(event).get("content").each().any(|block| block.has("toolUse"))
}

pub(super) fn read(event: Json, turn: &mut Turn) -> Result {
    if event.has("toolUse") {
        turn.has_ended = true;
        return read_block(event, turn).map(drop);
    }
    let message = event.get("output").or(event).get("message").or(event);
    if !message.has("content") {
        return event.members().try_for_each(|(kind, body)| read_member(&kind.text(), body, turn));
    }
    turn.begin()?;
    check_role(message)?;
    turn.stop_reason(event.get("stopReason"))?;
    for block in message.objects("content")? {
        read_block(block, turn)?;
    }
    turn.seal();
    Ok(())
}

pub(super) fn read_member(kind: &str, body: Json, turn: &mut Turn) -> Result {
    let slot = body.get("contentBlockIndex").index();
    let fragment = body.get("delta").get("toolUse");
    match kind {
        "messageStart" => turn.begin()?,
        "contentBlockStart" => match read_block(body.get("start"), turn)? {
            Some(draft) => draft.open_at(slot),
            None => turn.foreign_slot = slot,
        },
        "contentBlockDelta" if !fragment.is_null() => turn.append(slot, fragment.get("input"))?,
        "contentBlockStop" => turn.close(slot),
        "messageStop" => turn.stop_reason(body.get("stopReason")).map(|()| turn.seal())?,
        "chunk" => return Code::Unsupported.refuse("this is an InvokeModel stream; use ConverseStream"),
        _ => {}
    }
    Ok(())
}

fn read_block<'a>(block: Json, turn: &'a mut Turn) -> Result<Option<&'a mut Draft>> {
    let call = block.get("toolUse");
    if call.is_null() || call.get("type").is("server_tool_use") {
        return Ok(None);
    }
    turn.add(call.get("toolUseId"), call.get("name"), arguments(call, "input")?).map(Some)
}
