//! The vendors' own formats. Calls come from their structured fields alone: no text is ever read here.

mod anthropic;
mod bedrock;
mod gemini;
mod ollama;
mod openai_chat;
mod openai_responses;
mod partial_args;
mod turn;

pub(crate) use turn::Turn;

use crate::Format;
use crate::json::Json;
use crate::json_calls::{REMEDY, resembles_calls};
use crate::refusal::{Code, Result, quote};

/// Whether this is a vendor's response, a part of one, or its error.
pub(crate) fn recognise(event: Json) -> bool {
    format_of(event).is_some() || error_in(event).is_some()
}

impl Turn {
    /// Takes in an event, or a list of them.
    pub(crate) fn read(&mut self, events: Json) -> Result {
        for event in events.each() {
            if let Some(error) = error_in(event) {
                return Err(reported(error));
            }
            match format_of(event).filter(|_| !event.has("tool")) {
                Some(format) => self.read_as(format, event)?,
                None if event.is_object() && (event.is_blank() || !resembles_calls(event)) => {} // A keep-alive or a bill.
                None => {
                    let event = quote(event.raw());
                    return Code::Unsupported
                        .refuse(format!("{event} is no event of a known format; {REMEDY}"));
                }
            }
        }
        Ok(())
    }

    /// Takes in an event of Bedrock's binary stream, whose kind comes apart from its JSON.
    pub(crate) fn read_bedrock(&mut self, kind: &str, body: Json) -> Result {
        self.set_format(Format::Bedrock)?;
        bedrock::read_member(kind, body, self)
    }

    fn read_as(&mut self, format: Format, event: Json) -> Result {
        self.set_format(format)?;
        match format {
            Format::OpenaiResponses => openai_responses::read(event, self),
            Format::Anthropic => anthropic::read(event, self),
            Format::Gemini => gemini::read(event, self),
            Format::Bedrock => bedrock::read(event, self),
            Format::Ollama => ollama::read(event, self),
            _ => openai_chat::read(event, self),
        }
    }
}

/// The order matters for bare messages, which look alike: OpenAI's is the one with no other's marks.
fn format_of(event: Json) -> Option<Format> {
    if !event.is_object() || event.is_blank() {
        return None;
    }
    let kind = event.get("type").text();
    Some(if event.has("choices") {
        Format::OpenaiChat
    } else if openai_responses::recognise(event, &kind) {
        Format::OpenaiResponses
    } else if anthropic::recognise(event, &kind) {
        Format::Anthropic
    } else if gemini::recognise(event) {
        Format::Gemini
    } else if bedrock::recognise(event) {
        Format::Bedrock
    } else if ollama::recognise(event) {
        Format::Ollama
    } else if openai_chat::recognise_part(event) {
        Format::OpenaiChat
    } else {
        return None;
    })
}

fn error_in(event: Json<'_>) -> Option<Json<'_>> {
    let mut count = 0;
    let mut has_explanation = false;
    for (key, value) in event.members() {
        match &*key.text() {
            "error" if !value.is_blank() => return Some(value),
            "type" | "object" if value.is("error") => return Some(event),
            "__type" => return Some(event),
            "message" | "Message" => has_explanation |= value.is_string(),
            "detail" => has_explanation = true,
            key if key.ends_with("Exception") => return Some(value),
            "code" | "status" | "statusCode" | "request_id" | "title" | "type" => continue,
            _ => {}
        }
        count += 1;
    }
    // Bedrock and most gateways send an explanation with little or nothing beside it.
    (has_explanation && count == 1).then_some(event)
}

fn reported(error: Json) -> crate::Refusal {
    let message = error.get("error").or(error).get("message").or(error);
    describe_error(&if message.is_string() { message.text() } else { message.raw().into() })
}

pub(crate) fn vendor_error<T>(message: &str) -> Result<T> {
    Err(describe_error(message))
}

fn describe_error(message: &str) -> crate::Refusal {
    Code::VendorError.because(format!("the vendor reported {}; fix that and ask again", quote(message)))
}

/// Refuses a message that the model did not write.
fn check_role(message: Json) -> Result {
    match &*message.get("role").text() {
        "" | "assistant" | "model" => Ok(()),
        role => {
            Code::Unsupported.refuse(format!("a message has the role {}; send only the model's", quote(role)))
        }
    }
}

/// Refuses a call that the client must answer, but that has no JSON arguments to judge.
fn not_a_function<T>(kind: &str) -> Result<T> {
    Code::Unsupported
        .refuse(format!("{} is not a function call; offer the model function tools", quote(kind)))
}
