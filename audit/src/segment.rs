//! One segment file: its name, its header, and finding its lines.

use std::fs::File;
use std::io::Read;
use std::ops::{ControlFlow, Range};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::lines::{Line, Lines, Span};
use crate::tree::{Hash, Tree};
use crate::{Error, Fault, FaultKind, VerifierKey, checkpoint, closing, folder, record};

/// How many lines a segment starts with: the header and its checkpoint.
pub(crate) const OPENING_LINES: u64 = 2;

/// Where a segment is prepared. It exists before its predecessor closes, which tells an interrupted
/// rotation from a deleted segment.
pub(crate) const NEXT: &str = "next-segment";

const HEADER_START: &[u8] = br#"{"type":"segment","#;
const VERSION: u64 = 1;
const EXTENSION: &str = ".jsonl";
const PRUNED_EXTENSION: &str = ".pruned";

/// Seeking stops this near to its line.
const NEAR_ENOUGH: u64 = 16 * 1024;

/// An open segment.
#[derive(Clone)]
pub(crate) struct Segment {
    /// The index of its first line.
    pub first: u64,
    pub path: PathBuf,
    pub file: Arc<File>,
    /// Whether most of its lines have given way to their leaf hashes.
    pub is_pruned: bool,
}

/// A segment's first line. Its tree is that of all earlier lines, so a segment can be checked alone.
#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename = "segment")]
struct Header {
    version: u64,
    key: String,
    tree: Tree,
}

/// A line that starts as it should, not yet checked.
pub(crate) struct FoundLine {
    pub span: Range<u64>,
    pub bytes: Vec<u8>,
}

impl Segment {
    pub fn open(log: &Path, first: u64) -> Result<Self, Fault> {
        // In this order, because pruning makes the one before it removes the other.
        let (whole, pruned) = (log.join(name(first)), log.join(pruned_name(first)));
        let (opened, is_pruned) = (folder::open_regular(&whole), pruned.exists());
        let (opened, path) =
            if is_pruned { (folder::open_regular(&pruned), pruned) } else { (opened, whole) };
        Ok(Self { first, file: opened.map_err(Fault::reading(&path))?.into(), path, is_pruned })
    }

    /// A pruned segment is closed, so a writer that has fallen behind only passes through it.
    pub fn open_to_write(log: &Path, first: u64) -> Result<Self, Error> {
        if is_pruned(log, first) {
            return Ok(Self::open(log, first)?);
        }
        let path = log.join(name(first));
        let file = File::options().read(true).write(true).open(&path).map_err(Error::writing(&path))?;
        Ok(Self { first, path, file: file.into(), is_pruned: false })
    }

    pub fn length(&self) -> Result<u64, Fault> {
        Ok(self.file.metadata().map_err(Fault::reading(&self.path))?.len())
    }

    /// The key that the header names, and the tree that it continues.
    pub fn header(&self) -> Result<(VerifierKey, Tree), Fault> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }
        let fault = |kind| self.fault(self.first, kind);
        let mut lines = self.lines(0..self.length()?.min(8192));
        let Some(Line::Whole(line)) = lines.next()? else { return Err(fault(FaultKind::Malformed)) };
        if line.ends_with(b"\r") || line.starts_with("\u{feff}".as_bytes()) {
            return Err(fault(FaultKind::CopiedAsText));
        }
        if let Ok(Versioned { version }) = serde_json::from_slice(line)
            && version != VERSION
        {
            return Err(fault(FaultKind::UnknownVersion(version)));
        }
        let Header { key, tree, .. } =
            serde_json::from_slice(line).map_err(|_| fault(FaultKind::Malformed))?;
        match VerifierKey::parse(&key) {
            Some(_) if tree.size() != self.first => Err(fault(FaultKind::StraySegment)),
            Some(key) if tree.is_well_formed() && line.starts_with(HEADER_START) => Ok((key, tree)),
            _ => Err(fault(FaultKind::Malformed)),
        }
    }

    /// Gives `visit` each line before `end` with its index, unchecked, until it breaks off or fails.
    pub fn each_line(
        &self,
        end: u64,
        mut visit: impl FnMut(u64, &[u8]) -> Result<ControlFlow<()>, FaultKind>,
    ) -> Result<ControlFlow<()>, Fault> {
        let (mut lines, mut index) = (self.lines(0..end), self.first);
        while let Some(line) = lines.next()? {
            let Line::Whole(line) = line else { return Err(self.fault(index, FaultKind::Malformed)) };
            if visit(index, line).map_err(|kind| self.fault(index, kind))?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
            index += 1;
        }
        Ok(ControlFlow::Continue(()))
    }

    /// The leaf hash that a line of this segment has, or stands for.
    pub fn leaf(&self, line: &[u8]) -> Option<Hash> {
        if self.is_hash(line) { Hash::from_base64(line) } else { Some(Hash::leaf(line)) }
    }

    /// Whether the line with this index is a record, and neither framing nor a pruned line's hash.
    pub fn is_record(&self, line: &[u8], index: u64) -> bool {
        index != self.first && !is_framing(line) && !self.is_hash(line)
    }

    pub fn is_hash(&self, line: &[u8]) -> bool {
        self.is_pruned && !line.starts_with(b"{")
    }

    /// The offset and the index of a line at or shortly before `index`, by bisecting on the checkpoints.
    pub fn seek(&self, index: u64, end: u64) -> Result<(u64, u64), Fault> {
        let (mut found, mut range) = ((0, self.first), 0..end);
        while range.end - range.start > NEAR_ENOUGH && index > found.1 && !self.is_pruned {
            let middle = range.start.midpoint(range.end);
            let line = self.last_checkpoint(found.0..middle)?;
            match line.and_then(|line| Some((line.span, checkpoint::stated_size(&line.bytes)?))) {
                Some((span, size)) if size >= index => range.end = span.start.max(range.start),
                Some((span, size)) => (found, range.start) = ((span.end, size + 1), middle),
                None => range.start = middle,
            }
        }
        Ok(found)
    }

    /// The line before the last checkpoint, which in a closed segment is the closing one.
    pub fn closing_line(&self) -> Result<Option<Vec<u8>>, Fault> {
        Ok(self.last_line(closing::LINE_START, 0..self.length()?)?.map(|line| line.bytes))
    }

    pub fn last_checkpoint(&self, span: Range<u64>) -> Result<Option<FoundLine>, Fault> {
        self.last_line(checkpoint::LINE_START, span)
    }

    /// Searches back from the end of `span`, so the cost is that of what follows the line.
    fn last_line(&self, starting: &[u8], span: Range<u64>) -> Result<Option<FoundLine>, Fault> {
        let mut window = 1024_u64;
        loop {
            let start = span.end.saturating_sub(window).max(span.start);
            let mut lines = self.lines(start..span.end);
            if start > span.start {
                // The window may begin inside a line.
                lines.next()?;
            }
            let (mut found, mut offset) = (None, lines.offset);
            while let Some(line) = lines.next()? {
                if let Line::Whole(bytes) = line
                    && bytes.starts_with(starting)
                {
                    found = Some(FoundLine { bytes: bytes.to_vec(), span: offset..lines.offset });
                }
                offset = lines.offset;
            }
            if found.is_some() || start == span.start {
                return Ok(found);
            }
            window = window.saturating_mul(4);
        }
    }

    pub fn bytes(&self, span: Range<u64>) -> impl Read + use<> {
        Span { file: self.file.clone(), span }
    }

    pub fn lines(&self, span: Range<u64>) -> Lines {
        Lines::new(Span { file: self.file.clone(), span }, self.path.clone())
    }

    /// A fault at the line with this index in the log.
    pub fn fault(&self, index: u64, kind: FaultKind) -> Fault {
        let name = if self.is_pruned { pruned_name(self.first) } else { name(self.first) };
        Fault { segment: Some(name), ..fault_at(self.first, index, kind) }
    }
}

pub(crate) fn is_framing(line: &[u8]) -> bool {
    [checkpoint::LINE_START, closing::LINE_START, HEADER_START].iter().any(|start| line.starts_with(start))
}

pub(crate) fn fault_at(first: u64, index: u64, kind: FaultKind) -> Fault {
    Fault {
        segment: Some(name(first)),
        line: Some(index.saturating_sub(first) + 1),
        index: Some(index),
        kind,
    }
}

pub(crate) fn missing(first: u64) -> Fault {
    Fault::in_file(name(first), FaultKind::MissingSegment)
}

pub(crate) fn name(first: u64) -> String {
    format!("{first:020}{EXTENSION}")
}

pub(crate) fn pruned_name(first: u64) -> String {
    format!("{first:020}{PRUNED_EXTENSION}")
}

pub(crate) fn exists(log: &Path, first: u64) -> bool {
    log.join(name(first)).exists() || is_pruned(log, first)
}

pub(crate) fn is_pruned(log: &Path, first: u64) -> bool {
    log.join(pruned_name(first)).exists()
}

/// The first index of each segment, in order, or a fault for a file with a segment's extension and another name.
pub(crate) fn list(log: &Path) -> Result<Vec<Result<u64, Fault>>, Fault> {
    let first_index = |file: String| {
        // An archive from macOS has such a companion for each file.
        if file.starts_with("._") {
            return None;
        }
        let stem = file.strip_suffix(EXTENSION).or_else(|| file.strip_suffix(PRUNED_EXTENSION))?;
        match stem.parse::<u64>() {
            Ok(first) if format!("{first:020}") == stem && first < 1 << 63 => Some(Ok(first)),
            _ => Some(Err(Fault::in_file(file, FaultKind::StraySegment))),
        }
    };
    let mut listed: Vec<_> = folder::list(log)?.into_iter().filter_map(first_index).collect();
    listed.dedup();
    Ok(listed)
}

pub(crate) fn header_line(key: &VerifierKey, tree: &Tree) -> Result<Vec<u8>, Error> {
    record::to_json(&Header { version: VERSION, key: key.to_string(), tree: tree.clone() })
}
