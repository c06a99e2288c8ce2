//! A network of a test's own, with a name server and mock peers.
//!
//! It has only loopback and no route, so nothing can be sent to an address that the test did not
//! create. mcpbox counts the documentation ranges, such as 192.0.2.0/24, as public.

mod mock;
mod names;
mod namespace;
mod web;

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::{panic, thread};

use socket2::{SockAddr, Socket, Type};

use crate::{User, did_not_run};
pub use mock::{Mock, Peer, Visit};
use names::Zone;

/// The name server in the lab's `/etc/resolv.conf`.
pub const NAME_SERVER: &str = "192.0.2.53:53";
pub const SEARCH_DOMAIN: &str = "search.test";
pub const HOST_NAME: &str = "workstation";

/// Runs `test`, and all that it starts, in a new lab.
pub fn run(test: impl FnOnce(&Lab) + Send) {
    if User::current() != User::Root {
        return did_not_run("a network lab needs root");
    }
    // Namespaces belong to a thread, and the test runner may reuse this one.
    let name = thread::current().name().unwrap_or("a test").to_owned();
    thread::scope(|scope| {
        let inside = thread::Builder::new().name(name).spawn_scoped(scope, || test(&Lab::enter()));
        inside.expect("a thread starts").join().unwrap_or_else(|e| panic::resume_unwind(e));
    });
}

/// An address is `IP:PORT`, `unix:PATH` or `unix:@ABSTRACT`. The lab takes on each IP address that
/// it is given.
pub struct Lab {
    zone: Zone,
}

impl Lab {
    fn enter() -> Self {
        let server: SocketAddr = NAME_SERVER.parse().expect("it is an address");
        namespace::enter(&[
            ("resolv.conf", &format!("nameserver {}\nsearch {SEARCH_DOMAIN}\n", server.ip())),
            ("hosts", "127.0.0.1 localhost\n::1 localhost\n"),
            ("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n"),
        ]);
        let lab = Self { zone: Zone::default() };
        // Resolvers ask only for the families that the host has an address in.
        lab.own("192.0.2.53/32");
        lab.own("2001:db8::53/128");
        lab.zone.serve(&lab);
        lab
    }

    /// Gives the lab's host an address of its own, such as `198.51.100.5/24`.
    pub fn own(&self, network: &str) {
        namespace::own(network);
    }

    /// Makes an IP address reachable, as a distant host's.
    pub fn hold(&self, address: &str) -> IpAddr {
        let address: IpAddr = address.parse().expect("it is an IP address");
        namespace::hold(address.to_canonical());
        address
    }

    /// Makes the name server answer for `name` with these IP addresses.
    pub fn name(&self, name: &str, addresses: &[&str]) {
        for address in addresses {
            self.zone.add_address(name, self.hold(address));
        }
    }

    /// Adds a TXT record, of at most 255 bytes.
    pub fn text_record(&self, name: &str, text: &str) {
        self.zone.add_text(name, text);
    }

    /// Adds a line to `/etc/hosts`.
    pub fn list_in_hosts(&self, name: &str, address: &str) {
        let line = format!("{} {name}\n", self.hold(address));
        let known = fs::read_to_string("/etc/hosts").expect("the lab has the file");
        fs::write("/etc/hosts", known + &line).expect("the file is the lab's");
    }

    /// Every name that the name server has been asked, in order, in the case that it came in.
    pub fn asked(&self) -> Vec<String> {
        self.zone.asked()
    }

    /// A socket that is bound there and that any user may reach.
    pub fn bind(&self, address: &str, kind: Type) -> Socket {
        let at = match address.strip_prefix("unix:") {
            Some(path) => {
                let name = path.strip_prefix('@').map_or(path.into(), |name| format!("\0{name}"));
                SockAddr::unix(name).expect("the path is short")
            }
            None => {
                let at: SocketAddr = address.parse().expect("it is IP:PORT");
                namespace::hold(at.ip());
                at.into()
            }
        };
        let socket = Socket::new(at.domain(), kind, None).expect("there are descriptors");
        if at.is_ipv6() {
            socket.set_freebind_v6(true).expect("it is an IPv6 socket");
        }
        socket.bind(&at).unwrap_or_else(|error| panic!("cannot bind {address}: {error}"));
        if let Some(path) = at.as_pathname() {
            namespace::open_to_all(path, 0o666);
        }
        socket
    }
}
