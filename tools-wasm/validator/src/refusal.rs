//! The reasons for which input is refused, and the pieces of their messages.

use crate::Refusal;

pub(crate) type Result<T = ()> = std::result::Result<T, Refusal>;

/// The stable part of a refusal. `docs/formats.md` describes each.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Code {
    Empty,
    BadEncoding,
    Malformed,
    CutOff,
    DuplicateKey,
    DuplicateId,
    BadNumber,
    TooDeep,
    TooManyCalls,
    Ambiguous,
    VendorError,
    Unsupported,
}

impl Code {
    pub(crate) fn refuse<T>(self, message: impl Into<String>) -> Result<T> {
        Err(self.because(message.into()))
    }

    #[cold]
    pub(crate) fn because(self, message: String) -> Refusal {
        let code = match self {
            Self::Empty => "empty",
            Self::BadEncoding => "bad_encoding",
            Self::Malformed => "malformed",
            Self::CutOff => "cut_off",
            Self::DuplicateKey => "duplicate_key",
            Self::DuplicateId => "duplicate_id",
            Self::BadNumber => "bad_number",
            Self::TooDeep => "too_deep",
            Self::TooManyCalls => "too_many_calls",
            Self::Ambiguous => "ambiguous",
            Self::VendorError => "vendor_error",
            Self::Unsupported => "unsupported",
        };
        Refusal { code: code.into(), message }
    }
}

impl Refusal {
    /// Puts an outer place in front of the message.
    #[cold]
    pub(crate) fn within(self, place: &str) -> Self {
        Self { message: [place, ": ", &self.message].concat(), ..self }
    }
}

/// The line and column of a byte. It reads all that comes before, so call it only to refuse.
#[cold]
pub(crate) fn place(text: &str, offset: usize) -> String {
    let (mut line, mut column) = (1_usize, 1_usize);
    for character in text.get(..offset).unwrap_or(text).chars() {
        (line, column) = if character == '\n' { (line + 1, 1) } else { (line, column + 1) };
    }
    format!("line {line}, column {column}")
}

/// A planner's text, shortened and made safe for a terminal.
#[cold]
pub(crate) fn quote(text: &str) -> String {
    let mut characters = text.chars();
    let mut quoted = String::from('`');
    for character in characters.by_ref().take(200) {
        match character {
            ' '..='~' => quoted.push(character),
            _ => quoted.extend(character.escape_default()),
        }
    }
    quoted + if characters.next().is_some() { "...`" } else { "`" }
}
