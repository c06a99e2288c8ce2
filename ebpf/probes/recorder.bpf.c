// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The recorder: turns the finished syscalls of tracked tasks into records.
#include "files.h"
#include "sockets.h"

// The kernel lets only GPL-compatible programs read its memory.
char LICENSE[] SEC("license") = "Dual MIT/GPL";

// Not inlined, since the registers take much of a program's stack.
static __noinline void read_arguments(struct scratch *s, struct syscall_regs *saved)
{
    struct syscall_regs regs;

    bpf_probe_read_kernel(&regs, sizeof(regs), saved);
    u64 args[] = ARGUMENTS(regs);
    __builtin_memcpy(s->args, args, sizeof(args));
}

// Runs for every syscall on the host, so the cheapest reasons to leave come first.
SEC("raw_tp/sys_exit")
int mcpbox_syscall(struct bpf_raw_tracepoint_args *ctx)
{
    struct syscall_regs *regs = (void *)ctx->args[0];
    long result = ctx->args[1];
    u32 lower_half;

    // The kernel ignores the rest of the register.
    bpf_probe_read_kernel(&lower_half, sizeof(lower_half), &regs->NUMBER);
    u64 number = lower_half;
    barrier_var(number);
    if (number >= NR_LIMIT)
        return 0;
    const struct shape *shape = &shapes[number];
    u8 kind = shape->kind;
    if (kind == IGNORED)
        return 0;

    if (kind == EXEC)
        adopt_root();
    struct tracked *task = tracked_current();
    if (!task || IS_32_BIT(current))
        return 0;
    if (kind == EXEC) {
        task->recording = true;
        if (task->exec_recorded) {
            task->exec_recorded = false;
            return 0;
        }
    }
    if (!task->recording || (result <= -ERESTARTSYS && result >= -ERESTART_RESTARTBLOCK))
        return 0;

    struct scratch *s = begin_record(task, kind, number);
    if (!s)
        return 0;
    s->header.error = result < 0 ? -result : 0;
    read_arguments(s, regs);
    // A copy, because the verifier wants a function's pointers to be writable.
    struct shape copy = *shape;
    if (kind == OPEN)
        record_open(s, &copy, result);
    else if (kind == CONNECT || kind == BIND)
        record_address(s, s->args[1], (u32)s->args[2]);
    else if (kind == SEND)
        record_send(s, result);
    else if (kind == LISTEN)
        record_listen(s);
    else
        record_names(s, &copy);
    end_record(s);
    return 0;
}

// A successful exec is recorded here: when its syscall returns, the arguments are gone.
SEC("raw_tp/sched_process_exec")
int mcpbox_exec(struct bpf_raw_tracepoint_args *ctx)
{
    adopt_root();
    struct tracked *task = tracked_current();
    if (!task)
        return 0;
    task->recording = true;
    task->exec_recorded = true;
    task->tid = task->pid; // Whichever thread it was, it now leads the process.

    struct scratch *s = begin_record(task, EXEC, NR_EXECVE);
    if (!s)
        return 0;
    record_program(s, (struct linux_binprm *)ctx->args[2]);
    end_record(s);
    return 0;
}
