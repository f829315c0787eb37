//! A body as text: in UTF-8, UTF-16 or Windows-1252. The tables of other encodings would dwarf the tool.

/// What the bytes from 0x80 to 0x9f are in Windows-1252, which browsers also take Latin-1 to mean.
const FROM_0X80: &str = "€\u{81}‚ƒ„…†‡ˆ‰Š‹Œ\u{8d}Ž\u{8f}\u{90}‘’“”•–—˜™š›œ\u{9d}žŸ";
/// Bytes, as in browsers.
const META_WITHIN: usize = 1024;

/// `content_type` is in lower case. A body that is binary, or in another encoding, gives `None`.
pub fn decode(body: Vec<u8>, content_type: &str) -> Option<String> {
    // A page may say it in a `<meta>` instead, though not if it is UTF-16, in which that could not be read.
    let start = String::from_utf8_lossy(body.get(..META_WITHIN).unwrap_or(&body)).to_ascii_lowercase();
    let own = charset_in(&start).filter(|name| content_type.contains("html") && !name.starts_with("utf-16"));
    let text = match (body.as_slice(), charset_in(content_type).or(own).unwrap_or_default()) {
        ([0xff, 0xfe, rest @ ..], _) | (rest, "utf-16" | "utf-16le") if !rest.starts_with(&[0xfe, 0xff]) => {
            utf_16(rest, u16::from_le_bytes)
        }
        ([0xfe, 0xff, rest @ ..], _) | (rest, "utf-16be") => utf_16(rest, u16::from_be_bytes),
        (_, charset) if charset == "utf-8" || str::from_utf8(&body).is_ok() => paperclip_tool::decode(body),
        (_, "iso-8859-1" | "latin1" | "us-ascii" | "windows-1252") => {
            body.into_iter().map(windows_1252).collect()
        }
        _ => return None,
    };
    (!text.contains('\0')).then_some(text)
}

fn charset_in(text: &str) -> Option<&str> {
    let rest = text.split_once("charset=")?.1.trim_start_matches([' ', '"', '\'']);
    rest.split([' ', '"', '\'', ';', '/', '>']).next()
}

fn utf_16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> String {
    String::from_utf16_lossy(&bytes.as_chunks().0.iter().map(|pair| unit(*pair)).collect::<Vec<_>>())
}

fn windows_1252(byte: u8) -> char {
    byte.checked_sub(0x80).and_then(|index| FROM_0X80.chars().nth(index.into())).unwrap_or(byte.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_decoded_and_the_rest_is_not_guessed_at() {
        for (body, content_type, text) in [
            (&b"caf\xc3\xa9"[..], "application/octet-stream", Some("café")),
            (b"caf\xe9 \x80\x9f", "text/plain; charset=\"iso-8859-1\"", Some("café €Ÿ")),
            (b"\xff\xfeh\0\xe9\0", "text/plain", Some("hé")),
            (b"\xfe\xff\0h\0\xe9", "text/plain; charset=utf-16", Some("hé")),
            (b"<meta charset='UTF-8'/>\xe9", "text/html", Some("<meta charset='UTF-8'/>\u{fffd}")),
            (b"<meta charset=utf-8>\xe9", "text/html; charset=latin1", Some("<meta charset=utf-8>é")),
            (b"<meta charset=utf-16>", "text/html", Some("<meta charset=utf-16>")),
            (b"\x93\xfa", "text/plain; charset=shift_jis", None),
            (b"\x89PNG\r\n", "image/png", None),
            (b"a\0b", "text/plain", None),
        ] {
            assert_eq!(decode(body.into(), content_type).as_deref(), text);
        }
    }
}
