//! Has another thread make one more syscall, as it comes out of one.

use super::{Resume, Tracee};

/// The length of the `syscall` instruction.
const SYSCALL_LENGTH: u64 = 2;
const SYSCALL_STOP: i32 = libc::SIGTRAP | 0x80;

/// A thread that stops as soon as its syscall returns.
#[must_use]
pub struct Interrupted(Tracee);

impl Tracee {
    /// The thread must be in a syscall that only a fatal signal ends.
    pub fn interrupt(thread: i32) -> nix::Result<Interrupted> {
        let tracee = Self(thread);
        tracee.seize()?;
        tracee.resume(Resume::NotYet, 0);
        Ok(Interrupted(tracee))
    }
}

impl Interrupted {
    /// Lets the thread go on as it would have, after this syscall, whose result is dropped.
    pub fn release(self, syscall: Option<(i64, [u64; 3])>) {
        let Self(tracee) = self;
        if tracee.stop().is_none() {
            return;
        }
        if let Some((number, arguments)) = syscall {
            let _ = perform(tracee, number, arguments);
        }
        tracee.let_go();
    }
}

fn perform(tracee: Tracee, number: i64, [rdi, rsi, rdx]: [u64; 3]) -> nix::Result<()> {
    let saved = tracee.registers()?;
    // No handler may run, or see these registers.
    let mask = tracee.swap_signal_mask(u64::MAX)?;
    let (rip, rax) = (saved.rip.wrapping_sub(SYSCALL_LENGTH), number as u64);
    tracee.set_registers(&libc::user_regs_struct { rip, rax, rdi, rsi, rdx, ..saved })?;
    let (mut stops, mut signal) = (0, 0);
    while stops < 2 {
        tracee.resume(Resume::ToSyscall, signal);
        let status = tracee.stop().ok_or(nix::Error::ESRCH)?;
        let is_syscall = libc::WSTOPSIG(status) == SYSCALL_STOP;
        stops += i32::from(is_syscall);
        signal = if is_syscall || status >> 16 != 0 { 0 } else { libc::WSTOPSIG(status) };
    }
    tracee.set_registers(&saved)?;
    tracee.swap_signal_mask(mask).map(drop)
}
