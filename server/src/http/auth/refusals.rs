//! Logs refused tokens at a bounded rate, and counts the rest, so that a stranger cannot fill the disk.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use paperclip_runtime::{Error, Gate, Problem, Session};
use parking_lot::Mutex;

use crate::http::Service;
use crate::http::failure::Failure;

const PERIOD: Duration = Duration::from_secs(60);
/// Of each code, so that a flood of forgeries does not hide the use of a revoked token.
const MOST_IN_A_PERIOD: u64 = 10;

/// How many there have been in this period, by code.
#[derive(Default)]
pub(in crate::http) struct Refusals(Mutex<BTreeMap<String, u64>>);

/// Gives the failure to answer with, once any record of it is on disk.
pub(super) async fn log(service: &Arc<Service>, failure: Failure, of: Option<Session>) -> Failure {
    let (begins_a_period, count) = service.callers.refusals.count(&failure.problem.code);
    if begins_a_period {
        let service = Arc::clone(service);
        tokio::spawn(async move {
            tokio::time::sleep(PERIOD).await;
            tokio::task::spawn_blocking(move || service.callers.refusals.end_period(&service.gate));
        });
    }
    if count > MOST_IN_A_PERIOD {
        return failure;
    }
    let (gate, problem) = (service.gate.clone(), failure.problem.clone());
    let logged = service.scheduler.run_for_nobody(move || match of {
        Some(session) => session.refuse(&problem.code, problem.message, &[]),
        None => gate.refuse(problem),
    });
    match logged.await {
        Ok(Error::Refused(_)) | Err(_) => failure,
        Ok(unlogged) => unlogged.into(),
    }
}

impl Refusals {
    /// Logs how many were not logged.
    pub(in crate::http) fn end_period(&self, gate: &Gate) {
        let counts = std::mem::take(&mut *self.0.lock());
        let beyond = counts.iter().filter(|(_, count)| **count > MOST_IN_A_PERIOD);
        let left_out: Vec<_> =
            beyond.map(|(code, count)| format!("{} {code}", count - MOST_IN_A_PERIOD)).collect();
        if !left_out.is_empty() {
            let message = format!("Further requests were refused within a minute: {}.", left_out.join(", "));
            drop(gate.refuse(Problem { code: "more_refusals".into(), message }));
        }
    }

    fn count(&self, code: &str) -> (bool, u64) {
        let mut counts = self.0.lock();
        let was_empty = counts.is_empty();
        let count = counts.entry(code.to_owned()).or_default();
        *count += 1;
        (was_empty, *count)
    }
}
