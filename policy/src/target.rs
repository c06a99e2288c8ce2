//! Reads the host that a call's argument names, as a client would.

use std::net::IpAddr;
use std::sync::Arc;

use url::{Host, Url};

use mcpbox_decide::net::{Endpoint, HostPattern, Permit, Usage};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub host: TargetHost,
    /// Absent when neither the text nor its scheme gives one.
    pub port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TargetHost {
    /// In lower-case ASCII, without a trailing dot.
    Name(String),
    Address(IpAddr),
}

impl Target {
    /// Reads a URL, `HOST:PORT` or a bare host.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        if let Ok(address) = text.parse() {
            return Some(Self { host: TargetHost::Address(address), port: None });
        }
        // A scheme with no default port, so that only a written one counts.
        let url = Url::parse(text).ok().filter(Url::has_host);
        let url = url.or_else(|| {
            Url::parse(&format!("tcp://{text}")).ok().filter(|_| !text.contains("://"))
        })?;
        let host = match Host::parse(url.host_str()?).ok()? {
            Host::Domain(name) => TargetHost::Name(name.strip_suffix('.').unwrap_or(&name).into()),
            Host::Ipv4(address) => TargetHost::Address(address.into()),
            Host::Ipv6(address) => TargetHost::Address(address.to_canonical()),
        };
        Some(Self { host, port: url.port_or_known_default() })
    }

    /// A permit for just this host and port, if `under` covers them.
    pub fn under(&self, under: &Endpoint, rule: &Arc<str>) -> Option<Permit> {
        let Endpoint::Inet { host: pattern, ports } = under else { return None };
        let ports = match self.port {
            Some(port) => ports.contains(&port).then_some(port..=port)?,
            None => ports.clone(),
        };
        let host = match &self.host {
            TargetHost::Name(name) => {
                pattern.has_name(name).then(|| HostPattern::Name(name.clone()))
            }
            TargetHost::Address(address) => {
                pattern.has_address(*address).then(|| HostPattern::Addresses((*address).into()))
            }
        }?;
        let usage = match pattern {
            HostPattern::Any => Usage::ConnectAnywhere,
            HostPattern::Public => Usage::ConnectPublic,
            _ => Usage::Connect,
        };
        Some(Permit { endpoint: Endpoint::Inet { host, ports }, usage, rule: rule.clone() })
    }
}
