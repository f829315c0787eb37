//! ReAct's `Thought:`, `Action:`, `Action Input:` and `Final Answer:` lines.

use super::Reader;
use super::cursor::Cursor;
use crate::Format;
use crate::refusal::{Code, Result};

impl Reader<'_> {
    /// Reads a line that starts with one of the labels, and says whether there was one.
    pub(super) fn read_react(&mut self) -> Result<bool> {
        let start = self.cursor;
        if eat_label(&mut self.cursor, "Thought") {
            self.is_react = true;
        } else if eat_label(&mut self.cursor, "Final Answer") {
            self.has_answered = true;
        } else if eat_label(&mut self.cursor, "Action Input") {
            return start.refuse(Code::Malformed, "`Action Input:` needs `Action: NAME` on the line before");
        } else if eat_label(&mut self.cursor, "Action") {
            return self.read_action(start).map(|()| true);
        } else if self.format == Some(Format::React) && eat_label(&mut self.cursor, "Observation") {
            // The model made up the result, and all that follows rests on it. A stop sequence would end here.
            self.cursor.advance_to("");
        } else {
            return Ok(false);
        }
        self.is_line_start = false;
        Ok(true)
    }

    fn read_action(&mut self, start: Cursor) -> Result {
        let mut ahead = self.cursor;
        let tool = ahead.take_while(|byte| !matches!(byte, b'\n' | b'<' | b'[' | b'{'));
        let tool = tool.trim_matches([' ', '\t', '\r', '*', '`']);
        ahead.skip_space();
        if !eat_label(&mut ahead, "Action Input") {
            // JSON may follow the label, and outside ReAct it is only a word.
            let is_name =
                tool.starts_with(|it: char| it.is_ascii_alphabetic()) && !matches!(tool, "None" | "N/A");
            let is_last = "Action Input".starts_with(ahead.rest());
            let is_meant = if self.is_react {
                is_name || tool.is_empty() && is_last
            } else {
                is_name && is_last && !tool.contains(' ')
            };
            let is_missing = is_meant && !self.has_answered;
            return if is_missing { ahead.expected("`Action Input:` and a JSON object") } else { Ok(()) };
        }
        if ahead.token("```") {
            ahead.eat("json");
        }
        self.cursor = ahead;
        let args = self.cursor.take_json(self.calls.limits)?;
        self.calls.add(None, tool, args.root()).map_err(|refusal| start.locate(refusal))?;
        self.end_call()?;
        self.set_format(Format::React, start)
    }
}

/// Skips `Label:`, which chat models like to set in bold.
fn eat_label(cursor: &mut Cursor, label: &str) -> bool {
    let mut ahead = *cursor;
    ahead.eat("**");
    let is_next = ahead.eat(label) && (ahead.eat(":**") || ahead.eat("**:") || ahead.eat(":"));
    if is_next {
        *cursor = ahead;
    }
    is_next
}
