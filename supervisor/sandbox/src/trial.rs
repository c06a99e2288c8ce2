//! Tries each kernel feature on a child that is confined as a server is. Version numbers and
//! securityfs can both mislead, and a process may do to itself what it may not do to a child.

use std::collections::BTreeMap;
use std::thread;

use anyhow::{Context, Result, anyhow, ensure};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, openat};
use nix::sched::{CloneFlags, unshare};
use nix::sys::stat::Mode;
use nix::unistd::{Pid, execv};

use super::broker;
use crate::landlock::{self, Ruleset, SocketLimits};
use crate::launch::{Paused, start_trial};
use crate::procfs;
use crate::seccomp::rule::{Rule, call};
use crate::seccomp::{Filter, Sockets};

pub fn landlock() -> Result<()> {
    let failure = outcome(confined(Vec::new(), open_null)?)?;
    ensure!(failure == Some(Errno::EACCES), "an empty ruleset refused nothing");
    Ok(())
}

pub fn seccomp() -> Result<()> {
    // The kernel itself gives EINVAL for the second flag.
    let attempt = || unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_VFORK);
    let failure = outcome(confined(Vec::new(), attempt)?)?;
    ensure!(failure == Some(Errno::EPERM), "the filter refused nothing");
    Ok(())
}

/// The broker opens a file that Landlock would refuse.
pub fn listener() -> Result<()> {
    ensure!(procfs::is_ours(), "/proc is not mounted, or is another pid namespace's");
    let mut paused = confined(vec![call(libc::SYS_openat)], open_null)?;
    let listener = paused.listener.take().context("no listener")?;
    let broker = thread::Builder::new().spawn(|| broker::answer_once(listener))?;
    let failure = outcome(paused);
    broker.join().map_err(|_| anyhow!("the trial crashed"))??;
    ensure!(failure?.is_none(), "a trapped syscall did not get its answer");
    Ok(())
}

/// Has a child try to run a program, once `watch` has been given its process.
pub fn watched_exec<T>(watch: impl FnOnce(Pid) -> Result<T>) -> Result<T> {
    // A folder cannot be executed, and the attempt is an event all the same.
    let paused = confined(Vec::new(), || execv(c"/", &[c"/"]).map(drop))?;
    let watching = watch(paused.tree.leader())?;
    outcome(paused).map(|_| watching)
}

/// A child that has been granted nothing.
fn confined(trapped: Vec<Rule>, attempt: fn() -> nix::Result<()>) -> Result<Paused> {
    let abi = landlock::kernel_abi().map_err(|cause| anyhow!(cause))?;
    let (ruleset, _) = Ruleset::build(abi, &BTreeMap::new(), &SocketLimits::default())?;
    let layers = (ruleset, Filter::new(abi, Sockets::ALL, false, trapped)?);
    start_trial(layers, attempt).map_err(|error| anyhow!("{}", error.root_cause()))
}

/// Lets the child make its attempt, and gives the errno if that failed.
fn outcome(paused: Paused) -> Result<Option<Errno>> {
    let (mut tree, failure) = paused.release()?;
    tree.wait();
    Ok(failure.and_then(|error| error.raw_os_error()).map(Errno::from_raw))
}

fn open_null() -> nix::Result<()> {
    openat(AT_FDCWD, c"/dev/null", OFlag::O_RDONLY, Mode::empty()).map(drop)
}
