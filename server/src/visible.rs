//! Keeps other people's text from steering a terminal, or hiding anything from its reader.

use std::fmt::{self, Display};
use std::io;

/// Says what the `!` of a [`Quoted`] line means.
pub const MARKED_LINES: &str =
    "A line behind ! has hidden characters, written as escapes; there a backslash is \\\\.";

/// Displays text on one line, with every hidden character written as an escape.
pub struct Line<T>(pub T);

/// As [`Line`], but keeps line feeds and tabs.
pub struct Text<T>(pub T);

/// Compact JSON with the hidden characters as `\u` escapes, which leaves its value the same.
pub struct JsonEscapes;

/// One line of a diff or of a tool's output, to stand behind a gutter so that it cannot pass for one of ours.
pub struct Quoted {
    /// Whether `text` has escapes. Source code has its own, so a reader must be told which are ours.
    pub marked: bool,
    /// The line. If it is marked, its own backslashes are doubled.
    pub text: String,
}

impl Quoted {
    /// Tabs are kept.
    pub fn new(line: &str) -> Self {
        Self::ending_in(line, None)
    }

    /// The lines of a change's diff, less its header. A binary or very large file has a sentence in their place.
    pub fn diff(diff: &str) -> Result<impl Iterator<Item = Self>, &str> {
        if !diff.is_empty() && !diff.starts_with("--- ") {
            return Err(diff.trim_end());
        }
        Ok(diff.split_terminator('\n').skip(2).map(|line| match line.strip_suffix([' ', '\t']) {
            Some(start) if start.starts_with(['+', '-']) => Self::ending_in(start, line.chars().last()),
            _ => Self::new(line),
        }))
    }

    /// What stands before the line.
    pub fn gutter(&self) -> char {
        if self.marked { '!' } else { '│' }
    }

    fn ending_in(line: &str, blank: Option<char>) -> Self {
        if blank.is_none() && !line.contains(|character| character != '\t' && is_hidden(character)) {
            return Self { marked: false, text: line.to_owned() };
        }
        let mut text = escaped(&line.replace('\\', r"\\"), &['\t']);
        text.extend(blank.into_iter().flat_map(char::escape_unicode));
        Self { marked: true, text }
    }
}

/// The path of a change, and where a move leads. A name is in quotes if it could pass for two, for a name and the next
/// column, or for a remark such as `(sealed)`.
pub fn route(path: &str, to: Option<&str>) -> String {
    let name = |name: &str| {
        let could_be_misread = name.trim() != name
            || name.contains(['→', '"', '\\', ','])
            || ["  ", " ["].iter().any(|gap| name.contains(gap))
            || (name.starts_with(['(', '[']) && name.ends_with([')', ']']));
        if could_be_misread { format!("{name:?}") } else { name.to_owned() }
    };
    to.map_or_else(|| name(path), |to| format!("{} → {}", name(path), name(to)))
}

impl<T: Display> Display for Line<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(&escaped(&self.0.to_string(), &[]))
    }
}

impl<T: Display> Display for Text<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(&escaped(&self.0.to_string(), &['\n', '\t']))
    }
}

impl serde_json::ser::Formatter for JsonEscapes {
    fn write_string_fragment<W: io::Write + ?Sized>(&mut self, writer: &mut W, text: &str) -> io::Result<()> {
        // Most text is plain ASCII, and then the search for hidden characters would be most of its cost.
        if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
            return writer.write_all(text.as_bytes());
        }
        for piece in text.split_inclusive(is_hidden) {
            let shown = piece.trim_end_matches(is_hidden);
            writer.write_all(shown.as_bytes())?;
            for unit in piece.split_at(shown.len()).1.encode_utf16() {
                write!(writer, "\\u{unit:04x}")?;
            }
        }
        Ok(())
    }
}

fn escaped(text: &str, kept: &[char]) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if is_hidden(character) && !kept.contains(&character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Controls, blanks that are not the space, and all that Unicode lets a display ignore or that it draws as nothing.
pub(crate) fn is_hidden(character: char) -> bool {
    character.is_control()
        || (character.is_whitespace() && character != ' ')
        || matches!(character,
            '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}'
            | '\u{180b}'..='\u{180f}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}' | '\u{2800}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}'
            | '\u{ffa0}' | '\u{fff0}'..='\u{fffc}' | '\u{13430}'..='\u{1343f}' | '\u{1bca0}'..='\u{1bca3}'
            | '\u{1d159}' | '\u{1d173}'..='\u{1d17a}' | '\u{e0000}'..='\u{e0fff}')
}

#[cfg(test)]
mod tests {
    use serde::Serialize;

    use super::*;

    const HOSTILE: &str = "é\u{1b}[2J\n\t\r\u{9b}\u{202e}\u{e0041}नमस्ते";

    #[test]
    fn hidden_characters_are_shown_and_others_are_not_touched() {
        assert_eq!(Line(HOSTILE).to_string(), r"é\u{1b}[2J\n\t\r\u{9b}\u{202e}\u{e0041}नमस्ते");
        assert_eq!(Text("a\n\tb\r").to_string(), "a\n\tb\\r");
    }

    #[test]
    fn a_hidden_character_cannot_pass_for_an_escape_in_the_source() {
        let diff = "--- a/f\n+++ b/f\n \n+# \\r\n+# \r\n+a\u{a0}b\n+\tx \\ \n";
        let lines: Vec<_> =
            Quoted::diff(diff).unwrap().map(|line| format!("{}{}", line.gutter(), line.text)).collect();
        assert_eq!(lines, ["│ ", r"│+# \r", r"!+# \r", r"!+a\u{a0}b", "!+\tx \\\\\\u{20}"]);
    }

    #[test]
    fn a_name_cannot_pass_for_another_or_for_a_move() {
        assert_eq!(route("a → b", Some("c ")), r#""a → b" → "c ""#);
    }

    #[test]
    fn json_keeps_its_value() {
        let mut json = Vec::new();
        HOSTILE.serialize(&mut serde_json::Serializer::with_formatter(&mut json, JsonEscapes)).unwrap();
        let json = String::from_utf8(json).unwrap();
        assert!(!json.contains(is_hidden), "{json:?}");
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), HOSTILE);
    }
}
