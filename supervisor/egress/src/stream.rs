//! Connects a server's TCP socket to a relay in mcpbox, and that to its peer.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use mcpbox_decide::{Ending, Observation, Op};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::relay::Relay;
use super::{Address, Egress, Route, canonical, errno, proxy};

/// How long a non-blocking connect is held for a near peer, which spares it the slower way.
const GRACE: Duration = Duration::from_millis(1);
const PAIRING_LIMIT: Duration = Duration::from_secs(10);

/// How a connection ended. It is empty while the peer has not answered.
type Outcome = Arc<OnceLock<nix::Result<()>>>;

/// A socket that leads to a relay. It is dropped once the server has closed that socket.
pub struct Relayed {
    /// The addresses that it shows in place of the relay's.
    pub peer: SocketAddr,
    pub local: Option<SocketAddr>,
    outcome: Outcome,
    _open: oneshot::Sender<()>,
}

/// A connection whose peer has not answered, and which therefore has no record yet.
pub struct Attempt {
    seen: Observation,
    outcome: Outcome,
    /// The address of the server's socket.
    waiting_at: SocketAddr,
    task: JoinHandle<io::Result<()>>,
}

struct Dial {
    far: Pin<Box<dyn Future<Output = io::Result<TcpStream>> + Send>>,
    local: Option<SocketAddr>,
    has_ended: bool,
}

impl Relayed {
    /// What `connect` says of a socket that has been connected before.
    pub fn reconnect(&self) -> Errno {
        self.outcome.get().map_or(Errno::EALREADY, |ended| ended.err().unwrap_or(Errno::EISCONN))
    }

    pub fn has_connected(&self) -> bool {
        self.outcome.get() == Some(&Ok(()))
    }
}

impl Egress {
    /// Connects along a route that is not blocked, and records how that ends. The first value is
    /// what `connect` gives the server, which for a socket that is under way is EINPROGRESS.
    pub fn connect(
        self: &Arc<Self>,
        pid: u32,
        socket: &Socket,
        to: SocketAddr,
        route: Route,
    ) -> io::Result<(io::Result<()>, Relayed)> {
        let (seen, outcome) = (route.observation(pid, Op::Connect), Outcome::default());
        let connected = self.relay(socket, to, route, &seen, &outcome);
        if let Err(error) = &connected {
            self.conclude(&seen, &outcome, Err(errno(error)));
        }
        connected
    }

    fn relay(
        self: &Arc<Self>,
        socket: &Socket,
        to: SocketAddr,
        route: Route,
        seen: &Observation,
        outcome: &Outcome,
    ) -> io::Result<(io::Result<()>, Relayed)> {
        let (runtime, bound) = (self.runtime()?, inet(socket.local_addr()?)?);
        let Dial { far: mut dialling, local, has_ended } = self.dial(bound.ip(), to, &route)?;
        let (_open, closed) = oneshot::channel();
        let local = local.map(|local| in_family_of(to, local));
        let mut relayed = Relayed { peer: to, local, outcome: outcome.clone(), _open };
        let wait = match socket.nonblocking()? {
            _ if has_ended => Duration::MAX,
            true => GRACE,
            false => socket.write_timeout()?.unwrap_or(Duration::MAX),
        };
        let (egress, pid) = (self.clone(), seen.pid);
        if let Ok(dialled) = runtime.block_on(async { timeout(wait, &mut dialling).await }) {
            let far = dialled?;
            self.conclude(seen, outcome, Ok(()));
            relayed.local = far.local_addr().ok().map(|local| in_family_of(to, local));
            let (started, near) = self.pair(socket, to)?;
            runtime.spawn(Relay::start(egress, pid, route, [near, far], closed));
            return Ok((started, relayed));
        }

        // The socket must stay "connecting" until the peer answers. So it connects to a port whose
        // queue is full, and the relay later connects back from there: a simultaneous open.
        let sink = listener(to, 0)?;
        let sink_address = inet(sink.local_addr()?)?;
        let filler = std::net::TcpStream::connect_timeout(&sink_address, PAIRING_LIMIT)?;
        poll(&mut [PollFd::new(sink.as_fd(), PollFlags::POLLIN)], 1000u16)?;
        if bound.port() == 0 {
            // A port that `connect` picks may be shared, and would not show when it is closed.
            socket.bind(&SocketAddr::new(sink_address.ip(), 0).into())?;
        }
        let started = socket.connect(&sink_address.into());
        let waiting_at = inet(socket.local_addr()?)?;
        let own = (seen.clone(), outcome.clone());
        let task = runtime.spawn(async move {
            let far = dialling.await;
            egress.conclude(&own.0, &own.1, far.as_ref().map(drop).map_err(errno));
            // On failure the port closes, and the socket's next attempt is refused.
            let far = far?;
            let back =
                if sink_address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
            back.set_reuseport(true)?;
            back.bind(sink_address)?;
            let near = back.connect(waiting_at).await?;
            drop((sink, filler));
            Relay::start(egress, pid, route, [near, far], closed).await;
            Ok(())
        });
        let (seen, outcome) = (seen.clone(), outcome.clone());
        self.attempts.lock().push(Attempt { seen, outcome, waiting_at, task });
        Ok((started, relayed))
    }

    /// `source` is the address that the server has bound its socket to, which may be unspecified.
    fn dial(&self, source: IpAddr, to: SocketAddr, route: &Route) -> io::Result<Dial> {
        let to = canonical(to);
        if let Some(url) = self.proxies.for_route(route.name.as_deref(), to) {
            let (url, name) = (url.to_owned(), route.name.clone());
            let far = Box::pin(async move { proxy::tunnel(&url, name.as_deref(), to).await });
            return Ok(Dial { far, local: None, has_ended: false });
        }
        if route.is_named() && self.lookups.is_stand_in(to.ip()) {
            return Err(Errno::EHOSTUNREACH.into());
        }
        let far = Socket::new(Domain::for_address(to), Type::STREAM.nonblocking(), None)?;
        if !source.to_canonical().is_unspecified() {
            far.bind(&SocketAddr::new(source.to_canonical(), 0).into())?;
        }
        // Begun here, so that a peer on this host has answered however busy the relay's thread is.
        let _ = under_way(far.connect(&to.into()))?;
        let has_ended = poll(&mut [PollFd::new(far.as_fd(), PollFlags::POLLOUT)], 0u8)? > 0;
        let local = far.local_addr()?.as_socket();
        let far = Box::pin(async move {
            let far = TcpStream::from_std(far.into())?;
            far.writable().await?;
            far.take_error()?.map_or(Ok(far), Err)
        });
        Ok(Dial { far, local, has_ended })
    }

    /// Only the first outcome counts.
    fn conclude(&self, seen: &Observation, outcome: &Outcome, ended: nix::Result<()>) -> bool {
        let is_first = outcome.set(ended).is_ok();
        if is_first {
            let ending = ended.map_or_else(|errno| Ending::Failed(errno as i32), |()| Ending::Done);
            (self.report)(Observation { ending, ..seen.clone() });
        }
        is_first
    }

    /// Ends and records each connection that the server gave up before its peer had answered.
    pub fn end_abandoned(&self) {
        self.attempts.lock().retain(|Attempt { seen, outcome, waiting_at, task }| {
            if outcome.get().is_none()
                && is_free(*waiting_at)
                && self.conclude(seen, outcome, Err(Errno::ECANCELED))
            {
                task.abort();
            }
            outcome.get().is_none()
        });
    }

    /// Connects a resolver that asks over TCP to mcpbox's own answers.
    pub fn connect_resolver(
        self: &Arc<Self>,
        pid: u32,
        socket: &Socket,
        to: SocketAddr,
    ) -> io::Result<(io::Result<()>, Relayed)> {
        let (started, near) = self.pair(socket, to)?;
        self.runtime()?.spawn(self.clone().serve_lookups(pid, near));
        let (outcome, _open) = (Arc::new(Ok(()).into()), oneshot::channel().0);
        Ok((started, Relayed { peer: to, local: None, outcome, _open }))
    }

    /// Connects `socket` to a new one of ours, through a port that is open only meanwhile.
    fn pair(&self, socket: &Socket, to: SocketAddr) -> io::Result<(io::Result<()>, TcpStream)> {
        let listener = listener(to, 8)?;
        listener.set_read_timeout(Some(PAIRING_LIMIT))?;
        let started = under_way(socket.connect(&listener.local_addr()?))?;
        loop {
            // Any local program could have found the port.
            let (near, from) = listener.accept()?;
            if from == socket.local_addr()? {
                near.set_nonblocking(true)?;
                let _entered = self.runtime()?.enter();
                return Ok((started, TcpStream::from_std(near.into())?));
            }
        }
    }
}

/// Passes on the result of a `connect`, unless that has failed.
fn under_way(started: io::Result<()>) -> io::Result<io::Result<()>> {
    match started {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
        started => Ok(started),
    }
}

fn is_free(address: SocketAddr) -> bool {
    let probe = Socket::new(Domain::for_address(address), Type::STREAM, None);
    probe.is_ok_and(|probe| probe.bind(&address.into()).is_ok())
}

/// A port on the loopback address that a socket which was to reach `to` can reach.
fn listener(to: SocketAddr, queue: i32) -> io::Result<Socket> {
    let loopback: IpAddr = match canonical(to) {
        SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
        SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
    };
    let listener = Socket::new(Domain::for_address(to), Type::STREAM, None)?;
    listener.bind(&in_family_of(to, (loopback, 0).into()).into())?;
    // Set after binding, so that the port is not one that another such socket has.
    listener.set_reuse_port(true)?;
    listener.listen(queue)?;
    Ok(listener)
}

fn in_family_of(model: SocketAddr, address: SocketAddr) -> SocketAddr {
    match (model, address) {
        (SocketAddr::V6(_), SocketAddr::V4(v4)) => (v4.ip().to_ipv6_mapped(), v4.port()).into(),
        _ => address,
    }
}

fn inet(address: socket2::SockAddr) -> io::Result<SocketAddr> {
    match Address::of(&address) {
        Address::Inet(address) => Ok(address),
        _ => Err(Errno::EAFNOSUPPORT.into()),
    }
}
