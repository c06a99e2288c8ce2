//! Connects a server's TCP socket: straight to its peer where nothing needs watching, and otherwise
//! to a relay in mcpbox.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::timeout;

use super::relay::Relay;
use super::{Address, Egress, Route, canonical};

/// How long a non-blocking connect is held for a near peer, which spares it the slower way.
const GRACE: Duration = Duration::from_millis(1);
const PAIRING_LIMIT: Duration = Duration::from_secs(10);

/// The addresses that a relayed socket shows in place of the relay's.
#[derive(Clone, Copy)]
pub struct Relayed {
    pub peer: SocketAddr,
    pub local: Option<SocketAddr>,
}

impl Egress {
    /// Returns what `connect` returns to the server, which for a socket that is under way is
    /// EINPROGRESS. The second value is set if the socket now leads to a relay.
    pub fn connect(
        self: &Arc<Self>,
        pid: u32,
        socket: &Socket,
        to: SocketAddr,
        route: &Route,
    ) -> io::Result<(io::Result<()>, Option<Relayed>)> {
        let proxy = self.proxies.for_route(route.name.as_deref(), canonical(to)).cloned();
        if proxy.is_none() && route.is_named() && self.lookups.is_stand_in(to.ip()) {
            return Err(Errno::EHOSTUNREACH.into());
        }
        if proxy.is_none() && self.holds_for_life(&route.to, None, false) {
            return Ok((socket.connect(&to.into()), None));
        }
        let destination = route.name.as_ref().map(|name| format!("{name}:{}", to.port()));
        let runtime = self.runtime()?;
        let mut dialling = runtime.spawn(async move {
            match proxy {
                Some(proxy) => {
                    proxy.tunnel(&destination.unwrap_or(canonical(to).to_string())).await
                }
                None => TcpStream::connect(canonical(to)).await,
            }
        });
        let patience = match socket.nonblocking()? {
            true => GRACE,
            false => socket.write_timeout()?.unwrap_or(Duration::MAX),
        };
        let (egress, route) = (self.clone(), route.clone());
        if let Ok(dialled) = runtime.block_on(async { timeout(patience, &mut dialling).await }) {
            let far = dialled??;
            let local = far.local_addr().ok().map(|local| in_family_of(to, local));
            let (started, near) = self.pair(socket, to)?;
            runtime.spawn(Relay::start(egress, pid, route, near, far));
            return Ok((started, Some(Relayed { peer: to, local })));
        }

        // The socket must stay "connecting" until the peer answers. So it connects to a port whose
        // queue is full, and the relay later connects back from there: a simultaneous open.
        let sink = listener(to, 0)?;
        let sink_address = inet(sink.local_addr()?)?;
        let filler = std::net::TcpStream::connect_timeout(&sink_address, PAIRING_LIMIT)?;
        poll(&mut [PollFd::new(sink.as_fd(), PollFlags::POLLIN)], 1000u16)?;
        let started = socket.connect(&sink_address.into());
        let waiting_at = inet(socket.local_addr()?)?;
        runtime.spawn(async move {
            // On failure the port closes, and the socket's next attempt is refused.
            let far = dialling.await??;
            let back =
                if sink_address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
            back.set_reuseport(true)?;
            back.bind(sink_address)?;
            let near = back.connect(waiting_at).await?;
            drop((sink, filler));
            Relay::start(egress, pid, route, near, far).await;
            io::Result::Ok(())
        });
        Ok((started, Some(Relayed { peer: to, local: None })))
    }

    /// Connects a resolver that asks over TCP to mcpbox's own answers.
    pub fn connect_resolver(
        self: &Arc<Self>,
        pid: u32,
        socket: &Socket,
        to: SocketAddr,
    ) -> io::Result<(io::Result<()>, Option<Relayed>)> {
        let (started, near) = self.pair(socket, to)?;
        self.runtime()?.spawn(self.clone().serve_lookups(pid, near));
        Ok((started, Some(Relayed { peer: to, local: None })))
    }

    /// Calls `done` once a socket that is under way has connected.
    pub fn when_connected(
        &self,
        socket: &Socket,
        done: impl FnOnce() + Send + 'static,
    ) -> io::Result<()> {
        let runtime = self.runtime()?;
        let _entered = runtime.enter();
        let socket = TcpStream::from_std(socket.try_clone()?.into())?;
        runtime.spawn(async move {
            if socket.writable().await.is_ok() && socket.peer_addr().is_ok() {
                done();
            }
        });
        Ok(())
    }

    /// Connects `socket` to a new one of ours, through a port that is open only meanwhile.
    fn pair(&self, socket: &Socket, to: SocketAddr) -> io::Result<(io::Result<()>, TcpStream)> {
        let listener = listener(to, 8)?;
        listener.set_read_timeout(Some(PAIRING_LIMIT))?;
        let started = match socket.connect(&listener.local_addr()?) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => return Err(error),
            started => started,
        };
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
