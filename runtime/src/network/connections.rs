//! Connections, each to an address that was checked. One is used again only by a request that passed the same check.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use ureq::config::{Config, ConfigBuilder};
use ureq::http::{Method, Request, Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::typestate::AgentScope;
use ureq::unversioned::resolver::{ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{ConnectionDetails, Connector, DefaultConnector, NextTimeout, Transport};
use ureq::{Agent, AsSendBody, Body};

use super::message::{HttpError, HttpErrorKind};
use super::{Outgoing, Route, Sender};

const MOST_POOLS: usize = 16;

#[derive(Default)]
pub(super) struct Connections {
    connector: SharedConnector,
    /// Each agent has a pool of its own, and can reach nothing but its route. The latest to be used is first.
    pools: Mutex<VecDeque<(Owner, Agent)>>,
}

#[derive(PartialEq)]
struct Owner {
    tool: String,
    session: String,
    route: Route,
}

/// It reads the system's certificates once, for all agents.
#[derive(Clone, Debug, Default)]
struct SharedConnector(Arc<DefaultConnector>);

/// Connecting failed, or the TLS handshake did, so nothing of the request has left.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.message)]
struct Unconnected(HttpError);

/// What every HTTP client of ours starts from: the system's certificates, and no redirects.
pub(crate) fn client_settings() -> ConfigBuilder<AgentScope> {
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    Agent::config_builder()
        .tls_config(tls.build())
        .http_status_as_error(false)
        .max_redirects(0)
        .user_agent(concat!("paperclip/", env!("CARGO_PKG_VERSION")))
}

impl Connections {
    /// Returns with the response's head. The deadline holds for its body too.
    pub(super) fn send(
        &self,
        request: Outgoing,
        route: Route,
        sender: &Sender,
    ) -> Result<Response<Body>, HttpError> {
        let agent = self.agent(Owner { tool: sender.tool.clone(), session: sender.session.clone(), route });
        let Outgoing { method, uri, headers, body, .. } = request;
        let has_body = !body.is_empty() || [Method::POST, Method::PUT, Method::PATCH].contains(&method);
        // A part of a compressed body could not be decompressed.
        let encoding = if headers.contains_key("range") { "identity" } else { "gzip" };
        let mut head = Request::new(());
        (*head.method_mut(), *head.uri_mut(), *head.headers_mut()) = (method, uri, headers);
        match has_body {
            true => run(&agent, head.map(|()| &*body), encoding, sender.deadline),
            false => run(&agent, head, encoding, sender.deadline),
        }
    }

    fn agent(&self, owner: Owner) -> Agent {
        let mut pools = self.pools.lock();
        let known = pools.iter().position(|(other, _)| *other == owner).and_then(|index| pools.remove(index));
        let agent = known.map(|(_, agent)| agent).unwrap_or_else(|| {
            // A proxy would resolve the name again, and see the secrets of a request to this machine.
            let settings = client_settings().proxy(None).allow_non_standard_methods(true);
            Agent::with_parts(settings.build(), self.connector.clone(), owner.route.clone())
        });
        pools.push_front((owner, agent.clone()));
        pools.truncate(MOST_POOLS);
        agent
    }
}

fn run(
    agent: &Agent,
    request: Request<impl AsSendBody>,
    encoding: &str,
    deadline: Instant,
) -> Result<Response<Body>, HttpError> {
    let left = deadline.saturating_duration_since(Instant::now());
    let request = agent.configure_request(request).timeout_global(Some(left)).accept_encoding(encoding);
    agent.run(request.build()).map_err(failure)
}

/// Only what fails before there is a connection is known not to have arrived.
pub(super) fn failure(error: ureq::Error) -> HttpError {
    match error {
        ureq::Error::Other(ref cause) if let Some(Unconnected(error)) = cause.downcast_ref() => error.clone(),
        ureq::Error::Timeout(_) => HttpErrorKind::Timeout.because("The server did not answer in time."),
        ureq::Error::Io(cause) => {
            HttpErrorKind::BadResponse.because(format!("No whole response could be read: {cause}."))
        }
        cause => HttpErrorKind::BadResponse.because(format!("The request failed: {cause}.")),
    }
}

fn unconnected(error: ureq::Error) -> ureq::Error {
    let tls = |cause: &rustls::Error| match cause {
        rustls::Error::InvalidCertificate(_) => format!("The server cannot be trusted: {cause}."),
        rustls::Error::InvalidMessage(_) => "The server did not answer in TLS. Check the port.".into(),
        _ => format!("TLS failed: {cause}."),
    };
    let unreached = |why: &dyn std::fmt::Display| {
        HttpErrorKind::NoConnection.because(format!("The server cannot be reached: {why}."))
    };
    ureq::Error::Other(Box::new(Unconnected(match &error {
        ureq::Error::Rustls(cause) => HttpErrorKind::Tls.because(tls(cause)),
        ureq::Error::Io(cause) => match cause.get_ref().and_then(|it| it.downcast_ref()) {
            Some(cause) => HttpErrorKind::Tls.because(tls(cause)),
            None => unreached(&cause.kind()),
        },
        ureq::Error::Timeout(_) => unreached(&"no connection was made in time"),
        cause => unreached(cause),
    })))
}

impl Resolver for Route {
    fn resolve(&self, _: &Uri, _: &Config, _: NextTimeout) -> Result<ResolvedSocketAddrs, ureq::Error> {
        let mut addresses = self.empty();
        self.addresses().iter().for_each(|address| addresses.push(*address));
        Ok(addresses)
    }
}

impl Connector for SharedConnector {
    type Out = Box<dyn Transport>;

    fn connect(&self, details: &ConnectionDetails, _: Option<()>) -> Result<Option<Self::Out>, ureq::Error> {
        // For a request with a time limit of its own, ureq would read the certificates anew.
        let details = ConnectionDetails {
            request_level: false,
            addrs: details.addrs.clone(),
            current_time: Arc::clone(&details.current_time),
            run_connector: Arc::clone(&details.run_connector),
            register_shutdown: Arc::clone(&details.register_shutdown),
            ..*details
        };
        self.0.connect(&details, None).map_err(unconnected)
    }
}
