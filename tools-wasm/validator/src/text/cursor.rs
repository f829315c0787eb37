//! A position in a model's text.

use crate::json::{self, Document};
use crate::refusal::{Code, Result, place};
use crate::{Limits, Refusal};

/// Copy it to look ahead.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    pub(super) text: &'a str,
    pub(super) at: usize,
}

impl<'a> Cursor<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self { text, at: 0 }
    }

    pub(super) fn rest(self) -> &'a str {
        self.text.get(self.at..).unwrap_or_default()
    }

    pub(super) fn peek(self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    pub(super) fn starts_with(self, word: &str) -> bool {
        self.text.as_bytes().get(self.at..).is_some_and(|rest| rest.starts_with(word.as_bytes()))
    }

    #[inline(never)]
    pub(super) fn eat(&mut self, word: &str) -> bool {
        let is_next = self.starts_with(word);
        self.at += if is_next { word.len() } else { 0 };
        is_next
    }

    /// Skips white space, and then the word if it is next.
    #[inline(never)]
    pub(super) fn token(&mut self, word: &str) -> bool {
        self.skip_space();
        self.eat(word)
    }

    pub(super) fn expect(&mut self, word: &str) -> Result {
        if self.token(word) {
            return Ok(());
        }
        let stop = if word.starts_with(self.rest()) { Self { at: self.text.len(), ..*self } } else { *self };
        stop.expected(&format!("`{word}`"))
    }

    #[inline(never)]
    pub(super) fn skip_space(&mut self) {
        self.at = json::skip_space(self.text, self.at);
    }

    pub(super) fn take_while(&mut self, is_wanted: impl Fn(u8) -> bool) -> &'a str {
        let start = self.at;
        while self.peek().is_some_and(&is_wanted) {
            self.at += 1;
        }
        self.text.get(start..self.at).unwrap_or_default()
    }

    /// The name of a tool or an argument.
    #[inline(never)]
    pub(super) fn take_name(&mut self) -> &'a str {
        self.skip_space();
        self.take_while(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.' | 0x80..))
    }

    /// Returns what stands before `end`, and moves past both.
    pub(super) fn take_until(&mut self, end: &str) -> Result<&'a str> {
        let (inside, after) = self.rest().split_once(end).unwrap_or((self.rest(), ""));
        let is_found = inside.len() < self.rest().len();
        self.advance_to(after);
        if is_found { Ok(inside) } else { self.expected(&format!("`{end}`")) }
    }

    pub(super) fn take_json(&mut self, limits: Limits) -> Result<Document<'a>> {
        let document =
            Document::parse(self.text, self.at, limits).map_err(|fault| fault.refusal(self.text))?;
        self.at = document.end();
        Ok(document)
    }

    pub(super) fn advance_to(&mut self, rest: &str) {
        self.at = self.text.len() - rest.len();
    }

    /// Moves on to the next byte that could matter.
    pub(super) fn skip_prose(&mut self) {
        self.at += 1;
        self.take_while(|byte| !matches!(byte, b'\n' | b'<' | b'[' | b'{' | 0));
    }

    /// Skips a token such as `<|eot_id|>`.
    pub(super) fn eat_special_token(&mut self) -> bool {
        let mut ahead = *self;
        let is_token = ahead.eat("<|") && !ahead.take_name().is_empty() && ahead.eat("|>");
        if is_token {
            *self = ahead;
        }
        is_token
    }

    /// A quick test that spares most brackets the full lists. A marker in backticks is only mentioned.
    pub(super) fn may_be_marker(self) -> bool {
        let is_mentioned = self.text.as_bytes().get(..self.at).is_some_and(|before| {
            before.ends_with(b"`") && !before.ends_with(b"``") && !self.starts_with("</think>")
        });
        let second = self.text.as_bytes().get(self.at + 1);
        !is_mentioned
            && matches!(
                second,
                None | Some(b'/' | b'|' | b'f' | b'i' | b'p' | b's' | b't' | b'A' | b'T' | 0xef)
            )
    }

    /// Whether only white space comes before.
    pub(super) fn is_first(self) -> bool {
        self.text.get(..self.at).is_some_and(|before| before.trim_ascii_end().is_empty())
    }

    pub(super) fn opens_with_quoted_key(mut self) -> bool {
        self.token("[");
        self.token("{") && self.token("\"")
    }

    /// Whether the first key, however it is quoted, shows that a call was meant.
    pub(super) fn opens_like_call(mut self) -> bool {
        match self.take_key() {
            "tool" | "args" | "arguments" | "parameters" | "calls" | "tool_calls" => true,
            "name" | "id" | "type" | "action" => {
                self.take_while(|byte| !matches!(byte, b',' | b'{' | b'\n'));
                self.eat(",");
                matches!(
                    self.take_key(),
                    "tool" | "args" | "arguments" | "parameters" | "function" | "action_input"
                )
            }
            _ => false,
        }
    }

    fn take_key(&mut self) -> &'a str {
        for opener in *b"-[{\\\"'" {
            self.skip_space();
            self.at += usize::from(self.peek() == Some(opener));
        }
        let key = self.take_name().trim_matches(['“', '”']);
        self.take_while(|byte| matches!(byte, b'\\' | b'"' | b'\''));
        if self.token(":") { key } else { "" }
    }

    pub(super) fn expected<T>(self, wanted: &str) -> Result<T> {
        match self.peek() {
            Some(_) => self.refuse(Code::Malformed, &format!("expected {wanted}")),
            None => self.refuse(Code::CutOff, &format!("the text stops before {wanted}; send all of it")),
        }
    }

    pub(super) fn refuse<T>(self, code: Code, problem: &str) -> Result<T> {
        Err(self.locate(code.because(problem.into())))
    }

    pub(super) fn locate(self, refusal: Refusal) -> Refusal {
        refusal.within(&place(self.text, self.at))
    }
}
