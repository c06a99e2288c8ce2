//! The ptrace requests. nix's cannot pass on a real-time signal.

#![allow(unsafe_code)]

mod inject;

use std::io::IoSliceMut;

use libc::c_long;
use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

pub use inject::Ending;

/// The smallest that any architecture has.
pub const PAGE: u64 = 4096;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Tracee(pub i32);

/// How a stopped tracee goes on.
#[derive(Clone, Copy)]
pub enum Resume {
    Freely = libc::PTRACE_CONT as isize,
    ToSyscall = libc::PTRACE_SYSCALL as isize,
    /// It stays suspended until SIGCONT.
    WhenContinued = libc::PTRACE_LISTEN as isize,
    Untraced = libc::PTRACE_DETACH as isize,
    /// For one that runs: it stops before its next instruction.
    NotYet = libc::PTRACE_INTERRUPT as isize,
}

impl Tracee {
    /// The next that stops or ends, with its wait status. `None` once none is left.
    pub fn next() -> Option<(Self, i32)> {
        Self::wait(-1)
    }

    /// The status of this one's next stop. `None` if it ends instead.
    pub fn stop(self) -> Option<i32> {
        Self::wait(self.0).map(|(_, status)| status).filter(|&status| libc::WIFSTOPPED(status))
    }

    fn wait(pid: i32) -> Option<(Self, i32)> {
        let mut status = 0;
        loop {
            // SAFETY: `status` outlives the call.
            match Errno::result(unsafe { libc::waitpid(pid, &mut status, libc::__WALL) }) {
                Err(Errno::EINTR) => {}
                pid => return pid.ok().map(|pid| (Self(pid), status)),
            }
        }
    }

    pub fn seize(self) -> nix::Result<()> {
        let options = libc::PTRACE_O_TRACEFORK
            | libc::PTRACE_O_TRACEVFORK
            | libc::PTRACE_O_TRACECLONE
            | libc::PTRACE_O_TRACEEXEC
            | libc::PTRACE_O_TRACESYSGOOD
            | libc::PTRACE_O_EXITKILL;
        // SAFETY: the data is a number.
        unsafe { self.request(libc::PTRACE_SEIZE, 0, options as u64) }
    }

    /// It can only fail for a tracee that has been killed meanwhile.
    pub fn resume(self, how: Resume, signal: i32) {
        // SAFETY: the data is a number.
        let _ = unsafe { self.request(how as _, 0, signal as u64) };
    }

    /// One that was killed meanwhile is waited for, since its parent hears of it only then.
    pub fn let_go(self, signal: i32) {
        // SAFETY: the data is a number.
        while unsafe { self.request(libc::PTRACE_DETACH, 0, signal as u64) }.is_err()
            && self.stop().is_some()
        {}
    }

    pub fn swap_signal_mask(self, new: u64) -> nix::Result<u64> {
        let (mut old, size) = (0_u64, size_of::<u64>() as u64);
        // SAFETY: the first request writes `size` bytes, and the second reads as many.
        unsafe {
            self.request(libc::PTRACE_GETSIGMASK, size, &raw mut old as u64)?;
            self.request(libc::PTRACE_SETSIGMASK, size, &raw const new as u64)?;
        }
        Ok(old)
    }

    /// Appends what lies from `address`, a multiple of 8, to the end of the stack.
    pub fn read_to_end(self, mut address: u64, bytes: &mut Vec<u8>) -> nix::Result<()> {
        let mut chunk = [0; 4 * PAGE as usize];
        // Other memory may follow the stack, so no more is read than arguments can take.
        while bytes.len() < 16 << 20 {
            let remote = [RemoteIoVec { base: address as usize, len: chunk.len() }];
            let pid = Pid::from_raw(self.0);
            let length = match process_vm_readv(pid, &mut [IoSliceMut::new(&mut chunk)], &remote) {
                Ok(length) => length,
                // Without CAP_SYS_PTRACE, only this reads a tracee that has changed its user.
                Err(_) => self.peek(address, &mut chunk),
            };
            bytes.extend_from_slice(&chunk[..length]);
            address += length as u64;
            if length < chunk.len() {
                break;
            }
        }
        if bytes.is_empty() { Err(Errno::EACCES) } else { Ok(()) }
    }

    fn peek(self, address: u64, bytes: &mut [u8]) -> usize {
        let mut length = 0;
        for word in bytes.as_chunks_mut::<8>().0 {
            let (from, to) = (address + length as u64, word.as_mut_ptr() as u64);
            // SAFETY: the request writes 8 bytes.
            if unsafe { self.request(libc::PTRACE_PEEKDATA, from, to) }.is_err() {
                break;
            }
            length += 8;
        }
        length
    }

    /// Unlike `process_vm_writev`, this writes code and grows the stack. It pads to whole words.
    pub fn write(self, address: u64, bytes: &[u8]) -> nix::Result<()> {
        (address..).step_by(8).zip(bytes.chunks(8)).try_for_each(|(address, part)| {
            let mut word = [0; 8];
            word[..part.len()].copy_from_slice(part);
            // SAFETY: the data is a number.
            unsafe { self.request(libc::PTRACE_POKEDATA, address, u64::from_ne_bytes(word)) }
        })
    }

    /// # Safety
    /// Where the request takes `data` as a pointer, it must be valid for that.
    pub(crate) unsafe fn request(self, request: u32, address: u64, data: u64) -> nix::Result<()> {
        let (request, pid) = (c_long::from(request), c_long::from(self.0));
        // SAFETY: the caller's promise. `address` is only ever the tracee's.
        Errno::result(unsafe { libc::syscall(libc::SYS_ptrace, request, pid, address, data) })
            .map(drop)
    }
}
