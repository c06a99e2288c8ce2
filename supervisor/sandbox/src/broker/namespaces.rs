//! Where a sandbox may have namespaces, a caller's paths and numbers need not mean the broker's.
//!
//! Nothing here lets more through: the broker still acts only on the object that it has judged.

#![allow(unsafe_code)]

use std::ffi::CString;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::Ordering::SeqCst;

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::stat::{FileStat, Mode, fstat, stat};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;

use super::listener::Reply;
use super::resolve::Found;
use super::{Answer, Trap};

impl Trap<'_> {
    /// `kind` is a name in `/proc/PID/ns`.
    pub fn has_own_namespace(&self, kind: &str) -> bool {
        let of = |thread: &str| stat(&*format!("/proc/{thread}/ns/{kind}")).map(identity);
        self.clock().rules().has_namespaces
            && of(&self.caller.tid.to_string())
                .is_ok_and(|its| of("thread-self").is_ok_and(|own| its != own))
    }

    /// A new root shows nothing new, since there are no mounts.
    pub fn change_root(&self) -> Answer {
        self.broker.has_changed_root.store(true, SeqCst);
        Ok(Reply::Continue)
    }

    /// The kernel takes a map of ids only from a file that was opened in that user namespace, or in
    /// its parent. A thread cannot enter one, so a child that shares the broker's descriptors does.
    pub fn open_id_map(&self, map: &Found, flags: OFlag) -> Answer {
        let link = format!("/proc/{}/ns/user", self.caller.tid);
        let namespace = open(&*link, OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty())?;
        let entry = map.entry.as_ref().ok_or(Errno::EACCES)?;
        let name = CString::new(entry.name.as_bytes()).or(Err(Errno::EINVAL))?;
        let access = flags & OFlag::O_ACCMODE | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let (folder, slot) = (entry.folder.as_raw_fd(), namespace.as_raw_fd());
        // SAFETY: the child has its own copy of the memory, makes only syscalls, and leaves by _exit.
        // It replaces a descriptor that this function owns, and this thread waits until it has gone.
        let child = Errno::result(unsafe {
            let shared = libc::CLONE_FILES | libc::CLONE_VFORK;
            let child = libc::syscall(libc::SYS_clone, shared, 0, 0, 0, 0);
            if child == 0 {
                if libc::setns(slot, libc::CLONE_NEWUSER) == 0
                    && let opened @ 0.. = libc::openat(folder, name.as_ptr(), access.bits())
                {
                    libc::dup3(opened, slot, libc::O_CLOEXEC);
                    libc::close(opened);
                }
                libc::_exit(0);
            }
            child
        })?;
        let _ = waitpid(Pid::from_raw(child as i32), Some(WaitPidFlag::__WALL));
        let is_judged = map
            .object
            .as_ref()
            .is_some_and(|it| fstat(&namespace).is_ok_and(|now| it.is_same(&now)));
        let close_on_exec = flags.contains(OFlag::O_CLOEXEC);
        if is_judged {
            Ok(Reply::Descriptor { fd: namespace, close_on_exec })
        } else {
            Err(Errno::EACCES)
        }
    }

    /// The caller's root, unless it is the broker's.
    pub fn own_root(&self) -> nix::Result<Option<OwnedFd>> {
        if !self.broker.has_changed_root.load(SeqCst) {
            return Ok(None);
        }
        let link = format!("/proc/{}/root", self.caller.tid);
        let root = open(&*link, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?;
        // The entry of a process that has ended cannot be asked about.
        Ok((fstat(&root).map(identity) != stat("/").map(identity)).then_some(root))
    }
}

pub fn identity(stat: FileStat) -> (u64, u64) {
    (stat.st_dev, stat.st_ino)
}
