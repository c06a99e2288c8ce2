// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Applies the grants that come and go, and gives the verdict on one path.
#pragma once
#include "rules.h"

// How far an open has come with making a file.
enum sibling { NOT_NEW, TO_BE_MADE, JUST_MADE };

enum { COVERED = 1 << 0, LIFTED = 1 << 1, BESIDE_TARGET = 1 << 2 };

static __always_inline u8 name_byte(struct check *c, u64 index)
{
    return ((u8 *)c->temporary.name)[below(index, NAME_MAX + 1)];
}

static long compare_byte(u32 index, struct both *both)
{
    struct check *c = both->c;
    u8 theirs = word(both->tree, c->theirs + index / 8) >> index % 8 * 8;

    c->differs = theirs ^ name_byte(c, c->ours + index);
    return c->differs || is_spent(c) ? STOP : NEXT;
}

// Whether the last name, from `skip` on, is the `len` bytes at `target` and then a separator.
__noinline int follows_target(struct check *c, struct tree *tree, u64 target, u64 len, u64 skip)
{
    struct both both = {c, tree};

    if (!c || !tree || skip + len > NAME_MAX)
        return false;
    u8 next = name_byte(c, skip + len);
    if (next != '.' && next != '-' && next != '_' && next != '~')
        return false;
    c->theirs = target;
    c->ours = skip;
    c->differs = 1;
    bpf_loop(len, compare_byte, &both, 0);
    return !c->differs;
}

// The path is in the same folder as the target, whose name is at `name`.
__noinline int apply_target(struct tree *tree, u64 name, u64 len)
{
    // Linux 6.1 takes no map key from memory that was passed as an argument.
    struct check *c = own_check();

    if (!c || !tree || c->access == EXEC || c->access == PLACE || c->access == MAKE_FOLDER)
        return 0;
    if (!follows_target(c, tree, name, len, 0) &&
        !(name_byte(c, 0) == '.' && follows_target(c, tree, name, len, 1)))
        return 0;
    c->temporary.target = name;
    void *made = map_of(&temporaries, &c->member);
    if (!made)
        return 0;
    if (bpf_map_lookup_elem(made, &c->temporary)) {
        c->pending |= COVERED;
        return 0;
    }
    if (!c->room || c->pending & BESIDE_TARGET)
        return 0;
    if (c->sibling == JUST_MADE) {
        struct holder *holder = &tree->holders[below(c->temporary.holder, MAX_HOLDERS)];
        u8 present = true;

        __sync_fetch_and_add(&holder->temporaries, 1);
        if (bpf_map_update_elem(made, &c->temporary, &present, BPF_ANY))
            return 0;
    }
    c->pending |= BESIDE_TARGET;
    return 0;
}

static long apply_lease(u32 index, struct both *both)
{
    struct check *c = both->c;
    u64 lease = c->leases + (u64)index * LEASE_WORDS;
    u64 path = word(both->tree, lease + LEASE_PATH), terms = word(both->tree, lease + LEASE_TERMS);
    u64 depth = (terms >> 32) + 1;
    u8 kind = terms, rights = terms >> 8, name_len = terms >> 16;

    if (is_spent(c))
        return STOP;
    // A wide lease must not claim the base's files, nor reach into a private folder.
    if (depth < c->private || depth < c->base)
        return NEXT;
    if (kind != LEASE_TARGET && !(rights & c->right))
        return NEXT;
    if (kind >= LEASE_PARENT && depth != c->depth + 1)
        return NEXT;
    if (kind == LEASE_PARENT && c->access != MAKE_FOLDER && c->access != LIST)
        return NEXT;
    if (!has_words(c, both->tree, path, c->start))
        return NEXT;
    if (kind == LEASE_TARGET)
        apply_target(both->tree, (u32)path + (path >> 32), name_len);
    else
        c->pending |= kind == LEASE_NAMED && depth >= c->guard ? COVERED | LIFTED : COVERED;
    return NEXT;
}

// User space may release the holder and reuse its words meanwhile. Then the stamp differs, and
// what was read counts for nothing.
static long apply_holder(u32 index, struct both *both)
{
    struct check *c = both->c;
    struct holder *holder = &both->tree->holders[below(index, MAX_HOLDERS)];

    if (is_spent(c))
        return STOP;
    c->temporary.stamp = READ_ONCE(holder->stamp);
    if (!c->temporary.stamp)
        return NEXT;
    u64 leases = READ_ONCE(holder->leases);
    c->temporary.holder = index;
    c->leases = (u32)leases;
    c->room = c->sibling != NOT_NEW && READ_ONCE(holder->temporaries) < MAX_TEMPORARIES;
    c->pending = 0;
    bpf_loop(leases >> 32, apply_lease, both, 0);
    if (READ_ONCE(holder->stamp) == c->temporary.stamp)
        c->leased |= c->pending;
    return NEXT;
}

__noinline int apply_leases(struct check *c, struct tree *tree, u64 sibling)
{
    struct both both = {c, tree};

    if (!c || !tree)
        return 0;
    u64 words = below(c->names[0].words, 2 * NAME_WORDS);
    if (words > NAME_WORDS)
        return 0;
    __builtin_memset(c->temporary.name, 0, sizeof(c->temporary.name));
    bpf_probe_read_kernel(c->temporary.name, words * 8,
                          &c->text[below(TEXT_WORDS - words, TEXT_WORDS)]);
    c->sibling = sibling;
    c->leased = 0;
    bpf_loop(READ_ONCE(tree->holders_used), apply_holder, &both, 0);
    return c->leased;
}

// The verdict on the object in `c`. Afterwards `private` says whether it is in a private folder.
static __always_inline int decide(struct check *c, struct tree *tree, u64 access, u64 sibling)
{
    if (!find_path(c))
        return FORBIDDEN;
    c->access = access;
    c->right = access == READ   ? RIGHT_READ
               : access == LIST ? RIGHT_LIST
               : access == EXEC ? RIGHT_EXEC
                                : RIGHT_WRITE;
    apply_rules(c, tree);
    if (c->granted && !c->guard)
        return c->denial;

    int leased = apply_leases(c, tree, NOT_NEW);
    if (c->guard && !(leased & LIFTED))
        return FORBIDDEN;
    if (c->denial || leased & COVERED)
        return c->denial;
    if (sibling != NOT_NEW && !c->quiet && apply_leases(c, tree, sibling) & BESIDE_TARGET)
        return ALLOWED;
    return NO_GRANT;
}
