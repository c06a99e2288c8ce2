//! The protobuf messages on the daemon's socket. Each request gets one response.

use prost::{Message, Oneof};

/// Covers these messages and the layout of the eBPF maps. Field 1 of both envelopes never changes.
pub const PROTOCOL: u32 = 2;
/// The longest request.
pub const MAX_REQUEST: usize = 64 << 10;

#[derive(Message)]
pub struct Request {
    #[prost(uint32, tag = "1")]
    pub protocol: u32,
    #[prost(oneof = "Ask", tags = "2, 3, 4, 5, 6, 7, 8, 9")]
    pub ask: Option<Ask>,
}

#[derive(Oneof)]
pub enum Ask {
    #[prost(message, tag = "2")]
    Hello(()),
    /// Takes a slot until the connection closes. Its maps come with the response.
    #[prost(message, tag = "3")]
    Reserve(()),
    /// Comes with a pidfd of the caller's child. The tripwires come with the response.
    #[prost(message, tag = "4")]
    Attach(Attach),
    #[prost(message, tag = "5")]
    Report(Report),
    #[prost(message, tag = "6")]
    Status(()),
    #[prost(message, tag = "7")]
    Checkpoints(RunOf),
    /// The runs that it has checkpoints of: the caller's, or for root everyone's.
    #[prost(message, tag = "8")]
    Witnessed(()),
    /// From the daemon to its exporter, which reads its settings again.
    #[prost(message, tag = "9")]
    Reload(()),
}

#[derive(Message)]
pub struct Attach {
    /// The caller's own broker is the gate, so the tree is only recorded.
    #[prost(bool, tag = "1")]
    pub declines_gate: bool,
}

/// Records of the one run that this connection stands for.
#[derive(Message)]
pub struct Report {
    /// Whole lines of its log.
    #[prost(bytes = "vec", tag = "1")]
    pub lines: Vec<u8>,
    /// Its first line, when a run goes on over a new connection.
    #[prost(bytes = "vec", tag = "2")]
    pub resumes: Vec<u8>,
    /// The state folder that has its log.
    #[prost(string, tag = "3")]
    pub state: String,
}

#[derive(Message)]
pub struct RunOf {
    #[prost(string, tag = "1")]
    pub run: String,
    /// Only root may name another user.
    #[prost(uint32, tag = "2")]
    pub uid: u32,
}

#[derive(Message)]
pub struct Response {
    #[prost(uint32, tag = "1")]
    pub protocol: u32,
    /// The daemon closes the connection after one.
    #[prost(string, optional, tag = "2")]
    pub error: Option<String>,
    #[prost(message, optional, tag = "3")]
    pub welcome: Option<Welcome>,
    /// For `Attach`: what the gate knows the tree by.
    #[prost(uint64, tag = "4")]
    pub generation: u64,
    /// For `Report`: how many of its records did not reach every exporter.
    #[prost(uint64, tag = "5")]
    pub dropped: u64,
    #[prost(message, repeated, tag = "6")]
    pub runs: Vec<LiveRun>,
    #[prost(message, repeated, tag = "7")]
    pub checkpoints: Vec<Checkpoint>,
    #[prost(message, repeated, tag = "8")]
    pub witnessed: Vec<Witnessed>,
}

/// All but its user is what the run itself has said.
#[derive(Message)]
pub struct Witnessed {
    #[prost(string, tag = "1")]
    pub run: String,
    #[prost(uint32, tag = "2")]
    pub uid: u32,
    #[prost(string, tag = "3")]
    pub server: String,
    #[prost(string, tag = "4")]
    pub state: String,
    /// Seconds since its last checkpoint.
    #[prost(uint64, tag = "5")]
    pub age: u64,
}

impl Response {
    pub fn refusing(error: &anyhow::Error) -> Self {
        Self { protocol: PROTOCOL, error: Some(format!("{error:#}")), ..Self::default() }
    }
}

/// For the exporter: who is at the other end of a connection.
#[derive(Clone, Copy, Message)]
pub struct Peer {
    #[prost(uint32, tag = "1")]
    pub uid: u32,
    #[prost(uint32, tag = "2")]
    pub pid: u32,
}

#[derive(Clone, Message)]
pub struct Welcome {
    /// mcpbox's version.
    #[prost(string, tag = "1")]
    pub version: String,
    /// Why it has no recorder, and why no gate.
    #[prost(string, optional, tag = "2")]
    pub no_recorder: Option<String>,
    #[prost(string, optional, tag = "3")]
    pub no_gate: Option<String>,
    #[prost(message, optional, tag = "4")]
    pub baseline: Option<BaselineFile>,
}

#[derive(Clone, Message)]
pub struct BaselineFile {
    #[prost(string, tag = "1")]
    pub path: String,
    #[prost(string, tag = "2")]
    pub text: String,
}

#[derive(Clone, Message)]
pub struct LiveRun {
    #[prost(string, tag = "1")]
    pub server: String,
    #[prost(string, tag = "2")]
    pub run: String,
    /// The supervisor's process and user.
    #[prost(uint32, tag = "3")]
    pub pid: u32,
    #[prost(uint32, tag = "4")]
    pub uid: u32,
    #[prost(string, tag = "5")]
    pub started: String,
    #[prost(string, tag = "6")]
    pub engine: String,
    #[prost(string, tag = "7")]
    pub mode: String,
    #[prost(uint64, tag = "8")]
    pub calls: u64,
    /// Operations that were blocked, and calls that were refused.
    #[prost(uint64, tag = "9")]
    pub blocked: u64,
}

#[derive(Message)]
pub struct Checkpoint {
    #[prost(uint64, tag = "1")]
    pub seq: u64,
    #[prost(string, tag = "2")]
    pub hash: String,
}
