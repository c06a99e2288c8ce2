//! The proxy that an installation's connections go through.

use std::ffi::OsString;

use super::super::Environment;
use super::super::command::Command;

/// Each URL is as the user wrote it, perhaps with a password.
#[derive(Clone, Debug, Default)]
pub struct Proxy {
    pub http: Option<String>,
    pub https: Option<String>,
    pub exceptions: Option<String>,
}

impl Proxy {
    pub(super) fn from_variables(command: &Command) -> Self {
        let value = |name: &str| {
            let set = |name: &str| command.text_variable(name).filter(|value| !value.is_empty());
            set(name).or_else(|| set(&name.to_uppercase())).map(str::to_owned)
        };
        Self {
            http: value("http_proxy").or_else(|| value("all_proxy")),
            https: value("https_proxy").or_else(|| value("all_proxy")),
            exceptions: value("no_proxy"),
        }
    }

    /// Takes what is not set yet from mcpbox's own settings.
    pub fn or(self, url: Option<&str>, exceptions: Option<&str>) -> Self {
        let url = url.filter(|url| !url.is_empty()).map(str::to_owned);
        Self {
            http: self.http.or(url.clone()),
            https: self.https.or(url),
            exceptions: self.exceptions.or(exceptions.map(str::to_owned)),
        }
    }

    /// In both cases, since programs differ in which they read.
    pub fn variables(&self) -> Environment {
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
        let host = |url: &String| {
            let url = if url.contains("://") { url.clone() } else { format!("http://{url}") };
            let url = url::Url::parse(&url).ok()?;
            let port = url.port_or_known_default().unwrap_or(1080);
            Some((url.host_str()?.trim_matches(['[', ']']).to_owned(), port))
        };
        self.https.iter().chain(&self.http).filter_map(host).collect()
    }
}
