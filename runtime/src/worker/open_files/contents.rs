//! Reading and writing an open file, with few round trips to the broker.

use wasmtime_wasi::p2::bindings::filesystem::types::ErrorCode as Code;
use wasmtime_wasi::p2::{FsError, FsResult};

use super::{Open, OpenFiles, Status, answer};
use crate::files::staging::write_into;
use crate::limits::Overrun;
use crate::sandbox::protocol::{Entry, FileChange, Kind, Metadata, Piece};
use crate::worker::bindings::paperclip::tool::files::Host as _;
use crate::worker::identities::Identity;

/// Reading ahead starts at the least, and doubles while a program reads on from where it was.
const LEAST_READ_AHEAD: u64 = 16 << 10;
const MOST_READ_AHEAD: u64 = 256 << 10;
const MOST_KNOWN: usize = 256;

/// What the broker has told of a file.
#[derive(Default)]
pub(super) struct Known {
    pub(super) metadata: Option<Metadata>,
    window: Window,
    /// The broker has accepted a write, so only the quota could refuse the next.
    writable: bool,
}

#[derive(Default)]
struct Window {
    offset: u64,
    bytes: Vec<u8>,
    reaches_end: bool,
}

/// A file or folder that has lost its name while it was open.
pub(super) struct Unlinked {
    metadata: Metadata,
    /// None if there was no room for them.
    bytes: Option<Vec<u8>>,
}

impl OpenFiles {
    /// Fewer than `length` bytes come back only at the end of the file.
    pub(crate) fn read(&mut self, file: &Open, offset: u64, length: u64) -> FsResult<Vec<u8>> {
        if let Some(unlinked) = self.unlinked.get(&file.identity) {
            return Ok(part(unlinked.bytes.as_ref().ok_or(Code::FileTooLarge)?, offset, length));
        }
        let window = &self.known(file.identity).window;
        let (held, start) = (window.bytes.len() as u64, offset.checked_sub(window.offset));
        let ahead = match start {
            Some(start) if window.reaches_end || start.saturating_add(length) <= held => {
                return Ok(part(&window.bytes, start, length));
            }
            Some(start) if start <= held => (held.max(length) * 2).clamp(LEAST_READ_AHEAD, MOST_READ_AHEAD),
            _ => LEAST_READ_AHEAD,
        };
        let bytes = answer(self.files.read(file.path(), offset, ahead.max(length)))?;
        if length >= ahead {
            return Ok(bytes);
        }
        let (wanted, reaches_end) = (part(&bytes, 0, length), (bytes.len() as u64) < ahead);
        self.known(file.identity).window = Window { offset, bytes, reaches_end };
        Ok(wanted)
    }

    /// Appends if there is no offset.
    pub(crate) fn write(&mut self, file: &Open, offset: Option<u64>, bytes: Vec<u8>) -> FsResult<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let length = bytes.len() as u64;
        let size_after = |size: u64| offset.unwrap_or(size).saturating_add(length).max(size);
        if let Some(contents) = self.unlinked_with_room(file.identity, size_after)? {
            write_into(contents, offset, &bytes)?;
        } else {
            let piece = Piece { path: file.path(), offset, bytes: bytes.into() };
            let known = self.known(file.identity);
            known.window = Window::default();
            if known.writable {
                known.metadata.iter_mut().for_each(|metadata| metadata.size = size_after(metadata.size));
                self.files.write_later(file.identity, piece).map_err(FsError::trap)?;
            } else {
                answer(self.files.write_now(piece))?;
                *self.known(file.identity) = Known { writable: true, ..Known::default() };
            }
        }
        self.note_modified(file.identity);
        Ok(())
    }

    pub(crate) fn resize(&mut self, file: &Open, size: u64) -> FsResult<()> {
        match self.unlinked_with_room(file.identity, |_| size)? {
            Some(contents) => contents.resize(usize::try_from(size).map_err(|_| Code::FileTooLarge)?, 0),
            None => answer(self.files.change(FileChange::Resize { path: file.path(), size }))?,
        }
        self.note_modified(file.identity);
        Ok(())
    }

    pub(crate) fn stat(&mut self, open: &Open) -> FsResult<Status> {
        let metadata = if let Some(Unlinked { metadata, bytes }) = self.unlinked.get(&open.identity) {
            Metadata { size: bytes.as_ref().map_or(metadata.size, |bytes| bytes.len() as u64), ..*metadata }
        } else if let Some(metadata) = self.known(open.identity).metadata {
            metadata
        } else {
            let metadata = answer(self.files.stat(open.path()))?;
            *self.known(open.identity).metadata.insert(metadata)
        };
        Ok(self.status(open.identity, metadata))
    }

    pub(crate) fn list(&mut self, folder: &Open) -> FsResult<Vec<Entry>> {
        if folder.kind != Kind::Folder {
            return Err(Code::NotDirectory.into());
        }
        if self.unlinked.contains_key(&folder.identity) {
            return Ok(Vec::new());
        }
        answer(self.files.list_folder(folder.path()))
    }

    pub(super) fn known(&mut self, identity: Identity) -> &mut Known {
        let full = self.known.len() >= MOST_KNOWN && !self.known.contains_key(&identity);
        if std::mem::replace(&mut self.known_at, self.files.changes()) != self.known_at || full {
            self.known.clear();
        }
        self.known.entry(identity).or_default()
    }

    /// Copies what is about to lose its name.
    pub(super) fn rescue(&mut self, path: String, metadata: Metadata) -> FsResult<Unlinked> {
        let fits = metadata.kind == Kind::File && metadata.size <= self.room;
        let mut bytes = fits.then(Vec::new);
        while let Some(bytes) = bytes.as_mut().filter(|bytes| (bytes.len() as u64) < metadata.size) {
            let more = answer(self.files.read(path.clone(), bytes.len() as u64, MOST_READ_AHEAD))?;
            if more.is_empty() {
                break;
            }
            self.room = self.room.saturating_sub(more.len() as u64);
            bytes.extend(more);
        }
        Ok(Unlinked { metadata, bytes })
    }

    /// The contents of a file, if it is unlinked, once its growth has been counted.
    fn unlinked_with_room(
        &mut self,
        identity: Identity,
        size_after: impl Fn(u64) -> u64,
    ) -> FsResult<Option<&mut Vec<u8>>> {
        let Some(unlinked) = self.unlinked.get_mut(&identity) else { return Ok(None) };
        let contents = unlinked.bytes.as_mut().ok_or(Code::FileTooLarge)?;
        let growth = size_after(contents.len() as u64).saturating_sub(contents.len() as u64);
        self.room = self.room.checked_sub(growth).ok_or_else(|| FsError::trap(Overrun::BytesWritten))?;
        Ok(Some(contents))
    }
}

fn part(bytes: &[u8], offset: u64, length: u64) -> Vec<u8> {
    let rest = usize::try_from(offset).ok().and_then(|offset| bytes.get(offset..)).unwrap_or_default();
    usize::try_from(length).ok().and_then(|length| rest.get(..length)).unwrap_or(rest).to_vec()
}
