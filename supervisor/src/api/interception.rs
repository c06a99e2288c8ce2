//! Takes one sandbox's connections to the interceptor.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use mcpbox_egress::{Interceptor, Opened};
use mcpbox_http::line::Lines;
use mcpbox_http::messages::{Connection, Settings};
use mcpbox_policy::Site;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::hidden::LOCAL_NAMES;
use super::judge::{Call, Held, Peer};
use super::ledger::Ledger;
use super::process::Process;
use super::session::Session;
use super::{Api, Hidden};

pub struct Interception {
    /// The placeholders and the authority are from this one.
    pub(super) launched: Arc<Api>,
    pub(super) settings: Option<Settings>,
    /// As the policy now is.
    pub(super) api: Mutex<Arc<Api>>,
    pub(super) held: Mutex<Held>,
    pub ledger: Ledger,
    /// Started by the first connection, and again by the first after its death.
    process: Mutex<Option<Process>>,
    connections: AtomicU64,
}

impl Interception {
    pub fn new(api: Arc<Api>, Hidden(settings): Hidden, wake: Arc<Notify>) -> Arc<Self> {
        let (held, process, connections) = Default::default();
        let (launched, api, ledger) = (api.clone(), api.into(), Ledger::new(wake));
        Arc::new(Self { launched, settings, api, held, ledger, process, connections })
    }

    /// Before the clock has the call.
    pub fn open_call(&self, n: u64, tool: &str, arguments: Arc<str>) {
        let is_other = !self.api.lock().tools.iter().any(|pattern| pattern.matches(tool));
        self.held.lock().calls.insert(n, Call { tool: tool.into(), arguments, is_other });
    }

    /// After the clock has ended it.
    pub fn close_call(&self, n: u64) {
        self.held.lock().calls.remove(&n);
        self.ledger.settle(Some(n));
    }

    /// Gives whether all of it is in force. Other keys or hosts take a new sandbox.
    pub fn replace(&self, api: Arc<Api>) -> bool {
        let places = |api: &Api| {
            let keys = api
                .keys
                .iter()
                .map(|it| (&it.values, &it.credential.headers, &it.credential.query));
            Vec::from_iter(
                keys.map(|(values, headers, query)| [values, headers, query].map(Vec::clone)),
            )
        };
        let is_known =
            |site: &Site| self.launched.sites.iter().any(|old| old.value.host == site.host);
        let is_whole = places(&api) == places(&self.launched)
            && api.sites.iter().all(|it| is_known(&it.value));
        self.held.lock().forget_links();
        *self.api.lock() = api;
        is_whole
    }

    fn hand_over(&self, far: impl AsFd) -> io::Result<(OwnedFd, Lines)> {
        let settings = self.settings.as_ref().ok_or(io::ErrorKind::PermissionDenied)?;
        let mut running = self.process.lock();
        let process = running.take().and_then(|mut it| it.is_running().then_some(it));
        let process = running.insert(process.map_or_else(|| Process::start(settings), Ok)?);
        let ((own, near), (line, its_line)) = (UnixStream::pair()?, UnixStream::pair()?);
        [&own, &near, &line, &its_line].iter().try_for_each(|it| it.set_nonblocking(true))?;
        process.hand([near.as_fd(), far.as_fd(), its_line.as_fd()])?;
        Ok((own.into(), Lines::new(tokio::net::UnixStream::from_std(line)?)))
    }
}

impl Interceptor for Interception {
    fn take_over(self: Arc<Self>, opened: Opened<'_>) -> io::Result<Option<OwnedFd>> {
        let Opened { clock, pid, name, to, peer: far } = opened;
        let api = self.api.lock().clone();
        let sites = api.sites.iter().map(|site| &site.value).filter(|site| site.covers(name, to));
        let Some(site) = sites.min_by_key(|site| !site.has_name(name)) else { return Ok(None) };
        let address = to.ip().to_canonical();
        let own = name.filter(|_| site.has_name(name)).map_or(address.to_string(), Into::into);
        let host = format!(
            "{}:{}",
            if own.contains(':') { format!("[{own}]") } else { own.clone() },
            to.port()
        );
        let others = LOCAL_NAMES.into_iter().filter(|name| site.is_local() && **name != own);
        let names = [&*own].into_iter().chain(others).map(Into::into).collect();

        let peer = Peer { name: name.map(Into::into), to, host };
        let is_here = |at: &usize| {
            let own = api
                .keys
                .iter()
                .find(|it| it.credential.name == self.launched.keys[*at].credential.name);
            own.is_some_and(|key| key.sites.iter().any(|site| peer.is_at(site)))
        };
        let keys = (0..self.launched.keys.len()).filter(is_here).collect();
        let id = self.connections.fetch_add(1, Ordering::Relaxed);
        let session = Session::new(self.clone(), clock.clone(), id, pid, peer);
        let (stream, line) =
            self.hand_over(far).inspect_err(|error| session.cannot_begin(error))?;
        tokio::spawn(session.serve(line, Connection { names, port: to.port(), keys }));
        Ok(Some(stream))
    }
}
