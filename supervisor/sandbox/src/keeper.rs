//! The process that keeps eBPF programs attached for as long as any of their trees lives.
//!
//! A program detaches with its last descriptor, and a tree would then have all of Landlock's
//! ceiling. So two processes hold each. If the one that loaded them dies, the keeper stays until its
//! trees are empty. If the keeper dies, each tree's tripwires kill it while the other still holds on.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, SigmaskHow, killpg};
use nix::unistd::{self, ForkResult, Pid};
use parking_lot::Mutex;
use rustix::io::fcntl_dupfd_cloexec;

use crate::account::drop_privileges;
use crate::packet;
use crate::procfs::{self, Stat};
use crate::tree::close_all_but;

/// Room below the links for the keeper's own descriptors.
const SPARE_DESCRIPTORS: RawFd = 64;
/// Trees that have been released, and may still be dying.
const MAX_LEAVING: usize = 4096;
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Once this is dropped, the process leaves as soon as its trees are empty.
pub struct Keeper {
    pub pid: Pid,
    socket: Mutex<OwnedFd>,
}

/// The process groups that last as long as one tree: its leader's and its reaper's.
type Groups = [Pid; 2];

impl Keeper {
    /// Returns once the keeper has closed everything but `links`. It has room for `trees` at a time.
    pub fn start<'a>(links: impl Iterator<Item = BorrowedFd<'a>>, trees: u16) -> Result<Self> {
        // One tripwire of each tree lies below the links and one above, so that one of them closes
        // first in whichever order a dead process's files go.
        let links =
            links.map(|link| fcntl_dupfd_cloexec(link, SPARE_DESCRIPTORS + i32::from(trees)));
        let links =
            links.collect::<Result<Vec<_>, _>>().context("the limit on open files is too low")?;
        let (ours, theirs) = packet::pair()?;
        // The keeper never unblocks them, so that only SIGKILL ends it early.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        // SAFETY: the child makes syscalls and allocates, which libc keeps safe across fork. It
        // takes no lock of Rust's, and leaves only through _exit.
        let forked = unsafe { unistd::fork() };
        if let Ok(ForkResult::Child) = forked {
            let status = i32::from(keep(&links, &theirs).is_err());
            // SAFETY: _exit runs none of the parent's destructors or exit handlers.
            unsafe { libc::_exit(status) }
        }
        mask.thread_set_mask()?;
        drop(theirs);
        let ForkResult::Parent { child } = forked? else {
            unreachable!("the child does not return");
        };
        ensure!(!packet::receive(&ours)?.0.is_empty(), "the probes' keeper did not start");
        Ok(Self { pid: child, socket: Mutex::new(ours) })
    }

    /// Gives the ends for `Tree::tie_to`. They close when the tree is released, or the keeper dies.
    pub fn keep(&self, number: u32, groups: Groups) -> Result<[OwnedFd; 2]> {
        let (lower, upper) = (unistd::pipe2(OFlag::O_CLOEXEC)?, unistd::pipe2(OFlag::O_CLOEXEC)?);
        let [first, second] = groups.map(|group| group.as_raw().to_ne_bytes());
        let message = [number.to_ne_bytes(), first, second].concat();
        self.tell(&message, &[lower.1.as_fd(), upper.1.as_fd()])?;
        Ok([lower.0, upper.0])
    }

    pub fn release(&self, number: u32) -> Result<()> {
        self.tell(&number.to_ne_bytes(), &[])
    }

    fn tell(&self, message: &[u8], tripwires: &[BorrowedFd<'_>]) -> Result<()> {
        let socket = self.socket.lock();
        let answer =
            packet::send(&socket, message, tripwires).and_then(|()| packet::receive(&*socket));
        ensure!(answer.is_ok_and(|(answer, _)| !answer.is_empty()), "the probes' keeper has died");
        Ok(())
    }
}

/// All that the keeper does.
fn keep(links: &[OwnedFd], socket: &OwnedFd) -> Result<()> {
    unistd::setsid()?;
    let mut kept: Vec<_> = links.iter().chain([socket]).map(AsRawFd::as_raw_fd).collect();
    kept.sort_unstable();
    close_all_but(&kept)?;
    unistd::chdir("/")?;
    nix::sys::prctl::set_name(c"mcpbox-keeper")?;
    // A container may refuse this.
    let _ = std::fs::write("/proc/self/oom_score_adj", "-1000");
    drop_privileges(None, &[])?;

    let above_links = kept.last().map_or(0, |highest| highest + 1);
    let (mut trees, mut leaving) = (HashMap::new(), Vec::new());
    while packet::send(socket, &[0], &[]).is_ok() {
        let Ok((message, tripwires)) = packet::receive(socket) else { break };
        let ([number, groups @ ..], _) = message.as_chunks::<4>() else { break };
        if let Some((groups, _)) = trees.remove(number) {
            leaving.extend::<Groups>(groups);
        }
        leaving.retain(|group| !is_gone(*group));
        leaving.drain(..leaving.len().saturating_sub(MAX_LEAVING));
        if let (&[first, second], Ok([lower, upper])) = (groups, <[_; 2]>::try_from(tripwires)) {
            let groups = [first, second].map(|group| Pid::from_raw(i32::from_ne_bytes(group)));
            trees.insert(*number, (groups, [lower, fcntl_dupfd_cloexec(upper, above_links)?]));
        }
    }
    for (groups, [lower, _]) in trees.values() {
        // It reports an error once the tree's supervisor has closed the other end.
        let mut closed = [PollFd::new(lower.as_fd(), PollFlags::empty())];
        while poll(&mut closed, PollTimeout::NONE).is_err() {}
        leaving.extend(groups);
    }
    leaving.into_iter().for_each(wait_until_empty);
    Ok(())
}

fn is_gone(group: Pid) -> bool {
    killpg(group, None) == Err(Errno::ESRCH)
}

fn wait_until_empty(group: Pid) {
    // Zombies stay in their group for ever where nothing reaps orphans, as in many containers.
    let has_only_zombies = || {
        let mut all = procfs::processes().filter_map(Stat::read);
        procfs::is_ours() && !all.any(|process| process.group == group && process.is_running)
    };
    let mut pause = FIRST_PAUSE;
    while !is_gone(group) && !has_only_zombies() {
        std::thread::sleep(pause);
        pause = LONGEST_PAUSE.min(2 * pause);
    }
}
