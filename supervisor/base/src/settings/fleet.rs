//! `[telemetry]` and `[daemon]`.

use std::net::SocketAddr;
use std::path::PathBuf;

use toml_edit::Item;
use url::Url;

use super::parse_size;

const JOURNAL_SOCKET: &str = "/run/systemd/journal/socket";

/// A user's table replaces the system's whole.
#[derive(Clone, Debug, PartialEq)]
pub struct TelemetrySettings {
    pub otlp: Option<Url>,
    pub otlp_headers: Vec<(String, String)>,
    pub journald: Option<PathBuf>,
    pub prometheus: Option<SocketAddr>,
    /// Lets another user, or another host, see the servers' names.
    pub prometheus_token: Option<String>,
    /// Whether calls' arguments are exported.
    pub arguments: bool,
    /// For each exporter.
    pub buffer: usize,
}

impl Default for TelemetrySettings {
    fn default() -> Self {
        Self {
            otlp: None,
            otlp_headers: Vec::new(),
            journald: None,
            prometheus: None,
            prometheus_token: None,
            arguments: false,
            buffer: 8 << 20,
        }
    }
}

impl TelemetrySettings {
    pub(super) const KEYS: [&str; 7] = [
        "otlp",
        "otlp_headers",
        "journald",
        "prometheus",
        "prometheus_token",
        "arguments",
        "buffer",
    ];

    pub fn is_on(&self) -> bool {
        self.otlp.is_some() || self.journald.is_some() || self.prometheus.is_some()
    }

    pub(super) fn set(&mut self, key: &str, item: &Item) -> Result<(), &'static str> {
        let text = item.as_str().unwrap_or_default();
        match key {
            "otlp" => {
                let url =
                    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
                self.otlp = Some(url.ok_or(r#"a URL such as "http://localhost:4318""#)?);
            }
            "otlp_headers" => {
                let pair =
                    |(name, value): (&str, &Item)| Some((name.into(), value.as_str()?.into()));
                let pairs = item.as_table_like().and_then(|table| table.iter().map(pair).collect());
                self.otlp_headers =
                    pairs.ok_or(r#"a table such as { Authorization = "Bearer ${TOKEN}" }"#)?;
            }
            "journald" => {
                self.journald = match item.as_bool() {
                    Some(is_on) => is_on.then(|| JOURNAL_SOCKET.into()),
                    None if text.starts_with('/') => Some(text.into()),
                    None => return Err("true, false, or the path of a journal's socket"),
                }
            }
            "prometheus" => {
                self.prometheus =
                    Some(text.parse().or(Err(r#"an address such as "127.0.0.1:9464""#))?)
            }
            "prometheus_token" => {
                let token = (!text.is_empty()).then(|| text.into());
                self.prometheus_token = Some(token.ok_or(r#"text such as "${METRICS_TOKEN}""#)?);
            }
            "arguments" => self.arguments = item.as_bool().ok_or("true or false")?,
            "buffer" => {
                let size = parse_size(text).filter(|size| (64_000..=1 << 32).contains(size));
                self.buffer = size.ok_or(r#"a size from "64KB" to "4GiB""#)? as usize;
            }
            _ => {}
        }
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct DaemonSettings {
    pub sandboxes_per_user: usize,
}

impl Default for DaemonSettings {
    fn default() -> Self {
        Self { sandboxes_per_user: 256 }
    }
}

impl DaemonSettings {
    pub(super) const KEYS: [&str; 1] = ["sandboxes_per_user"];

    pub(super) fn set(&mut self, key: &str, item: &Item) -> Result<(), &'static str> {
        if key == "sandboxes_per_user" {
            let number = item.as_integer().filter(|number| (1..=1024).contains(number));
            self.sandboxes_per_user = number.ok_or("a whole number from 1 to 1024")? as usize;
        }
        Ok(())
    }
}
