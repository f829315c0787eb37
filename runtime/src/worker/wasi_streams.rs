//! The streams of `wasi:filesystem`. The broker answers at once, so they are always ready.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use wasmtime_wasi::async_trait;
use wasmtime_wasi::p2::{FsError, InputStream, OutputStream, Pollable, StreamError, StreamResult};

use super::open_files::{Open, OpenFiles};

pub(super) const LARGEST_TRANSFER: usize = 1 << 20;

/// It may outlive its descriptor.
pub(super) struct FileStream {
    pub(super) open_files: Arc<Mutex<OpenFiles>>,
    pub(super) file: Open,
    /// None to append.
    pub(super) offset: Option<u64>,
}

impl FileStream {
    fn advance(&mut self, bytes: usize) {
        self.offset = self.offset.map(|offset| offset.saturating_add(bytes as u64));
    }
}

impl InputStream for FileStream {
    fn read(&mut self, size: usize) -> StreamResult<Bytes> {
        let (offset, length) = (self.offset.unwrap_or_default(), size.min(LARGEST_TRANSFER) as u64);
        let bytes = self.open_files.lock().read(&self.file, offset, length).map_err(failed)?;
        if bytes.is_empty() && size > 0 {
            return Err(StreamError::Closed);
        }
        self.advance(bytes.len());
        Ok(bytes.into())
    }
}

impl OutputStream for FileStream {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        let length = bytes.len();
        self.open_files.lock().write(&self.file, self.offset, bytes.into()).map_err(failed)?;
        self.advance(length);
        Ok(())
    }

    /// A C library flushes after every write. What is held back reaches the broker before anything could miss it.
    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(LARGEST_TRANSFER)
    }
}

#[async_trait]
impl Pollable for FileStream {
    async fn ready(&mut self) {}
}

fn failed(error: FsError) -> StreamError {
    error.downcast().map_or_else(StreamError::Trap, |code| StreamError::LastOperationFailed(code.into()))
}
