//! The HTTP door: the API, MCP and the console, behind one check of who is calling and how much they ask.
//!
//! A request passes `front` (peer, Host, Origin), `auth` (token and scope) and `allowance` (rate and size), in
//! `admission`. Its work then waits in the `scheduler`, since tokio's threads only ever move bytes.

mod admission;
mod allowance;
mod approvals;
mod audit;
mod auth;
mod connections;
mod console;
mod endpoint;
mod explain;
mod failure;
mod front;
mod health;
mod idempotency;
mod listener;
mod mcp;
mod openapi;
mod own_tools;
mod plans;
mod routes;
mod scheduler;
mod sessions;
mod telemetry;
mod tls;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use paperclip_runtime::{Gate, ServeSettings};
use tokio_util::sync::CancellationToken;

use self::allowance::Allowances;
use self::auth::Callers;
use self::connections::Connections;
pub use self::console::SignInLink;
use self::front::Front;
use self::listener::Listener;
pub use self::routes::openapi;
use self::scheduler::Scheduler;
use self::telemetry::Telemetry;

/// Why the server could not start, or did not end in good order.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Settings that would not be safe, or a certificate or a webhook that cannot be used.
    #[error("{0}")]
    Settings(String),
    /// The address is taken, or is not this machine's.
    #[error("cannot listen on {0}: {1}. Choose another address with --listen")]
    Listen(SocketAddr, io::Error),
    /// The system refused a thread or a signal handler.
    #[error("cannot start the server: {0}")]
    Io(#[from] io::Error),
    /// Calls were still running when the time to drain was up.
    #[error("stopped before every request was answered")]
    CutShort,
}

/// A server that has its port, and has not yet answered anyone.
pub struct Server {
    listener: Listener,
    front: Front,
    settings: ServeSettings,
    telemetry: Telemetry,
}

/// What every request shares.
struct Service {
    gate: Gate,
    front: Front,
    callers: Callers,
    allowances: Allowances,
    connections: Arc<Connections>,
    scheduler: Arc<Scheduler>,
    tickets: own_tools::Tickets,
    mcp: mcp::Mcp,
    telemetry: Telemetry,
    sign_ins: console::SignIns,
    verifier: audit::Verifier,
    /// Cancelled at SIGTERM. Whatever waits or streams without end must stop then.
    draining: CancellationToken,
}

impl Server {
    /// Takes the port. Settings that would expose plain HTTP to a network are refused.
    ///
    /// From here on, Paperclip's `tracing` events go to the server's log, unless the program has a subscriber already.
    pub fn bind(mut settings: ServeSettings) -> Result<Self, Error> {
        front::check_exposure(&settings)?;
        settings.connections = settings.connections.min(listener::room_for_connections());
        let listener = Listener::bind(&settings)?;
        settings.listen = listener.address()?;
        Ok(Self {
            listener,
            front: Front::new(&settings),
            settings,
            telemetry: Telemetry::from_environment()?,
        })
    }

    /// Where callers reach it, with no `/` at the end.
    pub fn url(&self) -> &str {
        &self.front.url
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.settings.listen
    }

    /// Serves until SIGTERM or SIGINT, and then finishes the requests that it has begun.
    ///
    /// `on_ready` is called once such a signal would be handled.
    pub fn serve(self, gate: &Gate, on_ready: impl FnOnce()) -> Result<(), Error> {
        let Self { listener, front, settings, telemetry } = self;
        gate.limit_workers(settings.workers);
        let announcer = gate.announce_approvals(format!("{}/console/#/approvals/", front.url));
        let _announcer = announcer.map_err(|why| Error::Settings(why.to_string()))?;
        let service = Arc::new(Service {
            gate: gate.clone(),
            sign_ins: console::SignIns::new(&front.url),
            verifier: audit::Verifier::default(),
            front,
            callers: Callers::default(),
            allowances: Allowances::new(&settings),
            connections: Connections::new(settings.connections),
            scheduler: Scheduler::start(gate.clone(), settings.workers).map_err(io::Error::other)?,
            mcp: mcp::Mcp::default(),
            telemetry,
            tickets: own_tools::Tickets::default(),
            draining: CancellationToken::new(),
        });
        // A call costs several times what its HTTP does, so most cores are left to the scheduler and the workers.
        let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(4));
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(threads).thread_name("paperclip-http").enable_all().build()?;
        let router = routes::router(&service, &settings);
        let served = runtime.block_on(listener.serve(&service, router, on_ready));
        runtime.shutdown_background();
        service.callers.refusals.end_period(gate);
        service.scheduler.close();
        service.telemetry.close();
        served
    }
}
