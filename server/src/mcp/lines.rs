//! Standard input, a message at a time.

use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use paperclip_runtime::MAX_INPUT;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

const BUFFER: usize = 64 << 10;

pub(super) struct Lines<R>(BufReader<R>);

/// What is left of a line that is too long to hold.
pub(super) struct RestOfLine<'a, R> {
    input: &'a mut BufReader<R>,
    ended: bool,
}

impl<R: Read + AsFd> Lines<R> {
    pub(super) fn new(input: R) -> Self {
        Self(BufReader::with_capacity(BUFFER, input))
    }

    /// Whether a whole line can be had without waiting.
    pub(super) fn has_line(&mut self) -> io::Result<bool> {
        if self.0.buffer().is_empty() {
            let mut input = [PollFd::new(self.0.get_ref(), PollFlags::IN)];
            if poll(&mut input, Some(&Timespec::default())).is_ok_and(|ready| ready > 0) {
                self.0.fill_buf()?;
            }
        }
        Ok(memchr::memchr(b'\n', self.0.buffer()).is_some())
    }

    /// The same, after waiting for a time that is too short to sleep for.
    pub(super) fn has_line_within(&mut self, patience: Duration) -> io::Result<bool> {
        let started = Instant::now();
        while !self.has_line()? {
            if started.elapsed() >= patience {
                return Ok(false);
            }
            std::thread::yield_now();
        }
        Ok(true)
    }

    /// Reads a line, or one byte more of it than the gate accepts. It is empty at the end of the input.
    pub(super) fn read(&mut self) -> io::Result<(Vec<u8>, RestOfLine<'_, R>)> {
        let mut line = Vec::new();
        self.0.by_ref().take(MAX_INPUT as u64 + 1).read_until(b'\n', &mut line)?;
        let ended = line.len() <= MAX_INPUT || line.ends_with(b"\n");
        Ok((line, RestOfLine { ended, input: &mut self.0 }))
    }
}

impl<R: Read> Read for RestOfLine<'_, R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.ended {
            return Ok(0);
        }
        let available = self.input.fill_buf()?;
        let in_line = memchr::memchr(b'\n', available).map_or(available.len(), |end| end + 1);
        let count = available.take(in_line as u64).read(into)?;
        self.ended = count.checked_sub(1).and_then(|last| into.get(last)) == Some(&b'\n');
        self.input.consume(count);
        Ok(count)
    }
}
