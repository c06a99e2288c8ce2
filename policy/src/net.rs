//! Network endpoints as a policy names them.

mod address;
mod rules;
mod target;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;
use std::path::PathBuf;

pub use address::is_public;
pub use ipnet::IpNet;
pub(crate) use rules::denial;
pub use rules::{NetRules, Permit, Request, Usage};
pub use target::{Target, TargetHost};

#[derive(Clone, Debug, PartialEq, Eq)]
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
