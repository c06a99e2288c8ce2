//! Unix sockets, and listening.

use std::net::TcpStream;
use std::os::unix::fs::symlink;

use mcpbox_testkit::json;

use crate::DIRECT;
use crate::server::{Server, visit};

pub fn unix_sockets(server: &mut Server) {
    let (lab, folder) = (server.lab, server.world.mkdir("outside/granted"));
    server.setup.give_to_server(server.world, &folder);
    let path = |name: &str| format!("unix:{}/{name}", server.world.outside.display());
    for (granted, other) in
        [(path("granted/stream"), path("bus")), ("unix:@granted".into(), "unix:@granted2".into())]
    {
        let (reached, denied) = (lab.echo(&granted), lab.echo(&other));
        server.quiet("local", &visit(&granted));
        assert!(server.blocked("local", &format!("dial s {other} => EACCES")).contains(&other));
        server.blocked("another", &format!("dial s {granted} => EACCES"));
        assert_eq!([reached.count(), denied.count()], [1, 0]);
        server.expect_record("allowed", "connect", &granted, json!({ "tool": "local" }));
    }
    symlink("../bus", folder.join("link")).unwrap();
    for way in ["granted/link", "granted/../bus"] {
        server.blocked("local", &format!("dial s {} => EACCES", path(way)));
    }
    server.blocked("every_socket", "dial s unix:@granted2 => EACCES");

    let (granted, other) = (path("granted/datagrams"), path("journal"));
    let [reached, denied, hidden] =
        [&*granted, &other, "unix:@journal"].map(|at| lab.datagrams(at, |_| Vec::new()));
    let script =
        format!("open d unixgram; sendto d {granted} to; connect d {granted}; write d plain");
    server.quiet("local", &script);
    for to in [&*other, "unix:@journal"] {
        let script = format!(
            "sendto d {to} x => EACCES; sendmsg d {to} x => EACCES; connect d {to} => EACCES;
            pair a b; sendto a {to} x => *; sendmsg a {to} x => *; connect a {to} => EISCONN"
        );
        server.blocked("local", &script);
    }
    server.quiet("another", "pair a b; write a one; write a two; read b => one; read b => two");
    assert_eq!(reached.texts(), ["to", "plain"]);
    assert_eq!([denied.count(), hidden.count()], [0, 0]);
}

/// Listens in the server's own temporary folder, checks that it works, and returns the address.
fn listen_privately(server: &mut Server) -> String {
    let environment = server.session.call("env", json!({}));
    let at = format!("unix:{}/own", environment.value()["TMPDIR"].as_str().unwrap());
    server.idle(&format!(
        "open own unix; bind own {at}; listen own; dial s {at}; accept own c; write s hi; read c => hi;
        peer s => {at}; open d unixgram; bind d {at}.d; open e unixgram; bind e {at}.e;
        sendto e {at}.d hi; read d => hi"
    ));
    at
}

pub fn private_sockets(server: &mut Server, mut sibling: Server) {
    listen_privately(server);
    let theirs = listen_privately(&mut sibling);
    server.blocked("every_socket", &format!("dial s {theirs} => EACCES"));
    sibling.idle("nonblocking own; accept own c => EAGAIN");
    sibling.session.finish();
}

pub fn listening(server: &mut Server) {
    let script = "open l tcp; bind l 127.0.0.1:0; listen l; local-ip l => 127.0.0.1;
        open l unix; bind l unix:@served; listen l";
    server.quiet("serve", script);
    for script in [
        "open l tcp; bind l 0.0.0.0:7000 => EACCES",
        "open l tcp; bind l 127.0.0.1:7001 => EACCES",
        "open l udp; bind l 127.0.0.1:7001 => EACCES",
        "open l tcp; listen l => EACCES",
        "open l tcp6; bind l [::]:0; listen l => EACCES",
        "open l unix; bind l unix:@unserved => EACCES",
    ] {
        server.blocked("serve", script);
    }
    server.blocked("another", "open l tcp; bind l 127.0.0.1:0; listen l => EACCES");
    let at = server.quiet("another", "local l => 127.0.0.1:*");
    assert!(TcpStream::connect(at).is_err());
    let fix = json!({ "fix": "[[grants]]\nlisten = [\"127.0.0.1:7001\"]" });
    server.expect_record("blocked", "listen", "127.0.0.1:7001", fix);

    // A socket that has no port yet can be bound again.
    let (level, no_port) = (libc::IPPROTO_IP, libc::IP_BIND_ADDRESS_NO_PORT);
    let script = format!(
        "open l tcp; set l {level} {no_port} 1; bind l 127.0.0.1:0; bind l {DIRECT}:0;
        listen l => EACCES"
    );
    server.blocked("serve", &script);

    // A client may choose its own address.
    let peer = server.lab.echo(&format!("{DIRECT}:300"));
    server.quiet("another", &format!("open s tcp; bind s {DIRECT}:0; connect s {DIRECT}:300"));
    assert_eq!(peer.count(), 1);
}
