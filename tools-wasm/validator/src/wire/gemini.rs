//! Google Gemini `generateContent`. Its Python SDK writes the same fields in snake case.

use super::turn::never_started;
use super::{Turn, check_role};
use crate::json::Json;
use crate::json_calls::arguments;
use crate::refusal::Result;

pub(super) fn recognise(event: Json) -> bool {
    ["promptFeedback", "usageMetadata", "functionCall"].iter().any(|key| event.has(key))
        || event.get("candidates").each().any(|it| it.has("content") || !finish_reason(it).is_null())
        || event.get("parts").is_array() && event.has("role")
        || event.get("content").or(event).get("parts").each().any(|part| !function_call(part).is_null())
}

pub(super) fn read(event: Json, turn: &mut Turn) -> Result {
    if event.has("functionCall") {
        read_call(function_call(event), turn)?;
        turn.has_ended = true;
    } else if event.has("parts") || event.has("content") {
        turn.begin()?;
        read_candidate(event, 0, turn)?;
        turn.has_ended = true;
    }
    for (candidate, position) in event.objects("candidates")?.zip(0..) {
        let choice = if turn.is_stream { candidate.get("index").index() } else { None };
        read_candidate(candidate, choice.unwrap_or(position), turn)?;
    }
    // A blocked prompt gets no candidates at all.
    turn.has_ended |= !turn.is_stream || event.get("promptFeedback").has("blockReason");
    Ok(())
}

fn read_candidate(candidate: Json, choice: u32, turn: &mut Turn) -> Result {
    let reason = finish_reason(candidate);
    turn.stop_reason(reason)?;
    let content = candidate.get("content").or(candidate);
    check_role(content)?;
    for call in content.objects("parts")?.map(function_call).filter(|call| !call.is_null()) {
        turn.choose(choice)?;
        read_call(call, turn)?;
    }
    match &*reason.text() {
        "" | "FINISH_REASON_UNSPECIFIED" => return Ok(()),
        "STOP" => {}
        reason => turn.mark_filtered(reason),
    }
    turn.end_choice(choice);
    Ok(())
}

/// A call comes whole, or as a named part and then nameless ones, until one lacks `willContinue`.
fn read_call(call: Json, turn: &mut Turn) -> Result {
    let (name, limits) = (call.get("name"), turn.limits);
    let draft = if name.is_blank() {
        turn.open_draft(None).map_or_else(never_started, Ok)?
    } else {
        turn.add(call.get("id"), name, Json::default())?
    };
    draft.append(arguments(call, "args")?);
    for key in ["partialArgs", "partial_args"] {
        for piece in call.objects(key)? {
            draft.partial_args.write(piece, limits, &mut draft.args)?;
        }
    }
    draft.is_open = will_continue(call) || draft.partial_args.is_in_string();
    if !draft.is_open {
        draft.partial_args.close(&mut draft.args);
    }
    Ok(())
}

fn function_call(part: Json<'_>) -> Json<'_> {
    part.get("functionCall").or(part.get("function_call"))
}

fn finish_reason(candidate: Json<'_>) -> Json<'_> {
    candidate.get("finishReason").or(candidate.get("finish_reason"))
}

pub(super) fn will_continue(value: Json) -> bool {
    value.get("willContinue").or(value.get("will_continue")).is_true()
}
