//! `paperclip:tool/files`, which forwards to the supervisor's file broker.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use serde::de::DeserializeOwned;
use serde_bytes::ByteBuf;
use wasmtime::{Result, format_err};

use super::bindings::paperclip::tool::files::Host;
use crate::sandbox::channel::Channel;
use crate::sandbox::protocol::{Entry, FileChange, FileRequest, FileResult, FromWorker, Metadata};

/// The worker's end of the channel, shared with the streams of `wasi:filesystem`.
#[derive(Clone)]
pub(super) struct Files(Arc<Shared>);

struct Shared {
    channel: Mutex<Channel>,
    call: Mutex<Call>,
}

/// Outside a call, as while an instance starts, there are no files and nothing may be asked.
#[derive(Default)]
struct Call {
    sent: Vec<(String, ByteBuf)>,
    may_ask: bool,
}

impl Files {
    pub(super) fn new(channel: Channel) -> Self {
        Self(Arc::new(Shared { channel: Mutex::new(channel), call: Mutex::default() }))
    }

    pub(super) fn channel(&self) -> MutexGuard<'_, Channel> {
        self.0.channel.lock()
    }

    pub(super) fn set_call(&self, sent: Vec<(String, ByteBuf)>, may_ask: bool) {
        *self.0.call.lock() = Call { sent, may_ask };
    }

    pub(super) fn change(&self, change: FileChange) -> Result<FileResult<()>> {
        self.0.call.lock().sent.clear();
        self.ask(FileRequest::Change(change))
    }

    fn ask<T: DeserializeOwned>(&self, request: FileRequest) -> Result<T> {
        if !self.0.call.lock().may_ask {
            return Err(format_err!("files can be used only during a call"));
        }
        let mut channel = self.channel();
        channel.send(&FromWorker::Request(request))?;
        Ok(channel.receive()?)
    }

    fn take_sent(&self, path: &str, offset: u64, length: u64) -> Option<Vec<u8>> {
        let sent = &mut self.0.call.lock().sent;
        let position = sent
            .iter()
            .position(|(name, bytes)| name == path && offset == 0 && bytes.len() as u64 <= length)?;
        Some(sent.swap_remove(position).1.into_vec())
    }

    fn read_all(&self, paths: Vec<String>, offset: u64, length: u64) -> Result<Vec<FileResult<Vec<u8>>>> {
        let contents: Vec<FileResult<ByteBuf>> = self.ask(FileRequest::Read { paths, offset, length })?;
        Ok(contents.into_iter().map(|bytes| bytes.map(ByteBuf::into_vec)).collect())
    }
}

fn only<T>(mut answers: Vec<T>) -> Result<T> {
    answers.pop().ok_or_else(|| format_err!("the broker gave no answer"))
}

impl Host for Files {
    fn roots(&mut self) -> Result<Vec<String>> {
        self.ask(FileRequest::Roots)
    }

    fn resolve(&mut self, path: String) -> Result<FileResult<String>> {
        self.ask(FileRequest::Resolve(path))
    }

    fn stat(&mut self, path: String) -> Result<FileResult<Metadata>> {
        only(self.stat_each(vec![path])?)
    }

    fn stat_each(&mut self, paths: Vec<String>) -> Result<Vec<FileResult<Metadata>>> {
        self.ask(FileRequest::Stat(paths))
    }

    fn read(&mut self, path: String, offset: u64, length: u64) -> Result<FileResult<Vec<u8>>> {
        match self.take_sent(&path, offset, length) {
            Some(contents) => Ok(Ok(contents)),
            None => only(self.read_all(vec![path], offset, length)?),
        }
    }

    fn read_each(&mut self, paths: Vec<String>, length: u64) -> Result<Vec<FileResult<Vec<u8>>>> {
        self.read_all(paths, 0, length)
    }

    fn list_folder(&mut self, path: String) -> Result<FileResult<Vec<Entry>>> {
        self.ask(FileRequest::List(path))
    }

    fn write(&mut self, path: String, contents: Vec<u8>) -> Result<FileResult<()>> {
        self.change(FileChange::Replace { path, contents: contents.into() })
    }

    fn create_folder(&mut self, path: String) -> Result<FileResult<()>> {
        self.change(FileChange::CreateFolder(path))
    }

    fn remove(&mut self, path: String, recursive: bool) -> Result<FileResult<()>> {
        self.change(FileChange::Remove { path, recursive })
    }

    fn rename(&mut self, from: String, to: String, replace: bool) -> Result<FileResult<()>> {
        self.change(FileChange::Rename { from, to, replace })
    }
}
