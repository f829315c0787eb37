//! Anthropic Messages. Only `tool_use` blocks are ours: the vendor runs `server_tool_use` and `mcp_tool_use`.

use super::turn::Draft;
use super::{Turn, check_role};
use crate::json::Json;
use crate::json_calls::arguments;
use crate::refusal::{Code, Result};

pub(super) fn recognise(event: Json, kind: &str) -> bool {
    let is_tool_block = |kind: &str| kind.ends_with("tool_use") || kind.ends_with("_tool_result");
    matches!(kind, "message_start" | "message_delta" | "message_stop")
        || kind.starts_with("content_block_")
        || is_tool_block(kind)
        || event.has("content") && !event.has("tool_calls") && (kind == "message" || event.has("stop_reason"))
        || event.get("content").each().any(|block| is_tool_block(&block.get("type").text()))
}

pub(super) fn read(event: Json, turn: &mut Turn) -> Result {
    let (slot, delta) = (event.get("index").index(), event.get("delta"));
    match &*event.get("type").text() {
        "message_start" => read_message(event.get("message"), turn)?,
        "content_block_start" => match read_block(event.get("content_block"), turn)? {
            Some(draft) => draft.open_at(slot),
            None => turn.foreign_slot = slot,
        },
        "content_block_delta" if delta.has("partial_json") => turn.append(slot, delta.get("partial_json"))?,
        "content_block_stop" => turn.close(slot),
        "message_delta" => turn.stop_reason(delta.get("stop_reason"))?,
        "message_stop" if !turn.has_begun => {
            return Code::CutOff.refuse("the stream has no `message_start`; send all of it");
        }
        "message_stop" => turn.seal(),
        "" | "message" => read_message(event, turn).map(|()| turn.seal())?,
        kind if kind.starts_with("content_block_") => {}
        _ => {
            read_block(event, turn)?;
            turn.has_ended = true;
        }
    }
    Ok(())
}

fn read_message(message: Json, turn: &mut Turn) -> Result {
    turn.begin()?;
    check_role(message)?;
    turn.stop_reason(message.get("stop_reason"))?;
    if !message.get("content").is_string() {
        for block in message.objects("content")? {
            read_block(block, turn)?;
        }
    }
    Ok(())
}

fn read_block<'a>(block: Json, turn: &'a mut Turn) -> Result<Option<&'a mut Draft>> {
    if !block.get("type").is("tool_use") {
        return Ok(None);
    }
    turn.add(block.get("id"), block.get("name"), arguments(block, "input")?).map(Some)
}
