//! Waits for and ends the processes beneath one.

#![allow(unsafe_code)]

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, getpgid, getpgrp};

use super::Exit;
use crate::procfs;

/// The kernel gives out no higher id.
const PID_LIMIT: i32 = 1 << 22;

/// Kills and reaps each child that `belongs`, and then each orphan that this brings. The caller
/// must be a subreaper: a process that lives then always has an ancestor among these children.
pub fn end_children(belongs: impl Fn(Pid) -> bool) {
    while wait(None, libc::WNOHANG | libc::WNOWAIT).is_ok() {
        let mut children = own_children();
        children.retain(|&child| belongs(child));
        if children.is_empty() {
            return;
        }
        for &child in &children {
            // A signal to a group also reaches what is being forked in it.
            if let Some(group) = getpgid(Some(child)).ok().filter(|&group| group != getpgrp()) {
                let _ = killpg(group, Signal::SIGKILL);
            }
            let _ = kill(child, Signal::SIGKILL);
        }
        children.into_iter().for_each(|child| _ = wait(Some(child), 0));
    }
}

fn own_children() -> Vec<Pid> {
    procfs::is_ours().then(|| procfs::children_of(Pid::this())).flatten().unwrap_or_else(|| {
        let is_child = |&id: &Pid| wait(Some(id), libc::WNOHANG | libc::WNOWAIT).is_ok();
        (1..PID_LIMIT).map(Pid::from_raw).filter(is_child).collect()
    })
}

/// Waits for one child to end, or for any.
pub fn wait(child: Option<Pid>, flags: i32) -> nix::Result<Option<(Pid, Exit)>> {
    match child {
        Some(child) => wait_for(libc::P_PID, child, flags),
        None => wait_for(libc::P_ALL, Pid::from_raw(0), flags),
    }
}

pub fn wait_in_group(group: Pid, flags: i32) -> nix::Result<Option<(Pid, Exit)>> {
    wait_for(libc::P_PGID, group, flags)
}

/// nix's `waitid` cannot report a real-time signal.
fn wait_for(kind: libc::idtype_t, id: Pid, flags: i32) -> nix::Result<Option<(Pid, Exit)>> {
    let (id, flags) = (id.as_raw() as libc::id_t, flags | libc::WEXITED | libc::__WALL);
    // SAFETY: `siginfo_t` is plain data, and waitid either leaves it zeroed or fills in the
    // fields of SIGCHLD, which are the ones read.
    let (pid, code, status) = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        while let Err(errno) = Errno::result(libc::waitid(kind, id, &mut info, flags)) {
            if errno != Errno::EINTR {
                return Err(errno);
            }
        }
        (info.si_pid(), info.si_code, info.si_status())
    };
    let exit = if code == libc::CLD_EXITED { Exit::Code(status) } else { Exit::Signal(status) };
    Ok((pid != 0).then_some((Pid::from_raw(pid), exit)))
}
