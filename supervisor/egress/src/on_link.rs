//! This host's own addresses, and the networks that it reaches without a router.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::{Duration, Instant};

use ipnet::IpNet;
use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::SockaddrStorage;
use parking_lot::Mutex;

/// Interfaces come and go, and a datagram cannot afford to list them.
const FRESH_FOR: Duration = Duration::from_millis(100);

/// A router may hold the whole internet's.
const MAX_ROUTES: usize = 4096;

/// A wider network is a default route, or a part of one.
const MIN_PREFIX: u8 = 8;

/// True also if the interfaces cannot be listed.
pub fn contains(address: IpAddr) -> bool {
    static KNOWN: Mutex<Option<(Instant, Vec<IpNet>)>> = Mutex::new(None);
    let mut known = KNOWN.lock();
    if known.as_ref().is_none_or(|(since, _)| since.elapsed() > FRESH_FOR) {
        *known = networks().ok().map(|networks| (Instant::now(), networks));
    }
    known.as_ref().is_none_or(|(_, networks)| networks.iter().any(|it| it.contains(&address)))
}

fn networks() -> io::Result<Vec<IpNet>> {
    let (mut own, mut networks, mut shared_links) = (Vec::new(), Vec::new(), Vec::new());
    for interface in getifaddrs()? {
        // A tunnel has routes without a gateway to hosts that are anywhere.
        if interface.flags.contains(InterfaceFlags::IFF_BROADCAST) {
            shared_links.push(interface.interface_name);
        }
        let Some(address) = interface.address.and_then(ip) else { continue };
        own.push(IpNet::from(address));
        let mask = interface.netmask.and_then(ip);
        networks.extend(mask.and_then(|mask| IpNet::with_netmask(address, mask).ok()));
    }
    // An address from DHCPv6, or in a cloud, has no prefix: only a route shows its link.
    let routes = routes("route", direct_v4_route)?.chain(routes("ipv6_route", direct_v6_route)?);
    networks.extend(routes.filter(|(link, _)| shared_links.contains(link)).map(|(_, to)| to));
    networks.retain(|it| it.prefix_len() >= MIN_PREFIX && !stands_for_the_internet(it));
    Ok([own, networks].concat())
}

fn ip(address: SockaddrStorage) -> Option<IpAddr> {
    let v4 = address.as_sockaddr_in().map(|address| address.ip().into());
    v4.or_else(|| Some(address.as_sockaddr_in6()?.ip().into()))
}

/// Transparent proxies answer every name from 198.18.0.0/15, and put that on their interface.
fn stands_for_the_internet(network: &IpNet) -> bool {
    matches!(network.addr(), IpAddr::V4(v4) if matches!(v4.octets(), [198, 18 | 19, ..]))
}

type Route = (String, IpNet);

fn routes(
    table: &str,
    parse: fn(&[&str]) -> Option<Route>,
) -> io::Result<impl Iterator<Item = Route>> {
    let file = match File::open(format!("/proc/net/{table}")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        opened => Some(opened?),
    };
    let lines = file.into_iter().flat_map(|it| BufReader::new(it).lines().map_while(Result::ok));
    Ok(lines.take(MAX_ROUTES).filter_map(move |it| parse(&Vec::from_iter(it.split_whitespace()))))
}

fn direct_v4_route(fields: &[&str]) -> Option<Route> {
    let [link, to, _, flags, _, _, _, mask, ..] = *fields else { return None };
    let address = |hex| Some(Ipv4Addr::from(u32::from_str_radix(hex, 16).ok()?.to_ne_bytes()));
    let network = IpNet::with_netmask(address(to)?.into(), address(mask)?.into()).ok()?;
    (u16::from_str_radix(flags, 16).ok()? & libc::RTF_GATEWAY == 0).then(|| (link.into(), network))
}

fn direct_v6_route(fields: &[&str]) -> Option<Route> {
    let [to, prefix, _, _, gateway, .., link] = *fields else { return None };
    let address = |hex| u128::from_str_radix(hex, 16).ok().map(Ipv6Addr::from);
    let network = IpNet::new(address(to)?.into(), u8::from_str_radix(prefix, 16).ok()?).ok()?;
    address(gateway)?.is_unspecified().then(|| (link.into(), network))
}
