// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What user space tells the gate about one tree of processes. src/gate/layout.rs writes it.
#pragma once
#include "../kernel.h"

#define TREE_WORDS (1 << 18)
#define MAX_HOLDERS 1024

enum { TREE_AUDIT = 1 << 0, TREE_NO_CONNECT = 1 << 1 };
enum { RIGHT_READ = 1 << 0, RIGHT_LIST = 1 << 1, RIGHT_WRITE = 1 << 2, RIGHT_EXEC = 1 << 3 };

// A name is its bytes and at least one NUL, padded to whole words. A path is its names in a row.
// A span is a word that holds an index into `words`, and a count in its upper half.

// The words of a node in the trie of rules.
enum { NODE_NAME, NODE_CHILDREN, NODE_MARKS, NODE_WORDS };
// The first words: the trie's root, and a span of steps.
enum { ROOT_NODE = 0, STEPS = NODE_WORDS };

// The least that lifts a guard.
enum lift { LIFT_EXACT = 1, LIFT_CHECKOUT, LIFT_NAMED };

// A rule's NODE_MARKS has four bits of rights for each of these, and then the flags below.
enum mark {
    MARK_BASE,
    MARK_BASE_HERE,
    MARK_PRIVATE,
    MARK_GRANT,
    MARK_NAMED,
    MARK_DENY,
    MARK_FORBID,
    MARK_QUIET,
    MARK_QUIET_HERE,
    MARK_GUARD_EXACT,
    MARK_GUARD_CHECKOUT,
    MARK_GUARD_NAMED,
};
#define IS_PRIVATE (1ULL << 60)
#define HOLDS_DENIED (1ULL << 61)
#define HOLDS_FORBIDDEN (1ULL << 62)

// A step of the automaton that guards by name is the index of its name, then a word with one byte
// each for the states that it leads from and to, the name's length, whether it is a suffix, its
// reach and its lift.
enum { STEP_NAME, STEP_TERMS, STEP_WORDS };
enum reach { REACH_TREE, REACH_FOLDER, REACH_PLACE };

// A lease is a span for its path, then a word with one byte each for its kind, its rights and
// the length of a target's name, and its depth in the upper half. A target's span leaves out its
// own name, which follows. A shared folder's depth is that of its entries. A guard has its lift in
// place of rights.
enum { LEASE_PATH, LEASE_TERMS, LEASE_WORDS };
enum {
    LEASE_TREE,
    LEASE_NAMED,
    LEASE_PARENT,
    LEASE_CHECKOUT,
    LEASE_GUARD,
    LEASE_TARGET,
    LEASE_SHARED,
    LEASE_MADE,
};

struct holder {
    u64 stamp; // Never used twice. 0 while the rest, or the words that it points to, may change.
    u64 leases;
};

struct tree {
    u64 generation;
    u64 flags;
    u64 holders_used;
    struct holder holders[MAX_HOLDERS];
    u64 words[TREE_WORDS];
};

// Unused. Without it clang leaves the type's size, which the verifier needs, out of the BTF.
struct tree (*whole_tree)[1];

// Each tree has maps of its own, so that its supervisor can be given them and no others. Nothing in
// them is trusted to be well formed. src/gate/index.rs makes them.
#define FOR_EACH_TREE(name, ...)                                                                   \
    struct {                                                                                       \
        __uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);                                                  \
        __uint(max_entries, 1); /* Set before loading. */                                          \
        __type(key, u32);                                                                          \
        __array(values, struct {__VA_ARGS__});                                                     \
    } name SEC(".maps")

FOR_EACH_TREE(trees,
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(u32));
    __uint(value_size, sizeof(struct tree));
);

// On every confined task. User space writes the first two fields for a tree's first process.
struct member {
    u64 tree, generation;
    u64 root_mount, root_dentry;
    u64 write_mount, write_syscall; // The last mount that the task asked to change, and in what.
    u64 making; // The dentry of a new name, while the task is making its object.
};

struct {
    __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, struct member);
} members SEC(".maps");

// An object that a tree made. An inode's number is soon reused, but not with the same generation.
struct identity {
    u64 generation; // The tree's, since its maps may have served another.
    u64 number;
    u32 device, inode_generation;
};

// Nothing tells when an object is gone for good, so the one that was used longest ago makes room.
FOR_EACH_TREE(made,
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 16384);
    __uint(key_size, sizeof(struct identity));
    __uint(value_size, sizeof(u8));
);

static __always_inline void *map_of(void *maps, const struct member *member)
{
    u32 index = member->tree;

    return bpf_map_lookup_elem(maps, &index);
}

#define READ_ONCE(place) (*(volatile typeof(place) *)&(place))

// Keeps an index below a power of two, in a way that the compiler cannot drop.
static __always_inline u64 below(u64 index, u64 limit)
{
    barrier_var(index);
    return index & (limit - 1);
}

static __always_inline u64 word(struct tree *tree, u64 index)
{
    return READ_ONCE(tree->words[below(index, TREE_WORDS)]);
}
