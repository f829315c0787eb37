//! Sends one checked request: to addresses that were checked, with the operator's secrets, within bounds.
//!
//! Nothing here knows the policy. `gate/requests.rs` judges a tool's requests, and follows their redirects.

pub(crate) mod address;
mod connections;
pub(crate) mod message;
mod outgoing;
mod own;
mod response;
mod route;
mod scrub;
mod secrets;

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use self::connections::Connections;
pub(crate) use self::connections::client_settings;
use self::message::{HttpError, HttpErrorKind, HttpResponse};
pub(crate) use self::outgoing::Outgoing;
pub use self::own::own_client;
pub(crate) use self::own::own_url;
pub(crate) use self::route::{Addresses, Route};
use self::secrets::Secrets;
pub(crate) use self::secrets::{Secret, SecretSource};
use crate::sandbox::threads::Keeper;

/// Clones share their connections and secrets. Any thread may use one, whether or not it is under Landlock.
#[derive(Clone)]
pub(crate) struct Network(Arc<Shared>);

struct Shared {
    keeper: Keeper,
    secrets: Secrets,
    connections: OnceLock<Connections>,
}

/// Who sends a request, and within what bounds.
#[derive(Clone)]
pub(crate) struct Sender {
    /// Chooses among the secrets.
    pub(crate) tool: String,
    /// A connection is never used by another tool or session.
    pub(crate) session: String,
    pub(crate) deadline: Instant,
    /// Bytes in the response's body, once it is decompressed.
    pub(crate) largest_body: u64,
}

impl Network {
    pub(crate) fn new(keeper: Keeper, secrets: Vec<Secret>) -> Self {
        Self(Arc::new(Shared { keeper, secrets: Secrets::new(secrets), connections: OnceLock::new() }))
    }

    /// The names of the secrets that [`send`](Self::send) would add.
    pub(crate) fn secrets_for(&self, request: &Outgoing, tool: &str) -> Vec<String> {
        self.0.secrets.names_for(request, tool)
    }

    /// Looks the host up, once. That tells its name to others, so judge the request first.
    pub(crate) fn resolve(&self, request: &Outgoing, deadline: Instant) -> Result<Addresses, HttpError> {
        let url = request.url().clone();
        self.unconfined(move || Addresses::of(&url, |name| route::look_up(name, deadline)))
    }

    /// Follows no redirect. The body is read until it ends, or `is_enough` says so of what has come.
    pub(crate) fn send(
        &self,
        request: Outgoing,
        route: Route,
        sender: Sender,
        is_enough: impl FnMut(&[u8]) -> bool + Send + 'static,
    ) -> Result<HttpResponse, HttpError> {
        let shared = Arc::clone(&self.0);
        self.unconfined(move || {
            let url = request.url().to_string();
            let (request, scrubber) = shared.secrets.add_to(request, &sender)?;
            let response = shared.connections.get_or_init(Connections::default).send(request, route, &sender);
            let response = response.and_then(|it| response::read(it, url, sender.largest_body, is_enough));
            scrubber.clean(response, sender.largest_body)
        })
    }

    /// Under Landlock, neither the resolver's settings nor the certificates nor a secret could be read.
    fn unconfined<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> Result<T, HttpError> + Send + 'static,
    ) -> Result<T, HttpError> {
        self.0.keeper.unconfined(job).map_err(|why| HttpErrorKind::Unavailable.because(why.to_string()))?
    }
}
