//! A local MCP server's standard input and output, by way of its monitor.

use std::io::{self, ErrorKind};
use std::time::Instant;

use crate::limits::Overrun;
use crate::sandbox::process::{Serve, Worker};
use crate::sandbox::protocol::{Failure, Output, ToMonitor};
use crate::upstream::Transport;

pub(crate) struct Stdio<'a> {
    pub(crate) worker: &'a mut Worker,
    /// Answers what the server asks for while its lines are awaited.
    pub(crate) brokers: &'a mut dyn Serve,
    pub(crate) deadline: Instant,
}

impl Stdio<'_> {
    /// Stages what the server has written, and ends its use of the brokers.
    pub(crate) fn settle(&mut self) -> io::Result<()> {
        self.order(&ToMonitor::Settle).map(drop)
    }

    fn order(&mut self, order: &ToMonitor) -> io::Result<String> {
        match self.worker.converse(order, self.deadline, self.brokers) {
            Ok(Output::Text(line) | Output::Json(line)) => Ok(line),
            Err(Failure::Overrun(Overrun::WallTime)) => Err(ErrorKind::TimedOut.into()),
            Err(Failure::Overrun(overrun)) => Err(io::Error::other(overrun)),
            Err(Failure::Error(why) | Failure::Trap(why)) => Err(io::Error::other(why.trim_end())),
        }
    }
}

impl Transport for Stdio<'_> {
    fn send(&mut self, message: &str) -> io::Result<()> {
        self.worker.channel.deadline = Some(self.deadline);
        self.worker.channel.send(&ToMonitor::Send(message.into()))
    }

    fn receive(&mut self) -> io::Result<String> {
        self.order(&ToMonitor::Receive)
    }

    fn arrived(&mut self) -> io::Result<Option<String>> {
        Ok(Some(self.order(&ToMonitor::Peek)?).filter(|line| !line.is_empty()))
    }
}
