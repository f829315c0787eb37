//! The monitor's end of the channel.

use std::io::{self, Stdin};
use std::os::fd::{AsFd, BorrowedFd};

use rustix::io::Errno;
use serde::de::DeserializeOwned;

use super::Outcome;
use crate::sandbox::channel::Channel;
use crate::sandbox::protocol::{
    ErrorCode, Failure, FileError, FileRequest, FileResult, FromWorker, Output, ToMonitor,
};

pub(super) struct Supervisor {
    channel: Channel,
    socket: Stdin,
}

impl Supervisor {
    pub(super) fn new() -> Self {
        Self { channel: Channel::new(io::stdin()), socket: io::stdin() }
    }

    pub(super) fn next_order(&mut self) -> io::Result<ToMonitor> {
        self.channel.receive()
    }

    pub(super) fn finish(&mut self, result: Result<Output, Failure>) -> io::Result<()> {
        self.channel.send(&FromWorker::Finished(result))
    }

    /// For a request whose answer is a [`FileResult`].
    pub(super) fn ask<T: DeserializeOwned>(&mut self, request: FileRequest) -> Outcome<T> {
        self.exchange::<FileResult<T>>(&FromWorker::Request(request))?.map_err(as_errno)
    }

    /// If the supervisor has hung up, the monitor notices at its next wait.
    pub(super) fn exchange<T: DeserializeOwned>(&mut self, message: &FromWorker) -> Outcome<T> {
        self.channel.send(message).and_then(|()| self.channel.receive()).map_err(|_| Errno::IO)
    }
}

impl AsFd for Supervisor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

pub(super) fn as_errno(error: FileError) -> Errno {
    match error.code {
        ErrorCode::Denied => Errno::ACCESS,
        ErrorCode::NotFound => Errno::NOENT,
        ErrorCode::Exists => Errno::EXIST,
        ErrorCode::NotAFolder => Errno::NOTDIR,
        ErrorCode::IsAFolder => Errno::ISDIR,
        ErrorCode::NotEmpty => Errno::NOTEMPTY,
        ErrorCode::Unsupported => Errno::PERM,
        ErrorCode::Limit => Errno::FBIG,
        ErrorCode::Io => Errno::IO,
    }
}
