//! The daemon's life: it loads the probes, drops its privileges, and takes connections.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use mcpbox_sandbox::account::{Capability, keep_only};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use parking_lot::Mutex;
use sd_notify::NotifyState;

use crate::connection::{self, Admissions};
use crate::exporter::Exporter;
use crate::messages::{BaselineFile, Welcome};
use crate::slots::Slots;

/// After the keeper's death, for the syscalls of the trees that it killed to end.
const LAST_HOLD: Duration = Duration::from_secs(1);

pub struct Options {
    pub socket: PathBuf,
    pub sandboxes_per_user: usize,
    pub baseline: Option<BaselineFile>,
    /// Runs [`crate::exporter::serve`].
    pub exporter: Command,
}

pub struct Server {
    host: Arc<Host>,
    socket: PathBuf,
    listener: UnixListener,
    signals: SignalFd,
    _lock: File,
}

/// What every connection shares.
pub(crate) struct Host {
    pub welcome: Mutex<Welcome>,
    pub slots: Option<Slots>,
    pub exporter: Exporter,
    pub admissions: Admissions,
}

impl Server {
    /// Capabilities and signal masks belong to threads, so the process must have no other yet.
    pub fn start(
        Options { socket, sandboxes_per_user, baseline, exporter }: Options,
    ) -> Result<Self> {
        ensure!(
            nix::unistd::geteuid().is_root(),
            "the daemon must run as root: supervisors trust no other"
        );
        let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
        let _lock = claim(&socket)?;
        let caught =
            SigSet::from_iter([Signal::SIGHUP, Signal::SIGTERM, Signal::SIGINT, Signal::SIGCHLD]);
        caught.thread_block()?;
        let signals =
            SignalFd::with_flags(&caught, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        let exporter = Exporter::start(exporter)?;

        let mut welcome =
            Welcome { version: env!("CARGO_PKG_VERSION").into(), baseline, ..Welcome::default() };
        let slots = Slots::load(sandboxes_per_user, &mut welcome)?;
        let listener = listen(&socket)?;
        // The probes are loaded, and making maps takes only this.
        keep_only(&[Capability::CAP_BPF])?;
        let admissions = Admissions::new(sandboxes_per_user, most_files);
        let host = Arc::new(Host { welcome: Mutex::new(welcome), slots, exporter, admissions });
        Ok(Self { host, socket, listener, signals, _lock })
    }

    pub fn welcome(&self) -> Welcome {
        self.host.welcome.lock().clone()
    }

    /// Serves until a signal stops it. On SIGHUP, `reload` may replace the baseline, and is told
    /// how the exporter took its settings.
    pub fn run(self, reload: impl Fn(&mut Option<BaselineFile>, Result<()>)) -> Result<()> {
        self.announce_baseline();
        let _ = sd_notify::notify(&[NotifyState::Ready]);
        let outcome = self.serve(reload);
        let _ = sd_notify::notify(&[NotifyState::Stopping]);
        let _ = fs::remove_file(&self.socket);
        self.host.exporter.finish();
        // Dropping a slot would stop its tree, which the keeper is there to keep going.
        std::mem::forget(self.host);
        outcome
    }

    fn announce_baseline(&self) {
        // Without the file, a changed baseline is missed only by the runs that are live.
        let _ = fs::write(crate::baseline_signal(&self.socket), "");
    }

    fn serve(&self, reload: impl Fn(&mut Option<BaselineFile>, Result<()>)) -> Result<()> {
        let Self { host, listener, signals, .. } = self;
        let (tick, mut pinged) =
            (sd_notify::watchdog_enabled().map(|limit| limit / 3), Instant::now());
        loop {
            let mut ready =
                [listener.as_fd(), signals.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            let _ = poll(
                &mut ready,
                tick.and_then(|it| it.try_into().ok()).unwrap_or(PollTimeout::NONE),
            );
            if tick.is_some_and(|tick| pinged.elapsed() >= tick / 2) {
                let _ = sd_notify::notify(&[NotifyState::Watchdog]);
                pinged = Instant::now();
            }
            match listener.accept() {
                Ok((stream, _)) => connection::begin(host, stream),
                Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {}
                Err(_) => std::thread::sleep(Duration::from_millis(100)),
            }
            match signals.read_signal()?.and_then(|it| Signal::try_from(it.ssi_signo as i32).ok()) {
                None => {}
                Some(Signal::SIGHUP) => {
                    let exported = host.exporter.reload();
                    reload(&mut host.welcome.lock().baseline, exported);
                    self.announce_baseline();
                }
                Some(Signal::SIGCHLD) => {
                    if host.slots.as_ref().is_some_and(|slots| has_died(slots.keeper.pid)) {
                        std::thread::sleep(LAST_HOLD);
                        bail!(
                            "the process that holds the probes has died, which stopped every sandbox"
                        );
                    }
                    ensure!(!has_died(host.exporter.pid), "the exporter has died");
                }
                Some(_) => return Ok(()),
            }
        }
    }
}

fn has_died(child: Pid) -> bool {
    waitpid(child, Some(WaitPidFlag::WNOHANG)) != Ok(WaitStatus::StillAlive)
}

/// The lock says that no other daemon has this socket.
fn claim(socket: &Path) -> Result<File> {
    let claim = || {
        let folder = std::path::absolute(socket)?.parent().context("it has no folder")?.to_owned();
        DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
        let lock = OpenOptions::new()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(socket.with_added_extension("lock"))?;
        lock.try_lock().ok().context("another daemon is running there")?;
        anyhow::Ok(lock)
    };
    claim().with_context(|| format!("cannot listen on {}", socket.display()))
}

fn listen(socket: &Path) -> Result<UnixListener> {
    let listen = || {
        if fs::symlink_metadata(socket).is_ok_and(|found| found.file_type().is_socket()) {
            fs::remove_file(socket)?;
        }
        let listener = UnixListener::bind(socket)?;
        fs::set_permissions(socket, Permissions::from_mode(0o666))?;
        listener.set_nonblocking(true).map(|()| listener)
    };
    listen().with_context(|| format!("cannot listen on {}", socket.display()))
}
