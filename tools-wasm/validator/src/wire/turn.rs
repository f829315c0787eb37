//! One turn of a model, put together from events. Nothing is a call until the turn has ended well.

use super::partial_args::PartialArgs;
use crate::calls::{self, Calls, check_room};
use crate::json::Json;
use crate::refusal::{Code, Result, quote};
use crate::{Format, Limits, Plan};

/// What is known of the turn so far.
pub(crate) struct Turn {
    pub(crate) limits: Limits,
    pub(crate) is_stream: bool,
    format: Option<Format>,
    pub(super) drafts: Vec<Draft>,
    /// Whether the vendor has said that the turn is over.
    pub(super) has_ended: bool,
    /// Whether `[DONE]` or its like has come, after which no call may.
    is_sealed: bool,
    /// Whether a message has started.
    pub(super) has_begun: bool,
    /// Which of several alternative answers holds the calls.
    choice: Option<u32>,
    /// The vendor's reason, if it withheld part of the answer.
    filtered: Option<String>,
    /// The slot of the latest block that is no call of ours.
    pub(super) foreign_slot: Option<u32>,
    /// Shell calls that the vendor has not answered by itself.
    pub(super) open_shell_calls: usize,
}

/// A call that may still grow.
#[derive(Default)]
pub(super) struct Draft {
    /// The index by which later events refer to it.
    pub(super) slot: Option<u32>,
    pub(super) id: Option<String>,
    pub(super) name: String,
    /// JSON text, unchecked.
    pub(super) args: String,
    /// Whether an event that closes it is still due.
    pub(super) is_open: bool,
    pub(super) partial_args: PartialArgs,
}

impl Turn {
    pub(crate) fn new(limits: Limits) -> Self {
        Self {
            limits,
            is_stream: true,
            format: None,
            drafts: Vec::new(),
            has_ended: false,
            is_sealed: false,
            has_begun: false,
            choice: None,
            filtered: None,
            foreign_slot: None,
            open_shell_calls: 0,
        }
    }

    pub(crate) fn finish(self) -> Result<Plan> {
        let is_complete = self.has_ended && !self.drafts.iter().any(|draft| draft.is_open);
        let Some(format) = self.format.filter(|_| is_complete) else {
            return Code::CutOff.refuse("the response stops before its final event; send all of it");
        };
        if let Some(reason) = self.filtered.filter(|_| !self.drafts.is_empty()) {
            return Code::CutOff
                .refuse(format!("the vendor stopped the calls with {}; ask again", quote(&reason)));
        }
        if self.open_shell_calls > 0 {
            return super::not_a_function("shell_call");
        }
        let mut calls = Calls::new(self.limits);
        for draft in self.drafts {
            calls.add_text(draft.id, &draft.name, &draft.args)?;
        }
        calls.finish(format)
    }

    /// Notes `[DONE]`. Gateways add it to any stream, but it is the final event only of OpenAI Chat's.
    pub(crate) fn mark_done(&mut self) {
        self.has_ended |= self.format == Some(Format::OpenaiChat);
        self.is_sealed = true;
    }

    pub(super) fn set_format(&mut self, format: Format) -> Result {
        if *self.format.get_or_insert(format) == format { Ok(()) } else { several_responses() }
    }

    /// Notes the start of a message, of which there may be one.
    pub(super) fn begin(&mut self) -> Result {
        if std::mem::replace(&mut self.has_begun, true) { several_responses() } else { Ok(()) }
    }

    /// Notes the final event.
    pub(super) fn seal(&mut self) {
        (self.has_ended, self.is_sealed) = (true, true);
    }

    pub(super) fn check_unsealed(&self) -> Result {
        if self.is_sealed { several_responses() } else { Ok(()) }
    }

    /// Notes that an alternative answer holds a call, or more of one.
    pub(super) fn choose(&mut self, choice: u32) -> Result {
        self.check_unsealed()?;
        self.has_ended = false;
        if *self.choice.get_or_insert(choice) != choice {
            return Code::Ambiguous
                .refuse("several choices hold calls; ask for one choice, or send only one");
        }
        Ok(())
    }

    /// Notes that an alternative answer is over. Only the one that holds the calls can end the turn.
    pub(super) fn end_choice(&mut self, choice: u32) {
        self.has_ended |= self.choice.is_none_or(|chosen| chosen == choice);
    }

    /// Judges a vendor's reason for stopping. The vendors' words do not clash, so one table serves all.
    pub(super) fn stop_reason(&mut self, reason: Json) -> Result {
        let reason = reason.text();
        match &*reason.to_ascii_lowercase() {
            "length"
            | "max_tokens"
            | "max_output_tokens"
            | "model_length"
            | "model_context_window_exceeded" => {
                let reason = quote(&reason);
                return Code::CutOff.refuse(format!("the model stopped at {reason}; allow it more tokens"));
            }
            "error"
            | "network_error"
            | "abort"
            | "insufficient_system_resource"
            | "malformed_function_call"
            | "malformed_tool_use"
            | "malformed_model_output"
            | "unexpected_tool_call"
            | "too_many_tool_calls" => {
                return super::vendor_error(&reason);
            }
            "content_filter" | "content_filtered" | "guardrail_intervened" | "refusal" | "sensitive" => {
                self.mark_filtered(&reason);
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn mark_filtered(&mut self, reason: &str) {
        self.filtered = Some(reason.into());
    }

    /// Starts a call, with as much of its arguments as there is.
    pub(super) fn add(&mut self, id: Json, name: Json, args: Json) -> Result<&mut Draft> {
        self.check_unsealed()?;
        check_room(self.drafts.len(), self.limits)?;
        let mut draft = Draft { id: calls::id(id)?, name: name.text().into(), ..Draft::default() };
        draft.append(args);
        Ok(self.drafts.push_mut(draft))
    }

    pub(super) fn open_draft(&mut self, slot: Option<u32>) -> Option<&mut Draft> {
        self.drafts.iter_mut().rfind(|draft| draft.is_open && draft.slot == slot)
    }

    /// Adds to the arguments in a slot, unless the vendor runs that call itself.
    pub(super) fn append(&mut self, slot: Option<u32>, fragment: Json) -> Result {
        let is_foreign = slot.is_some() && slot == self.foreign_slot;
        match self.open_draft(slot) {
            Some(draft) => draft.append(fragment),
            None if is_foreign => {}
            None => return never_started(),
        }
        Ok(())
    }

    pub(super) fn close(&mut self, slot: Option<u32>) {
        if let Some(draft) = self.open_draft(slot) {
            draft.is_open = false;
        }
    }
}

impl Draft {
    /// Arguments come as JSON text in a string, or as the value itself.
    pub(super) fn append(&mut self, args: Json) {
        if args.is_string() {
            self.args.push_str(&args.text());
        } else if !(args.is_null() || args.is_object() && args.is_blank()) {
            self.args.push_str(args.raw());
        }
    }

    pub(super) fn open_at(&mut self, slot: Option<u32>) {
        (self.slot, self.is_open) = (slot, true);
    }
}

pub(super) fn never_started<T>() -> Result<T> {
    Code::Malformed.refuse("arguments come for a call that is not under way; send the whole stream, in order")
}

fn several_responses() -> Result {
    Code::Ambiguous.refuse("the input holds more than one response; send only the latest")
}
