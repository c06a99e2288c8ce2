// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Applies the rules that hold for a tree's whole life to one path.
#pragma once
#include "path.h"

enum access { READ, LIST, EXEC, WRITE, MOVE, PLACE, MAKE_FOLDER, REMOVE, METADATA };

// From the mildest. Audit mode refuses only the last.
enum verdict { ALLOWED, NO_GRANT, DENIED, FORBIDDEN };

#define NO_NODE (~0ULL)

static __always_inline void deny(struct check *c, u64 verdict)
{
    if (c->denial < verdict)
        c->denial = verdict;
}

static long try_child(u32 index, struct both *both)
{
    struct check *c = both->c;
    u64 child = c->children + (u64)index * NODE_WORDS;
    u64 name = word(both->tree, child + NODE_NAME);

    if (is_spent(c))
        return STOP;
    if (name >> 32 != c->name_words || !has_words(c, both->tree, name, c->at))
        return NEXT;
    c->found = child;
    return STOP;
}

// Sets `found` to the child that has the path's current name.
__noinline int find_child(struct check *c, struct tree *tree, u64 node)
{
    struct both both = {c, tree};

    if (!c || !tree)
        return 0;
    u64 children = node == NO_NODE ? 0 : word(tree, node + NODE_CHILDREN);
    c->children = (u32)children;
    c->found = NO_NODE;
    c->any_case = node == RESERVED_NODE;
    bpf_loop(children >> 32, try_child, &both, 0);
    c->any_case = false;
    return 0;
}

__noinline int apply_marks(struct check *c, u64 marks, u64 depth)
{
    if (!c)
        return 0;
#define HAS(mark) (marks >> 4 * (mark) & READ_ONCE(c->right))
    if (marks & IS_PRIVATE) {
        c->granted = c->base = c->guard = c->quiet = c->denial = 0;
        c->private = depth;
    }
    if (HAS(MARK_GUARD))
        c->guard = depth;
    if (HAS(MARK_DENY))
        deny(c, DENIED);
    if (HAS(MARK_FORBID))
        deny(c, FORBIDDEN);
    c->quiet |= HAS(MARK_QUIET);
    u64 base = HAS(MARK_PRIVATE);
    // A device may be written to, but not changed or replaced.
    if (c->access <= WRITE)
        base |= HAS(MARK_BASE);
    if (depth == c->depth + 1) {
        c->quiet |= HAS(MARK_QUIET_HERE);
        base |= HAS(MARK_BASE_HERE);
    }
    if (base)
        c->granted = c->base = depth;
    if (HAS(MARK_GRANT) | HAS(MARK_NAMED)) {
        c->granted = depth;
        c->base = 0;
    }
    if (HAS(MARK_NAMED))
        c->guard = 0;
#undef HAS
    return 0;
}

__noinline int apply_reserved(struct check *c, struct tree *tree, u64 depth)
{
    if (!c || !tree)
        return 0;
    find_child(c, tree, RESERVED_NODE);
    u64 marks = c->found == NO_NODE ? 0 : word(tree, c->found + NODE_MARKS);
    u64 next = marks >> 32;

    if ((u32)marks & c->state && !c->private)
        c->guard = depth;
    if (!(c->state & AFTER_REPOSITORY))
        next &= ~IN_NEST;
    c->state = (c->state & (ANYWHERE | IN_REPOSITORY | IN_NEST)) | next;
    return 0;
}

static long descend(u32 index, struct both *both)
{
    struct check *c = both->c;
    u64 depth = (u64)index + 2;

    c->name_words = c->names[below(c->depth - 1 - index, MAX_STEPS)].words;
    if (c->right == RIGHT_WRITE)
        apply_reserved(c, both->tree, depth);
    find_child(c, both->tree, c->node);
    c->node = c->found;
    if (c->node != NO_NODE)
        apply_marks(c, word(both->tree, c->node + NODE_MARKS), depth);
    c->at += c->name_words;
    return NEXT;
}

static __always_inline void apply_rules(struct check *c, struct tree *tree)
{
    struct both both = {c, tree};

    c->granted = c->base = c->private = c->guard = c->quiet = c->denial = 0;
    c->node = ROOT_NODE;
    c->at = c->start;
    c->state = ANYWHERE;
    apply_marks(c, word(tree, ROOT_NODE + NODE_MARKS), 1);
    bpf_loop(c->depth, descend, &both, 0);
    if (c->access < WRITE || c->access > PLACE)
        return;

    // Replacing or moving a folder on the way to a denied path would get round the denial.
    u64 marks = c->node == NO_NODE ? 0 : word(tree, c->node + NODE_MARKS);
    u64 leads_on = c->access == PLACE ? AFTER_FOLDER | IN_REPOSITORY : AFTER_FOLDER;
    if (marks & HOLDS_DENIED)
        deny(c, DENIED);
    if (marks & HOLDS_FORBIDDEN || (c->state & leads_on && !c->private) ||
        (c->access == PLACE && c->node != NO_NODE))
        deny(c, FORBIDDEN);
}
