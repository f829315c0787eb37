//! Takes secrets out of a response, in each spelling that a server might echo them in.

use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use flate2::bufread::MultiGzDecoder;

use super::message::{HttpError, HttpErrorKind, HttpResult};

const MARK: &[u8] = b"[secret]";
const GZIP: [u8; 2] = [0x1f, 0x8b];
/// Escapes within escapes, as of a URL in JSON in JSON.
const DEEPEST_ESCAPE: usize = 4;

pub(super) struct Scrubber {
    forms: Vec<Form>,
    /// Whether the host is one that secrets are sent to.
    knows_secrets: bool,
}

/// A secret, or an encoding of it. Case is ignored, since header names and hosts lose it.
struct Form {
    bytes: Vec<u8>,
    /// In base64, the character on either side may hold a few bits of it.
    is_ragged: bool,
}

impl Scrubber {
    pub(super) fn new(values: &[Arc<str>], knows_secrets: bool) -> Self {
        Self { forms: values.iter().flat_map(|value| forms_of(value.as_bytes())).collect(), knows_secrets }
    }

    pub(super) fn clean(&self, response: HttpResult, largest_body: u64) -> HttpResult {
        let mut response = response.map_err(|HttpError { kind, message }| {
            kind.because(String::from_utf8_lossy(&self.scrubbed(message.into_bytes())))
        })?;
        response.headers.retain(|(name, _)| self.find(name.as_bytes(), 0).is_none());
        for text in response.headers.iter_mut().map(|(_, value)| value).chain([&mut response.body]) {
            **text = self.scrubbed(std::mem::take(&mut **text));
        }
        if self.knows_secrets && response.body.starts_with(&GZIP) {
            // What can be read of a broken file counts too.
            let mut inside = Vec::new();
            let _ = MultiGzDecoder::new(&response.body[..]).take(largest_body + 1).read_to_end(&mut inside);
            if inside.len() as u64 > largest_body
                || inside.starts_with(&GZIP)
                || self.find(&inside, 0).is_some()
            {
                let why = "The response is a compressed file that may hold a secret, so it is withheld.";
                return Err(HttpErrorKind::BadResponse.because(why));
            }
        }
        if !response.body.is_empty() {
            let length = response.body.len().to_string();
            response.headers.push(("content-length".into(), length.into_bytes().into()));
        }
        Ok(response)
    }

    fn scrubbed(&self, text: Vec<u8>) -> Vec<u8> {
        let (mut clean, mut done) = (Vec::new(), 0);
        while let Some(found) = self.find(&text, done) {
            clean.extend_from_slice(text.get(done..found.start).unwrap_or_default());
            clean.extend_from_slice(MARK);
            done = found.end;
        }
        if done == 0 {
            return text;
        }
        clean.extend_from_slice(text.get(done..).unwrap_or_default());
        clean
    }

    fn find(&self, text: &[u8], from: usize) -> Option<Range<usize>> {
        let firsts = self.forms.iter().filter_map(|form| form.bytes.first()).chain(b"%\\&");
        let mut may_start = [false; 256];
        for first in firsts.flat_map(|byte| [byte.to_ascii_lowercase(), byte.to_ascii_uppercase()]) {
            may_start.get_mut(usize::from(first)).into_iter().for_each(|it| *it = true);
        }
        let rest = text.get(from..).filter(|_| !self.forms.is_empty())?;
        let starts = (from..).zip(rest).filter(|(_, byte)| may_start.get(usize::from(**byte)) == Some(&true));
        let mut pending = Vec::new();
        starts.into_iter().find_map(|(start, _)| {
            self.forms.iter().find_map(|form| {
                let end = form.end_from(text, start, &mut pending)?;
                let edge = |at: usize| usize::from(form.is_ragged && text.get(at).is_some_and(is_base64));
                Some(start - start.checked_sub(1).map_or(0, edge)..end + edge(end))
            })
        })
    }
}

impl Form {
    /// Where it ends, if it is spelt at `start`. `pending` is room for the readings that are yet to be tried.
    fn end_from(&self, text: &[u8], start: usize, pending: &mut Vec<(usize, usize)>) -> Option<usize> {
        pending.clear();
        pending.push((start, 0));
        while let Some((at, matched)) = pending.pop() {
            let Some(wanted) = self.bytes.get(matched) else { return Some(at) };
            for (byte, length) in readings(text.get(at..).unwrap_or_default()) {
                if byte.eq_ignore_ascii_case(wanted) || (byte, *wanted) == (b'+', b' ') {
                    pending.push((at + length, matched + 1));
                } else if matched > 0 && matches!(byte, b'\0' | b'\t' | b'\r' | b'\n') {
                    // Wrapped lines, and UTF-16.
                    pending.push((at + length, matched));
                }
            }
        }
        None
    }
}

fn forms_of(value: &[u8]) -> Vec<Form> {
    let whole = |bytes| Form { bytes, is_ragged: false };
    let mut forms = vec![whole(value.to_vec()), whole(hex::encode(value).into_bytes())];
    // The value for `Basic` is in base64 itself.
    let is_text = |bytes: &Vec<u8>| bytes.iter().all(u8::is_ascii_graphic);
    forms.extend(STANDARD.decode(value).ok().filter(is_text).map(whole));
    for offset in 0..3 {
        let shifted = [&vec![0; offset], value].concat();
        let own_characters = (offset * 4).div_ceil(3)..shifted.len() * 4 / 3;
        for alphabet in [STANDARD_NO_PAD, URL_SAFE_NO_PAD] {
            let bytes = alphabet.encode(&shifted).get(own_characters.clone()).map(Vec::from);
            forms.extend(bytes.map(|bytes| Form { bytes, is_ragged: true }));
        }
    }
    forms.dedup_by(|one, other| one.bytes == other.bytes);
    forms
}

/// Each byte that the start of `text` may stand for, with the length of that spelling.
fn readings(text: &[u8]) -> impl Iterator<Item = (u8, usize)> {
    let deeper = |&(lead, length): &(u8, usize)| {
        unescaped(lead, text.get(length..)?).map(|(byte, more)| (byte, length + more))
    };
    std::iter::successors(text.first().map(|byte| (*byte, 1)), deeper).take(1 + DEEPEST_ESCAPE)
}

/// The byte that a URL's, JSON's or HTML's escape stands for, and how much of `rest` it takes.
fn unescaped(lead: u8, rest: &[u8]) -> Option<(u8, usize)> {
    let number = |digits: &[u8], radix| u8::from_str_radix(str::from_utf8(digits).ok()?, radix).ok();
    match (lead, rest) {
        (b'%', _) => Some((number(rest.get(..2)?, 16)?, 2)),
        (b'\\', [b'u', ..]) => Some((number(rest.get(1..5)?, 16)?, 5)),
        (b'\\', [b'x', ..]) => Some((number(rest.get(1..3)?, 16)?, 3)),
        (b'\\', [b'n' | b'r' | b't', ..]) => Some((b'\n', 1)),
        (b'\\', [byte, ..]) if byte.is_ascii_punctuation() => Some((*byte, 1)),
        (b'&', _) => {
            let length = rest.iter().take(8).position(|byte| *byte == b';')?;
            let byte = match rest.get(..length)? {
                [b'#', b'x' | b'X', digits @ ..] => number(digits, 16)?,
                [b'#', digits @ ..] => number(digits, 10)?,
                b"amp" => b'&',
                b"apos" => b'\'',
                b"gt" => b'>',
                b"lt" => b'<',
                b"quot" => b'"',
                _ => return None,
            };
            Some((byte, length + 1))
        }
        _ => None,
    }
}

fn is_base64(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"+/-_".contains(byte)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = r#"k3y/+ "a\b"&%41~~~?>"#;

    fn scrubbed(text: &str) -> String {
        String::from_utf8(Scrubber::new(&[SECRET.into()], true).scrubbed(text.into())).unwrap()
    }

    #[test]
    fn each_escaping_of_a_secret_is_scrubbed() {
        let each = |spell: fn(u8) -> String| SECRET.bytes().map(spell).collect::<String>();
        let json = |text: &str| serde_json::to_string(text).unwrap().trim_matches('"').replace('/', "\\/");
        let form = |text: &str| url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        for spelling in [
            SECRET.to_owned(),
            SECRET.to_uppercase(),
            json(SECRET),
            json(&json(SECRET)),
            form(SECRET),
            form(&form(SECRET)),
            form(&json(SECRET)),
            hex::encode_upper(SECRET),
            SECRET.replace('&', "&amp;").replace('"', "&quot;").replace('/', "&#x2F;").replace('>', "&gt;"),
            each(|byte| format!("%{byte:02x}")),
            each(|byte| format!("\\u{byte:04X}")),
            each(|byte| format!("&#{byte};")),
            each(|byte| format!("{}\0", byte as char)).trim_end_matches('\0').into(),
        ] {
            assert_eq!(scrubbed(&format!("({spelling})({spelling})")), "([secret])([secret])", "{spelling}");
        }
    }

    #[test]
    fn base64_is_scrubbed_at_any_offset_and_across_lines() {
        for (before, alphabet) in
            ["", "B", "Be", "Bearer "].into_iter().zip([STANDARD, URL_SAFE_NO_PAD].iter().cycle())
        {
            let encoded = alphabet.encode(format!("{before}{SECRET}"));
            let wrapped = format!("{}\r\n{}", &encoded[..14], &encoded[14..]);
            for text in [&encoded, &wrapped, &encoded.replace('+', "%2B").replace('/', "\\/")] {
                let clean = scrubbed(text);
                let (kept, after) = clean.split_once("[secret]").unwrap();
                assert!(kept.len() <= before.len() * 4 / 3 && after.trim_matches('=').is_empty(), "{clean}");
            }
        }
    }

    #[test]
    fn a_part_of_a_secret_is_left_so_that_guesses_learn_nothing() {
        let text = format!("{} %zz \\ &; \\u12", &SECRET[..SECRET.len() - 1]);
        assert_eq!(scrubbed(&text), text);
    }
}
