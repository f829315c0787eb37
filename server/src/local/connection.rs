//! Frames: two lengths of 64 bits, little-endian, and then a JSON head and a body.
//!
//! The body is a plan or a report on the way in, and the planner's reply on the way out, so none is escaped again.

use std::io::{self, BufReader, IoSlice, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use paperclip_runtime::{Error, MAX_INPUT, Problem};
use serde_json::json;

/// One byte past the limit is enough for the validator to refuse it.
const MOST_KEPT: u64 = MAX_INPUT as u64 + 1;

pub(super) struct Connection(BufReader<Shared>);

pub(super) struct Frame {
    pub(super) head: Vec<u8>,
    pub(super) body: Vec<u8>,
}

struct Shared(Arc<UnixStream>);

impl Connection {
    pub(super) fn new(stream: Arc<UnixStream>) -> Self {
        Self(BufReader::new(Shared(stream)))
    }

    pub(super) fn receive(&mut self) -> io::Result<Frame> {
        let (head, body) = (self.length()?, self.length()?);
        Ok(Frame { head: self.part(head)?, body: self.part(body)? })
    }

    pub(super) fn send(&self, head: &[u8], body: &[u8]) -> io::Result<()> {
        let lengths = [head, body].map(|part| (part.len() as u64).to_le_bytes());
        let (mut stream, mut unsent) =
            (&*self.0.get_ref().0, &mut [lengths.as_flattened(), head, body].map(IoSlice::new)[..]);
        while !unsent.is_empty() {
            match stream.write_vectored(unsent) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                written => IoSlice::advance_slices(&mut unsent, written?),
            }
        }
        Ok(())
    }

    pub(super) fn fail(&self, error: &Error) -> io::Result<()> {
        let head = json!({"error": Problem::from(error), "refused": matches!(error, Error::Refused(_))});
        self.send(head.to_string().as_bytes(), &[])
    }

    fn length(&mut self) -> io::Result<u64> {
        let mut bytes = [0; 8];
        self.0.read_exact(&mut bytes).map(|()| u64::from_le_bytes(bytes))
    }

    /// A frame that is cut short is an error, so that half a plan never runs.
    fn part(&mut self, length: u64) -> io::Result<Vec<u8>> {
        let (mut kept, excess) = (vec![0; length.min(MOST_KEPT) as usize], length.saturating_sub(MOST_KEPT));
        self.0.read_exact(&mut kept)?;
        if excess > 0 && io::copy(&mut (&mut self.0).take(excess), &mut io::sink())? < excess {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(kept)
    }
}

impl Read for Shared {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self.0).read(buffer)
    }
}
