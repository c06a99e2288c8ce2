//! UDP, the protocols that are refused, and threads that change a call's meaning under way.

use libc::*;
use mcpbox_testkit::json;

use crate::server::Server;
use crate::setup::{is_emulated, note};
use crate::{DIRECT, DOCS, OTHER};

pub fn every_way_to_send(server: &mut Server) {
    let [granted, other] = [DOCS, OTHER].map(|ip| format!("{ip}:200"));
    let [docs, denied] = [&granted, &other].map(|at| server.lab.datagrams(at, <[u8]>::to_vec));
    let calls = ["sendto", "sendmsg", "sendmmsg"];
    for call in calls {
        server
            .quiet("docs", &format!("open u udp; {call} u docs.test:200 {call}; read u => {call}"));
        let script =
            format!("{call} u {other} x => EACCES; dup u copy; {call} copy {other} x => EACCES");
        server.blocked("docs", &script);
        server.blocked("another", &format!("{call} u {granted} x => EACCES"));
    }
    server.call("docs", json!({}), &format!("sendmsg u {other} x {MSG_EOR} => *"));
    server.blocked("docs", &format!("open u udp6; sendto u [::ffff:{OTHER}]:200 x => EACCES"));
    server.blocked("docs", "open u udp; connect u 192.0.2.53:200 => EACCES");

    // A look-up has returned this address, so connecting is taken for a route probe.
    server.quiet("public", &format!("resolve other.test => {OTHER}"));
    server.blocked("docs", &format!("open u udp; connect u {other}; write u x; read u => EOF"));

    // The address of a message that the broker does not see is ignored.
    let script = format!("open u udp; connect u {granted}; sendmsg u {other} eor {MSG_EOR}");
    server.quiet(
        "docs",
        &format!("{script}; read u => eor; dup u copy; write copy dup; read u => dup"),
    );
    // A write goes where the socket was connected when it was made.
    let switch = format!("connect u {granted}; write u first; connect u {other};");
    server.quiet("docs", &format!("open u udp; {}", switch.repeat(20)));
    assert_eq!(denied.texts(), [""; 0]);
    assert_eq!(docs.texts(), [&calls[..], &["eor", "dup"], &["first"; 20]].concat());
    server.expect_record("blocked", "send", &other, json!({ "resolved_from": "other.test" }));
}

pub fn ordinary_use(server: &mut Server) {
    let at = format!("{DIRECT}:201");
    let _echoes = [&*at, "[2001:db8::40]:201"].map(|at| server.lab.datagrams(at, <[u8]>::to_vec));
    server.quiet(
        "another",
        &format!(
            "open u udp; get u {SOL_SOCKET} {SO_TYPE} => {SOCK_DGRAM};
            get u {SOL_SOCKET} {SO_DOMAIN} => {AF_INET};
            set u {IPPROTO_IP} {IP_TTL} 9; get u {IPPROTO_IP} {IP_TTL} => 9;
            bind u 0.0.0.0:0; peer u => ENOTCONN;
            sendto u {at} one; sendto u {at} two; source u => {at}; read u => one; read u => two;
            connect u {at}; peer u => {at}; local-ip u => {DIRECT};
            nonblocking u; read u => EAGAIN"
        ),
    );
    // This is how glibc finds its source address for each address of a name.
    server.quiet(
        "public",
        &format!(
            "open u udp6; connect u [2001:db8::40]:201; local-ip u => 2001:db8::*; disconnect u;
            peer u => ENOTCONN; connect u {at}; local-ip u => ::ffff:{DIRECT};
            write u mixed; read u => mixed"
        ),
    );
}

pub fn other_protocols(server: &mut Server) {
    let at = format!("{OTHER}:202");
    let denied = server.lab.echo(&at);
    let mut script = format!(
        "socket {AF_INET} {SOCK_STREAM} {IPPROTO_TCP}; socket {AF_NETLINK} {SOCK_RAW} {NETLINK_ROUTE};
        socket {AF_PACKET} {SOCK_RAW} 0 => EAFNOSUPPORT; socket {AF_VSOCK} {SOCK_STREAM} 0 => EAFNOSUPPORT;
        open s tcp; set s {IPPROTO_TCP} {TCP_FASTOPEN_CONNECT} 1 => EOPNOTSUPP;
        set s {IPPROTO_IP} {IP_OPTIONS} 0 => EPERM;"
    );
    const IPPROTO_SMC: i32 = 256;
    for family in [AF_INET, AF_INET6] {
        for (kind, protocol) in [
            (SOCK_STREAM, IPPROTO_MPTCP),
            (SOCK_STREAM, IPPROTO_SCTP),
            (SOCK_SEQPACKET, 0),
            (SOCK_STREAM, IPPROTO_SMC),
            (SOCK_DGRAM, IPPROTO_ICMP),
            (SOCK_DGRAM, IPPROTO_UDPLITE),
            (SOCK_RAW, IPPROTO_RAW),
        ] {
            script += &format!("socket {family} {kind} {protocol} => EPROTONOSUPPORT;");
        }
    }
    for call in ["sendto", "sendmsg", "sendmmsg"] {
        script += &format!("{call} s {at} x {MSG_FASTOPEN} => EOPNOTSUPP;");
    }
    server.quiet("docs", &script);
    assert_eq!(denied.count(), 0);
}

pub fn races(server: &mut Server) {
    let count = if is_emulated() { 60 } else { 300 };
    let [granted, forbidden] = [DIRECT, OTHER].map(|ip| format!("{ip}:203"));
    let mocks = |at| [server.lab.stream(at, |_| Ok(())), server.lab.datagrams(at, |_| Vec::new())];
    let (reached, denied) = (mocks(&granted), mocks(&forbidden));
    let arrivals = || reached.iter().map(|mock| mock.count()).sum::<usize>();
    server.quiet("public", &format!("resolve other.test => {OTHER}"));
    for way in
        ["connect-address", "connect-descriptor", "sendmsg-address", "sendmsg-descriptor", "peer"]
    {
        // The race is run until it has also gone the allowed way.
        let before = arrivals();
        mcpbox_testkit::wait_until(way, || {
            server.call("another", json!({}), &format!("race {way} {granted} {forbidden} {count}"));
            arrivals() > before
        });
        assert_eq!(denied.each_ref().map(|mock| mock.count()), [0, 0], "{way}");
    }
    note(&format!(
        "{:?}: socket races reached {} granted peers and no other",
        server.setup,
        arrivals()
    ));
}
