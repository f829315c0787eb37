//! How much one caller may ask for and have in hand, whichever of its tokens it uses.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use axum::body::Bytes;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use paperclip_runtime::ServeSettings;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::failure::Failure;

/// Of bodies that have been read and answers that have not been sent.
const MOST_BYTES: usize = 1 << 30;
/// JSON of small values takes forty times its size once it is parsed, which for this much is a caller's share.
const MOST_BYTES_BEING_WORKED_ON: u32 = 6 << 20;
/// Even as many of these as a caller can run at once come to little.
const SMALL_BODY: usize = 64 << 10;

/// One caller's part of what all callers share.
pub(super) fn share_of(all: usize) -> usize {
    all.div_ceil(4)
}

pub(super) struct Allowances {
    by_subject: Mutex<HashMap<Arc<str>, Weak<Allowance>>>,
    bytes: Arc<AtomicUsize>,
    rate: NonZeroU32,
    most_requests: usize,
    pub(super) largest_body: usize,
}

pub(super) struct Allowance {
    pub(super) subject: Arc<str>,
    rate: DefaultDirectRateLimiter,
    requests: AtomicUsize,
    most_requests: usize,
    bytes: AtomicUsize,
    everyones_bytes: Arc<AtomicUsize>,
    room_to_parse: Arc<Semaphore>,
}

/// A request that counts against its caller until this is dropped.
pub(super) struct OpenRequest(Arc<Allowance>);

/// Bytes that count against their caller until this is dropped.
pub(super) struct HeldBytes {
    allowance: Arc<Allowance>,
    bytes: usize,
}

impl Allowances {
    pub(super) fn new(settings: &ServeSettings) -> Self {
        Self {
            by_subject: Mutex::default(),
            bytes: Arc::default(),
            rate: NonZeroU32::new(settings.requests_per_second).unwrap_or(NonZeroU32::MIN),
            most_requests: share_of(settings.connections),
            largest_body: settings.body,
        }
    }

    pub(super) fn of(&self, subject: &str) -> Arc<Allowance> {
        let mut all = self.by_subject.lock();
        if let Some(allowance) = all.get(subject).and_then(Weak::upgrade) {
            return allowance;
        }
        if all.len() == all.capacity() {
            all.retain(|_, allowance| allowance.strong_count() > 0);
        }
        let allowance = Arc::new(Allowance {
            subject: subject.into(),
            rate: RateLimiter::direct(Quota::per_second(self.rate)),
            requests: AtomicUsize::new(0),
            most_requests: self.most_requests,
            bytes: AtomicUsize::new(0),
            everyones_bytes: Arc::clone(&self.bytes),
            room_to_parse: Arc::new(Semaphore::new(MOST_BYTES_BEING_WORKED_ON as usize)),
        });
        all.insert(Arc::clone(&allowance.subject), Arc::downgrade(&allowance));
        allowance
    }
}

impl Allowance {
    pub(super) fn open_request(self: &Arc<Self>) -> Result<OpenRequest, Failure> {
        if self.rate.check().is_err() {
            return Err(Failure::slow_down(
                "rate_limit",
                "You have sent too many requests this second. Slow down.",
            ));
        }
        let (others, request) =
            (self.requests.fetch_add(1, Ordering::Relaxed), OpenRequest(Arc::clone(self)));
        if others >= self.most_requests {
            let why = format!("You have {others} requests open. Wait for their answers.");
            return Err(Failure::slow_down("too_many_requests", why));
        }
        Ok(request)
    }

    /// Never fails, since an answer's size is known only once its call has run. [`check_room`](Self::check_room) does.
    pub(super) fn hold(self: &Arc<Self>, bytes: usize) -> HeldBytes {
        let mut held = HeldBytes { allowance: Arc::clone(self), bytes: 0 };
        held.add(bytes);
        held
    }

    /// Waits while this caller's other large bodies are worked on. One that is over the limit by itself goes alone.
    pub(super) async fn room_to_parse(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        let needed = (bytes > SMALL_BODY).then(|| bytes.min(MOST_BYTES_BEING_WORKED_ON as usize) as u32)?;
        Arc::clone(&self.room_to_parse).acquire_many_owned(needed).await.ok()
    }

    pub(super) fn check_room(&self) -> Result<(), Failure> {
        if self.bytes.load(Ordering::Relaxed) > share_of(MOST_BYTES) {
            let why = "Your open requests and unread answers are too large together. Read the answers first.";
            Err(Failure::slow_down("too_many_bytes", why))
        } else if self.everyones_bytes.load(Ordering::Relaxed) > MOST_BYTES {
            Err(Failure::unavailable("overloaded", "The server has no memory for more. Try again shortly."))
        } else {
            Ok(())
        }
    }
}

impl HeldBytes {
    pub(super) fn add(&mut self, bytes: usize) {
        self.bytes += bytes;
        self.allowance.bytes.fetch_add(bytes, Ordering::Relaxed);
        self.allowance.everyones_bytes.fetch_add(bytes, Ordering::Relaxed);
    }
}

/// `bytes`, which keep what is `held` for as long as any part of them is in memory.
pub(super) fn keeping(bytes: impl AsRef<[u8]> + Send + 'static, held: impl Send + 'static) -> Bytes {
    Bytes::from_owner(Keeping { bytes, _held: held })
}

struct Keeping<T, H> {
    bytes: T,
    _held: H,
}

impl<T: AsRef<[u8]>, H> AsRef<[u8]> for Keeping<T, H> {
    fn as_ref(&self) -> &[u8] {
        self.bytes.as_ref()
    }
}

impl Drop for HeldBytes {
    fn drop(&mut self) {
        self.allowance.bytes.fetch_sub(self.bytes, Ordering::Relaxed);
        self.allowance.everyones_bytes.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        self.0.requests.fetch_sub(1, Ordering::Relaxed);
    }
}
