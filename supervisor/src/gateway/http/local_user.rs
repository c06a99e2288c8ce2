//! Who gets in without a token: a process of the gateway's own user that no sandbox holds.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicI32, Ordering};

use mcpbox_sandbox::procfs::{processes, sockets_of};
use mcpbox_sandbox::tree::is_outside_sandboxes;
use nix::unistd::{Pid, geteuid};

use crate::web::peer::socket_of;

/// Gives the reason for a refusal. It reads much of `/proc`, and so blocks.
pub fn check(local: SocketAddr, peer: SocketAddr) -> Result<(), &'static str> {
    let socket = socket_of(local, peer).filter(|socket| socket.uid == geteuid().as_raw());
    let inode = socket.ok_or("this gateway is another user's")?.inode;
    // A server can hide its socket, so a owner has to be found that is known to be none.
    let owner = owner_of(inode).ok_or("the process that has connected cannot be seen")?;
    match is_outside_sandboxes(owner) {
        true => Ok(()),
        false => Err("a confined server may not call other servers"),
    }
}

fn owner_of(inode: u64) -> Option<Pid> {
    /// A client that has connected is likely to do so again.
    static LAST: AtomicI32 = AtomicI32::new(0);
    let holds = |process: &Pid| sockets_of(*process).is_some_and(|all| all.contains(&inode));
    let last = Pid::from_raw(LAST.load(Ordering::Relaxed));
    let owner = [last].into_iter().chain(processes()).find(holds)?;
    LAST.store(owner.as_raw(), Ordering::Relaxed);
    Some(owner)
}
