// SPDX-License-Identifier: MIT OR GPL-2.0-only
// arm64: the numbers of the syscalls that the probes know, and where a task keeps their arguments.
#pragma once

enum {
    NR_SETXATTR = 5, NR_LSETXATTR = 6, NR_FSETXATTR = 7, NR_REMOVEXATTR = 14, NR_LREMOVEXATTR = 15,
    NR_FREMOVEXATTR = 16, NR_MKNODAT = 33, NR_MKDIRAT = 34, NR_UNLINKAT = 35, NR_SYMLINKAT = 36,
    NR_LINKAT = 37, NR_RENAMEAT = 38, NR_TRUNCATE = 45, NR_FTRUNCATE = 46, NR_FCHMOD = 52,
    NR_FCHMODAT = 53, NR_FCHOWNAT = 54, NR_FCHOWN = 55, NR_OPENAT = 56, NR_UTIMENSAT = 88,
    NR_BIND = 200, NR_LISTEN = 201, NR_CONNECT = 203, NR_SENDTO = 206, NR_SENDMSG = 211,
    NR_EXECVE = 221, NR_SENDMMSG = 269, NR_RENAMEAT2 = 276, NR_EXECVEAT = 281,

    // arm64 lacks these, and gives no syscall the numbers from 295 to 402.
    NR_OPEN = 295, NR_CREAT, NR_MKDIR, NR_MKNOD, NR_SYMLINK, NR_RMDIR, NR_UNLINK, NR_RENAME,
    NR_LINK, NR_CHMOD, NR_CHOWN, NR_LCHOWN, NR_UTIME, NR_UTIMES, NR_FUTIMESAT,
};

// The first registers are ABI. The result takes the place of x0, whose copy follows them.
struct syscall_regs {
    u64 x[31], sp, pc, pstate, orig_x0;
    int syscallno;
};
#define ARGUMENTS(regs) {regs.orig_x0, regs.x[1], regs.x[2], regs.x[3], regs.x[4], regs.x[5]}
#define NUMBER syscallno

struct pt_regs { int NUMBER; } __attribute__((preserve_access_index));
struct thread_info { unsigned long flags; } __attribute__((preserve_access_index));
#define IS_32_BIT(task) ((task)->thread_info.flags & 1 << 22) // TIF_32BIT
