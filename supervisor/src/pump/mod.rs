//! Moves bytes between the client, a `Session` and the server, on the runtime's one thread.
//!
//! A small message costs one wake-up, one read and one write.

mod backlog;
mod channel;
mod port;
mod reader;
mod server_stderr;
#[cfg(test)]
mod tests;
mod writer;

use std::future::poll_fn;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use mcpbox_mcp::{Framer, Observer, Outbox, Session, Side};
use tokio::time::{Sleep, sleep_until, timeout};

pub use backlog::{Backlog, Charge};
pub use channel::{Receiver, Sender, channel};
use port::{Port, Sink, Source};
pub use reader::Reader;
pub use server_stderr::ServerStderr;
pub use writer::Writer;

const READ_BYTES: usize = 64 << 10;
/// Rounds of reading and writing before the runtime's other work gets a turn.
const ROUNDS: usize = 16;
/// Reads that take what is left in a pipe at the end. Bounded, in case a writer is still there.
const LAST_READS: usize = 256;
/// How long `finish` waits for a client that reads nothing.
const FLUSH_LIMIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// Our stdin has ended or hung up, or a write to our stdout has failed.
    ClientClosed,
    /// A call that was still waiting when the client closed has been sent.
    LateCall,
    ServerOutputClosed,
    /// After [`Pump::retire_server`]: it had no call left, and its input is closed.
    Retired,
}

/// Our ends of one process's three streams.
pub struct ServerPipes {
    pub input: OwnedFd,
    pub output: OwnedFd,
    pub errors: ServerStderr,
}

#[derive(Clone, Copy, PartialEq)]
enum Service {
    Relaying,
    /// The server is to be replaced once it is idle.
    Retiring,
    /// The client is not read until there is a new server.
    Retired,
}

/// One side's two streams. Each is `None` once it is closed.
struct Peer {
    source: Option<Source>,
    framer: Framer,
    sink: Option<Sink>,
    reported: bool,
}

impl Peer {
    fn new(input: Port, output: Port) -> io::Result<Self> {
        let (source, sink) = (Some(Source::new(input)?), Some(Sink::new(output)));
        Ok(Self { source, framer: Framer::default(), sink, reported: false })
    }

    /// Gives whether any bytes were written. What is meant for a closed stream is dropped.
    fn flush(&mut self, outbox: &mut Outbox, context: &mut Context<'_>) -> bool {
        if let Some(Ok(count)) = self.sink.as_mut().map(|sink| sink.flush(outbox, context)) {
            return count > 0;
        }
        self.sink = None;
        *outbox = Outbox::default();
        false
    }
}

pub struct Pump {
    session: Session,
    client: Peer,
    server: Peer,
    buffer: Vec<u8>,
    /// How many calls were waiting at the last look.
    waiting: usize,
    /// Set only while the session has a deadline, so that an idle pump never wakes.
    timer: Option<Pin<Box<Sleep>>>,
    server_stderr: Option<ServerStderr>,
    service: Service,
}

impl Pump {
    /// The client is on our stdin and stdout. Needs a current-thread runtime with I/O and time.
    pub fn new(session: Session, server: ServerPipes) -> io::Result<Self> {
        let client =
            [io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?];
        Self::between(session, client, server)
    }

    fn between(session: Session, client: [OwnedFd; 2], server: ServerPipes) -> io::Result<Self> {
        let [input, output] = client;
        Ok(Self {
            session,
            waiting: 0,
            client: Peer::new(Port::shared(input, false)?, Port::shared(output, true)?)?,
            server: Peer::new(Port::private(server.output)?, Port::private(server.input)?)?,
            buffer: vec![0; READ_BYTES],
            timer: None,
            server_stderr: Some(server.errors),
            service: Service::Relaying,
        })
    }

    /// Relays, and runs the session's timers, until something happens. Each closing is reported
    /// once; afterwards it goes on relaying what is left. Cancel-safe.
    pub async fn next(&mut self, observer: &mut impl Observer) -> Event {
        poll_fn(|context| self.poll(context, observer)).await
    }

    pub fn retire_server(&mut self) {
        if self.service == Service::Relaying {
            self.service = Service::Retiring;
        }
    }

    /// For when the server's tree is dead: forwards what it left in its pipes.
    pub fn server_ended(&mut self, observer: &mut impl Observer) {
        self.session.stop_admitting();
        self.read_rest(Side::Server, observer);
        self.end_input(Side::Server, observer);
    }

    /// Answers the open requests with errors that include `why`, unless they can go to a next process.
    pub fn fail_open(&mut self, observer: &mut impl Observer, why: &str, has_next: bool) {
        if !(has_next && self.session.can_start_over()) {
            self.session.fail_open(why, observer);
        }
    }

    /// Whether the server owes an answer.
    pub fn is_awaited(&self) -> bool {
        !self.session.is_idle()
    }

    /// After [`Self::server_ended`], goes on with another process.
    pub fn adopt(&mut self, server: ServerPipes, observer: &mut impl Observer) -> io::Result<()> {
        self.server = Peer::new(Port::private(server.output)?, Port::private(server.input)?)?;
        self.server_stderr.replace(server.errors).into_iter().for_each(ServerStderr::finish);
        (self.service, self.client.reported) = (Service::Relaying, false);
        self.session.restart(observer);
        Ok(())
    }

    /// After [`Self::server_ended`], answers every other request too, and flushes stdout and stderr.
    pub async fn finish(mut self, observer: &mut impl Observer, why: &str) {
        self.session.end(why, observer);
        // A server that fails at once may be gone before the first request was read.
        self.read_rest(Side::Client, observer);

        while !self.session.to_client.is_empty() {
            let progress = poll_fn(|context| {
                let outbox = &mut self.session.to_client;
                let moved = self.client.flush(outbox, context) || outbox.is_empty();
                if moved { Poll::Ready(()) } else { Poll::Pending }
            });
            if timeout(FLUSH_LIMIT, progress).await.is_err() {
                break;
            }
        }
        self.server_stderr.into_iter().for_each(ServerStderr::finish);
    }

    fn poll(&mut self, context: &mut Context<'_>, observer: &mut impl Observer) -> Poll<Event> {
        for _ in 0..ROUNDS {
            let mut busy = self.run_timer(context, observer);
            for from in [Side::Client, Side::Server] {
                let has_data =
                    self.peer(from).source.as_mut().is_some_and(|source| source.watch(context));
                let had_room = self.room();
                let is_held = from == Side::Client && self.service == Service::Retired;
                if has_data && !is_held && self.session.has_room(from) {
                    self.read(from, observer);
                    busy |= self.peer(from).source.as_ref().is_none_or(Source::may_have_more);
                }
                self.server.flush(&mut self.session.to_server, context);
                self.client.flush(&mut self.session.to_client, context);
                busy |= self.room() != had_room;
            }
            if self.client.sink.is_none() {
                // Nothing more can be answered, so nothing more is asked of the server.
                self.client.source = None;
                self.session.stop_admitting();
            }
            let all_sent = self.session.to_server.is_empty() && self.session.waiting() == 0;
            if self.client.source.is_none() && all_sent {
                self.server.sink = None;
            }
            if let Some(event) = self.event() {
                return Poll::Ready(event);
            }
            let armed = self.timer.as_ref().map(|timer| timer.deadline().into_std());
            if !busy && armed == self.session.deadline() {
                return Poll::Pending;
            }
        }
        context.waker().wake_by_ref();
        Poll::Pending
    }

    fn room(&self) -> [bool; 2] {
        [Side::Client, Side::Server].map(|from| self.session.has_room(from))
    }

    fn event(&mut self) -> Option<Event> {
        if self.service == Service::Retiring && self.session.is_idle() {
            (self.service, self.server.sink) = (Service::Retired, None);
            self.session.stop_admitting();
            return Some(Event::Retired);
        }
        let waited = std::mem::replace(&mut self.waiting, self.session.waiting());
        if self.client.reported && self.client.sink.is_some() && self.waiting < waited {
            return Some(Event::LateCall);
        }
        let paused = !self.session.has_room(Side::Client);
        let client_closed =
            self.client.source.as_ref().is_none_or(|source| paused && source.hung_up);
        if client_closed && !std::mem::replace(&mut self.client.reported, true) {
            return Some(Event::ClientClosed);
        }
        if self.server.source.is_none() && !std::mem::replace(&mut self.server.reported, true) {
            return Some(Event::ServerOutputClosed);
        }
        None
    }

    /// Gives whether the timer fired.
    fn run_timer(&mut self, context: &mut Context<'_>, observer: &mut impl Observer) -> bool {
        let Some(deadline) = self.session.deadline() else {
            self.timer = None;
            return false;
        };
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep_until(deadline.into())));
        if timer.deadline() != deadline.into() {
            timer.as_mut().reset(deadline.into());
        }
        let fired = timer.as_mut().poll(context).is_ready();
        if fired {
            self.session.expire(Instant::now().max(deadline), observer);
        }
        fired
    }

    fn peer(&mut self, side: Side) -> &mut Peer {
        match side {
            Side::Client => &mut self.client,
            Side::Server => &mut self.server,
        }
    }

    /// Reads once, and gives whether that brought any bytes.
    fn read(&mut self, from: Side, observer: &mut impl Observer) -> bool {
        let peer = match from {
            Side::Client => &mut self.client,
            Side::Server => &mut self.server,
        };
        let Some(Poll::Ready(count)) =
            peer.source.as_mut().map(|source| source.read(&mut self.buffer))
        else {
            return false;
        };
        let now = Instant::now();
        let mut input = &self.buffer[..count];
        while let Some(frame) = peer.framer.next(&mut input) {
            self.session.receive(from, frame, now, observer);
        }
        self.show_stray();
        if count == 0 {
            self.end_input(from, observer);
        }
        count > 0
    }

    fn read_rest(&mut self, from: Side, observer: &mut impl Observer) {
        for _ in 0..LAST_READS {
            self.session.to_server = Outbox::default();
            let wanted = from == Side::Server || self.session.has_room(from);
            if !wanted || !self.read(from, observer) {
                break;
            }
        }
    }

    fn end_input(&mut self, from: Side, observer: &mut impl Observer) {
        let peer = self.peer(from);
        peer.source = None;
        if let Some(frame) = peer.framer.end() {
            self.session.receive(from, frame, Instant::now(), observer);
            self.show_stray();
        }
    }

    fn show_stray(&mut self) {
        for line in self.session.stray.drain(..) {
            self.server_stderr.iter().for_each(|stderr| stderr.quote(&line));
        }
    }
}
