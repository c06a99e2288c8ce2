//! A company's proxy, used upstream of the policy. The server does not know of it.

mod plain_http;
pub mod settings;
mod socks;

use std::io;
use std::net::SocketAddr;

use base64::Engine;
use mcpbox_decide::net::is_public;
use nix::errno::Errno;
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use settings::ProxySettings;

const MAX_HEAD: usize = 16_384;
const MAX_HEADERS: usize = 256;

#[derive(Clone, Debug, Default)]
pub struct Proxies(pub ProxySettings);

struct Proxy {
    is_socks: bool,
    address: (String, u16),
    /// A user and a password.
    login: Option<[Vec<u8>; 2]>,
}

impl Proxies {
    pub fn warning(&self) -> Option<&'static str> {
        let unusable = self.0.http.iter().chain(&self.0.https).any(|it| Proxy::parse(it).is_none());
        unusable
            .then_some("the proxy is no http:// or socks5:// URL, so connections that need it fail")
    }

    /// Whether a connection to this name could go through a proxy.
    pub(super) fn may_carry(&self, name: &str) -> bool {
        (self.0.http.is_some() || self.0.https.is_some()) && !self.0.excepts(Some(name), None, None)
    }

    /// The URL of the proxy to use.
    pub(super) fn for_route(&self, name: Option<&str>, to: SocketAddr) -> Option<&str> {
        let proxy = if to.port() == 80 { &self.0.http } else { &self.0.https };
        // A proxy's loopback is not ours, and a bare private address is a neighbour.
        let is_far = !to.ip().is_loopback() && (name.is_some() || is_public(to.ip()));
        proxy.as_deref().filter(|_| is_far && !self.0.excepts(name, Some(to.ip()), Some(to.port())))
    }
}

impl Proxy {
    fn parse(text: &str) -> Option<Self> {
        let url = settings::parse(text)?;
        let is_socks = match url.scheme() {
            "http" => false,
            // Desktops write `socks` for version 5.
            "socks" | "socks5" | "socks5h" => true,
            _ => return None,
        };
        let login = [url.username(), url.password().unwrap_or_default()];
        let login = login.map(|part| percent_decode_str(part).collect());
        let login = (!url.username().is_empty()).then_some(login);
        Some(Self { is_socks, address: settings::host_of(&url)?, login })
    }
}

/// A stream through the proxy at `url`, to `name` if there is one.
pub(super) async fn tunnel(url: &str, name: Option<&str>, to: SocketAddr) -> io::Result<TcpStream> {
    // Going round a proxy that the user asked for could leak.
    let Proxy { is_socks, address, login } = Proxy::parse(url).ok_or(Errno::ENETUNREACH)?;
    let mut stream = TcpStream::connect(address.clone()).await?;
    if is_socks {
        return socks::connect(&mut stream, login, name, to).await.map(|()| stream);
    }
    let credentials = login.map_or_else(String::new, |login| {
        let pair = base64::engine::general_purpose::STANDARD.encode(login.join(&b':'));
        format!("Proxy-Authorization: Basic {pair}\r\n")
    });
    let destination = name.map_or(to.to_string(), |name| format!("{name}:{}", to.port()));
    let request =
        format!("CONNECT {destination} HTTP/1.1\r\nHost: {destination}\r\n{credentials}\r\n");
    stream.write_all(request.as_bytes()).await?;
    let head = read_head(&mut stream).await?;
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut response = httparse::Response::new(&mut headers);
    match (response.parse(&head).ok().and(response.code), destination.strip_suffix(":80")) {
        (Some(200..300), _) => Ok(stream),
        (_, Some(host)) => {
            plain_http::open(TcpStream::connect(address).await?, host, credentials).await
        }
        _ => Err(Errno::ECONNREFUSED.into()),
    }
}

/// Reads an HTTP message up to its empty line: a byte at a time, to take nothing that follows.
async fn read_head(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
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

    fn configured(variables: &[(&str, &str)]) -> Proxies {
        let env = variables.iter().map(|(name, value)| (name.into(), value.into()));
        Proxies(ProxySettings::from_environment(&env.collect()))
    }

    #[test]
    fn all_proxy_stands_in_for_the_others() {
        let proxies = configured(&[("ALL_PROXY", "all.test"), ("http_proxy", "plain.test")]);
        let proxy = |to: &str| proxies.for_route(None, to.parse().unwrap());
        assert_eq!(proxy("192.0.2.1:443"), Some("all.test"));
        assert_eq!(proxy("192.0.2.1:80"), Some("plain.test"));
    }

    #[test]
    fn exceptions_match_domains_ranges_and_ports() {
        let exceptions = ".Corp.test, a.test:8443,10.0.0.0/8";
        let proxies = configured(&[("https_proxy", "proxy.test:3128"), ("NO_PROXY", exceptions)]);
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
        let warning = |url| configured(&[("https_proxy", url)]).warning();
        assert!(warning("socks4://proxy.test:1080").is_some());
        assert!(warning("http://u:p%40@proxy.test:3128/").is_none());
    }
}
