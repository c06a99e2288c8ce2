// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The few kernel types and constants that the probes use. Only the names of the fields matter:
// libbpf takes their offsets from the running kernel's BTF.
#pragma once

typedef unsigned char __u8, u8;
typedef unsigned short __u16, __be16, u16;
typedef unsigned int __u32, __be32, __wsum, u32;
typedef unsigned long long __u64, u64;
typedef int __s32;
typedef long long __s64, s64;
typedef _Bool bool;
#define true 1
#define false 0

#include <bpf/bpf_helpers.h>
#include <bpf/bpf_core_read.h>

enum {
    BPF_MAP_TYPE_HASH = 1,
    BPF_MAP_TYPE_ARRAY = 2,
    BPF_MAP_TYPE_PERCPU_ARRAY = 6,
    BPF_MAP_TYPE_LRU_HASH = 9,
    BPF_MAP_TYPE_ARRAY_OF_MAPS = 12,
    BPF_MAP_TYPE_RINGBUF = 27,
    BPF_MAP_TYPE_TASK_STORAGE = 29,
};
#define BPF_ANY 0
#define BPF_F_NO_PREALLOC 1
#define BPF_F_MMAPABLE 1024
#define BPF_LOCAL_STORAGE_GET_F_CREATE 1
#define BPF_RB_AVAIL_DATA 0
#define BPF_RB_NO_WAKEUP 1
#define BPF_RB_FORCE_WAKEUP 2

#define PATH_MAX 4096
#define NAME_MAX 255
#define AT_FDCWD (-100)
#define AT_SYMLINK_NOFOLLOW 0x100
#define AT_EMPTY_PATH 0x1000
#define O_ACCMODE 03
#define O_WRONLY 01
#define O_CREAT 0100
#define O_TRUNC 01000
#define O_PATH 010000000
#define OPEN_TO_EXEC 040 // __FMODE_EXEC
#define OPEN_UNNAMED 020000000 // __O_TMPFILE
#define RENAME_EXCHANGE 2
#define ATTR_SIZE 0x08
#define ATTR_ATIME 0x10
#define ATTR_MTIME 0x20
#define MNT_INTERNAL 0x4000
#define PROC_SUPER_MAGIC 0x9fa0
#define PF_DUMPCORE 0x200
#define RESOLVE_IN_ROOT 0x10
#define FMODE_CREATED 0x100000
#define S_IFMT 0170000
#define S_IFDIR 0040000
#define S_IFLNK 0120000
#define S_IFSOCK 0140000
#define AF_UNSPEC 0
#define AF_UNIX 1
#define AF_INET 2
#define AF_INET6 10
#define AF_NETLINK 16
#define ENOMEM 12
#define EACCES 13
#define EXDEV 18
#define ERESTARTSYS 512
#define ERESTART_RESTARTBLOCK 516

#include ARCH

// Every architecture has the same numbers for these.
enum {
    NR_OPENAT2 = 437, NR_FCHMODAT2 = 452, NR_SETXATTRAT = 463, NR_REMOVEXATTRAT = 466,
    NR_FILE_SETATTR = 469,
    NR_LIMIT,
};

// These layouts are ABI, so they need no relocation.

struct bpf_raw_tracepoint_args { u64 args[0]; };

struct open_how { u64 flags, mode, resolve; };

// How struct msghdr and struct mmsghdr begin.
struct message_name { u64 address; u32 len; };
#define MMSGHDR_SIZE 64

union address {
    u16 family;
    struct { u16 family; __be16 port; __be32 host; } inet;
    struct { u16 family; __be16 port; u32 flow; u8 host[16]; } inet6;
    struct { u16 family; char path[108]; } local;
    u64 words[16];
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct qstr { u32 len; const unsigned char *name; };
struct hlist_bl_node { struct hlist_bl_node **pprev; };
struct dentry {
    struct seqcount_spinlock { struct seqcount { unsigned int sequence; } seqcount; } d_seq;
    struct hlist_bl_node d_hash;
    struct dentry *d_parent;
    struct qstr d_name;
    struct inode *d_inode;
};
struct vfsmount { struct dentry *mnt_root; int mnt_flags; };
struct mount { struct mount *mnt_parent; struct dentry *mnt_mountpoint; struct vfsmount mnt; };
struct mnt_namespace { struct mount *root; };
struct path { struct vfsmount *mnt; struct dentry *dentry; };
struct super_block { unsigned long s_magic; u32 s_dev; };
struct inode { u16 i_mode; struct super_block *i_sb; unsigned long i_ino; u32 i_generation; };
struct proc_inode { struct pid *pid; struct inode vfs_inode; };
struct iattr { unsigned int ia_valid; };
struct file {
    struct path f_path;
    struct inode *f_inode;
    unsigned int f_flags;
    unsigned int f_mode;
    void *private_data;
};
struct fdtable { unsigned int max_fds; struct file **fd; };
struct files_struct { struct fdtable *fdt; };
struct fs_struct { struct path root; struct path pwd; };

struct timespec64 { s64 tv_sec; long tv_nsec; };
struct timens_offsets { struct timespec64 monotonic; };
struct time_namespace { struct timens_offsets offsets; };
struct nsproxy { struct mnt_namespace *mnt_ns; struct time_namespace *time_ns; };
struct upid { int nr; };
struct pid { unsigned int level; struct upid numbers[1]; };
struct task_struct {
    struct thread_info thread_info;
    unsigned int flags;
    const struct cred *real_cred, *cred;
    struct task_struct *real_parent;
    struct task_struct *group_leader;
    struct pid *thread_pid;
    struct fs_struct *fs;
    struct files_struct *files;
    struct nsproxy *nsproxy;
};
struct linux_binprm {
    struct file *file;
    const char *filename;
    const char *interp;
    const char *fdpath;
};

struct in6_addr { u8 bytes[16]; };
struct sock_common {
    __be32 skc_rcv_saddr;
    u16 skc_num;
    u16 skc_family;
    struct in6_addr skc_v6_rcv_saddr;
};
struct sock { struct sock_common __sk_common; };
struct socket { struct file *file; struct sock *sk; };
struct sockaddr_un { u16 sun_family; };
struct unix_address { int len; struct sockaddr_un name[0]; };
struct unix_sock { struct unix_address *addr; struct path path; };

#pragma clang attribute pop

// Unlike the plain pointer, this one may be dereferenced without a helper call.
#define current bpf_get_current_task_btf()

static __always_inline struct file *file_of(int fd)
{
    struct fdtable *table = current->files->fdt;
    struct file *file = NULL;

    if ((u32)fd < table->max_fds)
        bpf_probe_read_kernel(&file, sizeof(file), table->fd + (u32)fd);
    return file;
}

static __always_inline u16 file_type(struct file *file)
{
    return BPF_CORE_READ(file, f_inode, i_mode) & S_IFMT;
}

static __always_inline u32 id_at_level(struct task_struct *task, u32 level)
{
    struct pid *pid = BPF_CORE_READ(task, thread_pid);
    struct upid *upid = (void *)pid + bpf_core_field_offset(pid->numbers) +
                        (u64)level * bpf_core_type_size(struct upid);

    return BPF_CORE_READ(upid, nr);
}

// What the task's time namespace adds to the monotonic clock.
static __always_inline s64 clock_offset(struct task_struct *task)
{
    if (!bpf_core_field_exists(struct time_namespace, offsets))
        return 0;
    struct time_namespace *time = BPF_CORE_READ(task, nsproxy, time_ns);

    return BPF_CORE_READ(time, offsets.monotonic.tv_sec) * 1000000000 +
           BPF_CORE_READ(time, offsets.monotonic.tv_nsec);
}
