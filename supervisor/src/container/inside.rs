//! The container's entry point: starts the server in a sandbox, and does as the run outside says.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use mcpbox_egress::proxy::settings::ProxySettings;
use mcpbox_egress::{Interceptor, Opened, Proxies};
use mcpbox_runtimes::Invocation;
use mcpbox_sandbox::account::Capability::{self, CAP_CHOWN, CAP_DAC_OVERRIDE, CAP_FOWNER};
use mcpbox_sandbox::{
    Attached, Gate, Layers, Program, Sandbox, Spec, TaintFile, landlock, packet, trial,
};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::SignalFd;
use socket2::{Domain, SockAddr, Socket, Type};

use super::view::View;
use super::wire::{self, Drained, Event, Request, Start, Started};
use crate::run::setup::unconfined;
use crate::run::{CAUGHT, OWN_FAILURE};

/// Root in a container works on files that belong to the user outside. Landlock binds it all the same.
const KEPT: &[Capability] = &[CAP_DAC_OVERRIDE, CAP_FOWNER, CAP_CHOWN];

struct Events(OwnedFd);

struct Inside {
    sandbox: Sandbox,
    view: View,
    taint: Arc<TaintFile>,
}

/// `own` is the folder that the run has mounted. Gives the status to exit with.
pub fn main(own: &Path) -> Result<i32> {
    let mut env = BTreeMap::from_iter(std::env::vars_os());
    env.retain(|name, _| !ProxySettings::is_variable(name));
    // SAFETY: there is one thread. The image's variables must not steer this process's resolver.
    unsafe { libc::clearenv() };
    let signals = SigSet::from_iter(CAUGHT);
    signals.thread_block()?;
    let signals = SignalFd::new(&signals)?;

    let socket = Socket::new(Domain::UNIX, Type::SEQPACKET, None)?;
    socket.connect(&SockAddr::unix(own.join(wire::SHARED).join(wire::SOCKET))?).context(
        "cannot reach mcpbox from the container. Under SELinux, give `--security-opt label=disable`. \
         An engine in a virtual machine takes `--engine none`",
    )?;
    let events = Arc::new(Events(socket.into()));
    let handed: [OwnedFd; 2] =
        packet::receive(&events.0)?.1.try_into().map_err(|_| anyhow!("the run has gone"))?;
    let [stream, taint] = handed;
    let (stream, taint) = (UnixStream::from(stream), Arc::new(TaintFile::of(taint.into())));

    let started = Inside::start(wire::receive(&stream)?, own, env, taint, &events);
    let reply: Started = started.as_ref().map(|it| it.1).map_err(|error| format!("{error:#}"));
    wire::send(&stream, &reply)?;
    let Ok((mut inside, _)) = started else { return Ok(OWN_FAILURE) };
    let mut exit = None;
    loop {
        let mut ready =
            [stream.as_fd(), signals.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        poll(&mut ready, PollTimeout::NONE)
            .or_else(|errno| if errno == nix::Error::EINTR { Ok(0) } else { Err(errno) })?;
        let [has_request, has_signal] = ready.map(|it| it.any() == Some(true));
        if has_signal && let Some(signal) = signals.read_signal()? {
            match Signal::try_from(signal.ssi_signo.cast_signed())? {
                Signal::SIGCHLD => exit = inside.sandbox.tree.reap().inspect(|_| events.wake()),
                signal => inside.sandbox.tree.signal_leader(signal),
            }
        }
        if has_request {
            // Without its run the container ends, and the tree with this process.
            let Ok(request) = wire::receive(&stream) else { return Ok(OWN_FAILURE) };
            let is_drain = matches!(request, Request::Drain);
            inside.answer(request, &stream)?;
            if let Some(exit) = exit.filter(|_| is_drain) {
                return Ok(exit.status());
            }
        }
    }
}

impl Inside {
    fn start(
        start: Start,
        own: &Path,
        mut env: BTreeMap<OsString, OsString>,
        taint: Arc<TaintFile>,
        events: &Arc<Events>,
    ) -> Result<(Self, Option<i32>)> {
        let abi = landlock::kernel_abi().map_err(|cause| anyhow!("Landlock: {cause}"))?;
        trial::listener()?;
        let view = View::new(start.mounts, &start.inodes, own)?;
        env.extend(start.env);
        let invocation = Invocation {
            command: start.argv,
            cwd: std::env::current_dir()?,
            env,
            home: "/".into(),
        };
        let runtime = unconfined(&invocation)?;
        let stdio = [io::stdin().as_fd(), io::stdout().as_fd(), io::stderr().as_fd()]
            .map(|it| it.try_clone_to_owned());
        let [stdin, stdout, stderr] = stdio;
        let program = Program {
            path: &runtime.program,
            argv: &runtime.argv,
            env: &runtime.env,
            cwd: &runtime.cwd,
            stdio: [stdin?, stdout?, stderr?],
            account: None,
            capabilities: KEPT,
        };
        let spec = Spec {
            program,
            rules: view.rules(start.rules),
            startup: view.held(start.startup),
            markers: own.join(wire::MARKERS),
            taint: taint.clone(),
            layers: Some(Layers { abi, gate: Gate::Broker }),
            proxies: Proxies(ProxySettings::from_environment(&start.proxies)),
            interceptor: Some(events.clone()),
        };
        let events = events.clone();
        let (sandbox, failure) =
            Sandbox::start(spec, |_, _| Ok(Attached::default()), move || events.wake())?;
        // So that the client sees the server close either.
        let null = File::open("/dev/null")?;
        nix::unistd::dup2_stdin(&null).and(nix::unistd::dup2_stdout(&null))?;
        Ok((Self { sandbox, view, taint }, failure.and_then(|error| error.raw_os_error())))
    }

    fn answer(&self, request: Request, stream: &UnixStream) -> Result<()> {
        let Self { sandbox, view, .. } = self;
        match request {
            Request::Grant(holder, held) => sandbox.grant(holder, view.held(held)),
            Request::Revoke(holder) => sandbox.revoke(holder),
            Request::WakeOnNext => sandbox.wake_on_next(),
            Request::Replace(rules) => {
                return wire::send(stream, &sandbox.replace_rules(view.rules(*rules)));
            }
            Request::Drain => return wire::send(stream, &self.drain()),
        }
        wire::send(stream, &())
    }

    fn drain(&self) -> Drained {
        let (reports, lost) = self.sandbox.drain();
        // Only this container would have read them.
        let _ = self.sandbox.judge.made.save();
        let taint = self.taint.take_news().map(|cause| match cause.split_once(" /") {
            Some((verb, path)) => {
                format!("{verb} {}", self.view.name(format!("/{path}").into()).display())
            }
            None => cause,
        });
        Drained {
            seen: reports.into_iter().map(|it| self.view.observation(it.seen)).collect(),
            lost,
            taint,
        }
    }
}

impl Events {
    fn send(&self, event: &Event, sockets: &[std::os::fd::BorrowedFd<'_>]) -> io::Result<()> {
        Ok(packet::send(&self.0, &postcard::to_stdvec(event).map_err(io::Error::other)?, sockets)?)
    }

    fn wake(&self) {
        let _ = self.send(&Event::Wake, &[]);
    }
}

/// The keys stay outside, so the connection goes there.
impl Interceptor for Events {
    fn take_over(self: Arc<Self>, opened: Opened<'_>) -> io::Result<Option<OwnedFd>> {
        let Opened { pid, name, to, peer, .. } = opened;
        self.send(&Event::Opened { pid, name: name.map(Into::into), to }, &[peer])?;
        match packet::receive(&self.0)? {
            (reply, mut streams) if reply == [wire::KEPT] => Ok(streams.pop()),
            _ => Err(io::ErrorKind::PermissionDenied.into()),
        }
    }
}
