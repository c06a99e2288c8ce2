//! The presets, and the catalog of policies for well-known servers.

use crate::Source;

/// The policy of a server that has no other.
pub const DEFAULT: &str = "default";

/// Each name with its text.
const PRESETS: &[(&str, &str)] = &[
    (DEFAULT, include_str!("../builtin/default.toml")),
    ("strict", include_str!("../builtin/strict.toml")),
    ("moderate", include_str!("../builtin/moderate.toml")),
    ("permissive", include_str!("../builtin/permissive.toml")),
    ("browser", include_str!("../builtin/browser.toml")),
    ("secret-names", include_str!("../builtin/secret-names.toml")),
];
const CATALOG: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/catalog.rs"));

/// The hosts that a variable's key is for, as entries of `connect`, if it is a well-known one.
pub fn provider_hosts(variable: &str) -> impl Iterator<Item = &'static str> {
    let rows = include_str!("../builtin/providers.txt").lines().filter(|row| !row.starts_with('#'));
    let rows = rows.filter_map(|row| row.split_once('='));
    let own = rows.filter(move |(names, _)| names.split_whitespace().any(|name| name == variable));
    own.flat_map(|(_, hosts)| hosts.split_whitespace())
}

pub fn names() -> impl Iterator<Item = &'static str> {
    PRESETS.iter().chain(CATALOG).map(|(name, _)| *name)
}

pub fn is_in_catalog(name: &str) -> bool {
    CATALOG.iter().any(|(known, _)| *known == name)
}

pub fn get(name: &str) -> Option<Source> {
    let (_, text) = PRESETS.iter().chain(CATALOG).find(|(known, _)| *known == name)?;
    Some(Source { name: name.into(), path: None, text: (*text).into() })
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
    // Every launch asks, so the files are not parsed for it.
    let quoted = format!("\"{package}\"");
    let lists_it = |line: &str| line.starts_with("source = ") && line.contains(&quoted);
    CATALOG.iter().find(|(_, text)| text.lines().any(lists_it)).map(|(name, _)| *name)
}
