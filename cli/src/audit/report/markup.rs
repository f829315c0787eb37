//! The small pieces of the page. Whatever came from the log goes through [`text`] or [`Quotations`].
//!
//! `maud` keeps it from becoming markup, and these keep it from hiding anything or filling the page.

use jiff::{SignedDuration, Timestamp};
use maud::{Markup, html};
use paperclip_audit::Stored;

use crate::audit::calls::Story;
use crate::audit::policy::SHORT_DIGEST;
use crate::audit::unseal::{Keyring, Part};
use crate::visible::{Line, Quoted};

/// In characters.
const LONGEST_TEXT: usize = 500;
const LONGEST_EXCERPT: usize = 160;
const LONGEST_LINE: usize = 2000;

/// Quotes diffs or files, within a limit on each and a limit on all of them together.
pub struct Quotations {
    most_lines: usize,
    bytes_left: usize,
    /// How many were not quoted in full.
    pub shortened: i64,
}

impl Quotations {
    /// `bytes_left` is what they may add to the page.
    pub fn new(most_lines: usize, bytes_left: usize) -> Self {
        Self { most_lines, bytes_left, shortened: 0 }
    }

    /// `class` styles a line, and `command` prints all of them.
    pub fn quote(
        &mut self,
        mut lines: impl Iterator<Item = Quoted>,
        class: fn(&str) -> Option<&'static str>,
        command: &str,
    ) -> Markup {
        let (mut shown, mut is_any_cut) = (Vec::new(), false);
        while shown.len() < self.most_lines && self.bytes_left > 0 {
            let Some(Quoted { marked, text }) = lines.next() else { break };
            let (start, is_cut) = start_of(&text, LONGEST_LINE);
            let class = [class(start), marked.then_some("marked")].into_iter().flatten().collect::<Vec<_>>();
            let class = Some(class.join(" ")).filter(|class| !class.is_empty());
            let line = html! { div class=[class] { (start) @if is_cut { (tag("cut")) } } };
            self.bytes_left = self.bytes_left.saturating_sub(line.0.len());
            is_any_cut |= is_cut;
            shown.push(line);
        }
        let rest = lines.count() as i64;
        self.shortened += i64::from(rest > 0 || is_any_cut);
        html! {
            @if !shown.is_empty() { div.quote { @for line in shown { (line) } } }
            @if rest > 0 || is_any_cut {
                p.aside {
                    strong { "Left out: " @if rest > 0 { (counted(rest, "line")) } @else { "the end of a long line" } ". " }
                    code { (command) } " shows it all."
                }
            }
        }
    }
}

/// Other people's text, on one line and isolated from the direction of ours.
pub fn text(text: &str) -> Markup {
    at_most(text, LONGEST_TEXT)
}

/// The start of a call's arguments, or of refused input.
pub fn excerpt(text: &str) -> Markup {
    html! { small { code { (at_most(text, LONGEST_EXCERPT)) } } }
}

/// As much as is worth keeping for [`text`].
pub fn clipped(text: &str) -> String {
    start_of(text, LONGEST_TEXT + 1).0.to_owned()
}

/// How a policy is named.
pub fn short_digest(digest: &str) -> Markup {
    name(start_of(digest, SHORT_DIGEST).0)
}

/// With commas between them.
pub fn joined(items: impl IntoIterator<Item = Markup>) -> Markup {
    html! { @for (place, item) in items.into_iter().enumerate() { @if place > 0 { ", " } (item) } }
}

/// As [`text`], for a path, a tool, a rule or an id.
pub fn name(name: &str) -> Markup {
    html! { code { (text(name)) } }
}

/// A word of ours. No text from the log can look like one.
pub fn tag(word: &str) -> Markup {
    html! { span.tag { (word) } }
}

/// The text at a pointer into a part, or the tag of a sealed one.
pub fn opened(part: &Part, pointer: &str) -> Markup {
    html! { @if part.is_sealed() { (tag("sealed")) } @else if let Some(it) = part.text(pointer) { (text(it)) } }
}

/// Who called.
pub fn caller(story: &Story) -> Markup {
    story.caller().map_or_else(|| tag("unknown"), text)
}

/// The rule that decided a call.
pub fn rule(story: &Story) -> Markup {
    story.rule().map_or_else(|| tag("no rule"), name)
}

/// A call's tool, and the paths that it named.
pub fn subject(story: &Story, keyring: &Keyring) -> Markup {
    html! {
        @if keyring.paths(story.first()).is_sealed() { (name(story.tool().unwrap_or_default())) " " (tag("sealed")) }
        @else { (name(&story.subject(keyring))) }
    }
}

/// The cell that begins a row: when a record was written, and its index.
pub fn place(record: &Stored) -> Markup {
    html! { td.place { (time(record.time)) " " small { "record " (record.index) } } }
}

/// To the second, in UTC.
pub fn time(time: Timestamp) -> Markup {
    html! { time { (time.strftime("%Y-%m-%d %H:%M:%S")) } }
}

/// To the second. The clocks of two processes need not agree, so it may be negative.
pub fn wait(from: Timestamp, to: Timestamp) -> String {
    format!("{:#}", SignedDuration::from_secs(to.duration_since(from).as_secs()))
}

/// With commas between the thousands.
pub fn number(number: i64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", self::number(number / 1000), number % 1000),
    }
}

/// Such as `1,024 calls`.
pub fn counted(amount: i64, noun: &str) -> String {
    crate::blocks::count(number(amount), noun)
}

fn at_most(text: &str, characters: usize) -> Markup {
    let (start, is_cut) = start_of(text, characters);
    let Quoted { marked, text } = Quoted::new(start);
    html! { bdi class=[marked.then_some("marked")] { (Line(text)) } @if is_cut { (tag("cut")) } }
}

fn start_of(text: &str, characters: usize) -> (&str, bool) {
    let end = text.char_indices().nth(characters).map(|(end, _)| end);
    end.map_or((text, false), |end| (text.split_at(end).0, true))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hidden_character_cannot_pass_for_an_escape_nor_text_for_a_tag() {
        assert_eq!(text("a\u{202e}\\<b>").0, r#"<bdi class="marked">a\u{202e}\\&lt;b&gt;</bdi>"#);
        assert_eq!(text(r"a\u{202e}").0, r"<bdi>a\u{202e}</bdi>");
        assert!(text(&"é".repeat(LONGEST_TEXT)).0.ends_with("é</bdi>"));
        assert!(text(&"é".repeat(LONGEST_TEXT + 1)).0.ends_with(&tag("cut").0));
    }

    #[test]
    fn quotations_share_their_limit() {
        let mut quotations = Quotations::new(10, 30);
        let mut quote = || quotations.quote(["one", "two"].into_iter().map(Quoted::new), |_| None, "show").0;
        assert!(!quote().contains("Left out"));
        assert!(quote().contains("Left out: 1 line."));
        assert!(quote().contains("Left out: 2 lines."));
        assert_eq!(quotations.shortened, 2);
    }
}
