//! Keeps other people's text from steering a terminal, or hiding anything from its reader.

use std::fmt::{self, Display};
use std::io;

/// Displays text on one line, with every hidden character written as an escape.
pub struct Line<T>(pub T);

/// As [`Line`], but keeps line feeds and tabs.
pub struct Text<T>(pub T);

/// Compact JSON with the hidden characters as `\u` escapes, which leaves its value the same.
pub struct JsonEscapes;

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

/// Controls, line separators, direction marks, characters of no width, fillers and tags.
fn is_hidden(character: char) -> bool {
    character.is_control()
        || matches!(character,
            '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{180e}'
            | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}'
            | '\u{3164}' | '\u{feff}' | '\u{ffa0}' | '\u{fff9}'..='\u{fffb}' | '\u{e0000}'..='\u{e0fff}')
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
    fn json_keeps_its_value() {
        let mut json = Vec::new();
        HOSTILE.serialize(&mut serde_json::Serializer::with_formatter(&mut json, JsonEscapes)).unwrap();
        let json = String::from_utf8(json).unwrap();
        assert!(!json.contains(is_hidden), "{json:?}");
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), HOSTILE);
    }
}
