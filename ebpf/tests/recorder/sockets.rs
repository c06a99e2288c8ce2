use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixDatagram, UnixListener, UnixStream};

use libc::*;
use mcpbox_ebpf::{Address, Kind};

use crate::harness::{outcomes, record};

/// Gives the child a loopback of its own, with every port and abstract name free.
fn private_network() {
    assert_eq!(sys!(SYS_unshare, CLONE_NEWNET), 0);
    let mut request = [0_u8; size_of::<ifreq>()];
    request[..2].copy_from_slice(b"lo");
    request[IFNAMSIZ] = IFF_UP as u8;
    let socket = sys!(SYS_socket, AF_INET, SOCK_DGRAM);
    assert_eq!(sys!(SYS_ioctl, socket, SIOCSIFFLAGS as usize, &request), 0);
}

fn inet(text: &str) -> Address {
    Address::Inet(text.parse().unwrap())
}

fn loopback(family: i32, port: u16) -> sockaddr_in {
    let sin_addr = in_addr { s_addr: INADDR_LOOPBACK.to_be() };
    sockaddr_in { sin_family: family as u16, sin_port: port.to_be(), sin_addr, sin_zero: [0; 8] }
}

#[test]
fn tcp() {
    for text in ["127.0.0.1:4000", "[::1]:4000"] {
        let address: SocketAddr = text.parse().unwrap();
        let (_, events) = record(private_network, |()| {
            TcpStream::connect(address).unwrap_err();
            let _listener = TcpListener::bind(address).unwrap();
            TcpStream::connect(address).unwrap();
        });
        let expected = [
            (ECONNREFUSED, Kind::Connect(inet(text))),
            (0, Kind::Bind(inet(text))),
            (0, Kind::Listen(inet(text))),
            (0, Kind::Connect(inet(text))),
        ];
        assert_eq!(outcomes(events), expected);
    }
}

#[test]
fn a_listen_gives_the_port_that_the_kernel_chose() {
    let (child, events) = record(private_network, |()| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        std::fs::write("address", listener.local_addr().unwrap().to_string()).unwrap();
    });
    let chosen = std::fs::read_to_string(child.dir.join("address")).unwrap();
    assert_eq!(events[1].kind, Kind::Listen(inet(&chosen)));
}

#[test]
fn sends_are_recorded_only_with_an_address() {
    let setup = || {
        private_network();
        UdpSocket::bind("127.0.0.1:9").unwrap()
    };
    let (_, events) = record(setup, |socket| {
        let fd = socket.as_raw_fd();
        let to = [1, 2, 2, 3].map(|port| loopback(AF_INET, port));
        // A `struct mmsghdr`, which starts with a `struct msghdr`, that has only an address.
        let message = |to: &sockaddr_in| [(&raw const *to) as usize, 16, 0, 0, 0, 0, 0, 0];
        socket.send_to(b"", "127.0.0.1:5").unwrap();
        sys!(SYS_sendto, fd, 0, 0, 0, &loopback(AF_UNSPEC, 6), 16);
        sys!(SYS_sendmsg, fd, &message(&to[0]));
        let mut batch: [_; 40] = std::array::from_fn(|at| message(&to[1 + at / 19]));
        assert_eq!(sys!(SYS_sendmmsg, fd, &mut batch, 40), 40);
        socket.connect("127.0.0.1:9").unwrap();
        socket.send(b"").unwrap();
        assert_eq!(sys!(SYS_sendmsg, fd, &[0_usize; 7]), 0);
    });
    let sent = [5, 6, 1, 2, 3].map(|port| (0, Kind::Send(inet(&format!("127.0.0.1:{port}")))));
    let expected = [&sent[..], &[(0, Kind::Connect(inet("127.0.0.1:9")))]].concat();
    assert_eq!(outcomes(events), expected);
}

#[test]
fn unix_and_other_families() {
    let (child, events) = record(private_network, |()| {
        let _listener = UnixListener::bind("s").unwrap();
        UnixStream::connect("s").unwrap();
        UnixDatagram::unbound().unwrap().send_to(b"", "gone").unwrap_err();
        let name = net::SocketAddr::from_abstract_name(b"a\0b").unwrap();
        UnixListener::bind_addr(&name).unwrap();

        let netlink = sys!(SYS_socket, AF_NETLINK, SOCK_RAW);
        assert_eq!(sys!(SYS_bind, netlink, &[AF_NETLINK, 0, 0], 12), 0);
        sys!(SYS_connect, -1, &[AF_PACKET; 5], 20);
        sys!(SYS_connect, -1, &loopback(AF_INET, 1), 4);
        sys!(SYS_listen, -1);
    });
    let name = || Address::Abstract(b"a\0b".into());
    let expected = [
        (0, Kind::Bind(Address::Unix(child.text("s")))),
        (0, Kind::Listen(Address::Unix(child.real("s")))),
        (0, Kind::Connect(Address::Unix(child.text("s")))),
        (ENOENT, Kind::Send(Address::Unix(child.text("gone")))),
        (0, Kind::Bind(name())),
        (0, Kind::Listen(name())),
        (EBADF, Kind::Connect(Address::Other(AF_PACKET as u16))),
        (EBADF, Kind::Connect(Address::Other(AF_INET as u16))),
        (EBADF, Kind::Listen(Address::Other(0))),
    ];
    assert_eq!(outcomes(events), expected);
}
