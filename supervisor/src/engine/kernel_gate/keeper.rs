//! A process that keeps the gate attached until a tree is empty, whatever becomes of mcpbox.
//!
//! The gate detaches with its last descriptor, and the tree would then have all of Landlock's
//! ceiling. mcpbox's death kills the tree while the keeper holds the gate, and the keeper's death
//! kills the tree while mcpbox holds it.

#![allow(unsafe_code)]

use std::fs;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd, IntoRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, SigmaskHow, killpg};
use nix::sys::wait::waitpid;
use nix::unistd::{self, ForkResult, Pid};

use crate::sandbox::tree::family::parent_of;
use crate::sandbox::tree::{arm, close_all_but};

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Once this is dropped, the process leaves as soon as the tree is empty.
pub struct Keeper {
    pid: Pid,
    reaper: Pid,
    line: UnixStream,
}

impl Keeper {
    /// Returns once the keeper has closed everything but `links`.
    pub fn start<'a>(links: impl Iterator<Item = BorrowedFd<'a>>, group: Pid) -> Result<Self> {
        let reaper = parent_of(group).context("the server has died")?;
        let (mut line, theirs) = UnixStream::pair()?;
        let mut kept: Vec<_> = links.map(|link| link.as_raw_fd()).collect();
        kept.push(theirs.as_raw_fd());
        kept.sort_unstable();

        // The keeper never unblocks them.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        // SAFETY: the child makes syscalls and allocates, which libc keeps safe across fork. It
        // takes no lock of Rust's, and leaves only through _exit.
        let forked = unsafe { unistd::fork() };
        if let Ok(ForkResult::Child) = forked {
            let status = i32::from(keep(&kept, &theirs, group, reaper).is_err());
            // SAFETY: _exit runs none of the parent's destructors or exit handlers.
            unsafe { libc::_exit(status) }
        }
        mask.thread_set_mask()?;
        drop(theirs);
        let ForkResult::Parent { child } = forked? else {
            unreachable!("the child does not return");
        };
        line.read_exact(&mut [0]).context("it died")?;
        Ok(Self { pid: child, reaper, line })
    }

    pub fn is_idle(&self) -> bool {
        is_gone(self.reaper)
    }

    /// Ends an idle keeper, and reaps it.
    pub fn dismiss(self) {
        drop(self.line);
        let _ = waitpid(self.pid, None);
    }
}

/// All that the keeper does.
fn keep(kept: &[RawFd], mut line: &UnixStream, group: Pid, reaper: Pid) -> Result<()> {
    unistd::setsid()?;
    close_all_but(kept)?;
    unistd::chdir("/")?;
    prctl::set_name(c"mcpbox-keeper")?;
    // A container may refuse this.
    let _ = fs::write("/proc/self/oom_score_adj", "-1000");
    arm_tripwire(group, kept.last().map_or(0, |highest| highest + 1))?;
    line.write_all(&[0])?;

    // Nothing is ever sent, so this returns when mcpbox has finished or died.
    let _ = line.read_exact(&mut [0]);
    [reaper, group].into_iter().for_each(wait_until_empty);
    Ok(())
}

pub fn is_gone(group: Pid) -> bool {
    killpg(group, None) == Err(Errno::ESRCH)
}

pub fn wait_until_empty(group: Pid) {
    let mut pause = FIRST_PAUSE;
    while !is_gone(group) && !has_only_zombies(group) {
        std::thread::sleep(pause);
        pause = LONGEST_PAUSE.min(2 * pause);
    }
}

/// Has the kernel kill the group when this process ends. Closing either end does it, and one lies
/// below the links and one above, so it comes first in whichever order a dead process's files go.
fn arm_tripwire(group: Pid, above_links: RawFd) -> nix::Result<()> {
    let (low, other) = unistd::pipe()?;
    let high = fcntl(other, FcntlArg::F_DUPFD(above_links))?;
    [low.into_raw_fd(), high].into_iter().try_for_each(|end| arm(end, group))
}

/// Zombies stay in their group for ever where nothing reaps orphans, as in many containers.
fn has_only_zombies(group: Pid) -> bool {
    let Ok(processes) = fs::read_dir("/proc") else { return false };
    let mut stats = processes.flatten().filter_map(|it| fs::read(it.path().join("stat")).ok());
    !stats.any(|stat| runs_in(&String::from_utf8_lossy(&stat), group))
}

/// A process shows as a zombie once its first thread has ended, though others may run.
fn runs_in(stat: &str, group: Pid) -> bool {
    let Some((_, fields)) = stat.rsplit_once(") ") else { return false };
    let field = |number: usize| fields.split(' ').nth(number - 3);
    let (state, own_group, threads) = (field(3), field(5), field(20));
    own_group == Some(&group.to_string()) && (state != Some("Z") || threads != Some("1"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zombie_runs_while_it_has_other_threads() {
        let stat = |state, threads| {
            format!("9 (a) Z 1 5) {state} 1 7 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 {threads} 0 1")
        };
        let group = Pid::from_raw(7);
        assert!(runs_in(&stat("S", 1), group));
        assert!(runs_in(&stat("Z", 2), group));
        assert!(!runs_in(&stat("Z", 1), group));
        assert!(!runs_in(&stat("S", 1), Pid::from_raw(5)));
    }
}
