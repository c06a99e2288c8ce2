// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Builds a record in scratch space and hands it to its watch's ring. src/decode.rs reads it.
#pragma once
#include "track.h"
#include "walk.h"

#define RING_SIZE (2 << 20)
#define SCRATCH_PER_CPU 4

enum kind {
    IGNORED,
    OPEN,
    CREATE,
    SYMLINK,
    TRUNCATE,
    DELETE,
    RENAME,
    LINK,
    METADATA,
    EXEC,
    CONNECT,
    SEND,
    BIND,
    LISTEN,
};

enum {
    RECORD_CREATED = 1 << 0,
    RECORD_DIRECTORY = 1 << 1,
    RECORD_NOFOLLOW = 1 << 2,
};

// A path or an address: `base_len` bytes of walked names, then `rest_len` of text or sockaddr.
struct part {
    u16 base_len, rest_len, flags;
};

struct header {
    u64 time_ns;
    u32 pid, tid;
    u32 open_flags;
    u16 syscall, error;
    u16 kind, flags;
    struct part parts[2];
};

struct scratch {
    u64 busy;
    struct ticket watch;
    u64 args[6];
    union address address, last_address;
    // What goes into the ring: the header, then the text's length and as much of it as is used.
    struct header header;
    struct text text;
};

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, SCRATCH_PER_CPU);
    __type(key, u32);
    __type(value, struct scratch);
} scratches SEC(".maps");

struct ring {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, RING_SIZE);
} first_ring SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
    __uint(max_entries, MAX_WATCHES);
    __type(key, u32);
    __array(values, struct {
        __uint(type, BPF_MAP_TYPE_RINGBUF);
        __uint(max_entries, RING_SIZE);
    });
} rings SEC(".maps");

// A probe stays on its CPU but may be preempted there, so it claims its scratch space. Returns
// its index, or -1.
__noinline int claim_scratch(void)
{
    for (u32 index = 0; index < SCRATCH_PER_CPU; index++) {
        u32 key = index;
        struct scratch *s = bpf_map_lookup_elem(&scratches, &key);

        if (s && !__sync_lock_test_and_set(&s->busy, 1))
            return index;
    }
    return -1;
}

// Pair with end_record().
static __always_inline struct scratch *begin_record(struct tracked *task, u16 kind, u16 syscall)
{
    if (!slot_of(&task->watch))
        return NULL;
    u32 index = claim_scratch();
    struct scratch *s = bpf_map_lookup_elem(&scratches, &index);

    if (!s) {
        count_loss(&task->watch);
        return NULL;
    }
    s->watch = task->watch;
    s->text.len = 0;
    s->header = (struct header){
        .time_ns = bpf_ktime_get_ns() + task->clock_offset,
        .pid = task->pid,
        .tid = task->tid,
        .syscall = syscall,
        .kind = kind,
    };
    return s;
}

static __always_inline void end_record(struct scratch *s)
{
    barrier();
    s->busy = 0;
}

__noinline int submit(struct scratch *s)
{
    if (!s)
        return 0;
    struct control *control = control_of(&s->watch);
    u32 index = s->watch.slot;
    void *ring = index ? bpf_map_lookup_elem(&rings, &index) : &first_ring;
    u64 len = s->text.len;

    if (!control || !ring)
        return 0;
    bool filling = bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA) >= RING_SIZE / 4;
    if (len > sizeof(s->text.bytes) ||
        bpf_ringbuf_output(ring, &s->header, sizeof(s->header) + sizeof(s->text.len) + len,
                           filling ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP))
        __sync_fetch_and_add(&control->lost, 1);

    // Read only after the record is in: a reader that asks for a wake-up and then finds the ring
    // empty is sure to be seen here. Discarding is the one way to wake it without a record.
    if (control->wake && __sync_lock_test_and_set(&control->wake, 0)) {
        void *nudge = bpf_ringbuf_reserve(ring, 8, 0);

        if (nudge)
            bpf_ringbuf_discard(nudge, BPF_RB_FORCE_WAKEUP);
    }
    return 0;
}

static __always_inline void add_base(struct scratch *s, struct part *part, struct path *path)
{
    u64 start = s->text.len;

    part->flags |= walk_path((u64)path, &s->text);
    part->base_len = s->text.len - start;
}

static __always_inline void add_rest(struct scratch *s, struct part *part, u64 string, bool user)
{
    long added = append_string(&s->text, string, PATH_MAX, user);

    part->flags |= PATH_HAS_REST;
    if (added <= 0) {
        part->flags |= PATH_REST_CUT;
        return;
    }
    s->text.len--;
    part->rest_len = added - 1;
    if (added == PATH_MAX) {
        char last = 0;

        if (user)
            bpf_probe_read_user(&last, 1, (void *)string + PATH_MAX - 1);
        if (last)
            part->flags |= PATH_REST_CUT;
    }
}

static __always_inline struct path *path_of_fd(int fd)
{
    struct file *file = file_of(fd);

    return file ? __builtin_preserve_access_index(&file->f_path) : NULL;
}

// Where the kernel starts to resolve text that begins with `first`.
static __always_inline struct path *start_of(int dirfd, char first)
{
    struct task_struct *task = (void *)bpf_get_current_task();

    if (first != '/' && dirfd != AT_FDCWD)
        return path_of_fd(dirfd);
    void *fs = BPF_CORE_READ(task, fs);
    return fs + (first == '/' ? bpf_core_field_offset(struct fs_struct, root)
                              : bpf_core_field_offset(struct fs_struct, pwd));
}
