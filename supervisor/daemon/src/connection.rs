//! One connection, on a thread of its own, and the bounds on each user's connections and bytes.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use prost::Message;

use super::caller::Caller;
use super::slots::Reservation;
use crate::Connection;
use crate::channel::{Channel, MESSAGE_LIMIT};
use crate::messages::{Ask, Attach, MAX_REQUEST, PROTOCOL, Peer, Request, Response};
use crate::server::Host;

const MAX_CONNECTIONS: u64 = 4096;
/// A connection's own three, and its share of the maps.
const FILES_EACH: u64 = 6;
/// Beside the two of each sandbox.
const SPARE_CONNECTIONS: usize = 32;
const STACK_BYTES: usize = 512 << 10;
/// Of one user's requests. Past it they wait, and their supervisors buffer.
const BYTES_A_SECOND: f64 = 32e6;
const BURST: Duration = Duration::from_secs(1);
/// What a request counts for beside its length.
const REQUEST_BYTES: usize = 4096;

pub struct Admissions {
    users: Mutex<HashMap<u32, Usage>>,
    per_user: usize,
    in_all: usize,
}

struct Usage {
    connections: usize,
    /// When the user's requests so far would have been served at the steady rate.
    paid_until: Instant,
}

impl Admissions {
    pub fn new(sandboxes_per_user: usize, most_files: u64) -> Self {
        let in_all = MAX_CONNECTIONS.min(most_files / FILES_EACH) as usize;
        let per_user = (2 * sandboxes_per_user + SPARE_CONNECTIONS).min(in_all * 3 / 4);
        Self { users: Mutex::default(), per_user, in_all }
    }

    fn enter(&self, user: u32) -> Result<()> {
        let (mut users, now) = (self.users.lock(), Instant::now());
        users.retain(|_, usage| usage.connections > 0 || usage.paid_until > now);
        let total: usize = users.values().map(|usage| usage.connections).sum();
        ensure!(total < self.in_all, "the daemon has its limit of {} connections", self.in_all);
        let usage = users.entry(user).or_insert(Usage { connections: 0, paid_until: now });
        ensure!(
            usage.connections < self.per_user,
            "this user has their limit of {} connections",
            self.per_user
        );
        usage.connections += 1;
        Ok(())
    }

    fn pace(&self, user: u32, bytes: usize) {
        let (cost, now) = (
            Duration::from_secs_f64((bytes + REQUEST_BYTES) as f64 / BYTES_A_SECOND),
            Instant::now(),
        );
        let due = self.users.lock().get_mut(&user).map(|usage| {
            usage.paid_until = usage.paid_until.max(now) + cost;
            usage.paid_until
        });
        std::thread::sleep(
            due.map_or(Duration::ZERO, |due| due.saturating_duration_since(now + BURST)),
        );
    }
}

/// Counts for its user until it is dropped.
struct Admitted {
    host: Arc<Host>,
    caller: Caller,
}

impl Drop for Admitted {
    fn drop(&mut self) {
        self.host
            .admissions
            .users
            .lock()
            .entry(self.caller.uid)
            .and_modify(|it| it.connections -= 1);
    }
}

pub fn begin(host: &Arc<Host>, stream: UnixStream) {
    let admitted = Caller::of(&stream).and_then(|caller| {
        host.admissions.enter(caller.uid)?;
        Ok(Admitted { host: host.clone(), caller })
    });
    let channel = Channel(stream);
    let thread = std::thread::Builder::new().name("caller".into()).stack_size(STACK_BYTES);
    match admitted {
        Err(error) => refuse(&channel, &error),
        Ok(admitted) => drop(thread.spawn(move || {
            let Admitted { host, caller } = &admitted;
            let mut conversation = Conversation {
                host,
                caller,
                channel,
                reservation: None,
                exporter: None,
                is_reporting: false,
            };
            if let Err(error) = conversation.answer_all() {
                refuse(&conversation.channel, &error);
            }
        })),
    }
}

fn refuse(channel: &Channel, error: &anyhow::Error) {
    let _ = channel.send(&Response::refusing(error), &[]);
}

struct Conversation<'a> {
    host: &'a Host,
    caller: &'a Caller,
    channel: Channel,
    reservation: Option<Reservation<'a>>,
    exporter: Option<Connection>,
    is_reporting: bool,
}

impl Conversation<'_> {
    fn answer_all(&mut self) -> Result<()> {
        loop {
            // Only a connection that stands for a sandbox or a run may be silent.
            let wait = (self.reservation.is_none() && !self.is_reporting).then_some(MESSAGE_LIMIT);
            let (request, descriptors): (Request, _) = match self.channel.receive(MAX_REQUEST, wait)
            {
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(()),
                received => received?,
            };
            self.host.admissions.pace(self.caller.uid, request.encoded_len());
            ensure!(
                request.protocol == PROTOCOL,
                "the daemon of mcpbox {} speaks protocol {PROTOCOL}, and the caller speaks {}",
                env!("CARGO_PKG_VERSION"),
                request.protocol
            );
            self.answer(request.ask.context("the request is unknown")?, &descriptors)?;
        }
    }

    fn answer(&mut self, ask: Ask, descriptors: &[OwnedFd]) -> Result<()> {
        let Self { host, caller, channel, .. } = self;
        let mut response = Response { protocol: PROTOCOL, ..Response::default() };
        match ask {
            Ask::Hello(()) => response.welcome = Some(host.welcome.lock().clone()),
            Ask::Reserve(()) => {
                ensure!(self.reservation.is_none(), "this connection has its sandbox");
                let reservation =
                    host.slots.as_ref().context("the daemon has no probes")?.lend(caller.uid)?;
                return Ok(channel.send(&response, &self.reservation.insert(reservation).maps())?);
            }
            Ask::Attach(Attach { declines_gate }) => {
                let (Some(reservation), [child]) = (&mut self.reservation, descriptors) else {
                    bail!("attaching takes a reserved sandbox and one pidfd");
                };
                let tripwires;
                (response.generation, tripwires) = reservation.attach(
                    child.as_fd(),
                    caller.check_child(child.as_fd())?,
                    !declines_gate,
                )?;
                return Ok(channel.send(&response, &tripwires.each_ref().map(AsFd::as_fd))?);
            }
            Ask::Reload(()) => bail!("only a signal reloads the daemon"),
            Ask::Report(_) | Ask::Status(()) | Ask::Checkpoints(_) | Ask::Witnessed(()) => {
                self.is_reporting |= matches!(ask, Ask::Report(_));
                let peer = Peer { uid: caller.uid, pid: caller.pid };
                let exporter = match &mut self.exporter {
                    Some(exporter) => exporter,
                    none => none.insert(host.exporter.connect(&peer)?),
                };
                response = exporter.ask(ask, &[])?.0;
            }
        }
        host.admissions.pace(caller.uid, response.encoded_len());
        Ok(channel.send(&response, &[])?)
    }
}
