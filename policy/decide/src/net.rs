//! Network endpoints as a policy names them.

mod address;
mod rules;

use std::fmt;
use std::ops::RangeInclusive;
use std::path::PathBuf;

pub use address::{is_link_local, is_public};
pub use ipnet::IpNet;
pub use rules::{NetRules, Permit, Request, Usage};

pub const ALL_PORTS: RangeInclusive<u16> = 0..=u16::MAX;

#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Endpoint {
    Inet {
        host: HostPattern,
        ports: RangeInclusive<u16>,
    },
    /// A socket, or a folder of sockets.
    Unix(PathBuf),
    /// `unix:@NAME`.
    Abstract(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum HostPattern {
    /// `*`: every name and every address, private ones included.
    Any,
    /// Every name, and every address that is not loopback, private, link-local or on-link.
    Public,
    /// In lower-case ASCII, without a trailing dot.
    Name(String),
    /// `*.example.com`, holding `example.com`, which it does not cover.
    Subdomains(String),
    /// A range, or one address.
    Addresses(IpNet),
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
            Self::Abstract(name) => write!(f, "unix:@{name}"),
            Self::Inet { host, ports } if *ports == ALL_PORTS => match host {
                HostPattern::Any | HostPattern::Public => write!(f, "{host}"),
                _ => write!(f, "{host}:*"),
            },
            Self::Inet { host, ports } => match (ports.start(), ports.end()) {
                (low, high) if low == high => write!(f, "{host}:{low}"),
                (low, high) => write!(f, "{host}:{low}-{high}"),
            },
        }
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("*"),
            Self::Public => f.write_str("public"),
            Self::Name(name) => f.write_str(name),
            Self::Subdomains(parent) => write!(f, "*.{parent}"),
            Self::Addresses(range) => match (range, range.prefix_len()) {
                (IpNet::V4(one), 32) => write!(f, "{}", one.addr()),
                (IpNet::V4(range), _) => write!(f, "{range}"),
                (IpNet::V6(one), 128) => write!(f, "[{}]", one.addr()),
                (IpNet::V6(range), _) => write!(f, "[{range}]"),
            },
        }
    }
}
