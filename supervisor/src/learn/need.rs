//! What one record asks of a policy.

use std::net::IpAddr;
use std::path::Path;

use mcpbox_decide::files::Access;
use mcpbox_records::record::{Op, Operation, Verdict};
use mcpbox_sandbox::moves_folder_or_link;

use crate::grants::shared;

/// The kernel gives these before it asks the sandbox, or would give them under any policy.
const NEEDS_NO_GRANT: [&str; 5] = ["ENOTDIR", "EEXIST", "EACCES", "EPERM", "ELOOP"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Read,
    Write,
    Exec,
    Connect,
    Listen,
}

impl Key {
    pub fn name(self) -> &'static str {
        ["read", "write", "exec", "connect", "listen"][self as usize]
    }
}

/// A rename is two of these: a `Delete` of the old name and a `Rename` of the new.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Need {
    pub target: String,
    pub op: Op,
    pub addr: Option<IpAddr>,
    pub outcome: Outcome,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Done,
    /// There was no such file.
    Missing,
    /// Blocked, or let through against a `deny`. A rename or link stays one need, with both names.
    Refused {
        rule: String,
        to: Option<String>,
    },
}

impl Need {
    pub fn of(operation: Operation) -> Vec<Self> {
        let target = operation.target_by_name();
        let Operation { op, to, addr, verdict, rule, errno, truncated, .. } = operation;
        let addr = addr.and_then(|addr| addr.parse().ok());
        let need = |op, target, outcome| Self { target, op, addr, outcome };
        let rule = if truncated { "truncated".into() } else { rule.unwrap_or_default() };
        let is_refused = match verdict {
            Verdict::Quiet => return Vec::new(),
            Verdict::Blocked => true,
            Verdict::Audited | Verdict::Warned => {
                !matches!(&*rule, "no-grant" | "private-address" | "tainted")
            }
            Verdict::Allowed | Verdict::Failed => truncated,
        };
        match (errno.as_deref(), to) {
            (_, to) if is_refused => vec![need(op, target, Outcome::Refused { rule, to })],
            _ if rule == "runtime" || rule == shared::RULE => Vec::new(),
            (Some("ENOENT"), _) if op != Op::Resolve => vec![need(op, target, Outcome::Missing)],
            (Some(errno), _) if NEEDS_NO_GRANT.contains(&errno) => Vec::new(),
            (_, Some(to)) => {
                let leaving = if op == Op::Rename { Op::Delete } else { Op::Metadata };
                vec![need(leaving, target, Outcome::Done), need(op, to, Outcome::Done)]
            }
            (_, None) => vec![need(op, target, Outcome::Done)],
        }
    }

    pub fn key(&self) -> Key {
        match self.op {
            Op::Read => Key::Read,
            Op::Exec => Key::Exec,
            Op::Resolve | Op::Connect | Op::Send => Key::Connect,
            Op::Listen => Key::Listen,
            _ => Key::Write,
        }
    }

    pub fn is_done(&self) -> bool {
        self.outcome == Outcome::Done
    }

    pub fn is_network(&self) -> bool {
        self.key() >= Key::Connect
    }

    /// Whether it puts a name in a folder.
    pub fn makes_name(&self) -> bool {
        matches!(self.op, Op::Create | Op::Rename | Op::Link)
    }

    pub fn path(&self) -> &Path {
        Path::new(&self.target)
    }

    /// Records do not tell files from folders, so the disk is asked.
    pub fn access(&self) -> Access {
        match self.op {
            Op::Read if self.path().is_dir() => Access::List,
            Op::Read => Access::Read,
            Op::Exec => Access::Exec,
            Op::Create if self.path().is_dir() => Access::MakeFolder,
            Op::Delete => Access::Remove,
            Op::Metadata => Access::Metadata,
            Op::Rename | Op::Link if moves_folder_or_link(self.path()) => Access::Place,
            Op::Rename | Op::Link => Access::Move,
            _ => Access::Write,
        }
    }
}
