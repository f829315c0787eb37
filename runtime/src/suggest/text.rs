//! Keeps logged text, which is the planner's, from meaning anything in YAML, CEL, a glob or a regular expression.

use serde_json::Value;

/// Within the limits on a glob, with room for a wildcard.
const LONGEST_GLOB: usize = 1000;
const MOST_NAMES: usize = 60;

/// In double quotes, on one line, as both YAML and CEL read them.
pub(super) fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if is_plain(c) => c.into(),
        _ => format!("\\U{:08x}", u32::from(c)),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

/// For YAML, in single quotes if that spares backslashes.
pub(super) fn scalar(text: &str) -> String {
    if text.chars().all(is_plain) { format!("'{}'", text.replace('\'', "''")) } else { quoted(text) }
}

/// Texts, numbers or booleans, as both YAML and CEL read them.
pub(super) fn list<'v>(values: impl IntoIterator<Item = &'v Value>) -> String {
    let literal = |value: &Value| value.as_str().map_or_else(|| value.to_string(), quoted);
    format!("[{}]", values.into_iter().map(literal).collect::<Vec<_>>().join(", "))
}

/// The glob that covers only `path`, if there is one.
pub(super) fn glob(path: &str) -> Option<String> {
    let is_special =
        path.starts_with(['!', '$', '%', '~', '“', '‘', '„']) || path.starts_with(char::is_whitespace);
    let escape = |(at, c): (usize, char)| {
        let is_last_space = c.is_whitespace() && at + c.len_utf8() == path.len();
        if "*?[]{}".contains(c) || is_last_space { format!("[{c}]") } else { c.into() }
    };
    let glob =
        if is_special { "./" } else { "" }.to_owned() + &path.char_indices().map(escape).collect::<String>();
    let fits = glob.len() <= LONGEST_GLOB && path.split('/').count() <= MOST_NAMES;
    (fits && !path.contains(|c: char| c == '\\' || c.is_control())).then_some(glob)
}

/// The regular expression that matches only these texts.
pub(super) fn exactly<'t>(texts: impl Iterator<Item = &'t str>) -> String {
    let escape =
        |c: char| if c.is_ascii_alphanumeric() { c.into() } else { format!("\\x{{{:x}}}", u32::from(c)) };
    format!("^({})$", texts.map(|text| text.chars().map(escape).collect()).collect::<Vec<String>>().join("|"))
}

/// Letters and digits of any script, less the fillers that show as nothing, and the rest of printable ASCII.
fn is_plain(c: char) -> bool {
    matches!(c, ' '..='~')
        || (c.is_alphanumeric() && !matches!(c, '\u{115f}' | '\u{1160}' | '\u{3164}' | '\u{ffa0}'))
}
