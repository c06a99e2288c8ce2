//! Lets npm or uv fill a server's launcher cache, in a sandbox of its own. The registry and its
//! credentials are gone before the server starts.

mod package_data;

use std::fs::{File, TryLockError};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::time::Duration;

use anyhow::{Result, bail};
use mcpbox_base::settings::{NetworkSettings, Settings};
use mcpbox_base::stderr::{say, show};
use mcpbox_base::text::printable;
use mcpbox_decide::net::{Endpoint, HostPattern};
use mcpbox_egress::Proxies;
use mcpbox_policy::{Grant, Origin, Policy, Section, Sourced};
use mcpbox_runtimes::inventory::Inventory;
use mcpbox_runtimes::launcher::{Install, Installation, Occasion, Reach, Terms};
use mcpbox_sandbox::Program;
use mcpbox_sandbox::tree::Exit;
use nix::fcntl::OFlag;
use nix::sys::signal::Signal;
use nix::unistd::pipe2;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::Run;
use super::collector::Collector;
use super::instance::{CannotRun, Inputs};
use super::journal::Journal;
use crate::baseline;
use crate::control::{Asked, Reply, Request};
use crate::engine::{Monitor, Plan};
use crate::grants::{Context, Role};
pub use package_data::PackageFiles;

const LOCK_RETRY: Duration = Duration::from_millis(100);

/// An update in the background that hangs would hold the lock for good.
const BACKGROUND_LIMIT: Duration = Duration::from_secs(30 * 60);
const PROBE_LIMIT: Duration = Duration::from_secs(1);
const MAX_HELD_OUTPUT: u64 = 256 << 10;

pub fn needed(run: &Run, occasion: Occasion) -> Result<bool> {
    Ok(run.engine.is_native() && due(run, occasion)?.is_some())
}

/// Not where npm or uv would take a minute to find that there is no network.
pub async fn can_prefetch(run: &Run) -> Result<bool> {
    let Some(installation) = due(run, Occasion::Start)?.filter(|it| !it.is_refresh()) else {
        return Ok(false);
    };
    let install = installation.as_download()?;
    run.folders.clear_tmp();
    Ok(is_online(&install, &Settings::load(&run.setup.dirs)?.network).await)
}

/// Returns the signal that interrupted it, if one did.
pub async fn install(
    run: &Run,
    occasion: Occasion,
    journal: &mut Journal<'_>,
    inputs: &mut Inputs<'_>,
) -> Result<Option<Signal>> {
    let lock = run.folders.launcher_lock()?;
    while matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) {
        tokio::select! {
            () = sleep(LOCK_RETRY) => {}
            Some(asked) = inputs.control.next() => answer(run, asked, journal)?,
            signal = inputs.signals.next() => if signal != Signal::SIGCHLD { return Ok(Some(signal)) },
        }
    }
    let network = Settings::load(&run.setup.dirs)?.network;
    let deadline = (occasion == Occasion::Background).then(|| Instant::now() + BACKGROUND_LIMIT);
    let mut installer = Installer { run, network, journal, inputs, deadline };
    // Whoever held the lock may have done the work.
    while let Some(mut installation) = due(run, occasion)? {
        let (is_refresh, is_question) = (installation.is_refresh(), installation.is_question());
        let outcome = installer.carry_out(&mut installation).await;
        run.folders.clear_tmp();
        outcome.as_ref().err().inspect(|_| installation.abandon());
        match outcome {
            Ok(None) if is_question => {}
            Err(error) if is_refresh && occasion == Occasion::Start && !error.is::<Stopped>() => {
                say(format!("{error:#}, so the cached copy runs"));
                break;
            }
            outcome => return outcome,
        }
    }
    Ok(None)
}

fn due(run: &Run, occasion: Occasion) -> Result<Option<Installation>> {
    let terms = Terms { occasion, settings: run.update_settings, is_gated: run.engine.is_gated() };
    Ok(Installation::due(&run.setup.invocation, &run.folders.paths, terms)?)
}

#[derive(Debug, thiserror::Error)]
#[error("stopped the installation: {}", printable(.0))]
struct Stopped(String);

/// There is no server yet, whose rights could change. It reads the stored approvals when it starts.
fn answer(run: &Run, Asked { request, by, reply }: Asked, journal: &mut Journal<'_>) -> Result<()> {
    let Request::Stop { why } = request else {
        let _ = reply.send(Reply::Refused { why: "it is installing its package".into() });
        return Ok(());
    };
    run.tell_of_stop(&why);
    journal.asker = Some(by);
    journal.change("stop", why.clone());
    let _ = reply.send(Reply::Done);
    Err(Stopped(why).into())
}

/// Whether the first host on the way to a registry answers soon. npm and uv take seconds to find
/// out that there is no network.
async fn is_online(install: &Install, network: &NetworkSettings) -> bool {
    let proxy = super::proxies(install.proxy.clone(), network).0;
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

struct Installer<'a, 'log, 'inputs> {
    run: &'a Run,
    network: NetworkSettings,
    journal: &'a mut Journal<'log>,
    inputs: &'a mut Inputs<'inputs>,
    deadline: Option<Instant>,
}

impl Installer<'_, '_, '_> {
    /// Returns the signal that interrupted it, if one did.
    async fn carry_out(&mut self, installation: &mut Installation) -> Result<Option<Signal>> {
        let (is_refresh, is_question) = (installation.is_refresh(), installation.is_question());
        let verb = if is_refresh { "updating" } else { "installing" };
        let mut said = Vec::new();
        let mut is_admitted = false;
        loop {
            // Before any of its code runs, unless only a build tells what it is.
            if let Some(fresh) = installation.downloaded().filter(|_| !is_admitted) {
                self.admit(&fresh)?;
                is_admitted = true;
            }
            let Some(install) = installation.prepare()? else { break };
            let (what, is_silent) = (installation.what(), installation.is_silent());
            let is_probed = is_refresh && !is_question && said.is_empty();
            if is_probed
                && installation.needs_registry()
                && !is_online(&install, &self.network).await
            {
                bail!("the registry is out of reach");
            }
            let heading = (!is_question).then(|| format!("{verb} {what}"));
            for line in heading.into_iter().chain(install.runtime.notes.clone()) {
                if !said.contains(&line) {
                    say(&line);
                    said.push(line);
                }
            }
            // The output is held back, because an error that a later step mends would mislead.
            let (output, writer) = pipe2(OFlag::O_CLOEXEC)?;
            let output = tokio::task::spawn_blocking(|| read_start(output.into()));
            let exit = match self.confined(&install, writer).await? {
                Ending::Exited(exit) => exit,
                Ending::Interrupted(signal) => return Ok(Some(signal)),
            };
            let (output, has_succeeded) = (output.await??, exit == Exit::Code(0));
            let goes_on =
                matches!(exit, Exit::Code(_)) && installation.ended(has_succeeded, &output)?;
            if !goes_on || has_succeeded && !is_silent {
                output.lines().for_each(show);
            }
            match (goes_on, is_question, exit.status()) {
                (true, true, _) => return Ok(None),
                (true, false, _) => {}
                (false, true, status) => {
                    bail!("could not find out whether you have installed {what} (status {status})")
                }
                _ if is_refresh => bail!("the update failed"),
                (.., status) => bail!("could not install {what} (status {status})"),
            }
        }
        let version = || self.run.releases().and_then(|it| it.current().own());
        let before = version();
        installation.finish()?.into_iter().for_each(say);
        if let Some((before, after)) =
            before.zip(version()).filter(|(before, after)| before != after)
        {
            self.journal.change("update", format!("from {} to {}", before.version, after.version));
        }
        package_data::clear_up(self.run).map(|()| None)
    }

    fn admit(&mut self, fresh: &Inventory) -> Result<()> {
        let fresh = fresh.of_server(&self.run.setup.identity);
        baseline::admit_packages(&self.run.setup.policy.policy, &fresh)?;
        self.journal.begin(&fresh);
        self.journal.packages(&fresh, true);
        Ok(())
    }

    async fn confined(&mut self, install: &Install, output: OwnedFd) -> Result<Ending> {
        let Self { run, network, .. } = &*self;
        let (runtime, private) = (&install.runtime, &run.folders.paths);
        let (mut env, mut registries) = (runtime.env.clone(), install.registries.clone());
        let proxy = super::proxies(install.proxy.clone(), network).0;
        let proxies = Proxies(proxy.clone());
        if run.engine.is_gated() {
            proxies.warning().into_iter().for_each(say);
        } else if !registries.is_empty() {
            // Nothing carries its connections, so it has to find the proxy itself.
            env.extend(proxy.variables());
            registries.extend(proxy.hosts());
        }
        // The policy's gaps were settled, and reported, with the server's own plan.
        let context = run.setup.context(runtime, private, Role::Installer);
        let policy = reaching(context.policy, install, run.engine.is_gated());
        // No step may write a policy's files either. Landlock alone cannot except a subfolder.
        let read_only = install.read_only.iter().filter(|_| run.engine.is_gated());
        let policy_files = &Vec::from_iter(context.policy_files.iter().chain(read_only).cloned());
        let closed = if run.engine.is_gated() { &install.closed[..] } else { &[] };
        let context =
            Context { registries: &registries, policy: &policy, policy_files, closed, ..context };
        let plan = Plan::new(&run.engine, context, true)?;
        let program = Program {
            path: &runtime.program,
            argv: &runtime.argv,
            env: &env,
            cwd: &runtime.cwd,
            stdio: [File::open("/dev/null")?.into(), output.try_clone()?, output],
            account: run.setup.account.as_ref(),
            capabilities: &[],
        };
        let program = (program, Default::default(), None);
        let (monitor, _) = Monitor::start(&run.engine, plan, proxies, program, Default::default())?;
        self.journal.offers.is_for_installer = true;
        let mut collector = Collector::new(monitor, self.journal, Default::default());
        let mut limit = std::pin::pin!(sleep_until(self.deadline.unwrap_or_else(Instant::now)));
        let mut limited = self.deadline.is_some();
        let (mut interruption, mut stopped) = (None, Ok(()));
        let exit = loop {
            tokio::select! {
                () = collector.due() => {
                    collector.collect();
                    stopped = stopped.and(collector.bomb().map_or(Ok(()), |why| Err(Stopped(why).into())));
                }
                Some(asked) = self.inputs.control.next() => {
                    stopped = stopped.and(answer(self.run, asked, collector.journal));
                }
                signal = self.inputs.signals.next() => {
                    let tree = &mut collector.monitor.sandbox.tree;
                    if signal != Signal::SIGCHLD {
                        interruption = Some(signal);
                        tree.signal_all(Signal::SIGKILL);
                    } else if let Some(exit) = tree.reap() {
                        break exit;
                    }
                }
                () = &mut limit, if limited => {
                    limited = false;
                    stopped = Err(Stopped("it took too long".into()).into());
                }
            }
            if stopped.is_err() {
                collector.monitor.sandbox.tree.signal_all(Signal::SIGKILL);
            }
        };
        collector.drain();
        collector.journal.write_all();
        collector.journal.offers.is_for_installer = false;
        self.run.folders.clear_tmp();
        stopped?;
        match collector.monitor.failure {
            Some(error) => Err(CannotRun(runtime.program.clone(), error).into()),
            None => Ok(interruption.map_or(Ending::Exited(exit), Ending::Interrupted)),
        }
    }
}

/// The server's policy, with the network that a step gets.
fn reaching(policy: &Policy, install: &Install, is_gated: bool) -> Policy {
    let mut policy = policy.clone();
    for section in &mut policy.sections {
        section.connect.retain(|grant| match install.reach {
            Reach::Nothing => false,
            Reach::Named | Reach::Public => !grant.origin.built_in,
            Reach::Policy => true,
        });
        // An installer holds nothing of the user's.
        let untainted =
            section.connect_until_tainted.drain(..).filter(|_| install.reach == Reach::Policy);
        section.connect.extend(
            untainted.map(|it| Sourced { value: Grant::Plain(it.value), origin: it.origin }),
        );
    }
    if install.reach == Reach::Public {
        // Landlock alone knows only ports, so every port would be every address.
        let ports = if is_gated { 0..=u16::MAX } else { 443..=443 };
        let value = Grant::Plain(Endpoint::Inet { host: HostPattern::Public, ports });
        let origin = Origin { source: "registry".into(), line: None, built_in: true };
        policy
            .sections
            .push(Section { connect: vec![Sourced { value, origin }], ..Section::default() });
    }
    policy
}

/// Reads to the end, and keeps the start.
fn read_start(mut output: File) -> io::Result<String> {
    let mut start = Vec::new();
    output.by_ref().take(MAX_HELD_OUTPUT).read_to_end(&mut start)?;
    io::copy(&mut output, &mut io::sink())?;
    Ok(String::from_utf8_lossy(&start).into_owned())
}
