//! Lets npm or uv fill a server's launcher cache, in a sandbox of its own. The registry and its
//! credentials are gone before the server starts.

mod keeper;

use std::fs::{File, TryLockError};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::time::Duration;

use anyhow::{Result, bail};
use nix::fcntl::OFlag;
use nix::sys::signal::Signal;
use nix::unistd::pipe2;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use super::journal::Journal;
use super::serve::CannotRun;
use super::signals::Signals;
use super::watcher::Watcher;
use super::{Run, say};
use crate::egress::Proxies;
use crate::engine::{Plan, Session};
use crate::grants::{Context, Role};
use crate::pump::stderr;
use crate::sandbox::launch::Launch;
use crate::sandbox::runtime::{self, Install, OnFailure};
use crate::sandbox::tree::Exit;
use crate::settings::{NetworkSettings, Settings};
use crate::text::printable;
pub use keeper::Keeper;

const LOCK_RETRY: Duration = Duration::from_millis(100);

/// A client gives a server about 10 s to start, and a cached copy is ready to run.
const REFRESH_LIMIT: Duration = Duration::from_secs(7);
const PROBE_LIMIT: Duration = Duration::from_secs(1);
const MAX_HELD_OUTPUT: u64 = 256 << 10;

pub fn needed(run: &Run) -> Result<bool> {
    Ok(run.engine.landlock_abi.is_some() && pending(run)?.is_some())
}

/// Returns the signal that interrupted it, if one did.
pub async fn install(
    run: &Run,
    journal: &mut Journal<'_>,
    signals: &mut Signals,
) -> Result<Option<Signal>> {
    let lock = run.folders.launcher_lock()?;
    while matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) {
        match timeout(LOCK_RETRY, signals.next()).await {
            Ok(Signal::SIGCHLD) | Err(_) => {}
            Ok(signal) => return Ok(Some(signal)),
        }
    }
    // Whoever held the lock may have done the work.
    let Some(install) = pending(run)? else { return Ok(None) };
    let network = Settings::load(&run.setup.dirs)?.network;
    if install.optional && install.needs_registry && !is_online(&install, &network).await {
        say("the registry is out of reach, so the cached copy runs");
        return Ok(None);
    }
    say(&format!("{} {}", if install.optional { "updating" } else { "installing" }, install.what));
    install.runtime.notes.iter().for_each(|note| say(note));
    let deadline = install.optional.then(|| Instant::now() + REFRESH_LIMIT);
    let mut installer = Installer { run, network, journal, signals, deadline };
    let mut ending = installer.step(&install).await?;
    if ending == SUCCESS {
        for step in runtime::install_scripts(&run.setup.invocation, &run.folders.paths)? {
            ending = installer.step(&step).await?;
            if ending != SUCCESS {
                break;
            }
        }
    }
    match ending {
        Ending::Interrupted(signal) => return Ok(Some(signal)),
        SUCCESS => {
            runtime::installed(&run.setup.invocation, &run.folders.paths)?;
            keeper::clear_up(run)?;
        }
        _ if install.optional => say("the update failed, so the cached copy runs"),
        Ending::Exited(exit) => {
            bail!("could not install {} (status {})", install.what, exit.status())
        }
    }
    Ok(None)
}

fn pending(run: &Run) -> Result<Option<Install>> {
    Ok(runtime::installation(&run.setup.invocation, &run.folders.paths)?)
}

/// Whether the first host on the way to a registry answers soon. npm and uv take seconds to find
/// out that there is no network.
async fn is_online(install: &Install, network: &NetworkSettings) -> bool {
    let proxy = install.proxy.clone().or(network.proxy.as_deref(), network.no_proxy.as_deref());
    let proxies = proxy.hosts();
    let hosts = if proxies.is_empty() { &install.registries } else { &proxies };
    let mut attempts = JoinSet::new();
    for host in hosts {
        attempts.spawn(timeout(PROBE_LIMIT, TcpStream::connect(host.clone())));
    }
    while let Some(attempt) = attempts.join_next().await {
        if matches!(attempt, Ok(Ok(Ok(_)))) {
            return true;
        }
    }
    false
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    Exited(Exit),
    Interrupted(Signal),
}

const SUCCESS: Ending = Ending::Exited(Exit::Code(0));

struct Installer<'a, 'log> {
    run: &'a Run,
    network: NetworkSettings,
    journal: &'a mut Journal<'log>,
    signals: &'a mut Signals,
    deadline: Option<Instant>,
}

impl Installer<'_, '_> {
    async fn step(&mut self, install: &Install) -> Result<Ending> {
        let OnFailure::Retry { signs, instead } = &install.on_failure else {
            let ending = self.aloud(install).await?;
            let is_excused = matches!(install.on_failure, OnFailure::CarryOn)
                && matches!(ending, Ending::Exited(Exit::Code(_)));
            return Ok(if is_excused { SUCCESS } else { ending });
        };
        // The output is held back, because an error that a second try mends would mislead.
        let (output, writer) = pipe2(OFlag::O_CLOEXEC)?;
        let output = tokio::task::spawn_blocking(|| read_start(output.into()));
        let ending = self.confined(install, writer).await?;
        let output = output.await??;
        let words = output.split_whitespace().collect::<Vec<_>>().join(" ");
        let has_failed = matches!(ending, Ending::Exited(Exit::Code(1..)));
        if has_failed && signs.iter().any(|sign| words.contains(sign)) {
            say(&format!("installing {}", instead.what));
            return self.aloud(instead).await;
        }
        output.lines().for_each(|line| stderr().say(&printable(line)));
        Ok(ending)
    }

    async fn aloud(&mut self, install: &Install) -> Result<Ending> {
        let (output, writer) = pipe2(OFlag::O_CLOEXEC)?;
        let output = stderr().pass_on(output)?;
        let ending = self.confined(install, writer).await?;
        output.wait();
        Ok(ending)
    }

    async fn confined(&mut self, install: &Install, output: OwnedFd) -> Result<Ending> {
        let Self { run, network, .. } = &*self;
        let (runtime, private) = (&install.runtime, &run.folders.paths);
        let (mut env, mut registries) = (runtime.env.clone(), install.registries.clone());
        let proxy = install.proxy.clone().or(network.proxy.as_deref(), network.no_proxy.as_deref());
        let proxies = Proxies::configured(&proxy.variables(), network);
        if run.engine.has_broker {
            proxies.warning().into_iter().for_each(say);
        } else if !registries.is_empty() {
            // Nothing carries its connections, so it has to find the proxy itself.
            env.extend(proxy.variables());
            registries.extend(proxy.hosts());
        }
        // The policy's gaps were settled, and reported, with the server's own plan.
        let context = run.setup.context(runtime, private, Role::Installer);
        let context = Context { registries: &registries, ..context };
        let plan = Plan::new(&run.engine, context, true, Default::default())?;
        let launch = Launch {
            program: &runtime.program,
            argv: &runtime.argv,
            env: &env,
            cwd: &runtime.cwd,
            stdio: [File::open("/dev/null")?.into(), output.try_clone()?, output],
            account: run.setup.account.as_ref(),
            layers: None,
        };
        let (session, mut tree, exec_error) = Session::start(&run.engine, plan, &proxies, launch)?;
        let mut watcher = Watcher::new(session, self.journal, None);
        let mut limit = std::pin::pin!(sleep_until(self.deadline.unwrap_or_else(Instant::now)));
        let mut limited = self.deadline.is_some();
        let mut interruption = None;
        let exit = loop {
            tokio::select! {
                () = watcher.due() => watcher.collect(),
                signal = self.signals.next() => {
                    if signal != Signal::SIGCHLD {
                        interruption = Some(signal);
                        tree.signal_all(Signal::SIGKILL);
                    } else if let Some(exit) = tree.reap() {
                        break exit;
                    }
                }
                () = &mut limit, if limited => {
                    limited = false;
                    tree.signal_all(Signal::SIGKILL);
                }
            }
        };
        watcher.drain();
        self.run.folders.clear_tmp();
        match exec_error {
            Some(error) => Err(CannotRun(runtime.program.clone(), error).into()),
            None => Ok(interruption.map_or(Ending::Exited(exit), Ending::Interrupted)),
        }
    }
}

/// Reads to the end, and keeps the start.
fn read_start(mut output: File) -> io::Result<String> {
    let mut start = Vec::new();
    output.by_ref().take(MAX_HELD_OUTPUT).read_to_end(&mut start)?;
    io::copy(&mut output, &mut io::sink())?;
    Ok(String::from_utf8_lossy(&start).into_owned())
}
