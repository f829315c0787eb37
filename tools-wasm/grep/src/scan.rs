//! Finds the matching lines of files and writes them up.

use memchr::{memchr, memchr_iter, memrchr};
use paperclip_tool::{Result, files};
use regex_automata::Input;
use regex_automata::meta::{Cache, Regex};

const PIECE_BYTES: usize = 1 << 20;

/// A line longer than this is searched in parts, so that memory stays bounded.
const MAX_LINE_BYTES: usize = 4 << 20;

/// How much of a long line is shown, around the match.
const SHOWN_BYTES: usize = 400;

/// A file with a zero byte this near its start is binary.
const SNIFFED_BYTES: usize = 8000;

/// Collects matching lines, up to a limit.
pub struct Scanner {
    regex: Regex,
    cache: Cache,
    limit: usize,
    /// Counts one match past the limit, to tell a full result from a cut one.
    found: usize,
    report: String,
}

/// How far a file has been scanned.
struct Place<'a> {
    path: &'a str,
    line: u64,
    last_reported: u64,
}

impl Scanner {
    /// `regex` must not be able to match a newline.
    pub fn new(regex: Regex, limit: usize) -> Self {
        Self { cache: regex.create_cache(), regex, limit, found: 0, report: String::new() }
    }

    /// Scans one file, given its first [`files::START_BYTES`] and a way to read `length` more at `offset`.
    pub fn scan(
        &mut self,
        path: &str,
        start: Vec<u8>,
        mut read: impl FnMut(u64, u64) -> Result<Vec<u8>>,
    ) -> Result<()> {
        if memchr(0, start.get(..SNIFFED_BYTES).unwrap_or(&start)).is_some() {
            return Ok(());
        }
        let mut place = Place { path, line: 1, last_reported: 0 };
        let (mut offset, mut more, mut buffer) =
            (start.len() as u64, start.len() == files::START_BYTES, start);
        while more && !self.is_cut() {
            let overlong = if buffer.len() > MAX_LINE_BYTES { buffer.len() } else { 0 };
            let (lines, _) = buffer.split_at(memrchr(b'\n', &buffer).map_or(overlong, |at| at + 1));
            place.line += newlines(self.scan_lines(lines, &mut place));
            buffer.drain(..lines.len());
            let piece = read(offset, PIECE_BYTES as u64)?;
            (offset, more) = (offset + piece.len() as u64, piece.len() == PIECE_BYTES);
            buffer.extend_from_slice(&piece);
        }
        self.scan_lines(&buffer, &mut place);
        Ok(())
    }

    /// Whether a match past the limit has been seen, so that there is no use in going on.
    pub fn is_cut(&self) -> bool {
        self.found > self.limit
    }

    /// The lines found, as `path:line:text`.
    pub fn finish(mut self) -> String {
        if self.is_cut() {
            let note =
                format!("[Stopped after {} matches. Narrow the search, or raise maxResults.]", self.limit);
            return self.report + &note;
        }
        if self.report.pop().is_some() { self.report } else { "No matches found".into() }
    }

    /// Lines are counted only up to each match. Returns the text whose lines have not been counted.
    fn scan_lines<'a>(&mut self, mut text: &'a [u8], place: &mut Place) -> &'a [u8] {
        while !text.is_empty() && !self.is_cut() {
            let input = Input::new(text).earliest(true);
            let Some(hit) = self.regex.search_half_with(&mut self.cache, &input) else { break };
            let (before, after) = text.split_at(hit.offset());
            if after.is_empty() && before.ends_with(b"\n") {
                // What follows the last newline is not a line.
                break;
            }
            let start = memrchr(b'\n', before).map_or(0, |at| at + 1);
            let end = memchr(b'\n', after).map_or(text.len(), |at| before.len() + at + 1);
            let (through, rest) = text.split_at(end);
            let (earlier, line) = through.split_at(start);
            place.line += newlines(earlier);
            self.record(place, line, hit.offset() - start);
            place.line += u64::from(line.ends_with(b"\n"));
            text = rest;
        }
        text
    }

    fn record(&mut self, place: &mut Place, line: &[u8], hit: usize) {
        if std::mem::replace(&mut place.last_reported, place.line) == place.line {
            return;
        }
        self.found += 1;
        if !self.is_cut() {
            self.report += &format!("{}:{}:{}\n", place.path, place.line, excerpt(line, hit));
        }
    }
}

fn newlines(text: &[u8]) -> u64 {
    memchr_iter(b'\n', text).count() as u64
}

/// The line without its ending, or if it is long, the part around `hit`.
fn excerpt(line: &[u8], hit: usize) -> String {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    let continues = |at: &usize| line.get(*at).is_some_and(|byte| byte & 0xc0 == 0x80);
    let next_character = |at: usize| at + (at..at + 3).take_while(continues).count();
    let start = hit.saturating_sub(SHOWN_BYTES / 2).min(line.len().saturating_sub(SHOWN_BYTES));
    let end = next_character(start + SHOWN_BYTES).min(line.len());
    let start = if start == 0 { 0 } else { next_character(start) };
    let shown = String::from_utf8_lossy(line.get(start..end).unwrap_or_default());
    let mark = |cut| if cut { "[…]" } else { "" };
    [mark(start > 0), &shown, mark(end < line.len())].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grep(pattern: &str, text: impl AsRef<[u8]>, limit: usize) -> String {
        let text = text.as_ref();
        let piece = |offset: u64, length: u64| {
            text[offset as usize..text.len().min((offset + length) as usize)].to_vec()
        };
        let mut scanner = Scanner::new(crate::pattern::compile(pattern, false, false).unwrap(), limit);
        scanner
            .scan("f", piece(0, files::START_BYTES as u64), |offset, length| Ok(piece(offset, length)))
            .unwrap();
        scanner.finish()
    }

    #[test]
    fn each_matching_line_is_reported_once() {
        assert_eq!(grep("a", "a a\nb\r\nca\r\na", 9), "f:1:a a\nf:3:ca\nf:4:a");
        assert_eq!(grep("^$", "a\n\nb\n", 9), "f:2:");
        assert_eq!(grep("^$", "a\r\n\r\nb\r\n", 9), "f:2:");
        assert_eq!(grep("b$", "ab\r\nbc\r\n", 9), "f:1:ab");
        assert_eq!(grep("", "\n\n", 9), "f:1:\nf:2:");
        assert_eq!(grep("a", b"a\xe9\n", 9), "f:1:a\u{fffd}");
    }

    #[test]
    fn empty_and_binary_files_have_no_matches() {
        assert_eq!(grep("", "", 9), "No matches found");
        assert_eq!(grep("a", "a\n\0", 9), "No matches found");
    }

    #[test]
    fn the_note_appears_only_when_a_match_is_left_out() {
        assert_eq!(grep("a", "a\na\n", 2), "f:1:a\nf:2:a");
        assert!(grep("a", "a\na\na\n", 2).starts_with("f:1:a\nf:2:a\n[Stopped after 2 matches."));
    }

    #[test]
    fn lines_are_whole_and_numbered_across_pieces() {
        let text: String = (1..=300_000).map(|line| format!("{line:06}\n")).collect();
        let lines = [files::START_BYTES / 7 + 1, (files::START_BYTES + PIECE_BYTES) / 7 + 1, 300_000];
        let pattern = lines.map(|line| format!("^{line:06}$")).join("|");
        assert_eq!(grep(&pattern, text, 9), lines.map(|line| format!("f:{line}:{line:06}")).join("\n"));
    }

    #[test]
    fn long_lines_are_cut_around_the_match() {
        let side = "€".repeat(1000);
        let expected = format!("f:1:[…]{}x{}[…]", "€".repeat(66), "€".repeat(67));
        assert_eq!(grep("x", format!("{side}x{side}"), 9), expected);
        let huge = "x".repeat(2 * MAX_LINE_BYTES) + "\nx";
        assert_eq!(grep("x", huge, 9), format!("f:1:{}[…]\nf:2:x", "x".repeat(400)));
    }
}
