//! The presets, and the policies for well-known servers.

use crate::Source;

/// The policy of a server that has no other.
pub const DEFAULT: &str = "default";

struct BuiltIn {
    name: &'static str,
    /// The package that gets this policy by default. Presets have none.
    package: Option<&'static str>,
    text: &'static str,
}

macro_rules! built_in {
    ($name:literal, $package:expr) => {
        BuiltIn {
            name: $name,
            package: $package,
            text: include_str!(concat!("../builtin/", $name, ".toml")),
        }
    };
}

const ALL: &[BuiltIn] = &[
    built_in!("default", None),
    built_in!("strict", None),
    built_in!("moderate", None),
    built_in!("permissive", None),
    built_in!("server-everything", Some("npm:@modelcontextprotocol/server-everything")),
    built_in!("server-filesystem", Some("npm:@modelcontextprotocol/server-filesystem")),
    built_in!("server-memory", Some("npm:@modelcontextprotocol/server-memory")),
    built_in!(
        "server-sequential-thinking",
        Some("npm:@modelcontextprotocol/server-sequential-thinking")
    ),
    built_in!("mcp-server-fetch", Some("pypi:mcp-server-fetch")),
    built_in!("mcp-server-git", Some("pypi:mcp-server-git")),
    built_in!("mcp-server-sqlite", Some("pypi:mcp-server-sqlite")),
    built_in!("mcp-server-time", Some("pypi:mcp-server-time")),
];

/// The hosts that a variable's key is for, as entries of `connect`, if it is a well-known one.
pub fn provider_hosts(variable: &str) -> impl Iterator<Item = &'static str> {
    let rows = include_str!("../builtin/providers.txt").lines().filter(|row| !row.starts_with('#'));
    let rows = rows.filter_map(|row| row.split_once('='));
    let own = rows.filter(move |(names, _)| names.split_whitespace().any(|name| name == variable));
    own.flat_map(|(_, hosts)| hosts.split_whitespace())
}

pub fn names() -> impl Iterator<Item = &'static str> {
    ALL.iter().map(|policy| policy.name)
}

pub fn get(name: &str) -> Option<Source> {
    let policy = ALL.iter().find(|policy| policy.name == name)?;
    Some(Source { name: name.into(), path: None, text: policy.text.to_owned() })
}

/// The name of the built-in policy for `package`, which is given without a version. It is taken
/// for Python's unless it has a scope or starts with `npm:`.
pub fn for_package(package: &str) -> Option<&'static str> {
    // Python ignores case and treats `-`, `_` and `.` alike. An npm name is exact.
    let package = match package.strip_prefix("npm:").or(package.starts_with('@').then_some(package))
    {
        Some(name) => format!("npm:{name}"),
        None => format!("pypi:{}", package.to_ascii_lowercase().replace(['_', '.'], "-")),
    };
    ALL.iter().find(|policy| policy.package == Some(&package)).map(|policy| policy.name)
}
