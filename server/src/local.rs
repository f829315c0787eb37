//! The door for the program that started this one, which is how the Python package embeds the gate.
//!
//! It has no address. Standard input is a socket, over which the parent sends its settings, and then one end of a
//! new socket pair for each of its concurrent users. Each of those is strictly request and response, and has one thread
//! that reads, runs and answers, since a hand-over costs more than most calls do.

mod connection;
mod operations;

use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Weak, mpsc};

use paperclip_runtime::{Error, Gate, Manifest, Problem};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use serde::Deserialize;

use self::connection::Connection;
use self::operations::Door;

/// The package carries its own binary, so the two seldom differ.
const VERSION: u32 = 1;
/// Each has a thread.
const MOST_CONNECTIONS: usize = 512;

#[derive(Deserialize)]
struct Settings {
    version: u32,
    #[serde(default)]
    tools: Vec<Manifest>,
}

/// Serves the parent until it closes standard input, or ends. `open` is given the tools that the parent runs itself.
///
/// If the gate does not open, the parent is told why.
pub fn serve(open: impl FnOnce(Vec<Manifest>) -> Result<Gate, Error>) -> io::Result<()> {
    let control = Arc::new(UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?));
    // The parent waits for the answer before it sends more, so the buffer here takes no later byte.
    let mut parent = Connection::new(Arc::clone(&control));
    let opened = read_settings(&parent.receive()?.body).and_then(|Settings { tools, .. }| {
        let names = tools.iter().map(|tool| tool.name.clone()).collect();
        Ok(Door::new(open(tools)?, names))
    });
    let door = match opened {
        Ok(door) => Arc::new(door),
        Err(error) => return parent.fail(&error),
    };
    parent.send(b"{}", &[])?;

    let (running, ended) = mpsc::channel::<()>();
    let mut streams: Vec<Weak<UnixStream>> = Vec::new();
    while let Some(stream) = accept(&control) {
        let stream = Arc::new(stream);
        streams.retain(|stream| stream.strong_count() > 0);
        streams.push(Arc::downgrade(&stream));
        let (served, running, connection) =
            (Arc::clone(&door), running.clone(), Connection::new(Arc::clone(&stream)));
        let serve = move || {
            served.serve(connection);
            drop((served, running));
        };
        let started = if streams.len() > MOST_CONNECTIONS { Err(too_many()) } else { door.gate.spawn(serve) };
        if let Err(error) = started {
            let _ = Connection::new(stream).fail(&error);
        }
    }

    // Calls that are under way come to their end, and are logged. No other begins.
    door.gate.stop_waiting();
    streams.iter().filter_map(Weak::upgrade).for_each(|stream| drop(stream.shutdown(Shutdown::Read)));
    drop(running);
    let _ = ended.recv();
    door.gate.publish_news();
    Ok(())
}

fn read_settings(json: &[u8]) -> Result<Settings, Error> {
    match serde_json::from_slice::<Settings>(json) {
        Ok(settings) if settings.version == VERSION => Ok(settings),
        Ok(_) => {
            Err(Error::Config("the package and its binary are of different versions; reinstall it".into()))
        }
        Err(why) => Err(Error::Config(format!("the functions' manifests cannot be read: {why}"))),
    }
}

fn too_many() -> Error {
    let message = format!("At most {MOST_CONNECTIONS} calls can be under way at once. Wait for some to end.");
    Error::Refused(Problem { code: "overloaded".into(), message })
}

/// The next connection, until the parent has gone.
fn accept(control: &UnixStream) -> Option<UnixStream> {
    loop {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut attached = RecvAncillaryBuffer::new(&mut space);
        match recvmsg(control, &mut [IoSliceMut::new(&mut [0])], &mut attached, RecvFlags::CMSG_CLOEXEC) {
            Err(rustix::io::Errno::INTR) => continue,
            Ok(received) if received.bytes > 0 => {}
            _ => return None,
        }
        // With no descriptor to spare, the kernel closes it, and the parent sees that.
        if let Some(RecvAncillaryMessage::ScmRights(mut descriptors)) = attached.drain().next()
            && let Some(descriptor) = descriptors.next()
        {
            return Some(descriptor.into());
        }
    }
}
