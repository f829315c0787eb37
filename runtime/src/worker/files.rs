//! `paperclip:tool/files`, which forwards to the supervisor's file broker.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use serde::de::DeserializeOwned;
use serde_bytes::ByteBuf;
use wasmtime::{Result, format_err};

use super::bindings::paperclip::tool::files::Host;
use super::identities::Identity;
use crate::files::resolve::LastLink;
use crate::sandbox::channel::Channel;
use crate::sandbox::protocol::{
    Entry, FileChange, FileRequest, FileResult, Found, FromWorker, Intent, MOST_IN_A_REQUEST, Metadata, Piece,
};

/// Bytes of writes, and of their paths, that are gathered for one round trip.
const MOST_HELD_BACK: usize = 256 << 10;

/// The worker's end of the channel, shared with HTTP and the streams of `wasi:filesystem`.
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
    /// Writes that go to the broker before any other request does.
    held_back: Vec<(Identity, Piece)>,
    bytes_held_back: usize,
    changes: u64,
    /// What should have been a trap, where there was no way to raise one.
    fault: Option<wasmtime::Error>,
}

impl Files {
    pub(super) fn new(channel: Channel) -> Self {
        Self(Arc::new(Shared { channel: Mutex::new(channel), call: Mutex::default() }))
    }

    pub(super) fn channel(&self) -> MutexGuard<'_, Channel> {
        self.0.channel.lock()
    }

    pub(super) fn set_call(&self, sent: Vec<(String, ByteBuf)>, may_ask: bool) {
        *self.0.call.lock() = Call { sent, may_ask, ..Call::default() };
    }

    /// The call has not succeeded unless this does.
    pub(super) fn end_call(&self) -> Result<()> {
        let fault = self.0.call.lock().fault.take();
        let flushed = fault.map_or_else(|| self.flush(), Err);
        self.set_call(Vec::new(), false);
        flushed
    }

    pub(super) fn fail_at_the_end(&self, fault: wasmtime::Error) {
        self.0.call.lock().fault.get_or_insert(fault);
    }

    pub(super) fn find(
        &self,
        path: String,
        last_link: LastLink,
        intent: Intent,
    ) -> Result<FileResult<Found>> {
        self.ask(FileRequest::Find { path, last_link, intent })
    }

    pub(super) fn change(&self, change: FileChange) -> Result<FileResult<()>> {
        self.0.call.lock().changes += 1;
        self.0.call.lock().sent.clear();
        self.ask(FileRequest::Change(change))
    }

    /// How often [`change`](Self::change) has been called.
    pub(super) fn changes(&self) -> u64 {
        self.0.call.lock().changes
    }

    pub(super) fn write_now(&self, piece: Piece) -> Result<FileResult<()>> {
        self.0.call.lock().sent.clear();
        self.ask(FileRequest::Write(vec![piece]))
    }

    /// For a file that the broker has accepted a write to. Should it refuse this one, the call fails.
    pub(super) fn write_later(&self, file: Identity, piece: Piece) -> Result<()> {
        let mut call = self.0.call.lock();
        call.bytes_held_back += piece.path.len() + piece.bytes.len();
        let end = |last: &Piece| last.offset.map(|offset| offset.saturating_add(last.bytes.len() as u64));
        match call.held_back.iter_mut().rfind(|(other, _)| *other == file) {
            Some((_, last)) if last.path == piece.path && end(last) == piece.offset => {
                last.bytes.extend_from_slice(&piece.bytes);
            }
            _ => call.held_back.push((file, piece)),
        }
        let full = call.bytes_held_back >= MOST_HELD_BACK || call.held_back.len() == MOST_IN_A_REQUEST;
        drop(call);
        if full { self.flush() } else { Ok(()) }
    }

    fn flush(&self) -> Result<()> {
        let mut call = self.0.call.lock();
        call.bytes_held_back = 0;
        let pieces: Vec<_> = call.held_back.drain(..).map(|(_, piece)| piece).collect();
        drop(call);
        if pieces.is_empty() {
            return Ok(());
        }
        let written: FileResult<()> = self.ask(FileRequest::Write(pieces))?;
        written.map_err(|error| format_err!("a write failed: {}", error.message))
    }

    fn ask<T: DeserializeOwned>(&self, request: FileRequest) -> Result<T> {
        self.exchange(&FromWorker::Request(request))
    }

    /// The writes that were held back go first, so that they count towards the verdict on a request.
    pub(super) fn exchange<T: DeserializeOwned>(&self, message: &FromWorker) -> Result<T> {
        self.flush()?;
        if !self.0.call.lock().may_ask {
            return Err(format_err!("files and the network can be used only during a call"));
        }
        let mut channel = self.channel();
        channel.send(message)?;
        Ok(channel.receive()?)
    }

    /// In as many requests as it takes.
    fn ask_of_each<T: DeserializeOwned>(
        &self,
        paths: &[String],
        request: impl Fn(Vec<String>) -> FileRequest,
    ) -> Result<Vec<T>> {
        let mut answers = Vec::new();
        for some in paths.chunks(MOST_IN_A_REQUEST) {
            answers.append(&mut self.ask(request(some.to_vec()))?);
        }
        Ok(answers)
    }

    fn take_sent(&self, path: &str, offset: u64, length: u64) -> Option<Vec<u8>> {
        let sent = &mut self.0.call.lock().sent;
        let position = sent
            .iter()
            .position(|(name, bytes)| name == path && offset == 0 && bytes.len() as u64 <= length)?;
        Some(sent.swap_remove(position).1.into_vec())
    }

    fn read_all(&self, paths: Vec<String>, offset: u64, length: u64) -> Result<Vec<FileResult<Vec<u8>>>> {
        let contents: Vec<FileResult<ByteBuf>> =
            self.ask_of_each(&paths, |paths| FileRequest::Read { paths, offset, length })?;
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
        self.ask_of_each(&paths, FileRequest::Stat)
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
