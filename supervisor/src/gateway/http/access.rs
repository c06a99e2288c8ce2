//! Who may use the endpoint: the `Host`, the `Origin` and the bearer token.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result};
use hyper::StatusCode;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::uri::Authority;
use sha2::{Digest, Sha256};
use url::Url;

use super::Options;
use super::body::{Refusal, Reply, empty};

pub struct Access {
    /// Hashes are compared, so that the time taken says nothing of the token.
    token: Option<[u8; 32]>,
    is_loopback: bool,
    hosts: Vec<String>,
    origins: Vec<url::Origin>,
}

impl Access {
    pub fn new(options: &Options, address: SocketAddr) -> Result<Self> {
        let host = |host: &String| {
            host_of(host).with_context(|| format!("--allow-host {host:?} is not a host name"))
        };
        let mut hosts = options.hosts.iter().map(host).collect::<Result<Vec<_>>>()?;
        hosts.extend(host_of(&options.address));
        let origin = |origin: &String| {
            let parsed = Url::parse(origin).ok().map(|url| url.origin()).filter(|it| it.is_tuple());
            parsed.with_context(|| format!("--allow-origin {origin:?} is not like https://HOST"))
        };
        Ok(Self {
            token: options.token.as_ref().map(|token| Sha256::digest(token).into()),
            is_loopback: address.ip().is_loopback(),
            hosts,
            origins: options.origins.iter().map(origin).collect::<Result<_>>()?,
        })
    }

    /// A web page can point its own name at this host, but cannot choose these two headers.
    pub fn check_origin(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let host = single(headers, header::HOST).and_then(host_of);
        let is_ours = |host: String| {
            is_loopback(&host)
                || self.hosts.contains(&host)
                || (!self.is_loopback && address_in(&host).is_some())
        };
        if !host.is_some_and(is_ours) {
            return Err(Refusal::new(StatusCode::FORBIDDEN, "this Host needs --allow-host"));
        }
        let origin = single(headers, header::ORIGIN).and_then(|origin| Url::parse(origin).ok());
        let is_allowed = origin.is_some_and(|origin| {
            self.origins.contains(&origin.origin()) || origin.host_str().is_some_and(is_loopback)
        });
        match is_allowed || !headers.contains_key(header::ORIGIN) {
            true => Ok(()),
            false => Err(Refusal::new(StatusCode::FORBIDDEN, "this Origin needs --allow-origin")),
        }
    }

    pub fn has_token(&self) -> bool {
        self.token.is_some()
    }

    pub fn check_token(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let given = single(headers, header::AUTHORIZATION).and_then(|value| value.split_once(' '));
        let given = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let given = given.map(|(_, token)| Sha256::digest(token.trim()).into());
        match given.is_some() && given == self.token {
            true => Ok(()),
            false => {
                Err(Refusal::new(StatusCode::UNAUTHORIZED, "the bearer token is missing or wrong"))
            }
        }
    }

    /// Only the pages of `--allow-origin` may read replies.
    pub fn shared_with(&self, headers: &HeaderMap) -> Option<HeaderValue> {
        let origin = Url::parse(single(headers, header::ORIGIN)?).ok()?.origin();
        headers.get(header::ORIGIN).filter(|_| self.origins.contains(&origin)).cloned()
    }
}

pub fn share(reply: &mut Reply, origin: HeaderValue) {
    let (headers, session) = (reply.headers_mut(), mcpbox_mcp::headers::SESSION);
    headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static(session));
}

/// It lets a page in only together with `share`.
pub fn preflight(asked: &HeaderMap) -> Reply {
    let mut reply = empty(StatusCode::NO_CONTENT);
    let methods = HeaderValue::from_static("GET, POST, DELETE");
    reply.headers_mut().insert(header::ACCESS_CONTROL_ALLOW_METHODS, methods);
    if let Some(names) = asked.get(header::ACCESS_CONTROL_REQUEST_HEADERS) {
        reply.headers_mut().insert(header::ACCESS_CONTROL_ALLOW_HEADERS, names.clone());
    }
    reply
}

/// `None` for a header that is absent, repeated or not ASCII.
pub fn single(headers: &HeaderMap, name: impl header::AsHeaderName) -> Option<&str> {
    let mut values = headers.get_all(name).into_iter();
    values.next().filter(|_| values.next().is_none())?.to_str().ok()
}

fn host_of(authority: &str) -> Option<String> {
    let parsed = authority.parse::<Authority>().ok().filter(|_| !authority.contains('@'))?;
    Some(parsed.host().to_ascii_lowercase())
}

fn address_in(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok()
}

fn is_loopback(host: &str) -> bool {
    host == "localhost" || address_in(host).is_some_and(|address| address.is_loopback())
}
