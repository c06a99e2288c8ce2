//! Decides on look-ups, connections and listening.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use super::address::{is_link_local, untranslated};
use super::{Endpoint, HostPattern, IpNet, is_public};
use crate::{Decision, Denial};

/// One network grant.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Permit {
    pub endpoint: Endpoint,
    pub usage: Usage,
    pub rule: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Usage {
    Connect,
    /// A host taken from an argument under `public`, which must therefore be a public one.
    ConnectPublic,
    /// A name taken from an argument under `*`, which may therefore lead to any address.
    ConnectAnywhere,
    /// A host that the user's entry names. It may be private, but never link-local.
    ConnectNamed,
    Listen,
}

#[derive(Clone, Copy, Debug)]
pub enum Request<'a> {
    /// Names are in lower-case ASCII, without a trailing dot.
    Resolve(&'a str),
    /// `name` is one that resolved to the address.
    Connect {
        name: Option<&'a str>,
        to: SocketAddr,
    },
    /// To a name that only a proxy can resolve. The address in `to` is made up.
    ConnectByProxy {
        name: &'a str,
        to: SocketAddr,
    },
    /// Port 0 stands for one that the kernel picks.
    Listen(SocketAddr),
    Unix {
        path: &'a Path,
        listen: bool,
    },
    Abstract {
        name: &'a [u8],
        listen: bool,
    },
}

/// What holds for a server's whole life.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct NetRules {
    pub permits: Vec<Permit>,
    /// Like `permits`, but they may be taken back, so their sockets are kept track of.
    pub revocable: Vec<Permit>,
    pub until_tainted: Vec<Permit>,
    /// What these would allow is denied without an alarm.
    pub quiet: Vec<Permit>,
    pub private_ranges: Vec<IpNet>,
    /// The baseline's, each with its rule. They beat every permit.
    pub denied: Vec<(HostPattern, Arc<str>)>,
    /// Whether an address is this host's, or on one of its links. No such address is public.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub is_on_link: Option<fn(IpAddr) -> bool>,
}

impl NetRules {
    /// `leased` pairs each further permit in force with the call that holds it, if a call does.
    pub fn decide<'a>(
        &self,
        request: Request<'_>,
        leased: impl IntoIterator<Item = (Option<u64>, &'a Permit)>,
    ) -> Decision {
        let (name, address) = match request {
            Request::Resolve(name) | Request::ConnectByProxy { name, .. } => (Some(name), None),
            Request::Connect { name, to } => (name, Some(to.ip())),
            _ => (None, None),
        };
        if let Some((_, rule)) = self.denied.iter().find(|(host, _)| host.denies(name, address)) {
            return Decision::Denied(Denial::Baseline(rule.clone()));
        }
        let mut denial = Denial::NoGrant;
        let mut allows = |permit: &Permit| {
            self.check(permit, request).map_err(|why| denial = denial.clone().max(why)).is_ok()
        };
        if let Some(permit) = self.permits.iter().find(|permit| allows(permit)) {
            return Decision::granted(&permit.rule);
        }
        let matching: Vec<_> = leased.into_iter().filter(|(_, permit)| allows(permit)).collect();
        let mut calls: Vec<_> = matching.iter().filter_map(|(call, _)| *call).collect();
        calls.dedup();
        match matching.first() {
            Some((_, permit)) => Decision::Granted { rule: permit.rule.clone(), calls },
            None if self.quiet.iter().any(|it| self.check(it, request) != Err(Denial::NoGrant)) => {
                Decision::Denied(Denial::Quiet)
            }
            None => Decision::Denied(denial),
        }
    }

    fn check(&self, permit: &Permit, request: Request<'_>) -> Result<(), Denial> {
        let listens = permit.usage == Usage::Listen;
        let covered = match (&permit.endpoint, request) {
            (Endpoint::Inet { host, .. }, Request::Resolve(name)) => {
                // Some programs look up `localhost` for a port that is granted by its address.
                let is_local = name == "localhost" && host.has_address(Ipv4Addr::LOCALHOST.into());
                !listens && (host.has_name(name) || is_local)
            }
            (Endpoint::Inet { host, ports }, Request::Connect { name, to }) => {
                if listens || !ports.contains(&to.port()) {
                    return Err(Denial::NoGrant);
                }
                let by_name = name.is_some_and(|name| host.has_name(name));
                if host.has_address(to.ip()) && (!permit.is_public() || self.is_public(to.ip())) {
                    return Ok(());
                }
                // Programs differ in whether they look `localhost` up at all.
                let is_localhost = matches!(host, HostPattern::Name(name) if name == "localhost");
                if is_localhost && !permit.is_public() && is_plain_loopback(to.ip()) {
                    return Ok(());
                }
                if by_name && permit.usage != Usage::ConnectAnywhere {
                    let is_named = permit.usage == Usage::ConnectNamed && !is_link_local(to.ip());
                    let may_lead_there =
                        is_named || self.is_public(to.ip()) || self.is_listed(to.ip());
                    return may_lead_there.then_some(()).ok_or(Denial::PrivateAddress);
                }
                by_name
            }
            // The proxy may take it to its own private network, so the policy has to name it.
            (Endpoint::Inet { host, ports }, Request::ConnectByProxy { name, to }) => {
                let fits = !listens && ports.contains(&to.port()) && host.has_name(name);
                fits && (!permit.is_public() || self.is_listed(to.ip()))
            }
            (Endpoint::Inet { host, ports }, Request::Listen(at)) => {
                let local = at.ip().to_canonical().is_loopback() && host.has_name("localhost");
                let named = *host != HostPattern::Public && local;
                listens && ports.contains(&at.port()) && (named || host.has_address(at.ip()))
            }
            (Endpoint::Unix(granted), Request::Unix { path, listen }) => {
                listens == listen && path.starts_with(granted)
            }
            (Endpoint::Abstract(granted), Request::Abstract { name, listen }) => {
                listens == listen && granted.as_bytes() == name
            }
            _ => false,
        };
        covered.then_some(()).ok_or(Denial::NoGrant)
    }

    pub(crate) fn is_public(&self, address: IpAddr) -> bool {
        let forms = [address.to_canonical(), untranslated(address)];
        is_public(address) && !self.is_on_link.is_some_and(|test| forms.into_iter().any(test))
    }

    fn is_listed(&self, address: IpAddr) -> bool {
        let forms = [address, untranslated(address)];
        self.private_ranges.iter().any(|range| forms.iter().any(|form| range.contains(form)))
    }
}

fn is_plain_loopback(address: IpAddr) -> bool {
    [Ipv4Addr::LOCALHOST.into(), IpAddr::from(Ipv6Addr::LOCALHOST)]
        .contains(&address.to_canonical())
}

impl Permit {
    /// Whether it comes from `public`.
    fn is_public(&self) -> bool {
        self.usage == Usage::ConnectPublic
            || matches!(self.endpoint, Endpoint::Inet { host: HostPattern::Public, .. })
    }
}

impl HostPattern {
    /// Whether, as a denial, it has this name or any way of writing this address.
    pub fn denies(&self, name: Option<&str>, address: Option<IpAddr>) -> bool {
        // A connection to the unspecified address reaches this host.
        let reached = |address: IpAddr| match address.to_canonical() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            address => untranslated(address),
        };
        name.is_some_and(|name| self.has_name(name))
            || address.is_some_and(|it| self.has_address(it) || self.has_address(reached(it)))
    }

    pub fn has_name(&self, name: &str) -> bool {
        match self {
            Self::Any | Self::Public => true,
            Self::Name(granted) => name == granted,
            Self::Subdomains(parent) => {
                name.strip_suffix(parent).is_some_and(|rest| rest.len() > 1 && rest.ends_with('.'))
            }
            Self::Addresses(_) => false,
        }
    }

    pub fn has_address(&self, address: IpAddr) -> bool {
        match self {
            Self::Any => true,
            Self::Public => is_public(address),
            Self::Addresses(range) => range.contains(&address.to_canonical()),
            Self::Name(_) | Self::Subdomains(_) => false,
        }
    }
}
