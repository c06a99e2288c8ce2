// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Records of operations on files.
#pragma once
#include "syscalls.h"

// Adds what a syscall named by a descriptor and text, as its first or second path.
__noinline int add_name(struct scratch *s, const struct shape *shape, int second)
{
    if (!s || !shape)
        return 0;
    const struct name_args *name = second ? &shape->second : &shape->first;
    struct part *part = second ? &s->header.parts[1] : &s->header.parts[0];
    int fd = name->fd ? argument(s, name->fd) : AT_FDCWD;
    u64 text = argument(s, name->text);
    char first = 0;

    if (!name->text || (!text && shape->null_names_fd)) {
        add_base(s, part, path_of_fd(fd));
        return 0;
    }
    bool empty = !text || (!bpf_probe_read_user(&first, 1, (void *)text) && !first);
    add_base(s, part, start_of(fd, part->flags & PATH_IN_ROOT ? 0 : first));
    if (second || !empty || !(argument(s, shape->at_flags) & AT_EMPTY_PATH))
        add_rest(s, part, text, true);
    return 0;
}

__noinline int record_names(struct scratch *s, const struct shape *shape)
{
    if (!s || !shape)
        return 0;
    if (shape->nofollow || argument(s, shape->at_flags) & AT_SYMLINK_NOFOLLOW)
        s->header.flags |= RECORD_NOFOLLOW;
    add_name(s, shape, false);
    if (shape->second.text)
        add_name(s, shape, true);
    return submit(s);
}

__noinline int record_open(struct scratch *s, const struct shape *shape, long result)
{
    if (!s)
        return 0;
    struct file *file = result < 0 ? NULL : file_of(result);
    struct open_how how = {};

    switch (s->header.syscall) {
    case NR_OPEN:
        how.flags = s->args[1];
        break;
    case NR_CREAT:
        how.flags = O_CREAT | O_WRONLY | O_TRUNC;
        break;
    case NR_OPENAT:
        how.flags = s->args[2];
        break;
    default:
        bpf_probe_read_user(&how, sizeof(how), (void *)s->args[2]);
        // These flags are in memory, where another thread may have changed them since.
        if (file)
            how.flags = (how.flags & ~(O_ACCMODE | O_PATH)) |
                        (BPF_CORE_READ(file, f_flags) & (O_ACCMODE | O_PATH));
    }
    if (how.flags & O_PATH)
        return 0;
    s->header.open_flags = how.flags;

    if (file) {
        if (BPF_CORE_READ(file, f_mode) & FMODE_CREATED)
            s->header.flags |= RECORD_CREATED;
        if (file_type(file) == S_IFDIR)
            s->header.flags |= RECORD_DIRECTORY;
        add_base(s, &s->header.parts[0], __builtin_preserve_access_index(&file->f_path));
    } else {
        if (how.resolve & RESOLVE_IN_ROOT)
            s->header.parts[0].flags = PATH_IN_ROOT;
        add_name(s, shape, false);
    }
    return submit(s);
}

// By now the kernel has swapped a script's file for its interpreter's, and kept only its name.
static __always_inline void add_script(struct scratch *s, const char *name, bool from_fd)
{
    struct part *part = &s->header.parts[0];
    int fd = AT_FDCWD;
    char next = 0;

    if (!from_fd) {
        bpf_probe_read_kernel(&next, 1, name);
        add_base(s, part, start_of(fd, next));
        add_rest(s, part, (u64)name, false);
        return;
    }
    // The name is "/dev/fd/N" or "/dev/fd/N/rest", and N is still open for the interpreter.
    name += sizeof("/dev/fd/") - 1;
    fd = 0;
    for (int digits = 0; digits <= 10; digits++) {
        bpf_probe_read_kernel(&next, 1, name++);
        if (next < '0')
            break;
        fd = fd * 10 + next - '0';
    }
    add_base(s, part, path_of_fd(fd));
    if (next)
        add_rest(s, part, (u64)name, false);
}

static __always_inline void record_program(struct scratch *s, struct linux_binprm *program)
{
    const char *name = BPF_CORE_READ(program, filename);
    struct file *file = BPF_CORE_READ(program, file);
    bool from_fd = BPF_CORE_READ(program, fdpath);

    // The registers no longer tell the two syscalls apart.
    if (from_fd)
        s->header.syscall = NR_EXECVEAT;
    if (BPF_CORE_READ(program, interp) == name)
        add_base(s, &s->header.parts[0], __builtin_preserve_access_index(&file->f_path));
    else
        add_script(s, name, from_fd);
    submit(s);
}
