//! The line between the daemon and the process that reads records and talks to collectors.
//!
//! For each connection that asks about records, the daemon hands the exporter a socket, with the
//! caller's user and process as the kernel gave them. It then passes on requests and responses.

use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::sys::signal::Signal;
use nix::unistd::Pid;
use parking_lot::Mutex;

use crate::channel::Channel;
use crate::client::Connection;
use crate::messages::{Ask, MAX_REQUEST, PROTOCOL, Peer, Request, Response};

const START_LIMIT: Duration = Duration::from_secs(60);
/// Longer than it spends on what is still to be sent.
const END_LIMIT: Duration = Duration::from_secs(5);
const STACK_BYTES: usize = 512 << 10;

pub(crate) struct Exporter {
    pub pid: Pid,
    line: Mutex<Channel>,
}

impl Exporter {
    /// Returns once it is ready.
    pub fn start(mut command: Command) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let child = command.stdin(OwnedFd::from(theirs)).env_remove("NOTIFY_SOCKET").spawn();
        let pid = Pid::from_raw(child.context("cannot start the exporter")?.id().cast_signed());
        drop(command);
        let line = Channel(ours);
        let ready = line.receive::<Response>(MAX_REQUEST, Some(START_LIMIT));
        match ready.context("the exporter did not start")?.0.error {
            Some(error) => bail!(error),
            None => Ok(Self { pid, line: Mutex::new(line) }),
        }
    }

    pub fn connect(&self, peer: &Peer) -> Result<Connection> {
        let (ours, theirs) = UnixStream::pair()?;
        self.line.lock().send(peer, &[theirs.as_fd()]).context("the exporter is out of reach")?;
        Ok(Connection(Channel(ours)))
    }

    pub fn reload(&self) -> Result<()> {
        let daemon = Peer { uid: 0, pid: std::process::id() };
        self.connect(&daemon)?.ask(Ask::Reload(()), &[]).map(drop)
    }

    /// Has it send what it still holds, and waits for its end.
    pub fn finish(&self) {
        let line = self.line.lock();
        let _ = line.0.shutdown(Shutdown::Write);
        let _ = line.receive::<Response>(0, Some(END_LIMIT));
    }
}

/// The exporter's side. It tells the daemon how its start went, and then serves until that stops.
/// `begin` gives what answers one connection, on a thread of its own.
pub fn serve<T, F>(started: Result<T>, begin: impl Fn(&T, Peer) -> F) -> Result<T>
where
    F: FnMut(Ask) -> Result<Response> + Send + 'static,
{
    // Else it would keep its port from a daemon that is started in place of a killed one.
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
    let line = Channel(io::stdin().as_fd().try_clone_to_owned()?.into());
    let error = started.as_ref().err().map(|error| format!("{error:#}"));
    line.send(&Response { error, ..Response::default() }, &[])?;
    let state = started?;
    while let Ok((peer, mut sockets)) = line.receive::<Peer>(MAX_REQUEST, None) {
        let Some(socket) = sockets.pop() else { continue };
        let (channel, mut answer) = (Channel(socket.into()), begin(&state, peer));
        let thread = std::thread::Builder::new().name("caller".into()).stack_size(STACK_BYTES);
        let _ = thread.spawn(move || {
            while let Ok((Request { ask: Some(ask), .. }, _)) = channel.receive(MAX_REQUEST, None) {
                let response = answer(ask).unwrap_or_else(|error| Response::refusing(&error));
                let _ = channel.send(&Response { protocol: PROTOCOL, ..response }, &[]);
            }
        });
    }
    Ok(state)
}
