//! Tries each kernel feature for real. Version numbers and securityfs can both mislead.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::mpsc::{Receiver, channel};
use std::thread::JoinHandle;

use anyhow::{Context, Result, anyhow, ensure};
use mcpbox_ebpf::{Kind, Probes};
use nix::errno::Errno;
use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl::set_no_new_privs;
use nix::unistd::getppid;

use super::broker;
use crate::sandbox::landlock::{self, Ruleset, SocketLimits};
use crate::sandbox::launch::Launch;
use crate::sandbox::seccomp::rule::call;
use crate::sandbox::seccomp::{Filter, Sockets};
use crate::sandbox::tree::family::proc_is_ours;

/// No process has this id.
const TRIAL_ANSWER: i32 = i32::MAX;

pub fn landlock() -> Result<()> {
    let abi = landlock::kernel_abi().map_err(|cause| anyhow!(cause))?;
    File::open("/dev/null").context("cannot open /dev/null")?;
    on_own_thread(move || {
        Ruleset::build(abi, &BTreeMap::new(), &SocketLimits::default())?.0.enforce()?;
        ensure!(File::open("/dev/null").is_err(), "an empty ruleset refused nothing");
        Ok(())
    })
}

pub fn seccomp() -> Result<()> {
    on_own_thread(|| {
        set_no_new_privs()?;
        let filter = Filter::new(u32::MAX, Sockets::ALL, Vec::new())?;
        filter.install().context("this kernel or container allows no seccomp filter")?;
        // Unfiltered, a thread gets EINVAL for this.
        let refusal = unshare(CloneFlags::CLONE_NEWUSER);
        ensure!(refusal == Err(Errno::EPERM), "the filter refused nothing");
        Ok(())
    })
}

pub fn listener() -> Result<()> {
    ListenerTrial::begin()?.finish()
}

/// Traps one syscall of a thread of our own, and answers it.
pub struct ListenerTrial {
    caller: JoinHandle<i32>,
    installed: Receiver<nix::Result<Option<OwnedFd>>>,
}

impl ListenerTrial {
    pub fn begin() -> Result<Self> {
        ensure!(proc_is_ours(), "/proc is not mounted, or is another pid namespace's");
        let filter = Filter::trapping(vec![call(libc::SYS_getppid)])?;
        let (send, installed) = channel();
        let caller = std::thread::Builder::new().spawn(move || {
            let listener = set_no_new_privs().and_then(|()| filter.install());
            let _ = send.send(listener);
            getppid().as_raw()
        })?;
        Ok(Self { caller, installed })
    }

    pub fn finish(self) -> Result<()> {
        let listener = self.installed.recv()?.map_err(|errno| match errno {
            Errno::EBUSY => {
                anyhow!("another program holds the one seccomp listener that a process can have")
            }
            Errno::EINVAL => anyhow!("the broker needs Linux 5.19 or later"),
            errno => anyhow!("this host refuses a seccomp listener ({errno:?})"),
        })?;
        broker::answer_once(listener.context("no listener")?, TRIAL_ANSWER.into()).context(
            "this host refuses the broker's calls (a container's or AppArmor's profile?)",
        )?;
        ensure!(
            self.caller.join().ok() == Some(TRIAL_ANSWER),
            "a trapped syscall did not get its answer"
        );
        Ok(())
    }
}

pub fn recorder() -> Result<()> {
    let probes = Probes::load()?;
    let null = || File::open("/dev/null").map(Into::into);
    // A folder cannot be executed, and the attempt is an event all the same.
    let launch = Launch {
        program: Path::new("/"),
        argv: &["/".into()],
        env: &BTreeMap::new(),
        cwd: Path::new("/"),
        stdio: [null()?, null()?, null()?],
        account: None,
        layers: None,
    };
    let held = launch.start()?.confined()?;
    let leader = held.tree.leader();
    let mut watch = probes.watch(leader.as_raw() as u32)?;
    held.release()?.0.wait();
    let mut seen = false;
    watch.drain(|event| seen |= matches!(event.kind, Kind::Exec { .. }));
    ensure!(seen, "the probes loaded but reported nothing");
    Ok(())
}

/// Landlock and seccomp bind one thread, and end with it.
fn on_own_thread(trial: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
    std::thread::Builder::new().spawn(trial)?.join().map_err(|_| anyhow!("the trial crashed"))?
}
