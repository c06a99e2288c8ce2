//! The seccomp filter: closes the ways around the other layers, and traps what the broker handles.

#![allow(unsafe_code)]

mod refused;
pub mod rule;

use std::collections::BTreeMap;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use anyhow::Result;
use libc::{BPF_ABS, BPF_JA, BPF_JEQ, BPF_JGT, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
use nix::errno::Errno;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, TargetArch, sock_filter};

pub use refused::{SOCKET_KIND, Sockets};
use rule::Rule;

const AUDIT_ARCH_X86_64: u32 = 0xC000_003E;

/// `mseal`, the newest syscall that was checked for ways out. Every x32 number is higher too.
const NEWEST_REVIEWED: u32 = 462;

const RETURN: u16 = (BPF_RET | BPF_K) as u16;

pub struct Filter {
    program: BpfProgram,
    listens: bool,
}

impl Filter {
    /// `trapped` goes to a listener. A refusal comes before a trap.
    pub fn new(landlock_abi: u32, sockets: Sockets, trapped: Vec<Rule>) -> Result<Self> {
        let mut program = native_calls_only();
        for (errno, rules) in refused::all(landlock_abi, sockets, !trapped.is_empty()) {
            append(&mut program, rules, libc::SECCOMP_RET_ERRNO | errno as u32)?;
        }
        let mut filter = Self::trapping(trapped)?;
        filter.program.splice(0..0, program);
        Ok(filter)
    }

    /// Traps these calls, and refuses nothing.
    pub fn trapping(trapped: Vec<Rule>) -> Result<Self> {
        let (listens, mut program) = (!trapped.is_empty(), Vec::new());
        append(&mut program, trapped, libc::SECCOMP_RET_USER_NOTIF)?;
        program.push(instruction(BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0));
        Ok(Self { program, listens })
    }

    /// Installs the filter on the calling thread, and returns the listener if it traps anything.
    pub fn install(&self) -> nix::Result<Option<OwnedFd>> {
        if !self.listens {
            return self.install_with(0).map(|_| None);
        }
        // With the second flag (Linux 5.19), a signal cannot restart what the broker has begun.
        let fd = self.install_with(
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV,
        )?;
        // SAFETY: with NEW_LISTENER, seccomp returns a new descriptor that nothing else owns.
        Ok(Some(unsafe { OwnedFd::from_raw_fd(fd) }))
    }

    fn install_with(&self, flags: libc::c_ulong) -> nix::Result<RawFd> {
        let program = libc::sock_fprog {
            len: self.program.len().try_into().map_err(|_| Errno::E2BIG)?,
            filter: self.program.as_ptr().cast_mut().cast(),
        };
        // SAFETY: seccompiler's `sock_filter` has the kernel's layout, and the kernel only copies
        // the instructions, which outlive the call.
        let result = unsafe {
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
        };
        Errno::result(result).map(|fd| fd as RawFd)
    }
}

/// i386, x32 and unreviewed syscalls get ENOSYS, as on a kernel without them.
fn native_calls_only() -> BpfProgram {
    let refuse = || instruction(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32, 0, 0);
    vec![
        load(std::mem::offset_of!(libc::seccomp_data, arch)),
        instruction(BPF_JMP | BPF_JEQ, AUDIT_ARCH_X86_64, 1, 0),
        refuse(),
        load(std::mem::offset_of!(libc::seccomp_data, nr)),
        instruction(BPF_JMP | BPF_JGT, NEWEST_REVIEWED, 0, 1),
        refuse(),
    ]
}

/// Adds a block that returns `action` if a rule matches, and otherwise falls through.
///
/// seccompiler gives a filter one action and cannot express a trap, so the block is compiled with
/// stand-ins for both outcomes, which are then replaced.
fn append(program: &mut BpfProgram, rules: Vec<Rule>, action: u32) -> Result<()> {
    let mut by_syscall: BTreeMap<_, Vec<_>> = BTreeMap::new();
    let always: Vec<_> = rules.iter().filter_map(Rule::unconditional).collect();
    append_numbers(program, &always, action);
    for rule in rules.into_iter().filter(|rule| !always.contains(&rule.syscall)) {
        by_syscall.entry(rule.syscall).or_default().push(rule.compile()?);
    }
    if by_syscall.is_empty() {
        return Ok(());
    }
    let (miss, hit) = (SeccompAction::Allow, SeccompAction::Trap);
    let filter = SeccompFilter::new(by_syscall, miss, hit, TargetArch::x86_64)?;
    let block = BpfProgram::try_from(filter)?;
    let remaining = (0..block.len() as u32).rev();
    program.extend(block.into_iter().zip(remaining).map(|(step, remaining)| {
        match (step.code, step.k) {
            (RETURN, libc::SECCOMP_RET_ALLOW) => instruction(BPF_JMP | BPF_JA, remaining, 0, 0),
            (RETURN, libc::SECCOMP_RET_TRAP) => instruction(BPF_RET, action, 0, 0),
            _ => step,
        }
    }));
    Ok(())
}

/// One instruction for each syscall, where seccompiler takes five. Every start pays for the length.
fn append_numbers(program: &mut BpfProgram, syscalls: &[i64], action: u32) {
    for reachable in syscalls.chunks(u8::MAX.into()) {
        program.push(load(std::mem::offset_of!(libc::seccomp_data, nr)));
        let to_action = (1..=reachable.len() as u8).rev();
        for (&syscall, jump) in reachable.iter().zip(to_action) {
            program.push(instruction(BPF_JMP | BPF_JEQ, syscall as u32, jump, 0));
        }
        program
            .extend([instruction(BPF_JMP | BPF_JA, 1, 0, 0), instruction(BPF_RET, action, 0, 0)]);
    }
}

fn load(offset: usize) -> sock_filter {
    instruction(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0, 0)
}

fn instruction(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: code as u16, jt, jf, k }
}
