//! The program's one way to the network: a proxy that makes each request a message to the network broker.

mod certificates;
mod http;

use std::collections::VecDeque;
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, mpsc};

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};

use self::certificates::Authority;
use super::caller::Caller;
use super::supervisor::Supervisor;
use super::syscall::Buffer;
use super::{Event, Outcome, Teller, errno};
use crate::native::view::View;
use crate::network::message::{HttpRequest, HttpResult};
use crate::sandbox::protocol::FromWorker;

/// What the program is told that the proxy's address is. No connection is ever made to it.
const ADDRESS: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(127, 0, 0, 1), 1);
const MOST_CONNECTIONS: usize = 64;

pub(super) struct Proxy {
    /// The sockets that the program has made, and has yet to connect.
    unconnected: VecDeque<OwnedFd>,
    /// Each connection's thread holds a clone.
    pub(super) authority: Arc<Authority>,
    teller: Teller,
}

/// A request, and where its connection waits for the answer.
pub(super) struct Exchange(HttpRequest, mpsc::Sender<HttpResult>);

/// Has programs use the proxy, and trust it.
pub(super) fn variables(view: &View) -> impl Iterator<Item = (&'static str, std::ffi::OsString)> {
    let proxies = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"];
    let roots =
        ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"];
    let proxies = proxies.map(|name| (name, format!("http://{ADDRESS}").into()));
    let roots = roots.map(|name| (name, view.certificate().into()));
    proxies.into_iter().chain(roots).chain([("NODE_USE_ENV_PROXY", "1".into())])
}

impl Proxy {
    pub(super) fn new(view: &View, teller: Teller) -> io::Result<Self> {
        let authority = Arc::new(Authority::new(view.certificate())?);
        Ok(Self { unconnected: VecDeque::new(), authority, teller })
    }

    /// The monitor makes the socket and keeps a copy, since only it may connect one.
    pub(super) fn socket(&mut self, family: i32, kind: i32, protocol: i32) -> Outcome<OwnedFd> {
        if family != libc::AF_INET {
            return Err(Errno::AFNOSUPPORT);
        } else if kind & 0xf != libc::SOCK_STREAM || ![0, libc::IPPROTO_TCP].contains(&protocol) {
            return Err(Errno::ACCESS);
        }
        let flags = SocketFlags::from_bits_truncate(kind.cast_unsigned()) | SocketFlags::CLOEXEC;
        let socket = socket_with(AddressFamily::INET, SocketType::STREAM, flags, None)?;
        self.unconnected.truncate(MOST_CONNECTIONS);
        self.unconnected.push_front(socket.try_clone().map_err(errno)?);
        Ok(socket)
    }

    /// Joins the socket to a new thread of the proxy, if that is where the program wants it.
    pub(super) fn connect(&mut self, caller: Caller, number: i32, to: Buffer) -> Outcome<()> {
        let mut port_and_host = [0; 6];
        caller.read(to.address.wrapping_add(size_of::<libc::sa_family_t>() as u64), &mut port_and_host)?;
        if port_and_host != *[&ADDRESS.port().to_be_bytes()[..], &ADDRESS.ip().octets()].concat() {
            return Err(Errno::NETUNREACH);
        } else if Arc::strong_count(&self.authority) > MOST_CONNECTIONS {
            return Err(Errno::CONNREFUSED);
        }
        let inode = caller.descriptor(number).metadata().map_err(|_| Errno::BADF)?.ino();
        let is_it = |socket: &OwnedFd| rustix::fs::fstat(socket).is_ok_and(|it| it.st_ino == inode);
        let socket = self.unconnected.iter().position(is_it).and_then(|it| self.unconnected.remove(it));
        let theirs = TcpStream::from(socket.ok_or(Errno::ISCONN)?);

        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(errno)?;
        let connected = rustix::net::connect(&theirs, &listener.local_addr().map_err(errno)?);
        if matches!(connected, Ok(()) | Err(Errno::INPROGRESS)) {
            let own_address = theirs.local_addr().map_err(errno)?;
            let (authority, teller) = (Arc::clone(&self.authority), self.teller.clone());
            let serve = move || {
                // Any other process on this machine could connect too.
                let mut callers = std::iter::from_fn(|| listener.accept().ok());
                let (connection, _) = callers.find(|(_, from)| *from == own_address)?;
                drop(listener);
                http::serve(connection, &authority, |request| {
                    let (answer, answered) = mpsc::channel();
                    teller.tell(Event::Request(Box::new(Exchange(request, answer))));
                    answered.recv().map_err(io::Error::other)
                })
                .ok()
            };
            std::thread::Builder::new().spawn(serve).map_err(errno)?;
        }
        connected
    }
}

impl Exchange {
    pub(super) fn put_to(self, supervisor: &mut Supervisor) {
        let Self(request, connection) = self;
        let _ = supervisor.exchange(&FromWorker::Http(request)).map(|answer| connection.send(answer));
    }
}
