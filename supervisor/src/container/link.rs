//! The run's end: it passes on each change of rights, and collects what the sandbox has seen.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use mcpbox_base::dirs::open_folder;
use mcpbox_base::text::printable;
use mcpbox_decide::{Clock, Held, Holder, Rules};
use mcpbox_egress::{Interceptor, Opened};
use mcpbox_runtimes::container::Mounts;
use mcpbox_sandbox::{Sandbox, TaintFile, packet};
use nix::poll::{PollFd, PollFlags, poll};
use serde::de::DeserializeOwned;
use socket2::{Domain, SockAddr, Socket, Type};
use tempfile::TempDir;
use tokio::sync::Notify;

use super::wire::{self, Drained, Event, Request, Start, Started};

const START_LIMIT: Duration = Duration::from_secs(120);
const START_CHECK_MS: u8 = 20;
const REPLY_LIMIT: Duration = Duration::from_secs(20);

/// The folder that a container shares with its run, and the socket in it.
pub struct Door {
    folder: TempDir,
    /// The container's own folder. No image can have put a link at a name that is this new.
    pub inside: PathBuf,
    listener: Socket,
}

/// A server that waits to be started in a container.
pub struct Guest {
    pub door: Door,
    pub mounts: Mounts,
    pub argv: Vec<OsString>,
    pub env: BTreeMap<OsString, OsString>,
}

pub struct Link {
    /// Gone after an error, which ends the container.
    stream: RefCell<Option<UnixStream>>,
    _door: Door,
}

impl Door {
    /// `private` keeps other users out. The container may be any user's.
    pub fn open(private: &Path) -> Result<Self> {
        let folder = tempfile::tempdir_in(private)?;
        let (listener, opened) =
            (Socket::new(Domain::UNIX, Type::SEQPACKET, None)?, open_folder(folder.path())?);
        // By way of the folder's descriptor, since a socket's path may not be long.
        let path = format!("/proc/self/fd/{}/{}", opened.as_raw_fd(), wire::SOCKET);
        listener.bind(&SockAddr::unix(&path)?)?;
        listener.listen(1)?;
        fs::set_permissions(path, Permissions::from_mode(0o666))?;
        opened.set_permissions(Permissions::from_mode(0o755))?;
        Ok(Self { folder, inside: format!("/.mcpbox-{}", ulid::Ulid::generate()).into(), listener })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The same, as the container names it.
    pub fn shared(&self) -> PathBuf {
        self.inside.join(wire::SHARED)
    }

    /// `None` if the engine ends first.
    fn admit(&self, engine: &mut Sandbox) -> Result<Option<OwnedFd>> {
        let began = Instant::now();
        while poll(&mut [PollFd::new(self.listener.as_fd(), PollFlags::POLLIN)], START_CHECK_MS)
            != Ok(1)
        {
            ensure!(began.elapsed() < START_LIMIT, "it did not start within {START_LIMIT:?}");
            if engine.tree.reap().is_some() {
                return Ok(None);
            }
        }
        let (socket, _) = self.listener.accept()?;
        fs::remove_file(self.folder().join(wire::SOCKET))?;
        Ok(Some(socket.into()))
    }
}

impl Link {
    /// `engine` runs the container. Also gives execve's errno, if the server could not be run.
    pub fn start(
        Guest { door, mounts, argv, env }: Guest,
        (rules, startup, proxies): (Rules, Held, BTreeMap<OsString, OsString>),
        engine: &mut Sandbox,
        taint: &TaintFile,
        (interceptor, nudge): (Arc<dyn Interceptor>, Arc<Notify>),
    ) -> Result<(Self, Option<i32>)> {
        // The engine's own words and status then tell what went wrong.
        let Some(events) = door.admit(engine)? else {
            return Ok((Self { stream: None.into(), _door: door }, None));
        };
        let (stream, theirs) = UnixStream::pair()?;
        stream.set_read_timeout(Some(REPLY_LIMIT))?;
        stream.set_write_timeout(Some(REPLY_LIMIT))?;
        packet::send(
            &events,
            &[wire::KEPT],
            &[theirs.as_fd(), taint.file().context("there is no taint")?.as_fd()],
        )?;
        drop(theirs);
        let clock = engine.judge.clock.clone();
        let relays = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let follow = move || {
            relays.block_on(async {
                tokio::task::spawn_blocking(move || follow(&events, &clock, &interceptor, &nudge))
                    .await
            })
        };
        std::thread::Builder::new().name("container".into()).spawn(follow)?;

        let inodes =
            mounts.0.iter().map(|it| it.host.metadata().map_or(0, |it| it.ino())).collect();
        wire::send(&stream, &Start { rules, startup, mounts, inodes, argv, env, proxies })?;
        let errno =
            wire::receive::<Started>(&stream)?.map_err(|why| anyhow!("{}", printable(&why)))?;
        Ok((Self { stream: Some(stream).into(), _door: door }, errno))
    }

    pub fn grant(&self, holder: Holder, held: &Held) {
        // A path that is not UTF-8 cannot be sent, and the rest alone might allow too much.
        let held = Some(held.clone()).filter(|it| postcard::to_stdvec(it).is_ok());
        self.ask::<()>(&Request::Grant(holder, held.unwrap_or_default()));
    }

    pub fn revoke(&self, holder: Holder) {
        self.ask::<()>(&Request::Revoke(holder));
    }

    pub fn replace_rules(&self, rules: Rules) -> bool {
        self.ask(&Request::Replace(rules.into()))
    }

    pub fn wake_on_next(&self) {
        self.ask::<()>(&Request::WakeOnNext);
    }

    pub fn drain(&self) -> Drained {
        self.ask(&Request::Drain)
    }

    fn ask<T: DeserializeOwned + Default>(&self, request: &Request) -> T {
        let Some(stream) = self.stream.take() else { return T::default() };
        let reply = wire::send(&stream, request).and_then(|()| wire::receive(&stream));
        match reply.is_ok() {
            true => _ = self.stream.replace(Some(stream)),
            false => _ = stream.shutdown(Shutdown::Both),
        }
        reply.unwrap_or_default()
    }
}

/// Until the container has gone. Intercepted connections are served on the calling runtime.
fn follow(
    events: &OwnedFd,
    clock: &Arc<Clock>,
    interceptor: &Arc<dyn Interceptor>,
    nudge: &Notify,
) -> Result<()> {
    loop {
        let (message, sockets) = packet::receive(events)?;
        let Event::Opened { pid, name, to } = postcard::from_bytes(&message)? else {
            nudge.notify_one();
            continue;
        };
        let peer = sockets.first().context("there is no socket")?.as_fd();
        match interceptor.clone().take_over(Opened { clock, pid, name: name.as_deref(), to, peer })
        {
            Ok(stream) => {
                packet::send(events, &[wire::KEPT], stream.as_ref().map(AsFd::as_fd).as_slice())
            }
            Err(_) => packet::send(events, &[wire::REFUSED], &[]),
        }?;
    }
}
