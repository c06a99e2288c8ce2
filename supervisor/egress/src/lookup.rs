//! Answers a sandbox's look-ups, and remembers which name led to which address.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use dns_lookup::{AddrInfoHints, LookupErrorKind};
use mcpbox_decide::net::{HostPattern, Request};
use mcpbox_decide::{Decision, Denial, Ending, Judgement, Observation, Op};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::sync::OnceCell;
use tokio::time::timeout;

use super::Egress;
use super::dns::{self, Code, Query};
use super::hosts::{self, ResolvConf};

/// The oldest pairs of name and address are forgotten past this.
const MAX_REMEMBERED: usize = 16_384;

/// A connection that comes later than this is not taken to follow from a look-up.
const ANSWER_USED_WITHIN: Duration = Duration::from_secs(10);
const MAX_UNUSED: usize = 4096;

/// The queries for a name's IPv4 and IPv6 addresses come together, and share one look-up.
const SHARED_FOR: Duration = Duration::from_secs(1);

const UPSTREAM_LIMIT: Duration = Duration::from_secs(2);

const DENIED_KEPT: Duration = Duration::from_secs(300);
const DENIED_THREADS: usize = 16;

/// 198.18.0.0/15 is reserved for benchmarks, so no real host has these.
const STAND_IN_BASE: u32 = 0xc612_0000;
const STAND_IN_COUNT: u32 = 1 << 17;

type Found = Result<Vec<IpAddr>, Code>;

#[derive(Default)]
pub struct Lookups(Mutex<Memory>);

#[derive(Default)]
struct Memory {
    /// Newest last.
    resolved: VecDeque<(IpAddr, String)>,
    /// Newest last.
    unused: VecDeque<Answer>,
    recent: HashMap<String, (Instant, Arc<OnceCell<Found>>)>,
    last_blocked: VecDeque<String>,
    stand_ins: u32,
}

/// An address that the server was given, and has not used since.
struct Answer {
    address: IpAddr,
    name: String,
    given: Instant,
    newest_call: Option<u64>,
}

impl Lookups {
    /// The name that the server has just looked up to get `address`, if there is one. A syscall
    /// shows only the address, so one look-up vouches for one use, in the same call.
    pub fn take_asked_name(&self, address: IpAddr, oldest_call: Option<u64>) -> Option<String> {
        let unused = &mut self.0.lock().unused;
        while unused.pop_front_if(|it| it.given.elapsed() > ANSWER_USED_WITHIN).is_some() {}
        let fits = |answer: &Answer| {
            answer.address == address.to_canonical()
                && answer.newest_call.is_some() == oldest_call.is_some()
                && answer.newest_call >= oldest_call
        };
        unused.remove(unused.iter().rposition(fits)?).map(|answer| answer.name)
    }

    fn expect_use(&self, query: &Query, addresses: &[IpAddr], newest_call: Option<u64>) {
        let (unused, given) = (&mut self.0.lock().unused, Instant::now());
        let answered = addresses.iter().filter(|it| it.is_ipv4() == (query.kind == dns::A));
        unused.extend(answered.map(|address| {
            let (address, name) = (address.to_canonical(), query.name.clone());
            Answer { address, name, given, newest_call }
        }));
        unused.drain(..unused.len().saturating_sub(MAX_UNUSED));
    }

    /// The names that the server could have for an address, newest first.
    pub fn names_of(&self, address: IpAddr) -> Vec<String> {
        let address = address.to_canonical();
        let mut names = self.resolved_to(address);
        names.extend(hosts::listed_names(address));
        if address == Ipv4Addr::LOCALHOST || address == Ipv6Addr::LOCALHOST {
            names.push("localhost".into());
        }
        names
    }

    fn resolved_to(&self, address: IpAddr) -> Vec<String> {
        let memory = self.0.lock();
        let pairs = memory.resolved.iter().rev().filter(|(known, _)| *known == address);
        pairs.map(|(_, name)| name.clone()).collect()
    }

    fn remember(&self, name: &str, addresses: &[IpAddr]) {
        let resolved = &mut self.0.lock().resolved;
        let addresses: Vec<_> = addresses.iter().map(IpAddr::to_canonical).collect();
        resolved.retain(|(address, known)| known != name || !addresses.contains(address));
        resolved.extend(addresses.into_iter().map(|address| (address, name.to_owned())));
        resolved.drain(..resolved.len().saturating_sub(MAX_REMEMBERED));
    }

    /// An address for a name that only the company's proxy can resolve.
    fn stand_in(&self, name: &str) -> IpAddr {
        let mut memory = self.0.lock();
        let is_stand_in = |address: &IpAddr| matches!(address, IpAddr::V4(v4) if v4.to_bits().wrapping_sub(STAND_IN_BASE) < STAND_IN_COUNT);
        let known = memory.resolved.iter().find(|(address, of)| of == name && is_stand_in(address));
        known.map(|(address, _)| *address).unwrap_or_else(|| {
            memory.stand_ins = (memory.stand_ins + 1) % STAND_IN_COUNT;
            Ipv4Addr::from(STAND_IN_BASE + memory.stand_ins).into()
        })
    }

    /// Whether mcpbox made this address up. It means nothing without the proxy.
    pub fn is_stand_in(&self, address: IpAddr) -> bool {
        matches!(address.to_canonical(), IpAddr::V4(v4)
            if (1..=self.0.lock().stand_ins).contains(&v4.to_bits().wrapping_sub(STAND_IN_BASE)))
    }

    async fn find(&self, name: &str) -> Found {
        let shared = {
            let recent = &mut self.0.lock().recent;
            recent.retain(|_, (since, _)| since.elapsed() < SHARED_FOR);
            recent.entry(name.to_owned()).or_insert((Instant::now(), Arc::default())).1.clone()
        };
        let name = name.to_owned();
        let ask = async || {
            let found = tokio::task::spawn_blocking(move || ask_host(&name)).await;
            found.unwrap_or(Err(Code::ServerFailure))
        };
        shared.get_or_init(ask).await.clone()
    }
}

impl Egress {
    /// Judges and records a query at once. The future gives its answer.
    pub(super) fn look_up(
        self: &Arc<Self>,
        pid: u32,
        query: Query,
    ) -> impl Future<Output = (Query, Vec<u8>)> + use<> {
        let is_loopback = query.name == "localhost" || query.name.ends_with(".localhost");
        let allowed = !is_loopback && self.admit_query(pid, &query);
        let egress = self.clone();
        async move {
            let found = match query.kind {
                _ if is_loopback => {
                    Ok(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()])
                }
                _ if !allowed => Err(Code::NoSuchName),
                dns::A | dns::AAAA => egress.addresses(&query.name).await,
                _ => match ask_name_servers(&query).await {
                    Some(reply) => return (query, reply),
                    None => Err(Code::ServerFailure),
                },
            };
            let addresses = found.as_deref().unwrap_or_default();
            egress.lookups.remember(&query.name, addresses);
            egress.lookups.expect_use(&query, addresses, egress.calls_in_flight().pop());
            let reply = match found {
                Ok(addresses) => query.answer(Code::Success, &addresses),
                Err(code) => query.answer(code, &[]),
            };
            (query, reply)
        }
    }

    /// Learns the addresses of the denied names, which a connection with no name is then judged by.
    /// Gives whether that may have brought anything new.
    pub(super) fn look_up_denied(&self) -> bool {
        let (rules, asked) = (self.clock.rules(), Instant::now());
        let names = rules.network.denied.iter().filter_map(|(host, _)| match host {
            HostPattern::Name(name) => Some(name.clone()),
            _ => None,
        });
        let (names, (known, at)) = (Vec::from_iter(names), &mut *self.denied.lock());
        if *known != names || at.is_some_and(|at| at.elapsed() > DENIED_KEPT) {
            let learn =
                |name: &String| self.lookups.remember(name, &ask_host(name).unwrap_or_default());
            std::thread::scope(|scope| {
                for part in names.chunks(names.len() / DENIED_THREADS + 1) {
                    let spawned = std::thread::Builder::new()
                        .spawn_scoped(scope, move || part.iter().for_each(learn));
                    spawned.map_or_else(|_| part.iter().for_each(learn), drop);
                }
            });
            (*known, *at) = (names, Some(Instant::now()));
        }
        *at >= Some(asked)
    }

    /// Serves a resolver that asks over TCP.
    pub(super) async fn serve_lookups(
        self: Arc<Self>,
        pid: u32,
        mut client: TcpStream,
    ) -> io::Result<()> {
        while let Some(query) = Query::parse(&read_framed(&mut client).await?) {
            write_framed(&mut client, &self.look_up(pid, query).await.1).await?;
        }
        Ok(())
    }

    fn admit_query(&self, pid: u32, query: &Query) -> bool {
        let mut judgement = self.judge_name(&query.name);
        if !query.is_host_name() {
            judgement.decision = Decision::Denied(Denial::NoGrant);
        }
        if matches!(judgement.decision, Decision::Denied(_)) && self.is_resolver_habit(&query.name)
        {
            judgement.decision = Decision::Denied(Denial::Quiet);
        }
        let blocked = self.blocks(&judgement) || !query.is_host_name();
        if blocked {
            let last_blocked = &mut self.lookups.0.lock().last_blocked;
            last_blocked.push_front(query.name.clone());
            last_blocked.truncate(64);
        }
        let ending = if blocked { Ending::Blocked } else { Ending::Done };
        let seen = Observation::new(pid, Op::Resolve, (&query.name).into(), ending, judgement);
        (self.report)(Observation { likely_port: self.clock.leased_port(), ..seen });
        !blocked
    }

    fn judge_name(&self, name: &str) -> Judgement {
        self.clock.judge_network(Request::Resolve(name))
    }

    /// Resolvers ask for these by themselves: the host's own name, an address's name, and a name
    /// that is granted or already reported with a search domain after it.
    fn is_resolver_habit(&self, name: &str) -> bool {
        let is_reverse = |zone| {
            name.strip_suffix(zone)
                .is_some_and(|digits| digits.split('.').all(|digit| digit.len() <= 3))
        };
        let is_known = |base: &str| {
            base == hosts::own_name()
                || !matches!(self.judge_name(base).decision, Decision::Denied(_))
                || self.lookups.0.lock().last_blocked.iter().any(|blocked| blocked == base)
        };
        let without = |domain: &String| name.strip_suffix(domain)?.strip_suffix('.');
        name == hosts::own_name()
            || is_reverse(".in-addr.arpa")
            || is_reverse(".ip6.arpa")
            || ResolvConf::read().search.iter().filter_map(without).any(is_known)
    }

    async fn addresses(&self, name: &str) -> Found {
        if !self.proxies.may_carry(name) {
            return self.lookups.find(name).await;
        }
        match timeout(UPSTREAM_LIMIT, self.lookups.find(name)).await {
            Ok(Ok(addresses)) => Ok(addresses),
            _ => Ok(vec![self.lookups.stand_in(name)]),
        }
    }
}

/// Through the host's own resolver, with its `nsswitch.conf`, search list and VPN routes.
fn ask_host(name: &str) -> Found {
    let hints = AddrInfoHints { socktype: libc::SOCK_STREAM, ..AddrInfoHints::default() };
    match dns_lookup::getaddrinfo(Some(name), None, Some(hints)) {
        Ok(found) => Ok(found.flatten().map(|info| info.sockaddr.ip()).collect()),
        Err(error) => Err(match error.kind() {
            LookupErrorKind::NoName | LookupErrorKind::NoData => Code::NoSuchName,
            _ => Code::ServerFailure,
        }),
    }
}

/// For the types that `getaddrinfo` cannot ask for, such as SRV and TXT.
async fn ask_name_servers(query: &Query) -> Option<Vec<u8>> {
    for server in ResolvConf::read().servers {
        let id = (getrandom::u32().ok()? as u16).to_be_bytes();
        let reply =
            timeout(UPSTREAM_LIMIT, exchange((server, dns::PORT).into(), query.restated(id))).await;
        if let Some(reply) =
            reply.ok().and_then(Result::ok).and_then(|reply| query.adopt(id, reply))
        {
            return Some(reply);
        }
    }
    None
}

async fn exchange(server: SocketAddr, message: Vec<u8>) -> io::Result<Vec<u8>> {
    let socket = UdpSocket::bind(if server.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).await?;
    socket.connect(server).await?;
    socket.send(&message).await?;
    let mut reply = vec![0; dns::UDP_LIMIT];
    let length = socket.recv(&mut reply).await?;
    reply.truncate(length);
    if !dns::is_truncated(&reply) {
        return Ok(reply);
    }
    let mut stream = TcpStream::connect(server).await?;
    write_framed(&mut stream, &message).await?;
    read_framed(&mut stream).await
}

async fn read_framed(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await?;
    Ok(message)
}

async fn write_framed(stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    stream.write_all(&[&(message.len() as u16).to_be_bytes(), message].concat()).await
}
