//! Has the kernel kill a process group when a pipe closes. That needs no code of ours to run, so it
//! also holds when mcpbox is killed.

#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::unistd::{Pid, pipe2};

const F_SETSIG: libc::c_int = 10;

/// Both ends of an armed pipe: the first to close fires the other.
pub struct Tripwire([OwnedFd; 2]);

impl Tripwire {
    /// The group need not exist yet, if the process that will lead it does.
    pub fn new(group: Pid) -> nix::Result<Self> {
        let wire = Self(pipe2(OFlag::O_CLOEXEC)?.into());
        wire.aim(group).map(|()| wire)
    }

    /// The kernel keeps the group itself, so a later one of the same number is not hit.
    pub fn aim(&self, group: Pid) -> nix::Result<()> {
        self.0.iter().try_for_each(|end| arm(end.as_raw_fd(), group))
    }

    pub fn has_target(&self) -> bool {
        // SAFETY: this command takes no argument. It gives 0 for a group without members.
        unsafe { libc::fcntl(self.0[0].as_raw_fd(), libc::F_GETOWN) != 0 }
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
