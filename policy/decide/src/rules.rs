//! All that holds for a sandbox's whole life, as plain data.

use std::path::PathBuf;

use crate::files::{Access, FileRules, Rights, Target};
use crate::net::{NetRules, Permit, Request};
use crate::{Decision, Denial, Mode};

#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Rules {
    pub mode: Mode,
    pub files: FileRules,
    pub network: NetRules,
    /// Where new names may be made.
    pub targets: Vec<Target>,
    /// The bounds of the grants to come. Landlock's ceiling cannot be raised after the launch, so it
    /// has to know them. They allow nothing by themselves.
    pub later: Vec<Later>,
    /// Listing it taints nothing, since runtimes do so as they start.
    pub cwd: PathBuf,
    /// Some grants on files may be taken back while the sandbox runs.
    pub is_revocable: bool,
    /// It may make user, pid and network namespaces, and change its root. It may never mount.
    pub has_namespaces: bool,
    pub limits: Limits,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Limits {
    /// Of the whole tree, which the broker counts. Threads are not counted.
    pub processes: Option<usize>,
    /// Whether a fork past that fails. Otherwise the new process is killed, which traps no fork: a
    /// signal can make a trapped syscall fail, and shells do not expect that of this one.
    pub refuses_forks: bool,
    /// Bytes of private memory, for each process.
    pub data: Option<u64>,
}

#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Later {
    /// `None` if the place is not known at the launch.
    pub under: Option<PathBuf>,
    pub rights: Rights,
}

impl Rules {
    /// Whether a gate must see every use of the user's files, so that Landlock may hold none of them.
    pub fn needs_every_read(&self) -> bool {
        !self.network.until_tainted.is_empty() || !self.files.hidden.is_empty()
    }

    /// `leased` pairs each further permit in force with the call that holds it, if a call does.
    pub fn decide_network(
        &self,
        request: Request<'_>,
        leased: &[(Option<u64>, &Permit)],
    ) -> Decision {
        let decision = match request {
            Request::Unix { path, listen } => self.decide_socket_file(path, listen, leased),
            _ => self.network.decide(request, leased.iter().copied()),
        };
        // A peer such as a container engine acts outside the sandbox, where no record would follow.
        let reaches_socket = matches!(
            request,
            Request::Unix { listen: false, .. } | Request::Abstract { listen: false, .. }
        );
        match decision {
            Decision::Denied(denial)
                if reaches_socket && self.mode == Mode::Audit && !denial.holds_in_audit() =>
            {
                Decision::Denied(Denial::Socket)
            }
            decision => decision,
        }
    }

    /// A socket is a file too. Without the files' denials, a grant on a folder of sockets would open
    /// the key agent's inside it.
    fn decide_socket_file(
        &self,
        path: &std::path::Path,
        listen: bool,
        leased: &[(Option<u64>, &Permit)],
    ) -> Decision {
        let on = |path| self.network.decide(Request::Unix { path, listen }, leased.iter().copied());
        let is_granted = |path| matches!(on(path), Decision::Granted { .. });
        let is_named = is_granted(path) && !path.parent().is_some_and(is_granted);
        match self.files.decide(path, if listen { Access::Write } else { Access::Read }, []) {
            Decision::Runtime if self.files.is_private(path) => Decision::Runtime,
            Decision::Denied(Denial::Secrets) if is_named => on(path),
            Decision::Denied(Denial::Quiet) if is_granted(path) => on(path),
            Decision::Denied(denial) if denial != Denial::NoGrant => Decision::Denied(denial),
            _ => on(path),
        }
    }
}
