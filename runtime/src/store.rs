//! What must outlive a process and be shared between several: sessions' histories, approvals, undo data and the
//! responses that retries get.
//!
//! A store holds ids, times and sealed bytes. It never sees a path, an argument or a file.

mod sealing;
mod sqlite;

use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;
pub(crate) use sealing::Slot;
pub(crate) use sqlite::Sqlite;

use crate::error::Error;

pub(crate) type Sealed = Vec<u8>;
/// From what is stored, if anything, to what replaces it, if anything.
pub(crate) type Update<'a> = &'a mut dyn FnMut(Option<Sealed>) -> Result<Option<Sealed>, Error>;

/// One project's part of a database. Each method is atomic, among threads and processes alike.
///
/// What a method has stored survives the process at once, and a power cut after [`sync`](Self::sync).
pub(crate) trait Store: Send + Sync {
    fn sync(&self) -> Result<(), Error>;

    /// Nobody else can update that history meanwhile. `policy` tells the live one's from a shadow's.
    fn update_history(&self, session: &str, policy: &str, update: Update) -> Result<(), Error>;

    fn hold(&self, waiting: &Waiting, summary: &[u8], held: &[u8]) -> Result<(), Error>;
    /// Those with no answer that have not expired, oldest first.
    fn waiting(&self, now: Timestamp) -> Result<Vec<Waiting>, Error>;
    fn approval(&self, id: &str) -> Result<Option<StoredApproval>, Error>;
    fn is_answered(&self, id: &str) -> Result<bool, Error>;
    /// Gives the held call to the one caller that is first to answer in time.
    fn claim(&self, id: &str, answer: &[u8], now: Timestamp) -> Result<Option<Sealed>, Error>;
    fn conclude(&self, id: &str, outcome: &[u8]) -> Result<(), Error>;
    /// Removes that very outcome, for the one caller that is first to ask before the approval expires.
    fn take_outcome(&self, id: &str, outcome: &[u8], now: Timestamp) -> Result<bool, Error>;
    /// Drops the held calls that have expired, and all of the approvals that did so before `forget`.
    fn sweep_approvals(&self, now: Timestamp, forget: Timestamp) -> Result<(), Error>;

    /// The oldest waiting approval that is due to be announced, and how often that has been tried. It is next due `then`.
    fn take_announcement(&self, now: Timestamp, then: Timestamp) -> Result<Option<(String, u32)>, Error>;
    /// With no time, it never is.
    fn announce_again(&self, id: &str, due: Option<Timestamp>) -> Result<(), Error>;

    /// Keeps `request` from now to the end of `life`, unless its key is taken, or its caller has `most` already.
    fn begin_request(
        &self,
        key: &RequestKey,
        request: &KeyedRequest,
        life: Range<Timestamp>,
        most: u32,
    ) -> Result<Begun, Error>;
    /// Drops the caller's oldest responses, and never their keys, to stay within `most_bytes`.
    fn end_request(&self, key: &RequestKey, response: Option<&[u8]>, most_bytes: u32) -> Result<(), Error>;
    fn forget_request(&self, key: &RequestKey) -> Result<(), Error>;

    /// Drops the oldest to stay within the limits.
    fn keep_undo(&self, kept: &Kept, data: &[u8], limits: UndoLimits) -> Result<(), Error>;
    /// Newest first.
    fn kept(&self, now: Timestamp) -> Result<Vec<Kept>, Error>;
    fn undo_data(&self, place: i64) -> Result<Option<Sealed>, Error>;
    fn drop_undo(&self, call: &str) -> Result<(), Error>;

    /// Drops all that is stored of a session, under any project.
    fn forget_session(&self, session: &str) -> Result<(), Error>;
}

pub(crate) struct Waiting {
    pub(crate) id: String,
    pub(crate) session: String,
    /// A keyed hash of the call and of what it would do.
    pub(crate) fingerprint: String,
    pub(crate) size: u64,
    pub(crate) expires: Timestamp,
}

pub(crate) struct StoredApproval {
    pub(crate) session: String,
    pub(crate) summary: Sealed,
    pub(crate) answer: Option<Sealed>,
    pub(crate) outcome: Option<Sealed>,
}

/// An idempotency key. Both parts are hashes, and `caller` covers the project too.
pub(crate) struct RequestKey {
    pub(crate) caller: String,
    pub(crate) key: String,
}

pub(crate) struct KeyedRequest {
    pub(crate) session: String,
    /// A keyed hash of the request.
    pub(crate) fingerprint: String,
    /// Names the attempt to carry it out, until that has ended.
    pub(crate) attempt: Option<String>,
    pub(crate) response: Option<Sealed>,
}

pub(crate) enum Begun {
    Now,
    Earlier(KeyedRequest),
    Full,
}

/// A call whose undo data is stored.
pub(crate) struct Kept {
    /// The store's own key for the data, which it ignores in a new one.
    pub(crate) place: i64,
    pub(crate) call: String,
    pub(crate) session: String,
    pub(crate) applied: Timestamp,
}

#[derive(Clone, Copy)]
pub(crate) struct UndoLimits {
    pub(crate) age: Duration,
    pub(crate) bytes: u64,
}
