//! Carries one TCP connection, and lets bytes out only while its host is granted.
//!
//! A connection stays open between calls, so that a keep-alive pool finds it working at the next
//! one. It is reset if the server writes to it meanwhile. Each later call that sends gets a record.

use std::io;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use mcpbox_decide::{Decision, Denial, Follower, Judgement, Op};
use nix::errno::Errno;
use parking_lot::Mutex;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio::sync::{Notify, oneshot};

use super::tls::{self, Opening};
use super::{Address, Egress, Opened, Route};

/// A buffer doubles from the first size to the second while reads keep filling it.
const SMALL_BUFFER: usize = 4 << 10;
const LARGE_BUFFER: usize = 512 << 10;

/// TLS records up to this size are a pool's goodbyes and pings, which raise no alarm when dropped.
const TLS_CHATTER: u64 = 64;

const LAST_WORDS: Duration = Duration::from_millis(100);
/// How long an interceptor has for what a server wrote just before it closed.
const IN_TRANSIT: Duration = Duration::from_secs(1);
const KEEPALIVE: Duration = Duration::from_secs(60);

pub struct Relay {
    egress: Arc<Egress>,
    pid: u32,
    /// To the server, and to its peer.
    near: TcpStream,
    far: TcpStream,
    /// To the interceptor, in place of `far`, once that has taken the connection over.
    via: OnceLock<TcpStream>,
    taken_over: Notify,
    state: Mutex<State>,
    cut: Notify,
}

struct State {
    route: Route,
    flow: Flow,
    is_tls: bool,
    /// The newest call in flight at its last record.
    recorded_in: Option<u64>,
    /// Bytes that are not read yet, and that a record already stands for.
    recorded_ahead: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Flow {
    Open,
    /// The grant has ended. This many bytes were written before it did.
    Paused {
        written_before: u64,
    },
    Cut,
}

impl Relay {
    /// `closed` ends when the server has closed its socket.
    pub fn start(
        egress: Arc<Egress>,
        pid: u32,
        route: Route,
        [near, far]: [TcpStream; 2],
        closed: oneshot::Receiver<()>,
    ) -> impl Future<Output = ()> {
        for socket in [&near, &far] {
            // The server's own socket has already batched what it wanted batched.
            let _ = socket.set_nodelay(true);
            let _ =
                SockRef::from(socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE));
        }
        let recorded_in = route.newest_call();
        let state =
            State { route, flow: Flow::Open, is_tls: false, recorded_in, recorded_ahead: 0 };
        let state = Mutex::new(state);
        let (via, taken_over, cut) = Default::default();
        let relay = Arc::new(Self { egress, pid, near, far, via, taken_over, state, cut });
        relay.egress.track(Arc::downgrade(&relay) as Weak<dyn Follower>);
        // The call may have ended while the peer was being reached.
        relay.after_change();
        let sending = relay.egress.sending.clone();
        async move {
            let outward = async {
                let _sending = sending;
                relay.outward().await
            };
            // A peer need never close its side.
            let inward = async {
                let direct = async {
                    tokio::select! {
                        biased;
                        () = relay.taken_over.notified() => None,
                        carried = relay.inward() => Some(carried),
                    }
                };
                let inward = async {
                    if let Some(carried) = direct.await { carried } else { relay.inward().await }
                };
                tokio::select! {
                    carried = inward => carried,
                    _ = closed => Ok(()),
                }
            };
            let carried = tokio::select! {
                carried = async { tokio::try_join!(outward, inward) } => carried.is_ok(),
                () = relay.cut.notified() => false,
            };
            if !carried {
                // Both sides see a reset, and neither takes a cut stream for a whole one.
                for socket in [&relay.near, &relay.far] {
                    let _ = SockRef::from(socket).set_linger(Some(Duration::ZERO));
                }
            } else if relay.via.get().is_some() {
                tokio::time::sleep(IN_TRANSIT).await;
            }
            // The interceptor has the socket too, and may be waiting for a peer that never answers.
            relay.via.get().inspect(|_| _ = SockRef::from(&relay.far).shutdown(Shutdown::Both));
        }
    }

    async fn outward(&self) -> io::Result<()> {
        let mut buffer = Buffer::new();
        let mut opening = Vec::new();
        let name = loop {
            let bytes = buffer.fill(&self.near, |space| self.read_granted(space)).await?;
            opening.extend_from_slice(bytes);
            match tls::opening(&opening) {
                Opening::Incomplete if !bytes.is_empty() => {}
                Opening::Incomplete | Opening::NotTls => break None,
                Opening::Hello(name) => {
                    break self.check_server_name(name.clone()).map(|()| name)?;
                }
                Opening::Malformed => {
                    break self.check_server_name(Some("(unreadable)".into())).map(|()| None)?;
                }
            }
        };
        if !opening.is_empty() {
            self.offer_to_interceptor(name)?;
        }
        let mut delivered = write_all(self.far(), &opening).await;
        drop(opening);
        while delivered.is_ok() {
            match buffer.fill(&self.near, |space| self.read_granted(space)).await? {
                [] => return half_close(self.far()),
                bytes => delivered = write_all(self.far(), bytes).await,
            }
        }
        // A peer that stopped reading may have said why. `inward` gets a moment to deliver that.
        tokio::time::sleep(LAST_WORDS).await;
        delivered
    }

    fn offer_to_interceptor(&self, name: Option<String>) -> io::Result<()> {
        let Route { to, name: judged, .. } = self.state.lock().route.clone();
        let (Some(interceptor), Address::Inet(to)) = (self.egress.interceptor.clone(), to) else {
            return Ok(());
        };
        let (clock, name, peer) = (&self.egress.clock, name.or(judged), self.far.as_fd());
        let opened = Opened { clock, pid: self.pid, name: name.as_deref(), to, peer };
        if let Some(stream) = interceptor.take_over(opened)? {
            // It is only read, written and shut down, so any kind of stream will do.
            let _ = self.via.set(TcpStream::from_std(stream.into())?);
            self.taken_over.notify_one();
        }
        Ok(())
    }

    fn far(&self) -> &TcpStream {
        self.via.get().unwrap_or(&self.far)
    }

    async fn inward(&self) -> io::Result<()> {
        let (mut buffer, far) = (Buffer::new(), self.far());
        loop {
            match buffer.fill(far, |space| far.try_read(space)).await? {
                [] => return half_close(&self.near),
                bytes => write_all(&self.near, bytes).await?,
            }
        }
    }

    /// Reads under the lock, so that each byte falls on one side of a grant's end.
    fn read_granted(&self, space: &mut [u8]) -> io::Result<usize> {
        let mut state = self.state.lock();
        match state.flow {
            Flow::Open => {
                let read = self.near.try_read(space)?;
                // Asked after the read, since another run may have set it just before these bytes
                // were written.
                if read > 0 && state.route.judgement.until_tainted && self.egress.clock.is_tainted()
                {
                    state.route.judgement = self.judge(&state);
                    if self.egress.blocks(&state.route.judgement) {
                        return Err(self.cut_for_sending(&mut state, read as u64));
                    }
                }
                self.record_sending(&mut state, read as u64);
                state.recorded_ahead -= read as u64;
                Ok(read)
            }
            Flow::Paused { written_before: 0 } => match self.near.try_read(space)? {
                0 => Ok(0),
                late => {
                    let denial = state.route.judgement.decision.clone();
                    state.route.judgement = self.egress.clock.place(denial, None);
                    Err(self.cut_for_sending(&mut state, late as u64))
                }
            },
            Flow::Paused { written_before } => {
                let limit = space.len().min(written_before as usize);
                let read = self.near.try_read(&mut space[..limit])?;
                state.flow = Flow::Paused { written_before: written_before - read as u64 };
                state.recorded_ahead = state.recorded_ahead.saturating_sub(read as u64);
                Ok(read)
            }
            Flow::Cut => Err(Errno::EACCES.into()),
        }
    }

    /// Sees to it that a record stands for the next `bytes`, which were written just now.
    fn record_sending(&self, state: &mut State, bytes: u64) {
        if bytes <= state.recorded_ahead {
            return;
        }
        state.recorded_ahead = bytes;
        let newest = self.egress.calls_in_flight().pop();
        // An older call that is still in flight was so at the last record too.
        if newest == state.recorded_in || (newest.is_some() && newest < state.recorded_in) {
            return;
        }
        let judgement = self.judge(state);
        let route = Route { judgement, ..state.route.clone() };
        if !self.egress.blocks(&route.judgement) {
            state.recorded_in = route.newest_call();
            self.egress.record(self.pid, Op::Send, &route);
        }
    }

    fn judge(&self, state: &State) -> Judgement {
        self.egress.judge(&state.route.to, state.route.name.as_deref(), false)
    }

    fn cut_for_sending(&self, state: &mut State, late_bytes: u64) -> io::Error {
        let mut route = state.route.clone();
        if state.is_tls && late_bytes <= TLS_CHATTER {
            route.judgement.decision = Decision::Denied(Denial::Quiet);
        }
        self.egress.record(self.pid, Op::Send, &route);
        state.flow = Flow::Cut;
        self.cut.notify_one();
        Errno::EACCES.into()
    }

    /// One address may serve many sites, so the name that a hello asks for is judged too. An address
    /// that is granted as such may be asked for any.
    fn check_server_name(&self, name: Option<String>) -> io::Result<()> {
        let mut state = self.state.lock();
        state.is_tls = true;
        if name.is_none() || name == state.route.name {
            state.route.is_by_name |= name.is_some();
            return Ok(());
        }
        let judgement = self.egress.judge(&state.route.to, name.as_deref(), false);
        let route = Route { to: state.route.to.clone(), name, is_by_name: true, judgement };
        if route.is_granted() {
            state.route = route;
        } else if !self.egress.record(self.pid, Op::Connect, &route) {
            return Err(Errno::EACCES.into());
        }
        Ok(())
    }

    /// Bytes that the server has written and the relay has not read yet.
    fn unread(&self) -> u64 {
        // An acknowledgement releases what the server's socket is holding back to batch.
        let _ = SockRef::from(&self.near).set_tcp_quickack(true);
        rustix::io::ioctl_fionread(&self.near).unwrap_or(0)
    }
}

impl Follower for Relay {
    /// What a call wrote just before its response is the call's, though it is read afterwards.
    fn before_change(&self) {
        let mut state = self.state.lock();
        if state.flow == Flow::Open {
            self.record_sending(&mut state, rustix::io::ioctl_fionread(&self.near).unwrap_or(0));
        }
    }

    fn after_change(&self) {
        let mut state = self.state.lock();
        let judgement = self.judge(&state);
        match (state.flow, self.egress.blocks(&judgement)) {
            // What is unread may have been written after the taint.
            (Flow::Open, true) if state.route.judgement.until_tainted => {
                state.flow = Flow::Paused { written_before: 0 };
            }
            (Flow::Open, true) => state.flow = Flow::Paused { written_before: self.unread() },
            (Flow::Paused { written_before }, false) => {
                match self.unread().saturating_sub(written_before) {
                    0 => state.flow = Flow::Open,
                    late => _ = self.cut_for_sending(&mut state, late),
                }
            }
            _ => {}
        }
        state.route.judgement = judgement;
    }

    /// No later call brings back a grant that the user has taken away.
    fn after_replacing(&self) {
        let (was_open, route) = {
            let state = self.state.lock();
            (state.flow == Flow::Open, state.route.clone())
        };
        // A name that is now denied may have this address.
        if let Some(named) = route.name.is_none().then(|| self.egress.route(route.to)) {
            self.state.lock().route.name = named.name;
        }
        self.after_change();
        let mut state = self.state.lock();
        if was_open && state.flow != Flow::Open {
            state.flow = Flow::Cut;
            self.cut.notify_one();
        }
    }
}

struct Buffer {
    bytes: Vec<u8>,
    was_filled: bool,
}

impl Buffer {
    fn new() -> Self {
        Self { bytes: vec![0; SMALL_BUFFER], was_filled: false }
    }

    /// Empty at the end of the stream.
    async fn fill(
        &mut self,
        from: &TcpStream,
        read: impl Fn(&mut [u8]) -> io::Result<usize>,
    ) -> io::Result<&[u8]> {
        if self.was_filled && self.bytes.len() < LARGE_BUFFER {
            self.bytes = vec![0; self.bytes.len() * 2];
        }
        // One fast transfer must not starve the other connections.
        tokio::task::coop::consume_budget().await;
        loop {
            from.readable().await?;
            match read(&mut self.bytes) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                read => {
                    let length = read?;
                    self.was_filled = length == self.bytes.len();
                    return Ok(&self.bytes[..length]);
                }
            }
        }
    }
}

async fn write_all(to: &TcpStream, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        to.writable().await?;
        match to.try_write(bytes) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            written => bytes = &bytes[written?..],
        }
    }
    Ok(())
}

/// A peer that is already gone needs no telling.
fn half_close(socket: &TcpStream) -> io::Result<()> {
    let _ = SockRef::from(socket).shutdown(Shutdown::Write);
    Ok(())
}
