//! A web service, as a credential's `hosts` or an `http` rule names it.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use mcpbox_decide::net::{Endpoint, HostPattern};
use url::Url;

use crate::diagnostic::quoted;
use crate::endpoint::parse_host;
use crate::values::variable_name;
use crate::{Problem, Target, TargetHost};

const HTTPS: u16 = 443;
const SSH: u16 = 22;
const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

#[derive(Clone, Debug, PartialEq)]
pub enum Service {
    At(Site),
    /// `${env:NAME}`: the URLs or hosts in that variable, or in the option of that name.
    Env(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Site {
    /// A name, the names beneath one, or one address.
    pub host: HostPattern,
    /// Absent for any but SSH's.
    pub port: Option<u16>,
    /// Whether it speaks HTTP without TLS, if its URL says.
    pub is_plain: Option<bool>,
    /// The segments of its URL's path.
    pub base: Vec<String>,
}

impl Service {
    pub fn parse(text: &str) -> Result<Self, Problem> {
        match text.strip_prefix("${env:").and_then(|rest| rest.strip_suffix('}')) {
            Some(name) => variable_name(name).map(Self::Env),
            None => Site::parse(text).map(Self::At),
        }
    }

    /// For a key, which must not go to a name that anyone could register.
    pub fn parse_exact(text: &str) -> Result<Self, Problem> {
        match Self::parse(text)? {
            Self::At(Site { host: HostPattern::Subdomains(_), .. }) => Err(Problem::new(
                format!("{} could send the key to anyone with a name there", quoted(text)),
                "name each host, or write `${env:NAME}` for the one in a variable",
            )),
            Self::At(site) => Ok(Self::At(site.on_one_port())),
            variable => Ok(variable),
        }
    }
}

impl Site {
    /// A URL, or a host with or without a port. No error repeats a URL, which may hold a password.
    pub fn parse(text: &str) -> Result<Self, Problem> {
        let invalid = |message: &str| {
            Problem::new(message, "write `HOST`, `HOST:PORT`, or a URL that starts with `http`")
        };
        if text.contains("://") {
            let url = Url::parse(text).ok().filter(|it| matches!(it.scheme(), "http" | "https"));
            let (url, target) =
                url.zip(Target::parse(text)).ok_or_else(|| invalid("that is no web address"))?;
            let host = match target.host {
                TargetHost::Name(name) => parse_host(&name)?,
                TargetHost::Address(address) => HostPattern::Addresses(address.into()),
            };
            let base = url.path().split('/').filter(|it| !it.is_empty()).map(Into::into).collect();
            let is_plain = Some(url.scheme() == "http");
            return Self { host, port: target.port, is_plain, base }.if_narrow();
        }
        let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((host, port)) => {
                let port = port.parse().ok().filter(|port| *port != 0);
                (host, Some(port.ok_or_else(|| invalid("the port is not a number up to 65535"))?))
            }
            None => (text, None),
        };
        Self { host: parse_host(host)?, port, is_plain: None, base: Vec::new() }.if_narrow()
    }

    fn if_narrow(self) -> Result<Self, Problem> {
        match &self.host {
            HostPattern::Name(_) | HostPattern::Subdomains(_) => Ok(self),
            HostPattern::Addresses(one) if one.prefix_len() == one.max_prefix_len() => Ok(self),
            wide => Err(Problem::new(format!("`{wide}` is not one service"), "name its host")),
        }
    }

    pub fn on_one_port(self) -> Self {
        Self { port: self.port.or(Some(HTTPS)), ..self }
    }

    /// What a server must be able to connect to.
    pub fn endpoint(&self) -> Endpoint {
        let port = self.port.unwrap_or(HTTPS);
        Endpoint::Inet { host: self.host.clone(), ports: port..=port }
    }

    /// Whether a connection to `to`, under this name, is one to the site.
    pub fn covers(&self, name: Option<&str>, to: SocketAddr) -> bool {
        let has_host = match self.is_local() {
            true => LOOPBACK.contains(&to.ip().to_canonical()),
            false => self.has_name(name) || self.host.has_address(to.ip()),
        };
        has_host && self.port.map_or(to.port() != SSH, |port| port == to.port())
    }

    pub fn has_name(&self, name: Option<&str>) -> bool {
        name.is_some_and(|name| self.host.has_name(name))
    }

    /// Programs differ in which name they use for this machine, so any stands for all.
    pub fn is_local(&self) -> bool {
        self.has_name(Some("localhost")) || LOOPBACK.iter().any(|it| self.host.has_address(*it))
    }
}

/// As `hosts` would have it.
impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.is_plain == Some(true) { "http://" } else { "" };
        write!(f, "{scheme}{}", self.host)?;
        self.port.iter().try_for_each(|port| write!(f, ":{port}"))
    }
}
