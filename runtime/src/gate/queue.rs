//! The calls that wait for a person, as a server shows and announces them.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use super::Gate;
use crate::approval::webhook::Announcer;
use crate::approval::{Approval, HeldCall};
use crate::error::Error;

const MOST_LISTED: usize = 1000;
const MOST_BYTES_LISTED: u64 = 64 << 20;
const MOST_PATHS_IN_BRIEF: usize = 20;

/// Some of the approvals that can still be given.
#[derive(Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Approvals {
    /// Oldest first.
    pub approvals: Vec<Approval>,
    /// How many more come after those.
    pub more: usize,
}

impl Gate {
    /// Like [`State::approvals`](crate::State::approvals), but at most 1,000 or about 64 MiB, from `skip` on.
    ///
    /// In `brief`, each has no arguments, diffs or bodies, and only its first 20 paths: enough to choose, not to approve.
    pub fn approvals(&self, skip: usize, brief: bool) -> Result<Approvals, Error> {
        self.0.unconfined(move |core| {
            let (store, mut approvals, mut bytes) = (core.store()?, Vec::new(), 0);
            let mut rest = store.waiting(Timestamp::now())?.into_iter().skip(skip);
            while approvals.len() < MOST_LISTED
                && bytes < MOST_BYTES_LISTED
                && let Some(waiting) = rest.next()
            {
                let mut approval = match core.state.approval_in(store, &waiting.id) {
                    // Its session has just been erased.
                    Err(Error::NotFound(_)) => continue,
                    approval => approval?,
                };
                if brief {
                    abridge(&mut approval.call)
                } else {
                    bytes += waiting.size
                }
                approvals.push(approval);
            }
            Ok(Approvals { approvals, more: rest.len() })
        })
    }

    /// Posts each pending approval to `approvals.webhook`, if there is one, whichever process held the call.
    ///
    /// The link in each message is `link_start` and then the approval's id.
    pub fn announce_approvals(&self, link_start: String) -> Result<Option<Announcer>, Error> {
        self.0.unconfined(|core| {
            let start = |settings| Announcer::start(settings, core.state.clone(), link_start);
            core.config.webhook.clone().map(start).transpose()
        })
    }
}

fn abridge(call: &mut HeldCall) {
    (call.args, call.moved_in, call.failure) = (json!({}), Vec::new(), None);
    call.opened.truncate(MOST_PATHS_IN_BRIEF);
    call.changes.truncate(MOST_PATHS_IN_BRIEF);
    call.changes.iter_mut().for_each(|change| change.diff = None);
    call.requests.iter_mut().for_each(|request| request.contents = None);
}
