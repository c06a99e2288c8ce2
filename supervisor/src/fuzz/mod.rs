//! The fuzz targets. Each panics if a parser does, or if it breaks a promise.

mod command;
mod config;
mod control;
mod detect;
mod gateway;
mod http;
mod inspect;
mod log;
mod network;
mod pins;
mod policy;
mod protocol;

use std::path::Path;

pub struct Target {
    pub name: &'static str,
    /// Sets up the target's own folder, and gives inputs to start from.
    pub seeds: fn(&Path) -> Vec<Vec<u8>>,
    pub run: fn(&[u8], &Path),
}

pub const TARGETS: &[Target] = &[
    protocol::FRAMING,
    protocol::SESSION,
    command::COMMAND,
    config::CONFIG,
    detect::DETECT,
    policy::POLICY,
    policy::RULES,
    policy::HOSTS,
    network::DNS,
    network::TLS,
    network::ADDRESS,
    http::HTTP,
    gateway::GATEWAY,
    gateway::HEADERS,
    gateway::SERVERS,
    control::CONTROL,
    log::LOG,
    pins::PINS,
    inspect::REDACT,
    inspect::STDERR,
    inspect::SCAN,
];

fn inputs<T: Into<Vec<u8>>>(seeds: impl IntoIterator<Item = T>) -> Vec<Vec<u8>> {
    seeds.into_iter().map(Into::into).collect()
}

/// Whether text is JSON by RFC 8259, which allows lone surrogates and numbers of any size.
fn is_json(text: &str) -> bool {
    serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
}
