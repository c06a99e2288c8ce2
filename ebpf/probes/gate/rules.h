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

// `guard` is the depth of the deepest guard, and `lift` what the firmest takes.
static __always_inline void guard(struct check *c, u64 depth, u64 lift)
{
    c->guard = depth;
    if (c->lift < lift)
        c->lift = lift;
}

static __always_inline bool replaces(struct check *c)
{
    return c->access >= WRITE && c->access <= PLACE;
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
    bpf_loop(children >> 32, try_child, &both, 0);
    return 0;
}

__noinline int apply_marks(struct check *c, u64 marks, u64 depth)
{
    if (!c)
        return 0;
#define HAS(mark) (marks >> 4 * (mark) & READ_ONCE(c->right))
    if (marks & IS_PRIVATE) {
        c->granted = c->base = c->guard = c->lift = c->quiet = c->denial = 0;
        c->private = depth;
    }
    if (HAS(MARK_GUARD_NAMED))
        guard(c, depth, LIFT_NAMED);
    else if (HAS(MARK_GUARD_CHECKOUT))
        guard(c, depth, LIFT_CHECKOUT);
    else if (HAS(MARK_GUARD_EXACT))
        guard(c, depth, LIFT_EXACT);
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
        c->guard = c->lift = 0;
#undef HAS
    return 0;
}

// Whether the path's current name ends in the `len` bytes at the word `name`, in any case.
__noinline int name_ends_in(struct check *c, struct tree *tree, u64 name, u64 len)
{
    struct both both = {c, tree};

    if (!c || !tree)
        return false;
    c->theirs = name;
    c->ours = c->at * 8 + c->name_len - len;
    c->differs = 0;
    c->any_case = true;
    bpf_loop(len, compare_byte, &both, 0);
    return !c->differs;
}

static long try_step(u32 index, struct both *both)
{
    struct check *c = both->c;
    u64 step = c->children + (u64)index * STEP_WORDS;
    u64 terms = word(both->tree, step + STEP_TERMS);
    u8 from = terms, to = terms >> 8, len = terms >> 16, is_suffix = terms >> 24;
    u8 reach = terms >> 32, lift = terms >> 40;

    if (is_spent(c))
        return STOP;
    if (!(c->states >> from % 64 & 1) || len > c->name_len || (len < c->name_len && !is_suffix))
        return NEXT;
    if (!name_ends_in(c, both->tree, word(both->tree, step + STEP_NAME), len))
        return NEXT;
    c->next_states |= 1ULL << to % 64;
    if (reach == REACH_TREE)
        guard(c, c->level, lift);
    else if (c->level == c->depth + 1 && (reach == REACH_FOLDER || c->access == PLACE) &&
             c->folder_lift < lift)
        c->folder_lift = lift;
    return NEXT;
}

// Moves the automaton on by the path's current name.
__noinline int take_steps(struct check *c, struct tree *tree, u64 depth)
{
    struct both both = {c, tree};

    if (!c || !tree)
        return 0;
    u64 steps = word(tree, STEPS);
    c->children = (u32)steps;
    c->level = depth;
    c->states = c->next_states | 1;
    c->next_states = 0;
    bpf_loop(steps >> 32, try_step, &both, 0);
    return 0;
}

static long descend(u32 index, struct both *both)
{
    struct check *c = both->c;
    u64 depth = (u64)index + 2;

    c->name_words = c->names[below(c->depth - 1 - index, MAX_STEPS)].words;
    c->name_len = c->names[below(c->depth - 1 - index, MAX_STEPS)].len;
    if (c->right == RIGHT_WRITE && !c->private)
        take_steps(c, both->tree, depth);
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

    c->granted = c->base = c->private = c->guard = c->lift = c->quiet = c->denial = 0;
    c->node = ROOT_NODE;
    c->at = c->start;
    c->next_states = c->folder_lift = 0;
    apply_marks(c, word(tree, ROOT_NODE + NODE_MARKS), 1);
    bpf_loop(c->depth, descend, &both, 0);
    if (!replaces(c))
        return;

    // Replacing or moving a folder on the way to a denied path would get round the denial.
    u64 marks = c->node == NO_NODE ? 0 : word(tree, c->node + NODE_MARKS);
    if (c->folder_lift && !c->private)
        guard(c, c->depth + 2, c->folder_lift);
    if (marks & HOLDS_DENIED)
        deny(c, DENIED);
    if (marks & HOLDS_FORBIDDEN || (c->access == PLACE && c->node != NO_NODE))
        deny(c, FORBIDDEN);
}
