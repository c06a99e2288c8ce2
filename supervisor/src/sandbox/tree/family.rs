//! Finds, waits for and ends the processes beneath one.

#![allow(unsafe_code)]

use std::fs;

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, getpgid, getpgrp};

use super::Exit;

/// The kernel gives out no higher id.
const PID_LIMIT: i32 = 1 << 22;

/// A field of `/proc/PID/stat` after the command's name, by its number in proc(5).
pub fn stat_field(process: Pid, number: usize) -> Option<i32> {
    let stat = fs::read(format!("/proc/{process}/stat")).ok()?;
    // The command's name, in brackets, may hold anything.
    let after_name = str::from_utf8(&stat[memchr::memrchr(b')', &stat)? + 1..]).ok()?;
    after_name.split_whitespace().nth(number - 3)?.parse().ok()
}

pub fn parent_of(process: Pid) -> Option<Pid> {
    stat_field(process, 4).map(Pid::from_raw)
}

/// `None` where `/proc` does not say.
fn children_of(process: Pid) -> Option<Vec<Pid>> {
    let threads = fs::read_dir(format!("/proc/{process}/task")).ok()?.flatten();
    let lists = threads.filter_map(|it| fs::read_to_string(it.path().join("children")).ok());
    let list = lists.reduce(|all, more| all + " " + &more)?;
    Some(list.split_whitespace().filter_map(|id| id.parse().ok().map(Pid::from_raw)).collect())
}

/// As many as `/proc` shows.
pub fn descendants_of(process: Pid) -> Vec<Pid> {
    let mut found = Vec::new();
    let mut unvisited = if proc_is_ours() { vec![process] } else { Vec::new() };
    while let Some(next) = unvisited.pop() {
        let children = children_of(next).unwrap_or_default();
        found.extend(&children);
        unvisited.extend(children);
    }
    found
}

/// Another pid namespace's `/proc` has other numbers.
pub fn proc_is_ours() -> bool {
    fs::read_link("/proc/self").is_ok_and(|own| own.as_os_str() == &*Pid::this().to_string())
}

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
    proc_is_ours().then(|| children_of(Pid::this())).flatten().unwrap_or_else(|| {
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
