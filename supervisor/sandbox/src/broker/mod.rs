//! The broker: a gate and a recorder that need no privileges, over seccomp notification.
//!
//! Another thread of the server can change a syscall's memory and descriptors after the broker has
//! read them. So a trapped syscall ends in one of three ways, and in no other:
//!
//! - it is **refused**;
//! - the broker **performs** it, on the very object that was judged, with the server's credentials;
//! - it **continues**, but only where Landlock or its registers hold it whatever those become.

mod caller;
mod census;
mod entries;
mod fifo;
mod groups;
mod listener;
mod metadata;
mod namespaces;
mod open;
mod pool;
mod report;
mod resolve;
mod restarts;
mod signals;
mod sockets;
mod syscalls;
mod terminals;
mod umask;

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, anyhow};
use mcpbox_decide::files::{Access, Rights};
use mcpbox_decide::{Clock, Decision, Denial, Ending, Judgement, Observation, Op};
use mcpbox_egress::Egress;
use nix::errno::Errno;
use nix::unistd::Pid;

use crate::Judge;
use crate::account::Credentials;
use crate::landlock::Enforced;
use crate::seccomp::{Refusals, has_killable_wait};
use caller::Caller;
use listener::{Listener, Reply};
pub use report::{Report, Reports};
use resolve::{Miss, OwnDescriptors};
pub use syscalls::{Duties, FileDuty};

type Answer = Result<Reply, Errno>;

/// One sandbox, as the broker knows it.
pub struct Sandbox {
    pub judge: Arc<Judge>,
    pub egress: Arc<Egress>,
    pub landlock: Enforced,
    pub refusals: Refusals,
    pub files: FileDuty,
    pub leader: Pid,
    pub reaper: Option<Pid>,
    pub reports: Arc<Reports>,
    /// Set when the probes see how a continued syscall ends, and so record it.
    pub probes_record: bool,
}

struct Broker {
    sandbox: Sandbox,
    listener: Listener,
    descriptors: OwnDescriptors,
    /// Held around each change to a folder's entries.
    folders: entries::FolderLocks,
    sockets: Arc<sockets::Table>,
    fifos: fifo::Waits,
    groups: groups::Groups,
    census: census::Census,
    restarts: Option<restarts::Restarts>,
    terminals: terminals::Terminals,
    has_changed_root: AtomicBool,
}

/// One trapped syscall.
struct Trap<'a> {
    broker: &'a Broker,
    pool: &'a Arc<pool::Pool>,
    caller: Caller<'a>,
}

/// Answers the sandbox's trapped syscalls until its last process is gone.
pub fn start(listener: OwnedFd, sandbox: Sandbox, credentials: Credentials) -> Result<()> {
    let broker = Broker {
        sandbox,
        listener: Listener::new(listener),
        descriptors: OwnDescriptors::open()?,
        folders: Default::default(),
        sockets: Default::default(),
        fifos: Default::default(),
        groups: Default::default(),
        census: Default::default(),
        restarts: (!has_killable_wait()).then(Default::default),
        terminals: Default::default(),
        has_changed_root: false.into(),
    };
    pool::Pool::start(broker, credentials).context("cannot start the broker")
}

/// Answers one `openat` with a descriptor, using each call of the kernel's that the broker depends on.
/// The calling thread is left with a server's credentials.
pub fn answer_once(listener: OwnedFd) -> Result<()> {
    let refused = "this host refuses the broker's calls (a container's or AppArmor's profile?)";
    pool::become_like_server(&(None, &[]))?;
    let listener = Listener::new(listener);
    let notification = listener.receive().context(refused)?;
    let caller = Caller::new(&notification, &listener, false);
    caller.read_text(caller.args[1]).map_err(|errno| {
        let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
        match scope.as_deref().map(str::trim) {
            Ok(scope @ ("2" | "3")) => anyhow!(
                "the broker cannot read a server's syscalls, since kernel.yama.ptrace_scope is \
                 {scope}: set it to 1 in /etc/sysctl.d, and run `sudo sysctl --system`. From 3 \
                 that takes a reboot"
            ),
            _ => anyhow!(errno).context(refused),
        }
    })?;
    caller.descriptor(libc::AT_FDCWD).context(refused)?;
    let fd = File::open("/dev/null")?.into();
    caller.waiting().context(refused)?;
    caller.answer(Ok(Reply::Descriptor { fd, close_on_exec: true }));
    Ok(())
}

impl Trap<'_> {
    fn judge(&self) -> &Judge {
        &self.broker.sandbox.judge
    }

    fn clock(&self) -> &Clock {
        &self.judge().clock
    }

    /// Whether the syscall would succeed if it continued.
    fn landlock_allows(&self, path: &Path, rights: Rights) -> bool {
        self.broker.sandbox.landlock.covers(path, rights)
    }

    /// Refuses what the judgement blocks, does `act` otherwise, and records which.
    fn settle(&self, mut seen: Observation, act: impl FnOnce() -> Answer) -> Answer {
        let mode = self.clock().rules().mode;
        // The taint comes first, so that it is in force by the time the caller has anything.
        let blocked =
            seen.judgement.decision.blocks(mode) || (seen.taints() && !self.clock().taint(&seen));
        // All that was read came from the caller only if it is still waiting: its number is not free.
        let answer =
            if blocked { Err(Errno::EACCES) } else { self.caller.waiting().and_then(|()| act()) };
        seen.ending = match &answer {
            _ if blocked => Ending::Blocked,
            Ok(Reply::Continue) => Ending::Predicted,
            Ok(Reply::Interrupted) => Ending::Failed(Errno::EINTR as i32),
            Ok(_) => Ending::Done,
            Err(errno) => Ending::Failed(*errno as i32),
        };
        self.record(seen);
        answer
    }

    /// Fails a syscall that no policy can grant.
    fn refuse(&self, name: &str, errno: Errno) -> Answer {
        let seen =
            self.seen(Op::Syscall, name, self.clock().place(Decision::Denied(Denial::Quiet), None));
        self.record(Observation { ending: Ending::Failed(errno as i32), ..seen });
        Err(errno)
    }

    fn seen(&self, op: Op, target: impl Into<OsString>, judged: Judgement) -> Observation {
        Observation::new(self.caller.process(), op, target.into(), Ending::Done, judged)
    }

    /// Records an error that the kernel would give before it asks any policy.
    fn miss(&self, op: Op, access: Access, miss: Miss) -> Errno {
        let Miss { errno, path, truncated } = miss;
        if truncated {
            let denied = Decision::Denied(Denial::NoGrant);
            let seen = self.seen(op, path, self.clock().place(denied, None));
            self.record(Observation { ending: Ending::Blocked, truncated, ..seen });
        } else if path.is_absolute() {
            let judgement = self.judge().path(&path, access);
            self.record(Observation {
                ending: Ending::Failed(errno as i32),
                ..self.seen(op, path, judgement)
            });
        }
        errno
    }

    /// Comes before the reply, so that a call's records are there when its result is.
    fn record(&self, seen: Observation) {
        let sandbox = &self.broker.sandbox;
        if !(sandbox.probes_record && seen.ending == Ending::Predicted) {
            sandbox
                .reports
                .push(Report { seen, syscall: Some((self.caller.tid, self.caller.syscall)) });
        }
    }
}
