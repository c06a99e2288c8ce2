// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Turns a dentry into the names on its path, across mounts.
//
// The functions that are not static are verified once each, not once for each call, which is what
// keeps the loop cheap to load. The verifier takes their pointers to be possibly NULL.
#pragma once
#include "kernel.h"

// One step for each name and each mount crossed.
#define MAX_STEPS 256

// Two paths, each of walked names and a syscall's text.
#define TEXT_MAX (4 * PATH_MAX + 2 * (NAME_MAX + 1))

enum {
    PATH_CUT = 1 << 0,
    PATH_UNLINKED = 1 << 1,
    PATH_UNREACHABLE = 1 << 2, // The walk ended elsewhere than at the mount namespace's root.
    PATH_HAS_REST = 1 << 3,
    PATH_IN_ROOT = 1 << 4, // Even absolute text starts from the base.
    PATH_REST_CUT = 1 << 5,
};

struct text {
    u64 len;
    char bytes[TEXT_MAX + PATH_MAX]; // The slack lets one bound on `len` prove any append safe.
};

struct walk {
    u64 dentry, mount, mount_root;
    u64 limit;
    u64 flags;
};

// Appends a string with its NUL. Returns the bytes added, or a negative number.
static __always_inline long append_string(struct text *text, u64 source, u32 max, bool user)
{
    u64 at = text->len;

    if (at > TEXT_MAX)
        return -1;
    long added = user ? bpf_probe_read_user_str(text->bytes + at, max, (void *)source)
                      : bpf_probe_read_kernel_str(text->bytes + at, max, (void *)source);
    if (added > 0)
        text->len = at + added;
    return added;
}

static __always_inline void enter_mount(struct walk *walk, struct mount *mount)
{
    walk->mount = (u64)mount;
    walk->mount_root = (u64)BPF_CORE_READ(mount, mnt.mnt_root);
}

// Returns whether there is further to go.
__noinline int walk_step(struct walk *walk, struct text *text)
{
    if (!walk || !text)
        return false;
    struct dentry *dentry = (void *)walk->dentry;

    if (walk->dentry == walk->mount_root) {
        struct mount *mount = (void *)walk->mount;
        struct mount *parent = BPF_CORE_READ(mount, mnt_parent);

        if (parent == mount) {
            if (mount != current->nsproxy->mnt_ns->root)
                walk->flags |= PATH_UNREACHABLE;
            return false;
        }
        walk->dentry = (u64)BPF_CORE_READ(mount, mnt_mountpoint);
        enter_mount(walk, parent);
        return true;
    }

    u64 name = (u64)BPF_CORE_READ(dentry, d_name.name);
    if (append_string(text, name, NAME_MAX + 1, false) <= 0 || text->len >= walk->limit) {
        walk->flags |= PATH_CUT;
        return false;
    }
    walk->dentry = (u64)BPF_CORE_READ(dentry, d_parent);
    if (walk->dentry == (u64)dentry) {
        // Its own parent, yet no mount's root: a pipe, a socket, a memfd.
        walk->flags |= PATH_UNREACHABLE;
        return false;
    }
    return true;
}

// Appends the names of a `struct path`, last first, each ending in NUL. Returns PATH_ flags.
__noinline int walk_path(u64 address, struct text *text)
{
    struct path *path = (void *)address;

    if (!text || !path)
        return PATH_UNREACHABLE;
    struct dentry *dentry = BPF_CORE_READ(path, dentry);
    void *vfsmount = BPF_CORE_READ(path, mnt);
    struct walk walk = {.dentry = (u64)dentry, .limit = text->len + PATH_MAX};

    enter_mount(&walk, vfsmount - bpf_core_field_offset(struct mount, mnt));
    if (walk.dentry != walk.mount_root && !BPF_CORE_READ(dentry, d_hash.pprev))
        walk.flags |= PATH_UNLINKED;
#pragma nounroll
    for (int step = 0; step < MAX_STEPS; step++)
        if (!walk_step(&walk, text))
            return walk.flags;
    return walk.flags | PATH_CUT;
}
