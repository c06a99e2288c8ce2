//! A policy as its files and flags declare it, before any path is looked up.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use mcpbox_decide::Mode;
use mcpbox_decide::net::{Endpoint, IpNet};

use crate::baseline::Baseline;
use crate::{Condition, Credential, HttpRule, PassKeys};

/// The kinds of finding that the poisoning scan reports, and that `accept` may name.
pub const FINDING_CATEGORIES: [&str; 11] = [
    "credential_theft",
    "exfiltration",
    "hidden_instructions",
    "concealment",
    "tool_override",
    "shell_injection",
    "invisible_characters",
    "look_alike",
    "terminal_escape",
    "encoded_payload",
    "custom",
];

/// Where a rule was written. Records and errors name a rule by this.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    /// A file's path, a built-in policy's name, or a flag such as `--read`.
    pub source: Arc<str>,
    /// Absent for a flag.
    pub line: Option<u32>,
    /// Built-in rules use what the host has. The user's own are enforced or stop the launch.
    pub built_in: bool,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}", self.source),
            None => f.write_str(&self.source),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Sourced<T> {
    pub value: T,
    pub origin: Origin,
}

/// A policy with everything that it extends merged in.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    /// The packages and absolute paths of the servers that it is for. Not inherited.
    pub source: Vec<Sourced<String>>,
    pub mode: Option<Sourced<Mode>>,
    pub concurrency: Option<Sourced<Concurrency>>,
    pub refusal: Option<Sourced<Refusal>>,
    pub on_change: Option<Sourced<OnChange>>,
    /// What to do with a poisoned definition.
    pub on_finding: Option<Sourced<OnFinding>>,
    pub on_low_trust: Option<Sourced<OnLowTrust>>,
    /// What is masked in a server's messages.
    pub redact: Option<Sourced<Redact>>,
    /// Whether to refuse the tools that write or delete.
    pub read_only: Option<Sourced<bool>>,
    pub sampling: Option<Sourced<Permission>>,
    pub elicitation: Option<Sourced<Permission>>,
    pub credentials: Vec<Sourced<Credential>>,
    pub pass_keys: Option<Sourced<PassKeys>>,
    /// Base policies first, flags last. Several sections may have the same scope.
    pub sections: Vec<Section>,
    pub rules: Vec<Sourced<Rule>>,
    /// The host's, which no policy file can set.
    pub baseline: Baseline,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Concurrency {
    #[default]
    Parallel,
    Serial,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Result,
    Error,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnChange {
    /// The client sees the pinned definition, and calls go on while they still fit it.
    #[default]
    Hold,
    Deny,
    Warn,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnFinding {
    #[default]
    Deny,
    Warn,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Redact {
    /// The server's own secrets.
    #[default]
    Own,
    /// Also anything that is shaped like a token.
    Formats,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnLowTrust {
    #[default]
    Warn,
    Deny,
    WithholdSecrets,
}

/// Whether the server may send a kind of request of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Permission {
    #[default]
    Allow,
    Deny,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    Allow,
    Warn,
    Ask,
    Deny,
}

/// When a section's grants are held.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Scope {
    #[default]
    Server,
    Startup,
    Tool(ToolPattern),
    OtherTools,
}

/// A tool's name, or a glob over names.
#[derive(Clone, Debug)]
pub struct ToolPattern(pub(crate) globset::GlobMatcher);

impl ToolPattern {
    pub fn matches(&self, tool: &str) -> bool {
        self.0.is_match(tool)
    }

    pub fn as_str(&self) -> &str {
        self.0.glob().glob()
    }
}

impl PartialEq for ToolPattern {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Section {
    pub scope: Scope,
    pub read: Vec<Sourced<Grant<PathSpec>>>,
    pub write: Vec<Sourced<Grant<PathSpec>>>,
    pub exec: Vec<Sourced<Grant<PathSpec>>>,
    pub connect: Vec<Sourced<Grant<Endpoint>>>,
    /// The placeholders in `connect`.
    pub connect_entry: Vec<Sourced<EntryHosts>>,
    pub listen: Vec<Sourced<Endpoint>>,
    pub http: Vec<Sourced<HttpRule>>,
    /// It is one of `[[grants]]`, so its tool stays among `[other_tools]`.
    pub is_addition: bool,
    /// It is the user's approval, which can be revoked.
    pub is_approval: bool,
    /// `[server]` only, like all down to `deny_names`.
    pub connect_until_tainted: Vec<Sourced<Endpoint>>,
    pub quiet: Vec<Sourced<Quiet>>,
    /// Folders in which the server may make new files, and use only those.
    pub create: Vec<Sourced<PathSpec>>,
    pub private_ranges: Vec<Sourced<IpNet>>,
    /// Names of variables to pass on. A trailing `*` matches any ending.
    pub env: Vec<Sourced<String>>,
    /// Variables with a fixed value.
    pub set_env: Vec<Sourced<(String, String)>>,
    pub deny: Vec<Sourced<PathSpec>>,
    /// What follows `**/` in `deny`. It may have one `*`.
    pub deny_names: Vec<Sourced<String>>,
    /// Tool sections only, like all below.
    pub action: Option<Sourced<Action>>,
    pub rate: Option<Sourced<Rate>>,
    pub redact: Option<Sourced<bool>>,
    /// Entries of [`FINDING_CATEGORIES`].
    pub accept: Vec<Sourced<&'static str>>,
    /// Its write grants on a git work tree also cover the files there that run code.
    pub checkout: bool,
    /// A file that its `read` has granted stays readable after the call.
    pub keep: bool,
    pub namespaces: Option<Sourced<bool>>,
    /// In bytes.
    pub max_memory: Option<Sourced<u64>>,
    pub max_processes: Option<Sourced<u64>>,
    /// The server may ask the user to open a link in their browser.
    pub open_links: bool,
}

/// Hosts that the server's entry names.
#[derive(Clone, Debug, PartialEq)]
pub enum EntryHosts {
    /// `${endpoints}`: URLs, hosts with ports and sockets, in its arguments and passed variables.
    Endpoints,
    /// `${file:PATH}`: the URLs that are values in a file of settings.
    File(PathSpec),
    /// `${providers}`: the hosts of each well-known key that it is given.
    Providers,
    /// `${env:NAME}`: those in that variable.
    Env(String),
}

/// What is denied without a note or an alarm.
#[derive(Clone, Debug, PartialEq)]
pub enum Quiet {
    Path(PathSpec),
    /// Listing this folder, and nothing in it.
    Listing(PathSpec),
    Endpoint(Endpoint),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Grant<T> {
    Plain(T),
    /// What the call's argument names, if that lies under one of `under`.
    Bound {
        /// The keys of a dotted path.
        arg: Vec<String>,
        under: Vec<T>,
    },
}

/// A path as written. A `suffix` is the text after the placeholder, appended to each path as it is.
#[derive(Clone, Debug, PartialEq)]
pub enum PathSpec {
    /// Absolute: `~` and the policy file's folder are already applied.
    Path(PathBuf),
    /// A bare name under `exec`, to be looked up on `PATH`.
    Program(String),
    /// `${args}`: the paths on the server's command line.
    Args { suffix: String },
    /// `${roots}`: the client's roots.
    Roots { suffix: String },
    /// `${project}`: the working directory, and the client's roots.
    Project { suffix: String },
    /// `${package}`: the folder of the server's own package.
    Package { suffix: String },
    /// `${package}/FOLDER/${env:NAME}`: the relative path in a variable, from that folder.
    InPackage { folder: String, name: String },
    /// `${env:NAME}`: the path in that variable, if it is set.
    Env { name: String, suffix: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    pub calls: u32,
    pub per: std::time::Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub name: String,
    pub when: Condition,
    pub action: Action,
    pub priority: i64,
}
