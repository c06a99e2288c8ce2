//! Which proxy to use, for a server's connections, installs and mcpbox's own requests.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::net::IpAddr;

use ipnet::IpNet;
use url::Url;

/// Each URL is as the user wrote it, perhaps with a password.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProxySettings {
    pub http: Option<String>,
    pub https: Option<String>,
    /// A list as in `NO_PROXY`.
    pub exceptions: Option<String>,
}

impl ProxySettings {
    /// The usual variables, in either case.
    pub fn from_variables<'a>(look_up: impl Fn(&str) -> Option<&'a str>) -> Self {
        let value = |name: &str| {
            let set = |name: &str| look_up(name).filter(|value| !value.is_empty());
            set(name).or_else(|| set(&name.to_uppercase())).map(str::to_owned)
        };
        Self {
            http: value("http_proxy").or_else(|| value("all_proxy")),
            https: value("https_proxy").or_else(|| value("all_proxy")),
            exceptions: value("no_proxy"),
        }
    }

    pub fn is_variable(name: &OsStr) -> bool {
        ["http_proxy", "https_proxy", "all_proxy"].iter().any(|it| name.eq_ignore_ascii_case(it))
    }

    pub fn from_environment(env: &BTreeMap<OsString, OsString>) -> Self {
        Self::from_variables(|name| env.get(OsStr::new(name))?.to_str())
    }

    pub fn of_this_process() -> Self {
        Self::from_environment(&std::env::vars_os().collect())
    }

    /// Takes what is not set yet from mcpbox's own settings.
    pub fn or(self, url: Option<&str>, exceptions: Option<&str>) -> Self {
        let set = |value: Option<&str>| value.filter(|it| !it.is_empty()).map(str::to_owned);
        Self {
            http: self.http.or(set(url)),
            https: self.https.or(set(url)),
            exceptions: self.exceptions.or(set(exceptions)),
        }
    }

    /// In both cases, since programs differ in which they read.
    pub fn variables(&self) -> BTreeMap<OsString, OsString> {
        let all = [
            ("http_proxy", &self.http),
            ("https_proxy", &self.https),
            ("no_proxy", &self.exceptions),
        ];
        let set = all.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
        set.flat_map(|(name, value)| {
            [name.to_owned(), name.to_uppercase()].map(|name| (name.into(), OsString::from(value)))
        })
        .collect()
    }

    /// Where the proxies listen, the one for HTTPS first.
    pub fn hosts(&self) -> Vec<(String, u16)> {
        self.https.iter().chain(&self.http).filter_map(|it| host_of(&parse(it)?)).collect()
    }

    /// Whether a host, known by its name or its address or both, is reached without a proxy.
    pub fn excepts(&self, name: Option<&str>, address: Option<IpAddr>, port: Option<u16>) -> bool {
        let list = self.exceptions.as_deref().unwrap_or_default().to_ascii_lowercase();
        list.split([',', ' ']).filter(|entry| !entry.is_empty()).any(|entry| {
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

/// A proxy's URL, whose scheme may be left out.
pub fn parse(text: &str) -> Option<Url> {
    let scheme = if text.contains("://") { "" } else { "http://" };
    Url::parse(&format!("{scheme}{text}")).ok()
}

pub fn host_of(proxy: &Url) -> Option<(String, u16)> {
    let host = proxy.host_str()?.trim_matches(['[', ']']);
    Some((host.to_owned(), proxy.port_or_known_default().unwrap_or(1080)))
}
