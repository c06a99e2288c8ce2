//! Leaves this process its memory and the sockets that it is handed.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};
use mcpbox_sandbox::account;
use mcpbox_sandbox::arch::{self, sys::*};
use mcpbox_sandbox::landlock::{self, Ruleset, SocketLimits};
use nix::sys::prctl;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

#[rustfmt::skip]
const ALLOWED: &[c_long] = &[
    SYS_read, SYS_readv, SYS_recvfrom, SYS_recvmsg, SYS_write, SYS_writev, SYS_sendto, SYS_shutdown,
    SYS_close, SYS_epoll_ctl, SYS_epoll_wait, SYS_epoll_pwait, SYS_futex, SYS_clock_gettime,
    SYS_getrandom, SYS_brk, SYS_mmap, SYS_mremap, SYS_munmap, SYS_madvise, SYS_sched_yield,
    SYS_rt_sigreturn, SYS_rt_sigprocmask, SYS_sigaltstack, SYS_restart_syscall, SYS_exit_group,
];

/// Before it has a thread, or a key.
pub fn this_process() -> Result<()> {
    prctl::set_name(c"mcpbox-http")?;
    // No core file, and no debugger of the same user.
    prctl::set_dumpable(false)?;
    account::keep_only(&[]).context("dropping privileges")?;
    let abi = landlock::kernel_abi().map_err(|why| anyhow!("Landlock: {why}"))?;
    let none = SocketLimits { connect: Some(Vec::new()), bind: Some(Vec::new()), unix: false };
    Ruleset::build(abi, &BTreeMap::new(), &none)?.0.enforce().context("Landlock")?;

    let mut allowed =
        BTreeMap::from_iter(ALLOWED.iter().filter(|it| **it >= 0).map(|it| (*it, Vec::new())));
    // A debug build looks at each descriptor's flags.
    let only = |command| {
        let is_it =
            SeccompCondition::new(1, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, command as u64);
        SeccompRule::new(vec![is_it?])
    };
    allowed.insert(SYS_fcntl, vec![only(F_GETFD)?, only(F_GETFL)?]);
    let refused = SeccompAction::Errno(EPERM as u32);
    let filter = SeccompFilter::new(allowed, refused, SeccompAction::Allow, arch::TARGET)?;
    seccompiler::apply_filter(&BpfProgram::try_from(filter)?).context("seccomp")
}
