//! The one strict way in which YAML is read.

use serde::de::DeserializeOwned;
use serde_saphyr::{Error, Location, MessageFormatter, UserMessageFormatter};

use crate::error::{Fault, LoadError, suggest};

const MAX_BYTES: usize = 16 << 20;

/// The text of a YAML file.
#[derive(Clone, Debug)]
pub struct Source {
    /// What errors call the file.
    pub name: String,
    /// Its contents.
    pub text: String,
}

impl Source {
    /// The text that locations count in.
    pub(crate) fn body(&self) -> &str {
        self.text.trim_start_matches('\u{feff}')
    }
}

/// Reads one YAML document. Duplicate keys and unknown tags are errors, and only `true` and `false` are
/// booleans. An unknown variant, or an unknown field under `deny_unknown_fields`, gets the nearest valid word.
pub fn parse_yaml<T: DeserializeOwned>(source: &Source) -> Result<T, LoadError> {
    if source.text.len() > MAX_BYTES {
        let message = format!("the file is larger than {} MiB; split it", MAX_BYTES >> 20);
        let unquoted = Source { name: source.name.clone(), text: String::new() };
        return Err(Fault { location: Location::UNKNOWN, message }.within(&unquoted));
    }
    let options = serde_saphyr::options! {
        strict_booleans: true,
        reject_unsupported_tags: true,
        emit_comments: false,
        with_snippet: false,
        // One anchor for a list of tools, used by every rule, is ordinary. Replays are bounded anyway.
        budget: serde_saphyr::budget! { max_depth: 32, enforce_alias_anchor_ratio: false },
    };
    serde_saphyr::from_str_with_options(source.body(), options).map_err(|error| {
        let location = error.location().unwrap_or(Location::UNKNOWN);
        let at = source.body().chars().nth(location.span().offset() as usize);
        Fault { location, message: describe(error.original_error(), at) }.within(source)
    })
}

/// Words an error that was found at the character `at`.
fn describe(error: &Error, at: Option<char>) -> String {
    let unknown = |kind: &str, word: &str, expected: &[&str]| {
        format!("unknown {kind} `{word}`; {}", suggest(word, expected))
    };
    let plain = UserMessageFormatter.format_message(error);
    match error {
        Error::SerdeUnknownField { field, expected, .. } => unknown("field", field, expected),
        Error::SerdeUnknownVariant { variant, expected, .. } => unknown("value", variant, expected),
        Error::Eof { .. } => "the file is empty; start it with `version: 1`".into(),
        Error::NullIntoString { .. } => BLANK.into(),
        Error::InvalidScalar { ty, .. } if ty.ends_with(|c: char| c.is_ascii_digit()) => {
            format!("expected a number that fits in {ty}; write it without quotes or units")
        }
        Error::Unexpected { expected: "mapping start", .. } => {
            "expected `name: value` fields; check the indentation, and that a plain space follows each `:`"
                .into()
        }
        Error::Unexpected { expected: "sequence start", .. } => {
            "expected a list; start each item with `- `, or put `[` and `]` around them".into()
        }
        Error::UnsupportedTag { .. } => format!("{plain}; put quotes around text that starts with `!`"),
        Error::UnknownAnchor { .. } | Error::ExternalMessage { .. } if matches!(at, Some('*' | '!')) => {
            format!("{plain}; put quotes around text that starts with `*` or `!`")
        }
        _ => plain.into_owned(),
    }
}

/// The message for a field with nothing after it.
pub(crate) const BLANK: &str = "this value is blank; give it one, or remove it";
