//! OpenAI Responses.

use super::turn::Draft;
use super::{Turn, check_role, not_a_function, reported};
use crate::calls;
use crate::json::Json;
use crate::json_calls::arguments;
use crate::refusal::{Code, Result, quote};

pub(super) fn recognise(event: Json, kind: &str) -> bool {
    kind.starts_with("response.")
        || kind == "function_call_output"
        || is_response(event)
        || kind.ends_with("_call") && (event.has("call_id") || event.has("status") || event.has("arguments"))
        || kind == "message" && event.get("content").each().any(|part| part.get("type").is("output_text"))
}

fn is_response(event: Json) -> bool {
    let output = event.get("output");
    event.get("object").is("response") || output.is_array() && output.each().any(|item| item.has("type"))
}

pub(super) fn read(event: Json, turn: &mut Turn) -> Result {
    let kind = event.get("type").text();
    let (slot, item) = (event.get("output_index").index(), event.get("item"));
    match &*kind {
        "response.created" => turn.check_unsealed()?,
        "response.output_item.added" if item.get("type").is("function_call") => {
            add(item, turn)?.open_at(slot);
        }
        "response.function_call_arguments.done" => {
            if let Some(draft) = turn.open_draft(slot) {
                draft.args.clear();
                draft.append(event.get("arguments"));
                draft.is_open = false;
            }
        }
        "response.output_item.done" => read_done_item(item, slot, turn)?,
        "response.completed" | "response.done" => read_response(event.get("response"), turn)?,
        "response.incomplete" | "response.failed" | "response.cancelled" | "response.error" => {
            check_status(event.get("response"))?;
            return super::vendor_error(&kind);
        }
        "function_call_output" => {
            return Code::Unsupported.refuse("this is a conversation; send only the model's latest output");
        }
        // The deltas are all repeated by the events above.
        _ if kind.starts_with("response.") => {}
        _ if is_response(event) => turn.begin().and_then(|()| read_response(event, turn))?,
        _ => {
            read_item(event, turn)?;
            turn.has_ended = true;
        }
    }
    Ok(())
}

/// A finished item takes the place of the one that announced it.
fn read_done_item(item: Json, slot: Option<u32>, turn: &mut Turn) -> Result {
    if !item.get("type").is("function_call") {
        return read_item(item, turn);
    }
    let id = calls::id(call_id(item))?;
    let announced = turn.drafts.iter().rposition(|it| it.slot == slot && (it.id == id || it.is_open));
    let position = announced.unwrap_or(turn.drafts.len());
    let later = turn.drafts.split_off(position).into_iter().skip(1);
    read_item(item, turn)?;
    turn.drafts.extend(later);
    Ok(())
}

fn read_response(response: Json, turn: &mut Turn) -> Result {
    check_status(response)?;
    let streamed = std::mem::take(&mut turn.drafts);
    for item in response.objects("output")? {
        read_item(item, turn)?;
    }
    // Some services leave the final event's output empty.
    if turn.drafts.is_empty() {
        turn.drafts = streamed;
    } else if streamed.len() > turn.drafts.len() || !streamed.iter().zip(&turn.drafts).all(agrees) {
        return Code::Ambiguous.refuse("the streamed calls differ from those in the final event; ask again");
    }
    turn.seal();
    Ok(())
}

fn agrees((streamed, last): (&Draft, &Draft)) -> bool {
    fn content(draft: &Draft) -> impl Iterator<Item = u8> {
        let args = if draft.args.is_empty() { "{}" } else { &draft.args };
        args.bytes().filter(|byte| !byte.is_ascii_whitespace())
    }
    streamed.id == last.id
        && streamed.name == last.name
        && (streamed.is_open || content(streamed).eq(content(last)))
}

fn check_status(response: Json) -> Result {
    if !response.get("error").is_blank() {
        return Err(reported(response.get("error")));
    }
    let status = response.get("status");
    match &*status.text() {
        "" | "completed" | "complete" => Ok(()),
        "failed" => super::vendor_error("failed"),
        _ => {
            let reason = quote(&response.get("incomplete_details").get("reason").or(status).text());
            Code::CutOff.refuse(format!("the response is unfinished ({reason}); send a completed one"))
        }
    }
}

fn read_item(item: Json, turn: &mut Turn) -> Result {
    let kind = item.get("type").text();
    match &*kind {
        // A completed response can leave an item `in_progress`, so only this status counts.
        "function_call" if item.get("status").is("incomplete") => check_status(item)?,
        "function_call" => add(item, turn).map(drop)?,
        "message" => check_role(item)?,
        "tool_call" | "custom_tool_call" | "local_shell_call" | "computer_call" | "apply_patch_call" => {
            not_a_function(&kind)?
        }
        "tool_search_call" if item.get("execution").is("client") => not_a_function(&kind)?,
        "shell_call" => turn.open_shell_calls += 1,
        "shell_call_output" => turn.open_shell_calls = turn.open_shell_calls.saturating_sub(1),
        _ => {}
    }
    Ok(())
}

fn add<'a>(item: Json, turn: &'a mut Turn) -> Result<&'a mut Draft> {
    turn.add(call_id(item), item.get("name"), arguments(item, "arguments")?)
}

fn call_id(item: Json<'_>) -> Json<'_> {
    item.get("call_id").or(item.get("id"))
}
