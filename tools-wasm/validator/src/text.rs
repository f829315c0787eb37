//! The text of open models, in which calls stand among prose.
//!
//! One pass goes from left to right. A call is consumed whole, so nothing in its arguments is read as
//! a marker, and so is reasoning, so nothing in it is read as a call.

mod cursor;
mod mistral;
mod python;
mod react;
mod tags;

use cursor::Cursor;

use crate::calls::Calls;
use crate::json::{self, Document};
use crate::json_calls::{self, REMEDY, resembles_calls};
use crate::refusal::{Code, Result, quote};
use crate::{Format, Limits, Plan};

/// What stands between these is the model's thought or a tool's result, and never a call.
const ASIDES: [(&str, &str); 6] = [
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("<scratch_pad>", "</scratch_pad>"),
    ("<tool_response>", "</tool_response>"),
    ("[THINK]", "[/THINK]"),
    ("[TOOL_RESULTS]", "[/TOOL_RESULTS]"),
];

/// Signs of a call that has lost its start or is in a style that we do not read.
const STRAY_MARKERS: [&str; 11] = [
    "</tool_call>",
    "<tool_call",
    "<function_call",
    "<functioncall>",
    "<invoke ",
    "<parameter=",
    "<|tool_call",
    "<｜tool▁call",
    "<|channel|>",
    "[ARGS]",
    "[TOOL_REQUEST]",
];

/// Reads a model's text. `first` is the JSON that it starts with, if that has been parsed already.
pub(crate) fn read(text: &str, first: Option<&Document>, limits: Limits) -> Result<Plan> {
    let mut reader = Reader::new(Cursor::new(text), limits);
    if let Some(first) = first {
        reader.cursor.skip_space();
        reader.read_loose_json(first, true)?;
    }
    if let Err(refusal) = reader.read_to_end() {
        // A chat template may have opened `<think>` itself, and then what failed was only a thought.
        let Some((_, answer)) = reader.cursor.rest().split_once("\n</think>").filter(|_| !reader.has_thought)
        else {
            return Err(refusal);
        };
        reader.cursor.advance_to(answer);
        reader.forget();
        reader.read_to_end()?;
    }
    if reader.has_answered && !reader.calls.is_empty() {
        return Code::Ambiguous
            .refuse("the text has both a call and a `Final Answer`; give one or the other");
    }
    reader.calls.finish(reader.format.unwrap_or(Format::Plain))
}

struct Reader<'a> {
    cursor: Cursor<'a>,
    calls: Calls,
    format: Option<Format>,
    /// Whether only white space, special tokens and calls come before the cursor on its line.
    is_line_start: bool,
    /// Whether the cursor is in a fenced block of some programming language.
    is_in_code: bool,
    has_thought: bool,
    /// Whether a line has started with ReAct's `Thought:`.
    is_react: bool,
    /// Whether a line has started with ReAct's `Final Answer:`.
    has_answered: bool,
}

impl<'a> Reader<'a> {
    fn new(cursor: Cursor<'a>, limits: Limits) -> Self {
        Self {
            cursor,
            calls: Calls::new(limits),
            format: None,
            is_line_start: true,
            is_in_code: false,
            has_thought: false,
            is_react: false,
            has_answered: false,
        }
    }

    /// Drops all that was read, because it turned out to be reasoning.
    fn forget(&mut self) {
        *self = Self { has_thought: true, ..Self::new(self.cursor, self.calls.limits) };
    }

    fn read_to_end(&mut self) -> Result {
        while let Some(byte) = self.cursor.peek() {
            let is_line_start = std::mem::replace(&mut self.is_line_start, true);
            let is_consumed = match byte {
                b'\n' | b' ' | b'\t' | b'\r' if is_line_start || byte == b'\n' => {
                    self.cursor.skip_space();
                    true
                }
                0 => return self.cursor.refuse(Code::BadEncoding, "this is a zero byte; send UTF-8 text"),
                b'<' => self.read_marker()?,
                b'[' => self.read_marker()? || self.read_unmarked(is_line_start)?,
                b'{' => self.read_unmarked(is_line_start)?,
                _ => is_line_start && self.read_line_start()?,
            };
            if !is_consumed {
                self.is_line_start = false;
                self.cursor.skip_prose();
            }
        }
        Ok(())
    }

    /// Reads what a tag or a control token announces. Like the others here, it says if it consumed anything.
    fn read_marker(&mut self) -> Result<bool> {
        let start = self.cursor;
        if !self.cursor.may_be_marker() {
            return Ok(false);
        }
        if let Some((_, end)) = ASIDES.iter().find(|(open, _)| self.cursor.eat(open)) {
            self.has_thought = true;
            return self.cursor.take_until(end).map(|_| true);
        }
        if self.cursor.eat("</think>") {
            if self.has_thought && !self.calls.is_empty() {
                return start
                    .refuse(Code::Ambiguous, "the calls before this may be reasoning; end `<think>` once");
            }
            self.forget();
            return Ok(true);
        }
        let format = if self.cursor.eat("[TOOL_CALLS]") {
            mistral::read(&mut self.cursor, &mut self.calls)?;
            self.end_call().map(|()| Some(Format::Mistral))
        } else {
            tags::read(&mut self.cursor, &mut self.calls)
        };
        if let Some(format) = format? {
            return self.set_format(format, start).map(|()| true);
        }
        if let Some(marker) = STRAY_MARKERS.iter().find(|marker| self.cursor.starts_with(marker)) {
            let problem = format!("{} is in no style of call that can be read; {REMEDY}", quote(marker));
            return self.cursor.refuse(Code::Unsupported, &problem);
        }
        let rest = self.cursor.rest();
        if !self.calls.is_empty()
            && ["<tool_call>", "<function=", "[TOOL_CALLS]"].iter().any(|it| it.starts_with(rest))
        {
            return start.refuse(Code::CutOff, "the text stops at the start of a call; send all of it");
        }
        Ok(self.cursor.eat_special_token())
    }

    /// Reads JSON or Python calls that nothing announces.
    fn read_unmarked(&mut self, is_line_start: bool) -> Result<bool> {
        let start = self.cursor;
        if self.is_in_code || self.has_answered {
            return Ok(false);
        }
        if is_line_start && python::opens_list(start) {
            python::read_list(&mut self.cursor, &mut self.calls)?;
            self.end_call()?;
            return self.set_format(Format::Llama, start).map(|()| true);
        }
        if !json::opens_object(start.text, start.at) {
            return Ok(false);
        }
        let is_meant = is_line_start && !self.calls.is_empty() || start.opens_like_call();
        if !is_meant && !start.opens_with_quoted_key() {
            return Ok(false);
        }
        match Document::parse(start.text, start.at, self.calls.limits) {
            Ok(document) => self.read_loose_json(&document, is_line_start)?,
            Err(fault) if is_meant || !fault.is_syntax() || is_line_start && fault.at == start.text.len() => {
                return Err(fault.refusal(start.text));
            }
            Err(fault) => (self.cursor.at, self.is_line_start) = (fault.at, false),
        }
        Ok(true)
    }

    fn read_loose_json(&mut self, document: &Document, is_line_start: bool) -> Result {
        let start = self.cursor;
        self.cursor.at = document.end();
        let continues_a_plan = is_line_start && self.format == Some(Format::Plain);
        if !continues_a_plan && !resembles_calls(document.root()) {
            self.is_line_start = false;
            return Ok(());
        }
        if !is_line_start {
            return start.refuse(
                Code::Ambiguous,
                "a call within a sentence may be a quotation; give it its own line",
            );
        }
        let format = json_calls::read(document.root(), &mut self.calls)?;
        self.end_call()?;
        self.set_format(format, start)
    }

    /// A call with no closing tag must end its line, or a stray bracket could have cut its arguments short.
    fn end_call(&mut self) -> Result {
        self.cursor.take_while(|byte| matches!(byte, b' ' | b'\t' | b'\r' | b';' | b','));
        match self.cursor.peek() {
            None | Some(b'\n' | b'{' | b'[' | b'<' | b'`') => Ok(()),
            Some(_) => self.cursor.expected("the end of the line after a call"),
        }
    }

    fn read_line_start(&mut self) -> Result<bool> {
        let start = self.cursor;
        if self.cursor.eat("```") {
            let language = self.cursor.take_while(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            let language = language.to_ascii_lowercase();
            self.is_in_code =
                !(language.is_empty() || language.starts_with("json") || language.starts_with("tool"));
            return Ok(true);
        }
        if self.cursor.eat("data: {\"") && !self.is_in_code {
            return start
                .refuse(Code::Malformed, "a stream starts here, after other text; send only the stream");
        }
        if start.is_first() && start.opens_like_call() {
            return start.refuse(Code::Malformed, REMEDY);
        }
        self.cursor = start;
        self.read_react()
    }

    fn set_format(&mut self, format: Format, start: Cursor) -> Result {
        if *self.format.get_or_insert(format) == format {
            return Ok(());
        }
        start.refuse(Code::Ambiguous, "this call is in another style than the one before; keep to one")
    }
}
