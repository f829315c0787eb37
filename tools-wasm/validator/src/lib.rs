//! Turns what a model said into calls or a refusal.
//!
//! [`parse`] picks a reader by the look of the input. Every reader hands its calls to `calls::Calls`,
//! which alone decides what a sound call is.

mod calls;
mod framing;
mod json;
mod json_calls;
mod mcp;
mod refusal;
mod text;
mod wire;

pub use bindings::{Call, Format, Limits, Plan, Refusal};
use framing::{event_stream, sse};
use json::Document;
use refusal::{Code, Result, place};

/// Reads one planner output, in whichever format it is. A plain answer is a plan without calls.
pub fn parse(input: &[u8], limits: Limits) -> Result<Plan> {
    if event_stream::recognise(input) {
        return event_stream::read(input, limits);
    }
    let text = str::from_utf8(input).map_err(|error| {
        Code::BadEncoding.because(format!("byte {} is not UTF-8; send UTF-8 text", error.valid_up_to() + 1))
    })?;
    let text = text.trim_start_matches('\u{feff}').trim_ascii_end();
    let start = json::skip_space(text, 0);
    if start == text.len() {
        return Code::Empty.refuse("the input is empty; send the model's response");
    }
    if json::opens_object(text, start) {
        return read_json(text, start, limits);
    }
    if sse::recognise(text) {
        return sse::read(text, limits);
    }
    text::read(text, None, limits)
}

fn read_json(text: &str, start: usize, limits: Limits) -> Result<Plan> {
    let first = Document::parse(text, start, limits).map_err(|fault| fault.refusal(text))?;
    if mcp::recognise(first.root()) {
        if first.end() < text.len() {
            let place = place(text, first.end());
            return Code::Malformed.refuse(format!("{place}: text follows the request; send one at a time"));
        }
        return mcp::read(first.root(), limits);
    }
    if first.root().each().any(wire::recognise) {
        return framing::read_json(text, &first, limits);
    }
    text::read(text, Some(&first), limits)
}

mod bindings {
    wit_bindgen::generate!({ path: "../../runtime/wit/validator", additional_derives: [PartialEq] });
}

#[cfg(target_family = "wasm")]
mod component {
    use crate::{Limits, Plan, Result, bindings};

    /// The standard library's allocator would grow memory, and cost the host a system call, on every input.
    #[global_allocator]
    static ALLOCATOR: dlmalloc::GlobalDlmalloc = dlmalloc::GlobalDlmalloc;

    struct Validator;

    impl bindings::Guest for Validator {
        fn parse(input: Vec<u8>, limits: Limits) -> Result<Plan> {
            crate::parse(&input, limits)
        }
    }

    bindings::export!(Validator with_types_in bindings);
}
