//! Idempotency keys: a request that is sent again gets its first response, and never runs twice.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use serde_bytes::{ByteBuf, Bytes};

use super::Session;
use crate::error::{Error, Problem};
use crate::files::disk::present;
use crate::store::{Begun, KeyedRequest, RequestKey, Slot, Store};
use crate::{digest, private_folder};

const KEPT_FOR: Duration = Duration::from_secs(24 * 60 * 60);
const MOST_KEYS_OF_A_CALLER: u32 = 100_000;
const MOST_BYTES_OF_A_CALLER: u32 = 64 << 20;
const LARGEST_RESPONSE: usize = 16 << 20;

/// What to do with a request that has an idempotency key.
#[must_use]
pub enum Once {
    /// Carry it out. The key is on disk already.
    First(Attempt),
    /// Answer with this status and body, as the first time.
    Again(u16, Vec<u8>),
}

/// The right to carry a request out. If it is only dropped, a retry is told that the outcome is unknown.
#[must_use]
pub struct Attempt {
    session: Session,
    key: RequestKey,
    _running: Running,
}

/// A locked file, by which every process can tell a request that is running from one whose process has died.
struct Running {
    path: PathBuf,
    _lock: File,
}

impl Session {
    /// Takes up an idempotency key of this caller's. `request` is all that makes it the request that it is.
    ///
    /// It is refused with `key_reused`, `key_in_use`, `outcome_unknown`, `response_not_kept` or `too_many_keys`.
    pub fn once(&self, key: &str, request: &[&[u8]]) -> Result<Once, Error> {
        let identity = self.current_identity()?;
        let caller =
            digest::sha256_of_all([self.0.core.state.project(), identity.subject()].map(str::as_bytes));
        let key = RequestKey { key: digest::sha256_of_all([&caller, key].map(str::as_bytes)), caller };
        // With the scopes, so that a narrower token cannot read what a wider one was told.
        let mut scopes: Vec<_> = identity.scopes().collect();
        scopes.sort_unstable();
        let whole = digest::sha256_of_all(request.iter().copied().chain([scopes.join(" ").as_bytes()]));
        let (session, fingerprint) = (self.clone(), self.0.author.keys().hash_content(whole.as_bytes()));
        self.0.core.unconfined(move |core| session.begin(core.store()?, key, fingerprint))
    }

    fn begin(&self, store: &dyn Store, key: RequestKey, fingerprint: String) -> Result<Once, Error> {
        let (folder, attempt) = (self.0.core.state.folder().join("running"), digest::random_name()?);
        let running = Running::start(&folder, &attempt)?;
        let request =
            KeyedRequest { session: self.id(), fingerprint, attempt: Some(attempt), response: None };
        let (refused, mut is_dead) = (|code, why: &str| Err(Error::Refused(Problem::new(code, why))), false);
        loop {
            let now = Timestamp::now();
            let earlier =
                match store.begin_request(&key, &request, now..now + KEPT_FOR, MOST_KEYS_OF_A_CALLER)? {
                    Begun::Now => {
                        store.sync()?;
                        return Ok(Once::First(Attempt { session: self.clone(), key, _running: running }));
                    }
                    Begun::Full => {
                        return refused("too_many_keys", "This caller has used too many keys today.");
                    }
                    Begun::Earlier(earlier) => earlier,
                };
            return match earlier {
                KeyedRequest { fingerprint, .. } if fingerprint != request.fingerprint => refused(
                    "key_reused",
                    "This key was used for another request, or with another session or other scopes. Use a new one.",
                ),
                KeyedRequest { response: Some(sealed), .. } => {
                    let (status, body): (u16, ByteBuf) = self.slot(&key).open_packed(sealed)?;
                    Ok(Once::Again(status, body.into_vec()))
                }
                KeyedRequest { attempt: None, .. } => refused(
                    "response_not_kept",
                    "The request with this key was carried out, but there was no room to keep its response.",
                ),
                KeyedRequest { attempt: Some(attempt), .. } if Running::is_on(&folder.join(&attempt))? => {
                    refused("key_in_use", "The request with this key is still running. Try again shortly.")
                }
                // It may have ended well since it was read.
                _ if !std::mem::replace(&mut is_dead, true) => continue,
                _ => refused(
                    "outcome_unknown",
                    "The request with this key was interrupted, and is not run again. Check what it did before you go on.",
                ),
            };
        }
    }

    fn slot(&self, key: &RequestKey) -> Slot<'_> {
        Slot::new(self.0.author.keys(), "response", &key.key)
    }
}

impl Attempt {
    /// Keeps the response for retries. Do this before sending it.
    pub fn finish(self, status: u16, body: &[u8]) -> Result<(), Error> {
        let seal = || self.session.slot(&self.key).seal_packed(&(status, Bytes::new(body)));
        let sealed = (body.len() <= LARGEST_RESPONSE).then(seal).transpose()?;
        self.session.0.core.store()?.end_request(&self.key, sealed.as_deref(), MOST_BYTES_OF_A_CALLER)
    }

    /// Frees the key. It is only for a request of which nothing has run.
    pub fn give_up(self) -> Result<(), Error> {
        self.session.0.core.store()?.forget_request(&self.key)
    }
}

impl Running {
    fn start(folder: &Path, attempt: &str) -> Result<Self, Error> {
        let path = folder.join(attempt);
        let file = private_folder::create(folder).and_then(|()| File::create_new(&path));
        let _lock = file.and_then(|file| file.lock().map(|()| file)).map_err(Error::io("lock", &path))?;
        Ok(Self { path, _lock })
    }

    /// Clears away the file of one that is not.
    fn is_on(path: &Path) -> Result<bool, Error> {
        let Some(file) = present(File::open(path)).map_err(Error::io("open", path))? else {
            return Ok(false);
        };
        let is_on = file.try_lock_shared().is_err();
        if !is_on {
            let _ = std::fs::remove_file(path);
        }
        Ok(is_on)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}
