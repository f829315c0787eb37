//! Announcing pending approvals, as Standard Webhooks specifies. It works from the store, apart from every call.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;
use url::Url;

use super::HeldCall;
use crate::error::Error;
use crate::network::{SecretSource, own_client, own_url};
use crate::state::State;
use crate::store::Store;

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// The seconds from each attempt to the next. After the last of these comes the last attempt.
const PAUSES: [u64; 6] = [2, 10, 60, 5 * 60, 15 * 60, 30 * 60];
/// What is left makes no mention, link, tag or code span in a chat tool.
const NOT_PLAIN: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b':');

/// The address and the secret are read for each message, so that a file can be replaced while the server runs.
#[derive(Clone)]
pub(crate) struct WebhookSettings {
    pub(crate) url: SecretSource,
    pub(crate) secret: SecretSource,
    pub(crate) timeout: Duration,
}

/// Announces pending approvals until it is dropped. See [`Gate::announce_approvals`](crate::Gate::announce_approvals).
#[must_use]
pub struct Announcer {
    _stop: Sender<()>,
}

struct Webhook {
    settings: WebhookSettings,
    state: State,
    store: Box<dyn Store>,
    link_start: String,
}

impl Announcer {
    /// Call it outside Landlock.
    pub(crate) fn start(settings: WebhookSettings, state: State, link_start: String) -> Result<Self, Error> {
        settings
            .url()
            .and(settings.key())
            .map_err(|why| Error::Config(format!("cannot use `approvals.webhook`: {why}")))?;
        let webhook = Webhook { settings, store: state.open_store()?, state, link_start };
        let (_stop, stopped) = mpsc::channel();
        let announce = move || {
            let mut pause = Duration::ZERO;
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                pause = match webhook.announce_next() {
                    Ok(true) => Duration::ZERO,
                    Ok(false) => LOOK_EVERY,
                    Err(error) => {
                        tracing::warn!(why = %error, "cannot look for approvals to announce");
                        LOOK_EVERY * 20
                    }
                };
            }
        };
        let thread = std::thread::Builder::new().name("paperclip-webhook".into()).spawn(announce);
        thread.map_err(|cause| Error::Sandbox(format!("cannot start a thread: {cause}")))?;
        Ok(Self { _stop })
    }
}

impl Webhook {
    /// Says whether one was due.
    fn announce_next(&self) -> Result<bool, Error> {
        let (store, now) = (&*self.store, Timestamp::now());
        // While this attempt lasts, no other process makes one.
        let Some((id, earlier)) = store.take_announcement(now, now + self.settings.timeout + LOOK_EVERY)?
        else {
            return Ok(false);
        };
        let approval = self.state.approval_in(store, &id).map_err(|error| error.to_string());
        let again = match approval.and_then(|approval| self.post(&approval.call)) {
            Ok(200..300) => None,
            outcome => {
                let pause = PAUSES.get(earlier as usize).filter(|_| outcome != Ok(410));
                let why = outcome.map_or_else(|why| why, |status| format!("it answered {status}"));
                tracing::warn!(approval = id, why, gives_up = pause.is_none(), "the webhook failed");
                pause.map(|seconds| Timestamp::now() + Duration::from_secs(*seconds))
            }
        };
        store.announce_again(&id, again).map(|()| true)
    }

    /// Gives the status. The address may be a secret, so no error has it.
    fn post(&self, call: &HeldCall) -> Result<u16, String> {
        let url = self.settings.url()?;
        let (id, time, body) = (format!("msg_{}", call.id), Timestamp::now().as_second(), self.payload(call));
        let signature = hmac::sign(&self.settings.key()?, format!("{id}.{time}.{body}").as_bytes());
        let request = own_client(&url, self.settings.timeout)
            .post(url.as_str())
            .header("content-type", "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", time)
            .header("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(signature)));
        match request.send(body) {
            Ok(response) => Ok(response.status().as_u16()),
            Err(why) => Err(format!("there is no answer ({why})").replace(url.as_str(), "its address")),
        }
    }

    /// Nothing in it is the planner's. A caller may have chosen their own name, and a server its tools'.
    fn payload(&self, call: &HeldCall) -> String {
        let plain = |text: &str| utf8_percent_encode(text, NOT_PLAIN).to_string();
        let (tool, caller, rule) = (plain(&call.tool), plain(&call.caller), call.rule.as_deref().map(plain));
        let (link, expires) = (format!("{}{}", self.link_start, call.id), call.expires);
        let text = format!("A call of `{tool}` by `{caller}` waits for approval until {expires:.0}: {link}");
        let data = json!({"id": call.id, "tool": tool, "caller": caller, "rule": rule, "expires": expires, "link": link});
        json!({"type": "approval.pending", "timestamp": call.created, "data": data, "text": text}).to_string()
    }
}

impl WebhookSettings {
    fn url(&self) -> Result<Url, String> {
        own_url(&self.read("address", &self.url)?).map_err(|why| format!("its address is refused: {why}"))
    }

    fn read(&self, what: &str, source: &SecretSource) -> Result<String, String> {
        let read =
            source.read(Instant::now() + self.timeout).map_err(|why| format!("it has no {what}: {why}"))?;
        Ok(String::from_utf8_lossy(&read).trim_start_matches('\u{feff}').trim().to_owned())
    }

    fn key(&self) -> Result<hmac::Key, String> {
        let read = self.read("secret", &self.secret)?;
        let key = read.strip_prefix("whsec_").and_then(|it| BASE64_STANDARD.decode(it).ok());
        let key = key.filter(|key| (24..=64).contains(&key.len())).ok_or(
            "its secret must be `whsec_` and 24 to 64 bytes in base64. `echo whsec_$(openssl rand -base64 32)` makes one",
        )?;
        Ok(hmac::Key::new(hmac::HMAC_SHA256, &key))
    }
}
