//! Which addresses are not on the public internet, after IANA's registries of special-purpose addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

const LOOPBACK: &str = "a loopback address";
const PRIVATE: &str = "a private address";
const LINK_LOCAL: &str = "a link-local address";
const METADATA: &str = "a cloud's metadata address";
const MULTICAST: &str = "a multicast address";
const UNSPECIFIED: &str = "the unspecified address";
const RESERVED: &str = "a reserved address";

/// The first that holds an address says what it is.
const V4: [([u8; 4], u32, &str); 17] = [
    ([0, 0, 0, 0], 8, UNSPECIFIED),
    ([10, 0, 0, 0], 8, PRIVATE),
    ([100, 64, 0, 0], 10, "a carrier's shared address"),
    ([127, 0, 0, 0], 8, LOOPBACK),
    ([168, 63, 129, 16], 32, METADATA),
    ([169, 254, 169, 254], 32, METADATA),
    ([169, 254, 0, 0], 16, LINK_LOCAL),
    ([172, 16, 0, 0], 12, PRIVATE),
    ([192, 0, 0, 0], 24, RESERVED),
    ([192, 0, 2, 0], 24, RESERVED),
    ([192, 88, 99, 0], 24, RESERVED),
    ([192, 168, 0, 0], 16, PRIVATE),
    ([198, 18, 0, 0], 15, RESERVED),
    ([198, 51, 100, 0], 24, RESERVED),
    ([203, 0, 113, 0], 24, RESERVED),
    ([224, 0, 0, 0], 4, MULTICAST),
    ([240, 0, 0, 0], 4, RESERVED),
];

/// What kind of address it is, if it is not a public one.
pub(crate) fn special(address: IpAddr) -> Option<&'static str> {
    match reached(address) {
        IpAddr::V4(address) => {
            let holds =
                |range: [u8; 4], bits| (address.to_bits() ^ u32::from_be_bytes(range)) >> (32 - bits) == 0;
            V4.iter().find(|(range, bits, _)| holds(*range, *bits)).map(|(.., kind)| *kind)
        }
        IpAddr::V6(address) => special_v6(address),
    }
}

/// The IPv4 address that a mapped, NAT64 or 6to4 address leads to, or else the address itself.
pub(crate) fn reached(address: IpAddr) -> IpAddr {
    let IpAddr::V6(v6) = address else { return address };
    match v6.segments() {
        [0, 0, 0, 0, 0, 0xffff, high, low]
        | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
        | [0x2002, high, low, ..] => Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)).into(),
        _ => address,
    }
}

fn special_v6(address: Ipv6Addr) -> Option<&'static str> {
    match address.segments() {
        _ if address.is_unspecified() => Some(UNSPECIFIED),
        _ if address.is_loopback() => Some(LOOPBACK),
        [0xfc00..=0xfdff, ..] => Some(PRIVATE),
        [0xfe80..=0xfebf, ..] => Some(LINK_LOCAL),
        [0xff00..=0xffff, ..] => Some(MULTICAST),
        // Teredo and other protocols' own, documentation, and ISATAP.
        [0x2001, 0..=0x1ff | 0xdb8, ..] | [0x3fff, 0..=0xfff, ..] | [_, _, _, _, 0 | 0x200, 0x5efe, _, _] => {
            Some(RESERVED)
        }
        [0x2000..=0x3fff, ..] => None,
        _ => Some(RESERVED),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_public_addresses_pass() {
        let refused = "0.0.0.0 0.1.2.3 10.0.0.1 10.255.255.255 100.64.0.0 100.100.100.200 100.127.255.255 \
            127.0.0.1 127.255.0.1 168.63.129.16 169.254.169.254 169.254.170.2 172.16.0.0 172.31.255.255 \
            192.0.0.192 192.0.2.1 192.168.1.1 198.18.0.1 198.19.255.255 224.0.0.1 239.1.1.1 240.0.0.1 \
            255.255.255.255 :: ::1 ::127.0.0.1 ::8.8.8.8 ::ffff:127.0.0.1 ::ffff:169.254.169.254 \
            ::ffff:0:10.0.0.1 64:ff9b::10.0.0.1 64:ff9b::a9fe:a9fe 64:ff9b:1::8.8.8.8 2002:7f00:1:: \
            2002:c0a8:101::1 2001::1 2001:db8::1 2600::5efe:10.0.0.1 100::1 fc00::1 fd00:ec2::254 fe80::1 \
            fec0::1 ff02::1";
        for address in refused.split(' ') {
            assert!(special(address.parse().unwrap()).is_some(), "{address}");
        }
        let public = "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 128.0.0.0 \
            168.63.129.17 172.15.255.255 172.32.0.0 192.169.0.0 223.255.255.255 ::ffff:8.8.8.8 \
            64:ff9b::8.8.8.8 2002:808:808:: 2001:4860::1 2600::1";
        for address in public.split(' ') {
            assert_eq!(special(address.parse().unwrap()), None, "{address}");
        }
    }
}
