//! The parent of a confined server. It takes in the tree's orphans, so that no process can get away
//! from it, and once the first process has ended it kills the rest and leaves.
//!
//! It needs nothing of mcpbox, whose death kills the first process.

#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{self, ForkResult, Pid};

use super::family::{end_children, wait};
use super::{Exit, close_all_but};
use crate::procfs::Fields;

/// mcpbox's side.
pub struct Reaper {
    pub pid: Pid,
    /// Says how the first process ended, before its number is free.
    pub report: OwnedFd,
}

impl Reaper {
    pub fn has_reported(&self) -> bool {
        let mut report = [PollFd::new(self.report.as_fd(), PollFlags::POLLIN)];
        poll(&mut report, PollTimeout::ZERO).is_ok_and(|ready| ready > 0)
    }

    /// How the first process ended, once the whole tree has. `flags` are `waitid`'s.
    pub fn reap(&self, flags: i32) -> Option<Exit> {
        let killed = Exit::Signal(libc::SIGKILL);
        let own = wait(Some(self.pid), flags).map_or(Some(killed), |it| Some(it?.1))?;
        if own != Exit::Code(0) {
            // Its children are mcpbox's now. Unlike any other, they have a filter more.
            let own = filters_of(Pid::this());
            end_children(|child| filters_of(child) > own);
        }
        let mut report = [0; 2];
        Some(match (unistd::read(&self.report, &mut report), report) {
            (Ok(2), [0, code]) => Exit::Code(code.into()),
            (Ok(2), [_, signal]) => Exit::Signal(signal.into()),
            _ => killed,
        })
    }
}

fn filters_of(process: Pid) -> Option<u64> {
    Fields::read(process, "status")?.number("Seccomp_filters", 10)
}

/// Makes the calling process the reaper, and returns only in its child. The caller has one thread,
/// and blocks every signal.
pub fn become_reaper(report: &OwnedFd) -> nix::Result<()> {
    // So that it is spared by a signal to mcpbox's group.
    unistd::setsid()?;
    prctl::set_child_subreaper(true)?;
    // SAFETY: the default action runs no code. If SIGCHLD were ignored, statuses would be lost.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    // SAFETY: there is no other thread.
    let ForkResult::Parent { child } = (unsafe { unistd::fork() })? else { return Ok(()) };
    let status = i32::from(outlast(child, report).is_err());
    // SAFETY: _exit runs none of mcpbox's destructors or exit handlers.
    unsafe { libc::_exit(status) }
}

fn outlast(leader: Pid, report: &OwnedFd) -> nix::Result<()> {
    close_all_but(&[report.as_raw_fd()])?;
    unistd::chdir("/")?;
    prctl::set_name(super::REAPER_NAME)?;
    let exit = loop {
        match wait(None, libc::WNOWAIT)? {
            Some((pid, exit)) if pid == leader => break exit,
            Some((orphan, _)) => _ = wait(Some(orphan), 0),
            None => {}
        }
    };
    let _ = match exit {
        Exit::Code(code) => unistd::write(report, &[0, code as u8]),
        Exit::Signal(signal) => unistd::write(report, &[1, signal as u8]),
    };
    let _ = killpg(leader, Signal::SIGKILL);
    wait(Some(leader), 0)?;
    end_children(|_| true);
    Ok(())
}
