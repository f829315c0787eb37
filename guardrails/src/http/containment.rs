//! What can be told from entries alone, with no request in hand. A yes is sure, and a no is not.

use super::host::is_below;
use super::{Endpoint, HostPattern, HttpSet, PathPattern, Reach};

impl HttpSet {
    /// Whether it covers all that `entry` of `inner` does. `reaches` are its own and then the entry's.
    pub fn contains(&self, inner: &HttpSet, entry: &Endpoint, reaches: (Reach, Reach)) -> bool {
        let is_spared = |own| inner.excluded.iter().any(|other| other.is_alike(own));
        self.excluded.iter().all(is_spared) && self.included.iter().any(|own| own.contains(entry, reaches))
    }

    /// Whether one of its exclusions takes away the whole of `entry`, or all of it but other spellings.
    pub fn takes_away(&self, entry: &Endpoint, reach: Reach) -> bool {
        self.excluded.iter().any(|own| own.contains(entry, (reach.opposite(), Reach::Narrow)))
    }
}

impl Endpoint {
    fn is_alike(&self, other: &Endpoint) -> bool {
        [Reach::Narrow, Reach::Wide].into_iter().all(|reach| self.contains(other, (reach, reach)))
    }

    fn contains(&self, inner: &Endpoint, (reach, inner_reach): (Reach, Reach)) -> bool {
        let is_wide = reach == Reach::Wide;
        let schemes = |entry: &Endpoint, reach| match (entry.schemes.as_slice(), reach) {
            ([], Reach::Narrow) => vec!["https"],
            (schemes, _) => schemes.to_vec(),
        };
        let has_ports = match (self.ports.as_slice(), is_wide) {
            ([], false) => inner.ports.is_empty(),
            (ports, _) => ports.contains(&None) || all_within(ports, &inner.ports, PartialEq::eq),
        };
        // A grant must also name every address that the other does.
        let has_hosts = if is_wide || !(self.hosts.is_empty() || inner.hosts.is_empty()) {
            all_within(&self.hosts, &inner.hosts, |own, other| own.contains(other, reach))
        } else {
            self.hosts == inner.hosts
        };
        has_hosts
            && (self.addresses == inner.addresses || (is_wide && self.addresses.is_empty()))
            && has_ports
            && all_within(&schemes(self, reach), &schemes(inner, inner_reach), PartialEq::eq)
            && all_within(&self.methods, &inner.methods, PartialEq::eq)
            && (self.paths.iter().any(PathPattern::is_everything)
                || all_within(&self.paths, &inner.paths, |own, other| own.contains(other, reach)))
    }
}

/// An empty list stands for everything.
fn all_within<T>(outer: &[T], inner: &[T], contains: impl Fn(&T, &T) -> bool) -> bool {
    outer.is_empty()
        || (!inner.is_empty() && inner.iter().all(|item| outer.iter().any(|own| contains(own, item))))
}

impl HostPattern {
    pub fn contains(&self, inner: &HostPattern, reach: Reach) -> bool {
        use HostPattern::{Any, Below, Name};
        match (self, inner, reach) {
            (Any, _, _) => reach == Reach::Wide || !inner.is_literal(),
            (Below(own) | Name(own), Below(name) | Name(name), Reach::Wide) => {
                name == own || is_below(name, own)
            }
            (Below(own), Below(name) | Name(name), Reach::Narrow) if is_below(name, own) => true,
            _ => self == inner,
        }
    }
}
