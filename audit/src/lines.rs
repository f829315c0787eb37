//! Reads the lines of part of a file in constant memory, without moving the file's cursor.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use crate::Fault;

/// The longest line, without its newline.
pub(crate) const MAX_LINE: usize = 65_533;

const CHUNK: u64 = 64 * 1024;

pub(crate) struct Lines {
    source: Span,
    path: PathBuf,
    buffer: Vec<u8>,
    /// The part of `buffer` that has been read and not yet given out.
    unread: Range<usize>,
    /// Where the next line starts.
    pub offset: u64,
}

pub(crate) enum Line<'a> {
    /// A line, without its newline.
    Whole(&'a [u8]),
    /// Bytes that reach the end, or the longest line's length, without a newline.
    Unended(&'a [u8]),
}

impl Lines {
    pub fn new(source: Span, path: PathBuf) -> Self {
        Self { offset: source.span.start, source, path, buffer: Vec::new(), unread: 0..0 }
    }

    pub fn next(&mut self) -> Result<Option<Line<'_>>, Fault> {
        let length = loop {
            let window = self.window(MAX_LINE + 1);
            let (newline, length) = (memchr::memchr(b'\n', window), window.len());
            if newline.is_some()
                || length > MAX_LINE
                || !self.refill().map_err(|cause| Fault::reading(&self.path)(cause))?
            {
                break newline.map_or(length, |newline| newline + 1);
            }
        };
        let start = self.unread.start;
        self.unread.start += length;
        self.offset += length as u64;
        Ok(match self.buffer.get(start..start + length).unwrap_or_default() {
            [] => None,
            [line @ .., b'\n'] => Some(Line::Whole(line)),
            bytes => Some(Line::Unended(bytes)),
        })
    }

    fn window(&self, most: usize) -> &[u8] {
        self.buffer.get(self.unread.start..self.unread.end.min(self.unread.start + most)).unwrap_or_default()
    }

    /// Says whether there was any more.
    fn refill(&mut self) -> io::Result<bool> {
        let (kept, wanted) = (self.unread.len(), self.source.remaining().min(CHUNK) as usize);
        self.buffer.copy_within(self.unread.clone(), 0);
        self.unread = 0..kept;
        self.buffer.resize(self.buffer.len().max(kept + wanted), 0);
        self.unread.end += self.source.read(self.buffer.split_at_mut(kept).1)?;
        Ok(self.unread.end > kept)
    }
}

/// Part of a file.
pub(crate) struct Span {
    pub file: Arc<File>,
    pub span: Range<u64>,
}

impl Span {
    fn remaining(&self) -> u64 {
        self.span.end.saturating_sub(self.span.start)
    }
}

impl Read for Span {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.remaining().min(buffer.len() as u64) as usize;
        if wanted == 0 {
            return Ok(0);
        }
        let length = self.file.read_at(buffer.split_at_mut(wanted).0, self.span.start)?;
        self.span.start += length as u64;
        Ok(length)
    }
}
