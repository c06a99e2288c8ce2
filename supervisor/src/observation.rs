//! One thing that a server did or tried, as any recorder reports it.

use std::ffi::OsString;
use std::path::Path;

use mcpbox_policy::files::Access;
use mcpbox_policy::{Decision, Denial};
use nix::errno::Errno;

use crate::audit::record::Op;
use crate::grants::live::{Judgement, Live};

#[derive(Clone, Debug)]
pub struct Observation {
    pub pid: u32,
    pub op: Op,
    pub target: OsString,
    pub to: Option<OsString>,
    pub addr: Option<String>,
    /// For a connection by address: a name that had resolved to it, and by which it was judged.
    pub resolved_from: Option<String>,
    pub ending: Ending,
    pub judgement: Judgement,
    pub truncated: bool,
    /// For a look-up: the port that the server is likely to want.
    pub likely_port: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Done,
    /// It was let through, and its end was not seen.
    Predicted,
    /// The sandbox stopped it.
    Blocked,
    Failed(Errno),
}

impl Observation {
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

    /// `name` is such as `ptrace` or `unshare(CLONE_NEWUSER)`, and `errno` is what the server got.
    pub fn refused_syscall(pid: u32, name: &str, errno: Errno, live: &Live) -> Self {
        let judgement = live.place(Decision::Denied(Denial::Quiet), None);
        Self::new(pid, Op::Syscall, name.into(), Ending::Failed(errno), judgement)
    }
}

/// Whether a rename or link of `path` needs [`Access::Place`] at its new name.
pub fn moves_folder_or_link(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir() || metadata.is_symlink())
}

/// What an open with these flags does. `creates` is set when the file was not there before.
pub fn classify_open(flags: i32, creates: bool, folder: bool) -> (Op, Access) {
    if creates {
        (Op::Create, Access::Write)
    } else if flags & libc::O_ACCMODE != libc::O_RDONLY || flags & libc::O_TRUNC != 0 {
        (Op::Write, Access::Write)
    } else {
        (Op::Read, if folder { Access::List } else { Access::Read })
    }
}
