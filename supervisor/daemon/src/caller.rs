//! Who is calling, and whether a process is theirs to register. Only the kernel is believed.

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, ensure};
use mcpbox_sandbox::procfs::{Fields, parent_of};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::{Pid, getpgid};
use rustix::process::{PidfdFlags, pidfd_open};

pub struct Caller {
    pub uid: u32,
    pub pid: u32,
    gid: u32,
    pidfd: OwnedFd,
}

impl Caller {
    pub fn of(stream: &UnixStream) -> Result<Self> {
        let peer = getsockopt(stream, sockopt::PeerCredentials)?;
        let pid =
            rustix::process::Pid::from_raw(peer.pid()).context("the caller is out of sight")?;
        // Before Linux 6.5 the number could have been reused. A child must be the same user's anyway.
        let pidfd = getsockopt(stream, sockopt::PeerPidfd)
            .or_else(|_| pidfd_open(pid, PidfdFlags::empty()))?;
        Ok(Self { uid: peer.uid(), pid: peer.pid() as u32, gid: peer.gid(), pidfd })
    }

    /// Gives the process groups that last as long as the tree: its own, and its reaper's.
    ///
    /// The probes show what a tree does and the gate can fail its syscalls, so it must have no right
    /// that the caller lacks, and no way to gain one.
    pub fn check_child(&self, pidfd: BorrowedFd<'_>) -> Result<[Pid; 2]> {
        let described = fs::read_link(format!("/proc/self/fd/{}", pidfd.as_raw_fd()))?;
        let is_pidfd = ["anon_inode:[pidfd]", "pidfd:["]
            .iter()
            .any(|it| described.to_string_lossy().starts_with(it));
        ensure!(is_pidfd, "the descriptor is not a pidfd");
        let info = Fields::read("self", &format!("fdinfo/{}", pidfd.as_raw_fd()));
        let pid = info.and_then(|info| info.number("Pid", 10)).filter(|pid| *pid > 0);
        let pid = Pid::from_raw(pid.context("the process has ended")? as i32);

        let (mut file, mut status) = (File::open(format!("/proc/{pid}/status"))?, Vec::new());
        file.read_to_end(&mut status)?;
        let status = Fields::of(&status);
        let caller = Pid::from_raw(self.pid as i32);
        let parent = Pid::from_raw(status.number("PPid", 10).unwrap_or(0) as i32);
        let reaper = (parent_of(parent) == Some(caller)).then_some(parent);
        ensure!(parent == caller || reaper.is_some(), "the process is not the caller's child");
        if self.uid != 0 {
            let all_are = |name, id: u32| {
                status.get(name).is_some_and(|ids| ids.split('\t').all(|it| it == id.to_string()))
            };
            // /proc gives a process that may not be traced to root.
            let is_own = all_are("Uid", self.uid)
                && all_are("Gid", self.gid)
                && file.metadata()?.uid() == self.uid;
            ensure!(is_own, "the process has other credentials than the caller");
            ensure!(status.number("CapPrm", 16) == Some(0), "the process has capabilities");
            ensure!(status.get("NoNewPrivs") == Some("1"), "the process can still gain privileges");
        }
        ensure!(status.get("Threads") == Some("1"), "the process has several threads");
        ensure!(getpgid(Some(pid)) == Ok(pid), "the process leads no process group");
        // So the numbers above were still these two processes'.
        ensure!(is_running(pidfd) && is_running(self.pidfd.as_fd()), "the process has ended");
        Ok([pid, reaper.unwrap_or(pid)])
    }
}

fn is_running(pidfd: BorrowedFd<'_>) -> bool {
    poll(&mut [PollFd::new(pidfd, PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(0)
}
