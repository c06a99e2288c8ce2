// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Which tasks belong to which watch.
#pragma once
#include "kernel.h"

#define MAX_WATCHES 1024
#define MAX_TASKS 16384

// Written by the probes' owner alone, in src/slots.rs.
struct slot {
    u64 generation; // Of the watch that holds the slot, or 0.
};

// Shared with one watch's reader, who may be another user. src/watch.rs has the same layout.
struct control {
    u64 lost;
    u64 wake; // The reader wants a wake-up for the next event.
};

// Changing a map of maps waits for an RCU grace period, so the first watch's are outside them.
struct control_map {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(u32));
    __uint(value_size, sizeof(struct control));
} first_control SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
    __uint(max_entries, MAX_WATCHES);
    __type(key, u32);
    __array(values, struct control_map);
} controls SEC(".maps");

struct ticket {
    u64 slot;
    u64 generation;
};

struct tracked {
    struct ticket watch;
    s64 clock_offset; // Of the watcher's time namespace.
    u32 pid_level;    // Of the watcher's pid namespace.
    u32 pid, tid;
    bool recording;     // False until the first execve.
    bool exec_recorded; // The execve that is about to return has its event already.
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __uint(max_entries, MAX_WATCHES);
    __type(key, u32);
    __type(value, struct slot);
} slots SEC(".maps");

// The first process of each tree. User space names it by a pidfd, so a reused pid cannot match.
struct {
    __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, struct ticket);
} roots SEC(".maps");

// Keyed by the task's address, which, unlike its id, survives an exec from a second thread. Task
// storage would not do: a raw tracepoint can reach only the current task's, not a new child's.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, MAX_TASKS);
    __type(key, u64);
    __type(value, struct tracked);
} tasks SEC(".maps");

// NULL once the watch has been dropped.
static __always_inline struct slot *slot_of(const struct ticket *watch)
{
    u32 index = watch->slot;
    struct slot *slot = bpf_map_lookup_elem(&slots, &index);

    return slot && slot->generation == watch->generation ? slot : NULL;
}

static __always_inline struct control *control_of(const struct ticket *watch)
{
    u32 index = watch->slot, only = 0;

    if (!slot_of(watch))
        return NULL;
    if (!index)
        return bpf_map_lookup_elem(&first_control, &only);
    void *map = bpf_map_lookup_elem(&controls, &index);
    return map ? bpf_map_lookup_elem(map, &only) : NULL;
}

static __always_inline void count_loss(const struct ticket *watch)
{
    struct control *control = control_of(watch);

    if (control)
        __sync_fetch_and_add(&control->lost, 1);
}

static __always_inline void track(struct task_struct *task, struct tracked *state)
{
    u64 key = (u64)task;

    state->pid = id_at_level(BPF_CORE_READ(task, group_leader), state->pid_level);
    state->tid = id_at_level(task, state->pid_level);
    if (bpf_map_update_elem(&tasks, &key, state, BPF_ANY))
        count_loss(&state->watch);
}

static __always_inline void untrack(u64 task)
{
    // The look-up takes no lock, and nearly every task is a stranger.
    if (bpf_map_lookup_elem(&tasks, &task))
        bpf_map_delete_elem(&tasks, &task);
}

static __always_inline struct tracked *tracked_current(void)
{
    u64 key = bpf_get_current_task();

    return bpf_map_lookup_elem(&tasks, &key);
}

// Starts to track the current task if it is a new root. Called at each fork and exec.
__noinline int adopt_root(void)
{
    struct ticket *ticket = bpf_task_storage_get(&roots, current, NULL, 0);

    if (!ticket || !slot_of(ticket))
        return 0;

    // A root is the watcher's child, so its parent's namespaces are the watcher's.
    struct task_struct *watcher = current->real_parent;
    struct tracked state;

    __builtin_memset(&state, 0, sizeof(state));
    state.watch = *ticket;
    state.pid_level = watcher->thread_pid->level;
    state.clock_offset = clock_offset(watcher);
    ticket->generation = -1; // Spent.
    track((struct task_struct *)bpf_get_current_task(), &state);
    return 0;
}

// Runs in the parent, for threads too, before the child can run.
SEC("raw_tp/sched_process_fork")
int mcpbox_fork(struct bpf_raw_tracepoint_args *ctx)
{
    u64 child = ctx->args[1];

    adopt_root();
    struct tracked *parent = tracked_current();
    if (parent && slot_of(&parent->watch)) {
        struct tracked state = *parent;

        track((struct task_struct *)child, &state);
    } else {
        // Had an exit been missed, this stranger could have a tracked task's address.
        untrack(child);
    }
    return 0;
}

SEC("raw_tp/sched_process_exit")
int mcpbox_exit(struct bpf_raw_tracepoint_args *ctx)
{
    untrack(ctx->args[0]);
    return 0;
}
