//! Whose socket is at the other end of a TCP connection within this host.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};

/// A table that changes while it is read can skip a line.
const TRIES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PeerSocket {
    pub uid: u32,
    pub inode: u64,
}

/// The addresses are as the accepting side sees them. `None` for a peer on another host, in
/// another network namespace, or that has closed its socket.
pub fn socket_of(local: SocketAddr, peer: SocketAddr) -> Option<PeerSocket> {
    let plain = |address: SocketAddr| (address.ip().to_canonical(), address.port());
    let wanted = [plain(peer), plain(local)];
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().cycle().take(2 * TRIES);
    let mut lines =
        tables.flat_map(File::open).flat_map(|it| BufReader::new(it).lines().map_while(Result::ok));
    lines.find_map(|line| {
        let fields: Vec<_> = line.split_ascii_whitespace().collect();
        let [_, from, to, _, _, _, _, uid, _, inode, ..] = fields[..] else { return None };
        let socket = PeerSocket { uid: uid.parse().ok()?, inode: inode.parse().ok()? };
        // A closed socket has no inode, and may be listed as root's.
        (socket.inode != 0 && [address(from)?, address(to)?] == wanted).then_some(socket)
    })
}

/// The kernel prints an address as 32-bit words in the host's byte order.
fn address(text: &str) -> Option<(IpAddr, u16)> {
    let (words, port) = text.split_once(':')?;
    let mut bytes = hex::decode(words).ok()?;
    bytes.chunks_mut(4).for_each(<[u8]>::reverse);
    let ip = match <[u8; 4]>::try_from(bytes) {
        Ok(four) => IpAddr::from(four),
        Err(bytes) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    Some((ip.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

#[test]
fn a_peer_is_known_until_it_closes() {
    use std::net::{TcpListener, TcpStream};

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (accepted, peer) = listener.accept().unwrap();
    let (local, file) = (accepted.local_addr().unwrap(), nix::sys::stat::fstat(&client).unwrap());
    assert_eq!(socket_of(local, peer), Some(PeerSocket { uid: file.st_uid, inode: file.st_ino }));
    drop(client);
    // Another test's child may hold a copy of the descriptor until it executes.
    mcpbox_testkit::wait_until("the socket is closed", || socket_of(local, peer).is_none());
    let mapped = address("0000000000000000FFFF00000100007F:1F90");
    assert_eq!(mapped, Some(([127, 0, 0, 1].into(), 8080)));
}
