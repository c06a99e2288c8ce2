// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Applies the grants that come and go, and gives the verdict on one path.
#pragma once
#include "made.h"
#include "rules.h"

// What the leases say of a path.
enum {
    COVERED = 1 << 0,
    LIFTED = 1 << 1,   // By a named lease.
    EXACT = 1 << 2,    // A lease starts at this very path.
    CHECKOUT = 1 << 3,
    MADE = 1 << 4,     // It is, or lies beneath, a name that the tree has made or is making.
    AT_NAME = 1 << 5,  // It is that name.
    GUARDED = 1 << 6,  // Shifted left by each guard's lift.
};

// Whether the path, from its byte `at` on, has the `len` bytes at `target` and then a separator.
__noinline int follows_target(struct check *c, struct tree *tree, u64 target, u64 len, u64 at)
{
    struct both both = {c, tree};

    if (!c || !tree)
        return false;
    u8 next = text_byte(c, at + len);
    if (next != '.' && next != '-' && next != '_' && next != '~')
        return false;
    c->theirs = target;
    c->ours = at;
    c->differs = 1;
    c->any_case = false;
    bpf_loop(len, compare_byte, &both, 0);
    return !c->differs;
}

// For the three kinds of lease over new names. The path begins with the words of `span`.
__noinline int apply_target(struct check *c, struct tree *tree, u64 span, u64 terms)
{
    if (!c || !tree)
        return 0;
    u8 kind = terms, len = terms >> 16;
    u64 names_beneath = c->depth - (terms >> 32);
    u64 target = (u32)span + (span >> 32), at = (c->start + (span >> 32)) * 8;

    // A symlink here could mislead other programs, and a moved folder is not new.
    if (c->access == EXEC || (c->access == PLACE && !names_beneath))
        return 0;
    if (kind == LEASE_TARGET && !follows_target(c, tree, target, len, at) &&
        !(text_byte(c, at) == '.' && follows_target(c, tree, target, len, at + 1)))
        return 0;
    struct dentry *name = (void *)c->names[below(names_beneath, MAX_STEPS)].dentry;
    if (kind == LEASE_MADE || (c->is_new && !names_beneath) ||
        is_made(&c->member, BPF_CORE_READ(name, d_inode)))
        c->pending |= names_beneath ? MADE : MADE | AT_NAME;
    return 0;
}

// For a guard lease, which also keeps the folders on the way to its path in place.
__noinline int apply_guard(struct check *c, struct tree *tree, u64 span, u64 lift)
{
    if (!c || !tree || c->right != RIGHT_WRITE)
        return 0;
    u64 words = TEXT_WORDS - c->start;

    if (replaces(c) && words < span >> 32)
        span = (u32)span | words << 32;
    if (has_words(c, tree, span, c->start))
        c->pending |= GUARDED << lift % 4;
    return 0;
}

static long apply_lease(u32 index, struct both *both)
{
    struct check *c = both->c;
    u64 lease = c->leases + (u64)index * LEASE_WORDS;
    u64 path = word(both->tree, lease + LEASE_PATH), terms = word(both->tree, lease + LEASE_TERMS);
    u64 depth = (terms >> 32) + 1;
    u8 kind = terms, rights = terms >> 8;

    if (is_spent(c))
        return STOP;
    // A wide lease must not claim the base's files, nor reach into a private folder.
    if (depth < c->private || depth < c->base)
        return NEXT;
    if (kind == LEASE_GUARD) {
        apply_guard(c, both->tree, path, rights);
        return NEXT;
    }
    if (depth > c->depth + 1 || (kind == LEASE_PARENT && depth != c->depth + 1))
        return NEXT;
    if (kind == LEASE_PARENT && c->access != MAKE_FOLDER && c->access != LIST)
        return NEXT;
    if (!has_words(c, both->tree, path, c->start))
        return NEXT;
    if (kind >= LEASE_TARGET) {
        apply_target(c, both->tree, path, terms);
        return NEXT;
    }
    if (kind <= LEASE_NAMED && depth == c->depth + 1)
        c->pending |= EXACT;
    if (!(rights & c->right))
        return NEXT;
    c->pending |= kind == LEASE_CHECKOUT ? COVERED | CHECKOUT : COVERED;
    if (kind == LEASE_NAMED && depth >= c->guard)
        c->pending |= LIFTED;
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
    c->stamp = READ_ONCE(holder->stamp);
    if (!c->stamp)
        return NEXT;
    u64 leases = READ_ONCE(holder->leases);
    c->leases = (u32)leases;
    c->pending = 0;
    bpf_loop(leases >> 32, apply_lease, both, 0);
    if (READ_ONCE(holder->stamp) == c->stamp)
        c->leased |= c->pending;
    return NEXT;
}

__noinline int apply_leases(struct check *c, struct tree *tree)
{
    struct both both = {c, tree};

    if (!c || !tree)
        return 0;
    c->leased = 0;
    bpf_loop(READ_ONCE(tree->holders_used), apply_holder, &both, 0);
    return c->leased;
}

// Whether a guard, of the rules or of a lease, takes more than the leases can lift.
__noinline int stays_guarded(struct check *c)
{
    if (!c)
        return true;
    u64 lifted = c->leased & CHECKOUT ? LIFT_CHECKOUT : c->leased & EXACT ? LIFT_EXACT : 0;

    return (c->lift > lifted && !(c->leased & LIFTED)) || c->leased / GUARDED >> lifted > 1;
}

// The verdict on the object in `c`. Afterwards `private` says whether it is in a private folder.
static __always_inline int decide(struct check *c, struct tree *tree, u64 access)
{
    if (!find_path(c))
        return FORBIDDEN;
    c->access = access;
    c->right = access == READ   ? RIGHT_READ
               : access == LIST ? RIGHT_LIST
               : access == EXEC ? RIGHT_EXEC
                                : RIGHT_WRITE;
    apply_rules(c, tree);
    if (c->granted && !c->guard && c->right != RIGHT_WRITE)
        return c->denial;

    int leased = apply_leases(c, tree);
    if (stays_guarded(c))
        return FORBIDDEN;
    if (c->denial || c->granted || leased & COVERED)
        return c->denial;
    if (c->quiet || c->guard || !(leased & MADE))
        return NO_GRANT;
    c->claimed = leased & AT_NAME;
    return ALLOWED;
}
