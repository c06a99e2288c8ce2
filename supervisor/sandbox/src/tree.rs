//! A server's processes, which cannot outlive the supervisor.

#![allow(unsafe_code)]

mod family;
pub(crate) mod reaper;
mod tripwire;

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};

use mcpbox_egress::THREAD_NAME;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, getpgid};

use crate::procfs::{Stat, descendants_of, parent_of, threads_of};
use family::{wait, wait_in_group};
use reaper::Reaper;
pub use tripwire::Tripwire;
use tripwire::arm;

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
    /// Absent when nothing is confined. The tree is then the leader's process group.
    reaper: Option<Reaper>,
    exit: Option<Exit>,
    _tripwire: Tripwire,
    ties: Vec<OwnedFd>,
}

impl Tree {
    /// `leader` leads a new session, which it cannot leave, and has run none of the server.
    pub(super) fn adopt(leader: Pid, reaper: Option<Reaper>) -> nix::Result<Self> {
        let _tripwire = Tripwire::new(leader)?;
        Ok(Self { leader, reaper, exit: None, _tripwire, ties: Vec::new() })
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

    /// It leads a process group of its own, and leaves once the tree is empty.
    pub fn reaper(&self) -> Option<Pid> {
        self.reaper.as_ref().map(|reaper| reaper.pid)
    }

    pub fn signal_leader(&self, signal: Signal) {
        if self.is_led() {
            let _ = kill(self.leader, signal);
        }
    }

    pub fn signal_all(&self, signal: Signal) {
        if !self.is_led() {
            return;
        }
        let members = self.reaper().into_iter().flat_map(descendants_of);
        let mut groups: BTreeSet<_> = members.filter_map(|it| getpgid(Some(it)).ok()).collect();
        // Last, since its end would kill the others before they had heard.
        groups.remove(&self.leader);
        for group in groups.into_iter().chain([self.leader]) {
            let _ = killpg(group, signal);
        }
    }

    /// Once the leader is reaped, its number may be another process's.
    fn is_led(&self) -> bool {
        self.exit.is_none() && !self.reaper.as_ref().is_some_and(Reaper::has_reported)
    }

    /// Reaps what has ended, orphans included. The leader's end kills the rest. Returns how the
    /// leader ended, once no process is left.
    pub fn reap(&mut self) -> Option<Exit> {
        self.reap_with(libc::WNOHANG)
    }

    /// Like [`Self::reap`], but waits for the end.
    pub fn wait(&mut self) -> Option<Exit> {
        self.reap_with(0)
    }

    fn reap_with(&mut self, flags: i32) -> Option<Exit> {
        if let Some(reaper) = &self.reaper {
            self.exit = self.exit.or_else(|| reaper.reap(flags));
            return self.exit;
        }
        loop {
            let (pid, exit) = match wait_in_group(self.leader, flags | libc::WNOWAIT) {
                Ok(ended) => ended?,
                Err(_) => return self.exit,
            };
            if pid == self.leader {
                self.signal_all(Signal::SIGKILL);
                self.exit = Some(exit);
            }
            let _ = wait(Some(pid), 0);
        }
    }
}

/// The name of every reaper, by which a process is known to be inside a sandbox.
const REAPER_NAME: &CStr = c"mcpbox-reaper";

/// For whoever must not serve a sandbox. Its connections are made by its supervisor, or without a
/// gate by a process beneath its reaper. False also if a process ends while it is looked at.
pub fn is_outside_sandboxes(process: Pid) -> bool {
    let is_named =
        |task: &Pid, name: &[u8]| Stat::read(*task).is_some_and(|it| it.name.as_bytes() == name);
    let threads: Vec<_> = threads_of(process).collect();
    if threads.is_empty() || threads.iter().any(|it| is_named(it, THREAD_NAME.as_bytes())) {
        return false;
    }
    std::iter::successors(Some(process), |&child| parent_of(child))
        .take_while(|ancestor| !is_named(ancestor, REAPER_NAME.to_bytes()))
        .any(|ancestor| ancestor.as_raw() <= 1)
}

/// Reaps any child that has ended.
pub fn reap_any() -> Option<(Pid, Exit)> {
    wait(None, libc::WNOHANG).ok()?
}

/// For a forked helper, which must not keep mcpbox's tripwires or the server's pipes open.
pub fn close_all_but(sorted: &[RawFd]) -> nix::Result<()> {
    let firsts = [0].into_iter().chain(sorted.iter().map(|fd| fd + 1));
    let ends = sorted.iter().copied().chain([RawFd::MAX]);
    for (first, end) in firsts.zip(ends).filter(|(first, end)| first < end) {
        // SAFETY: this process never returns to the code that owns these descriptors.
        Errno::result(unsafe { libc::syscall(libc::SYS_close_range, first, end - 1, 0) })?;
    }
    Ok(())
}
