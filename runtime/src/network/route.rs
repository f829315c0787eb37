//! Where a request would go: the addresses of its host, and the proof that each has been checked.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::sync::mpsc;
use std::time::Instant;

use url::{Host, Url};

use super::address;
use super::message::{HttpError, HttpErrorKind};
use crate::error::quoted;

/// As many as ureq takes.
const MOST_ADDRESSES: usize = 16;

/// What a host resolved to, unchecked.
pub(crate) struct Addresses(Vec<SocketAddr>);

/// The only addresses that a request is sent to. Only [`Addresses::check`] makes one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Route(Vec<SocketAddr>);

impl Addresses {
    /// Those of a host that is an address itself, or `localhost`, which no resolver is asked about.
    pub(crate) fn without_lookup(url: &Url) -> Option<Self> {
        let addresses = match url.host()? {
            Host::Ipv4(address) => vec![address.into()],
            Host::Ipv6(address) => vec![address.into()],
            Host::Domain(name) if last_label(name) == "localhost" => {
                vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]
            }
            Host::Domain(_) => return None,
        };
        Some(Self::at_port_of(url, addresses))
    }

    pub(super) fn of(
        url: &Url,
        look_up: impl FnOnce(&str) -> io::Result<Vec<IpAddr>>,
    ) -> Result<Self, HttpError> {
        if let Some(addresses) = Self::without_lookup(url) {
            return Ok(addresses);
        }
        let name = url.host_str().unwrap_or_default();
        let not_found = |why: &dyn std::fmt::Display| {
            HttpErrorKind::NameNotFound.because(format!("The host {} was not found: {why}.", quoted(name)))
        };
        // RFC 6761 keeps these from resolvers, so that examples and tests can name hosts safely.
        if last_label(name) == "invalid" {
            return Err(not_found(&"no name under `.invalid` exists"));
        }
        match look_up(name).map_err(|why| not_found(&why))? {
            addresses if addresses.is_empty() => Err(not_found(&"it has no address")),
            addresses => Ok(Self::at_port_of(url, addresses)),
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = IpAddr> {
        self.0.iter().map(SocketAddr::ip)
    }

    /// Fails with the kind of the first address that is not public, and that the operator has not named either.
    pub(crate) fn check(self, is_named: impl Fn(IpAddr) -> bool) -> Result<Route, &'static str> {
        let refused = self.iter().find_map(|ip| address::special(ip).filter(|_| !is_named(ip)));
        refused.map_or(Ok(Route(self.0)), Err)
    }

    pub(crate) fn at_port_of(url: &Url, addresses: Vec<IpAddr>) -> Self {
        let port = url.port_or_known_default().unwrap_or_default();
        Self(addresses.into_iter().take(MOST_ADDRESSES).map(|ip| SocketAddr::new(ip, port)).collect())
    }
}

impl Route {
    pub(super) fn addresses(&self) -> &[SocketAddr] {
        &self.0
    }
}

/// Whether a URL's host is this machine, whatever a resolver might say.
pub(super) fn is_loopback(url: &Url) -> bool {
    Addresses::without_lookup(url).is_some_and(|addresses| addresses.iter().all(|ip| ip.is_loopback()))
}

fn last_label(name: &str) -> &str {
    name.trim_end_matches('.').rsplit('.').next().unwrap_or_default()
}

/// The system's resolver cannot be interrupted, so at the deadline it is left to finish on its own thread.
pub(super) fn look_up(name: &str, deadline: Instant) -> io::Result<Vec<IpAddr>> {
    let (name, (sender, found)) = (name.to_owned(), mpsc::channel());
    let ask = move || drop(sender.send((name, 0).to_socket_addrs()));
    std::thread::Builder::new().name("paperclip-lookup".into()).spawn(ask)?;
    let found = found.recv_timeout(deadline.saturating_duration_since(Instant::now()));
    Ok(found.map_err(|_| io::ErrorKind::TimedOut)??.map(|address| address.ip()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `answers` is what the resolver says, and `named` the address that a rule names.
    fn route(url: &str, answers: &[&str], named: &str) -> Result<Vec<String>, &'static str> {
        let resolver = |_: &str| {
            assert!(!answers.is_empty(), "{url} was looked up");
            Ok(answers.iter().map(|answer| answer.parse().unwrap()).collect())
        };
        let route =
            Addresses::of(&url.parse().unwrap(), resolver).unwrap().check(|ip| ip.to_string() == named);
        route.map(|route| route.0.iter().map(SocketAddr::to_string).collect())
    }

    #[test]
    fn a_name_is_refused_if_any_of_its_addresses_is() {
        assert_eq!(route("https://a.test", &["8.8.8.8"], "").unwrap(), ["8.8.8.8:443"]);
        assert_eq!(route("https://a.test", &["8.8.8.8", "10.0.0.1"], ""), Err("a private address"));
        assert_eq!(route("https://a.test", &["::ffff:127.0.0.1"], ""), Err("a loopback address"));
        assert_eq!(
            route("http://a.test", &["169.254.169.254"], "10.0.0.1"),
            Err("a cloud's metadata address")
        );
        assert_eq!(route("http://a.test:81", &["10.0.0.1"], "10.0.0.1").unwrap(), ["10.0.0.1:81"]);
    }

    #[test]
    fn a_name_under_invalid_is_not_looked_up() {
        for url in ["https://a.invalid", "https://*.a.INVALID./"] {
            let found = Addresses::of(&url.parse().unwrap(), |name| panic!("{name} was looked up"));
            assert!(found.is_err_and(|error| error.kind == HttpErrorKind::NameNotFound));
        }
    }

    #[test]
    fn no_spelling_of_this_machine_passes_or_is_looked_up() {
        for host in "127.1 0x7f.1 2130706433 0177.0.0.1 127.0.0.1. ①②⑦.0.0.1 0 [::1] [::ffff:7f00:1] \
            localhost LOCALHOST. a.localhost"
            .split(' ')
        {
            assert!(route(&format!("http://{host}/"), &[], "").is_err(), "{host}");
        }
    }
}
