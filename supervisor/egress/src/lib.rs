//! The way out of a sandbox: answers its look-ups and carries its connections, so that a policy can
//! name hosts. The server never connects a socket itself; the broker brings each attempt here.

#![forbid(unsafe_code)]

mod address;
mod datagram;
pub mod dns;
mod hosts;
mod lookup;
pub mod on_link;
pub mod proxy;
mod relay;
mod revoke;
mod stream;
pub mod tls;

use std::io;
use std::net::SocketAddr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use mcpbox_decide::net::Request;
use mcpbox_decide::{Clock, Decision, Denial, Ending, Follower, Judgement, Observation, Op};
use nix::errno::Errno;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

pub use address::Address;
pub use datagram::{Datagram, DatagramHandle, MAX_DATAGRAM};
pub use proxy::Proxies;
pub use revoke::Tie;
pub use stream::Relayed;

/// A process that has this thread makes connections for a sandbox.
pub const THREAD_NAME: &str = "mcpbox-egress";

/// How long what a server wrote before it ended may take to leave.
const FLUSH_LIMIT: Duration = Duration::from_secs(5);

/// Stands between a relay and its peer, on the connections that it chooses.
pub trait Interceptor: Send + Sync {
    /// Gives the non-blocking stream that is to replace `peer`, or `None` to leave the connection
    /// alone. It is called on the relays' runtime, before the peer gets a byte.
    fn take_over(self: Arc<Self>, connection: Opened<'_>) -> io::Result<Option<OwnedFd>>;
}

pub struct Opened<'a> {
    pub clock: &'a Arc<Clock>,
    pub pid: u32,
    /// The name in its TLS hello, or else the one by which it was judged.
    pub name: Option<&'a str>,
    pub to: SocketAddr,
    pub peer: BorrowedFd<'a>,
}

pub struct Egress {
    clock: Arc<Clock>,
    report: Box<dyn Fn(Observation) + Send + Sync>,
    proxies: Proxies,
    interceptor: Option<Arc<dyn Interceptor>>,
    lookups: lookup::Lookups,
    /// The denied names that were last looked up, and when.
    denied: Mutex<(Vec<String>, Option<Instant>)>,
    /// The sockets that a call's start or end affects.
    leased: Mutex<Vec<Weak<dyn Follower>>>,
    revocable: Mutex<Vec<revoke::Revocable>>,
    attempts: Mutex<Vec<stream::Attempt>>,
    /// Each connection that may still hold bytes on their way out has a clone.
    sending: Arc<()>,
    /// Started with the first use, and stopped when the sender is dropped.
    thread: OnceLock<Option<(Handle, oneshot::Sender<()>)>>,
}

/// Where a socket is to go, and what the policy says of that.
#[derive(Clone, Debug)]
pub struct Route {
    pub to: Address,
    /// The name by which it is judged: one that has led to the address.
    name: Option<String>,
    /// Whether the server is known to have used that name.
    is_by_name: bool,
    pub judgement: Judgement,
}

impl Egress {
    pub fn new(
        clock: Arc<Clock>,
        proxies: Proxies,
        interceptor: Option<Arc<dyn Interceptor>>,
        report: impl Fn(Observation) + Send + Sync + 'static,
    ) -> Arc<Self> {
        let egress = Arc::new(Self {
            clock,
            report: Box::new(report),
            proxies,
            interceptor,
            lookups: Default::default(),
            denied: Mutex::default(),
            leased: Mutex::default(),
            revocable: Mutex::default(),
            attempts: Mutex::default(),
            sending: Arc::new(()),
            thread: OnceLock::new(),
        });
        egress.clock.follow(Arc::downgrade(&egress) as Weak<dyn Follower>);
        egress
    }

    /// Judges a connection or a datagram to `to` now.
    pub fn route_for_use(&self, to: Address) -> Route {
        let asked = match &to {
            Address::Inet(at) => {
                self.lookups.take_asked_name(at.ip(), self.calls_in_flight().first().copied())
            }
            _ => None,
        };
        let mut route = self.route_by(to, asked);
        let taints = route.judgement.is_users && !self.blocks(&route.judgement);
        if taints && !self.clock.taint(&route.observation(0, Op::Connect)) {
            route.judgement.decision = Decision::Denied(Denial::Mcpbox);
        }
        route
    }

    /// The same for a syscall that sends nothing.
    pub fn route(&self, to: Address) -> Route {
        self.route_by(to, None)
    }

    fn route_by(&self, to: Address, asked: Option<String>) -> Route {
        let unnamed = |to| Route::unnamed(self.judge(&to, None, false), to);
        let Address::Inet(address) = to else { return unnamed(to) };
        // Several names may share an address. The newest that is granted is taken to be meant.
        let names = asked.clone().into_iter().chain(self.lookups.names_of(address.ip()));
        let mut routes = names.map(|name| Route {
            to: to.clone(),
            judgement: self.judge(&to, Some(&name), false),
            is_by_name: asked.as_ref() == Some(&name) || self.lookups.is_stand_in(address.ip()),
            name: Some(name),
        });
        let Some(newest) = routes.next() else {
            let route = unnamed(to.clone());
            let has_learned = !self.blocks(&route.judgement) && self.look_up_denied();
            return if has_learned { self.route_by(to.clone(), None) } else { route };
        };
        if newest.is_granted() { newest } else { routes.find(Route::is_granted).unwrap_or(newest) }
    }

    /// Judges listening at `at` now.
    pub fn admit(&self, at: Address) -> Route {
        Route::unnamed(self.judge(&at, None, true), at)
    }

    /// Whether the server's resolver would send its queries there.
    pub fn is_name_server(&self, address: &Address) -> bool {
        matches!(address, Address::Inet(at)
            if at.port() == dns::PORT && hosts::ResolvConf::read().servers.contains(&at.ip().to_canonical()))
    }

    /// Gives what the server wrote before it ended a moment to leave.
    pub fn flush(&self) {
        let began = Instant::now();
        while Arc::strong_count(&self.sending) > 1 && began.elapsed() < FLUSH_LIMIT {
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// Oldest first.
    fn calls_in_flight(&self) -> Vec<u64> {
        self.clock.place(Decision::Runtime, None).in_flight
    }

    fn judge(&self, address: &Address, name: Option<&str>, listen: bool) -> Judgement {
        self.clock.judge_network(self.request(address, name, listen))
    }

    fn request<'a>(&self, to: &'a Address, name: Option<&'a str>, listen: bool) -> Request<'a> {
        match (to, name) {
            (Address::Inet(at), _) if listen => Request::Listen(*at),
            (&Address::Inet(to), Some(name)) if self.lookups.is_stand_in(to.ip()) => {
                Request::ConnectByProxy { name, to }
            }
            (&Address::Inet(to), _) => Request::Connect { name, to },
            (Address::Unix(path), _) => Request::Unix { path, listen },
            (Address::Abstract(name), _) => Request::Abstract { name, listen },
        }
    }

    fn blocks(&self, judgement: &Judgement) -> bool {
        judgement.decision.blocks(self.clock.rules().mode)
    }

    /// Whether no call's end can take this away.
    fn holds_for_life(&self, address: &Address, name: Option<&str>, listen: bool) -> bool {
        !self
            .clock
            .rules()
            .decide_network(self.request(address, name, listen), &[])
            .blocks(self.clock.rules().mode)
    }

    /// Records the route's use. Returns whether it may go ahead.
    fn record(&self, pid: u32, op: Op, route: &Route) -> bool {
        let blocked = self.blocks(&route.judgement);
        let ending = if blocked { Ending::Blocked } else { Ending::Done };
        (self.report)(Observation { ending, ..route.observation(pid, op) });
        !blocked
    }

    fn track(&self, socket: Weak<dyn Follower>) {
        let mut leased = self.leased.lock();
        leased.retain(|socket| socket.strong_count() > 0);
        leased.push(socket);
    }

    fn each_leased(&self, visit: impl Fn(&dyn Follower)) {
        let sockets: Vec<_> = self.leased.lock().iter().filter_map(Weak::upgrade).collect();
        sockets.iter().for_each(|socket| visit(&**socket));
    }

    /// A thread of its own keeps transfers off the message path. A broker thread starts it, so it
    /// has the server's credentials.
    fn runtime(&self) -> io::Result<&Handle> {
        let start = || {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().build().ok()?;
            let (handle, (stop, stopped)) = (runtime.handle().clone(), oneshot::channel());
            let run = move || {
                let _ = runtime.block_on(stopped);
                runtime.shutdown_background();
            };
            std::thread::Builder::new().name(THREAD_NAME.into()).spawn(run).ok()?;
            Some((handle, stop))
        };
        let started = self.thread.get_or_init(start).as_ref();
        started.map(|(handle, _)| handle).ok_or_else(|| Errno::ENOBUFS.into())
    }
}

impl Follower for Egress {
    fn before_change(&self) {
        self.each_leased(|socket| socket.before_change());
    }

    fn after_change(&self) {
        self.each_leased(|socket| socket.after_change());
        self.revoke();
    }

    fn after_replacing(&self) {
        self.each_leased(|socket| socket.after_replacing());
        self.revoke();
    }
}

impl Route {
    fn unnamed(judgement: Judgement, to: Address) -> Self {
        Self { to, name: None, is_by_name: false, judgement }
    }

    pub fn observation(&self, pid: u32, op: Op) -> Observation {
        let seen = Observation::new(pid, op, self.to.label(), Ending::Done, self.judgement.clone());
        // Loopback is `localhost` to everyone, so that name says something only as a denial's cause.
        let is_private = self.judgement.decision == Decision::Denied(Denial::PrivateAddress);
        let name = self.name.as_ref().filter(|name| *name != "localhost" || is_private);
        let (Address::Inet(to), Some(name)) = (&self.to, name) else { return seen };
        let addr = Some(to.ip().to_canonical().to_string());
        match self.is_by_name {
            true => Observation { target: format!("{name}:{}", to.port()).into(), addr, ..seen },
            false => Observation { resolved_from: Some(name.clone()), addr, ..seen },
        }
    }

    fn newest_call(&self) -> Option<u64> {
        self.judgement.in_flight.last().copied()
    }

    /// Whether a look-up, or `/etc/hosts`, gave the server this address.
    pub fn is_named(&self) -> bool {
        self.name.is_some()
    }

    fn is_granted(&self) -> bool {
        !matches!(self.judgement.decision, Decision::Denied(_))
    }
}

/// An error that is not the kernel's, such as a proxy that cannot be found, means no way there.
pub fn errno(error: &io::Error) -> Errno {
    error.raw_os_error().map_or(Errno::EHOSTUNREACH, Errno::from_raw)
}

/// An IPv4-mapped address as the IPv4 one that it is.
fn canonical(address: SocketAddr) -> SocketAddr {
    match address.ip().to_canonical() {
        ip @ std::net::IpAddr::V4(_) => SocketAddr::new(ip, address.port()),
        _ => address,
    }
}
