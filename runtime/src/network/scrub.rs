//! Takes secrets out of a response, in each spelling that a server might echo them in.

use std::io::Read;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use flate2::bufread::MultiGzDecoder;

use super::message::{HttpError, HttpErrorKind, HttpResult};

const MARK: &[u8] = b"[secret]";
const GZIP: [u8; 2] = [0x1f, 0x8b];
/// Escapes within escapes, as of a URL in JSON in JSON.
const DEEPEST_ESCAPE: usize = 4;
/// Blanks between two characters of a secret. With no bound, a long run of `\n` would be read again from each `n`.
const WIDEST_GAP: usize = 32;
const BYTES_BETWEEN_CLOCK_READINGS: usize = 16 << 10;
/// HTML's names for punctuation, each with its character.
const ENTITIES: &str = "amp& apos' gt> lt< quot\" excl! num# dollar$ percnt% lpar( rpar) ast* plus+ comma, period. \
    sol/ colon: semi; equals= quest? commat@ lbrack[ lsqb[ bsol\\ rsqb] Hat^ lowbar_ grave` lbrace{ lcub{ vert| rcub}";

pub(super) struct Scrubber {
    /// By their first byte, in lower case.
    forms: Vec<Vec<Form>>,
    /// Whether the host is one that secrets are sent to.
    knows_secrets: bool,
    deadline: Instant,
}

/// A secret, or an encoding of it. Case is ignored, since header names and hosts lose it.
struct Form {
    bytes: Vec<u8>,
    /// In base64, the character on either side may hold a few bits of it.
    is_ragged: bool,
}

/// One reading of the text as a form, so far.
struct Progress {
    at: usize,
    matched: usize,
    /// Blanks since the last character that matched.
    gap: usize,
}

impl Scrubber {
    pub(super) fn new(values: &[Arc<str>], knows_secrets: bool, deadline: Instant) -> Self {
        let mut forms: Vec<Vec<Form>> = Vec::new();
        for form in values.iter().flat_map(|value| forms_of(value.as_bytes())) {
            let first = form.bytes.first().map_or(0, |byte| usize::from(byte.to_ascii_lowercase()));
            forms.resize_with(forms.len().max(first + 1), Vec::new);
            if let Some(alike) = forms.get_mut(first) {
                alike.push(form);
            }
        }
        Self { forms, knows_secrets, deadline }
    }

    pub(super) fn clean(&self, response: HttpResult, largest_body: u64) -> HttpResult {
        let mut response = match response {
            Ok(response) => response,
            Err(HttpError { kind, message }) => {
                return Err(kind.because(String::from_utf8_lossy(&self.scrubbed(message.into_bytes())?)));
            }
        };
        response.headers.retain(|(name, _)| matches!(self.find(name.as_bytes(), 0), Ok(None)));
        for text in response.headers.iter_mut().map(|(_, value)| value).chain([&mut response.body]) {
            **text = self.scrubbed(std::mem::take(&mut **text))?;
        }
        if self.knows_secrets && response.body.starts_with(&GZIP) {
            // What can be read of a broken file counts too.
            let mut inside = Vec::new();
            let _ = MultiGzDecoder::new(&response.body[..]).take(largest_body + 1).read_to_end(&mut inside);
            if inside.len() as u64 > largest_body
                || inside.starts_with(&GZIP)
                || self.find(&inside, 0)?.is_some()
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

    fn scrubbed(&self, text: Vec<u8>) -> Result<Vec<u8>, HttpError> {
        let (mut clean, mut done) = (Vec::new(), 0);
        while let Some(found) = self.find(&text, done)? {
            clean.extend_from_slice(text.get(done..found.start).unwrap_or_default());
            clean.extend_from_slice(MARK);
            done = found.end;
        }
        if done == 0 {
            return Ok(text);
        }
        clean.extend_from_slice(text.get(done..).unwrap_or_default());
        Ok(clean)
    }

    /// Fails if the deadline comes first.
    fn find(&self, text: &[u8], from: usize) -> Result<Option<Range<usize>>, HttpError> {
        if self.forms.is_empty() {
            return Ok(None);
        }
        let mut pending = Vec::new();
        for start in from..text.len() {
            if (start + 1).is_multiple_of(BYTES_BETWEEN_CLOCK_READINGS) && Instant::now() >= self.deadline {
                let why = "The response could not be searched for secrets in time, so it is withheld.";
                return Err(HttpErrorKind::Timeout.because(why));
            }
            for (first, length) in readings(text.get(start..).unwrap_or_default()) {
                for form in self.forms.get(usize::from(first.to_ascii_lowercase())).into_iter().flatten() {
                    let Some(end) = form.end_from(text, start + length, &mut pending) else { continue };
                    let edge = |at: usize| usize::from(form.is_ragged && text.get(at).is_some_and(is_base64));
                    return Ok(Some(start - start.checked_sub(1).map_or(0, edge)..end + edge(end)));
                }
            }
        }
        Ok(None)
    }
}

impl Form {
    /// Where it ends, if all but its first byte is spelt from `at`. `pending` is room for the readings yet to be tried.
    fn end_from(&self, text: &[u8], at: usize, pending: &mut Vec<Progress>) -> Option<usize> {
        pending.clear();
        pending.push(Progress { at, matched: 1, gap: 0 });
        while let Some(Progress { at, matched, gap }) = pending.pop() {
            let Some(wanted) = self.bytes.get(matched) else { return Some(at) };
            for (byte, length) in readings(text.get(at..).unwrap_or_default()) {
                if byte.eq_ignore_ascii_case(wanted) || (byte, *wanted) == (b'+', b' ') {
                    pending.push(Progress { at: at + length, matched: matched + 1, gap: 0 });
                } else if gap < WIDEST_GAP && (byte == 0 || byte.is_ascii_whitespace()) {
                    // Wrapped and indented lines, and UTF-16.
                    pending.push(Progress { at: at + length, matched, gap: gap + 1 });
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
                name => {
                    ENTITIES.split(' ').find_map(|entry| match entry.as_bytes().strip_prefix(name)? {
                        [byte] => Some(*byte),
                        _ => None,
                    })?
                }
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
    use std::time::Duration;

    use super::*;

    const SECRET: &str = r#"k3y/+ "a\b"&%41~~~?>"#;

    fn scrubber(secret: &str, seconds: u64) -> Scrubber {
        Scrubber::new(&[secret.into()], true, Instant::now() + Duration::from_secs(seconds))
    }

    fn scrubbed(text: &str) -> String {
        String::from_utf8(scrubber(SECRET, 60).scrubbed(text.into()).unwrap()).unwrap()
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
            SECRET.replace('/', "&sol;").replace('+', "&plus;").replace('\\', "&bsol;"),
            SECRET.replace('&', "\n        &"),
            each(|byte| format!("{byte:02x} ")).trim_end().into(),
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
    fn a_long_run_of_escaped_blanks_is_searched_in_time_and_a_late_search_gives_nothing() {
        let text = Vec::from("\\n".repeat(100_000));
        assert!(scrubber("n0-secret-here", 60).scrubbed(text.clone()).unwrap() == text);
        assert_eq!(scrubber(SECRET, 0).scrubbed(text).unwrap_err().kind, HttpErrorKind::Timeout);
    }

    #[test]
    fn a_part_of_a_secret_is_left_so_that_guesses_learn_nothing() {
        let text = format!("{} %zz \\ &; \\u12", &SECRET[..SECRET.len() - 1]);
        assert_eq!(scrubbed(&text), text);
    }
}
