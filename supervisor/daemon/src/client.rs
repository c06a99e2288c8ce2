//! A supervisor's requests to the daemon.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;
use nix::unistd::Pid;
use rustix::process::{PidfdFlags, pidfd_open};
use socket2::{Domain, SockAddr, Socket, Type};

use super::channel::{Channel, MESSAGE_LIMIT};
use super::messages::{
    Ask, Attach, Checkpoint, LiveRun, PROTOCOL, Request, Response, RunOf, Welcome, Witnessed,
};

const MAX_RESPONSE: usize = 64 << 20;
const RESPONSE_LIMIT: Duration = Duration::from_secs(15);

/// A daemon that has answered.
pub struct Daemon {
    pub socket: PathBuf,
    pub welcome: Welcome,
}

/// One sandbox's place at the daemon, which lasts as long as its connection.
pub struct Slot {
    connection: Connection,
    /// The recorder's two, and then the gate's three if there is a gate.
    pub maps: Vec<OwnedFd>,
}

pub struct Connection(pub(crate) Channel);

impl Connection {
    pub fn open(path: &Path) -> io::Result<Self> {
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        // This bounds the wait for a place in the listener's queue.
        socket.set_write_timeout(Some(MESSAGE_LIMIT))?;
        socket.connect(&SockAddr::unix(path)?)?;
        let stream = UnixStream::from(socket);
        match getsockopt(&stream, PeerCredentials)?.uid() {
            0 => Ok(Self(Channel(stream))),
            uid => Err(io::Error::other(format!("it belongs to user {uid}, and not to root"))),
        }
    }

    pub fn ask(
        &self,
        ask: Ask,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<(Response, Vec<OwnedFd>)> {
        // A daemon that turns the connection away says why before it reads anything.
        let sent = self.0.send(&Request { protocol: PROTOCOL, ask: Some(ask) }, descriptors);
        let wait = if sent.is_ok() { RESPONSE_LIMIT } else { Duration::ZERO };
        let (response, descriptors): (Response, _) = self.0.receive(MAX_RESPONSE, Some(wait))?;
        ensure!(
            response.protocol == PROTOCOL,
            "it speaks protocol {}, and this mcpbox speaks {PROTOCOL}: install one version of \
             both, and restart the daemon",
            response.protocol
        );
        match &response.error {
            Some(error) => bail!("{error}"),
            None => Ok((response, descriptors)),
        }
    }
}

impl Daemon {
    /// `None` if none is running.
    pub fn find() -> Result<Option<Self>> {
        let socket = super::socket_path();
        let connection = match Connection::open(&socket) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) =>
            {
                return Ok(None);
            }
            connection => connection.map_err(anyhow::Error::from),
        };
        let welcome =
            connection.and_then(|it| it.ask(Ask::Hello(()), &[])?.0.welcome.context("no welcome"));
        let welcome =
            welcome.with_context(|| format!("cannot use the daemon at {}", socket.display()))?;
        Ok(Some(Self { socket, welcome }))
    }

    pub fn reserve(socket: &Path) -> Result<Slot> {
        let reserve = || {
            let connection = Connection::open(socket)?;
            let (_, maps) = connection.ask(Ask::Reserve(()), &[])?;
            anyhow::Ok(Slot { connection, maps })
        };
        reserve().context("the daemon gave no sandbox")
    }

    /// The caller's, or for root everyone's.
    pub fn runs(&self) -> Result<Vec<LiveRun>> {
        Ok(Connection::open(&self.socket)?.ask(Ask::Status(()), &[])?.0.runs)
    }

    /// The caller's, or for root everyone's.
    pub fn witnessed(&self) -> Result<Vec<Witnessed>> {
        Ok(Connection::open(&self.socket)?.ask(Ask::Witnessed(()), &[])?.0.witnessed)
    }

    pub fn checkpoints(&self, run: &str, uid: u32) -> Result<Vec<Checkpoint>> {
        let ask = Ask::Checkpoints(RunOf { run: run.into(), uid });
        Ok(Connection::open(&self.socket)?.ask(ask, &[])?.0.checkpoints)
    }
}

impl Slot {
    /// Gives the gate's generation, and two pipes that end if the probes are about to detach.
    pub fn attach(&self, child: Pid, wants_gate: bool) -> Result<(u64, [OwnedFd; 2])> {
        let child = rustix::process::Pid::from_raw(child.as_raw()).context("no such process")?;
        let child = pidfd_open(child, PidfdFlags::empty())?;
        let asked = self
            .connection
            .ask(Ask::Attach(Attach { declines_gate: !wants_gate }), &[child.as_fd()]);
        let (response, tripwires) = asked.context("the daemon did not take the server")?;
        Ok((
            response.generation,
            tripwires.try_into().map_err(|_| anyhow!("the daemon sent no tripwires"))?,
        ))
    }
}
