//! Who gets in without a token: a process of the gateway's own user that no sandbox holds.

use std::fs;
use std::iter::successors;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI32, Ordering};

use nix::unistd::{Pid, geteuid};

use crate::egress::THREAD_NAME;
use crate::sandbox::tree::family::parent_of;
use crate::web::peer::socket_of;

const REAPER_NAME: &str = "mcpbox-reaper";

/// Gives the reason for a refusal. It reads much of `/proc`, and so blocks.
pub fn check(local: SocketAddr, peer: SocketAddr) -> Result<(), &'static str> {
    let socket = socket_of(local, peer).filter(|socket| socket.uid == geteuid().as_raw());
    let inode = socket.ok_or("this gateway is another user's")?.inode;
    // A server can hide its socket, so a holder has to be found that is known to be none.
    let holder = holder_of(inode).ok_or("the process that has connected cannot be seen")?;
    match is_outside_sandboxes(holder) {
        true => Ok(()),
        false => Err("a confined server may not call other servers"),
    }
}

fn holder_of(inode: u64) -> Option<Pid> {
    /// A client that has connected is likely to do so again.
    static LAST: AtomicI32 = AtomicI32::new(0);
    let socket = PathBuf::from(format!("socket:[{inode}]"));
    let holds = |process: &i32| {
        entries(format!("/proc/{process}/fd")).any(|fd| fd.read_link().is_ok_and(|it| it == socket))
    };
    let all = entries("/proc").filter_map(|path| path.file_name()?.to_str()?.parse().ok());
    let holder = [LAST.load(Ordering::Relaxed)].into_iter().chain(all).find(holds)?;
    LAST.store(holder, Ordering::Relaxed);
    Some(Pid::from_raw(holder))
}

/// A sandbox's connections are its supervisor's, or without a gate those of a process beneath its
/// reaper. False also if a process ends while it is looked at.
fn is_outside_sandboxes(process: Pid) -> bool {
    let threads: Vec<_> = entries(format!("/proc/{process}/task")).collect();
    if threads.is_empty() || threads.iter().any(|thread| is_named(thread, THREAD_NAME)) {
        return false;
    }
    successors(Some(process), |&child| parent_of(child))
        .take_while(|ancestor| !is_named(format!("/proc/{ancestor}").as_ref(), REAPER_NAME))
        .any(|ancestor| ancestor.as_raw() <= 1)
}

fn is_named(task: &Path, name: &str) -> bool {
    fs::read(task.join("comm")).is_ok_and(|comm| comm.trim_ascii_end() == name.as_bytes())
}

fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
