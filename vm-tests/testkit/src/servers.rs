//! The real servers, SDKs and launchers that the tests use, which `cargo xtask setup` installs.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use nix::unistd::geteuid;

pub const FILESYSTEM: &str = "@modelcontextprotocol/server-filesystem@2026.8.31";
pub const TIME: &str = "mcp-server-time==2026.10.19";
pub const PYTHON_SDK: &str = "mcp==2.4.1";

/// The npm packages in the cache's folder `node`.
pub const NODE: &[&str] = &[
    FILESYSTEM,
    "@modelcontextprotocol/server-memory@2026.8.31",
    "@modelcontextprotocol/sdk@1.32.3",
];

/// The npm packages in the cache's folder `gateway`.
pub const GATEWAY: &[&str] = &[
    "@modelcontextprotocol/client@2.6.0",
    "@modelcontextprotocol/conformance@0.2.0-alpha.12",
    "@modelcontextprotocol/node@2.1.2",
    "@modelcontextprotocol/sdk@1.32.3",
    "@modelcontextprotocol/server@2.6.0",
    "@modelcontextprotocol/server-everything@2026.8.31",
];

/// The npm packages in the cache's folder `popular`, which run under the default policy.
pub const POPULAR: &[&str] = &[
    "@eslint/mcp@0.3.13",
    "@modelcontextprotocol/server-postgres@0.6.2",
    "figma-developer-mcp@0.13.2",
    "repomix@1.19.0",
];

/// The npm packages in the cache's folder `agents`.
pub const AGENTS: &[&str] = &["@anthropic-ai/claude-code@2.1.358", "@openai/codex@0.177.4"];

/// The npm packages in the cache's folder `report`. The first has SARIF's schema.
pub const REPORT_READERS: &[&str] = &[
    "@microsoft/jest-sarif@1.0.0-beta.0",
    "jsonschema@1.5.0",
    "marked@18.2.1",
    "playwright-core@1.64.1",
    "yaml@2.9.1",
];

/// The Python packages in the cache's virtualenv `python`.
pub const PYTHON: &[&str] = &[
    PYTHON_SDK,
    TIME,
    "mcp-server-git==2026.10.19",
    "mcp-server-fetch==2026.10.24",
    "uv==0.13.15",
];

/// The cache's virtualenvs. The sqlite server has its own, because it crashes on the newer SDK.
pub const VIRTUALENVS: &[(&str, &[&str])] = &[
    ("python", PYTHON),
    ("otlp", &["rotel==0.0.1a15", "opentelemetry-proto==1.46.2"]),
    ("redis-mcp", &["redis-mcp-server==0.5.1"]),
    ("sqlite", &["mcp==1.30.0", "mcp-server-sqlite==2025.4.25"]),
];

/// How this machine reaches its registries, if not in the usual way.
const REGISTRY_SETTINGS: &[&str] = &[
    "HTTPS_PROXY",
    "https_proxy",
    "NO_PROXY",
    "no_proxy",
    "NODE_EXTRA_CA_CERTS",
    "SSL_CERT_FILE",
    "npm_config_registry",
    "UV_DEFAULT_INDEX",
];

pub fn registry_settings() -> impl Iterator<Item = (&'static str, OsString)> {
    REGISTRY_SETTINGS.iter().filter_map(|name| Some((*name, env::var_os(name)?)))
}

/// Outside the checkout, because an ordinary user must be able to read what root installed.
pub fn cache() -> PathBuf {
    let default = || match env::home_dir() {
        Some(home) if !geteuid().is_root() => home.join(".cache/mcpbox-tests"),
        _ => "/var/cache/mcpbox-tests".into(),
    };
    env::var_os("MCPBOX_TEST_CACHE").map_or_else(default, PathBuf::from)
}

/// A path in the cache, such as `node/node_modules/.bin/mcp-server-memory` or `python/bin/uvx`.
#[track_caller]
pub fn installed(path: &str) -> PathBuf {
    let path = cache().join(path);
    assert!(path.exists(), "{path:?} is missing: run `cargo xtask setup`");
    path
}

#[track_caller]
pub fn filesystem() -> PathBuf {
    installed("node/node_modules/.bin/mcp-server-filesystem")
}
