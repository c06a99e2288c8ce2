//! The syscalls that no server may make, and why.

use super::rule::{Rule, call};
use crate::arch::sys::*;

/// The sockets that a server may open. What is left out has no other layer to hold it.
#[derive(Clone, Copy, Debug)]
pub struct Sockets {
    pub tcp: bool,
    pub udp: bool,
    pub unix: bool,
    pub listen: bool,
}

impl Sockets {
    pub const ALL: Self = Self { tcp: true, udp: true, unix: true, listen: true };
}

/// The bits of a socket's type that are not flags.
pub const SOCKET_KIND: i32 = 0xf;

/// Each constant with its name.
macro_rules! named {
    ($($constant:ident),* $(,)?) => { [$(($constant as _, stringify!($constant))),*] };
}

#[rustfmt::skip]
const FORBIDDEN: &[(c_long, &str)] = &named![
    // Other processes' memory and descriptors.
    SYS_ptrace, SYS_process_vm_readv, SYS_process_vm_writev, SYS_process_madvise,
    SYS_process_mrelease, SYS_pidfd_getfd, SYS_kcmp,
    // Mounts, roots and namespaces, which change what a path means.
    SYS_mount, SYS_umount2, SYS_pivot_root, SYS_open_tree, SYS_move_mount, SYS_fsopen,
    SYS_fsconfig, SYS_fsmount, SYS_fspick, SYS_mount_setattr, SYS_setns,
    // Files reached without a path.
    SYS_open_by_handle_at, SYS_name_to_handle_at, SYS_fanotify_init, SYS_uselib,
    // Keyrings hold the user's secrets.
    SYS_keyctl, SYS_add_key, SYS_request_key,
    // Memory and queues that are shared with the user's other programs.
    SYS_shmget, SYS_shmat, SYS_shmctl, SYS_semget, SYS_semop, SYS_semtimedop, SYS_semctl,
    SYS_msgget, SYS_msgsnd, SYS_msgrcv, SYS_msgctl, SYS_mq_open, SYS_mq_unlink,
    // Code in the kernel, and the usual tools of kernel exploits.
    SYS_bpf, SYS_perf_event_open, SYS_userfaultfd, SYS_modify_ldt, SYS_init_module,
    SYS_finit_module, SYS_delete_module, SYS_kexec_load, SYS_kexec_file_load,
    // Running the host.
    SYS_reboot, SYS_swapon, SYS_swapoff, SYS_acct, SYS_quotactl, SYS_quotactl_fd, SYS_syslog,
    SYS_settimeofday, SYS_clock_settime, SYS_sethostname, SYS_setdomainname, SYS_iopl, SYS_ioperm,
    SYS_vhangup,
];

/// seccomp does not see the operations of a ring.
const RINGS: &[(c_long, &str)] =
    &named![SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register];

#[rustfmt::skip]
const NAMESPACES: &[(c_int, &str)] = &named![
    CLONE_NEWNS, CLONE_NEWIPC, CLONE_NEWUTS, CLONE_NEWCGROUP,
];

/// A policy can allow these and `chroot`, from which a browser builds its own sandbox.
const OPTIONAL_NAMESPACES: &[(c_int, &str)] = &named![CLONE_NEWUSER, CLONE_NEWPID, CLONE_NEWNET];

#[rustfmt::skip]
const FORBIDDEN_IOCTLS: &[(u32, &str)] = &[
    // Typing into a terminal.
    (TIOCSTI as u32, "TIOCSTI"),
    (TIOCLINUX as u32, "TIOCLINUX"),
    // Changing a file through a descriptor that was opened for reading.
    (FS_IOC_SETFLAGS as u32, "FS_IOC_SETFLAGS"),
    (FS_IOC_SETVERSION as u32, "FS_IOC_SETVERSION"),
    (0x401c_5820, "FS_IOC_FSSETXATTR"),
    (0x4080_6685, "FS_IOC_ENABLE_VERITY"),
    (0x800c_6613, "FS_IOC_SET_ENCRYPTION_POLICY"),
    (0x5000_9401, "BTRFS_IOC_SNAP_CREATE"),
    (0x5000_9417, "BTRFS_IOC_SNAP_CREATE_V2"),
    (0x5000_940e, "BTRFS_IOC_SUBVOL_CREATE"),
    (0x5000_9418, "BTRFS_IOC_SUBVOL_CREATE_V2"),
    (0x5000_940f, "BTRFS_IOC_SNAP_DESTROY"),
    (0x5000_943f, "BTRFS_IOC_SNAP_DESTROY_V2"),
];

const F_SETOWN_EX: c_int = 15;
const FIOSETOWN: c_int = 0x8901;
const SIOCSPGRP: c_int = 0x8902;

/// Each errno with the calls that get it. The first match wins, and 0 makes a call do nothing.
/// A rule without a name is not recorded: programs expect that answer, and fall back.
pub fn all(
    landlock_abi: u32,
    sockets: Sockets,
    namespaces: bool,
    brokered: bool,
) -> Vec<(c_int, Vec<Rule>)> {
    let mut hidden = whole(RINGS);
    // Its flags are in memory, where a filter cannot read them.
    hidden.push(call(SYS_clone3));
    let mut forbidden = forbidden(namespaces);
    if landlock_abi < 3 {
        // Landlock does not see truncation yet, and this call's flags are out of a filter's sight.
        hidden.push(call(SYS_openat2));
    }
    if landlock_abi < 3 && !brokered {
        forbidden.extend(opens(O_ACCMODE | O_TRUNC, O_RDONLY | O_TRUNC));
        forbidden.push(call(SYS_truncate));
    }
    if landlock_abi < 6 {
        // Landlock does not confine signals yet, and these name a target that no filter can check.
        hidden.push(call(SYS_pidfd_send_signal));
        let fcntl = |(command, name)| call(SYS_fcntl).is(1, command).named("fcntl", name);
        forbidden.extend(named![F_SETOWN, F_SETOWN_EX].map(fcntl));
        forbidden.extend(named![FIOSETOWN, SIOCSPGRP].map(ioctl));
    }
    vec![
        (ENOSYS, hidden),
        (EPERM, forbidden),
        // The broker could no longer read the process's syscalls.
        (0, vec![call(SYS_prctl).is(0, PR_SET_DUMPABLE).is(1, 0)]),
        (EAFNOSUPPORT, other_families()),
        (EPROTONOSUPPORT, other_protocols()),
        (EOPNOTSUPP, other_connections()),
        (EACCES, closed_sockets(sockets)),
    ]
}

fn whole(syscalls: &[(c_long, &'static str)]) -> Vec<Rule> {
    syscalls.iter().map(|&(syscall, name)| call(syscall).named(name, "")).collect()
}

fn ioctl((request, name): (u32, &'static str)) -> Rule {
    call(SYS_ioctl).is(1, request as i32).named("ioctl", name)
}

fn socket_option(level: c_int, (option, name): (c_int, &'static str)) -> Rule {
    call(SYS_setsockopt).is(1, level).is(2, option).named("setsockopt", name)
}

fn forbidden(namespaces: bool) -> Vec<Rule> {
    let mut rules = whole(FORBIDDEN);
    rules.extend((!namespaces).then(|| call(SYS_chroot).named("SYS_chroot", "")));
    for &(flag, detail) in
        NAMESPACES.iter().chain(OPTIONAL_NAMESPACES.iter().filter(|_| !namespaces))
    {
        let asks = |(syscall, name)| call(syscall).has(0, flag).named(name, detail);
        rules.extend(named![SYS_clone, SYS_unshare].map(asks));
    }
    rules.push(call(SYS_unshare).has(0, CLONE_NEWTIME).named("unshare", "CLONE_NEWTIME"));
    // It would make the new process a child of the reaper that is not the server.
    let sibling = call(SYS_clone).masked(0, CLONE_PARENT | CLONE_THREAD, CLONE_PARENT);
    rules.push(sibling.named("clone", "CLONE_PARENT"));
    rules.extend(FORBIDDEN_IOCTLS.iter().copied().map(ioctl));
    // A listener of the server's own could let its trapped calls through.
    let listener = call(SYS_seccomp).has(1, SECCOMP_FILTER_FLAG_NEW_LISTENER as i32);
    rules.push(listener.named("seccomp", "SECCOMP_FILTER_FLAG_NEW_LISTENER"));
    // A source route sends packets through a host that was not judged.
    rules.push(socket_option(IPPROTO_IP, (IP_OPTIONS, "IP_OPTIONS")));
    let routes = named![IPV6_RTHDR, IPV6_2292PKTOPTIONS];
    rules.extend(routes.map(|option| socket_option(IPPROTO_IPV6, option)));
    // Lowering another process's limits can kill it.
    let limits = call(SYS_prlimit64).other_than(0, 0).not_null(2);
    rules.push(limits.named("prlimit", "a process by its id"));
    // This mode asks for neither reading nor writing, so Landlock checks nothing.
    rules.extend(opens(O_ACCMODE | O_PATH, O_ACCMODE).map(|it| it.named("open", "O_ACCMODE")));
    rules
}

fn opens(mask: c_int, flags: c_int) -> [Rule; 2] {
    [call(SYS_open).masked(1, mask, flags), call(SYS_openat).masked(2, mask, flags)]
}

fn other_families() -> Vec<Rule> {
    let known = [AF_UNIX, AF_INET, AF_INET6, AF_NETLINK];
    let socket = known.into_iter().fold(call(SYS_socket), |it, family| it.other_than(0, family));
    let pair = call(SYS_socketpair).other_than(0, AF_UNIX);
    vec![socket.named("socket", "another family"), pair.named("socketpair", "another family")]
}

/// Leaves TCP, UDP, and the netlink protocol that lists network interfaces.
fn other_protocols() -> Vec<Rule> {
    let netlink = call(SYS_socket).is(0, AF_NETLINK).other_than(2, NETLINK_ROUTE);
    let mut rules = vec![netlink.named("socket", "AF_NETLINK")];
    for family in [AF_INET, AF_INET6] {
        let socket = || call(SYS_socket).is(0, family).named("socket", "neither TCP nor UDP");
        for (kind, protocol) in [(SOCK_STREAM, IPPROTO_TCP), (SOCK_DGRAM, IPPROTO_UDP)] {
            rules.push(
                socket().masked(1, SOCKET_KIND, kind).other_than(2, 0).other_than(2, protocol),
            );
        }
        // Every kind above SOCK_DGRAM.
        rules.extend([SOCK_RAW, 4, 8].map(|bits| socket().has(1, bits)));
    }
    rules
}

/// TCP Fast Open connects without `connect`, and an upper-layer protocol can turn TCP into SMC.
fn other_connections() -> Vec<Rule> {
    let flags = [(SYS_sendto, 3), (SYS_sendmsg, 2), (SYS_sendmmsg, 3)];
    let send = |(syscall, at)| call(syscall).has(at, MSG_FASTOPEN).named("send", "MSG_FASTOPEN");
    let options = named![TCP_FASTOPEN_CONNECT, TCP_ULP].map(|it| socket_option(IPPROTO_TCP, it));
    flags.map(send).into_iter().chain(options).collect()
}

fn closed_sockets(open: Sockets) -> Vec<Rule> {
    let mut rules = Vec::new();
    for (is_open, kind) in [(open.tcp, SOCK_STREAM), (open.udp, SOCK_DGRAM)] {
        let socket = |family| call(SYS_socket).is(0, family).masked(1, SOCKET_KIND, kind);
        rules.extend([AF_INET, AF_INET6].map(socket).into_iter().filter(|_| !is_open));
    }
    if !open.unix {
        rules.push(call(SYS_socket).is(0, AF_UNIX));
        // One end of a datagram pair can send to any named socket. SOCK_RAW means the same here.
        let pair = |kind| call(SYS_socketpair).masked(1, SOCKET_KIND, kind);
        rules.extend([SOCK_DGRAM, SOCK_RAW].map(pair));
    }
    if !open.listen {
        rules.push(call(SYS_listen));
    }
    rules
}
