//! A server's processes: one process group, which cannot outlive the supervisor.

#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, pipe2};

const F_SETSIG: libc::c_int = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

impl Exit {
    /// As a shell reports it.
    pub fn status(self) -> i32 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => 128 + signal,
        }
    }
}

pub struct Tree {
    leader: Pid,
    exit: Option<Exit>,
    /// When either end closes, the kernel kills the group. That needs no code of ours to run, so
    /// it also holds when mcpbox is killed.
    _tripwire: [OwnedFd; 2],
    ties: Vec<OwnedFd>,
}

impl Tree {
    /// `leader` is our child, and leads a new process group before it runs any of the server.
    pub(super) fn adopt(leader: Pid) -> nix::Result<Self> {
        let tripwire: [OwnedFd; 2] = pipe2(OFlag::O_CLOEXEC)?.into();
        tripwire.iter().try_for_each(|end| arm(end.as_raw_fd(), leader))?;
        Ok(Self { leader, exit: None, _tripwire: tripwire, ties: Vec::new() })
    }

    /// The tree also dies when another process closes its end of one of these pipes.
    pub fn tie_to(&mut self, pipes: [OwnedFd; 2]) -> nix::Result<()> {
        pipes.iter().try_for_each(|end| arm(end.as_raw_fd(), self.leader))?;
        self.ties = pipes.into();
        if self.is_untied() { Err(Errno::EPIPE) } else { Ok(()) }
    }

    pub fn is_untied(&self) -> bool {
        let mut ends: Vec<_> =
            self.ties.iter().map(|it| PollFd::new(it.as_fd(), PollFlags::POLLIN)).collect();
        poll(&mut ends, PollTimeout::ZERO).is_ok_and(|closed| closed > 0)
    }

    pub fn leader(&self) -> Pid {
        self.leader
    }

    /// Once the leader is reaped its number may be another process's, so these then do nothing.
    pub fn signal_leader(&self, signal: Signal) {
        if self.exit.is_none() {
            let _ = kill(self.leader, signal);
        }
    }

    pub fn signal_all(&self, signal: Signal) {
        if self.exit.is_none() {
            let _ = killpg(self.leader, signal);
        }
    }

    /// Reaps what has ended, orphans included. The leader's end kills the rest. Returns how the
    /// leader ended, once no process is left.
    pub fn reap(&mut self) -> Option<Exit> {
        loop {
            let group = self.leader.as_raw();
            let (pid, exit) = match wait(libc::P_PGID, group, libc::WNOWAIT) {
                Ok(ended) => ended?,
                Err(_) => return self.exit,
            };
            if pid == group {
                self.signal_all(Signal::SIGKILL);
                self.exit = Some(exit);
            }
            let _ = wait(libc::P_PID, pid, 0);
        }
    }
}

/// Has the kernel kill the group when the other end of this pipe closes.
pub fn arm(end: RawFd, group: Pid) -> nix::Result<()> {
    let settings = [
        (libc::F_SETOWN, -group.as_raw()),
        (F_SETSIG, libc::SIGKILL),
        (libc::F_SETFL, libc::O_ASYNC),
    ];
    for (command, value) in settings {
        // SAFETY: these commands take an integer, and touch no memory of ours.
        Errno::result(unsafe { libc::fcntl(end, command, value) })?;
    }
    Ok(())
}

/// Reaps any child that has ended.
pub fn reap_any() -> Option<(Pid, Exit)> {
    wait(libc::P_ALL, 0, 0).ok()?.map(|(pid, exit)| (Pid::from_raw(pid), exit))
}

/// nix's `waitid` cannot report a real-time signal.
fn wait(kind: libc::idtype_t, id: i32, flags: i32) -> nix::Result<Option<(i32, Exit)>> {
    let flags = flags | libc::WEXITED | libc::WNOHANG | libc::__WALL;
    // SAFETY: `siginfo_t` is plain data, and waitid either leaves it zeroed or fills in the
    // fields of SIGCHLD, which are the ones read.
    let (pid, code, status) = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        Errno::result(libc::waitid(kind, id as libc::id_t, &mut info, flags))?;
        (info.si_pid(), info.si_code, info.si_status())
    };
    let exit = if code == libc::CLD_EXITED { Exit::Code(status) } else { Exit::Signal(status) };
    Ok((pid != 0).then_some((pid, exit)))
}
