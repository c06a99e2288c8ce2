//! The records of a run, as `docs/audit/log.md` defines them.

mod from_core;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use mcpbox_base::call::{CallRef, Ruling, Verdict};
pub use mcpbox_base::category::Severity;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// What a record says, apart from the fields that the log adds to each.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    RunStart(Box<RunStart>),
    RunEnd(RunEnd),
    Call(CallStart),
    Result(CallEnd),
    File(Operation),
    Exec(Operation),
    Net(Operation),
    Http(Operation),
    Syscall(Operation),
    ToolSeen(ToolSeen),
    ToolChanged(ToolChanged),
    Detection(Detection),
    Lost(Lost),
    Change(Change),
    Package(Package),
    Peer(Peer),
}

/// What an instance runs, or what an installation is about to run the scripts of.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Package {
    /// `npm:NAME@VERSION` or `pypi:NAME@VERSION`, as the others are too.
    pub release: Option<String>,
    pub dependencies: Vec<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub installer: bool,
}

/// What the client or the server calls itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Peer {
    pub from: String,
    pub name: String,
    pub version: Option<String>,
}

/// The server's rights, or its process, changed while it ran.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    /// `approval`, `reload`, `taint`, `restart`, `stop`, `update` or `rollback`.
    pub change: String,
    pub cause: String,
    /// The user who asked for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunStart {
    /// mcpbox's version.
    pub version: String,
    /// The log masks secret-looking words.
    pub command: Vec<String>,
    pub cwd: String,
    pub host: String,
    pub kernel: String,
    /// The user that the server runs as.
    pub uid: u32,
    /// The supervisor's process.
    pub pid: u32,
    pub identity: Option<String>,
    pub job: Option<String>,
    /// `install`, `update` or `trial`, if it has no client to serve.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub purpose: Option<String>,
    /// A file's path or a built-in policy's name.
    pub policy: String,
    pub policy_hash: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline_hash: Option<String>,
    /// The run reports to the daemon.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub daemon: bool,
    pub mode: String,
    pub engine: String,
    pub recorder: String,
    pub gate: String,
    /// 0 when the server is not confined.
    pub landlock_abi: u32,
    /// What the policy asks for and this host does not enforce.
    pub warnings: Vec<String>,
    #[serde(flatten)]
    pub given: Given,
}

/// What a server starts with that no operation shows, and that a learned policy must keep.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Given {
    /// Tells apart the programs that share an ID.
    pub server_key: String,
    /// Its ecosystem and package, such as `npm:@acme/notes`, or the path of its script or program.
    pub source: Option<String>,
    pub package: Option<String>,
    pub package_version: Option<String>,
    pub package_digest: Option<String>,
    /// What `${package}` stands for. Unknown in a run that begins by installing it.
    pub package_dir: Option<String>,
    /// What `${args}` stands for.
    pub path_args: Vec<String>,
    /// The names of the variables that the policy passes on.
    pub env: Vec<String>,
    /// The names of those that mcpbox was given and did not pass on.
    pub withheld_env: Vec<String>,
    /// `NAME=value` for those that the policy sets. The log masks secret-looking values.
    pub set_env: Vec<String>,
    /// The keys that it got placeholders for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub credentials: Vec<HiddenKey>,
}

/// Its fields are a credential's in a policy.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HiddenKey {
    pub name: String,
    pub hosts: Vec<String>,
    pub header: Vec<String>,
    pub query: Vec<String>,
    pub option: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunEnd {
    /// mcpbox's exit status.
    pub status: i32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signal: Option<i32>,
    /// mcpbox's own failure, if that ended the run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    pub total_calls: u64,
    pub blocked: u64,
    /// Use of the runtime outside any call.
    pub runtime: RuntimeUse,
}

/// How often each operation touched the runtime, in place of a record for each.
pub type RuntimeUse = BTreeMap<Op, u64>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallStart {
    /// Always one call, so that every record names its calls the same way.
    pub calls: Vec<Arc<CallRef>>,
    pub method: String,
    /// The log masks secret-looking values and cuts long ones.
    pub args: Value,
    #[serde(flatten)]
    pub ruling: Option<Ruling>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallEnd {
    pub calls: Vec<Arc<CallRef>>,
    /// `ok`, `tool_error`, `error`, `input_required`, `cancelled`, `expired`, `server_exit` or `refused`.
    pub outcome: String,
    pub duration_us: u64,
    pub blocked: u64,
    pub runtime: RuntimeUse,
    /// The server's score after the call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trust: Option<u16>,
    /// The client's W3C trace context.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Operation {
    pub op: Op,
    pub target: String,
    /// The new name of a rename or link.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    /// The address behind a host name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub addr: Option<String>,
    /// For a connection by address: a name that had resolved to it, and by which it was judged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resolved_from: Option<String>,
    pub verdict: Verdict,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// A name such as `ENOENT`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub errno: Option<String>,
    /// The TOML that would allow it, and the file to add that to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fix_file: Option<String>,
    /// What `mcpbox allow` knows it by.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub denial: Option<String>,
    pub pid: u32,
    pub phase: Phase,
    pub calls: Vec<Arc<CallRef>>,
    /// How many more calls may have made it than `calls` has room for.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub more_calls: u64,
    /// Absent outside a call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attribution: Option<Attribution>,
    pub count: u64,
    /// The syscall was let through, and its end was not seen.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub predicted: bool,
    /// The path was too long or too deep to resolve, and `target` is a part of it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
    /// npm, uv or an install script made it, and not the server.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub installer: bool,
    #[serde(flatten)]
    pub request: Box<Request>,
}

/// What only an `http` record has.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Request {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    /// The API's. Absent if no response came.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// The key that it carried, or would have. Several have commas between them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credential: Option<String>,
    /// A placeholder that it had outside the key's place, and where.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub misplaced: Option<String>,
    /// Its body was GraphQL, with queries alone.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub graphql_query: bool,
}

/// `host:port` with the host by which it was judged, which is what a policy has to name.
pub fn by_name(target: &str, resolved_from: Option<&str>) -> String {
    match resolved_from.zip(target.rsplit_once(':')) {
        Some((name, (_, port))) => format!("{name}:{port}"),
        None => target.into(),
    }
}

impl Operation {
    /// Its target, after the method if it is a request.
    pub fn subject(&self) -> String {
        let method = self.request.method.as_ref().map(|method| format!("{method} "));
        method.unwrap_or_default() + &self.target
    }

    pub fn target_by_name(&self) -> String {
        by_name(&self.target, self.resolved_from.as_deref())
    }

    /// Whether a name of its own is one that no policy can spell.
    pub fn has_raw_bytes(&self) -> bool {
        let mut names = [&self.target].into_iter().chain(&self.to);
        self.fix.is_none() && names.any(|name| name.contains(char::REPLACEMENT_CHARACTER))
    }
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// A tool's definition, the first time in a run that the server gives it in this form.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolSeen {
    pub tool: String,
    /// `new`, `unchanged` or `changed`.
    pub status: String,
    /// The hash of the definition. The record's own is `hash`.
    pub definition: String,
    pub findings: Vec<Finding>,
    /// `blocked` if the tool is hidden and refused.
    pub verdict: Verdict,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolChanged {
    pub tool: String,
    /// The hashes of the pinned definition and of the new one.
    pub pinned: String,
    pub definition: String,
    /// Where they differ, such as `inputSchema.properties.path.description`.
    pub fields: Vec<String>,
    pub verdict: Verdict,
}

/// Something that the poisoning scan saw in one text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub category: String,
    pub severity: Severity,
    /// Such as `description` or `inputSchema.properties.path.description`.
    pub field: String,
    /// Short, and safe to print.
    pub excerpt: String,
}

/// Something that mcpbox refused, dropped, masked or found in a message.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Detection {
    /// `protocol`, `hygiene`, `redaction`, `policy`, `trust`, `telemetry`, or a finding's category.
    pub category: String,
    /// `client`, `server` or `mcpbox`.
    pub from: String,
    pub detail: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// These three are a finding's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub severity: Option<Severity>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub excerpt: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
    /// The call whose response it is about.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<Arc<CallRef>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lost {
    pub count: u64,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Op {
    Read,
    Write,
    Create,
    Delete,
    Rename,
    Link,
    Metadata,
    Exec,
    Resolve,
    Connect,
    Send,
    Listen,
    Request,
    /// One that seccomp refuses to every server.
    Syscall,
}

impl std::fmt::Display for Op {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(formatter)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Startup,
    Call,
    Idle,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Attribution {
    Exact,
    ByGrant,
    Ambiguous,
}
