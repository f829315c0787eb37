//! The program's standard input, output and error. The monitor never waits on one of them.

use std::collections::VecDeque;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::process::Stdio;

use rustix::event::{PollFd, PollFlags};
use rustix::io::ioctl_fionbio;

use crate::limits::Overrun;
use crate::sandbox::protocol::Failure;

const ERRORS_KEPT: usize = 2 << 10;
/// So that a program which prints without end cannot keep the monitor from its other work.
const MOST_READ_AT_ONCE: u64 = 1 << 20;

/// Each pipe is dropped at its end.
pub(super) struct Streams {
    input: Option<PipeWriter>,
    unsent: VecDeque<u8>,
    closes_input: bool,
    output: Option<PipeReader>,
    printed: Vec<u8>,
    /// How much of `printed` is known to hold no line break.
    searched: usize,
    errors: Option<PipeReader>,
    last_errors: Vec<u8>,
}

impl Streams {
    /// Also gives the program's ends.
    pub(super) fn new() -> io::Result<(Self, [Stdio; 3])> {
        let [(their_input, input), (output, their_output), (errors, their_errors)] =
            [io::pipe()?, io::pipe()?, io::pipe()?];
        ioctl_fionbio(&input, true).and(ioctl_fionbio(&output, true)).and(ioctl_fionbio(&errors, true))?;
        let streams = Self {
            input: Some(input),
            unsent: VecDeque::new(),
            closes_input: false,
            output: Some(output),
            printed: Vec::new(),
            searched: 0,
            errors: Some(errors),
            last_errors: Vec::new(),
        };
        Ok((streams, [their_input.into(), their_output.into(), their_errors.into()]))
    }

    pub(super) fn send(&mut self, text: String) {
        self.unsent.extend(text.into_bytes());
        self.write();
    }

    pub(super) fn close_input_when_sent(&mut self) {
        self.closes_input = true;
        self.write();
    }

    pub(super) fn to_watch(&self) -> impl Iterator<Item = PollFd<'_>> {
        let input = self.input.iter().filter(|_| !self.unsent.is_empty());
        let outputs = self.output.iter().chain(&self.errors).map(|pipe| PollFd::new(pipe, PollFlags::IN));
        outputs.chain(input.map(|pipe| PollFd::new(pipe, PollFlags::OUT)))
    }

    /// Moves what can be moved now. `most` bounds the output that has not been taken.
    pub(super) fn pump(&mut self, most: u64) -> Result<(), Failure> {
        self.write();
        read(&mut self.output, &mut self.printed);
        read(&mut self.errors, &mut self.last_errors);
        self.last_errors.drain(..self.last_errors.len().saturating_sub(ERRORS_KEPT));
        if self.printed.len() as u64 > most { Err(Failure::Overrun(Overrun::Output)) } else { Ok(()) }
    }

    pub(super) fn has_line(&mut self) -> bool {
        let rest = self.printed.get(self.searched..).unwrap_or_default();
        self.searched += memchr::memchr(b'\n', rest).unwrap_or(rest.len());
        self.searched < self.printed.len()
    }

    /// With its line break, so that it is never empty.
    pub(super) fn take_line(&mut self) -> Option<String> {
        let end = self.has_line().then(|| std::mem::take(&mut self.searched))?;
        Some(String::from_utf8_lossy(self.printed.drain(..=end).as_slice()).into_owned())
    }

    pub(super) fn take_all(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.printed)
    }

    pub(super) fn last_errors(&self) -> String {
        String::from_utf8_lossy(&self.last_errors).trim().to_owned()
    }

    fn write(&mut self) {
        while let (Some(input), next @ [_, ..]) = (&mut self.input, self.unsent.as_slices().0) {
            match input.write(next) {
                Ok(sent) => drop(self.unsent.drain(..sent)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                Err(_) => self.input = None,
            }
        }
        self.input.take_if(|_| self.closes_input);
    }
}

fn read(pipe: &mut Option<PipeReader>, into: &mut Vec<u8>) {
    pipe.take_if(|pipe| match pipe.take(MOST_READ_AT_ONCE).read_to_end(into) {
        Ok(length) => (length as u64) < MOST_READ_AT_ONCE,
        Err(error) => error.kind() != io::ErrorKind::WouldBlock,
    });
}
