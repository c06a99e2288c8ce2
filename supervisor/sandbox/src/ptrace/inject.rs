//! Ends another thread's syscall with a chosen result, and can have it make one more.

use super::{Resume, Tracee};
use crate::arch::Registers;

const SYSCALL_STOP: i32 = libc::SIGTRAP | 0x80;

/// How a syscall is to end.
pub struct Ending {
    /// The address of the instruction after it.
    pub at: u64,
    pub result: i64,
    /// Another syscall to make first, whose result is dropped.
    pub then: Option<(i64, [u64; 3])>,
}

impl Tracee {
    /// For a seized thread that is about to stop. Without an ending, it goes on as it would have.
    pub fn release(self, ending: Option<Ending>) {
        let Some(status) = self.stop() else { return };
        let mut signal = signal_in(status);
        let _ = ending.map(|Ending { at, result, then }| {
            let ended = Registers::of(self)?.returning(at, result);
            if let Some((number, arguments)) = then {
                self.perform(ended.calling(number, arguments), std::mem::take(&mut signal))?;
            }
            ended.give_to(self)
        });
        self.let_go(signal);
    }

    fn perform(self, call: Registers, mut signal: i32) -> nix::Result<()> {
        // No handler may run, or see these registers.
        let mask = self.swap_signal_mask(u64::MAX)?;
        call.give_to(self)?;
        let mut stops = 0;
        while stops < 2 {
            self.resume(Resume::ToSyscall, signal);
            let status = self.stop().ok_or(nix::Error::ESRCH)?;
            stops += i32::from(libc::WSTOPSIG(status) == SYSCALL_STOP);
            signal = signal_in(status);
        }
        self.swap_signal_mask(mask).map(drop)
    }
}

/// The signal that a stop holds back, or 0.
fn signal_in(status: i32) -> i32 {
    let is_own = libc::WSTOPSIG(status) == SYSCALL_STOP || status >> 16 != 0;
    if is_own { 0 } else { libc::WSTOPSIG(status) }
}
