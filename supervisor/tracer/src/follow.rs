//! The tracer's loop, which passes on every stop but an exec unchanged.

use std::collections::HashMap;
use std::ffi::OsString;

use mcpbox_sandbox::arch::Registers;
use mcpbox_sandbox::procfs;
use mcpbox_sandbox::ptrace::{Resume, Tracee};
use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::image::Image;
use super::{Judge, Verdict};

const SYSCALL_STOP: i32 = libc::SIGTRAP | 0x80;
const SUSPENDING: [i32; 4] = [libc::SIGSTOP, libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];

/// A program that its user may run but not read, as `sudo` is on Fedora, hides its memory from
/// the tracer. Its first syscall is turned into one that shows it, and it is then always replaced.
#[derive(Clone, Copy)]
enum Hidden {
    /// With the syscall stops so far: the end of `execve`, and then both ends of the next.
    Opening { stack: u64, stops: u8 },
    /// It was found to be an ordinary program, and is being executed afresh.
    Judged,
}

struct Tracer<'a> {
    judge: &'a dyn Judge,
    hidden: HashMap<Tracee, Hidden>,
}

pub fn until_all_end(judge: &dyn Judge) {
    let mut tracer = Tracer { judge, hidden: HashMap::new() };
    while let Some((tracee, status)) = Tracee::next() {
        if !libc::WIFSTOPPED(status) {
            tracer.hidden.remove(&tracee);
        } else if let Err(cause) = tracer.stopped(tracee, status >> 16, libc::WSTOPSIG(status))
            && cause != Errno::ESRCH
        {
            let words = command_line(tracee);
            let _ = kill(Pid::from_raw(tracee.0), Signal::SIGKILL);
            judge.killed(&words, cause);
        }
    }
}

impl Tracer<'_> {
    fn stopped(&mut self, tracee: Tracee, event: i32, signal: i32) -> nix::Result<()> {
        let onwards = match self.hidden.get(&tracee) {
            Some(Hidden::Opening { .. }) => Resume::ToSyscall,
            _ => Resume::Freely,
        };
        match event {
            libc::PTRACE_EVENT_EXEC => return self.executed(tracee),
            libc::PTRACE_EVENT_STOP if SUSPENDING.contains(&signal) => {
                tracee.resume(Resume::WhenContinued, 0);
            }
            0 if signal == SYSCALL_STOP => return self.open(tracee),
            0 => tracee.resume(onwards, signal),
            _ => tracee.resume(onwards, 0),
        }
        Ok(())
    }

    fn executed(&mut self, tracee: Tracee) -> nix::Result<()> {
        if let Some(Hidden::Judged) = self.hidden.remove(&tracee) {
            tracee.resume(Resume::Freely, 0);
            return Ok(());
        }
        let registers = Registers::of(tracee)?;
        let (stack, is_64_bit) = (registers.stack(), registers.is_64_bit());
        let how = match Image::read(tracee, stack, is_64_bit) {
            Err(Errno::EACCES) if is_64_bit => {
                self.hidden.insert(tracee, Hidden::Opening { stack, stops: 0 });
                Resume::ToSyscall
            }
            image => self.decide(&image?)?,
        };
        tracee.resume(how, 0);
        Ok(())
    }

    fn decide(&self, image: &Image) -> nix::Result<Resume> {
        match self.judge.judge(image) {
            Verdict::Follow => Ok(Resume::Freely),
            Verdict::Replace(with) => image.replace(&with).map(|()| Resume::Untraced),
        }
    }

    fn open(&mut self, tracee: Tracee) -> nix::Result<()> {
        let Some(Hidden::Opening { stack, stops }) = self.hidden.get_mut(&tracee) else {
            tracee.resume(Resume::Freely, 0);
            return Ok(());
        };
        *stops += 1;
        if *stops == 2 {
            let arguments = [libc::PR_SET_DUMPABLE as u64, 1];
            Registers::of(tracee)?.divert(tracee, libc::SYS_prctl, arguments)?;
        }
        if *stops < 3 {
            tracee.resume(Resume::ToSyscall, 0);
            return Ok(());
        }
        let image = Image::read(tracee, *stack, true)?;
        self.hidden.remove(&tracee);
        let how = self.decide(&image)?;
        if let Resume::Freely = how {
            let failure = "mcpbox: cannot start a program that may not be read\n".into();
            image.replace(&image.again(image.binary(), failure))?;
            self.hidden.insert(tracee, Hidden::Judged);
        }
        tracee.resume(how, 0);
        Ok(())
    }
}

fn command_line(tracee: Tracee) -> Vec<OsString> {
    procfs::words(Pid::from_raw(tracee.0), "cmdline").unwrap_or_default()
}
