//! Which addresses are public.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// False for loopback, private and link-local addresses, for those that name no single host, and
/// for an IPv6 address that stands for such an IPv4 one.
pub fn is_public(address: IpAddr) -> bool {
    match untranslated(address) {
        IpAddr::V4(address) => match address.octets() {
            // This host, private networks, and multicast and reserved space.
            [0 | 10 | 127 | 224.., ..] | [172, 16..=31, ..] | [192, 168, ..] => false,
            // Link-local, carrier-grade NAT, and the IETF's own: clouds keep metadata in all three.
            [169, 254, ..] | [100, 64..=127, ..] | [192, 0, 0, _] => false,
            // Azure's host agent.
            [168, 63, 129, 16] => false,
            _ => true,
        },
        // Only 2000::/3 is routed globally. Teredo tunnels to hosts behind a NAT.
        IpAddr::V6(address) => {
            matches!(address.segments(), [0x2000..=0x3fff, ..])
                && !matches!(address.segments(), [0x2001, 0, ..])
        }
    }
}

/// Also the other addresses at which clouds keep a machine's credentials.
pub fn is_link_local(address: IpAddr) -> bool {
    match untranslated(address) {
        IpAddr::V4(address) => matches!(
            address.octets(),
            [169, 254, ..] | [100, 100, 100, 200] | [192, 0, 0, _] | [168, 63, 129, 16]
        ),
        IpAddr::V6(address) => {
            matches!(address.segments(), [0xfe80..=0xfebf, ..] | [0xfd00, 0xec2, ..])
        }
    }
}

/// The IPv4 address that a mapped, NAT64 or 6to4 address leads to, or else the address itself.
pub(super) fn untranslated(address: IpAddr) -> IpAddr {
    let IpAddr::V6(v6) = address.to_canonical() else { return address.to_canonical() };
    let v4 = |high: u16, low: u16| Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into();
    match Ipv6Addr::segments(&v6) {
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => v4(high, low),
        _ => address,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(addresses: &str, expected: bool) {
        for address in addresses.split_whitespace() {
            assert_eq!(is_public(address.parse().unwrap()), expected, "{address}");
        }
    }

    #[test]
    fn local_addresses_are_not_public_in_any_form() {
        check(
            "0.0.0.0 0.1.2.3 127.0.0.1 127.255.255.254 10.0.0.1 172.16.0.0 172.31.255.255
             192.168.1.1 169.254.169.254 100.64.0.1 100.127.255.255 192.0.0.192 168.63.129.16
             224.0.0.251 255.255.255.255 :: ::1 fe80::1 fec0::1 fc00::1 fd00:ec2::254 ff02::1
             ::ffff:127.0.0.1 ::ffff:10.0.0.1 ::10.0.0.1 ::ffff:0:a00:1 64:ff9b::a9fe:a9fe
             64:ff9b:1::808:808 2002:7f00:1:: 2002:c0a8:101::1 2001:0:4136:e378::1",
            false,
        );
    }

    #[test]
    fn their_neighbours_are() {
        check(
            "1.0.0.0 9.255.255.255 11.0.0.0 172.15.255.255 172.32.0.0 192.167.255.255 100.63.255.255
             100.128.0.0 169.253.0.1 203.0.113.7 223.255.255.255 2001:db8::1 2606:4700::1
             ::ffff:203.0.113.7 64:ff9b::cb00:7107 2002:cb00:7107::1",
            true,
        );
    }
}
