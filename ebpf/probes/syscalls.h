// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The syscalls that are recorded, and where each keeps its paths.
#pragma once
#include "record.h"

// Arguments are counted from 1, and 0 means that the syscall has no such argument.
struct name_args {
    u8 fd, text;
};

struct shape {
    u8 kind;
    struct name_args first, second;
    u8 at_flags;
    bool nofollow;
    bool null_names_fd; // A NULL path stands for the descriptor itself.
};

static const struct shape shapes[NR_LIMIT] = {
    [NR_OPEN] = {OPEN, {0, 1}},
    [NR_CREAT] = {OPEN, {0, 1}},
    [NR_OPENAT] = {OPEN, {1, 2}},
    [NR_OPENAT2] = {OPEN, {1, 2}},

    [NR_MKDIR] = {CREATE, {0, 1}},
    [NR_MKDIRAT] = {CREATE, {1, 2}},
    [NR_MKNOD] = {CREATE, {0, 1}},
    [NR_MKNODAT] = {CREATE, {1, 2}},
    [NR_SYMLINK] = {SYMLINK, {0, 2}},
    [NR_SYMLINKAT] = {SYMLINK, {2, 3}},
    [NR_TRUNCATE] = {TRUNCATE, {0, 1}},
    [NR_FTRUNCATE] = {TRUNCATE, {1, 0}},
    [NR_RMDIR] = {DELETE, {0, 1}},
    [NR_UNLINK] = {DELETE, {0, 1}},
    [NR_UNLINKAT] = {DELETE, {1, 2}},

    [NR_RENAME] = {RENAME, {0, 1}, {0, 2}},
    [NR_RENAMEAT] = {RENAME, {1, 2}, {3, 4}},
    [NR_RENAMEAT2] = {RENAME, {1, 2}, {3, 4}},
    [NR_LINK] = {LINK, {0, 1}, {0, 2}},
    [NR_LINKAT] = {LINK, {1, 2}, {3, 4}, .at_flags = 5},

    [NR_CHMOD] = {METADATA, {0, 1}},
    [NR_FCHMOD] = {METADATA, {1, 0}},
    [NR_FCHMODAT] = {METADATA, {1, 2}},
    [NR_FCHMODAT2] = {METADATA, {1, 2}, .at_flags = 4},
    [NR_CHOWN] = {METADATA, {0, 1}},
    [NR_FCHOWN] = {METADATA, {1, 0}},
    [NR_LCHOWN] = {METADATA, {0, 1}, .nofollow = true},
    [NR_FCHOWNAT] = {METADATA, {1, 2}, .at_flags = 5},
    [NR_SETXATTR] = {METADATA, {0, 1}},
    [NR_LSETXATTR] = {METADATA, {0, 1}, .nofollow = true},
    [NR_FSETXATTR] = {METADATA, {1, 0}},
    [NR_SETXATTRAT] = {METADATA, {1, 2}, .at_flags = 3},
    [NR_REMOVEXATTR] = {METADATA, {0, 1}},
    [NR_LREMOVEXATTR] = {METADATA, {0, 1}, .nofollow = true},
    [NR_FREMOVEXATTR] = {METADATA, {1, 0}},
    [NR_REMOVEXATTRAT] = {METADATA, {1, 2}, .at_flags = 3},
    [NR_FILE_SETATTR] = {METADATA, {1, 2}, .at_flags = 5},
    [NR_UTIME] = {METADATA, {0, 1}},
    [NR_UTIMES] = {METADATA, {0, 1}},
    [NR_FUTIMESAT] = {METADATA, {1, 2}, .null_names_fd = true},
    [NR_UTIMENSAT] = {METADATA, {1, 2}, .at_flags = 4, .null_names_fd = true},

    [NR_EXECVE] = {EXEC, {0, 1}},
    [NR_EXECVEAT] = {EXEC, {1, 2}, .at_flags = 5},

    [NR_CONNECT] = {CONNECT},
    [NR_SENDTO] = {SEND},
    [NR_SENDMSG] = {SEND},
    [NR_SENDMMSG] = {SEND},
    [NR_BIND] = {BIND},
    [NR_LISTEN] = {LISTEN},
};

static __always_inline u64 argument(struct scratch *s, u64 position)
{
    u64 index = position - 1;

    barrier_var(index);
    return index < 6 ? s->args[index] : 0;
}
