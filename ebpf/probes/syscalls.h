// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The x86-64 syscalls that are recorded, and where each keeps its paths.
#pragma once
#include "record.h"

#define NR_SENDTO 44
#define NR_SENDMSG 46
#define NR_EXECVE 59
#define NR_SENDMMSG 307
#define NR_EXECVEAT 322
#define NR_LIMIT 470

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

    [83] = {CREATE, {0, 1}},   // mkdir
    [258] = {CREATE, {1, 2}},  // mkdirat
    [133] = {CREATE, {0, 1}},  // mknod
    [259] = {CREATE, {1, 2}},  // mknodat
    [88] = {SYMLINK, {0, 2}},  // symlink
    [266] = {SYMLINK, {2, 3}}, // symlinkat
    [76] = {TRUNCATE, {0, 1}}, // truncate
    [77] = {TRUNCATE, {1, 0}}, // ftruncate
    [84] = {DELETE, {0, 1}},   // rmdir
    [87] = {DELETE, {0, 1}},   // unlink
    [263] = {DELETE, {1, 2}},  // unlinkat

    [82] = {RENAME, {0, 1}, {0, 2}},               // rename
    [264] = {RENAME, {1, 2}, {3, 4}},              // renameat
    [316] = {RENAME, {1, 2}, {3, 4}},              // renameat2
    [86] = {LINK, {0, 1}, {0, 2}},                 // link
    [265] = {LINK, {1, 2}, {3, 4}, .at_flags = 5}, // linkat

    [90] = {METADATA, {0, 1}},                                        // chmod
    [91] = {METADATA, {1, 0}},                                        // fchmod
    [268] = {METADATA, {1, 2}},                                       // fchmodat
    [452] = {METADATA, {1, 2}, .at_flags = 4},                        // fchmodat2
    [92] = {METADATA, {0, 1}},                                        // chown
    [93] = {METADATA, {1, 0}},                                        // fchown
    [94] = {METADATA, {0, 1}, .nofollow = true},                      // lchown
    [260] = {METADATA, {1, 2}, .at_flags = 5},                        // fchownat
    [188] = {METADATA, {0, 1}},                                       // setxattr
    [189] = {METADATA, {0, 1}, .nofollow = true},                     // lsetxattr
    [190] = {METADATA, {1, 0}},                                       // fsetxattr
    [463] = {METADATA, {1, 2}, .at_flags = 3},                        // setxattrat
    [197] = {METADATA, {0, 1}},                                       // removexattr
    [198] = {METADATA, {0, 1}, .nofollow = true},                     // lremovexattr
    [199] = {METADATA, {1, 0}},                                       // fremovexattr
    [466] = {METADATA, {1, 2}, .at_flags = 3},                        // removexattrat
    [469] = {METADATA, {1, 2}, .at_flags = 5},                        // file_setattr
    [132] = {METADATA, {0, 1}},                                       // utime
    [235] = {METADATA, {0, 1}},                                       // utimes
    [261] = {METADATA, {1, 2}, .null_names_fd = true},                // futimesat
    [280] = {METADATA, {1, 2}, .at_flags = 4, .null_names_fd = true}, // utimensat

    [NR_EXECVE] = {EXEC, {0, 1}},
    [NR_EXECVEAT] = {EXEC, {1, 2}, .at_flags = 5},

    [42] = {CONNECT},
    [NR_SENDTO] = {SEND},
    [NR_SENDMSG] = {SEND},
    [NR_SENDMMSG] = {SEND},
    [49] = {BIND},
    [50] = {LISTEN},
};

static __always_inline u64 argument(struct scratch *s, u64 position)
{
    u64 index = position - 1;

    barrier_var(index);
    return index < 6 ? s->args[index] : 0;
}
