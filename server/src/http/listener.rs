//! Accepts connections until a signal comes, and then drains.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use paperclip_runtime::ServeSettings;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tower::Service as _;

use super::connections::Connection;
use super::{Error, Service, tls};

/// Under the 30 seconds that Kubernetes gives, with time left to publish the last checkpoint.
const TIME_TO_DRAIN: Duration = Duration::from_secs(25);
const TIME_FOR_A_HANDSHAKE: Duration = Duration::from_secs(10);
/// Longer than clients and load balancers keep an idle connection, so that it is they who close it.
const TIME_FOR_NEXT_REQUEST: Duration = Duration::from_secs(620);
/// How long a client may leave an answer unread.
const TIME_TO_READ: Duration = Duration::from_secs(60);
/// How long the rest of a refused request is read and thrown away.
const TIME_TO_LINGER: Duration = Duration::from_secs(10);
/// Connections that have made way and are not counted, but may still have the end of an answer in TLS's buffer.
const MOST_LEAVING: usize = 64;
/// For the next request's head, and so the most that a connection without a token can make the server hold.
const LARGEST_BUFFER: usize = 64 << 10;
const LOOK_EVERY: Duration = Duration::from_millis(10);
const BACKLOG: i32 = 4096;

pub(super) struct Listener {
    socket: std::net::TcpListener,
    tls: Option<TlsAcceptor>,
}

/// What each connection's task is given.
#[derive(Clone)]
struct Door {
    service: Arc<Service>,
    router: Router,
    tls: Option<TlsAcceptor>,
    /// Cancelled when the drain is over.
    closing: CancellationToken,
    leaving: Arc<Semaphore>,
}

/// Raises the limit on descriptors, and leaves half of them for files, workers and the log.
pub(super) fn room_for_connections() -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |descriptors| descriptors as usize / 2)
}

impl Listener {
    pub(super) fn bind(settings: &ServeSettings) -> Result<Self, Error> {
        let (tls, address) = (settings.tls.as_ref().map(tls::acceptor).transpose()?, settings.listen);
        let socket = std::net::TcpListener::bind(address).map_err(|why| Error::Listen(address, why))?;
        socket.set_nonblocking(true)?;
        // Each connection inherits these.
        rustix::net::listen(&socket, BACKLOG)
            .and_then(|()| rustix::net::sockopt::set_tcp_nodelay(&socket, true))
            .and_then(|()| {
                rustix::net::sockopt::set_tcp_user_timeout(&socket, TIME_TO_READ.as_millis() as u32)
            })
            .map_err(io::Error::from)?;
        Ok(Self { socket, tls })
    }

    pub(super) fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    pub(super) async fn serve(
        self,
        service: &Arc<Service>,
        router: Router,
        on_ready: impl FnOnce(),
    ) -> Result<(), Error> {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let mut signalled =
            async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
        let closing = CancellationToken::new();
        let leaving = Arc::new(Semaphore::new(MOST_LEAVING));
        let door =
            Door { service: Arc::clone(service), router, tls: self.tls, closing: closing.clone(), leaving };
        let accepting = tokio::spawn(door.accept(TcpListener::from_std(self.socket)?));
        on_ready();
        signalled().await;

        // The port stays open meanwhile, so that `/readyz` can say no and work that has begun can be reported.
        service.draining.cancel();
        service.gate.stop_waiting();
        let drain = async {
            while service.connections.open_requests() > 0 || !service.scheduler.is_idle() {
                sleep(LOOK_EVERY).await;
            }
            closing.cancel();
            drop(accepting.await);
        };
        tokio::select! {
            drained = timeout(TIME_TO_DRAIN, drain) => drained.map_err(|_| Error::CutShort),
            () = signalled() => Err(Error::CutShort),
        }
    }
}

impl Door {
    async fn accept(self, socket: TcpListener) {
        let mut tasks = JoinSet::new();
        while let Some(accepted) = self.closing.run_until_cancelled(socket.accept()).await {
            match accepted {
                Ok((stream, peer)) => {
                    let connection = self.service.connections.open(peer.ip());
                    tasks.spawn(self.clone().greet(stream, connection));
                }
                // Out of descriptors, most likely, and trying again at once would only spin.
                Err(_) => sleep(LOOK_EVERY).await,
            }
            while tasks.try_join_next().is_some() {}
        }
        drop(socket);
        while tasks.join_next().await.is_some() {}
    }

    async fn greet(self, stream: TcpStream, connection: Arc<Connection>) {
        match &self.tls {
            None => self.converse(stream, &connection).await,
            // Boxed, so that a plain connection does not carry room for TLS.
            Some(tls) => Box::pin(self.converse_securely(tls, stream, &connection)).await,
        }
        connection.close();
    }

    async fn converse_securely(&self, tls: &TlsAcceptor, stream: TcpStream, connection: &Arc<Connection>) {
        tokio::select! {
            secured = timeout(TIME_FOR_A_HANDSHAKE, tls.accept(stream)) => if let Ok(Ok(stream)) = secured {
                self.converse(stream, connection).await;
            },
            () = self.must_end(connection) => {}
        }
    }

    async fn converse(&self, mut stream: impl AsyncRead + AsyncWrite + Unpin, connection: &Arc<Connection>) {
        self.answer_requests(&mut stream, connection).await;
        // Closing on unread bytes resets the connection, and a client that is still sending never sees its refusal.
        let linger = async {
            stream.shutdown().await?;
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
        };
        tokio::select! {
            biased;
            () = self.must_end(connection) => {}
            _ = timeout(TIME_TO_LINGER, linger) => {}
        }
    }

    async fn answer_requests(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        connection: &Arc<Connection>,
    ) {
        let answer = service_fn(|mut request: Request<Incoming>| {
            request.extensions_mut().insert(Arc::clone(connection));
            self.router.clone().call(request)
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(TIME_FOR_NEXT_REQUEST).max_buf_size(LARGEST_BUFFER);
        let mut talk =
            pin!(http.keep_alive(connection.has_room()).serve_connection(TokioIo::new(stream), answer));
        tokio::select! {
            biased;
            _ = talk.as_mut() => return,
            () = self.must_end(connection) => {}
        }
        let place = self.leaving.try_acquire();
        if connection.has_served() && (place.is_ok() || !connection.evicted.is_cancelled()) {
            talk.as_mut().graceful_shutdown();
            drop(timeout(TIME_TO_READ, talk).await);
        }
    }

    async fn must_end(&self, connection: &Connection) {
        tokio::select! { () = connection.evicted.cancelled() => {}, () = self.closing.cancelled() => {} }
    }
}
