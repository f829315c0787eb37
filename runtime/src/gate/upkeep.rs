//! Publishes and prunes the log on their schedule, from a thread that no call waits for.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use paperclip_audit::Log;

use super::Gate;
use crate::error::Error;
use crate::state::{Delivery, Schedule, State, Urgency};

const SHORTEST_WAIT: Duration = Duration::from_millis(50);
const LONGEST_WAIT: Duration = Duration::from_secs(15);

/// News of the log's upkeep, for the operator. No call is affected, and the same news is not told twice in a row.
#[derive(Debug)]
#[non_exhaustive]
pub enum Upkeep {
    /// A destination did not take a checkpoint, or took one again.
    Delivery(Delivery),
    /// Nothing could be published.
    NotPublished(Error),
    /// Old records could not be dropped.
    NotPruned(Error),
}

pub(super) type Listener = Box<dyn Fn(&Upkeep) + Send>;

type TakeTurn = fn(&State) -> Result<Option<Schedule>, Error>;

/// Dropping it waits for a last round, which is skipped if another process is at work.
pub(super) struct UpkeepThread {
    /// Each asks for a round now, and is dropped when that is over.
    requests: Option<Sender<Sender<()>>>,
    thread: Option<JoinHandle<()>>,
}

struct Rounds {
    state: State,
    log: Arc<Log>,
    listener: Option<Listener>,
    /// What was last told of each subject.
    told: HashMap<String, String>,
}

impl Gate {
    /// Publishes whatever is new without waiting until it is due, as a server should when it shuts down.
    ///
    /// Dropping a gate does this too if it was open for a whole interval, and otherwise publishes only if that is due.
    pub fn publish_news(&self) {
        if let Some(requests) = self.0.upkeep.as_ref().and_then(|upkeep| upkeep.requests.as_ref()) {
            let (request, over) = mpsc::channel();
            let _ = requests.send(request);
            let _ = over.recv();
        }
    }
}

impl UpkeepThread {
    /// Starts nothing unless the configuration publishes or prunes.
    pub(super) fn start(
        state: &State,
        log: &Arc<Log>,
        listener: Option<Listener>,
    ) -> Result<Option<Self>, Error> {
        let every = state.publishing_interval();
        let Some(shortest) = every.into_iter().chain(state.pruning_interval()).min() else { return Ok(None) };
        let wait = (shortest / 4).clamp(SHORTEST_WAIT, LONGEST_WAIT);
        let mut rounds =
            Rounds { state: state.clone(), log: Arc::clone(log), listener, told: HashMap::new() };
        let ((requests, requested), started) = (mpsc::channel(), Instant::now());
        let body = move || {
            loop {
                match requested.recv_timeout(wait) {
                    Err(RecvTimeoutError::Timeout) => rounds.run(State::schedule_if_free, Urgency::WhenDue),
                    Ok(_request) => rounds.run_last(|state| state.schedule().map(Some), Urgency::WhenNew),
                    Err(RecvTimeoutError::Disconnected) => break,
                }
            }
            let lived_long = every.is_some_and(|every| started.elapsed() >= every);
            rounds.run_last(
                State::schedule_if_free,
                if lived_long { Urgency::WhenNew } else { Urgency::WhenDue },
            );
        };
        let thread = std::thread::Builder::new().name("paperclip-upkeep".into()).spawn(body);
        let thread = thread.map_err(|cause| Error::Sandbox(format!("cannot start a thread: {cause}")))?;
        Ok(Some(Self { requests: Some(requests), thread: Some(thread) }))
    }
}

impl Drop for UpkeepThread {
    fn drop(&mut self) {
        self.requests = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Rounds {
    fn run_last(&mut self, take_turn: TakeTurn, urgency: Urgency) {
        // A log that has stopped still has a last checkpoint to publish.
        let _ = self.log.checkpoint();
        self.run(take_turn, urgency);
    }

    fn run(&mut self, take_turn: TakeTurn, urgency: Urgency) {
        let mut schedule = match take_turn(&self.state) {
            Ok(Some(schedule)) => schedule,
            Ok(None) => return,
            Err(error) if self.state.publishing_interval().is_some() => {
                return self.tell(Upkeep::NotPublished(error));
            }
            Err(error) => return self.tell(Upkeep::NotPruned(error)),
        };
        let pruned = self.state.prune_if_due(&mut schedule, &self.log);
        let published = self.state.publish_round(&mut schedule, Some(&self.log), urgency);
        drop(schedule);

        if let Err(error) = pruned {
            self.tell(Upkeep::NotPruned(error));
        }
        match published {
            Ok(published) => {
                let deliveries = published.into_iter().flat_map(|published| published.deliveries);
                let news = deliveries.filter(|delivery| delivery.error.is_some() || delivery.recovered);
                news.for_each(|delivery| self.tell(Upkeep::Delivery(delivery)));
            }
            Err(error) => self.tell(Upkeep::NotPublished(error)),
        }
    }

    fn tell(&mut self, news: Upkeep) {
        let (subject, text) = match &news {
            Upkeep::Delivery(delivery) => (delivery.to.as_str(), delivery.error.clone().unwrap_or_default()),
            Upkeep::NotPublished(error) => ("publishing", error.to_string()),
            Upkeep::NotPruned(error) => ("pruning", error.to_string()),
        };
        if self.told.insert(subject.to_owned(), text.clone()) != Some(text) {
            self.listener.iter().for_each(|listener| listener(&news));
        }
    }
}
