//! Making, connecting and binding sockets.
//!
//! `connect` and `listen` never continue. The other socket calls may, because the server holds no
//! socket on which they could reach anything new: its datagram sockets are stand-ins, and a stream
//! ignores the address in a message.

mod messages;
mod options;
mod table;

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use mcpbox_decide::{Decision, Ending, Observation, Op};
use mcpbox_egress::{Address, Egress, Route};
use nix::errno::Errno;
use nix::sys::stat::fstat;
use socket2::{Domain, SockAddr, Socket, Type};

use super::listener::Reply;
use super::resolve::{Found, Last, Miss};
use super::{Answer, Trap};
use crate::seccomp::SOCKET_KIND;
pub use table::Table;
use table::{Kept, SETTLED, Stream};

/// Name services would look names up for the server, unseen. To it, they are not running.
const NAME_SERVICES: [&str; 4] =
    ["/run/nscd", "/var/run/nscd", "/run/systemd/resolve", "/run/avahi-daemon"];

/// An address as the policy knows it, and as the broker passes it to the kernel.
struct Destination {
    address: Address,
    via: SockAddr,
    /// Keeps the handle open that `via` names.
    _found: Option<Found>,
}

impl Trap<'_> {
    pub fn socket(&self, domain: i32, kind: i32, protocol: i32) -> Answer {
        self.make_room()?;
        let (domain, pid) = (Domain::from(domain), self.caller.process());
        let (servers, kept) = if is_datagram(kind) {
            let handle = self.egress().datagram(pid, domain).map_err(errno)?;
            (handle.socket.servers_end.try_clone(), Kept::Datagram(Arc::new(handle)))
        } else {
            let socket = Socket::new(domain, (kind & SOCKET_KIND).into(), Some(protocol.into()));
            let stream = Stream { socket: socket.map_err(errno)?, bound: OnceLock::new() };
            (stream.socket.try_clone(), Kept::Stream(Arc::new(stream)))
        };
        let servers = servers.map_err(errno)?;
        servers.set_nonblocking(kind & libc::SOCK_NONBLOCK != 0).map_err(errno)?;
        let inode = fstat(&servers)?.st_ino;
        let number = self.caller.give(servers.as_fd(), kind & libc::SOCK_CLOEXEC != 0)?;
        self.table().insert(inode, pid, kept);
        Ok(Reply::Value(number.into()))
    }

    fn make_room(&self) -> nix::Result<()> {
        if self.table().is_full() {
            self.free_all_closed();
        } else if self.table().has_doubled() {
            self.free_closed();
        }
        if self.table().is_full() { Err(Errno::EMFILE) } else { Ok(()) }
    }

    fn free_closed(&self) {
        let sandbox = &self.broker.sandbox;
        self.table().sweep(sandbox.reaper.unwrap_or(sandbox.leader));
        self.egress().revoke();
        self.egress().end_abandoned();
    }

    /// The same for those that were closed just now.
    fn free_all_closed(&self) {
        std::thread::sleep(SETTLED);
        self.free_closed();
        // A relay's sockets close when its task has ended.
        std::thread::sleep(SETTLED);
    }

    /// A datagram pair could send to any named socket. A packet pair behaves alike, and cannot.
    pub fn datagram_pair(&self, kind: i32, result: u64) -> Answer {
        let packets = Type::from(libc::SOCK_SEQPACKET | (kind & libc::SOCK_NONBLOCK));
        let ends: [Socket; 2] = Socket::pair(Domain::UNIX, packets, None).map_err(errno)?.into();
        let mut numbers = Vec::new();
        for end in ends.map(OwnedFd::from) {
            numbers.extend(
                self.caller.give(end.as_fd(), kind & libc::SOCK_CLOEXEC != 0)?.to_ne_bytes(),
            );
        }
        self.caller.write(result, &numbers).map(|()| Reply::DONE)
    }

    pub fn connect(&self, fd: i32, address: u64, length: i32) -> Answer {
        let bytes = self.read_address(address, length)?;
        let (inode, kept) = self.kept(fd)?;
        match (kept, Address::family(&bytes)) {
            (Some(Kept::Datagram(handle)), Some(libc::AF_UNSPEC)) => {
                let disconnect = || options::disconnect(&handle.socket.real());
                handle.socket.set_peer(None, disconnect).map_err(errno)?;
            }
            (Some(Kept::Datagram(handle)), _) => {
                return self.connect_datagram(&handle.socket, &bytes);
            }
            (Some(Kept::Stream(_)), Some(libc::AF_UNSPEC)) => {}
            (Some(Kept::Stream(stream)), _) => {
                return self.connect_stream(inode, &stream.socket, &bytes);
            }
            (Some(Kept::Relayed(relayed)), _) => return Err(relayed.reconnect()),
            // The kernel is the only peer that a netlink socket may have, and is its default.
            (None, Some(libc::AF_NETLINK)) => {}
            _ => return Err(Errno::EISCONN),
        }
        Ok(Reply::DONE)
    }

    fn connect_stream(&self, inode: u64, socket: &Socket, bytes: &[u8]) -> Answer {
        let to = self.destination(socket, bytes, Op::Connect)?;
        let (egress, pid) = (self.egress(), self.caller.process());
        let connected = match to.address {
            Address::Inet(server) if egress.is_name_server(&to.address) => {
                egress.connect_resolver(pid, socket, server)
            }
            Address::Inet(peer) => {
                let route = egress.route_for_use(to.address);
                if route.judgement.decision.blocks(self.clock().rules().mode) {
                    return self.settle_route(Op::Connect, &route, || Err(Errno::EACCES.into()));
                }
                self.caller.waiting()?;
                egress.connect(pid, socket, peer, route)
            }
            _ => {
                return self.settle_route(Op::Connect, &egress.route(to.address.clone()), || {
                    socket.connect(&to.via)?;
                    self.hand_over(inode, socket, &to.address, false)
                });
            }
        };
        let (started, relayed) = connected.map_err(errno)?;
        self.table().insert(inode, pid, Kept::Relayed(Arc::new(relayed)));
        started.map(|()| Reply::DONE).map_err(errno)
    }

    /// Leaves a socket that has connected, or listens, to the server for as long as it is granted.
    fn hand_over(
        &self,
        inode: u64,
        socket: &Socket,
        at: &Address,
        listens: bool,
    ) -> io::Result<()> {
        self.table().remove(inode);
        let tie = self.egress().tie_to_grant(socket, at, listens).inspect_err(|_| {
            let _ = socket.shutdown(std::net::Shutdown::Both);
        })?;
        if let Some(_tie) = tie {
            self.table().insert(inode, self.caller.process(), Kept::Tied { _tie });
        }
        Ok(())
    }

    fn connect_datagram(&self, datagram: &mcpbox_egress::Datagram, bytes: &[u8]) -> Answer {
        let to = self.destination(&datagram.real(), bytes, Op::Connect)?;
        let route = self.egress().route(to.address.clone());
        // mcpbox answers for a name server, even one that there is no route to.
        let is_name_server = self.egress().is_name_server(&to.address);
        let connect_real = || match datagram.real().connect(&to.via) {
            Err(_) if is_name_server => Ok(()),
            connected => connected,
        };
        let connect = || datagram.set_peer(Some(to.address.clone()), connect_real);
        // Resolvers connect to each address that they found, to see which has a route.
        if is_name_server || route.is_named() {
            return connect().map(|()| Reply::DONE).map_err(errno);
        }
        self.settle_route(Op::Connect, &route, connect)
    }

    /// A bind that continues is harmless: Landlock holds where a socket file may be made, and
    /// `listen` looks at the address that the socket really has.
    pub fn bind(&self, fd: i32, address: u64, length: i32) -> Answer {
        let kept = self.kept(fd)?.1;
        let real = kept.as_ref().and_then(Kept::datagram).map(|datagram| datagram.real());
        let socket: &Socket = match (&kept, &real) {
            (_, Some(real)) => real,
            (Some(Kept::Stream(stream)), _) => &stream.socket,
            _ => return Ok(Reply::Continue),
        };
        let at = self.destination(socket, &self.read_address(address, length)?, Op::Listen)?;
        let route = self.egress().admit(at.address.clone());
        // Clients bind to pick their own address, and leave the port or name to the kernel.
        let is_clients = match &at.address {
            Address::Inet(at) => at.port() == 0,
            Address::Abstract(name) => name.is_empty(),
            Address::Unix(_) => false,
        };
        if route.judgement.decision == Decision::Runtime && real.is_none() {
            return Ok(Reply::Continue);
        }
        let bind = || {
            socket.bind(&at.via).or_else(|error| match error.raw_os_error() {
                Some(libc::EADDRINUSE) => {
                    self.free_all_closed();
                    socket.bind(&at.via)
                }
                _ => Err(error),
            })
        };
        let blocked = route.judgement.decision.blocks(self.clock().rules().mode);
        if !is_clients && (blocked || real.is_some()) {
            self.settle_route(Op::Listen, &route, bind)?;
        } else {
            self.caller.waiting().and_then(|()| bind().map_err(errno))?;
        }
        match &kept {
            Some(Kept::Stream(stream)) => _ = stream.bound.set(at.address),
            Some(Kept::Datagram(handle)) => handle.socket.set_listening(at.address),
            _ => {}
        }
        Ok(Reply::DONE)
    }

    pub fn listen(&self, fd: i32, backlog: i32) -> Answer {
        let (inode, stream) = match self.kept(fd)? {
            (inode, Some(Kept::Stream(stream))) => (inode, stream),
            // It is listening already, or connected: the call would change nothing that matters.
            (_, None | Some(Kept::Tied { .. })) => return Ok(Reply::DONE),
            (_, Some(_)) => return Err(Errno::EOPNOTSUPP),
        };
        let socket = &stream.socket;
        let local = socket.local_addr().map_err(errno)?;
        let actual = Address::of(&local);
        let at = match (stream.bound.get(), &actual) {
            (Some(bound), _) => bound.as_bound(&local),
            (None, Address::Abstract(name)) if name.is_empty() => return Err(Errno::EINVAL),
            (None, Address::Unix(path)) => {
                let found = self.find_text(path.as_os_str().as_bytes(), Last::Entry);
                Address::Unix(found.map_err(|miss| miss.errno)?.path)
            }
            // It is bound here and now, so that nothing else can bind it before it listens.
            (None, Address::Inet(any)) if any.port() == 0 => {
                socket.bind(&(*any).into()).map_err(errno)?;
                stream.bound.get_or_init(|| actual.clone()).clone()
            }
            (None, _) => actual.clone(),
        };
        let mut route = self.egress().admit(at.clone());
        if let (Address::Inet(_), Ok(local)) = (&at, socket.local_addr())
            && !route.judgement.decision.blocks(self.clock().rules().mode)
        {
            route.to = Address::of(&local);
        }
        self.settle_route(Op::Listen, &route, || {
            socket.listen(backlog)?;
            self.table().remove(inode);
            // Another thread may have bound it again since it was judged.
            if at.as_bound(&socket.local_addr()?) != at {
                socket.shutdown(std::net::Shutdown::Both)?;
                return Err(Errno::EACCES.into());
            }
            self.hand_over(inode, socket, &at, true)
        })
    }

    /// Reads an address for `socket`. A Unix socket's path is resolved and held: for `Op::Listen`
    /// its folder, and otherwise the socket itself.
    fn destination(&self, socket: &Socket, bytes: &[u8], op: Op) -> nix::Result<Destination> {
        let domain = socket.domain().map_err(errno)?;
        let address = match Address::decode(bytes)? {
            // The kernel lets an IPv6 datagram socket take an IPv4 peer, and glibc counts on it.
            Address::Inet(SocketAddr::V4(peer))
                if domain == Domain::IPV6
                    && op != Op::Listen
                    && socket.r#type().map_err(errno)? == Type::DGRAM =>
            {
                Address::Inet((peer.ip().to_ipv6_mapped(), peer.port()).into())
            }
            address => address,
        };
        let fits = match &address {
            Address::Inet(inet) => Domain::for_address(*inet) == domain,
            _ => domain == Domain::UNIX,
        };
        if !fits {
            return Err(Errno::EAFNOSUPPORT);
        }
        let Address::Unix(text) = &address else {
            return Ok(Destination {
                via: address.for_kernel().map_err(errno)?,
                address,
                _found: None,
            });
        };
        let last = if op == Op::Listen { Last::Entry } else { Last::Follow };
        let missing = |miss| self.missing_socket(op, miss);
        let found = self.find_text(text.as_os_str().as_bytes(), last).map_err(missing)?;
        let via = match &found.entry {
            Some(entry) if op == Op::Listen => Path::new("/proc/self/fd")
                .join(entry.folder.as_raw_fd().to_string())
                .join(&entry.name),
            _ if NAME_SERVICES.iter().any(|service| found.path.starts_with(service)) => {
                return Err(Errno::ENOENT);
            }
            _ => found.existing().map_err(missing)?.pinned_path(),
        };
        let (address, via) =
            (Address::Unix(found.path.clone()), SockAddr::unix(via).map_err(errno)?);
        Ok(Destination { address, via, _found: Some(found) })
    }

    fn missing_socket(&self, op: Op, miss: Miss) -> Errno {
        if miss.path.is_absolute() {
            let seen = self
                .egress()
                .route(Address::Unix(miss.path))
                .observation(self.caller.process(), op);
            self.record(Observation { ending: Ending::Failed(miss.errno as i32), ..seen });
        }
        miss.errno
    }

    fn settle_route(&self, op: Op, route: &Route, act: impl FnOnce() -> io::Result<()>) -> Answer {
        let seen = route.observation(self.caller.process(), op);
        self.settle(seen, || act().map(|()| Reply::DONE).map_err(errno))
    }

    fn read_address(&self, address: u64, length: i32) -> nix::Result<Vec<u8>> {
        let length = usize::try_from(length).ok().filter(|&length| length <= 128);
        self.caller.read(address, length.ok_or(Errno::EINVAL)?)
    }

    /// The socket behind one of the caller's descriptors.
    fn kept(&self, fd: i32) -> nix::Result<(u64, Option<Kept>)> {
        let inode =
            crate::procfs::socket_inode(format!("/proc/{}/fd/{fd}", self.caller.tid).as_ref())?;
        Ok((inode, self.table().get(inode, || self.caller.process())))
    }

    fn table(&self) -> &Table {
        &self.broker.sockets
    }

    fn egress(&self) -> &Arc<Egress> {
        &self.broker.sandbox.egress
    }
}

/// A Unix socket takes SOCK_RAW to mean SOCK_DGRAM.
fn is_datagram(kind: i32) -> bool {
    matches!(kind & SOCKET_KIND, libc::SOCK_DGRAM | libc::SOCK_RAW)
}

fn errno(error: io::Error) -> Errno {
    mcpbox_egress::errno(&error)
}
