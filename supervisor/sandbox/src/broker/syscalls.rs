//! Which syscalls are trapped, and where each keeps its arguments.

#![allow(non_upper_case_globals, reason = "libc's names for syscalls")]

use mcpbox_decide::Limits;
use nix::errno::Errno;

use super::entries::New;
use super::listener::Reply;
use super::metadata::{Change, Resolution};
use super::resolve::{Last, Named};
use super::{Answer, Trap};
use crate::arch::sys::*;
use crate::seccomp::SOCKET_KIND;
use crate::seccomp::rule::{Rule, call};

/// What the broker does for one sandbox.
#[derive(Clone, Copy, Debug)]
pub struct Duties {
    pub files: FileDuty,
    /// Set where Landlock cannot keep signals inside the sandbox.
    pub signals: bool,
    pub namespaces: bool,
    pub limits: Limits,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileDuty {
    /// The eBPF gate has the files.
    None,
    All,
}

#[rustfmt::skip]
const FILE_CALLS: &[c_long] = &[
    SYS_creat, SYS_openat2, SYS_execve, SYS_execveat, SYS_truncate,
    SYS_mkdir, SYS_mkdirat, SYS_mknod, SYS_mknodat, SYS_symlink, SYS_symlinkat,
    SYS_unlink, SYS_unlinkat, SYS_rmdir, SYS_rename, SYS_renameat, SYS_renameat2, SYS_link, SYS_linkat,
    SYS_chmod, SYS_fchmod, SYS_fchmodat, SYS_fchmodat2, SYS_chown, SYS_lchown, SYS_fchown, SYS_fchownat,
    SYS_utime, SYS_utimes, SYS_futimesat, SYS_utimensat,
    SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr,
];

const SIGNAL_CALLS: &[c_long] =
    &[SYS_kill, SYS_tkill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo];

impl Duties {
    pub fn trapped(self) -> Vec<Rule> {
        let mut rules = vec![call(SYS_kill).is(0, -1), call(SYS_setsid), call(SYS_setpgid)];
        rules.push(call(SYS_ioctl).is(1, TIOCGPTPEER as i32));
        rules.extend(socket_calls());
        rules.extend(self.namespaces.then(|| call(SYS_chroot)));
        if self.limits.refuses_forks {
            rules.extend([
                call(SYS_fork),
                call(SYS_vfork),
                call(SYS_clone).masked(0, CLONE_THREAD, 0),
            ]);
        } else if self.limits.processes.is_some() {
            rules.push(call(SYS_set_robust_list));
        }
        if self.signals {
            rules.extend(SIGNAL_CALLS.iter().copied().map(call));
        }
        let opens = |mask, flags| {
            let calls = [(SYS_open, 1), (SYS_openat, 2)];
            calls.map(|(open, at)| call(open).masked(at, O_PATH | mask, flags))
        };
        match self.files {
            // This is how a terminal is opened, and little else.
            FileDuty::None => rules.extend(opens(O_ACCMODE | O_CREAT | O_DIRECTORY, O_RDWR)),
            FileDuty::All => {
                rules.extend(opens(0, 0));
                rules.extend(FILE_CALLS.iter().copied().map(call));
            }
        }
        rules
    }
}

fn socket_calls() -> Vec<Rule> {
    let always = [SYS_connect, SYS_bind, SYS_listen, SYS_getsockname, SYS_getpeername];
    let mut rules = Vec::from(always.map(call));
    rules.extend([AF_INET, AF_INET6, AF_UNIX].map(|family| call(SYS_socket).is(0, family)));
    rules.extend(
        [SOCK_DGRAM, SOCK_RAW].map(|kind| call(SYS_socketpair).masked(1, SOCKET_KIND, kind)),
    );
    // Only what can carry an address. Reading and writing cost nothing.
    rules.extend([SYS_sendto, SYS_recvfrom].map(|syscall| call(syscall).not_null(4)));
    rules.extend([SYS_sendmmsg, SYS_recvmsg, SYS_recvmmsg].map(call));
    // The launch hands over the listener itself with MSG_EOR, which datagrams have no use for.
    rules.push(call(SYS_sendmsg).masked(2, MSG_EOR, 0));
    for syscall in [SYS_setsockopt, SYS_getsockopt] {
        rules.extend(
            [IPPROTO_IP, IPPROTO_IPV6, IPPROTO_UDP].map(|level| call(syscall).is(1, level)),
        );
    }
    let shown = [SO_TYPE, SO_DOMAIN, SO_PROTOCOL];
    rules.extend(shown.map(|option| call(SYS_getsockopt).is(1, SOL_SOCKET).is(2, option)));
    rules.push(call(SYS_setsockopt).is(1, SOL_SOCKET).is(2, SO_BROADCAST));
    rules
}

/// How many arguments a trapped syscall has. The other registers hold anything.
pub(super) fn arity(syscall: c_long) -> usize {
    match syscall {
        SYS_unlink | SYS_rmdir | SYS_chroot => 1,
        SYS_creat | SYS_truncate | SYS_mkdir | SYS_symlink | SYS_rename | SYS_link | SYS_chmod
        | SYS_fchmod | SYS_utime | SYS_utimes | SYS_removexattr | SYS_lremovexattr
        | SYS_fremovexattr | SYS_listen | SYS_kill => 2,
        SYS_openat | SYS_openat2 | SYS_mknodat | SYS_renameat | SYS_fchmodat2 | SYS_utimensat
        | SYS_socketpair | SYS_sendmmsg | SYS_recvmmsg => 4,
        SYS_renameat2 | SYS_linkat | SYS_fchownat | SYS_setxattr | SYS_lsetxattr
        | SYS_fsetxattr | SYS_setsockopt | SYS_getsockopt => 5,
        SYS_sendto | SYS_recvfrom => 6,
        _ => 3,
    }
}

pub(super) fn handle(trap: &Trap<'_>) -> Answer {
    let caller = &trap.caller;
    let (args, int) = (caller.args, |index| caller.int(index));
    let named = |start, text: usize, last| Named {
        start,
        text: Some(args[text]),
        last,
        may_be_empty: false,
    };
    // A path from the working directory, or from the descriptor in the argument before it.
    let path = |text, last| named(AT_FDCWD, text, last);
    let at = |text: usize, last| named(int(text - 1), text, last);
    let descriptor =
        || Named { text: None, ..named(if int(0) < 0 { -1 } else { int(0) }, 0, Last::Keep) };
    let flagged = |flags: usize| {
        let last = if int(flags) & AT_SYMLINK_NOFOLLOW == 0 { Last::Follow } else { Last::Keep };
        Named { may_be_empty: int(flags) & AT_EMPTY_PATH != 0, ..at(1, last) }
    };
    let or_descriptor = |named| if args[1] == 0 { descriptor() } else { named };
    let owner = |user: usize| Change::Owner { user: args[user], group: args[user + 1] };
    let set = Change::SetAttribute { name: args[1], value: args[2], size: args[3], flags: args[4] };
    let unset = Change::RemoveAttribute { name: args[1] };
    use Last::{Entry, Follow, Keep};
    use Resolution::{Microseconds, Nanoseconds, Seconds};

    let has_files = trap.broker.sandbox.files != FileDuty::None;
    match caller.syscall {
        SYS_open if !has_files => trap.open_if_terminal(path(0, Follow), int(1)),
        SYS_openat if !has_files => trap.open_if_terminal(at(1, Follow), int(2)),
        SYS_ioctl if int(1) == TIOCGPTPEER as i32 => trap.open_peer(int(0), int(2)),
        SYS_open => trap.open(path(0, Follow), int(1), args[2]),
        SYS_openat => trap.open(at(1, Follow), int(2), args[3]),
        SYS_openat2 => trap.open_how(at(1, Follow), args[2], args[3]),
        SYS_creat => trap.open(path(0, Follow), O_CREAT | O_WRONLY | O_TRUNC, args[1]),
        SYS_execve => trap.exec(path(0, Follow)),
        SYS_execveat => trap.exec(flagged(4)),

        SYS_mkdir => trap.make(path(0, Entry), New::Folder { mode: args[1] }),
        SYS_mkdirat => trap.make(at(1, Entry), New::Folder { mode: args[2] }),
        SYS_mknod => trap.make(path(0, Entry), New::Node { mode: args[1] }),
        SYS_mknodat => trap.make(at(1, Entry), New::Node { mode: args[2] }),
        SYS_symlink => trap.make(path(1, Entry), New::Symlink { target: args[0] }),
        SYS_symlinkat => trap.make(at(2, Entry), New::Symlink { target: args[0] }),
        SYS_unlink => trap.remove(path(0, Entry), 0),
        SYS_rmdir => trap.remove(path(0, Entry), AT_REMOVEDIR),
        SYS_unlinkat => trap.remove(at(1, Entry), int(2)),
        SYS_rename => trap.rename(path(0, Entry), path(1, Entry), 0),
        SYS_renameat => trap.rename(at(1, Entry), at(3, Entry), 0),
        SYS_renameat2 => trap.rename(at(1, Entry), at(3, Entry), args[4] as u32),
        SYS_link => trap.link(path(0, Keep), path(1, Entry)),
        SYS_linkat => {
            let last = if int(4) & AT_SYMLINK_FOLLOW == 0 { Keep } else { Follow };
            trap.link(Named { last, ..flagged(4) }, at(3, Entry))
        }

        SYS_truncate => trap.alter(path(0, Follow), Change::Length(args[1])),
        SYS_chmod => trap.alter(path(0, Follow), Change::Mode(args[1])),
        SYS_fchmod => trap.alter(descriptor(), Change::Mode(args[1])),
        SYS_fchmodat => trap.alter(at(1, Follow), Change::Mode(args[2])),
        SYS_fchmodat2 => trap.alter(flagged(3), Change::Mode(args[2])),
        SYS_chown => trap.alter(path(0, Follow), owner(1)),
        SYS_lchown => trap.alter(path(0, Keep), owner(1)),
        SYS_fchown => trap.alter(descriptor(), owner(1)),
        SYS_fchownat => trap.alter(flagged(4), owner(2)),
        SYS_utime => trap.alter(path(0, Follow), Change::Times(Seconds, args[1])),
        SYS_utimes => trap.alter(path(0, Follow), Change::Times(Microseconds, args[1])),
        SYS_futimesat => {
            trap.alter(or_descriptor(at(1, Follow)), Change::Times(Microseconds, args[2]))
        }
        SYS_utimensat => trap.alter(or_descriptor(flagged(3)), Change::Times(Nanoseconds, args[2])),
        SYS_setxattr => trap.alter(path(0, Follow), set),
        SYS_lsetxattr => trap.alter(path(0, Keep), set),
        SYS_fsetxattr => trap.alter(descriptor(), set),
        SYS_removexattr => trap.alter(path(0, Follow), unset),
        SYS_lremovexattr => trap.alter(path(0, Keep), unset),
        SYS_fremovexattr => trap.alter(descriptor(), unset),

        // The broker's sockets are in its own namespace, and would lead out of an empty one.
        SYS_socket if int(0) != AF_UNIX && trap.has_own_namespace("net") => Err(Errno::ENETUNREACH),
        SYS_socket => trap.socket(int(0), int(1), int(2)),
        SYS_socketpair => trap.datagram_pair(int(1), args[3]),
        SYS_connect => trap.connect(int(0), args[1], int(2)),
        SYS_bind => trap.adopt_umask().and_then(|_| trap.bind(int(0), args[1], int(2))),
        SYS_listen => trap.listen(int(0), int(1)),
        SYS_sendto => trap.send_to(args),
        SYS_sendmsg => trap.send_message(args[0], args[1]),
        SYS_sendmmsg => trap.send_messages(args[0], args[1], args[2]),
        SYS_recvfrom => trap.receive_from(args),
        SYS_recvmsg => trap.receive_message(args[0], args[1], int(2)),
        SYS_recvmmsg => trap.receive_messages(args[0], args[1], args[2], int(3)),
        SYS_getsockname => trap.own_address(int(0), args[1], args[2]),
        SYS_getpeername => trap.peer_address(int(0), args[1], args[2]),
        SYS_setsockopt => trap.set_option(args),
        SYS_getsockopt => trap.get_option(args),

        SYS_fork | SYS_vfork | SYS_clone => trap.fork(),
        SYS_set_robust_list => trap.born(),
        SYS_chroot => trap.change_root(),
        // There a number can name only a process of that namespace, all of which end with its first.
        SYS_kill | SYS_tkill | SYS_tgkill | SYS_rt_sigqueueinfo | SYS_rt_tgsigqueueinfo
            if trap.has_own_namespace("pid") =>
        {
            Ok(Reply::Continue)
        }
        SYS_setpgid if trap.has_own_namespace("pid") => trap.new_session(),
        SYS_kill => trap.kill(int(0)),
        SYS_tkill | SYS_tgkill | SYS_rt_sigqueueinfo | SYS_rt_tgsigqueueinfo => {
            trap.signal_one(int(0))
        }
        SYS_setsid => trap.new_session(),
        SYS_setpgid => trap.set_group(int(0), int(1)),

        _ => Err(Errno::ENOSYS),
    }
}
