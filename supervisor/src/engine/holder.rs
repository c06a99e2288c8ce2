//! The process that keeps the daemon's probes attached for as long as any of its trees lives.
//!
//! If the daemon dies, trees go on, recorded and gated. If the holder dies, each tree's tripwire
//! has the kernel kill it while the daemon still holds the probes. Supervisors never get the links,
//! since a kernel may let whoever has one detach it.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::SigSet;
use nix::unistd::{self, ForkResult, Pid};
use parking_lot::Mutex;
use rustix::io::fcntl_dupfd_cloexec;

use super::kernel_gate::keeper::{is_gone, wait_until_empty};
use crate::control::channel::Channel;
use crate::sandbox::account::drop_privileges;
use crate::sandbox::tree::close_all_but;

/// One tripwire of each tree lies below the links and one above, so that one of them closes first
/// in whichever order a dead process's files go.
const LINKS_FROM: RawFd = 1100;
const UPPER_FROM: RawFd = 1200;
const MAX_ORDER: usize = 64;
const MAX_LEAVING: usize = 4096;
const ANSWER_LIMIT: Duration = Duration::from_secs(30);

/// Sets the tree in a berth, whose tripwires come with it. Group 0 means none.
#[derive(prost::Message)]
struct Order {
    #[prost(uint32, tag = "1")]
    berth: u32,
    #[prost(int32, tag = "2")]
    group: i32,
}

pub struct Holder {
    pub pid: Pid,
    line: Mutex<Channel>,
}

impl Holder {
    /// For a process that has one thread.
    pub fn start<'a>(links: impl Iterator<Item = BorrowedFd<'a>>) -> Result<Self> {
        let links = links.map(|link| fcntl_dupfd_cloexec(link, LINKS_FROM));
        let links =
            links.collect::<Result<Vec<_>, _>>().context("the limit on open files is too low")?;
        let (ours, theirs) = UnixStream::pair()?;
        // SAFETY: there is no other thread, and the child leaves only through _exit.
        let ForkResult::Parent { child } = (unsafe { unistd::fork() })? else {
            let status = i32::from(hold(&links, Channel(theirs)).is_err());
            // SAFETY: _exit runs none of the parent's destructors or exit handlers.
            unsafe { libc::_exit(status) }
        };
        drop(theirs);
        let line = Channel(ours);
        line.receive::<()>(0, Some(ANSWER_LIMIT)).context("the holder did not start")?;
        Ok(Self { pid: child, line: Mutex::new(line) })
    }

    /// `group` lasts as long as the tree. Gives the ends to arm. They close when the berth is released, or the holder dies.
    pub fn hold(&self, berth: u32, group: Pid) -> Result<[OwnedFd; 2]> {
        let (lower, upper) = (unistd::pipe2(OFlag::O_CLOEXEC)?, unistd::pipe2(OFlag::O_CLOEXEC)?);
        self.order(Order { berth, group: group.as_raw() }, &[lower.1.as_fd(), upper.1.as_fd()])?;
        Ok([lower.0, upper.0])
    }

    pub fn release(&self, berth: u32) -> Result<()> {
        self.order(Order { berth, group: 0 }, &[])
    }

    fn order(&self, order: Order, tripwires: &[BorrowedFd<'_>]) -> Result<()> {
        let line = self.line.lock();
        line.send(&order, tripwires)?;
        line.receive::<()>(0, None).map(drop).context("the daemon's holder has died")
    }
}

/// All that the holder does.
fn hold(links: &[OwnedFd], line: Channel) -> Result<()> {
    SigSet::all().thread_block()?;
    unistd::setsid()?;
    let mut kept: Vec<_> =
        links.iter().map(AsRawFd::as_raw_fd).chain([line.0.as_raw_fd()]).collect();
    kept.sort_unstable();
    close_all_but(&kept)?;
    unistd::chdir("/")?;
    nix::sys::prctl::set_name(c"mcpbox-holder")?;
    // A container may refuse this.
    let _ = std::fs::write("/proc/self/oom_score_adj", "-1000");
    drop_privileges(None)?;

    let (mut trees, mut leaving) = (HashMap::new(), Vec::new());
    while line.send(&(), &[]).is_ok() {
        let Ok((Order { berth, group }, tripwires)) = line.receive(MAX_ORDER, None) else { break };
        leaving.extend(trees.remove(&berth).map(|(group, _)| group));
        leaving.retain(|group| !is_gone(*group));
        leaving.drain(..leaving.len().saturating_sub(MAX_LEAVING));
        if let Ok([lower, upper]) = <[OwnedFd; 2]>::try_from(tripwires) {
            trees.insert(
                berth,
                (Pid::from_raw(group), [lower, fcntl_dupfd_cloexec(upper, UPPER_FROM)?]),
            );
        }
    }
    for (group, [lower, _]) in trees.values() {
        // It reports an error once the supervisor has closed the other end.
        while poll(&mut [PollFd::new(lower.as_fd(), PollFlags::empty())], PollTimeout::NONE)
            .is_err()
        {}
        wait_until_empty(*group);
    }
    leaving.into_iter().for_each(wait_until_empty);
    Ok(())
}
