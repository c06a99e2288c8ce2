//! The trusted core's terms in the log's, which must not change when those do.

use mcpbox_decide as decide;

use super::{Op, Phase};

impl From<decide::Op> for Op {
    fn from(op: decide::Op) -> Self {
        match op {
            decide::Op::Read => Self::Read,
            decide::Op::Write => Self::Write,
            decide::Op::Create => Self::Create,
            decide::Op::Delete => Self::Delete,
            decide::Op::Rename => Self::Rename,
            decide::Op::Link => Self::Link,
            decide::Op::Metadata => Self::Metadata,
            decide::Op::Exec => Self::Exec,
            decide::Op::Resolve => Self::Resolve,
            decide::Op::Connect => Self::Connect,
            decide::Op::Send => Self::Send,
            decide::Op::Listen => Self::Listen,
            decide::Op::Request => Self::Request,
            decide::Op::Syscall => Self::Syscall,
        }
    }
}

impl From<Op> for decide::Op {
    fn from(op: Op) -> Self {
        match op {
            Op::Read => Self::Read,
            Op::Write => Self::Write,
            Op::Create => Self::Create,
            Op::Delete => Self::Delete,
            Op::Rename => Self::Rename,
            Op::Link => Self::Link,
            Op::Metadata => Self::Metadata,
            Op::Exec => Self::Exec,
            Op::Resolve => Self::Resolve,
            Op::Connect => Self::Connect,
            Op::Send => Self::Send,
            Op::Listen => Self::Listen,
            Op::Request => Self::Request,
            Op::Syscall => Self::Syscall,
        }
    }
}

impl From<decide::Phase> for Phase {
    fn from(phase: decide::Phase) -> Self {
        match phase {
            decide::Phase::Startup => Self::Startup,
            decide::Phase::Call => Self::Call,
            decide::Phase::Idle => Self::Idle,
        }
    }
}
