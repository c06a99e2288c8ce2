// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The gate: refuses what a confined task's rules and leases do not allow.
//
// src/gate/hooks.rs checks each hook's arguments against the running kernel before this loads.
#include "gate/leases.h"
#include "gate/report.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

// One path that an operation needs.
struct need {
    u64 dentry, vfsmount;
    u32 access;
    u32 is_new;  // Nothing had this name before the operation.
    u64 inode;   // What the operation leaves under this name, if that exists already.
    u64 claimed; // Set by the verdict: what is left there becomes the tree's own.
};

// A hook has the last word only if no program before it has refused.
#define HOOK(name)                                                                                 \
    static __always_inline int on_##name(u64 *ctx, struct member *member);                         \
    SEC("fmod_ret/security_" #name)                                                                \
    int name(u64 *ctx)                                                                             \
    {                                                                                              \
        u64 earlier = 0;                                                                           \
                                                                                                   \
        bpf_get_func_ret(ctx, &earlier);                                                           \
        if ((int)earlier)                                                                          \
            return earlier;                                                                        \
        struct member *member = confined();                                                        \
        return member ? on_##name(ctx, member) : 0;                                                \
    }                                                                                              \
    static __always_inline int on_##name(u64 *ctx, struct member *member)

static __always_inline u64 mount_of(u64 vfsmount)
{
    return vfsmount - bpf_core_field_offset(struct mount, mnt);
}

static __always_inline struct member *confined(void)
{
    struct task_struct *task = current;
    struct member *member = bpf_task_storage_get(&members, task, NULL, 0);

    // Paths keep the meaning that they had for the tree's first process.
    if (member && !member->root_dentry) {
        member->root_dentry = (u64)BPF_CORE_READ(task, fs, root.dentry);
        member->root_mount = mount_of((u64)BPF_CORE_READ(task, fs, root.mnt));
    }
    return member;
}

// overlayfs works on its layers with its mounter's credentials, after the operation on the overlay
// has passed. A core dump borrows credentials too, but is the task's own doing.
static __always_inline bool acts_for_file_system(void)
{
    struct task_struct *task = current;

    return task->cred != task->real_cred && !(task->flags & PF_DUMPCORE);
}

static __always_inline u32 syscall_number(void)
{
    return ((struct pt_regs *)bpf_task_pt_regs(current))->NUMBER;
}

// As a plain number, which keeps the hook's exact types out of the program.
static __always_inline void *argument(u64 *ctx, u32 index)
{
    u64 value = 0;

    bpf_get_func_arg(ctx, index, &value);
    return (void *)value;
}

static __always_inline struct tree *tree_of(struct member *member)
{
    void *map = map_of(&trees, member);
    u32 only = 0;

    return map ? bpf_map_lookup_elem(map, &only) : NULL;
}

// Returns the errno for one need, or 0.
__noinline int refusal(struct check *c, struct tree *tree, struct need *need)
{
    if (!c || !tree || !need || !need->vfsmount)
        return EACCES;
    struct vfsmount *vfsmount = (void *)need->vfsmount;

    c->private = c->claimed = 0;
    // Pipes, sockets and memfds.
    if (BPF_CORE_READ(vfsmount, mnt_flags) & MNT_INTERNAL)
        return need->access == EXEC ? EACCES : 0;
    c->object = need->dentry;
    c->object_mount = mount_of(need->vfsmount);
    c->steps = 0;
    c->is_new = need->is_new;
    int verdict = decide(c, tree, need->access);
    need->claimed = c->claimed;
    if (!is_spent(c) && verdict < (tree->flags & TREE_AUDIT ? FORBIDDEN : NO_GRANT))
        return 0;
    report(c);
    return EACCES;
}

// What a hook returns for an operation on one path, or on two.
static __always_inline int judge(struct member *member, struct need *first, struct need *second)
{
    if (acts_for_file_system())
        return 0;
    struct check *c = own_check();
    struct tree *tree = tree_of(member);

    if (!c || !tree || READ_ONCE(tree->generation) != member->generation ||
        __sync_lock_test_and_set(&c->busy, 1))
        return -EACCES;
    c->member = *member;
    int error = refusal(c, tree, first);
    if (second && !error) {
        bool was_private = c->private;

        error = refusal(c, tree, second);
        if (!error && was_private != (bool)c->private)
            error = EXDEV;
    }
    barrier();
    c->busy = 0;
    if (!error && first->claimed && first->inode)
        note_made(member, (void *)first->inode);
    if (!error && second && second->claimed)
        note_made(member, (void *)second->inode);
    // The tree's memory may have gone to another tree meanwhile.
    return READ_ONCE(tree->generation) == member->generation ? -error : -EACCES;
}

static __always_inline struct need entry(struct path *folder, void *dentry, u32 access)
{
    return (struct need){(u64)dentry, (u64)BPF_CORE_READ(folder, mnt), access};
}

static __always_inline int judge_path(struct member *member, struct path *path, u32 access)
{
    struct need need = entry(path, BPF_CORE_READ(path, dentry), access);

    return judge(member, &need, NULL);
}

// For the hooks whose arguments begin with a folder and an entry of it.
static __always_inline int judge_entry(u64 *ctx, struct member *member, u32 access)
{
    struct need need = entry(argument(ctx, 0), argument(ctx, 1), access);

    return judge(member, &need, NULL);
}

// For a new folder or node. Its inode does not exist yet, so `instantiate` notes it.
static __always_inline int judge_new(u64 *ctx, struct member *member, u32 access, bool is_noted)
{
    struct need need = entry(argument(ctx, 0), argument(ctx, 1), access);

    need.is_new = true;
    int error = judge(member, &need, NULL);
    if (!error && need.claimed && is_noted)
        member->making = need.dentry;
    return error;
}

SEC("fentry/security_d_instantiate")
int instantiate(u64 *ctx)
{
    struct member *member = bpf_task_storage_get(&members, current, NULL, 0);

    if (member && member->making == (u64)argument(ctx, 0))
        note_made(member, argument(ctx, 1));
    return 0;
}

// The syscall is over, and its dentry may come to hold another program's file.
SEC("fentry/mnt_drop_write")
int drop_write(u64 *ctx)
{
    struct member *member = bpf_task_storage_get(&members, current, NULL, 0);

    if (member)
        member->making = 0;
    return 0;
}

// For the hooks that get no mount. The syscall has just asked to write to one, and a dentry that
// is not beneath that mount's root has no path.
static __always_inline int judge_dentry(struct member *member, void *dentry)
{
    struct need need = {.dentry = (u64)dentry, .access = METADATA};

    if (member->write_syscall == syscall_number())
        need.vfsmount = member->write_mount;
    return judge(member, &need, NULL);
}

static __always_inline int note_mount(void *vfsmount)
{
    struct member *member = bpf_task_storage_get(&members, current, NULL, 0);

    if (member) {
        member->write_mount = (u64)vfsmount;
        member->write_syscall = syscall_number();
    }
    return 0;
}

SEC("fentry/mnt_want_write")
int want_write(u64 *ctx)
{
    return note_mount(argument(ctx, 0));
}

SEC("fentry/mnt_want_write_file")
int want_write_file(u64 *ctx)
{
    struct file *file = argument(ctx, 0);

    return note_mount(BPF_CORE_READ(file, f_path.mnt));
}

// Makes `need` that of the name at which the object of `source` arrives.
static __always_inline void receive(struct need *need, u64 source)
{
    struct inode *inode = BPF_CORE_READ((struct dentry *)source, d_inode);
    struct dentry *name = (void *)need->dentry;
    u16 type = BPF_CORE_READ(inode, i_mode) & S_IFMT;

    need->access = type == S_IFDIR || type == S_IFLNK ? PLACE : MOVE;
    need->is_new = !BPF_CORE_READ(name, d_inode);
    need->inode = (u64)inode;
}

// A task that cannot be marked is not born.
HOOK(task_alloc)
{
    struct task_struct *child = (void *)ctx[0];

    return bpf_task_storage_get(&members, child, member, BPF_LOCAL_STORAGE_GET_F_CREATE) ? 0
                                                                                         : -ENOMEM;
}

// The kernel opens programs, their interpreters and the loader here too.
HOOK(file_open)
{
    struct file *file = argument(ctx, 0);
    u32 flags = BPF_CORE_READ(file, f_flags);
    struct need need = {(u64)BPF_CORE_READ(file, f_path.dentry),
                        (u64)BPF_CORE_READ(file, f_path.mnt), WRITE};

    if (flags & OPEN_TO_EXEC)
        need.access = EXEC;
    else if (BPF_CORE_READ(file, f_mode) & FMODE_CREATED || flags & OPEN_UNNAMED)
        need.is_new = true;
    else if (!(flags & (O_ACCMODE | O_TRUNC)))
        need.access = file_type(file) == S_IFDIR ? LIST : READ;
    if (need.is_new)
        need.inode = (u64)BPF_CORE_READ(file, f_inode);
    return judge(member, &need, NULL);
}

// An open with O_CREAT also comes here for a file that exists but is not cached, so only
// file_open can tell that a file is new.
HOOK(path_mknod)
{
    u32 number = syscall_number();

    return judge_new(ctx, member, WRITE, number == NR_MKNOD || number == NR_MKNODAT);
}

HOOK(path_mkdir) { return judge_new(ctx, member, MAKE_FOLDER, true); }
HOOK(path_symlink) { return judge_entry(ctx, member, PLACE); }
HOOK(path_unlink) { return judge_entry(ctx, member, REMOVE); }
HOOK(path_rmdir) { return judge_entry(ctx, member, REMOVE); }

// Both names are on one mount, or the kernel would have refused already.
HOOK(path_link)
{
    struct need from = entry(argument(ctx, 1), argument(ctx, 0), MOVE);
    struct need to = entry(argument(ctx, 1), argument(ctx, 2), MOVE);

    receive(&to, from.dentry);
    return judge(member, &from, &to);
}

HOOK(path_rename)
{
    struct need from = entry(argument(ctx, 0), argument(ctx, 1), MOVE);
    struct need to = entry(argument(ctx, 2), argument(ctx, 3), MOVE);

    receive(&to, from.dentry);
    // PLACE is refused wherever MOVE is.
    if ((u64)argument(ctx, 4) & RENAME_EXCHANGE)
        receive(&from, to.dentry);
    return judge(member, &from, &to);
}

// Before Linux 6.2, ftruncate comes here too, with a descriptor that was opened for writing.
HOOK(path_truncate)
{
    return syscall_number() == NR_FTRUNCATE ? 0 : judge_path(member, argument(ctx, 0), WRITE);
}

HOOK(path_chmod) { return judge_path(member, argument(ctx, 0), METADATA); }
HOOK(path_chown) { return judge_path(member, argument(ctx, 0), METADATA); }

// Only times are left to judge: mode, owner and size have had their hooks.
HOOK(inode_setattr)
{
    u32 count = bpf_get_func_arg_cnt(ctx); // Linux 6.0 put a third argument in front.
    struct iattr *change = argument(ctx, count - 1);
    u32 changed = BPF_CORE_READ(change, ia_valid);

    if (changed & ATTR_SIZE || !(changed & (ATTR_ATIME | ATTR_MTIME)))
        return 0;
    return judge_dentry(member, argument(ctx, count - 2));
}

HOOK(inode_setxattr) { return judge_dentry(member, argument(ctx, 1)); }
HOOK(inode_removexattr) { return judge_dentry(member, argument(ctx, 1)); }
HOOK(inode_set_acl) { return judge_dentry(member, argument(ctx, 1)); }
HOOK(inode_remove_acl) { return judge_dentry(member, argument(ctx, 1)); }

HOOK(socket_connect)
{
    struct socket *socket = argument(ctx, 0);
    struct tree *tree = tree_of(member);

    if (!tree)
        return -EACCES;
    u64 flags = READ_ONCE(tree->flags);
    if (READ_ONCE(tree->generation) != member->generation)
        return -EACCES;
    // A network file system may connect a socket of its own in the task's name.
    if (!(flags & TREE_NO_CONNECT) || !BPF_CORE_READ(socket, file))
        return 0;
    return BPF_CORE_READ(socket, sk, __sk_common.skc_family) == AF_NETLINK ? 0 : -EACCES;
}

// Run once from user space. Returns the kernel's preemption mode, or -1.
SEC("syscall")
int preemption(void *ctx)
{
    char name[] = "preempt_dynamic_mode";
    u64 address = 0;
    int mode;

    if (bpf_kallsyms_lookup_name(name, sizeof(name), 0, &address) ||
        bpf_probe_read_kernel(&mode, sizeof(mode), (void *)address))
        return -1;
    return mode;
}
