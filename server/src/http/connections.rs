//! The open connections. When there are too many, an idle one makes way, so that holding them open shuts nobody out.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::allowance::share_of;

/// Connections past the limit that are kept just long enough to be told so.
const MOST_TURNED_AWAY: usize = 64;
/// Added to a connection's count of requests, so that it either makes way or begins one, and never both.
const EVICTED: usize = 1 << (usize::BITS - 1);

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
    /// Those that are [`Busy`]: a client may send one before it has read the last answer.
    requests: AtomicUsize,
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
        let has_room = served.len() < self.most || evict(served, share_of(self.most));
        if !has_room && turned_away.len() >= MOST_TURNED_AWAY {
            evict(turned_away, 0);
        }
        let connection = Arc::new(Connection {
            peer,
            evicted: CancellationToken::new(),
            id: self.clock.fetch_add(1, Ordering::Relaxed),
            has_room,
            requests: AtomicUsize::new(0),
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

/// Takes the idle one whose last request is oldest, or the oldest stranger if there are `most_strangers` already.
///
/// A stranger has not brought a good token yet. If those always went first, then among kept-alive connections each
/// newcomer would close the one that came a moment before it.
fn evict(connections: &mut HashMap<u64, Arc<Connection>>, most_strangers: usize) -> bool {
    let strangers_first = connections.values().filter(|it| !it.has_served()).count() >= most_strangers;
    let rank = |it: &&Arc<Connection>| {
        (it.has_served() == strangers_first, it.last_used.load(Ordering::Relaxed), it.id)
    };
    loop {
        let idle = connections.values().filter(|it| it.requests.load(Ordering::Relaxed) == 0);
        let Some(chosen) = idle.min_by_key(rank).map(Arc::clone) else { return false };
        if chosen.requests.compare_exchange(0, EVICTED, Ordering::Relaxed, Ordering::Relaxed).is_ok() {
            connections.remove(&chosen.id);
            chosen.evicted.cancel();
            return true;
        }
    }
}

impl Connection {
    pub(super) fn has_room(&self) -> bool {
        self.has_room
    }

    /// Whether an answer of the gate's may be on its way out.
    pub(super) fn has_served(&self) -> bool {
        self.last_used.load(Ordering::Relaxed) != 0
    }

    /// Fails if it has made way, since the answer could not be sent.
    pub(super) fn begin_request(self: Arc<Self>) -> Option<Busy> {
        if self.requests.fetch_add(1, Ordering::Relaxed) >= EVICTED {
            return None;
        }
        self.last_used.store(self.all.clock.fetch_add(1, Ordering::Relaxed), Ordering::Relaxed);
        self.all.busy.fetch_add(1, Ordering::SeqCst);
        Some(Busy(self))
    }

    pub(super) fn close(&self) {
        let Open { served, turned_away } = &mut *self.all.open.lock();
        if self.has_room { served } else { turned_away }.remove(&self.id);
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.requests.fetch_sub(1, Ordering::Relaxed);
        self.0.all.busy.fetch_sub(1, Ordering::SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    #[test]
    fn a_connection_either_makes_way_or_begins_a_request() {
        let all = Connections::new(1);
        let open = || all.open(Ipv4Addr::LOCALHOST.into());
        let (first, second) = (open(), open());
        assert!(first.evicted.is_cancelled() && first.begin_request().is_none());
        let [earlier, _later] = [(); 2].map(|()| Arc::clone(&second).begin_request().unwrap());
        drop(earlier);
        assert!(!open().has_room() && !second.evicted.is_cancelled());
    }
}
