//! arm64: its syscalls, and where a traced thread keeps their arguments.

#![allow(unsafe_code)]

use nix::errno::Errno;

use crate::ptrace::Tracee;

/// A syscall that arm64 lacks has a negative number, which no filter lets a server use.
#[allow(non_upper_case_globals, reason = "libc's names for syscalls")]
pub mod sys {
    pub use libc::*;

    macro_rules! absent {
        ($($name:ident)*) => {
            #[allow(non_camel_case_types)]
            enum Absent { $($name),* }
            $(pub const $name: c_long = -2 - Absent::$name as c_long;)*
        };
    }

    absent! {
        SYS_open SYS_creat SYS_mkdir SYS_mknod SYS_symlink SYS_link SYS_unlink SYS_rmdir SYS_rename
        SYS_chmod SYS_chown SYS_lchown SYS_utime SYS_utimes SYS_futimesat SYS_fork SYS_vfork
        SYS_epoll_wait SYS_uselib SYS_modify_ldt SYS_iopl SYS_ioperm
    }

    pub const SYS_fchmodat2: c_long = 452;
}

pub const AUDIT_ARCH: u32 = 0xC000_00B7;
pub const TARGET: seccompiler::TargetArch = seccompiler::TargetArch::aarch64;

/// Executes a program, or else writes a message and exits. [`Registers::enter_stub`] has its inputs.
#[rustfmt::skip]
pub const STUB: &[u8] = [
    copy(0, 19), copy(1, 20), copy(2, 21), load(8, 221), SVC,  // execve(x19, x20, x21)
    load(0, 2), copy(1, 22), copy(2, 23), load(8, 64), SVC,    // write(2, x22, x23)
    load(0, 125), load(8, 94), SVC,                            // exit_group(125)
].as_flattened();

const SVC: [u8; 4] = 0xd400_0001_u32.to_le_bytes();
const NT_ARM_SYSTEM_CALL: i32 = 0x404;

const fn copy(to: u32, from: u32) -> [u8; 4] {
    (0xaa00_03e0 | from << 16 | to).to_le_bytes()
}

const fn load(to: u32, value: u32) -> [u8; 4] {
    (0xd280_0000 | value << 5 | to).to_le_bytes()
}

/// With how many bytes of them there are. A 32-bit process has fewer, each half as wide.
#[derive(Clone, Copy)]
pub struct Registers(libc::user_regs_struct, usize);

impl Registers {
    pub fn of(tracee: Tracee) -> nix::Result<Self> {
        let mut all = libc::user_regs_struct { regs: [0; 31], sp: 0, pc: 0, pstate: 0 };
        let length = transfer(tracee, libc::PTRACE_GETREGSET, libc::NT_PRSTATUS, &mut all)?;
        Ok(Self(all, length))
    }

    pub fn give_to(mut self, tracee: Tracee) -> nix::Result<()> {
        transfer(tracee, libc::PTRACE_SETREGSET, libc::NT_PRSTATUS, &mut self.0).map(drop)
    }

    pub fn is_64_bit(self) -> bool {
        self.1 == size_of_val(&self.0)
    }

    pub fn stack(self) -> u64 {
        if self.is_64_bit() { self.0.sp } else { self.0.regs[6] >> 32 }
    }

    pub fn next_instruction(self) -> u64 {
        self.0.pc
    }

    /// As after a syscall that has given `result`, and is followed by the instruction at `pc`.
    pub fn returning(mut self, pc: u64, result: i64) -> Self {
        (self.0.pc, self.0.regs[0]) = (pc, result as u64);
        self
    }

    /// From after one syscall to just before another.
    pub fn calling(mut self, number: i64, arguments: [u64; 3]) -> Self {
        (self.0.pc, self.0.regs[8]) = (self.0.pc.wrapping_sub(SVC.len() as u64), number as u64);
        self.0.regs[..3].copy_from_slice(&arguments);
        self
    }

    /// For a thread that has stopped on its way into a syscall.
    pub fn divert(mut self, tracee: Tracee, number: i64, arguments: [u64; 2]) -> nix::Result<()> {
        self.0.regs[..2].copy_from_slice(&arguments);
        self.give_to(tracee)?;
        transfer(tracee, libc::PTRACE_SETREGSET, NT_ARM_SYSTEM_CALL, &mut (number as i32)).map(drop)
    }

    /// Takes execve's three arguments, and then the message and its length. They are not in the
    /// first registers, since the syscall that is ending has yet to leave its result there.
    pub fn enter_stub(mut self, pc: u64, inputs: [u64; 5]) -> nix::Result<Self> {
        self.0.pc = pc;
        self.0.regs[19..24].copy_from_slice(&inputs);
        // No tracer can switch a 32-bit process over.
        self.is_64_bit().then_some(self).ok_or(Errno::ENOEXEC)
    }
}

/// `T` is made of integers. Gives how many of its bytes the set has.
fn transfer<T>(tracee: Tracee, request: u32, set: i32, data: &mut T) -> nix::Result<usize> {
    let mut place = libc::iovec { iov_base: (&raw mut *data).cast(), iov_len: size_of::<T>() };
    // SAFETY: the kernel reads or writes no more than the vector's length, and any bits make a `T`.
    unsafe { tracee.request(request, set as u64, &raw mut place as u64) }.map(|()| place.iov_len)
}
