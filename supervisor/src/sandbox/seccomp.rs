//! The seccomp filter: closes the ways around the other layers, and traps what the broker handles.

#![allow(unsafe_code)]

mod refused;
pub mod rule;

use std::collections::BTreeMap;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use anyhow::{Context, Result, anyhow};
use libc::{BPF_ABS, BPF_JA, BPF_JEQ, BPF_JGT, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
use nix::errno::Errno;
use nix::sys::socket::AddressFamily;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, TargetArch, sock_filter};

pub use refused::{SOCKET_KIND, Sockets};
use rule::Rule;

const AUDIT_ARCH_X86_64: u32 = 0xC000_003E;

/// `mseal`, the newest syscall that was checked for ways out. Every x32 number is higher too.
const NEWEST_REVIEWED: u32 = 462;

const RETURN: u16 = (BPF_RET | BPF_K) as u16;

/// With it, a signal that comes before the broker has taken a syscall up restarts that syscall,
/// whatever its handler's flags.
const RESTART_BEFORE_RECV: libc::c_ulong = 1 << 6;

/// The refusals that a filter leaves to its listener, so that they are recorded. Once the listener
/// has closed, the kernel answers them with ENOSYS.
#[derive(Clone, Default)]
pub struct Refusals(Vec<(i32, Rule)>);

impl Refusals {
    /// The name and the errno of a trapped syscall, if it is one to refuse.
    pub fn find(&self, call: &libc::seccomp_data) -> Option<(String, Errno)> {
        if call.arch != AUDIT_ARCH_X86_64 {
            return Some(("a 32-bit syscall".into(), Errno::ENOSYS));
        } else if call.nr as u32 > NEWEST_REVIEWED {
            return Some((format!("syscall {}", call.nr), Errno::ENOSYS));
        }
        let (errno, rule) = self.0.iter().find(|(_, rule)| rule.matches(call))?;
        let family = AddressFamily::from_i32(call.args[0] as i32);
        let name = match (rule.name.unwrap_or_default(), family) {
            ((syscall, _), Some(family)) if *errno == libc::EAFNOSUPPORT => {
                format!("{syscall}(AF_{})", format!("{family:?}").to_uppercase())
            }
            ((syscall, ""), _) => syscall.into(),
            ((syscall, detail), _) => format!("{syscall}({detail})"),
        };
        Some((name, Errno::from_raw(*errno)))
    }
}

pub struct Filter {
    program: BpfProgram,
    listens: bool,
    pub refusals: Refusals,
}

impl Filter {
    /// `trapped` goes to a listener. A refusal comes before a trap.
    pub fn new(landlock_abi: u32, sockets: Sockets, trapped: Vec<Rule>) -> Result<Self> {
        let brokered = !trapped.is_empty();
        let (mut program, mut refusals) = (native_calls_only(brokered), Vec::new());
        for (errno, mut rules) in refused::all(landlock_abi, sockets, brokered) {
            let recorded = rules.extract_if(.., |rule| brokered && rule.name.is_some());
            refusals.extend(recorded.map(|rule| (errno, rule)));
            append(&mut program, rules, libc::SECCOMP_RET_ERRNO | errno as u32)?;
        }
        let recorded = refusals.iter().map(|(_, rule)| rule.clone());
        let mut filter = Self::trapping(recorded.chain(trapped).collect())?;
        filter.program.splice(0..0, program);
        Ok(Self { refusals: Refusals(refusals), ..filter })
    }

    /// Traps these calls, and refuses nothing.
    fn trapping(trapped: Vec<Rule>) -> Result<Self> {
        let (listens, mut program) = (!trapped.is_empty(), Vec::new());
        append(&mut program, trapped, libc::SECCOMP_RET_USER_NOTIF)?;
        program.push(instruction(BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0));
        Ok(Self { program, listens, refusals: Refusals::default() })
    }

    /// Installs the filter on the calling thread, and returns the listener if it traps anything.
    pub fn install(&self) -> Result<Option<OwnedFd>> {
        if !self.listens {
            let installed = self.install_with(0).map(|_| None);
            return installed.context("this kernel or container allows no seccomp filter");
        }
        // With the second flag (Linux 5.19), a signal cannot restart what the broker has begun.
        let flags =
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
        let installed = match self.install_with(flags | RESTART_BEFORE_RECV) {
            Err(Errno::EINVAL) => self.install_with(flags),
            installed => installed,
        };
        let fd = installed.map_err(|errno| match errno {
            Errno::EBUSY => {
                anyhow!("another program holds the one seccomp listener that a process can have")
            }
            Errno::EINVAL => anyhow!("the broker needs Linux 5.19 or later"),
            errno => anyhow!("this host refuses a seccomp listener ({errno:?})"),
        })?;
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
fn native_calls_only(brokered: bool) -> BpfProgram {
    let action = match brokered {
        true => libc::SECCOMP_RET_USER_NOTIF,
        false => libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32,
    };
    let refuse = || instruction(BPF_RET, action, 0, 0);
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
