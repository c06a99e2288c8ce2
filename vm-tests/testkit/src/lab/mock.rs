//! Peers that record who came and what they sent.

use std::io::{self, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::thread;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use socket2::{Socket, Type};

use super::Lab;
use crate::wait_until;

/// One connection, or one datagram.
#[derive(Clone, Debug, Default)]
pub struct Visit {
    pub bytes: Vec<u8>,
    /// The mock has finished with it, so `bytes` is complete.
    pub is_over: bool,
    pub was_reset: bool,
}

/// It serves until the test process ends.
#[derive(Clone)]
pub struct Mock {
    socket: Arc<Socket>,
    visits: Arc<Mutex<Vec<Visit>>>,
}

/// The mock's end of a connection. What is read from it is recorded.
pub struct Peer {
    pub socket: Socket,
    visits: Arc<Mutex<Vec<Visit>>>,
    index: usize,
}

impl Lab {
    /// Serves each TCP or Unix connection on a thread of its own.
    pub fn stream(
        &self,
        address: &str,
        serve: impl Fn(&mut Peer) -> io::Result<()> + Send + Sync + 'static,
    ) -> Mock {
        let (socket, serve) = (self.bind(address, Type::STREAM), Arc::new(serve));
        socket.listen(4096).expect("the socket is bound");
        Mock::start(socket, move |mock, visits| {
            let Ok((socket, _)) = mock.socket.accept() else { return };
            let mut peer = Peer { socket, visits: mock.visits.clone(), index: visits.len() };
            visits.push(Visit::default());
            let serve = serve.clone();
            thread::spawn(move || {
                let failure = serve(&mut peer).err().map(|error| error.kind());
                let visit = &mut peer.visits.lock().unwrap()[peer.index];
                visit.was_reset = failure == Some(io::ErrorKind::ConnectionReset);
                visit.is_over = true;
            });
        })
    }

    /// Sends back what each connection sends.
    pub fn echo(&self, address: &str) -> Mock {
        self.stream(address, Peer::echo)
    }

    /// Answers each UDP or Unix datagram whose sender has an address.
    pub fn datagrams(
        &self,
        address: &str,
        answer: impl Fn(&[u8]) -> Vec<u8> + Send + 'static,
    ) -> Mock {
        Mock::start(self.bind(address, Type::DGRAM), move |mock, visits| {
            let Ok((_, from)) = mock.socket.peek_from(&mut [MaybeUninit::uninit()]) else { return };
            let mut bytes = vec![0; 1 << 16];
            let length = (&*mock.socket).read(&mut bytes).expect("a datagram is waiting");
            bytes.truncate(length);
            let _ = mock.socket.send_to_with_flags(&answer(&bytes), &from, libc::MSG_DONTWAIT);
            visits.push(Visit { bytes, is_over: true, was_reset: false });
        })
    }
}

impl Mock {
    /// `take` runs under the lock, so an arrival is always either waiting or recorded.
    fn start(socket: Socket, take: impl Fn(&Self, &mut Vec<Visit>) + Send + 'static) -> Self {
        let mock = Self { socket: Arc::new(socket), visits: Arc::default() };
        let served = mock.clone();
        thread::spawn(move || {
            loop {
                if served.has_waiting(PollTimeout::NONE) {
                    take(&served, &mut served.visits.lock().unwrap());
                }
            }
        });
        mock
    }

    fn has_waiting(&self, limit: PollTimeout) -> bool {
        poll(&mut [PollFd::new(self.socket.as_fd(), PollFlags::POLLIN)], limit) == Ok(1)
    }

    fn inspect<T>(&self, look: impl FnOnce(&[Visit]) -> T) -> T {
        wait_until("the mock has taken what is waiting", || !self.has_waiting(PollTimeout::ZERO));
        look(&self.visits.lock().unwrap())
    }

    /// How many connections or datagrams have arrived.
    pub fn count(&self) -> usize {
        self.inspect(<[Visit]>::len)
    }

    /// What each has sent so far, as text.
    pub fn texts(&self) -> Vec<String> {
        let text = |visit: &Visit| String::from_utf8_lossy(&visit.bytes).into_owned();
        self.inspect(|visits| visits.iter().map(text).collect())
    }

    /// Waits until the visit with this index is over.
    #[track_caller]
    pub fn finished(&self, index: usize) -> Visit {
        let is_over = |visits: &[Visit]| visits.get(index).is_some_and(|visit| visit.is_over);
        wait_until("the mock's visit is over", || self.inspect(is_over));
        self.inspect(|visits| visits[index].clone())
    }
}

impl Peer {
    /// Sends back what comes, until the other side has finished.
    pub fn echo(&mut self) -> io::Result<()> {
        let mut back = self.socket.try_clone()?;
        io::copy(self, &mut back).map(drop)
    }

    /// Reads until the other side has finished.
    pub fn drain(&mut self) -> io::Result<()> {
        io::copy(self, &mut io::sink()).map(drop)
    }
}

impl Read for Peer {
    fn read(&mut self, space: &mut [u8]) -> io::Result<usize> {
        let length = self.socket.read(space)?;
        self.visits.lock().unwrap()[self.index].bytes.extend_from_slice(&space[..length]);
        Ok(length)
    }
}

impl Write for Peer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.socket.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
