// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Records of operations on sockets.
#pragma once
#include "syscalls.h"

// sendmmsg takes at most 1024 messages. Two nested loops verify faster than one long one.
#define MESSAGE_BATCH 32

static __always_inline struct sock *sock_of(int fd)
{
    struct file *file = file_of(fd);

    if (!file || file_type(file) != S_IFSOCK)
        return NULL;
    struct socket *socket = BPF_CORE_READ(file, private_data);
    return BPF_CORE_READ(socket, sk);
}

static __always_inline void clear(union address *address)
{
    __builtin_memset(address, 0, sizeof(*address));
}

static __always_inline u64 address_len(u64 len)
{
    // Keeps the compiler from testing a copy, which older verifiers do not link to the original.
    barrier_var(len);
    return len < sizeof(union address) ? len : sizeof(union address);
}

// Submits the first `len` bytes of `s->address`, after any base that was added.
__noinline int submit_address(struct scratch *s, u64 len)
{
    if (!s || s->address.family == AF_NETLINK)
        return 0;
    u64 at = s->text.len;

    if (at > TEXT_MAX)
        return 0;
    bpf_probe_read_kernel(s->text.bytes + at, sizeof(s->address), &s->address);
    s->header.parts[0].rest_len = len;
    s->text.len = at + len;
    return submit(s);
}

// Records the sockaddr that a syscall was given, unless it is `s->last_address` again.
__noinline int record_address(struct scratch *s, u64 pointer, u64 len)
{
    if (!s)
        return 0;
    if (s->header.kind == SEND && (!pointer || !len))
        return 0;
    len = address_len(len);
    clear(&s->address);
    bpf_probe_read_user(&s->address, len, (void *)pointer);

    u64 difference = 0;
    for (int word = 0; word < sizeof(s->address) / 8; word++)
        difference |= s->address.words[word] ^ s->last_address.words[word];
    if (!difference && s->header.parts[0].rest_len == len && len)
        return 0;
    s->last_address = s->address;

    s->text.len = 0;
    s->header.parts[0] = (struct part){};
    if (s->address.family == AF_UNIX && s->address.local.path[0]) {
        s->header.parts[0].flags = PATH_HAS_REST;
        add_base(s, &s->header.parts[0], start_of(AT_FDCWD, s->address.local.path[0]));
    } else if (s->address.family == AF_UNSPEC && s->header.kind != CONNECT) {
        // An IPv4 socket takes such an address as one of its own.
        struct sock *sock = sock_of(s->args[0]);

        if (BPF_CORE_READ(sock, __sk_common.skc_family) == AF_INET)
            s->address.family = AF_INET;
    }
    return submit_address(s, len);
}

__noinline int record_message(struct scratch *s, u64 message)
{
    struct message_name name = {};

    bpf_probe_read_user(&name, sizeof(name), (void *)message);
    return record_address(s, name.address, name.len);
}

__noinline int record_batch(struct scratch *s, u64 messages, long count)
{
#pragma nounroll
    for (long at = 0; at < MESSAGE_BATCH && at < count; at++)
        record_message(s, messages + at * MMSGHDR_SIZE);
    return 0;
}

__noinline int record_send(struct scratch *s, long result)
{
    if (!s)
        return 0;
    if (s->header.syscall == NR_SENDTO)
        return record_address(s, s->args[4], (u32)s->args[5]);
    if (s->header.syscall == NR_SENDMSG)
        return record_message(s, s->args[1]);

    // sendmmsg returns how many messages went. An error is the first message's.
    long count = result < 0 ? (u32)s->args[2] != 0 : result;
#pragma nounroll
    for (long at = 0; at < MESSAGE_BATCH * MESSAGE_BATCH && at < count; at += MESSAGE_BATCH)
        record_batch(s, s->args[1] + at * MMSGHDR_SIZE, count - at);
    return 0;
}

// Returns the address's length.
static __always_inline u64 read_unix_address(struct scratch *s, struct unix_sock *sock)
{
    struct unix_address *bound = BPF_CORE_READ(sock, addr);
    u64 len = (u32)BPF_CORE_READ(bound, len);

    if (BPF_CORE_READ(sock, path.dentry)) {
        add_base(s, &s->header.parts[0], __builtin_preserve_access_index(&sock->path));
    } else if (len) {
        len = address_len(len);
        bpf_probe_read_kernel(&s->address, len, (void *)bound + bpf_core_field_offset(bound->name));
        return len;
    }
    return sizeof(s->address.family);
}

__noinline int record_listen(struct scratch *s)
{
    if (!s)
        return 0;
    struct sock *sock = sock_of(s->args[0]);
    u16 family = BPF_CORE_READ(sock, __sk_common.skc_family);
    __be16 port = __builtin_bswap16(BPF_CORE_READ(sock, __sk_common.skc_num));
    u64 len = sizeof(family);

    clear(&s->address);
    s->address.family = family;
    if (family == AF_INET) {
        s->address.inet.port = port;
        s->address.inet.host = BPF_CORE_READ(sock, __sk_common.skc_rcv_saddr);
        len = sizeof(s->address.inet);
    } else if (family == AF_INET6 && bpf_core_field_exists(struct sock_common, skc_v6_rcv_saddr)) {
        s->address.inet6.port = port;
        BPF_CORE_READ_INTO(&s->address.inet6.host, sock, __sk_common.skc_v6_rcv_saddr);
        len = sizeof(s->address.inet6);
    } else if (family == AF_UNIX && bpf_core_type_exists(struct unix_sock)) {
        len = read_unix_address(s, (struct unix_sock *)sock);
    }
    return submit_address(s, len);
}
