//! Hosts and addresses, under all the spellings that lead to them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net};
use url::{Host, Url};

use super::Reach;

const LOCALHOST: &str = "localhost";

/// Where a request goes.
pub(super) struct Destination {
    /// In lower case and ASCII, without final dots. `None` for a URL that has no host.
    host: Option<Host>,
    /// Whether it has no empty label. With a final dot, a name can resolve differently.
    is_plain: bool,
    address: Option<IpAddr>,
}

impl Destination {
    pub fn new(url: &Url, resolved: Option<IpAddr>) -> Destination {
        let text = url.host_str().unwrap_or_default();
        let host = match url.host() {
            Some(Host::Domain(name)) if name.ends_with('.') => Host::parse(name.trim_end_matches('.')).ok(),
            host => host.map(|host| host.to_owned()),
        };
        let address = resolved.or(host.as_ref().and_then(literal));
        Destination { host, is_plain: !text.split('.').any(str::is_empty), address }
    }

    pub fn is_literal(&self) -> bool {
        self.is_plain && self.host.as_ref().and_then(literal).is_some()
    }

    pub fn address(&self) -> Option<IpAddr> {
        self.address.map(|address| address.to_canonical())
    }

    pub fn is_in(&self, range: &IpNet, reach: Reach) -> bool {
        self.any_address(reach, |address| range.contains(&address))
    }

    fn any_address(&self, reach: Reach, test: impl Fn(IpAddr) -> bool) -> bool {
        let onward = self.address().filter(|_| reach == Reach::Wide).and_then(leads_to);
        self.address().into_iter().chain(onward).any(test)
    }
}

fn literal(host: &Host) -> Option<IpAddr> {
    match host {
        Host::Domain(_) => None,
        Host::Ipv4(address) => Some((*address).into()),
        Host::Ipv6(address) => Some(address.to_canonical()),
    }
}

/// Another address that a connection to this one can arrive at.
fn leads_to(address: IpAddr) -> Option<IpAddr> {
    let inner = |high: u16, low: u16| Some(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into());
    match address {
        IpAddr::V4(address) => address.is_unspecified().then_some(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(address) if address.is_unspecified() => Some(Ipv6Addr::LOCALHOST.into()),
        IpAddr::V6(address) if address.is_loopback() => None,
        IpAddr::V6(address) => match address.segments() {
            // IPv4-compatible and IPv4-translated addresses, NAT64, and 6to4.
            [0, 0, 0, 0, 0 | 0xffff, 0, high, low]
            | [0x64, 0xff9b, .., high, low]
            | [0x2002, high, low, ..] => inner(high, low),
            _ => None,
        },
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum HostPattern {
    /// `*`
    Any,
    /// `*.name`
    Below(String),
    Name(String),
    Address(IpAddr),
}

impl HostPattern {
    pub(super) fn parse(text: &str) -> Result<HostPattern, String> {
        let (is_wild, name) = text.strip_prefix("*.").map_or((false, text), |name| (true, name));
        if text == "*" {
            return Ok(HostPattern::Any);
        } else if name.contains('*') {
            return Err("a host's `*` must stand alone or before its first dot; write `*.example.com`, \
                        or put a range of addresses in `{ addresses: ... }`"
                .into());
        } else if let (false, Ok(address)) = (is_wild, name.parse::<Ipv6Addr>()) {
            return Ok(HostPattern::Address(address.to_canonical()));
        }
        let is_label = |label: &str| {
            !label.is_empty()
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        match Host::parse(name) {
            Ok(Host::Domain(name)) if name.split('.').all(is_label) => {
                Ok(if is_wild { HostPattern::Below(name) } else { HostPattern::Name(name) })
            }
            Ok(Host::Domain(name)) if name.starts_with('.') || name.ends_with('.') => {
                Err("its host starts or ends with a dot; write `example.com` or `*.example.com`".into())
            }
            Ok(Host::Ipv4(address)) if !is_wild && address.to_string() != name => {
                Err(format!("`{name}` is read as the address {address}; write all four numbers, in decimal"))
            }
            Ok(host) if !is_wild && let Some(address) = literal(&host) => Ok(HostPattern::Address(address)),
            _ => Err(format!("`{text}` is not a host; write a name or an address, such as `example.com`")),
        }
    }

    pub(super) fn covers(&self, destination: &Destination, reach: Reach) -> bool {
        let name = match &destination.host {
            Some(Host::Domain(name)) => name.as_str(),
            _ => "",
        };
        match (self, reach) {
            (_, Reach::Narrow) if !destination.is_plain => false,
            (HostPattern::Any, _) => true,
            (HostPattern::Below(own), Reach::Narrow) => is_below(name, own),
            (HostPattern::Name(own), Reach::Narrow) => name == own,
            (HostPattern::Address(own), Reach::Narrow) => {
                destination.host.as_ref().and_then(literal) == Some(*own)
            }
            (HostPattern::Below(own) | HostPattern::Name(own), Reach::Wide) => {
                name == own
                    || is_below(name, own)
                    || (own == LOCALHOST && destination.any_address(reach, |address| address.is_loopback()))
            }
            (HostPattern::Address(own), Reach::Wide) => destination.is_in(&(*own).into(), reach),
        }
    }

    /// Whether it stands for an address by itself.
    pub(super) fn is_literal(&self) -> bool {
        matches!(self, HostPattern::Address(_)) || self.is_loopback()
    }

    pub fn is_loopback(&self) -> bool {
        matches!(self, HostPattern::Address(own) if own.is_loopback())
            || matches!(self, HostPattern::Name(own) if own == LOCALHOST)
    }

    /// Whether it spells out the destination's address.
    pub(super) fn names(&self, destination: &Destination) -> bool {
        destination.address().is_some_and(|address| match self {
            HostPattern::Address(own) => address == *own,
            HostPattern::Name(own) => own == LOCALHOST && address.is_loopback(),
            HostPattern::Any | HostPattern::Below(_) => false,
        })
    }
}

pub(super) fn is_below(name: &str, parent: &str) -> bool {
    name.strip_suffix(parent).is_some_and(|rest| rest.ends_with('.'))
}

/// Reads an address or a CIDR range.
pub(super) fn parse_range(text: &str) -> Result<IpNet, String> {
    let invalid =
        || "this is not an address or a range; write `10.1.2.3`, `10.0.0.0/8` or `fd00::/8`".to_owned();
    // `IpNet` would read `010` as ten, which a URL reads as eight.
    let (address, length) = text.split_once('/').map_or((text, None), |(start, end)| (start, Some(end)));
    let address: IpAddr = address.parse().map_err(|_| invalid())?;
    let range = match length {
        Some(length) => length.parse().ok().and_then(|length| IpNet::new(address, length).ok()),
        None => Some(address.into()),
    };
    let range = range.ok_or_else(invalid)?;
    if range != range.trunc() {
        return Err(format!(
            "this range starts before {address}; write `{}`, or `{address}` alone",
            range.trunc()
        ));
    }
    Ok(match (address, address.to_canonical()) {
        (IpAddr::V6(_), IpAddr::V4(mapped)) => {
            Ipv4Net::new(mapped, range.prefix_len().saturating_sub(96)).map_err(|_| invalid())?.into()
        }
        _ => range,
    })
}
