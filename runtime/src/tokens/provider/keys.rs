//! A provider's current keys. One thread fetches them, so a caller never waits on the provider, or on another caller.

use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use jsonwebtoken::{Algorithm, AlgorithmFamily};
use parking_lot::Mutex;
use url::Url;

use super::ProviderSettings;
use super::jwks::{self, Key};
use crate::error::Problem;
use crate::tokens::{KEYS_PENDING, refused, wrong_algorithm};

/// Anyone can make up a `kid`, so those bring a fetch no more often than this. It is the pause after a failure too.
const PAUSE: Duration = Duration::from_secs(5);
/// Each costs a signature check, for a token that names none.
const MOST_KEYS_TRIED: usize = 4;

#[derive(Debug)]
pub(crate) enum KeySource {
    File(PathBuf),
    Url(Url),
    /// The issuer.
    Discovery(Url),
}

pub(super) struct Keys {
    settings: Arc<ProviderSettings>,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    keys: Vec<Key>,
    fetched: Option<Instant>,
    /// Why the last fetch failed, if it did.
    fault: Option<String>,
    /// Whether a token is waiting for the fetch that it brought.
    is_awaited: bool,
    /// When the last such fetch ended.
    answered: Option<Instant>,
    /// Wakes the thread, which starts with the first token and ends when this is dropped.
    wake: Option<Sender<()>>,
}

impl Keys {
    pub(super) fn new(settings: Arc<ProviderSettings>) -> Arc<Self> {
        Arc::new(Self { settings, known: Mutex::default() })
    }

    /// The keys that may have signed a token with this header. Call it outside Landlock.
    pub(super) fn fitting(
        self: &Arc<Self>,
        id: Option<&str>,
        algorithm: Algorithm,
    ) -> Result<Vec<Key>, Problem> {
        if algorithm.family() == AlgorithmFamily::Hmac {
            return Err(wrong_algorithm());
        }
        let mut known = self.known.lock();
        let is_named = |key: &&Key| id.is_none() || key.id.as_deref() == id;
        if self.are_fresh(&known) && known.keys.iter().any(|key| is_named(&key)) {
            let fitting =
                known.keys.iter().filter(is_named).filter(|key| key.algorithms.contains(&algorithm));
            let fitting: Vec<_> = fitting.take(MOST_KEYS_TRIED).cloned().collect();
            return if fitting.is_empty() { Err(wrong_algorithm()) } else { Ok(fitting) };
        }
        if !known.is_awaited && known.answered.is_none_or(|time| time.elapsed() >= PAUSE) {
            self.ask(&mut known);
        }
        Err(match known.is_awaited {
            true => Problem::new(KEYS_PENDING, "The identity provider's keys are being fetched. Try again."),
            false if known.fault.is_some() => self.unavailable(&known),
            false => unlisted(),
        })
    }

    pub(super) fn check_listed(&self, fingerprint: &str) -> Result<(), Problem> {
        let known = self.known.lock();
        if !self.are_fresh(&known) {
            return Err(self.unavailable(&known));
        }
        if known.keys.iter().any(|key| key.fingerprint == fingerprint) { Ok(()) } else { Err(unlisted()) }
    }

    fn are_fresh(&self, known: &Known) -> bool {
        known.fetched.is_some_and(|time| time.elapsed() < self.settings.refresh + self.settings.grace)
    }

    fn ask(self: &Arc<Self>, known: &mut Known) {
        known.is_awaited = known.wake.as_ref().is_some_and(|wake| wake.send(()).is_ok());
        if known.is_awaited {
            return;
        }
        let (keys, (wake, woken)) = (Arc::downgrade(self), mpsc::channel());
        let thread = std::thread::Builder::new().name("paperclip-jwks".into());
        match thread.spawn(move || keep_fresh(&keys, &woken)) {
            Ok(_) => (known.wake, known.is_awaited) = (Some(wake), true),
            Err(cause) => known.fault = Some(format!("no thread can be started ({cause})")),
        }
    }

    /// Gives the time until the next.
    fn fetch(&self, was_asked: bool) -> Duration {
        let ProviderSettings { name, keys, issuer, refresh, .. } = &*self.settings;
        let loaded = jwks::load(keys, issuer);
        let mut known = self.known.lock();
        if was_asked {
            // The first keys are no answer to an unknown `kid`, so they leave the next one its turn.
            let is_first = known.fetched.is_none() && loaded.is_ok();
            (known.is_awaited, known.answered) = (false, (!is_first).then(Instant::now));
        }
        match loaded {
            Ok(keys) => {
                (known.keys, known.fetched, known.fault) = (keys, Some(Instant::now()), None);
                *refresh
            }
            Err(why) => {
                let is_news = known.fault.replace(why.clone()).is_none();
                drop(known);
                if is_news {
                    tracing::warn!(provider = name, why, "cannot get an identity provider's keys");
                }
                PAUSE.min(*refresh)
            }
        }
    }

    fn unavailable(&self, known: &Known) -> Problem {
        let (name, why) = (&self.settings.name, known.fault.as_deref().unwrap_or("it has not answered yet"));
        let why =
            format!("The token cannot be checked without the keys of `{name}`, and {why}. Try again later.");
        Problem::new("provider_unavailable", why)
    }
}

fn keep_fresh(keys: &Weak<Keys>, woken: &Receiver<()>) {
    let mut was_asked = true;
    while let Some(pause) = keys.upgrade().map(|keys| keys.fetch(was_asked)) {
        was_asked = match woken.recv_timeout(pause) {
            Ok(()) => true,
            Err(RecvTimeoutError::Timeout) => false,
            Err(RecvTimeoutError::Disconnected) => return,
        };
    }
}

fn unlisted() -> Problem {
    refused("token_unknown_key", "was signed with a key that its provider does not list")
}
