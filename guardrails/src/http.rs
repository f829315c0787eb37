//! The `http` list: entries, and the requests that they cover.
//!
//! Servers differ in what they take a request to mean, so each entry has two [`Reach`]es.

mod containment;
mod host;
mod parse;
mod path;

use std::net::IpAddr;

use ipnet::IpNet;
use serde_saphyr::Spanned;

use crate::{Effect, HttpRequest};
use host::Destination;
pub(crate) use host::HostPattern;
pub(crate) use path::PathPattern;
use path::Readings;

/// A tunnel, in which any method and any path may travel unseen.
const TUNNEL: &str = "CONNECT";

type Test = fn(&Endpoint, &Target, Reach) -> bool;

/// The parts of a request, each of which an entry must cover.
pub(crate) const PARTS: [(&str, Test); 7] = [
    ("host", |entry, target, reach| entry.covers_host(&target.destination, reach)),
    ("address", |entry, target, reach| entry.covers_address(&target.destination, reach)),
    ("scheme", |entry, target, reach| entry.covers_scheme(target.request.url.scheme(), reach)),
    ("port", |entry, target, reach| entry.covers_port(target.request.url, reach)),
    ("method", |entry, target, reach| entry.covers_method(target.request.method, reach)),
    ("path", |entry, target, reach| entry.covers_path(&target.path, reach)),
    ("user name", |_, target, reach| reach == Reach::Wide || !target.request.url.authority().contains('@')),
];

/// How an entry is read. The wide reading covers all that the narrow one does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reach {
    /// What it surely means. A grant is read so, and an exclusion from a restriction.
    Narrow,
    /// All that it may mean. A restriction is read so, and an exclusion from a grant.
    Wide,
}

impl Reach {
    /// How far a rule with this effect has a say.
    pub fn of(effect: Effect) -> Reach {
        if effect == Effect::Allow { Reach::Narrow } else { Reach::Wide }
    }

    pub fn opposite(self) -> Reach {
        match self {
            Reach::Narrow => Reach::Wide,
            Reach::Wide => Reach::Narrow,
        }
    }
}

/// A request, prepared once for all the entries that it meets.
pub(crate) struct Target<'a> {
    request: HttpRequest<'a>,
    destination: Destination,
    path: Readings,
}

impl<'a> Target<'a> {
    /// `resolved` is the address that its host's name led to, once that is known.
    pub fn new(request: &HttpRequest<'a>, resolved: Option<IpAddr>) -> Self {
        let is_tunnel = request.method.eq_ignore_ascii_case(TUNNEL);
        Target {
            request: *request,
            destination: Destination::new(request.url, resolved),
            path: if is_tunnel { Readings::ANY } else { Readings::of(request.url.path()) },
        }
    }
}

/// A list of entries, less its `!` exclusions.
#[derive(Debug, Default)]
pub(crate) struct HttpSet {
    pub included: Vec<Endpoint>,
    pub excluded: Vec<Endpoint>,
}

impl HttpSet {
    pub fn covers(&self, target: &Target, reach: Reach) -> bool {
        self.included.iter().any(|entry| entry.covers(target, reach)) && !self.excludes(target, reach)
    }

    /// Whether an entry that grants the request also names the address that it goes to.
    pub fn names_address(&self, target: &Target) -> bool {
        self.included.iter().any(|entry| entry.covers(target, Reach::Narrow) && entry.names_address(target))
            && !self.excludes(target, Reach::Narrow)
    }

    /// Whether it can grant anything.
    pub fn has_destination(&self) -> bool {
        self.included.iter().any(|entry| !entry.hosts.is_empty() || !entry.addresses.is_empty())
    }

    fn excludes(&self, target: &Target, reach: Reach) -> bool {
        self.excluded.iter().any(|entry| entry.covers(target, reach.opposite()))
    }
}

/// One entry. A list is empty if the entry leaves that part out.
#[derive(Debug)]
pub(crate) struct Endpoint {
    pub written: Spanned<String>,
    pub methods: Vec<&'static str>,
    pub schemes: Vec<&'static str>,
    pub hosts: Vec<HostPattern>,
    /// `None` stands for every port.
    pub ports: Vec<Option<u16>>,
    pub paths: Vec<PathPattern>,
    pub addresses: Vec<IpNet>,
}

impl Endpoint {
    pub fn covers(&self, target: &Target, reach: Reach) -> bool {
        self.miss(target, reach).is_none()
    }

    /// The first part of the request that it does not cover.
    pub fn miss(&self, target: &Target, reach: Reach) -> Option<&'static str> {
        PARTS.iter().find(|(_, covers)| !covers(self, target, reach)).map(|(part, _)| *part)
    }

    fn covers_host(&self, destination: &Destination, reach: Reach) -> bool {
        if self.hosts.is_empty() {
            // Even looking a name up sends it somewhere, so only a `host` grants names.
            return reach == Reach::Wide || (destination.is_literal() && !self.addresses.is_empty());
        }
        self.hosts.iter().any(|host| host.covers(destination, reach))
    }

    /// A name that is yet to be resolved gets the grant and escapes the restriction, until it is judged again.
    fn covers_address(&self, destination: &Destination, reach: Reach) -> bool {
        self.addresses.is_empty()
            || (reach == Reach::Narrow && destination.address().is_none())
            || self.addresses.iter().any(|range| destination.is_in(range, reach))
    }

    fn covers_scheme(&self, scheme: &str, reach: Reach) -> bool {
        self.schemes.contains(&scheme)
            || (self.schemes.is_empty() && (reach == Reach::Wide || scheme == "https"))
    }

    fn covers_port(&self, url: &url::Url, reach: Reach) -> bool {
        if self.ports.is_empty() {
            return reach == Reach::Wide || url.port().is_none();
        }
        self.ports.iter().any(|port| port.is_none() || *port == url.port_or_known_default())
    }

    fn covers_method(&self, method: &str, reach: Reach) -> bool {
        let is = |name: &str| method.eq_ignore_ascii_case(name);
        // Servers answer a HEAD by running the GET.
        let may_be = |own: &&str| is(own) || is(TUNNEL) || (*own == "GET" && is("HEAD"));
        self.methods.is_empty()
            || self.methods.contains(&method)
            || (reach == Reach::Wide && self.methods.iter().any(may_be))
    }

    fn covers_path(&self, path: &Readings, reach: Reach) -> bool {
        self.paths.is_empty() || self.paths.iter().any(|pattern| pattern.covers(path, reach))
    }

    fn names_address(&self, Target { destination, .. }: &Target) -> bool {
        let by_host = |host: &HostPattern| host.covers(destination, Reach::Narrow) && host.names(destination);
        self.addresses.iter().any(|range| destination.is_in(range, Reach::Narrow))
            || self.hosts.iter().any(by_host)
    }
}
