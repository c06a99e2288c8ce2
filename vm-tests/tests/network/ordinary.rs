//! Granted TCP sockets behave as ever, whether the grant names an address or a host.

use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use libc::*;
use mcpbox_testkit::{json, wait_until};
use socket2::{Socket, Type};

use crate::server::Server;
use crate::setup::is_emulated;
use crate::{DIRECT, DOCS, LIFE};

/// What the server asks for, and the address behind it.
const WAYS: [(&str, &str); 2] = [(DIRECT, DIRECT), ("life.test", LIFE)];

/// A listener whose queue is full, so that it ignores further connections until it accepts.
pub fn slow_peer(server: &Server, at: &str) -> (Socket, TcpStream) {
    let listener = server.lab.bind(at, Type::STREAM);
    listener.listen(0).unwrap();
    let filler = TcpStream::connect(at).unwrap();
    (listener, filler)
}

pub fn connecting(server: &mut Server) {
    for (host, ip) in WAYS {
        let _quick = server.lab.echo(&format!("{ip}:400"));
        let script = format!("open s tcp; begin s {host}:400; finish s; write s hi; read s => hi");
        server.quiet("another", &script);

        server.quiet("another", &format!("dial s {host}:401 => ECONNREFUSED"));
        let script = format!("open s tcp; begin s {host}:401 => ok|ECONNREFUSED");
        if server.quiet("another", &script) == "ok" {
            server.quiet("another", "finish s => ECONNREFUSED");
        }

        let [accepting, failing] =
            [402, 403].map(|port| slow_peer(server, &format!("{ip}:{port}")));
        let script = format!(
            "open s tcp; begin s {host}:402; open f tcp; begin f {host}:403;
            writable s => false; writable f => false;
            peer s => ENOTCONN; connect s {host}:402 => EALREADY"
        );
        server.quiet("another", &script);
        drop(failing);
        accepting.0.accept().unwrap();
        accepting.0.accept().unwrap().0.write_all(b"finally").unwrap();
        let script =
            format!("finish s; peer s => {ip}:402; read s => finally; finish f => ECONNREFUSED");
        server.quiet("another", &script);
    }
}

pub fn conversations(server: &mut Server) {
    for (host, ip) in WAYS {
        let lab = server.lab;
        let greeter = lab.stream(&format!("{ip}:410"), |peer| {
            peer.write_all(b"banner")?;
            peer.socket.shutdown(Shutdown::Write)?;
            peer.drain()
        });
        let script = format!("dial s {host}:410; read-all s => banner; write s after; close s");
        server.quiet("another", &script);
        assert_eq!(greeter.finished(0).bytes, b"after");

        let listener = lab.stream(&format!("{ip}:411"), |peer| {
            peer.drain()?;
            peer.write_all(b"answer")
        });
        let script = format!("dial s {host}:411; write s ask; shutdown s; read-all s => answer");
        server.quiet("another", &script);
        server.quiet("another", &format!("dial s {host}:411; abort s; close s"));
        assert_eq!([0, 1].map(|index| listener.finished(index).was_reset), [false, true]);

        let _rude = lab.stream(&format!("{ip}:412"), |peer| {
            peer.read_exact(&mut [0])?;
            peer.socket.set_linger(Some(Duration::ZERO))
        });
        server.quiet("another", &format!("dial s {host}:412; write s x; read s => ECONNRESET"));
    }
}

pub fn options(server: &mut Server) {
    for (host, ip) in WAYS {
        let _peer = server.lab.echo(&format!("{ip}:420"));
        let script = format!(
            "open s tcp; peer s => ENOTCONN; set s {IPPROTO_TCP} {TCP_NODELAY} 1;
            connect s {host}:420; connect s {host}:420 => EISCONN;
            get s {IPPROTO_TCP} {TCP_NODELAY} => 1; get s {SOL_SOCKET} {SO_TYPE} => {SOCK_STREAM};
            set s {SOL_SOCKET} {SO_KEEPALIVE} 1; get s {SOL_SOCKET} {SO_KEEPALIVE} => 1;
            set s {IPPROTO_IP} {IP_TOS} 16; get s {IPPROTO_IP} {IP_TOS} => 16;
            get s {SOL_SOCKET} {SO_ERROR} => 0; peer s => {ip}:420; local-ip s => {ip};
            dup s copy; close s; peer copy => {ip}:420; write copy hi; read copy => hi; close copy;
            dial s [::ffff:{ip}]:420; peer s => [::ffff:{ip}]:420; write s hi; read s => hi"
        );
        server.quiet("another", &script);

        let _teller = server.lab.stream(&format!("{ip}:421"), |peer| {
            let from = peer.socket.peer_addr()?.as_socket().unwrap();
            peer.write_all(from.ip().to_string().as_bytes())
        });
        let script = format!("open s tcp; bind s {DOCS}:0; connect s {host}:421; read s => {DOCS}");
        server.quiet("another", &script);
    }
}

pub fn load(server: &mut Server) {
    let (bytes, crowd, rounds) =
        if is_emulated() { (1 << 20, 50, 100) } else { (8 << 20, 500, 1000) };
    let descriptors = format!("/proc/{}/fd", server.session.pid());
    let open = || fs::read_dir(&descriptors).unwrap().count();
    let before = open();
    let numbers: Vec<_> = (0..bytes / 4).flat_map(u32::to_be_bytes).collect();
    for (host, ip) in WAYS {
        let peer = server.lab.echo(&format!("{ip}:430"));
        server.quiet("another", &format!("dial s {host}:430; transfer s {bytes}; close s"));
        assert!(peer.finished(0).bytes == numbers, "other bytes arrived");
        let script = format!("crowd {host}:430 {crowd}; churn {host}:430 {rounds}");
        server.call("another", json!({}), &script).ok();
        assert_eq!(peer.count(), 1 + crowd + rounds);
    }
    // Closed sockets are swept up as new ones are made.
    wait_until("mcpbox has closed what the server has", || {
        server.quiet("another", "churn life.test:430 4");
        open() < before + 100
    });
}
