//! x86-64: its syscalls, and where a traced thread keeps their arguments.

#![allow(unsafe_code)]

use crate::ptrace::Tracee;

pub use libc as sys;

pub const AUDIT_ARCH: u32 = 0xC000_003E;
pub const TARGET: seccompiler::TargetArch = seccompiler::TargetArch::x86_64;

/// Executes a program, or else writes a message and exits. [`Registers::enter_stub`] has its inputs.
#[rustfmt::skip]
pub const STUB: &[u8] = &[
    0xb8, 59, 0, 0, 0, 0x0f, 0x05,                       // execve(rdi, rsi, rdx)
    0xbf, 2, 0, 0, 0, 0x4c, 0x89, 0xe6, 0x4c, 0x89, 0xea,
    0xb8, 1, 0, 0, 0, 0x0f, 0x05,                        // write(2, r12, r13)
    0xbf, 125, 0, 0, 0, 0xb8, 231, 0, 0, 0, 0x0f, 0x05,  // exit_group(125)
];

const SYSCALL_LENGTH: u64 = 2;
/// The segments of a 64-bit process.
const CODE: u64 = 0x33;
const DATA: u64 = 0x2b;

#[derive(Clone, Copy)]
pub struct Registers(libc::user_regs_struct);

impl Registers {
    pub fn of(tracee: Tracee) -> nix::Result<Self> {
        // SAFETY: the struct is plain data, and is what this request writes.
        unsafe {
            let mut this = Self(std::mem::zeroed());
            tracee.request(libc::PTRACE_GETREGS, 0, &raw mut this.0 as u64).map(|()| this)
        }
    }

    pub fn give_to(self, tracee: Tracee) -> nix::Result<()> {
        // SAFETY: the struct is what this request reads.
        unsafe { tracee.request(libc::PTRACE_SETREGS, 0, &raw const self.0 as u64) }
    }

    pub fn is_64_bit(self) -> bool {
        self.0.cs == CODE
    }

    pub fn stack(self) -> u64 {
        self.0.rsp
    }

    pub fn next_instruction(self) -> u64 {
        self.0.rip
    }

    /// As after a syscall that has given `result`, and is followed by the instruction at `rip`.
    pub fn returning(self, rip: u64, result: i64) -> Self {
        Self(libc::user_regs_struct { rip, rax: result as u64, ..self.0 })
    }

    /// From after one syscall to just before another.
    pub fn calling(self, number: i64, [rdi, rsi, rdx]: [u64; 3]) -> Self {
        let (rip, rax) = (self.0.rip.wrapping_sub(SYSCALL_LENGTH), number as u64);
        Self(libc::user_regs_struct { rip, rax, rdi, rsi, rdx, ..self.0 })
    }

    /// For a thread that has stopped on its way into a syscall.
    pub fn divert(self, tracee: Tracee, number: i64, [rdi, rsi]: [u64; 2]) -> nix::Result<()> {
        Self(libc::user_regs_struct { orig_rax: number as u64, rdi, rsi, ..self.0 }).give_to(tracee)
    }

    /// Takes execve's three arguments, and then the message and its length.
    pub fn enter_stub(self, rip: u64, [rdi, rsi, rdx, r12, r13]: [u64; 5]) -> nix::Result<Self> {
        // A 32-bit process is switched over, and no syscall is left to restart.
        let (cs, ss, orig_rax) = (CODE, DATA, u64::MAX);
        Ok(Self(libc::user_regs_struct {
            rip,
            cs,
            ss,
            orig_rax,
            rdi,
            rsi,
            rdx,
            r12,
            r13,
            ..self.0
        }))
    }
}
