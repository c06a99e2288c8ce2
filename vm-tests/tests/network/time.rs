//! A socket carries nothing outward once no running call grants its peer.

use std::net::{TcpStream, UdpSocket};

use mcpbox_testkit::json;

use crate::DOCS;
use crate::server::Server;

pub fn keep_alive(server: &mut Server) {
    let docs = server.lab.echo(&format!("{DOCS}:100"));
    server.quiet("docs", "dial pool docs.test:100; write pool one; read pool => one");
    server.quiet("another", "peer pool => *:100");
    server.quiet("docs", "write pool two; read pool => two");
    server.idle("write pool idle; read pool => ECONNRESET");
    assert_eq!(docs.finished(0).bytes, b"onetwo");
    server.expect_record("blocked", "send", "docs.test:100", json!({ "phase": "idle" }));

    server.quiet("docs", "dial pool docs.test:100");
    server.blocked("another", "write pool foreign; read pool => ECONNRESET");
    assert_eq!(docs.finished(1).bytes, b"");

    // Bytes that were written between calls do not leave with the next.
    server.quiet("docs", "dial pool docs.test:100");
    server.idle("write pool queued");
    server.call("docs", json!({}), "read pool => ECONNRESET");
    assert_eq!(docs.finished(2).bytes, b"");
}

pub fn last_bytes(server: &mut Server) {
    // An older kernel under load delivers on loopback later, which docs/policy/network.md lists as a limit.
    if crate::setup::expected("ABI").is_some_and(|abi| abi == "2") {
        return crate::setup::note("last_bytes is not tested on Linux 6.1");
    }
    let docs = server.lab.stream(&format!("{DOCS}:101"), |peer| peer.drain());
    let endings = ["close s", "", "close s", ""];
    for (index, ending) in endings.into_iter().cycle().take(12).enumerate() {
        server
            .quiet("docs", &format!("dial s docs.test:101; write s last; write s words; {ending}"));
        server.idle("close s");
        assert_eq!(docs.finished(index).bytes, b"lastwords");
    }
}

pub fn overlapping_calls(server: &mut Server) {
    let docs = server.lab.echo(&format!("{DOCS}:102"));
    let first = server.begin("docs", json!({}), "dial shared docs.test:102; wait first");
    server.session.reached("first");
    let script = "wait second; write shared still; read shared => still";
    let second = server.begin("docs", json!({}), script);
    server.session.reached("second");
    for (name, call) in [("first", first), ("second", second)] {
        server.session.release(name);
        server.end(call).ok();
    }
    server.idle("write shared late; read shared => ECONNRESET");
    assert_eq!(docs.finished(0).bytes, b"still");
}

pub fn other_sockets(server: &mut Server) {
    let udp = server.lab.datagrams(&format!("{DOCS}:103"), <[u8]>::to_vec);
    server.quiet("docs", "open u udp; connect u docs.test:103; write u one; read u => one");
    server.quiet("docs", "write u last");
    server.idle(&format!("sendto u {DOCS}:103 late => EACCES; write u late; read u => last|EOF"));
    assert_eq!(udp.texts(), ["one", "last"]);

    let path = format!("unix:{}/timed", server.world.mkdir("outside/granted").display());
    let unix = server.lab.stream(&path, |peer| peer.drain());
    server.quiet("local", &format!("dial x {path}; write x during"));
    server.idle("write x late => EPIPE");
    assert_eq!(unix.finished(0).bytes, b"during");

    let script = "open l tcp; bind l 127.0.0.1:7000; listen l; open u udp; bind u 127.0.0.1:7000;
        wait listening; accept l c; source u => 127.0.0.1:*; read u => during";
    let call = server.begin("serve", json!({}), script);
    server.session.reached("listening");
    let client = TcpStream::connect("127.0.0.1:7000").unwrap();
    let sender = UdpSocket::bind("127.0.0.1:0").unwrap();
    sender.send_to(b"during", "127.0.0.1:7000").unwrap();
    server.session.release("listening");
    server.end(call).ok();
    assert!(TcpStream::connect("127.0.0.1:7000").is_err());
    drop(client);
    let sender = sender.local_addr().unwrap();
    server.idle(&format!(
        "sendto u {sender} late => EACCES; listen l => *; read c => EOF; close c; close u"
    ));
    assert!(TcpStream::connect("127.0.0.1:7000").is_err(), "it listens again");
    server.idle("close l");
}
