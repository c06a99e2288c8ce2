// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Finds the path that an object had at one instant, and compares it with those of a tree.
//
// Whatever a loop changes lives in `struct check`, where the verifier does not follow values, and
// functions that are not static are verified once. Both keep the gate quick to load. Calls may
// nest only eight deep, loops included, and the deepest ones here do.
#pragma once
#include "tree.h"

// The recorder's limits, so that it marks as truncated what is denied here.
#define MAX_STEPS 256
#define TEXT_WORDS 1024
#define WALK_TRIES 16
#define WORD_PROC 0x636f7270
#define WORD_SELF 0x666c6573

enum walk_end { WALK_FAILED, WALK_RACED, WALK_DONE };

struct check {
    u64 busy;
    struct member member;
    u64 object, object_mount;

    // The walk. It goes up, so it fills `text` backwards, and the path is all from `start` on.
    u64 dentry, mount, end;
    u64 start, depth, bytes;
    struct { u64 dentry; u32 sequence; u16 words, len; } names[MAX_STEPS]; // The last name first.
    u64 text[2 * TEXT_WORDS]; // The second half is slack for the verifier.

    u64 steps;

    // One comparison, and one search among a node's children.
    u64 theirs, ours, any_case, differs;
    u64 children, name_words, name_len, found;

    // The rules that bear on the path. Depths here count from 1, so that 0 means none.
    u64 access, right;
    u64 node, at, level, states, next_states, folder_lift;
    u64 granted, base, private, guard, lift, quiet, denial;

    // What leases add: those of the holder being read, and those of the holders before it.
    u64 stamp, leases, pending, leased;

    // Whether the last name is about to be made, and whether it then becomes the tree's own.
    u64 is_new, claimed;
};

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, u32);
    __type(value, struct check);
} checks SEC(".maps");

static __always_inline struct check *own_check(void)
{
    u32 only = 0;

    return bpf_map_lookup_elem(&checks, &only);
}

// More than any rules that fit in a tree can take. Its supervisor may be an ordinary user, who must
// not be able to hold a processor in the kernel.
#define MAX_WORK (1 << 21)

static __always_inline bool is_spent(struct check *c)
{
    return ++c->steps > MAX_WORK;
}

// What a loop's body is given.
struct both {
    struct check *c;
    struct tree *tree;
};

enum { NEXT, STOP };

static __always_inline u32 sequence_of(struct dentry *dentry)
{
    u32 sequence;

    // An odd number means that a rename is under way.
    if (bpf_core_read(&sequence, sizeof(sequence), &dentry->d_seq.seqcount.sequence))
        return 1;
    return sequence;
}

static long climb(u32 step, struct both *both)
{
    struct check *c = both->c;
    struct dentry *dentry = (void *)c->dentry;
    struct mount *mount = (void *)c->mount;

    if (c->dentry == c->member.root_dentry && c->mount == c->member.root_mount) {
        c->end = WALK_DONE;
        return STOP;
    }
    if (dentry == BPF_CORE_READ(mount, mnt.mnt_root)) {
        c->dentry = (u64)BPF_CORE_READ(mount, mnt_mountpoint);
        c->mount = (u64)BPF_CORE_READ(mount, mnt_parent);
        return c->mount == (u64)mount ? STOP : NEXT;
    }

    u64 index = below(c->depth++, MAX_STEPS);
    c->names[index].dentry = (u64)dentry;
    c->names[index].sequence = sequence_of(dentry);
    u64 len = BPF_CORE_READ(dentry, d_name.len);
    c->dentry = (u64)BPF_CORE_READ(dentry, d_parent);
    c->bytes += len + 1;
    if (len > NAME_MAX || c->bytes >= PATH_MAX || c->dentry == (u64)dentry)
        return STOP;
    c->names[index].words = len / 8 + 1;
    c->names[index].len = len;
    c->text[below(c->start - 1, TEXT_WORDS)] = 0;
    c->start -= len / 8 + 1;
    const void *name = BPF_CORE_READ(dentry, d_name.name);
    u64 *place = &c->text[below(c->start, TEXT_WORDS)];
    return bpf_probe_read_kernel(place, below(len, NAME_MAX + 1), name) ? STOP : NEXT;
}

static long confirm(u32 step, struct both *both)
{
    struct check *c = both->c;
    u64 index = below(step, MAX_STEPS);
    u32 sequence = c->names[index].sequence;

    if (sequence & 1 || sequence != sequence_of((void *)c->names[index].dentry))
        c->end = WALK_RACED;
    return NEXT;
}

// If no name has changed since it was read, then all of them held at once when the climb ended.
static long try_walk(u32 attempt, struct both *both)
{
    struct check *c = both->c;

    c->dentry = c->object;
    c->mount = c->object_mount;
    c->end = WALK_FAILED;
    c->start = TEXT_WORDS;
    c->depth = c->bytes = 0;
    bpf_loop(MAX_STEPS, climb, both, 0);
    bpf_loop(c->depth, confirm, both, 0);
    return READ_ONCE(c->end) == WALK_RACED ? NEXT : STOP;
}

static __always_inline bool is_own_proc_entry(struct dentry *dentry)
{
    struct inode *inode = BPF_CORE_READ(dentry, d_inode);
    struct proc_inode *entry = (void *)inode - bpf_core_field_offset(struct proc_inode, vfs_inode);

    return BPF_CORE_READ(inode, i_sb, s_magic) == PROC_SUPER_MAGIC &&
           BPF_CORE_READ(entry, pid) == current->group_leader->thread_pid;
}

// Returns whether the object has a path from the tree's root.
__noinline int find_path(struct check *c)
{
    struct both both = {c};

    if (!c)
        return false;
    bpf_loop(WALK_TRIES, try_walk, &both, 0);
    if (c->end != WALK_DONE)
        return false;
    u64 second = below(c->depth - 2, MAX_STEPS);
    if (c->depth >= 2 && c->text[below(c->start, TEXT_WORDS)] == WORD_PROC &&
        c->names[second].words == 1 && is_own_proc_entry((void *)c->names[second].dentry))
        c->text[below(c->start + 1, TEXT_WORDS)] = WORD_SELF;
    return true;
}

// From the end, where paths differ most.
static long compare_word(u32 index, struct both *both)
{
    struct check *c = both->c;
    u64 ours = c->text[below(c->ours - index, TEXT_WORDS)];

    c->differs = word(both->tree, c->theirs - index) ^ ours;
    return c->differs || is_spent(c) ? STOP : NEXT;
}

// Whether the path has the words of `span` at `at`.
__noinline int has_words(struct check *c, struct tree *tree, u64 span, u64 at)
{
    struct both both = {c, tree};
    u64 count = span >> 32;

    if (!c || !tree || at + count > TEXT_WORDS)
        return false;
    c->theirs = (u32)span + count - 1;
    c->ours = at + count - 1;
    c->differs = 0;
    bpf_loop(count, compare_word, &both, 0);
    return !c->differs;
}

static __always_inline u8 text_byte(struct check *c, u64 index)
{
    return ((u8 *)c->text)[below(index, TEXT_WORDS * 8)];
}

// Compares the path, from its byte `ours` on, with the name at the word `theirs`.
static long compare_byte(u32 index, struct both *both)
{
    struct check *c = both->c;
    u8 theirs = word(both->tree, c->theirs + index / 8) >> index % 8 * 8;
    u8 ours = text_byte(c, c->ours + index);

    if (c->any_case && ours >= 'A' && ours <= 'Z')
        ours += 'a' - 'A';
    c->differs = theirs ^ ours;
    return c->differs || is_spent(c) ? STOP : NEXT;
}
