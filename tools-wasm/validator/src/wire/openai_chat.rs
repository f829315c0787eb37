//! OpenAI Chat Completions, with the habits of the services that copy it.

use super::turn::Draft;
use super::{Turn, check_role, not_a_function, reported};
use crate::calls;
use crate::json::Json;
use crate::json_calls::{arguments, resembles_calls};
use crate::refusal::{Code, Result, quote};

/// Recognises a choice, a message or a tool call that was taken out of its response.
pub(super) fn recognise_part(part: Json) -> bool {
    part.get("message").has("role")
        || part.has("role") && (part.has("content") || part.get("role").is("assistant"))
        || part.has("tool_calls")
        || part.has("function_call")
        || part.get("function").has("arguments")
}

pub(super) fn read(event: Json, turn: &mut Turn) -> Result {
    if event.has("choices") {
        for (choice, position) in event.objects("choices")?.zip(0..) {
            read_choice(choice, position, turn)?;
        }
        if event.get("choices").each().any(|choice| choice.has("message") && !choice.has("delta")) {
            turn.seal();
        }
        return Ok(());
    }
    if event.has("message") {
        return turn.begin().and_then(|()| read_choice(event, 0, turn));
    }
    if event.has("function") {
        add_tool_call(event, turn)?;
    } else {
        turn.begin()?;
        read_message(event, 0, turn)?;
        // People write bare messages by hand, and frameworks have shapes of their own.
        if !event.has("tool_calls") && !event.has("function_call") && resembles_calls(event) {
            return Code::Unsupported
                .refuse("the message has calls in an unknown place; list them in `tool_calls`");
        }
    }
    turn.has_ended = true;
    Ok(())
}

fn read_choice(choice: Json, position: u32, turn: &mut Turn) -> Result {
    if !choice.get("error").is_blank() {
        return Err(reported(choice.get("error")));
    }
    let reason = choice.get("finish_reason");
    turn.stop_reason(reason)?;
    // OpenRouter can say `tool_calls` where the model's own vendor said `length`.
    turn.stop_reason(choice.get("native_finish_reason"))?;

    let index = choice.get("index").index().unwrap_or(position);
    let (delta, message) = (choice.get("delta"), choice.get("message"));
    // Some streams repeat each delta as `message`, and some whole responses carry an empty `delta`.
    if message.is_object() && (delta.is_null() || !turn.is_stream && delta.is_blank()) {
        read_message(message, position, turn)?;
        turn.end_choice(position);
    } else if delta.is_object() {
        read_delta(delta, index, turn)?;
    } else if choice.has("text") {
        return Code::Unsupported.refuse("this is a text completion; send the text of its choice by itself");
    }
    if !reason.is_blank() {
        turn.end_choice(index);
    }
    Ok(())
}

fn read_message(message: Json, choice: u32, turn: &mut Turn) -> Result {
    check_role(message)?;
    let mut has_tool_calls = false;
    for call in message.objects("tool_calls")? {
        turn.choose(choice)?;
        add_tool_call(call, turn)?;
        has_tool_calls = true;
    }
    let legacy = message.get("function_call");
    if !has_tool_calls && !is_placeholder(legacy) {
        turn.choose(choice)?;
        turn.add(Json::default(), legacy.get("name"), arguments(legacy, "arguments")?)?;
    }
    Ok(())
}

fn add_tool_call<'a>(call: Json, turn: &'a mut Turn) -> Result<&'a mut Draft> {
    let function = call.get("function");
    let kind = call.get("type").text();
    if !matches!(&*kind, "" | "function") && function.get("name").is_blank() {
        return not_a_function(&kind);
    }
    let draft = turn.add(call.get("id"), function.get("name"), arguments(function, "arguments")?)?;
    // An empty id still gets a `tool` message in reply, whereas none marks the older `function_call`.
    draft.id.get_or_insert_default();
    Ok(draft)
}

fn read_delta(delta: Json, choice: u32, turn: &mut Turn) -> Result {
    for fragment in delta.objects("tool_calls")? {
        read_fragment(fragment, choice, turn)?;
    }
    let legacy = delta.get("function_call");
    if !is_placeholder(legacy) && turn.drafts.iter().all(|draft| draft.id.is_none()) {
        turn.choose(choice)?;
        match turn.drafts.last_mut() {
            Some(draft) => extend(draft, legacy)?,
            None => drop(turn.add(Json::default(), legacy.get("name"), legacy.get("arguments"))?),
        }
    }
    Ok(())
}

fn read_fragment(fragment: Json, choice: u32, turn: &mut Turn) -> Result {
    let (slot, id, function) =
        (fragment.get("index").index(), calls::id(fragment.get("id"))?, fragment.get("function"));
    if id.is_none() && is_placeholder(function) {
        return Ok(());
    }
    turn.choose(choice)?;
    let earlier = turn.drafts.iter_mut().rfind(|draft| match slot {
        Some(_) => draft.slot == slot,
        None => id.is_none() || draft.id == id,
    });
    match earlier.filter(|draft| !starts_another(draft, id.as_deref(), function)) {
        Some(draft) => {
            if id.is_some() && draft.id.as_deref() == Some("") {
                draft.id = id;
            }
            extend(draft, function)
        }
        None => add_tool_call(fragment, turn).map(|draft| draft.slot = slot),
    }
}

/// Some services give every call the index 0, or no index and no id.
fn starts_another(draft: &Draft, id: Option<&str>, function: Json) -> bool {
    if function.get("name").is_blank() || draft.name.is_empty() {
        return false;
    }
    match id {
        Some(_) => draft.id.as_deref() != id,
        None => {
            draft.args.ends_with('}')
                && function.get("arguments").raw().trim_start_matches('"').starts_with('{')
        }
    }
}

fn extend(draft: &mut Draft, function: Json) -> Result {
    let name = function.get("name").text();
    if draft.name.is_empty() {
        draft.name = name.into();
    } else if !name.is_empty() && name != draft.name {
        let (first, second) = (quote(&draft.name), quote(&name));
        return Code::Ambiguous.refuse(format!("one call is named both {first} and {second}; ask again"));
    }
    draft.append(function.get("arguments"));
    Ok(())
}

/// Services written in Go send every field, empty where it does not apply.
fn is_placeholder(function: Json) -> bool {
    function.is_blank() || function.is_object() && function.members().all(|(_, value)| value.is_blank())
}
