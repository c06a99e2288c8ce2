//! One thing that a sandboxed process did or tried, as any recorder reports it.

use std::ffi::OsString;

use crate::Judgement;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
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
    /// One exchange on a connection that an interceptor has taken over.
    Request,
    /// One that seccomp refuses to every sandbox.
    Syscall,
}

#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Observation {
    pub pid: u32,
    pub op: Op,
    pub target: OsString,
    /// The new name of a rename or a link.
    pub to: Option<OsString>,
    /// The address behind a host name.
    pub addr: Option<String>,
    /// For a connection by address: a name that had resolved to it, and by which it was judged.
    pub resolved_from: Option<String>,
    pub ending: Ending,
    pub judgement: Judgement,
    /// The path was too long or too deep to resolve.
    pub truncated: bool,
    /// For a look-up: the port that is likely to be wanted.
    pub likely_port: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Ending {
    Done,
    /// It was let through, and its end was not seen.
    Predicted,
    /// The sandbox stopped it.
    Blocked,
    /// With this errno.
    Failed(i32),
}

impl Observation {
    /// Whether letting it through shows the sandbox something of the user's.
    pub fn taints(&self) -> bool {
        self.judgement.is_users && !matches!(self.op, Op::Create | Op::Delete | Op::Metadata)
    }

    pub fn new(pid: u32, op: Op, target: OsString, ending: Ending, judgement: Judgement) -> Self {
        Self {
            pid,
            op,
            target,
            to: None,
            addr: None,
            resolved_from: None,
            ending,
            judgement,
            truncated: false,
            likely_port: None,
        }
    }
}
