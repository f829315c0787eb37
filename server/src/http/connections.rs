//! The open connections. When there are too many, an idle one makes way, so that holding them open shuts nobody out.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

/// Connections past the limit that are kept just long enough to be told so.
const MOST_TURNED_AWAY: usize = 64;

pub(super) struct Connections {
    pub(super) most: usize,
    open: Mutex<Open>,
    /// Counts connections and requests, and so orders them.
    clock: AtomicU64,
    /// Requests with a good token that have not been answered in full.
    busy: AtomicUsize,
}

#[derive(Default)]
struct Open {
    served: HashMap<u64, Arc<Connection>>,
    turned_away: HashMap<u64, Arc<Connection>>,
}

pub(super) struct Connection {
    pub(super) peer: IpAddr,
    /// Cancelled when it must make way.
    pub(super) evicted: CancellationToken,
    id: u64,
    has_room: bool,
    busy: AtomicBool,
    /// When it last brought a good token, or 0.
    last_used: AtomicU64,
    all: Arc<Connections>,
}

/// While this is held, its connection does not make way and a drain does not end.
pub(super) struct Busy(Arc<Connection>);

impl Connections {
    pub(super) fn new(most: usize) -> Arc<Self> {
        Arc::new(Self { most, open: Mutex::default(), clock: AtomicU64::new(1), busy: AtomicUsize::new(0) })
    }

    /// [`Connection::close`] must follow.
    pub(super) fn open(self: &Arc<Self>, peer: IpAddr) -> Arc<Connection> {
        let Open { served, turned_away } = &mut *self.open.lock();
        let has_room = served.len() < self.most || evict(served);
        if !has_room && turned_away.len() >= MOST_TURNED_AWAY {
            evict(turned_away);
        }
        let connection = Arc::new(Connection {
            peer,
            evicted: CancellationToken::new(),
            id: self.clock.fetch_add(1, Ordering::Relaxed),
            has_room,
            busy: AtomicBool::new(false),
            last_used: AtomicU64::new(0),
            all: Arc::clone(self),
        });
        if has_room { served } else { turned_away }.insert(connection.id, Arc::clone(&connection));
        connection
    }

    pub(super) fn count(&self) -> usize {
        self.open.lock().served.len()
    }

    pub(super) fn open_requests(&self) -> usize {
        self.busy.load(Ordering::SeqCst)
    }
}

/// Takes the oldest that has never brought a good token, or else the one that has been idle longest.
fn evict(connections: &mut HashMap<u64, Arc<Connection>>) -> bool {
    let idle = connections.values().filter(|connection| !connection.busy.load(Ordering::Relaxed));
    let chosen = idle.map(|connection| (connection.last_used.load(Ordering::Relaxed), connection.id)).min();
    chosen.and_then(|(_, id)| connections.remove(&id)).map(|connection| connection.evicted.cancel()).is_some()
}

impl Connection {
    pub(super) fn has_room(&self) -> bool {
        self.has_room
    }

    /// Whether an answer of the gate's may be on its way out.
    pub(super) fn has_served(&self) -> bool {
        self.last_used.load(Ordering::Relaxed) != 0
    }

    pub(super) fn begin_request(self: Arc<Self>) -> Busy {
        self.busy.store(true, Ordering::Relaxed);
        self.last_used.store(self.all.clock.fetch_add(1, Ordering::Relaxed), Ordering::Relaxed);
        self.all.busy.fetch_add(1, Ordering::SeqCst);
        Busy(self)
    }

    pub(super) fn close(&self) {
        let Open { served, turned_away } = &mut *self.all.open.lock();
        if self.has_room { served } else { turned_away }.remove(&self.id);
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.busy.store(false, Ordering::Relaxed);
        self.0.all.busy.fetch_sub(1, Ordering::SeqCst);
    }
}
