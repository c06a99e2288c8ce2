//! Gives what the broker creates the mode that the caller's own syscall would. The kernel has to
//! apply the umask, since a folder's default ACL takes its place.

use std::cell::Cell;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::sched::{CloneFlags, unshare};
use nix::sys::stat::{Mode, umask};

use super::Trap;

thread_local! {
    static HAS_OWN: Cell<bool> = const { Cell::new(false) };
}

/// Gives the calling thread a umask of its own, unless a container refuses that.
pub fn separate() {
    HAS_OWN.set(unshare(CloneFlags::CLONE_FS).is_ok());
}

impl Trap<'_> {
    /// Returns whether this thread now has the caller's umask.
    pub fn adopt_umask(&self) -> nix::Result<bool> {
        if HAS_OWN.get() {
            umask(self.caller.umask()?);
        }
        Ok(HAS_OWN.get())
    }

    /// The mode to ask for in `folder`, on this thread, where the caller asked for `mode`.
    pub fn creation_mode(&self, folder: &OwnedFd, mode: u64) -> nix::Result<Mode> {
        let mode = Mode::from_bits_truncate(mode as u32);
        if self.adopt_umask()? || has_default_acl(folder) {
            return Ok(mode);
        }
        Ok(mode - self.caller.umask()?)
    }
}

fn has_default_acl(folder: &OwnedFd) -> bool {
    let path = format!("/proc/self/fd/{}", folder.as_raw_fd());
    rustix::fs::getxattr(path, "system.posix_acl_default", &mut [0_u8; 0]).is_ok()
}
