//! The calls that have been authorized, and not yet reported. Each has a thread, which the scheduler counts.

use std::collections::HashMap;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use paperclip_runtime::{Reported, Session};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::Asker;
use crate::http::failure::Failure;

/// Less than a drain takes, so that a call which is never reported is logged as that.
const TIME_WHILE_DRAINING: Duration = Duration::from_secs(15);
const LOOK_EVERY: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(in crate::http) struct Tickets {
    open: Mutex<HashMap<String, Open>>,
    /// Set by the first to notice the drain.
    last_moment: std::sync::OnceLock<Instant>,
}

struct Open {
    /// The subject and the session.
    holder: (String, String),
    plan: Sender<(Reported, Asker)>,
}

/// It stands for one call, as that was judged. It is void once dropped.
pub(super) struct Ticket<'a> {
    tickets: &'a Tickets,
    id: String,
    report: Receiver<(Reported, Asker)>,
}

impl Tickets {
    pub(super) fn issue(&self, session: &Session) -> Option<Ticket<'_>> {
        let mut random = [0; 24];
        getrandom::fill(&mut random).ok()?;
        let (id, (plan, report)) = (hex::encode(random), mpsc::channel());
        self.open.lock().insert(id.clone(), Open { holder: holder(session), plan });
        Some(Ticket { tickets: self, id, report })
    }

    pub(super) fn check(&self, id: &str, session: &Session) -> Result<(), Failure> {
        let holder = holder(session);
        self.open.lock().get(id).filter(|ticket| ticket.holder == holder).map(drop).ok_or_else(unknown)
    }

    pub(super) fn redeem(
        &self,
        id: &str,
        session: &Session,
        reported: Reported,
        asker: Asker,
    ) -> Result<(), Failure> {
        self.check(id, session)?;
        // Sent under the lock, so that a ticket which runs out meanwhile still gets it.
        let mut open = self.open.lock();
        open.remove(id).and_then(|ticket| ticket.plan.send((reported, asker)).ok()).ok_or_else(unknown)
    }
}

impl Ticket<'_> {
    pub(super) fn id(&self) -> &str {
        &self.id
    }

    pub(super) fn wait(self, time: Duration, draining: &CancellationToken) -> Option<(Reported, Asker)> {
        let began = Instant::now();
        let last_moment = || *self.tickets.last_moment.get_or_init(|| Instant::now() + TIME_WHILE_DRAINING);
        while began.elapsed() < time && !(draining.is_cancelled() && last_moment() <= Instant::now()) {
            if let Ok(report) = self.report.recv_timeout(LOOK_EVERY.min(time.saturating_sub(began.elapsed())))
            {
                return Some(report);
            }
        }
        self.tickets.open.lock().remove(&self.id);
        self.report.try_recv().ok()
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.tickets.open.lock().remove(&self.id);
    }
}

fn unknown() -> Failure {
    let why = "No call of yours waits under this ticket. It has been reported, or was logged as unreported.";
    Failure::new(StatusCode::NOT_FOUND, "unknown_ticket", why)
}

fn holder(session: &Session) -> (String, String) {
    (session.subject(), session.id())
}
