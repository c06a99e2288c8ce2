//! Which key belongs where.

use super::reader::Entry;
use crate::Problem;
use crate::diagnostic::quoted;

pub(super) const TOP: &[&str] = &[
    "version",
    "extends",
    "source",
    "mode",
    "concurrency",
    "refusal",
    "on_change",
    "on_finding",
    "on_low_trust",
    "redact",
    "read_only",
    "sampling",
    "elicitation",
    "pass_keys",
    "credentials",
    "server",
    "startup",
    "tools",
    "other_tools",
    "rules",
    "grants",
];
pub(super) const SERVER: &[&str] = &[
    "read",
    "write",
    "exec",
    "connect",
    "listen",
    "http",
    "private_ranges",
    "env",
    "set_env",
    "deny",
    "connect_until_tainted",
    "quiet",
    "namespaces",
    "max_memory",
    "max_processes",
    "open_links",
    "create",
];
pub(super) const ADDITION: &[&str] =
    &["tool", "read", "write", "exec", "connect", "listen", "http", "env"];
pub(super) const STARTUP: &[&str] = &["read", "write", "exec", "connect", "listen", "http"];
pub(super) const TOOL: &[&str] = &[
    "read", "write", "exec", "connect", "listen", "action", "rate", "redact", "accept", "checkout",
    "keep", "http",
];
pub(super) const CREDENTIAL: &[&str] =
    &["hosts", "default_hosts", "header", "query", "option", "when", "grant", "held"];
pub(super) const RULE: &[&str] = &["name", "when", "action", "priority"];
pub(super) const BOUND: &[&str] = &["arg", "under"];

/// Each set of keys, with the way to get a stray key there.
const HOMES: &[(&[&str], &str)] = &[
    (TOP, "move it to the top level, above the first section"),
    (SERVER, "move it under `[server]`"),
    (TOOL, "move it under `[tools.NAME]` or `[other_tools]`"),
    (RULE, "move it under `[[rules]]`"),
    (BOUND, "use it in a tool's grant, as in `read = [{ arg = \"path\", under = \"~/dir\" }]`"),
];

/// The problem with a key that is not among `known`.
pub(super) fn stray(entry: Entry<'_>, known: &[&str]) -> Problem {
    // The top level's `redact` is a string.
    let is_of_a_tool = entry.key == "redact" && entry.item.is_bool();
    let mut homes = HOMES.iter().filter(|(keys, _)| !is_of_a_tool || *keys == TOOL);
    match homes.find(|(keys, _)| keys.contains(&entry.key)) {
        Some(&(_, help)) => {
            Problem::new(format!("{} does not belong here", quoted(entry.key)), help)
        }
        None => Problem::unknown("key", entry.key, known),
    }
}
