//! The streams of `wasi:filesystem`. The broker answers at once, so they are always ready.

use bytes::Bytes;
use wasmtime_wasi::async_trait;
use wasmtime_wasi::p2::bindings::filesystem::types::ErrorCode as Code;
use wasmtime_wasi::p2::{InputStream, OutputStream, Pollable, StreamError, StreamResult};

use super::bindings::paperclip::tool::files::Host as _;
use super::files::Files;
use crate::sandbox::protocol::{ErrorCode, FileChange, FileError, FileResult};

pub(super) const LARGEST_TRANSFER: usize = 1 << 20;

pub(super) struct FileReader {
    pub(super) files: Files,
    pub(super) path: String,
    pub(super) offset: u64,
}

pub(super) struct FileWriter {
    pub(super) files: Files,
    pub(super) path: String,
    /// None to append.
    pub(super) offset: Option<u64>,
}

impl InputStream for FileReader {
    fn read(&mut self, size: usize) -> StreamResult<Bytes> {
        let bytes =
            answer(self.files.read(self.path.clone(), self.offset, size.min(LARGEST_TRANSFER) as u64))?;
        if bytes.is_empty() && size > 0 {
            return Err(StreamError::Closed);
        }
        self.offset = self.offset.saturating_add(bytes.len() as u64);
        Ok(bytes.into())
    }
}

impl OutputStream for FileWriter {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        let (path, offset) = (self.path.clone(), self.offset);
        self.offset = offset.map(|offset| offset.saturating_add(bytes.len() as u64));
        answer(self.files.change(FileChange::WriteAt { path, offset, bytes: Vec::from(bytes).into() }))
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(LARGEST_TRANSFER)
    }
}

#[async_trait]
impl Pollable for FileReader {
    async fn ready(&mut self) {}
}

#[async_trait]
impl Pollable for FileWriter {
    async fn ready(&mut self) {}
}

fn answer<T>(answer: wasmtime::Result<FileResult<T>>) -> StreamResult<T> {
    answer
        .map_err(StreamError::Trap)?
        .map_err(|error| StreamError::LastOperationFailed(wasi_code(&error).into()))
}

pub(super) fn wasi_code(error: &FileError) -> Code {
    match error.code {
        ErrorCode::Denied => Code::Access,
        ErrorCode::NotFound => Code::NoEntry,
        ErrorCode::Exists => Code::Exist,
        ErrorCode::NotAFolder => Code::NotDirectory,
        ErrorCode::IsAFolder => Code::IsDirectory,
        ErrorCode::NotEmpty => Code::NotEmpty,
        ErrorCode::Unsupported => Code::Unsupported,
        ErrorCode::Limit => Code::Quota,
        ErrorCode::Io => Code::Io,
    }
}
