//! The host's resolver files, which the server reads too. They can change at any time.

use std::net::{IpAddr, Ipv4Addr};

pub struct ResolvConf {
    pub servers: Vec<IpAddr>,
    pub search: Vec<String>,
}

impl ResolvConf {
    pub fn read() -> Self {
        let mut conf = Self { servers: Vec::new(), search: Vec::new() };
        for_each_line("/etc/resolv.conf", |key, values| match key {
            "nameserver" => conf.servers.extend(values.next().and_then(address)),
            "search" | "domain" => conf.search = values.map(normal).collect(),
            _ => {}
        });
        // What resolvers do when the file is silent.
        if conf.servers.is_empty() {
            conf.servers.push(Ipv4Addr::LOCALHOST.into());
        }
        if conf.search.is_empty() {
            conf.search.extend(own_name().split_once('.').map(|(_, domain)| domain.to_owned()));
        }
        conf
    }
}

/// The names that `/etc/hosts` gives an address. The server finds those without a look-up.
pub fn listed_names(wanted: IpAddr) -> Vec<String> {
    let mut listed = Vec::new();
    for_each_line("/etc/hosts", |first, names| {
        if address(first) == Some(wanted) {
            listed.extend(names.map(normal));
        }
    });
    listed
}

pub fn own_name() -> String {
    normal(&nix::unistd::gethostname().unwrap_or_default().to_string_lossy())
}

fn for_each_line(path: &str, mut visit: impl FnMut(&str, &mut dyn Iterator<Item = &str>)) {
    for line in String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).lines() {
        let mut words = line.split(['#', ';']).next().unwrap_or_default().split_whitespace();
        if let Some(first) = words.next() {
            visit(first, &mut words);
        }
    }
}

fn address(text: &str) -> Option<IpAddr> {
    text.split('%').next()?.parse::<IpAddr>().ok().map(|address| address.to_canonical())
}

fn normal(name: &str) -> String {
    name.trim_end_matches('.').to_ascii_lowercase()
}
