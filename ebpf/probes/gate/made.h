// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Remembers the objects that a tree made. Not their names: another program may take a free name.
#pragma once
#include "tree.h"

static __always_inline struct identity identify(struct member *member, struct inode *inode)
{
    return (struct identity){member->generation, BPF_CORE_READ(inode, i_ino),
                             BPF_CORE_READ(inode, i_sb, s_dev), BPF_CORE_READ(inode, i_generation)};
}

static __always_inline bool is_made(struct member *member, struct inode *inode)
{
    struct identity identity = identify(member, inode);
    void *objects = map_of(&made, member);

    return inode && objects && bpf_map_lookup_elem(objects, &identity);
}

static __always_inline void note_made(struct member *member, struct inode *inode)
{
    struct identity identity = identify(member, inode);
    void *objects = map_of(&made, member);
    u8 present = true;

    if (inode && objects)
        bpf_map_update_elem(objects, &identity, &present, BPF_ANY);
}
