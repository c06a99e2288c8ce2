//! Follows a job's processes with ptrace, and stops each program before its first instruction.
//!
//! The tracer is a process of its own, in a session of its own. So it goes on while the job is
//! suspended, and for as long as any process of the job lives. If it dies, the kernel kills them.

#![allow(unsafe_code)]

mod follow;
mod image;
pub mod inherited;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use mcpbox_sandbox::ptrace::Tracee;
use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, signal};
use nix::unistd::{self, ForkResult, Pid};

pub use image::{Image, Replacement};

/// Added to an errno, so that a refusal to trace is not taken for the job's own failure to start.
const REFUSED: i32 = 1 << 16;

pub enum Verdict {
    /// Runs as it is, still traced.
    Follow,
    /// Another program runs in its place, and is not traced.
    Replace(Replacement),
}

pub trait Judge {
    fn judge(&self, image: &Image) -> Verdict;

    /// A program was killed, because it could not be read or replaced.
    fn killed(&self, words: &[OsString], cause: Errno);
}

pub enum Failure {
    CannotTrace(io::Error),
    CannotRun(io::Error),
}

/// The signal settings that this process was started with, which the job inherits.
#[derive(Clone, Copy)]
pub struct Inherited {
    mask: SigSet,
    on_child: SigHandler,
}

impl Inherited {
    /// Blocks `signals`, and undoes an ignored SIGCHLD, which would lose the job's status.
    pub fn take(signals: &SigSet) -> nix::Result<Self> {
        let mask = signals.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        // SAFETY: the default action runs no code.
        Ok(Self { mask, on_child: unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }? })
    }

    /// Killing this process then kills the job's first one, whose place it has.
    pub fn pass_to(self, command: &mut Command) -> &mut Command {
        let restore = move || {
            prctl::set_pdeathsig(Signal::SIGKILL)?;
            inherited::restore();
            // SAFETY: an inherited action is the default or to ignore, and runs no code.
            unsafe { signal(Signal::SIGCHLD, self.on_child) }?;
            Ok(self.mask.thread_set_mask()?)
        };
        // SAFETY: the closure only makes syscalls.
        unsafe { command.pre_exec(restore) }
    }
}

/// Starts `command` traced. Returns its process and the tracer's, both children of this one,
/// which must have no other thread.
pub fn start(mut command: Command, judge: &dyn Judge) -> Result<(Pid, Pid), Failure> {
    let (ours, theirs) = UnixStream::pair().map_err(Failure::CannotTrace)?;
    // SAFETY: there is one thread, and the child leaves only through _exit.
    let tracer = match unsafe { unistd::fork() }.map_err(|it| Failure::CannotTrace(it.into()))? {
        ForkResult::Parent { child } => child,
        ForkResult::Child => {
            if attach(theirs).is_ok() {
                follow::until_all_end(judge);
            }
            // SAFETY: _exit runs none of the parent's destructors.
            unsafe { libc::_exit(0) }
        }
    };
    drop(theirs);
    let wait_for_tracer = move || {
        // SAFETY: it takes integers. Yama needs this, and without Yama it fails harmlessly.
        unsafe { libc::prctl(libc::PR_SET_PTRACER, libc::c_long::from(tracer.as_raw()), 0, 0, 0) };
        // A filter may kill the tracer for asking.
        let mut errno = [Errno::EPERM as u8];
        let asked = (&ours).write_all(&unistd::getpid().as_raw().to_ne_bytes());
        let _ = asked.and_then(|()| (&ours).read_exact(&mut errno));
        match errno {
            [0] => Ok(()),
            [errno] => Err(io::Error::from_raw_os_error(REFUSED + i32::from(errno))),
        }
    };
    // SAFETY: the closure only makes syscalls.
    match unsafe { command.pre_exec(wait_for_tracer) }.spawn() {
        Ok(job) => Ok((Pid::from_raw(job.id().cast_signed()), tracer)),
        Err(error) => Err(match error.raw_os_error() {
            Some(errno @ REFUSED..) => {
                Failure::CannotTrace(io::Error::from_raw_os_error(errno - REFUSED))
            }
            _ => Failure::CannotRun(error),
        }),
    }
}

/// Lets go of the terminal and of every pipe that someone may wait to see closed, then seizes.
fn attach(mut socket: UnixStream) -> io::Result<()> {
    SigSet::all().thread_set_mask()?;
    unistd::setsid()?;
    unistd::chdir("/")?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    unistd::dup2_stdin(&null)?;
    unistd::dup2_stdout(&null)?;
    unistd::dup2_stderr(&null)?;
    drop(null);
    let open = std::fs::read_dir("/proc/self/fd")?.flatten();
    let open: Vec<i32> = open.filter_map(|it| it.file_name().to_str()?.parse().ok()).collect();
    for fd in open.into_iter().filter(|&fd| fd > 2 && fd != socket.as_raw_fd()) {
        // SAFETY: whatever owns these is the parent's, and is never used or dropped here.
        unsafe { libc::close(fd) };
    }
    let mut pid = [0; 4];
    socket.read_exact(&mut pid)?;
    let seized = Tracee(i32::from_ne_bytes(pid)).seize();
    socket.write_all(&[seized.err().map_or(0, |errno| errno as u8)])?;
    Ok(seized?)
}
