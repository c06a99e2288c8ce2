//! The kernel's end of seccomp notification.

#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

const SET_FLAGS: libc::Ioctl = 0x4008_2104;
const SYNC_WAKE_UP: libc::c_ulong = 1;

/// The kernel's own code for a syscall that a signal has ended. It never reaches the caller.
const ERESTARTSYS: i32 = 512;

pub enum Reply {
    Continue,
    Value(i64),
    /// Becomes a new descriptor of the caller's, and the syscall's result.
    Descriptor {
        fd: OwnedFd,
        close_on_exec: bool,
    },
    /// It starts again or fails with EINTR, as the signal's handler asks. One must be pending.
    Interrupted,
    /// The caller has had its answer.
    Sent,
}

impl Reply {
    pub const DONE: Self = Self::Value(0);
}

pub struct Listener(OwnedFd);

impl Listener {
    pub fn new(fd: OwnedFd) -> Self {
        // Hands the CPU straight from caller to broker and back. Before Linux 6.6 it is refused.
        // SAFETY: this request takes its flags by value.
        unsafe { libc::ioctl(fd.as_raw_fd(), SET_FLAGS, SYNC_WAKE_UP) };
        Self(fd)
    }

    /// Waits for the next trapped syscall. `None` means that no process is left.
    pub fn receive(&self) -> Option<libc::seccomp_notif> {
        loop {
            // SAFETY: the struct is plain integers, and the kernel wants it zeroed.
            let mut notification: libc::seccomp_notif = unsafe { std::mem::zeroed() };
            match self.request(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notification) {
                Ok(_) => return Some(notification),
                // ENOENT: a signal took the caller away before we got to it.
                Err(Errno::EINTR | Errno::ENOENT) if !self.is_orphaned() => {}
                Err(_) => return None,
            }
        }
    }

    pub fn is_waiting(&self, mut id: u64) -> nix::Result<()> {
        self.request(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut id).map(drop)
    }

    /// A caller that has been killed meanwhile needs no answer.
    pub fn answer(&self, id: u64, answer: Result<Reply, Errno>) {
        let mut response = libc::seccomp_notif_resp { id, val: 0, error: 0, flags: 0 };
        match answer {
            Ok(Reply::Continue) => response.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
            Ok(Reply::Value(value)) => response.val = value,
            Ok(Reply::Descriptor { fd, close_on_exec }) => {
                // Our copy closes before the caller goes on. It would keep a lock that the caller
                // takes and gives up, or make a program that it has written too busy to run.
                match self.add(id, fd.as_fd(), close_on_exec) {
                    Ok(number) => response.val = number.into(),
                    Err(errno) => response.error = -(errno as i32),
                }
            }
            Ok(Reply::Interrupted) => response.error = -ERESTARTSYS,
            Ok(Reply::Sent) => return,
            Err(errno) => response.error = -(errno as i32),
        }
        while self.request(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) == Err(Errno::EINTR) {}
    }

    /// Gives the caller a copy of `fd`, and returns its number there.
    pub fn add(&self, id: u64, fd: BorrowedFd, close_on_exec: bool) -> nix::Result<i32> {
        let mut addition = libc::seccomp_notif_addfd {
            id,
            flags: 0,
            srcfd: fd.as_raw_fd() as u32,
            newfd: 0,
            newfd_flags: if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        self.request(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut addition)
    }

    /// Whether a syscall waits to be received.
    pub fn has_queue(&self) -> bool {
        self.shows(PollFlags::POLLIN)
    }

    fn is_orphaned(&self) -> bool {
        self.shows(PollFlags::POLLHUP)
    }

    fn shows(&self, event: PollFlags) -> bool {
        let mut fds = [PollFd::new(self.0.as_fd(), event)];
        poll(&mut fds, PollTimeout::ZERO).is_ok()
            && fds[0].revents().is_some_and(|events| events.contains(event))
    }

    fn request<T>(&self, request: libc::Ioctl, argument: &mut T) -> nix::Result<i32> {
        // SAFETY: each caller in this file pairs a request with the type that the kernel defines
        // for it, and the reference is valid for reads and writes of that type.
        Errno::result(unsafe { libc::ioctl(self.0.as_raw_fd(), request, argument as *mut T) })
    }
}
