// SPDX-License-Identifier: MIT OR GPL-2.0-only
// x86-64: the numbers of the syscalls that the probes know, and where a task keeps their arguments.
#pragma once

enum {
    NR_OPEN = 2, NR_CONNECT = 42, NR_SENDTO = 44, NR_SENDMSG = 46, NR_BIND = 49, NR_LISTEN = 50,
    NR_EXECVE = 59, NR_TRUNCATE = 76, NR_FTRUNCATE = 77, NR_RENAME = 82, NR_MKDIR = 83,
    NR_RMDIR = 84, NR_CREAT = 85, NR_LINK = 86, NR_UNLINK = 87, NR_SYMLINK = 88, NR_CHMOD = 90,
    NR_FCHMOD = 91, NR_CHOWN = 92, NR_FCHOWN = 93, NR_LCHOWN = 94, NR_UTIME = 132, NR_MKNOD = 133,
    NR_SETXATTR = 188, NR_LSETXATTR = 189, NR_FSETXATTR = 190, NR_REMOVEXATTR = 197,
    NR_LREMOVEXATTR = 198, NR_FREMOVEXATTR = 199, NR_UTIMES = 235, NR_OPENAT = 257,
    NR_MKDIRAT = 258, NR_MKNODAT = 259, NR_FCHOWNAT = 260, NR_FUTIMESAT = 261, NR_UNLINKAT = 263,
    NR_RENAMEAT = 264, NR_LINKAT = 265, NR_SYMLINKAT = 266, NR_FCHMODAT = 268, NR_UTIMENSAT = 280,
    NR_SENDMMSG = 307, NR_RENAMEAT2 = 316, NR_EXECVEAT = 322,
};

// This layout is ABI, so it needs no relocation.
struct syscall_regs {
    u64 r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di, orig_ax;
};
#define ARGUMENTS(regs) {regs.di, regs.si, regs.dx, regs.r10, regs.r8, regs.r9}
#define NUMBER orig_ax

struct pt_regs { unsigned long NUMBER; } __attribute__((preserve_access_index));
struct thread_info { u32 status; } __attribute__((preserve_access_index));
#define IS_32_BIT(task) ((task)->thread_info.status & 2) // TS_COMPAT
