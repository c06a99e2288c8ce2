//! A server's datagram socket.
//!
//! A real one sends wherever a message's memory says, which the broker cannot check and then allow.
//! So the server holds one end of a packet pair, which ignores addresses, and mcpbox holds the real
//! socket and judges each datagram.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::sync::{Arc, Weak};

use mcpbox_decide::{Decision, Denial, Follower, Op};
use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, recv};
use parking_lot::Mutex;
use socket2::{Domain, SockAddr, SockRef, Socket, Type};
use tokio::io::Interest;
use tokio::net::{UdpSocket, UnixDatagram};
use tokio::task::AbortHandle;

use super::dns::{self, Query};
use super::{Address, Egress, Route};

pub const MAX_DATAGRAM: usize = 65_536;

/// Replies are accepted from this many of the latest peers.
const MAX_CONTACTS: usize = 1024;

/// Further look-ups of one socket are dropped until some are answered, as a busy server would.
const MAX_LOOKUPS: usize = 256;

pub struct Datagram {
    this: Weak<Self>,
    egress: Arc<Egress>,
    pid: u32,
    /// A duplicate of the server's end, for the receiving calls that report a source.
    pub servers_end: Socket,
    our_end: UnixDatagram,
    real: Real,
    state: Mutex<State>,
    forwarding: Mutex<()>,
    connecting: Mutex<()>,
    /// Each look-up that is under way has a clone.
    lookups: Arc<()>,
}

enum Real {
    Udp(UdpSocket),
    Unix(UnixDatagram),
}

#[derive(Default)]
struct State {
    peer: Option<Address>,
    /// Where it is bound, if that needed a `listen` grant.
    listens_at: Option<Address>,
    sent_to: VecDeque<Address>,
    /// Whoever reaches a listening socket may be answered.
    heard_from: VecDeque<Address>,
    /// The length and source of each datagram that waits at the server's end.
    sources: VecDeque<(usize, Address)>,
    tracked: bool,
}

/// The socket's task ends when this is dropped.
pub struct DatagramHandle {
    pub socket: Arc<Datagram>,
    task: AbortHandle,
}

impl Drop for DatagramHandle {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Egress {
    pub fn datagram(self: &Arc<Self>, pid: u32, domain: Domain) -> io::Result<DatagramHandle> {
        let real = Socket::new(domain, Type::DGRAM.nonblocking(), None)?;
        let (servers_end, our_end) = Socket::pair(Domain::UNIX, Type::SEQPACKET, None)?;
        our_end.set_nonblocking(true)?;
        let runtime = self.runtime()?;
        let _entered = runtime.enter();
        let our_end = UnixDatagram::from_std(our_end.into())?;
        let real = match domain {
            Domain::UNIX => Real::Unix(UnixDatagram::from_std(real.into())?),
            _ => Real::Udp(UdpSocket::from_std(real.into())?),
        };
        let socket = Arc::new_cyclic(|this| Datagram {
            this: this.clone(),
            egress: self.clone(),
            pid,
            servers_end,
            our_end,
            real,
            state: Mutex::default(),
            forwarding: Mutex::default(),
            connecting: Mutex::default(),
            lookups: Arc::new(()),
        });
        let task = runtime.spawn(socket.clone().carry()).abort_handle();
        Ok(DatagramHandle { socket, task })
    }
}

impl Datagram {
    /// For options, and for the local address.
    pub fn real(&self) -> SockRef<'_> {
        match &self.real {
            Real::Udp(socket) => socket.into(),
            Real::Unix(socket) => socket.into(),
        }
    }

    pub fn peer(&self) -> Option<Address> {
        self.state.lock().peer.clone()
    }

    /// Sets where plain writes go, if `connect` succeeds in doing so for the real socket. That sends
    /// nothing, and each datagram is judged anew.
    pub fn set_peer(
        &self,
        peer: Option<Address>,
        connect: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        self.forward_writes();
        // No datagram may be judged for one peer and sent to the other.
        let _unchanging = self.connecting.lock();
        connect()?;
        let is_leased = peer.as_ref().is_some_and(|peer| {
            !self.egress.is_name_server(peer) && !self.egress.holds_for_life(peer, None, false)
        });
        let mut state = self.state.lock();
        state.peer = peer;
        if is_leased && !std::mem::replace(&mut state.tracked, true) {
            self.egress.track(self.this.clone());
        }
        Ok(())
    }

    pub fn set_listening(&self, at: Address) {
        self.state.lock().listens_at = Some(at);
    }

    /// Sends to where the socket is connected.
    pub fn send_to_peer(&self, payload: &[u8]) -> io::Result<()> {
        let _unchanging = self.connecting.lock();
        self.send(self.peer().ok_or(Errno::EDESTADDRREQ)?, None, payload)
    }

    /// Sends to `to`, which the kernel knows as `via`: a Unix socket is named by a handle on it.
    /// Without `via`, the real socket is connected there.
    pub fn send(&self, to: Address, via: Option<&SockAddr>, payload: &[u8]) -> io::Result<()> {
        if self.egress.is_name_server(&to) {
            return self.answer(to, payload);
        }
        let is_reply = self.is_listening() && self.state.lock().heard_from.contains(&to);
        let route = || self.egress.route_for_use(to.clone());
        if !is_reply && !self.egress.record(self.pid, Op::Send, &route()) {
            return Err(Errno::EACCES.into());
        }
        if matches!(to, Address::Inet(at) if self.egress.lookups.is_stand_in(at.ip())) {
            return Err(Errno::EHOSTUNREACH.into());
        }
        remember(&mut self.state.lock().sent_to, to);
        match via {
            Some(via) => self.real().send_to(payload, via),
            None => self.real().send(payload),
        }
        .map(drop)
    }

    /// Takes, or peeks at, the next datagram without waiting. Returns its whole length and source.
    pub fn receive(&self, buffer: &mut [u8], peek: bool) -> nix::Result<(usize, Option<Address>)> {
        let mut state = self.state.lock();
        let mut flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_TRUNC;
        flags.set(MsgFlags::MSG_PEEK, peek);
        let length = recv(self.servers_end.as_raw_fd(), buffer, flags)?;
        // A plain `read` takes a datagram without our seeing it.
        let waiting = rustix::io::ioctl_fionread(&self.servers_end).unwrap_or(0) as usize;
        state.forget_sources(waiting + if peek { 0 } else { length });
        let source = state.sources.front().map(|(_, source)| source.clone());
        if !peek {
            state.sources.pop_front();
        }
        Ok((length, source))
    }

    fn answer(&self, server: Address, payload: &[u8]) -> io::Result<()> {
        let Some(query) = Query::parse(payload) else {
            let denied = Decision::Denied(Denial::NoGrant);
            let judgement = self.egress.clock.place(denied, None);
            self.egress.record(self.pid, Op::Send, &Route::unnamed(judgement, server));
            return Err(Errno::EACCES.into());
        };
        if Arc::strong_count(&self.lookups) > MAX_LOOKUPS {
            return Ok(());
        }
        let (socket, counted) = (self.this.clone(), self.lookups.clone());
        let lookup = self.egress.look_up(self.pid, query);
        self.egress.runtime()?.spawn(async move {
            let (query, reply) = lookup.await;
            let reply = if reply.len() > dns::UDP_LIMIT { query.too_long() } else { reply };
            socket.upgrade().inspect(|socket| socket.deliver(server, &reply));
            drop(counted);
        });
        Ok(())
    }

    async fn carry(self: Arc<Self>) -> io::Result<()> {
        loop {
            tokio::select! {
                ready = self.our_end.ready(Interest::READABLE) => {
                    // Readiness is cleared first, so that a write which comes meanwhile renews it.
                    let clear = || Err::<(), _>(io::ErrorKind::WouldBlock.into());
                    let _ = self.our_end.try_io(Interest::READABLE, clear);
                    self.forward_writes();
                    if ready?.is_read_closed() {
                        return self.carry_inward_only().await;
                    }
                }
                received = self.next_inward() => received?,
            }
        }
    }

    async fn carry_inward_only(&self) -> io::Result<()> {
        loop {
            self.next_inward().await?;
        }
    }

    /// Passes on what the server has written without an address.
    fn forward_writes(&self) {
        let _in_order = self.forwarding.lock();
        // Only what waits now, so that a server that never stops writing holds nobody up.
        let mut waiting = rustix::io::ioctl_fionread(&self.our_end).unwrap_or(0) as usize;
        let mut payload = vec![0; waiting.min(MAX_DATAGRAM)];
        while waiting > 0
            && let Ok(length) = recv(self.our_end.as_raw_fd(), &mut payload, MsgFlags::empty())
        {
            waiting = waiting.saturating_sub(length.max(1));
            let sent = self.send_to_peer(&payload[..length]);
            if sent.is_err_and(|error| error.raw_os_error() == Some(libc::EACCES)) {
                // That write has already returned. This makes the next read or write fail at once.
                let _ = SockRef::from(&self.our_end).shutdown(std::net::Shutdown::Both);
            }
        }
    }

    async fn next_inward(&self) -> io::Result<()> {
        let mut payload;
        let received = match &self.real {
            Real::Udp(socket) => {
                socket.readable().await?;
                payload = vec![0; MAX_DATAGRAM];
                let inet = |(length, from): (usize, SocketAddr)| (length, Address::Inet(from));
                socket.try_recv_from(&mut payload).map(inet)
            }
            Real::Unix(socket) => {
                socket.readable().await?;
                payload = vec![0; MAX_DATAGRAM];
                socket.try_recv_from(&mut payload).map(|(length, from)| {
                    (
                        length,
                        from.as_pathname()
                            .map_or(Address::Abstract(vec![]), |it| Address::Unix(it.into())),
                    )
                })
            }
        };
        let Ok((length, from)) = received else { return Ok(()) };
        // A Unix socket is reached only where it was allowed to bind.
        let is_invited =
            matches!(self.real, Real::Unix(_)) || self.state.lock().sent_to.contains(&from);
        let is_listening = self.is_listening();
        if is_listening {
            remember(&mut self.state.lock().heard_from, from.clone());
        }
        if is_invited || is_listening {
            self.deliver(from, &payload[..length]);
        }
        Ok(())
    }

    /// A full queue drops the datagram, as it would on a real socket.
    fn deliver(&self, from: Address, payload: &[u8]) {
        let mut state = self.state.lock();
        state.forget_sources(rustix::io::ioctl_fionread(&self.servers_end).unwrap_or(0) as usize);
        if SockRef::from(&self.our_end).send_with_flags(payload, libc::MSG_NOSIGNAL).is_ok() {
            state.sources.push_back((payload.len(), from));
        }
    }

    fn is_listening(&self) -> bool {
        let at = self.state.lock().listens_at.clone();
        let at = at.and_then(|at| Some(at.as_bound(&self.real().local_addr().ok()?)));
        at.is_some_and(|at| !self.egress.blocks(&self.egress.judge(&at, None, true)))
    }
}

fn remember(peers: &mut VecDeque<Address>, peer: Address) {
    if !peers.contains(&peer) {
        peers.push_front(peer);
        peers.truncate(MAX_CONTACTS);
    }
}

/// A write is judged by the grants of the moment when it was made.
impl Follower for Datagram {
    fn before_change(&self) {
        self.forward_writes();
    }
}

impl State {
    /// Keeps the sources of the last `waiting` bytes.
    fn forget_sources(&mut self, waiting: usize) {
        let mut known: usize = self.sources.iter().map(|(length, _)| length).sum();
        while known > waiting || self.sources.len() > MAX_CONTACTS {
            known -= self.sources.pop_front().map_or(known, |(length, _)| length);
        }
    }
}
