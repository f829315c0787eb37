//! The escapes of JSON strings.

use std::borrow::Cow;

/// What is between a string's quotes. Other values give the empty string.
pub(super) fn unquote(raw: &str) -> &str {
    if raw.as_bytes().first() == Some(&b'"') { raw.get(1..raw.len() - 1).unwrap_or_default() } else { "" }
}

/// Undoes the escapes in what the parser has accepted.
pub(super) fn decode(escaped: &str) -> Cow<'_, str> {
    let bytes = escaped.as_bytes();
    let (mut start, mut end) = (0, skip_plain(bytes, 0));
    if end == bytes.len() {
        return escaped.into();
    }
    let mut text = String::with_capacity(bytes.len());
    loop {
        text.push_str(escaped.get(start..end).unwrap_or_default());
        let Some((character, length)) = bytes.get(end + 1..).and_then(unescape) else { return text.into() };
        text.push(character);
        start = end + 1 + length;
        end = skip_plain(bytes, start);
    }
}

/// Compares a string with an ASCII word, as a rule without decoding it.
pub(super) fn equals(raw: &str, word: &str) -> bool {
    let escaped = unquote(raw);
    match escaped.bytes().zip(word.bytes()).find(|(left, right)| left != right) {
        None => escaped.len() == word.len(),
        Some((b'\\', _)) => escaped.len() <= 6 * word.len() && decode(escaped) == word,
        Some(_) => false,
    }
}

/// Appends text as the inside of a JSON string.
pub(crate) fn push_escaped(json: &mut String, text: &str) {
    let mut start = 0;
    loop {
        let end = skip_plain(text.as_bytes(), start);
        json.push_str(text.get(start..end).unwrap_or_default());
        match text.as_bytes().get(end) {
            None => return,
            Some(b'"') => json.push_str("\\\""),
            Some(b'\\') => json.push_str(r"\\"),
            Some(b'\n') => json.push_str(r"\n"),
            Some(control) => {
                json.push_str(if *control < 16 { r"\u000" } else { r"\u001" });
                json.extend(char::from_digit(u32::from(control % 16), 16));
            }
        }
        start = end + 1;
    }
}

/// The offset of the next quote, backslash or control character, or else of the end.
///
/// Large arguments spend their time here, so it tests eight bytes at once.
#[inline]
pub(super) fn skip_plain(bytes: &[u8], mut at: usize) -> usize {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    // Sets the top bit of the first byte below the bound, and of none before it.
    let below = |word: u64, bound: u64| word.wrapping_sub(ONES * bound) & !word & (ONES * 0x80);
    while let Some(word) = bytes.get(at..).and_then(<[u8]>::first_chunk) {
        let word = u64::from_le_bytes(*word);
        // Flipping bit 1 turns the quote into 0x20, next to the control characters.
        let found = below(word ^ (ONES * 2), 0x21) | below(word ^ (ONES * u64::from(b'\\')), 1);
        if found != 0 {
            return at + found.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    while bytes.get(at).is_some_and(|byte| !matches!(byte, b'"' | b'\\' | ..0x20)) {
        at += 1;
    }
    at
}

/// The character that the bytes after a backslash stand for, and how many of them it takes.
#[inline]
pub(super) fn unescape(escape: &[u8]) -> Option<(char, usize)> {
    let character = match *escape.first()? {
        byte @ (b'"' | b'\\' | b'/') => char::from(byte),
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        _ => return unescape_unicode(escape),
    };
    Some((character, 1))
}

fn unescape_unicode(escape: &[u8]) -> Option<(char, usize)> {
    let first = code_unit(escape)?;
    if let Some(character) = char::from_u32(first.into()) {
        return Some((character, 5));
    }
    let second = code_unit(escape.get(5..)?.strip_prefix(b"\\")?)?;
    Some((char::decode_utf16([first, second]).next()?.ok()?, 11))
}

/// Reads `uXXXX`.
pub(super) fn code_unit(escape: &[u8]) -> Option<u16> {
    let [b'u', digits @ ..] = escape.first_chunk::<5>()? else { return None };
    digits.iter().try_fold(0, |unit, digit| Some(unit << 4 | char::from(*digit).to_digit(16)? as u16))
}
