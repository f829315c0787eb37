//! Length-prefixed messages on a socket, with a bound on their size and on the wait for them.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};
use serde::{Deserialize, Serialize};

const HEADER: usize = size_of::<u32>();
const READ_AHEAD: usize = 16 << 10;
/// A buffer that one huge message has grown past this is not kept.
const KEEP_BUFFER: usize = 4 << 20;
/// An allocator may keep a smaller buffer's pages long after it is freed. mimalloc does up to 32 MiB.
const RETURNED_WHEN_FREED: usize = 40 << 20;
/// Waking a sleeping core takes longer than most answers do. This covers a sync of the log between two calls.
pub(crate) const STAY_AWAKE: Duration = Duration::from_micros(400);

pub(crate) struct Channel {
    socket: Box<dyn AsFd + Send>,
    incoming: Vec<u8>,
    /// The length of the message at the start of `incoming` that has been handed out.
    handed_out: usize,
    outgoing: Vec<u8>,
    /// After this, sending and receiving fail with `TimedOut`.
    pub(crate) deadline: Option<Instant>,
    /// A longer message fails with `FileTooLarge` before any of it is stored.
    pub(crate) largest_message: usize,
    /// How long a wait yields the core before it sleeps.
    pub(crate) stay_awake: Duration,
    /// What arrives is a component, so it is given [`room_for_code`].
    pub(crate) receives_code: bool,
}

/// The capacity for a buffer that holds a component only while it loads. What is not written takes no memory.
pub(crate) fn room_for_code(bytes: usize) -> usize {
    bytes.max(RETURNED_WHEN_FREED)
}

impl Channel {
    pub(crate) fn new(socket: impl AsFd + Send + 'static) -> Self {
        let (socket, incoming, outgoing) = (Box::new(socket), Vec::new(), Vec::new());
        Self {
            socket,
            incoming,
            handed_out: 0,
            outgoing,
            deadline: None,
            largest_message: usize::MAX,
            stay_awake: STAY_AWAKE,
            receives_code: false,
        }
    }

    pub(crate) fn prepare_to_send_code(&mut self, bytes: usize) {
        self.outgoing.reserve(room_for_code(bytes + READ_AHEAD));
    }

    pub(crate) fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.queue(message)?;
        self.flush()
    }

    /// Keeps a message for the next [`flush`](Self::flush), so that several cost one system call and one wake-up.
    pub(crate) fn queue(&mut self, message: &impl Serialize) -> io::Result<()> {
        let (start, mut frames) = (self.outgoing.len(), std::mem::take(&mut self.outgoing));
        frames.extend([0; HEADER]);
        postcard::to_io(message, &mut frames).map_err(io::Error::other)?;
        if let Some((header, body)) =
            frames.get_mut(start..).and_then(<[u8]>::split_first_chunk_mut::<HEADER>)
        {
            *header = u32::try_from(body.len()).map_err(|_| io::ErrorKind::FileTooLarge)?.to_le_bytes();
        }
        self.outgoing = frames;
        Ok(())
    }

    pub(crate) fn flush(&mut self) -> io::Result<()> {
        let mut frames = std::mem::take(&mut self.outgoing);
        let mut rest = frames.as_slice();
        while !rest.is_empty() {
            let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
            let sent =
                when_ready(self.socket.as_fd(), PollFlags::OUT, self.deadline, self.stay_awake, || {
                    send(&self.socket, rest, flags)
                })?;
            rest = rest.get(sent..).unwrap_or_default();
        }
        if frames.capacity() <= KEEP_BUFFER {
            frames.clear();
            self.outgoing = frames;
        }
        Ok(())
    }

    pub(crate) fn receive<'a, T: Deserialize<'a>>(&'a mut self) -> io::Result<T> {
        self.incoming.drain(..std::mem::take(&mut self.handed_out));
        self.incoming.shrink_to(KEEP_BUFFER);
        if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Err(io::ErrorKind::TimedOut.into());
        }
        self.fill(HEADER)?;
        let length = self.incoming.first_chunk().map_or(0, |header| u32::from_le_bytes(*header) as usize);
        if length > self.largest_message {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        if self.receives_code {
            self.incoming.reserve(room_for_code(length));
        }
        self.fill(HEADER + length)?;
        self.handed_out = HEADER + length;
        let body = self.incoming.get(HEADER..self.handed_out).unwrap_or_default();
        postcard::from_bytes(body).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
    }

    /// Whether more came with the message that was last received.
    pub(crate) fn has_more(&self) -> bool {
        self.incoming.len() > self.handed_out
    }

    pub(crate) fn hang_up(&self) {
        let _ = rustix::net::shutdown(&self.socket, rustix::net::Shutdown::Both);
    }

    /// Whether the other end is still there, and has said nothing out of turn.
    pub(crate) fn is_quiet(&self) -> bool {
        let peeked = recv(&self.socket, &mut [0], RecvFlags::DONTWAIT | RecvFlags::PEEK);
        !self.has_more() && peeked == Err(Errno::AGAIN)
    }

    fn fill(&mut self, wanted: usize) -> io::Result<()> {
        while self.incoming.len() < wanted {
            self.incoming.reserve((wanted - self.incoming.len()).max(READ_AHEAD));
            let (received, _) =
                when_ready(self.socket.as_fd(), PollFlags::IN, self.deadline, self.stay_awake, || {
                    recv(&self.socket, spare_capacity(&mut self.incoming), RecvFlags::DONTWAIT)
                })?;
            if received == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(())
    }
}

fn when_ready<T>(
    socket: BorrowedFd,
    events: PollFlags,
    deadline: Option<Instant>,
    stay_awake: Duration,
    mut attempt: impl FnMut() -> rustix::io::Result<T>,
) -> io::Result<T> {
    let mut first_miss = None;
    loop {
        match attempt() {
            Err(Errno::AGAIN | Errno::INTR) => {}
            result => return Ok(result?),
        }
        let now = Instant::now();
        if now - *first_miss.get_or_insert(now) < stay_awake {
            std::thread::yield_now();
            continue;
        }
        let left = deadline.map(|deadline| deadline.saturating_duration_since(now));
        let timeout = left.map(Timespec::try_from).transpose().map_err(io::Error::other)?;
        match poll(&mut [PollFd::new(&socket, events)], timeout.as_ref()) {
            Ok(0) => return Err(io::ErrorKind::TimedOut.into()),
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::net::UnixStream;

    use super::*;

    fn pair() -> (UnixStream, Channel) {
        let (raw, ours) = UnixStream::pair().unwrap();
        (raw, Channel::new(ours))
    }

    #[test]
    fn an_oversized_message_is_refused_from_its_header() {
        let (mut raw, mut channel) = pair();
        channel.largest_message = 100;
        raw.write_all(&101u32.to_le_bytes()).unwrap();
        assert_eq!(channel.receive::<String>().unwrap_err().kind(), io::ErrorKind::FileTooLarge);
    }

    #[test]
    fn half_a_message_times_out() {
        let (mut raw, mut channel) = pair();
        channel.deadline = Some(Instant::now() + Duration::from_millis(20));
        raw.write_all(&[9, 0, 0, 0, 1]).unwrap();
        assert_eq!(channel.receive::<String>().unwrap_err().kind(), io::ErrorKind::TimedOut);
    }

    #[test]
    fn a_peer_that_never_reads_times_out() {
        let (_raw, mut channel) = pair();
        channel.deadline = Some(Instant::now() + Duration::from_millis(20));
        assert_eq!(channel.send(&"x".repeat(8 << 20)).unwrap_err().kind(), io::ErrorKind::TimedOut);
    }

    #[test]
    fn messages_that_arrive_together_come_out_apart() {
        let (raw, mut channel) = pair();
        let mut sender = Channel::new(raw);
        sender.send(&"one").unwrap();
        sender.send(&"two").unwrap();
        assert_eq!(channel.receive::<&str>().unwrap(), "one");
        assert_eq!(channel.receive::<&str>().unwrap(), "two");
    }
}
