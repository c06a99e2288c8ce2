// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Tells user space which object was refused. The recorder sees only a failed syscall's text, which
// may lead through a descriptor that is closed by the time it is read. src/gate/refusals.rs reads it.
#pragma once
#include "path.h"

FOR_EACH_TREE(refusals,
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 256 << 10);
);

enum { REPORT_GENERATION, REPORT_TIME, REPORT_THREAD, REPORT_HAS_PATH, REPORT_WORDS };

// A full ring loses the report, and never the refusal.
__noinline int report(struct check *c)
{
    if (!c)
        return 0;
    void *ring = map_of(&refusals, &c->member);
    if (!ring)
        return 0;
    struct task_struct *task = (void *)bpf_get_current_task();
    bool has_path = c->end == WALK_DONE;
    // The longest path leaves room in front of it.
    u64 start = (has_path ? c->start : TEXT_WORDS) - REPORT_WORDS;
    u64 *words = &c->text[below(start, TEXT_WORDS)];

    words[REPORT_GENERATION] = c->member.generation;
    words[REPORT_TIME] = bpf_ktime_get_ns() + clock_offset(task);
    words[REPORT_THREAD] = id_at_level(task, BPF_CORE_READ(task, thread_pid, level));
    words[REPORT_HAS_PATH] = has_path;
    bpf_ringbuf_output(ring, words, below(TEXT_WORDS - start, TEXT_WORDS) * 8, BPF_RB_NO_WAKEUP);
    return 0;
}
