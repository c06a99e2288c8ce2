//! A company's HTTP proxy, used upstream of the policy. The server does not know of it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::net::{IpAddr, SocketAddr};

use base64::Engine;
use ipnet::IpNet;
use mcpbox_policy::net::is_public;
use nix::errno::Errno;
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use url::Url;

use super::plain_http;
use crate::settings::NetworkSettings;

const MAX_HEAD: usize = 16_384;

#[derive(Clone, Debug, Default)]
pub struct Proxies {
    /// For port 80.
    http: Option<Proxy>,
    /// For every other port.
    https: Option<Proxy>,
    exceptions: Vec<String>,
}

#[derive(Clone, Debug)]
pub enum Proxy {
    Http {
        address: String,
        authorization: Option<String>,
    },
    /// Going round a proxy that the user asked for could leak, so its connections fail.
    Unusable,
}

impl Proxies {
    /// The usual variables, in either case, and else the settings.
    pub fn configured(env: &BTreeMap<OsString, OsString>, settings: &NetworkSettings) -> Self {
        let value = |name: &str| {
            let spellings = [name.to_owned(), name.to_uppercase()].map(OsString::from);
            spellings
                .iter()
                .find_map(|name| env.get(name)?.to_str().filter(|value| !value.is_empty()))
        };
        let proxy = settings.proxy.as_deref().filter(|proxy| !proxy.is_empty());
        let exceptions = value("no_proxy").or(settings.no_proxy.as_deref()).unwrap_or_default();
        Self::new(value("http_proxy").or(proxy), value("https_proxy").or(proxy), exceptions)
    }

    /// `http` and `https` are proxy URLs, and `exceptions` is a list as in `NO_PROXY`.
    fn new(http: Option<&str>, https: Option<&str>, exceptions: &str) -> Self {
        let exceptions = exceptions.split([',', ' ']).filter(|entry| !entry.is_empty());
        Self {
            http: http.map(Proxy::parse),
            https: https.map(Proxy::parse),
            exceptions: exceptions.map(str::to_ascii_lowercase).collect(),
        }
    }

    pub fn warning(&self) -> Option<&'static str> {
        let unusable =
            self.http.iter().chain(&self.https).any(|proxy| matches!(proxy, Proxy::Unusable));
        unusable
            .then_some("the proxy is not an http://HOST:PORT URL, so connections that need it fail")
    }

    /// Whether a connection to this name could go through a proxy.
    pub(super) fn may_carry(&self, name: &str) -> bool {
        (self.http.is_some() || self.https.is_some()) && !self.excepts(Some(name), None, None)
    }

    pub(super) fn for_route(&self, name: Option<&str>, to: SocketAddr) -> Option<&Proxy> {
        let proxy = if to.port() == 80 { &self.http } else { &self.https };
        // A proxy's loopback is not ours, and a bare private address is a neighbour.
        let is_far = !to.ip().is_loopback() && (name.is_some() || is_public(to.ip()));
        proxy.as_ref().filter(|_| is_far && !self.excepts(name, Some(to.ip()), Some(to.port())))
    }

    fn excepts(&self, name: Option<&str>, address: Option<IpAddr>, port: Option<u16>) -> bool {
        self.exceptions.iter().any(|entry| {
            let host =
                port.and_then(|port| entry.strip_suffix(&format!(":{port}"))).unwrap_or(entry);
            let host = host.trim_matches(['[', ']']);
            let range =
                host.parse::<IpNet>().ok().or_else(|| Some(host.parse::<IpAddr>().ok()?.into()));
            let domain = host.trim_start_matches('*').trim_matches('.');
            let in_domain = |name: &str| {
                name.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
            };
            match range {
                Some(range) => address.is_some_and(|address| range.contains(&address)),
                None => host == "*" || name.is_some_and(in_domain),
            }
        })
    }
}

impl Proxy {
    fn parse(text: &str) -> Self {
        let text = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
        let Some(url) = Url::parse(&text).ok().filter(|url| url.scheme() == "http") else {
            return Self::Unusable;
        };
        let authorization = (!url.username().is_empty()).then(|| {
            let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
            base64::engine::general_purpose::STANDARD
                .encode(percent_decode_str(&pair).collect::<Vec<_>>())
        });
        let address =
            format!("{}:{}", url.host_str().unwrap_or_default(), url.port().unwrap_or(80));
        Self::Http { address, authorization }
    }

    /// A stream to `destination`, which is `HOST:PORT`.
    pub(super) async fn tunnel(&self, destination: &str) -> io::Result<TcpStream> {
        let Self::Http { address, authorization } = self else {
            return Err(Errno::ENETUNREACH.into());
        };
        let mut stream = TcpStream::connect(address).await?;
        let credentials =
            authorization.iter().map(|pair| format!("Proxy-Authorization: Basic {pair}\r\n"));
        let credentials: String = credentials.collect();
        let request =
            format!("CONNECT {destination} HTTP/1.1\r\nHost: {destination}\r\n{credentials}\r\n");
        stream.write_all(request.as_bytes()).await?;
        let head = read_head(&mut stream).await?;
        match (head.split(|&byte| byte == b' ').nth(1), destination.strip_suffix(":80")) {
            (Some([b'2', ..]), _) => Ok(stream),
            (_, Some(host)) => {
                plain_http::open(TcpStream::connect(address).await?, host, credentials).await
            }
            _ => Err(Errno::ECONNREFUSED.into()),
        }
    }
}

/// Reads an HTTP message up to its empty line: a byte at a time, to take nothing that follows.
pub(super) async fn read_head(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") && !head.ends_with(b"\n\n") {
        if head.len() == MAX_HEAD {
            return Err(Errno::ECONNREFUSED.into());
        }
        head.push(stream.read_u8().await?);
    }
    Ok(head)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exceptions_match_domains_ranges_and_ports() {
        let proxies =
            Proxies::new(None, Some("proxy.test:3128"), ".Corp.test, a.test:8443,10.0.0.0/8");
        let carried = |name, to: &str| proxies.for_route(name, to.parse().unwrap()).is_some();
        assert!(carried(Some("a.test"), "192.0.2.1:443") && carried(None, "192.0.2.1:443"));
        assert!(carried(Some("notcorp.test"), "192.0.2.1:443"));
        assert!(!carried(Some("corp.test"), "192.0.2.1:443"));
        assert!(!carried(Some("git.corp.test"), "192.0.2.1:443"));
        assert!(!carried(Some("a.test"), "192.0.2.1:8443"));
        assert!(!carried(Some("a.test"), "10.1.1.1:443"));
        assert!(!carried(Some("localhost"), "127.0.0.1:443"));
        assert!(!carried(Some("a.test"), "192.0.2.1:80"));
    }

    #[test]
    fn a_proxy_of_another_kind_is_reported() {
        assert!(Proxies::new(None, Some("socks5://proxy.test:1080"), "").warning().is_some());
        assert!(Proxies::new(None, Some("http://u:p%40@proxy.test:3128/"), "").warning().is_none());
    }
}
