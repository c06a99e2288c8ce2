//! The seccomp filter: closes the ways around the other layers, and traps what the broker handles.

#![allow(unsafe_code)]

mod refused;
pub mod rule;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::mem::offset_of;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use anyhow::{Context, Result, anyhow};
use libc::{BPF_ABS, BPF_JEQ, BPF_JGT, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
use libc::{SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO, SECCOMP_RET_USER_NOTIF};
use nix::errno::Errno;
use nix::sys::socket::AddressFamily;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, sock_filter};

use crate::arch::{self, AUDIT_ARCH};
pub use refused::{SOCKET_KIND, Sockets};
use rule::Rule;

/// `mseal`, the newest syscall that was checked for ways out. Every x32 number is higher too.
const NEWEST_REVIEWED: u32 = 462;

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
        if call.arch != AUDIT_ARCH {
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

/// One program for each answer. The kernel runs them all: an errno beats a trap, which beats a pass.
pub struct Filter {
    /// It also answers every syscall that is not native, or not reviewed.
    trapping: BpfProgram,
    /// Of two errnos, the kernel gives that of the program that was installed later.
    refusing: Vec<BpfProgram>,
    listens: bool,
    pub refusals: Refusals,
}

impl Filter {
    /// `trapped` goes to a listener. So does each refusal that is to be recorded.
    pub fn new(
        landlock_abi: u32,
        sockets: Sockets,
        namespaces: bool,
        mut trapped: Vec<Rule>,
    ) -> Result<Self> {
        let listens = !trapped.is_empty();
        let (mut refusing, mut refusals) = (Vec::new(), Vec::new());
        for (errno, mut rules) in refused::all(landlock_abi, sockets, namespaces, listens) {
            for rule in rules.extract_if(.., |rule| listens && rule.name.is_some()) {
                trapped.push(rule.clone());
                refusals.push((errno, rule));
            }
            if !rules.is_empty() {
                let answer = SECCOMP_RET_ERRNO | errno as u32;
                refusing.insert(0, compile(rules, answer, SECCOMP_RET_ALLOW)?);
            }
        }
        let foreign = match listens {
            true => SECCOMP_RET_USER_NOTIF,
            false => SECCOMP_RET_ERRNO | libc::ENOSYS as u32,
        };
        let trapping = compile(trapped, SECCOMP_RET_USER_NOTIF, foreign)?;
        Ok(Self { trapping, refusing, listens, refusals: Refusals(refusals) })
    }

    /// Installs the filter on the calling thread, and returns the listener if it traps anything.
    pub fn install(&self) -> Result<Option<OwnedFd>> {
        let cannot = "this kernel or container allows no seccomp filter";
        let listener = match self.listens {
            true => Some(listen(&self.trapping)?),
            false => install(&self.trapping, 0).map(|_| None).context(cannot)?,
        };
        for program in &self.refusing {
            install(program, 0).context(cannot)?;
        }
        Ok(listener)
    }
}

/// Whether only a fatal signal ends a syscall that the broker has taken up (Linux 5.19).
pub fn has_killable_wait() -> bool {
    listener_flags() & libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV != 0
}

fn listener_flags() -> libc::c_ulong {
    let wanted = [libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, RESTART_BEFORE_RECV];
    wanted.into_iter().fold(libc::SECCOMP_FILTER_FLAG_NEW_LISTENER, |known, flag| {
        let mode = libc::SECCOMP_SET_MODE_FILTER;
        // SAFETY: without a program nothing is installed. The kernel checks the flags first.
        let tried = unsafe { libc::syscall(libc::SYS_seccomp, mode, known | flag, 0) };
        if Errno::result(tried) == Err(Errno::EINVAL) { known } else { known | flag }
    })
}

fn listen(program: &BpfProgram) -> Result<OwnedFd> {
    let is_wsl = nix::sys::utsname::uname()?.release().to_string_lossy().contains("microsoft");
    let fd = install(program, listener_flags()).map_err(|errno| match errno {
        Errno::EBUSY if is_wsl => anyhow!(
            "WSL's mirrored networking holds the one seccomp listener that a process can have: \
             set networkingMode=NAT in .wslconfig, and run `wsl --shutdown`"
        ),
        Errno::EBUSY => {
            anyhow!("another program holds the one seccomp listener that a process can have")
        }
        errno => anyhow!("this host refuses a seccomp listener ({errno:?})"),
    })?;
    // SAFETY: with NEW_LISTENER, seccomp returns a new descriptor that nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

fn install(program: &BpfProgram, flags: libc::c_ulong) -> nix::Result<RawFd> {
    let program = libc::sock_fprog {
        len: program.len().try_into().map_err(|_| Errno::E2BIG)?,
        filter: program.as_ptr().cast_mut().cast(),
    };
    // SAFETY: seccompiler's `sock_filter` has the kernel's layout, and the kernel only copies the
    // instructions, which outlive the call.
    let result =
        unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) };
    Errno::result(result).map(|fd| fd as RawFd)
}

/// A program that gives `answer` if a rule matches, and `foreign` to a syscall that the rules'
/// numbers say nothing of: a 32-bit or x32 one, or one that is newer than the review.
fn compile(mut rules: Vec<Rule>, answer: u32, foreign: u32) -> Result<BpfProgram> {
    rules.retain(|rule| rule.syscall >= 0);
    let always: Vec<_> = rules.iter().filter_map(Rule::unconditional).collect();
    // For seccompiler, a syscall with no rules always matches.
    let mut by_syscall: BTreeMap<_, _> = always.iter().map(|&it| (it, Vec::new())).collect();
    for rule in rules.into_iter().filter(|rule| !always.contains(&rule.syscall)) {
        by_syscall.entry(rule.syscall).or_default().push(rule.compile()?);
    }
    // seccompiler has no name for a listener's action, so a stand-in is replaced.
    let (miss, hit) = (SeccompAction::Allow, SeccompAction::Trap);
    let filter = SeccompFilter::new(by_syscall, miss, hit, arch::TARGET)?;
    let mut program = vec![
        load(offset_of!(libc::seccomp_data, arch)),
        skip_next_if(BPF_JEQ, AUDIT_ARCH),
        give(foreign),
        load(offset_of!(libc::seccomp_data, nr)),
        skip_next_unless(BPF_JGT, NEWEST_REVIEWED),
        give(foreign),
    ];
    for step in BpfProgram::try_from(filter)? {
        program.push(if step == give(libc::SECCOMP_RET_TRAP) { give(answer) } else { step });
    }
    Ok(program)
}

fn load(offset: usize) -> sock_filter {
    sock_filter { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset as u32 }
}

fn skip_next_if(test: u32, value: u32) -> sock_filter {
    sock_filter { code: (BPF_JMP | test | BPF_K) as u16, jt: 1, jf: 0, k: value }
}

fn skip_next_unless(test: u32, value: u32) -> sock_filter {
    sock_filter { jt: 0, jf: 1, ..skip_next_if(test, value) }
}

fn give(answer: u32) -> sock_filter {
    sock_filter { code: (BPF_RET | BPF_K) as u16, jt: 0, jf: 0, k: answer }
}
