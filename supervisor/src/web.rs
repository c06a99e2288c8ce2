//! What mcpbox's own HTTP clients and listeners share.

pub mod peer;

use std::time::Duration;

use anyhow::{Result, anyhow};
use mcpbox_mcp::excerpt;
use reqwest::ClientBuilder;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use url::{Host, Url};

const CONNECT_LIMIT: Duration = Duration::from_secs(15);

/// For requests to this URL's origin alone.
pub fn client_for(url: &Url) -> ClientBuilder {
    choose_cryptography();
    let mut builder = ClientBuilder::new()
        .user_agent(concat!("mcpbox/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_LIMIT)
        .referer(false);
    if is_loopback(url) {
        builder = builder.no_proxy();
    }
    // Reading the system's certificates takes milliseconds, and fails where there are none.
    if url.scheme() == "http" { builder.tls_certs_only([]) } else { builder }
}

/// No error repeats a value, which may be a secret.
pub fn header_map(headers: &[(String, String)]) -> Result<HeaderMap> {
    let mut map = HeaderMap::new();
    for (name, value) in headers {
        let shown = excerpt(name);
        let name =
            HeaderName::try_from(name).map_err(|_| anyhow!("\"{shown}\" is no header's name"))?;
        let mut value = HeaderValue::try_from(value.trim())
            .map_err(|_| anyhow!("the header {shown} holds a control character"))?;
        value.set_sensitive(true);
        map.try_insert(name, value)?;
    }
    Ok(map)
}

/// Whether a token may travel there.
pub fn is_secure(url: &Url) -> bool {
    url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url))
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// Before the first client is made.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds without CMake")]
pub fn choose_cryptography() {
    let _ = rustls::crypto::ring::default_provider().install_default();
}
