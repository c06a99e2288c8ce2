//! Reads and writes that never block, on descriptors of any kind.
//!
//! Our stdin and stdout may share their open file descriptions with the parent, so `O_NONBLOCK` is
//! never set on them. tokio's pipe types serve only to put a descriptor in the reactor.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind, IsTerminal, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::task::{Context, Poll};

use mcpbox_mcp::Outbox;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{MsgFlags, recv, send};
use tokio::net::unix::pipe::{Receiver, Sender};

/// Opening this device again would make a new terminal.
const PTY_MASTER: u64 = libc::makedev(5, 2);

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    /// A pipe whose description is ours alone, and is non-blocking.
    Pipe,
    /// Takes a flag with each call.
    Socket,
    /// A terminal opened again as non-blocking, or a file, which never waits for a peer.
    Plain,
    /// Could not be opened again: ask first, then move no more than is sure to fit.
    Polled,
}

pub struct Port {
    /// The descriptor as it was given. A FIFO that is opened again can miss a hang-up.
    given: OwnedFd,
    file: File,
    mode: Mode,
}

impl Port {
    /// A pipe that nobody else has this end of.
    pub fn private(pipe: OwnedFd) -> io::Result<Self> {
        let flags = OFlag::from_bits_retain(fcntl(&pipe, FcntlArg::F_GETFL)?);
        fcntl(&pipe, FcntlArg::F_SETFL(flags | OFlag::O_NONBLOCK))?;
        Ok(Self { file: pipe.try_clone()?.into(), given: pipe, mode: Mode::Pipe })
    }

    /// A descriptor whose flags are not ours to change.
    pub fn shared(given: OwnedFd, writes: bool) -> io::Result<Self> {
        let file = File::from(given.try_clone()?);
        let metadata = file.metadata()?;
        let reopen = |file, mode| {
            OpenOptions::new()
                .read(!writes)
                .write(writes)
                .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
                .open(format!("/proc/self/fd/{}", given.as_raw_fd()))
                .map_or((file, Mode::Polled), |own| (own, mode))
        };
        let (file, mode) = match metadata.file_type() {
            kind if kind.is_socket() => (file, Mode::Socket),
            kind if kind.is_fifo() => reopen(file, Mode::Pipe),
            _ if !file.is_terminal() => (file, Mode::Plain),
            _ if metadata.rdev() == PTY_MASTER => (file, Mode::Polled),
            _ => reopen(file, Mode::Plain),
        };
        Ok(Self { given, file, mode })
    }

    fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.mode {
            Mode::Socket => Ok(recv(self.file.as_raw_fd(), buffer, MsgFlags::MSG_DONTWAIT)?),
            Mode::Polled => self.ask(PollFlags::POLLIN).and_then(|()| (&self.file).read(buffer)),
            Mode::Pipe | Mode::Plain => (&self.file).read(buffer),
        }
    }

    fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        match self.mode {
            Mode::Socket => {
                let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
                Ok(send(self.file.as_raw_fd(), bytes, flags)?)
            }
            Mode::Polled => {
                self.ask(PollFlags::POLLOUT)?;
                (&self.file).write(&bytes[..bytes.len().min(libc::PIPE_BUF)])
            }
            Mode::Pipe | Mode::Plain => (&self.file).write(bytes),
        }
    }

    fn ask(&self, events: PollFlags) -> io::Result<()> {
        match poll(&mut [PollFd::new(self.file.as_fd(), events)], PollTimeout::ZERO)? {
            0 => Err(ErrorKind::WouldBlock.into()),
            _ => Ok(()),
        }
    }
}

/// Makes `try_io` forget that the descriptor was ready. It does not forget a hang-up.
fn not_ready() -> io::Result<()> {
    Err(ErrorKind::WouldBlock.into())
}

pub struct Source {
    port: Port,
    /// `None` for what epoll does not take: a file or `/dev/null`, which is always ready.
    events: Option<Receiver>,
    may_have_data: bool,
    pub hung_up: bool,
}

impl Source {
    pub fn new(port: Port) -> io::Result<Self> {
        let events = match Receiver::from_owned_fd_unchecked(port.given.try_clone()?) {
            Err(error) if error.raw_os_error() == Some(libc::EPERM) => None,
            events => Some(events?),
        };
        Ok(Self { port, events, may_have_data: true, hung_up: false })
    }

    /// Takes the reactor's news and asks for more, without a syscall. Gives whether to read.
    pub fn watch(&mut self, context: &mut Context<'_>) -> bool {
        if let Some(events) = &self.events
            && events.poll_read_ready(context).is_ready()
        {
            self.may_have_data = true;
            let _ = events.try_io(not_ready);
            self.hung_up |= events.poll_read_ready(context).is_ready();
        }
        self.may_have_data
    }

    /// After a read: whether there may be bytes, or an end, that will cause no wake-up.
    pub fn may_have_more(&self) -> bool {
        self.may_have_data || self.hung_up
    }

    /// Gives 0 at the end of the stream, which an error also is.
    pub fn read(&mut self, buffer: &mut [u8]) -> Poll<usize> {
        loop {
            match self.port.read(buffer) {
                Ok(count) => {
                    // A short read has emptied a pipe or a socket, so there is no need to ask again.
                    let is_stream = matches!(self.port.mode, Mode::Pipe | Mode::Socket);
                    self.may_have_data = !is_stream || count == buffer.len();
                    return Poll::Ready(count);
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.may_have_data = false;
                    return Poll::Pending;
                }
                Err(_) => return Poll::Ready(0),
            }
        }
    }
}

pub struct Sink {
    port: Port,
    /// Only while a write waits. A socket would otherwise wake us each time that its peer reads.
    events: Option<Sender>,
}

impl Sink {
    pub fn new(port: Port) -> Self {
        Self { port, events: None }
    }

    /// Writes what the descriptor takes, asks to be woken for the rest, and gives the count.
    pub fn flush(&mut self, outbox: &mut Outbox, context: &mut Context<'_>) -> io::Result<usize> {
        let mut total = 0;
        let mut was_ready = false;
        while let Some(bytes) = outbox.front() {
            if let Some(events) = &self.events
                && events.poll_write_ready(context)?.is_pending()
            {
                return Ok(total);
            }
            match self.port.write(bytes) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(count) => {
                    outbox.advance(count);
                    total += count;
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => match &self.events {
                    // Only a hang-up is still there after readiness was cleared.
                    Some(_) if was_ready => return Err(ErrorKind::BrokenPipe.into()),
                    Some(events) => {
                        was_ready = true;
                        let _ = events.try_io(not_ready);
                    }
                    None => {
                        let copy = self.port.given.try_clone()?;
                        self.events = Some(Sender::from_owned_fd_unchecked(copy)?);
                    }
                },
                Err(error) => return Err(error),
            }
        }
        self.events = None;
        Ok(total)
    }
}
