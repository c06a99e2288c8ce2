//! `mcpbox daemon`: one set of probes, the baseline and the exporters, for every user of a host.
//!
//! It is on no call's path. A supervisor gets its own sandbox's maps, and reads events and writes
//! grants there itself. The daemon reads records, never MCP.

mod berths;
mod caller;
mod checkpoints;
mod conversation;
mod runs;

use std::fs::{self, DirBuilder, File, Permissions};
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use caps::{CapSet, Capability, CapsHashSet};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use parking_lot::Mutex;
use sd_notify::NotifyState;

use crate::baseline;
use crate::control::messages::{BaselineFile, Welcome};
use crate::settings::Settings;
use crate::tasks::say;
use crate::telemetry::Telemetry;
use berths::Berths;
use checkpoints::Checkpoints;
use conversation::Admissions;
use runs::Runs;

/// After the holder's death, for the syscalls of the trees that it killed to end.
const LAST_HOLD: Duration = Duration::from_secs(1);

pub struct Options {
    pub socket: PathBuf,
    pub config: PathBuf,
    pub state: PathBuf,
}

/// What every conversation shares.
struct Host {
    welcome: Mutex<Welcome>,
    berths: Option<Berths>,
    runs: Runs,
    admissions: Admissions,
}

/// Reads what the daemon would, and gives the first mistake.
pub fn check(config: &Path) -> Result<(Settings, Option<BaselineFile>)> {
    Ok((Settings::of_system(config)?, good_baseline(config)?))
}

fn good_baseline(config: &Path) -> Result<Option<BaselineFile>> {
    let file = baseline::read(config)?;
    file.iter().try_for_each(|file| baseline::parse(file, &["/home/user"]).map(drop))?;
    Ok(file)
}

pub fn run(options: &Options) -> Result<()> {
    ensure!(
        nix::unistd::geteuid().is_root(),
        "the daemon must run as root: supervisors trust no other"
    );
    let (settings, baseline) = check(&options.config)?;
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
    let _lock = claim(&options.socket)?;
    let checkpoints = Checkpoints::open(&options.state, settings.log.max_age)?;

    let mut welcome =
        Welcome { version: env!("CARGO_PKG_VERSION").into(), baseline, ..Welcome::default() };
    let berths = Berths::load(settings.daemon.sandboxes_per_user, &mut welcome)?;
    // Capabilities and signal masks belong to threads, so these come before any other starts.
    let listener = listen(&options.socket)?;
    keep_only_bpf()?;
    let caught =
        SigSet::from_iter([Signal::SIGHUP, Signal::SIGTERM, Signal::SIGINT, Signal::SIGCHLD]);
    caught.thread_block()?;
    let signals = SignalFd::with_flags(&caught, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;

    let telemetry = Telemetry::start(&settings.telemetry, true)?;
    if let Some(problem) = &telemetry.problem {
        bail!("{problem}");
    }
    welcome
        .no_recorder
        .iter()
        .for_each(|why| say(format!("there are no probes, so runs use the broker: {why}")));
    welcome
        .no_gate
        .iter()
        .filter(|_| berths.is_some())
        .for_each(|why| say(format!("the broker gates: {why}")));
    let host = Arc::new(Host {
        welcome: Mutex::new(welcome),
        berths,
        runs: Runs::new(telemetry, checkpoints),
        admissions: Admissions::new(settings.daemon.sandboxes_per_user, most_files),
    });
    say(format!("listening on {}", options.socket.display()));
    let _ = sd_notify::notify(&[NotifyState::Ready]);
    let outcome = serve(&host, &listener, &signals, &options.config);
    let _ = sd_notify::notify(&[NotifyState::Stopping]);
    let _ = fs::remove_file(&options.socket);
    host.runs.telemetry.finish().into_iter().for_each(say);
    // Dropping a berth would stop its tree, which the holder is there to keep going.
    std::mem::forget(host);
    outcome
}

fn serve(
    host: &Arc<Host>,
    listener: &UnixListener,
    signals: &SignalFd,
    config: &Path,
) -> Result<()> {
    let (tick, mut pinged) = (sd_notify::watchdog_enabled().map(|limit| limit / 3), Instant::now());
    loop {
        let mut ready =
            [listener.as_fd(), signals.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let _ =
            poll(&mut ready, tick.and_then(|it| it.try_into().ok()).unwrap_or(PollTimeout::NONE));
        if tick.is_some_and(|tick| pinged.elapsed() >= tick / 2) {
            let _ = sd_notify::notify(&[NotifyState::Watchdog]);
            pinged = Instant::now();
        }
        match listener.accept() {
            Ok((stream, _)) => conversation::begin(host, stream),
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {}
            Err(_) => std::thread::sleep(Duration::from_millis(100)),
        }
        match signals.read_signal()?.and_then(|it| Signal::try_from(it.ssi_signo as i32).ok()) {
            None => {}
            Some(Signal::SIGHUP) => reload(host, config),
            Some(Signal::SIGCHLD) => {
                let holder = host
                    .berths
                    .as_ref()
                    .map(|it| waitpid(it.holder.pid, Some(WaitPidFlag::WNOHANG)));
                if holder.is_some_and(|status| status != Ok(WaitStatus::StillAlive)) {
                    std::thread::sleep(LAST_HOLD);
                    bail!(
                        "the process that holds the probes has died, which stopped every sandbox"
                    );
                }
            }
            Some(_) => return Ok(()),
        }
    }
}

fn reload(host: &Host, config: &Path) {
    match good_baseline(config) {
        Ok(baseline) => {
            let news = if baseline.is_some() {
                "reloaded the baseline"
            } else {
                "reloaded: there is no baseline"
            };
            host.welcome.lock().baseline = baseline;
            say(news);
        }
        Err(error) => format!("the baseline stays as it was: {error:#}").lines().for_each(say),
    }
}

/// The lock says that no other daemon has this socket.
fn claim(socket: &Path) -> Result<File> {
    let claim = || {
        let folder = std::path::absolute(socket)?.parent().context("it has no folder")?.to_owned();
        DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
        let lock =
            crate::store::private().create(true).open(socket.with_added_extension("lock"))?;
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

/// The probes are loaded, and making maps takes only this.
fn keep_only_bpf() -> Result<()> {
    if caps::has_cap(None, CapSet::Effective, Capability::CAP_SETPCAP)? {
        caps::clear(None, CapSet::Bounding)?;
    }
    let kept: CapsHashSet =
        &caps::read(None, CapSet::Permitted)? & &CapsHashSet::from([Capability::CAP_BPF]);
    caps::clear(None, CapSet::Inheritable)?;
    caps::set(None, CapSet::Effective, &kept)?;
    caps::set(None, CapSet::Permitted, &kept)?;
    Ok(nix::sys::prctl::set_no_new_privs()?)
}
