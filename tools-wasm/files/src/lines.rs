//! Finds the first or last lines of a file, given a function that reads `length` bytes at `offset`.

use memchr::memchr_iter;
use paperclip_tool::{Result, decode};

/// Each read is twice as long as the one before, up to a megabyte.
fn piece_lengths() -> impl Iterator<Item = u64> {
    std::iter::successors(Some(8 << 10), |length| Some((length * 2).min(1 << 20)))
}

/// The first `count` lines, without the last one's newline.
pub fn head(count: usize, mut read: impl FnMut(u64, u64) -> Result<Vec<u8>>) -> Result<String> {
    let (mut bytes, mut missing) = (Vec::new(), count);
    for length in piece_lengths() {
        let piece = read(bytes.len() as u64, length)?;
        let end = count_down(&mut missing, memchr_iter(b'\n', &piece));
        bytes.extend(piece.iter().take(end.map_or(piece.len(), |at| at + 1)));
        if missing == 0 || (piece.len() as u64) < length {
            break;
        }
    }
    bytes.pop_if(|last| *last == b'\n');
    Ok(if count == 0 { String::new() } else { decode(bytes) })
}

/// The text after the `count`th newline from the end, with CRLF as LF. So a final newline ends an empty line.
pub fn tail(count: usize, size: u64, mut read: impl FnMut(u64, u64) -> Result<Vec<u8>>) -> Result<String> {
    let (mut pieces, mut missing, mut end) = (Vec::new(), count, size);
    for length in piece_lengths() {
        if missing == 0 || end == 0 {
            break;
        }
        let start = end.saturating_sub(length);
        let mut piece = read(start, end - start)?;
        if let Some(at) = count_down(&mut missing, memchr_iter(b'\n', &piece).rev()) {
            piece.drain(..=at);
        }
        pieces.push(piece);
        end = start;
    }
    pieces.reverse();
    Ok(with_lf(&decode(pieces.concat())))
}

/// Replaces each CRLF with LF.
pub fn with_lf(text: &str) -> String {
    text.replace("\r\n", "\n")
}

/// Takes one from `missing` for each newline, and returns the position of the one that brings it to zero.
fn count_down(missing: &mut usize, newlines: impl Iterator<Item = usize>) -> Option<usize> {
    newlines.take(*missing).find(|_| {
        *missing -= 1;
        *missing == 0
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reader<'a>(text: &'a str, total: &'a mut usize) -> impl FnMut(u64, u64) -> Result<Vec<u8>> + 'a {
        move |offset, length| {
            let piece: Vec<u8> = text.bytes().skip(offset as usize).take(length as usize).collect();
            *total += piece.len();
            Ok(piece)
        }
    }

    fn ends(text: &str, count: usize) -> (String, String, usize) {
        let mut total = 0;
        let first = head(count, reader(text, &mut total)).unwrap();
        let last = tail(count, text.len() as u64, reader(text, &mut total)).unwrap();
        (first, last, total)
    }

    #[test]
    fn short_files() {
        for (text, count, first, last) in [
            ("a\nb\nc", 2, "a\nb", "b\nc"),
            ("a\nb\nc\n", 1, "a", ""),
            ("a\nb\nc\n", 2, "a\nb", "c\n"),
            ("a\nb\n", 9, "a\nb", "a\nb\n"),
            ("a\r\nb\r\nc", 2, "a\r\nb\r", "b\nc"),
            ("\n\n\n", 2, "\n", "\n"),
            ("", 3, "", ""),
            ("a\n", 0, "", ""),
        ] {
            let found = ends(text, count);
            assert_eq!((found.0.as_str(), found.1.as_str()), (first, last), "{count} of {text:?}");
        }
    }

    #[test]
    fn characters_survive_the_seams_and_little_is_read() {
        let line = "€".repeat(5000);
        let (first, last, total) = ends(&[line.as_str(); 100].join("\n"), 2);
        assert_eq!(first, format!("{line}\n{line}"));
        assert_eq!(last, first);
        assert!(total < 4 * first.len(), "{total}");
    }
}
