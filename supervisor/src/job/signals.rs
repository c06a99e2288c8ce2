//! Waits for the job's first process, and passes on the signals that were meant for it.

use anyhow::Result;
use mcpbox_sandbox::tree::{Exit, reap_any};
use nix::errno::Errno;
use nix::sys::signal::Signal;
use nix::sys::signal::Signal::*;
use nix::sys::signal::{SigSet, kill, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getpid, getsid};

pub fn caught() -> SigSet {
    let passed_on = [SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH];
    passed_on.into_iter().chain([SIGTSTP, SIGCONT, SIGCHLD]).collect()
}

/// Also tells whether the tracer was killed. Orphans are reaped, for when this is process 1.
pub fn wait(job: Pid, tracer: Option<Pid>) -> Result<(Exit, bool)> {
    let signals = SignalFd::with_flags(&caught(), SfdFlags::SFD_CLOEXEC)?;
    let (mut end, mut lost_tracer) = (None, false);
    loop {
        while let Some((pid, exit)) = reap_any() {
            end = end.or((pid == job).then_some(exit));
            lost_tracer |= Some(pid) == tracer && exit != Exit::Code(0);
        }
        if let Some(exit) = end {
            return Ok((exit, lost_tracer));
        }
        let info = match signals.read_signal() {
            Ok(Some(info)) => info,
            Ok(None) | Err(Errno::EINTR) => continue,
            Err(error) => return Err(error.into()),
        };
        let signal = Signal::try_from(info.ssi_signo.cast_signed())?;
        // A terminal signals the job too, except that only a session's leader hears it hang up.
        let is_hang_up = matches!(signal, SIGHUP | SIGCONT) && getsid(None) == Ok(getpid());
        if signal != SIGCHLD && (info.ssi_code != libc::SI_KERNEL || is_hang_up) {
            let _ = kill(job, signal);
        }
        if signal == SIGTSTP {
            raise(SIGTSTP)?;
            SigSet::from(SIGTSTP).thread_unblock()?;
            SigSet::from(SIGTSTP).thread_block()?;
        }
    }
}
